"""Whether each thing that a server depends on answers, and whether an append could be written."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress

from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.errors import SourcekeepError, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.journal.journal_file import JournalFile
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.policy.decisions import NO_TOPIC, owner

_NEEDS = {"journal": ("database", "keys"), "policy": ("database",), "writes": ("journal",)}
_LEAST_FREE_BYTES = 1 << 20


def check(ledger: Ledger, jobs: Jobs, excluded: Collection[str] = ()) -> dict[str, str]:
    """For each dependency: `ok`, an error's code, or `unknown` where it is reached through one that failed."""
    checks: dict[str, Callable[[], object]] = {
        "database": lambda: _database(ledger),
        "keys": lambda: _keys(ledger),
        "journal": lambda: _journal(ledger),
        "policy": lambda: _policy(ledger),
        "writes": lambda: _writes(ledger),
    }
    if jobs.temporal and "temporal" not in excluded:
        checks["temporal"] = jobs.temporal.check
    found: dict[str, str] = {}
    for name, each in checks.items():
        found[name] = _outcome(each) if all(found[need] == "ok" for need in _NEEDS.get(name, ())) else "unknown"
    return found


def _outcome(check: Callable[[], object]) -> str:
    try:
        check()
    except SourcekeepError as error:  # its message names paths and hosts
        return error.code
    except OSError:
        return StorageFailure.code
    return "ok"


def _database(ledger: Ledger) -> None:
    with ledger.unchecked():
        pass


def _keys(ledger: Ledger) -> None:
    Keyring.load(ledger.keystore)
    with suppress(StorageFailure), ledger.unchecked() as tx:  # the database has a check of its own
        missing_keys.require_newest(tx)


def _journal(ledger: Ledger) -> None:
    with ledger.read() as tx:
        ledger.policy(tx)


def require_room(ledger: Ledger) -> None:
    """Raise if a disk of this machine that every append writes to is full."""
    config = ledger.config
    folders = [shelf.path.parent for shelf in config.shelves(ledger.id) if isinstance(shelf, JournalFile)]
    if not config.database_url:
        folders.append(config.home)
    for folder in folders:
        if folder.exists() and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise StorageFailure(f"The disk that holds {folder} is full.", "make room on it")


def require_responsive_writer(ledger: Ledger) -> None:
    """Raise if writers are waiting for a process that seems to be frozen."""
    if ledger.locks.writer_is_silent():
        raise leases.Frozen


def _writes(ledger: Ledger) -> None:
    require_room(ledger)
    require_responsive_writer(ledger)
    ledger.retry_failed_write()


def _policy(ledger: Ledger) -> None:
    with ledger.unchecked() as tx:
        policy = ledger.policy(tx, authenticated=False)
    policy.access(owner("default"), "default", "doctor", "operations", NO_TOPIC)
