"""The receipts of erasures and sweeps: bring them up to date, read them, and explain why one is incomplete."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import answers, deferred_receipts, key_copies, shredding, signing
from sourcekeep.results import HOW_TO_PURGE, LINKS_LEFT, AdoptedAnswer, AdoptedLeft, Receipt


@dataclass(frozen=True)
class ReceiptPage:
    receipts: list[Receipt]
    next_cursor: str | None


def sign_answered(ledger: Ledger, tenant: str) -> None:
    """Sign each of the tenant's deletions that has no receipt yet, or that has had an answer since its last one."""
    shredding.finish_deletions(ledger)
    if not _unsigned(ledger, tenant):
        return

    with ledger.exclusive():
        shredding.finish_deletions(ledger)  # another process may have died after committing one
        answered = _unsigned(ledger, tenant)
        signing.sign_receipts(ledger, answered)
        deferred_receipts.sign_completed(ledger, [deletion.receipt for deletion in answered])


def _unsigned(ledger: Ledger, tenant: str) -> list[Deletion]:
    with ledger.read() as tx:
        return list(filter(answers.has_unsigned_answers, answers.awaiting(tx, Deletion.tenant == tenant)))


def load(ledger: Ledger, receipt_ids: list[str]) -> list[Receipt]:
    """Return the receipts with these ids, in their order. Each must have been signed."""
    with ledger.read() as tx:
        by_id = {deletion.id: deletion.receipt for deletion in guarded.by_keys(tx, Deletion, receipt_ids)}
    return [by_id[receipt_id] for receipt_id in receipt_ids]


def list_receipts(
    ledger: Ledger, permit: Permit, *, after: int = -1, limit: int | None = None, newest_first: bool = False
) -> ReceiptPage:
    """Return the page of the tenant's receipts that follows the cursor `after`, without those not yet signed."""
    order, after_cursor = queries.paged(Deletion.version, after, newest_first)
    one_more = limit and limit + 1  # which tells whether another page follows
    with ledger.read() as tx:
        rows = guarded.rows(tx, Deletion, Deletion.tenant == permit.tenant, after_cursor, order=order, limit=one_more)
    page = rows[:limit]

    next_cursor = None
    if len(page) < len(rows):
        next_cursor = str(page[-1].version)

    deferred_receipts.update(ledger, [deletion.id for deletion in page if deferred_receipts.may_move_on(deletion)])
    return ReceiptPage(load(ledger, [deletion.id for deletion in page if deletion.receipt]), next_cursor)


def unpurged_sinks(receipts: Sequence[Receipt]) -> list[str]:
    """Return the sorted names of the sinks that any of the receipts does not show as purged."""
    names: set[str] = set()
    for receipt in receipts:
        names.update(answer["sink"] for answer in receipt["sinks"] if answer["status"] != "purged")
    return sorted(names)


def left_in_adopted_stores(receipts: Sequence[Receipt]) -> list[AdoptedLeft]:
    """Return the adopted stores that any of the receipts shows to hold something still, with the most that one does."""
    items_by_store: dict[str, int] = {}
    for answer in _unpurged_adopted(receipts):
        items_by_store[answer["store"]] = max(answer["items"] or 0, items_by_store.get(answer["store"], 0))
    return [AdoptedLeft(store, items) for store, items in sorted(items_by_store.items()) if items]


def explain_incomplete(ledger: Ledger, receipts: Sequence[Receipt], *, failed_sinks: Iterable[str] = ()) -> list[str]:
    """Return a sentence for each thing that keeps any of the receipts incomplete, with what to do about it.

    `failed_sinks` are the names of further sinks that are known not to have answered.
    """
    sinks = {*failed_sinks, *unpurged_sinks(receipts)}
    reasons = [
        f"The sink '{sink}' did not answer, and may still hold it. Each sweep tries again; see: sourcekeep sink list"
        for sink in sorted(sinks)
    ]

    reasons += dict.fromkeys(map(_explain_adopted, _unpurged_adopted(receipts)))

    copies: set[str] = set()
    for receipt in receipts:
        copies.update(key_copies.pending(receipt))
    reasons += [key_copies.advice(ledger, copy) for copy in sorted(copies)]

    if any(receipt.get("similar_subjects") for receipt in receipts):
        reasons.append(
            "Data under a similar name was not erased. Erase that too or, if it is another person's, add --exact."
        )
    if any(receipt.get("links_left") for receipt in receipts):
        reasons.append(LINKS_LEFT)
    return reasons


def _unpurged_adopted(receipts: Sequence[Receipt]) -> list[AdoptedAnswer]:
    return [answer for receipt in receipts for answer in receipt.get("adopted", []) if answer["status"] != "purged"]


def _explain_adopted(answer: AdoptedAnswer) -> str:
    store = f"The adopted store '{answer['store']}'"
    if answer["status"] == "abandoned":
        return f"{store} was removed before a reading had found it free of the erased data."
    if answer["items"] is None or answer.get("unread"):
        return f"{store} could not be read, and may still hold it. Each sweep tries again."
    return f"{store} still holds {answer['items']:,} of its items that draw on the erased data. {HOW_TO_PURGE}"
