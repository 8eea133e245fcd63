"""Count the items of an adopted store that draw on erased data, and give the answer to the erasures that await it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import answers
from sourcekeep.ledger.deletion.erased_sources import ErasedSources
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoption_records, linking
from sourcekeep.repair.adoption.adoption_records import AdoptionRecord
from sourcekeep.repair.adoption.sightings import Sightings
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import AdoptedAnswer


class Leftover(NamedTuple):
    """An item that draws on erased data."""

    subject: bytes  # empty if it names none
    id: str


def _find(
    tx: Transaction, store: Store, items: list[OutsideItem], sightings: Sightings, erased: ErasedSources
) -> list[Leftover]:
    """Return the items that draw on erased data. One that names no subject is judged only by what it cites."""
    found = []
    suspects = []
    for subject, item in linking.with_subjects(tx, store, items):
        if item.marks and not item.edited:
            continue  # We published it, so its sink answers for it.
        if subject and erased.reached(sightings.dated(item), subject):
            found.append(Leftover(subject, item.id))
        elif not subject and item.source_ids and erased.cites_erased(item, subject):
            suspects.append(item)

    # Another history may have an event of the same id, and that may be the source.
    for link in linking.link_items(tx, store, suspects):
        if link.kind != "id" or any(cited.segment.id in erased.planned for cited in link.cited):
            found.append(Leftover(link.subject, link.item.id))
    return found


def preview(store: Store, items: list[OutsideItem] | None, plan: Plan) -> int:
    """Return how many of the items an erasure would leave behind. `items` is None if the store could not be read."""
    tx = plan.tx
    record = adoption_records.load(tx, store)
    subjects = [subject.hex() for subject in plan.subjects()]
    if items is None:
        return _last_known(record, subjects)

    erased = ErasedSources(tx, plan.tenant, planned=plan.after, erasing=plan.person)
    return len(_find(tx, store, _of(tx, store, items, subjects), Sightings(tx, store, record), erased))


def find_awaited(tx: Transaction, store: Store, record: AdoptionRecord, items: list[OutsideItem]) -> list[Leftover]:
    """Return what is left of those subjects whose erasures await this store."""
    subjects = {subject for deletion, _ in _pending(tx, store) for subject in deletion.segments["subjects"]}
    if not subjects:
        return []
    erased = ErasedSources(tx, store.row.tenant)
    return _find(tx, store, _of(tx, store, items, subjects), Sightings(tx, store, record), erased)


def is_awaited(tx: Transaction, store: Store) -> bool:
    """Return whether any erasure awaits a reading of the store."""
    return bool(_pending(tx, store))


def answer(
    tx: Transaction, store: Store, through: int, found: list[Leftover], only_subjects: set[str] | None = None
) -> None:
    """Give what a reading found to the erasures up to the version `through`, which came before it.

    A reading of `only_subjects` answers no erasure that reaches anyone else.
    """
    counts = Counter(leftover.subject.hex() for leftover in found)
    for deletion, pending in _pending(tx, store):
        subjects = deletion.segments["subjects"]
        was_read = only_subjects is None or only_subjects.issuperset(subjects)
        if was_read and deletion.version <= through:
            left = sum(counts[subject] for subject in ["", *subjects])
            _update(tx, deletion, pending, items=left, is_clear=not left, unread=False)


def answer_unread(tx: Transaction, store: Store, record: AdoptionRecord) -> None:
    """Answer by the last reading, for a store that cannot be read now.

    That clears an erasure only if the reading came after all of its events, and had no item of its subjects.
    """
    for deletion, pending in _pending(tx, store):
        if pending["items"] is not None:
            continue
        left = _last_known(record, deletion.segments["subjects"])
        is_current = record.counts is not None and record.read_at >= deletion.segments["recorded"]
        _update(tx, deletion, pending, items=left, is_clear=is_current and not left, unread=True)


def abandon(tx: Transaction, store: Store) -> None:
    """Tell the erasures that await a store which is being removed that no answer will come. They stay incomplete."""
    for deletion, pending in _pending(tx, store):
        pending["status"] = "abandoned"
        guarded.save(tx, deletion)


def _pending(tx: Transaction, store: Store) -> list[tuple[Deletion, AdoptedAnswer]]:
    pending = answers.pending_adopted(tx, store.row.tenant)
    return [(deletion, answer) for deletion, answer in pending if answer["id"] == store.row.id]


def _update(
    tx: Transaction, deletion: Deletion, pending: AdoptedAnswer, *, items: int, is_clear: bool, unread: bool
) -> None:
    before = dict(pending)
    pending["items"] = items
    pending["unread"] = unread
    if is_clear:
        pending["status"] = "purged"
    if pending != before:
        guarded.save(tx, deletion)


def _last_known(record: AdoptionRecord, subjects: Iterable[str]) -> int:
    counts = record.counts or {}
    return sum(counts.get(subject, 0) for subject in subjects)


def _of(tx: Transaction, store: Store, items: list[OutsideItem], subjects: Iterable[str]) -> list[OutsideItem]:
    """Return the items of these subjects, and those that name none."""
    wanted = {"", *subjects}
    return [item for subject, item in linking.with_subjects(tx, store, items) if subject.hex() in wanted]
