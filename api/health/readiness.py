"""Check that each thing that a server depends on answers, and that an append could be written."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sourcekeep.api.jobs.temporal import TemporalRunner
from sourcekeep.errors import SourcekeepError, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.journal.journal_file import JournalFile
from sourcekeep.policy.decisions import NO_TOPIC, owner

OK = "ok"
_LEAST_FREE_BYTES = 1 << 20


class _Dependency(NamedTuple):
    name: str
    require: Callable[[Ledger], None]  # Raises if it is not ready.
    needs: tuple[str, ...] = ()  # the earlier ones, through which it is reached


def check(ledger: Ledger, temporal: TemporalRunner | None) -> dict[str, str]:
    """Return for each dependency `ok`, an error's code, or `unknown` if it is reached through one that failed."""
    dependencies = [
        _Dependency("database", _require_database),
        _Dependency("keys", _require_keys),
        _Dependency("journal", _require_journal, needs=("database", "keys")),
        _Dependency("policy", _require_policy, needs=("database",)),
        _Dependency("writes", _require_writes, needs=("journal",)),
    ]
    if temporal:
        dependencies.append(_Dependency("temporal", lambda _: temporal.check()))

    outcomes: dict[str, str] = {}
    for dependency in dependencies:
        if all(outcomes[needed] == OK for needed in dependency.needs):
            outcomes[dependency.name] = _outcome(dependency, ledger)
        else:
            outcomes[dependency.name] = "unknown"
    return outcomes


def require_room(ledger: Ledger) -> None:
    """Raise if a disk of this machine that every append writes to is full."""
    config = ledger.config
    shelves = config.shelves(ledger.id)
    folders = [shelf.path.parent for shelf in shelves if isinstance(shelf, JournalFile)]
    if not config.database_url:
        folders.append(config.home)
    for folder in folders:
        if folder.exists() and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise StorageFailure(f"The disk that holds {folder} is full.", "make room on it")


def require_responsive_writer(ledger: Ledger) -> None:
    """Raise if writers are waiting for a process that seems to be frozen."""
    if ledger.locks.writer_is_silent():
        raise leases.Frozen


def _outcome(dependency: _Dependency, ledger: Ledger) -> str:
    try:
        dependency.require(ledger)
    except SourcekeepError as error:
        return error.code  # Anyone may ask, and the message names paths and hosts.
    except OSError:
        return StorageFailure.code
    return OK


def _require_database(ledger: Ledger) -> None:
    with ledger.unchecked():
        pass


def _require_keys(ledger: Ledger) -> None:
    ledger.check_keys()
    with suppress(StorageFailure), ledger.unchecked() as tx:  # The database has a check of its own.
        ledger.key_sets.in_force(tx.state.key_revision)
        missing_keys.require_newest(tx)


def _require_journal(ledger: Ledger) -> None:
    with ledger.read() as tx:
        ledger.policy(tx)


def _require_policy(ledger: Ledger) -> None:
    with ledger.unchecked() as tx:
        policy = ledger.policy(tx, authenticated=False)
    policy.access(owner("default"), "default", "doctor", "operations", NO_TOPIC)  # Any answer will do.


def _require_writes(ledger: Ledger) -> None:
    require_room(ledger)
    require_responsive_writer(ledger)
    ledger.retry_failed_write()
