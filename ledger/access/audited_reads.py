"""Record a read of content in the audit trail, and keep it clear of deletions."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.access import audit, store_names
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories.selection import Selector

Result = TypeVar("Result")
Reached = Callable[[Transaction], list[str]]  # Returns the keyed hashes of the people whose data a read reaches.


def read_content(
    ledger: Ledger,
    permit: Permit,
    subject: str | None,
    read: Callable[[Transaction], Result],
    *,
    reached: Reached | None = None,
    **details: object,
) -> Result:
    """Record a read under the permit's action, then run it.

    By default the read reaches the subject or, if none is named, everyone.
    """
    record_read(ledger, permit, permit.action, subject, reached, **details)
    return read_between_deletions(ledger, permit.tenant, read)


def record_selected(ledger: Ledger, permit: Permit, selector: Selector) -> None:
    """Record a read of all that the selector names."""

    def reached(tx: Transaction) -> list[str]:
        if selector.kind == "tenant":
            return [audit.EVERYONE]
        return audit.subjects_of(selector.find(tx, permit.tenant))

    record_read(ledger, permit, permit.action, selector.subject, reached, selector=selector.kind)


def record_names_shown(ledger: Ledger, permit: Permit, subjects: Iterable[str], *, selector: str) -> None:
    """Record as a listing that a preview or a report tells of these subjects, or of their histories."""
    hashes = sorted({ledger.keys.subject(permit.tenant, subject).hex() for subject in subjects})
    if hashes:
        record_read(ledger, permit, "histories.list", None, lambda _: hashes, selector=selector)


def record_read(
    ledger: Ledger, permit: Permit, action: str, subject: str | None, reached: Reached | None, **details: object
) -> None:
    """Put a read in the audit trail, before it is run.

    Without `reached`, it is taken to reach the subject or, if none is named, everyone. The entry shares its commit
    with other reads and with appends, and is durable on return.
    """
    subject_hash = ledger.hash_subject(permit, subject)
    refusal: Exception | None = None

    def record(tx: Transaction) -> None:
        nonlocal refusal
        try:
            if reached:
                details["subjects"] = reached(tx)
            elif subject is None:
                details["subjects"] = [audit.EVERYONE]
        except (NotFound, UsageError) as error:  # A mistaken name must not undo the others' work.
            refusal = error
        else:
            if isinstance(store := details.get("store"), str):
                details["store"] = store_names.id_to_record(tx, permit.tenant, store)
            tx.record(permit, action, subject=subject_hash, **details)

    ledger.write_shared(record)
    if refusal:
        raise refusal


def read_between_deletions(ledger: Ledger, tenant: str, read: Callable[[Transaction], Result]) -> Result:
    """Run a read that policy has allowed, and run it again if a deletion took effect meanwhile."""
    while True:
        with ledger.read() as tx:
            epoch = tx.epoch(tenant)
            result = read(tx)
        with ledger.read() as tx:
            if tx.epoch(tenant) == epoch:
                return result
