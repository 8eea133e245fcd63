"""Whether each thing that a server depends on answers."""

from collections.abc import Callable, Collection
from contextlib import suppress

from sourcekeep.api.jobs import Jobs
from sourcekeep.errors import SourcekeepError, StorageFailure
from sourcekeep.ledger import missing_keys
from sourcekeep.ledger.core import Ledger
from sourcekeep.ledger.keyring import Keyring
from sourcekeep.policy.decisions import owner

_NEEDS = {"journal": ("database", "keys"), "policy": ("database",)}


def check(ledger: Ledger, jobs: Jobs, excluded: Collection[str] = ()) -> dict[str, str]:
    """For each dependency: `ok`, an error's code, or `unknown` where it is reached through one that failed."""
    checks: dict[str, Callable[[], object]] = {
        "database": lambda: _database(ledger),
        "keys": lambda: _keys(ledger),
        "journal": lambda: _journal(ledger),
        "policy": lambda: _policy(ledger),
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


def _policy(ledger: Ledger) -> None:
    with ledger.unchecked() as tx:
        policy = ledger.policy(tx, authenticated=False)
    policy.access(owner("default"), "default", "doctor", "operations", None)
