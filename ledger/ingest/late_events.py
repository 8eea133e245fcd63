"""Place events that were captured some time ago: an erasure may have come since, or what they correct not yet."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments, tombstones
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.segment_state import Segment

# placed:     It can be recorded.
# gone:       An erasure covers it, or it says nothing without an event that is gone.
# early:      It corrects an event that has not arrived.
# ambiguous:  It corrects an id that several histories hold.
Standing = Literal["placed", "gone", "early", "ambiguous"]


class _Home(NamedTuple):
    """The history in which a corrected event is, or was."""

    key: bytes
    name: str | None  # None where neither the event nor any memory of it is kept


class LateEvents:
    """Places the records of one batch, which must be given in order."""

    def __init__(self, tx: Transaction, tenant: str):
        self._tx = tx
        self._tenant = tenant
        self._keys = tx.ledger.keys
        self._erased_at: dict[tuple[bytes, ...], float] = {}  # by the keyed hashes that were looked up together
        self._segments: dict[str, list[Segment]] = {}  # by subject
        self._in_batch: dict[tuple[str, str | None], set[_Home]] = {}  # by subject and id

    def place(self, record: Record, captured: float) -> Standing:
        """Give the record its history, and return its standing. A correction joins the event that it corrects."""
        homes: set[_Home] = set()
        standing: Standing = "placed"
        if record.corrects:
            homes = self._homes_of_corrected(record, record.corrects)
            standing = _follow_correction(record, homes)
        record.history = record.history or "default"

        own_key = self._keys.history(self._tenant, record.subject, record.history)
        history_keys = [own_key, *(home.key for home in homes)]
        if captured <= self._last_erasure(record, history_keys):
            standing = "gone"

        if standing == "placed":
            self._remember(record, _Home(own_key, record.history))
        elif standing == "gone":
            self._remember(record, _Home(own_key, name=None))
        return standing

    def _remember(self, record: Record, home: _Home) -> None:
        """Let a later record of the batch correct this one."""
        self._in_batch.setdefault((record.subject, record.id), set()).add(home)

    def _homes_of_corrected(self, record: Record, corrected_id: str) -> set[_Home]:
        """Return where the subject has had an event with this id, within the history that the record may name."""
        homes = set(self._stored_homes(record.subject, corrected_id))
        homes.update(self._in_batch.get((record.subject, corrected_id), ()))
        if not record.history:
            return homes
        named_key = self._keys.history(self._tenant, record.subject, record.history)
        return {home for home in homes if home.key == named_key}

    def _stored_homes(self, subject: str, event_id: str) -> Iterator[_Home]:
        if subject not in self._segments:
            subject_hash = self._keys.subject(self._tenant, subject)
            self._segments[subject] = segments.in_scope(self._tx, self._tenant, subject_hash)
        for segment in self._segments[subject]:
            tag = self._keys.tag(segment.history, event_id)
            if tag not in segment.tags:  # This is quicker than positions_of().
                continue
            positions = segment.positions_of(tag)
            if positions:
                yield _Home(segment.history, self._name_if_kept(segment, positions))

    def _name_if_kept(self, segment: Segment, positions: int) -> str | None:
        """Return the name of the segment's history, unless nothing is left of the events at these positions."""
        unerased = positions & ~(segment.erased | segment.restricted)
        if not unerased or not segment.remembers(self._tx.now):
            return None
        label = events.labels(self._tx, [segment]).get(segment.id)
        if label is None:
            return None
        return label.history

    def _last_erasure(self, record: Record, history_keys: list[bytes]) -> float:
        """Return when any of the histories, or anyone whom the record is about, was last erased."""
        people = (record.subject, *record.also_about)
        subject_hashes = [self._keys.subject(self._tenant, person) for person in people]
        hashes = (*history_keys, *subject_hashes)
        if hashes not in self._erased_at:
            self._erased_at[hashes] = tombstones.last_erased_at(self._tx, hashes)
        return self._erased_at[hashes]


def _follow_correction(record: Record, homes: set[_Home]) -> Standing:
    """Move a correction to the history of the event that it corrects."""
    if not homes:
        return "early"
    names = [home.name for home in homes if home.name]
    if len(names) > 1:
        return "ambiguous"
    if names:
        record.history = names[0]
        return "placed"
    if record.restates or not record.text:
        return "gone"
    record.corrects = None  # There is nothing left to override, but what it says is new.
    return "placed"
