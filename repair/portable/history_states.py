"""Tell whether a record from a file is memory of something that the ledger has deleted. What is gone stays gone."""

from bisect import bisect_left
from dataclasses import dataclass

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.histories import deadline_caps, segments, tombstones
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.formats.records import Record

MAX_SEGMENT_SECONDS = 86400  # the most time between two records of an imported segment
_NEVER = -1.0


@dataclass(frozen=True)
class HistoryState:
    """What the ledger knows of one history of one subject."""

    deleted_through: float  # the time of the latest tombstone of the history or its subject
    is_gone_by_tag: dict[bytes, bool]  # for each event id; one may be used again after an erasure
    gone_import_times: list[float]  # the latest time in each imported segment that is gone, in ascending order
    also_about: set[bytes]  # keyed hashes of the other subjects whose erasures and holds apply
    others_folded: set[bytes]  # and of their folded names


class HistoryStates:
    """Reads the state of each history of a tenant once, in one transaction."""

    def __init__(self, tx: Transaction, tenant: str):
        self._tx = tx
        self._tenant = tenant
        self._keys = tx.ledger.keys
        self._states: dict[Label, HistoryState] = {}
        self._histories_by_subject: dict[str, dict[bytes, list[Segment]]] = {}

    def get(self, label: Label) -> HistoryState:
        """Return the state of a history, as it was when first asked for."""
        if label not in self._states:
            self._states[label] = self._read(label)
        return self._states[label]

    def is_gone(self, record: Record, label: Label) -> bool:
        """Return whether a deletion in this history covers the record."""
        state = self.get(label)
        captured = record.captured or 0.0
        # An undated record may be of any age, and so may one that claims to be from the future.
        earliest_possible = captured
        if captured > self._tx.now:
            earliest_possible = 0.0
        if earliest_possible <= state.deleted_through:
            return True

        history = self._keys.history(self._tenant, *label)
        for source_id in record.source_ids:
            if state.is_gone_by_tag.get(self._keys.tag(history, source_id)):
                return True

        # An id can be a hash of the content, so none outlives its record. The time of its segment does.
        following = bisect_left(state.gone_import_times, captured)
        if following == len(state.gone_import_times):
            return False
        return state.gone_import_times[following] - MAX_SEGMENT_SECONDS <= captured

    def _read(self, label: Label) -> HistoryState:
        now = self._tx.now
        subject = self._keys.subject(self._tenant, label.subject)
        recorded_key = self._keys.history(self._tenant, *label)
        imported_key = import_key(self._tx.ledger, self._tenant, label)
        if label.subject not in self._histories_by_subject:
            subject_segments = segments.in_scope(self._tx, self._tenant, subject)
            self._histories_by_subject[label.subject] = segments.group_by_history(subject_segments)
        histories = self._histories_by_subject[label.subject]

        is_gone_by_tag = {}
        also_about: set[bytes] = set()
        others_folded: set[bytes] = set()
        for segment in histories.get(recorded_key, []):
            for position, tag in enumerate(segment.tag_list()):
                is_gone_by_tag[tag] = _is_memory_gone(segment, position, now)
            if segment.kept:
                also_about.update(segment.subjects()[1:])
            others_folded.update(segment.folded_others())

        gone_imports = [segment for segment in histories.get(imported_key, []) if self._bars_import(segment)]
        deletions = tombstones.find(self._tx, [subject, recorded_key, imported_key]).values()
        return HistoryState(
            deleted_through=max((tombstone.latest_time for tombstone in deletions), default=_NEVER),
            is_gone_by_tag=is_gone_by_tag,
            gone_import_times=sorted(segment.latest_claim for segment in gone_imports),
            also_about=also_about,
            others_folded=others_folded,
        )

    def _bars_import(self, imported: Segment) -> bool:
        """Return whether an imported segment is gone for good. What ended with its token may come again."""
        if imported.remembers(self._tx.now):
            return False
        ended_with_token = imported.memory_deadline == deadline_caps.cap_of(imported)
        return not ended_with_token or self._was_erased(imported)

    def _was_erased(self, segment: Segment) -> bool:
        if segment.memory_kept:
            return segment.doomed
        deletions = guarded.by_keys(self._tx, Deletion, [segment.deletion])
        return not any(deletion.statement["kind"] == "sweep" for deletion in deletions)


def import_key(ledger: Ledger, tenant: str, label: Label) -> bytes:
    """Return the keyed hash under which a history's imported segments are filed.

    It is not the history's own, so that an import does not decide the class of its later events.
    """
    return ledger.keys.hash("imported", tenant, *label)


def _is_memory_gone(segment: Segment, position: int, now: float) -> bool:
    """Return whether memory of an event must be gone. Memory may outlive a source that merely expired."""
    withdrawn = segment.erased | segment.restricted
    if withdrawn >> position & 1:
        return True
    return not segment.never_retained and not segment.remembers(now)
