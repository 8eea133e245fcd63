"""Record a read of content in the audit trail, and keep it clear of deletions."""

from collections.abc import Callable
from typing import Any, TypeVar

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.core.ledger import Caller, Ledger, Transaction
from sourcekeep.ledger.histories.selection import Selector

Result = TypeVar("Result")


def read_content(
    ledger: Ledger,
    caller: Caller,
    action: str,
    subject: str | None,
    read: Callable[[Transaction, bool], Result],
    *,
    reached: Callable[[Transaction], list[str]] | None = None,
    **details: Any,
) -> Result:
    """Ask the policy, record the read, then run it. `read` is told whether it may see what only a hold keeps.

    `reached` tells whose data is read. By default that is the subject's or, if none is named, everyone's.
    """
    sees_held = _authorize_read(ledger, caller, action, subject, reached, details)
    return read_between_deletions(ledger, caller.tenant, lambda tx: read(tx, sees_held))


def authorize_selected(ledger: Ledger, caller: Caller, action: str, selector: Selector) -> bool:
    """Ask the policy and record a read of what the selector names. Return whether it may see what only a hold keeps."""

    def reached(tx: Transaction) -> list[str]:
        return [audit.EVERYONE] if selector.kind == "tenant" else audit.subjects_of(selector.find(tx, caller.tenant))

    return _authorize_read(ledger, caller, action, selector.subject, reached, {"selector": selector.kind})


def _authorize_read(
    ledger: Ledger,
    caller: Caller,
    action: str,
    subject: str | None,
    reached: Callable[[Transaction], list[str]] | None,
    details: dict[str, Any],
) -> bool:
    access = ledger.authorize(caller, action, subject)
    record_read(ledger, caller, action, subject, reached, **details)
    return access.sees_held


def record_read(
    ledger: Ledger,
    caller: Caller,
    action: str,
    subject: str | None,
    reached: Callable[[Transaction], list[str]] | None,
    **details: Any,
) -> None:
    """Put a read in the audit trail, before it is run. The caller has asked the policy."""
    with ledger.write() as tx:
        if reached or subject is None:
            details["subjects"] = reached(tx) if reached else [audit.EVERYONE]
        tx.record(caller, action, subject=ledger.hashed(caller, subject), **details)


def read_between_deletions(ledger: Ledger, tenant: str, read: Callable[[Transaction], Result]) -> Result:
    """Run a read that policy has allowed, and run it again if a deletion took effect meanwhile."""
    while True:
        with ledger.read() as tx:
            epoch = tx.epoch(tenant)
            result = read(tx)
        with ledger.read() as tx:
            if tx.epoch(tenant) == epoch:
                return result
