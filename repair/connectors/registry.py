"""Find the connector of a kind of place, whether it is built in or comes as a plug-in.

Plug-ins are loaded only when a kind is not built in, or when all kinds are asked for.
"""

import logging
import pkgutil
from functools import cache
from importlib import import_module

from sourcekeep.plugins import CONNECTOR_GROUP, Connector, LoadedGroup, LoadFailure, load_group
from sourcekeep.repair.connectors import kinds

log = logging.getLogger(__name__)

MEM0 = "mem0"  # as a `--format`, it stands for any of the kinds in which mem0 keeps memories


def find(kind: str) -> Connector | None:
    """Return the connector of a kind, or None if there is none that loads."""
    if kind in built_in_kinds():
        module = import_module(f"{kinds.__name__}.{kind.replace('-', '_')}")
        connector: Connector = module.CONNECTOR
        return connector
    return _load_plugins().plugins.get(kind)


def all_connectors() -> dict[str, Connector]:
    """Return every connector by its kind, with the built-in ones first."""
    names = [*built_in_kinds(), *_load_plugins().plugins]
    return {name: connector for name in names if (connector := find(name))}


@cache
def built_in_kinds() -> tuple[str, ...]:
    """Return the names of the built-in kinds, without importing them."""
    return tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(kinds.__path__))


def failed_plugins() -> tuple[LoadFailure, ...]:
    """Return the connector plug-ins that are installed but could not be loaded."""
    return _load_plugins().failures


def failure_of(kind: str) -> LoadFailure | None:
    """Return why the plug-in for this kind was not loaded, or None if no such plug-in failed."""
    for failure in failed_plugins():
        if failure.name in (kind, "*"):
            return failure
    return None


@cache
def _load_plugins() -> LoadedGroup:
    loaded = load_group(CONNECTOR_GROUP, instance_of=Connector, reserved=(*built_in_kinds(), MEM0))
    for failure in loaded.failures:
        log.warning("%s", failure)
    return loaded
