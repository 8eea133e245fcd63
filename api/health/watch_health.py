"""How the watched folders stand. Only `doctor` names their paths, since a path can name a person."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sourcekeep.api.operations import watched_files
from sourcekeep.api.settings.watch_tables import WatchTable
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, NotFound
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.importers.files import printable
from sourcekeep.ledger.ingest import bookmarks

_LOOKS_OF_GRACE = 2
_LEAST_GRACE_SECONDS = 300
_KEEP_SERVING = "keep 'sourcekeep serve' running"


@dataclass(frozen=True)
class WatchHealth:
    """One [watch.NAME], as of its last look."""

    name: str
    last_look: float | None = None
    files: int = 0
    unreadable: int = 0  # files, and folders within it
    failure: str = ""  # the code of the error that stopped the look; `not_found` if the folder is missing
    overdue: bool = False

    @property
    def is_failing(self) -> bool:
        """Whether anything that it covers is not being recorded."""
        return bool(self.failure or self.unreadable)


class Finding(NamedTuple):
    """A line for `doctor`."""

    message: str
    fix: str | None
    status: Literal["ok", "warning", "error"]


def observe(service: Service, tenant: str) -> list[WatchHealth]:
    """Return how each of a tenant's watches stands. This looks at no file."""
    return [_health(service, name) for name, watch in service.settings.watch.items() if watch.tenant == tenant]


def _health(service: Service, name: str) -> WatchHealth:
    with service.ledger.unchecked() as tx:
        look = bookmarks.last_look(tx, name)
    if look is None:
        return WatchHealth(name)
    grace = max(_LOOKS_OF_GRACE * service.settings.watch[name].every, _LEAST_GRACE_SECONDS)
    return WatchHealth(name, look.time, look.files, look.unreadable, look.failure, overdue=tx.now - look.time > grace)


def alert_state(watches: list[WatchHealth]) -> dict[str, Any]:
    """Return what a webhook is told of the failing watches, which is empty if there are none."""
    failing = [
        {"name": watch.name, "error": watch.failure or None, "unreadable": watch.unreadable}
        for watch in watches
        if watch.is_failing
    ]
    return {"watches": failing} if failing else {}


def check(service: Service, tenant: str) -> Iterator[Finding]:
    """Yield what `doctor` says of each of a tenant's watches."""
    with service.ledger.unchecked() as tx:
        is_closed = tenants.is_closed(tx, tenant)
    for health in observe(service, tenant):
        if is_closed:
            message = f"The watch {health.name} records nothing, since its tenant was closed."
            yield Finding(message, f"remove [watch.{health.name}] from sourcekeep.toml", "error")
            continue
        path = printable(service.settings.watch[health.name].path)
        try:
            yield from _check_files(service, health)
        except NotFound:
            message = f"The watch {health.name} finds nothing at {path}."
            yield Finding(message, f"put the folder back, or correct the path in [watch.{health.name}]", "error")
        except BadSetting as error:
            yield Finding(error.message, error.next_step, "error")
        else:
            yield _check_last_look(health)


def _check_files(service: Service, health: WatchHealth) -> Iterator[Finding]:
    """Name the files that cannot be read. Only their hashes are stored, so the folder is listed again."""
    watched_files.checked_options(service, health.name)
    watch = service.settings.watch[health.name]
    listing = watched_files.list_files(service, watch)
    with service.ledger.unchecked() as tx:
        known = bookmarks.load(tx, health.name)
    unread = [printable(error.filename) for error in listing.problems]
    partly_read: list[str] = []
    for key, file in listing.files.items():
        if key in known and known[key].is_unreadable:
            paths = partly_read if known[key].position else unread
            paths.append(printable(file.path))
    if unread:
        fix = f"mend it, or list it under `exclude`. To see why: {_dry_run(watch, unread[0])}"
        yield Finding(f"The watch {health.name} cannot read all of {first_few(unread)}.", fix, "error")
    if partly_read:  # An agent that crashes leaves such a line, and the rest of its log is still recorded.
        message = f"The watch {health.name} skips some lines of {first_few(partly_read)}."
        yield Finding(message, f"to see which: {_dry_run(watch, partly_read[0])}", "warning")


def _dry_run(watch: WatchTable, path: str) -> str:
    """Return the command that reads a file as a watch does, and says what is wrong with it."""
    words = ["sourcekeep", "ingest", path, "--dry-run"]
    for name, value in watch.model_dump(exclude={"path", "every", "exclude"}, exclude_defaults=True).items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            words += [f"{flag}={key}={text}" for key, text in value.items()]
        else:
            words.append(flag if value is True else f"{flag}={value}")
    return shlex.join(words)


def _check_last_look(health: WatchHealth) -> Finding:
    if health.last_look is None:
        return Finding(f"The watch {health.name} has not looked at its files yet.", _KEEP_SERVING, "warning")
    when = iso_second(health.last_look)
    if health.failure and health.failure != NotFound.code:  # The folder has come back since.
        message = f"The watch {health.name} failed at {when}, with the error {health.failure}."
        return Finding(message, "see the server's log; it tries again at each look", "error")
    if health.overdue:
        return Finding(f"The watch {health.name} has not looked at its files since {when}.", _KEEP_SERVING, "warning")
    return Finding(f"The watch {health.name} last looked at {when}. It has {health.files:,} files.", None, "ok")
