"""How the backups, their rehearsals and the watched folders stand, as any tenant may be told.

This gives no path and no error's text, since those can name a person or this machine's files. `doctor` gives them.
"""

from dataclasses import dataclass
from typing import Literal

from sourcekeep.api.health import backup_health, watch_health
from sourcekeep.api.health.backup_health import BackupHealth
from sourcekeep.api.health.watch_health import WatchHealth
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.backup_records import Kind

State = Literal["failed", "overdue", "never", "current"]


@dataclass(frozen=True)
class BackupState:
    """The backups of the data or of the keys, or the rehearsals of a restore."""

    kind: Kind
    state: State
    last: str | None  # when the last backup was made, or the last rehearsal ran
    scheduled: bool


@dataclass(frozen=True)
class WatchState:
    """One watched folder, as of its last look."""

    name: str
    state: State
    last: str | None
    files: int
    unreadable: int
    failure: str  # the code of the error that stopped the look, if one did


@dataclass(frozen=True)
class Upkeep:
    """What `serve` does by itself to keep history coming in and safe."""

    backups: list[BackupState]
    watches: list[WatchState]


@operation("verdict.read")
def observe(call: Permitted) -> Upkeep:
    """Return the state of the ledger's backups and rehearsals, and of the tenant's watched folders."""
    backups = [*backup_health.observe(call.service), backup_health.observe_rehearsal(call.service)]
    watches = watch_health.observe(call.service, call.tenant)
    return Upkeep(list(map(_backup_state, backups)), list(map(_watch_state, watches)))


def _backup_state(health: BackupHealth) -> BackupState:
    last = iso_second(health.last.made) if health.last else None
    state = _state(last, failed=bool(health.failure), overdue=health.overdue)
    return BackupState(health.kind, state, last, health.scheduled)


def _watch_state(health: WatchHealth) -> WatchState:
    last = iso_second(health.last_look) if health.last_look else None
    state = _state(last, failed=health.is_failing, overdue=health.overdue)
    return WatchState(health.name, state, last, health.files, health.unreadable, health.failure)


def _state(last: str | None, *, failed: bool, overdue: bool) -> State:
    if failed:
        return "failed"
    if overdue:
        return "overdue"
    if last is None:
        return "never"
    return "current"
