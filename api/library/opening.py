"""Find a ledger as the command line does, and open it for a user's program."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path

from sourcekeep.api.library.guard import our_errors
from sourcekeep.api.library.local_ledger import LocalLedger
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.errors import UsageError
from sourcekeep.names import SLUG

Folder = str | PathLike[str]


def open_ledger(home: Folder | None, keys: Folder | None, tenant: str, purpose: str, create: bool) -> LocalLedger:
    """Do the work of `sourcekeep.open`, which describes the arguments."""
    for name in (tenant, purpose):
        if not isinstance(name, str) or not re.fullmatch(SLUG, name):
            raise UsageError("A tenant or a purpose has up to 64 letters, digits, dots, dashes and underscores.")

    place = Place.from_environment()
    if home is not None:
        place = replace(place, home=_absolute(home, "home"))
    if keys is not None:
        place = replace(place, keys=_absolute(keys, "keys"))

    with our_errors():
        if create:
            initialise(place)
        return LocalLedger(call_as_owner(Service(place), tenant, purpose))


def _absolute(folder: Folder, argument: str) -> Path:
    """An empty name is refused, since it would stand for the current folder."""
    if not isinstance(folder, str | PathLike) or folder == "":
        raise UsageError(f"{argument} must name a folder.", "give a path, or leave it out")
    return Path(folder).expanduser().absolute()
