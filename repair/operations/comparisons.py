"""Keep a drill's comparison with an adopted store, and show it by subject.

A drill's report is stored and signed, so it holds no names and no text. These are looked up when somebody who may
read them asks.
"""

from collections import Counter, defaultdict
from contextlib import suppress

from sourcekeep.errors import MissingExtra, UsageError
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.repair.adoption import adoption_records, adoptions
from sourcekeep.repair.adoption.adoption_records import Compared
from sourcekeep.repair.adoption.linking import Link
from sourcekeep.repair.quality.fidelity import AdoptedItem
from sourcekeep.repair.recall import listing
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Fidelity, MissedItem, SubjectFidelity


def keep(store: Store, compared: list[AdoptedItem], missed: list[AdoptedItem]) -> None:
    """Put the outcome on the adopted store's record, as keyed hashes and counts."""
    totals = Counter(item.subject.hex() for item in compared)
    misses = Counter(item.subject.hex() for item in missed)
    counts = {subject: [total - misses[subject], total] for subject, total in totals.items()}

    with store.runtime.ledger.read() as tx:
        tags = [adoption_records.item_tag(tx, store, item.id) for item in missed]
        at = iso_second(tx.clock.own)
    adoptions.note_comparison(store, Compared(at, counts, tags))


def show(runtime: Runtime, permit: Permit, name: str, subject: str | None) -> Fidelity:
    """Return the last comparison, of every subject or of one. The read goes into the audit trail."""

    def read(tx: Transaction, store: Store) -> Fidelity:
        if not store.row.adopted:
            raise UsageError(f"{name} is not an adopted store.", store.command("drill"))

        record = adoption_records.load(tx, store)
        if record.compared is None:
            return Fidelity(name, compared_at=None, subjects=[])

        items = []
        with suppress(Unanswered, MissingExtra):
            items = adoptions.read(record.location)
        links = adoptions.showable(tx, store, adoptions.items_or_copy(tx, store, items))
        if subject:
            subject_hash = tx.ledger.keys.subject(permit.tenant, subject)
            links = [link for link in links if link.subject == subject_hash]
        return Fidelity(name, record.compared.at, _by_subject(tx, store, record.compared, links))

    return listing.read_listing(runtime, permit, name, subject, read)


def _by_subject(tx: Transaction, store: Store, compared: Compared, links: list[Link]) -> list[SubjectFidelity]:
    items_by_subject = defaultdict(list)
    for link in links:
        items_by_subject[link.subject.hex()].append(link.item)

    missed_tags = set(compared.missed)
    subjects = []
    for subject, items in items_by_subject.items():
        if subject not in compared.counts:
            continue
        given_back, total = compared.counts[subject]
        missed = [item for item in items if adoption_records.item_tag(tx, store, item.id) in missed_tags]
        missing = [MissedItem(item.id, item.text) for item in missed]
        subjects.append(SubjectFidelity(items[0].subject, round(given_back / total, 4), total, missing))
    return sorted(subjects, key=lambda each: (each.value, each.subject or ""))
