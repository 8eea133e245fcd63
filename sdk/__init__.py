"""Sourcekeep keeps agents' raw history under policy and rebuilds their memory from it.

The stable interfaces are the command line, the HTTP API and the names exported here, the modules `errors`,
`plugins` and `results` among them. Every other subpackage and submodule is internal, and may change in any release.
"""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING

from sourcekeep import errors
from sourcekeep.errors import SourcekeepError
from sourcekeep.version import __version__

__all__ = [
    "AsyncClient",
    "Capture",
    "Client",
    "SourcekeepError",
    "__version__",
    "errors",
    "open",
    "plugins",
    "results",
    "wrap_checkpointer",
    "wrap_mem0",
    "wrap_session",
    "wrap_store",
]
# Every import of the product runs this file, so these are loaded when they are first used.
_HOMES = {
    "AsyncClient": "client.client",
    "Capture": "capture.capture",
    "Client": "client.client",
    "wrap_checkpointer": "adapters.checkpointers",
    "wrap_mem0": "adapters.memories",
    "wrap_session": "adapters.sessions",
    "wrap_store": "adapters.stores",
}

if TYPE_CHECKING:
    from sourcekeep import plugins, results
    from sourcekeep.adapters.checkpointers import wrap_checkpointer
    from sourcekeep.adapters.memories import wrap_mem0
    from sourcekeep.adapters.sessions import wrap_session
    from sourcekeep.adapters.stores import wrap_store
    from sourcekeep.api.library.local_ledger import LocalLedger
    from sourcekeep.capture.capture import Capture
    from sourcekeep.client.client import AsyncClient, Client
else:

    def __getattr__(name: str) -> object:
        if name in ("plugins", "results"):
            return import_module(f"sourcekeep.{name}")
        if name in _HOMES:
            return getattr(import_module(f"sourcekeep.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'sourcekeep' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def open(
    home: str | PathLike[str] | None = None,
    keys: str | PathLike[str] | None = None,
    *,
    tenant: str = "default",
    purpose: str = "operations",
    create: bool = False,
) -> "LocalLedger":
    """Open a ledger in this process, with no server, and act on it as its owner.

    `home` and `keys` are the ledger's two folders, by default those that the command line uses. `create` makes the
    ledger if there is none. The result has the methods of Client, and `ingest`. Close it, or use it in a `with` block.
    """
    from sourcekeep.api.library.opening import open_ledger

    return open_ledger(home, keys, tenant, purpose, create)
