"""Decide whether an item that someone else wrote or edited in a sink must go.

Such an item goes with its subject, its history, or an event that it cites. The ledger has no copy of it, so it stays
for as long as a hold or a deferred erasure keeps the data.
"""

from collections.abc import Iterable

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import answers
from sourcekeep.ledger.deletion.erased_sources import CLOCKS_APART, NO_SUBJECT, ErasedSources
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.citations import Citations
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem


class ForeignItems:
    """Judges the items of one tenant in one transaction, and looks each subject up only once."""

    def __init__(self, tx: Transaction, tenant: str):
        self._tx = tx
        self._tenant = tenant
        self._citations: dict[bytes, Citations] = {}  # by subject
        self._erasure_times: dict[bytes, float] = {}  # by subject or history

    def condemned(self, items: Iterable[OutsideItem]) -> set[str]:
        """Return the ids of the items that must go."""
        return _not_held(self._tx, self._tenant, [item for item in items if self._is_deleted(item)])

    def _is_deleted(self, item: OutsideItem) -> bool:
        """Return whether what the item is about has been deleted. One that names no subject always stays."""
        if not item.subject:
            return False
        keys = self._tx.ledger.keys
        subject = keys.subject(self._tenant, item.subject)

        citations = self._citations_of(subject)
        cites_kept_event = False
        for event_id in item.source_ids:
            places = citations.places(event_id, item.history)  # several, if several histories have that id
            if places and all(_is_destroyed(segment, position) for segment, position in places):
                return True
            if any(segment.kept for segment, _ in places):
                cites_kept_event = True
        if cites_kept_event:
            return False

        if self._predates_erasure(item, subject, citations.segments):
            return True
        history = keys.history(self._tenant, item.subject, item.history or "")
        in_history = [segment for segment in citations.segments if segment.history == history]
        return self._predates_erasure(item, history, in_history)

    def _predates_erasure(self, item: OutsideItem, name: bytes, its_segments: list[Segment]) -> bool:
        """Return whether a subject or a history was erased, and the item is from before that.

        What is dated after the erasure is a returning person's. So is what is undated, once they have events again.
        """
        erased_at = self._erasure_time(name)
        if erased_at == tombstones.NEVER or any(segment.doomed for segment in its_segments):
            return False
        if item.time is None or item.time > self._tx.now + CLOCKS_APART:
            return not any(segment.kept for segment in its_segments)
        return item.time <= erased_at

    def _citations_of(self, subject: bytes) -> Citations:
        if subject not in self._citations:
            own_segments = segments.in_scope(self._tx, self._tenant, subject)
            self._citations[subject] = Citations(self._tx, self._tenant, own_segments)
        return self._citations[subject]

    def _erasure_time(self, name: bytes) -> float:
        if name not in self._erasure_times:
            self._erasure_times[name] = tombstones.last_erased_at(self._tx, [name])
        return self._erasure_times[name]


def drawn_from_erased(tx: Transaction, tenant: str, items: Iterable[OutsideItem]) -> set[str]:
    """Return the ids of those of an adopted store's own items that must go, even though they cite nothing erased.

    An item with no time is taken to be older than each erasure that has yet to be answered.
    """
    unanswered = {deletion.id for deletion in answers.awaiting(tx, Deletion.tenant == tenant)}
    erased = ErasedSources(tx, tenant, newer_erasures=unanswered)

    reached = []
    for item in items:
        if item.marks and not item.edited:
            continue  # Its marks decide.
        if item.subject:
            subject = tx.ledger.keys.subject(tenant, item.subject)
            is_reached = erased.reached(item, subject)
        else:
            is_reached = bool(item.history) and erased.cites_erased(item, NO_SUBJECT)
        if is_reached:
            reached.append(item)
    return _not_held(tx, tenant, reached)


def _not_held(tx: Transaction, tenant: str, items: list[OutsideItem]) -> set[str]:
    """Return the ids of those items whose subject no hold covers as a whole."""
    subjects = {item.subject: tx.ledger.keys.subject(tenant, item.subject) for item in items if item.subject}
    holds = Holds(tx, with_journal=True).read(subjects.values())
    held = {name for name, subject in subjects.items() if holds.on_all_of(subject)}
    return {item.id for item in items if item.subject not in held}


def _is_destroyed(segment: Segment, position: int) -> bool:
    if segment.erased & (1 << position):
        return True
    return not segment.memory_kept and not segment.never_retained
