"""Sourcekeep keeps agents' raw history under policy and rebuilds their memory from it.

The stable interfaces are the command line, the HTTP API and the names exported here, the modules `errors` and
`results` among them. Every other subpackage and submodule is internal, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from sourcekeep import errors
from sourcekeep.errors import SourcekeepError

__version__ = "0.1.0"
__all__ = [
    "AsyncClient",
    "Capture",
    "Client",
    "SourcekeepError",
    "__version__",
    "errors",
    "results",
    "wrap_checkpointer",
    "wrap_mem0",
    "wrap_session",
]
# Every import of the product runs this file, so these are loaded when they are first used.
_HOMES = {
    "AsyncClient": "client.client",
    "Capture": "capture.capture",
    "Client": "client.client",
    "wrap_checkpointer": "adapters.checkpointers",
    "wrap_mem0": "adapters.memories",
    "wrap_session": "adapters.sessions",
}

if TYPE_CHECKING:
    from sourcekeep import results
    from sourcekeep.adapters.checkpointers import wrap_checkpointer
    from sourcekeep.adapters.memories import wrap_mem0
    from sourcekeep.adapters.sessions import wrap_session
    from sourcekeep.capture.capture import Capture
    from sourcekeep.client.client import AsyncClient, Client
else:

    def __getattr__(name: str) -> object:
        if name == "results":
            return import_module("sourcekeep.results")
        if name in _HOMES:
            return getattr(import_module(f"sourcekeep.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'sourcekeep' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
