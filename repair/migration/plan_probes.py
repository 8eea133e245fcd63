"""Find which of a plan's probes remain. A probe goes with its evidence, and in no other way."""

from collections.abc import Collection
from hashlib import sha256

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.quality import stored_probes, tags
from sourcekeep.repair.quality.probe import Probe


class PlanProbes:
    """A plan's probes, as one transaction sees them. Use it only while that transaction is open."""

    def __init__(self, tx: Transaction, record: Record):
        self._tx = tx
        self._record = record
        self._survey = store_evidence.survey_store(tx, record.store, models=())
        self._sound = self._find_sound_segments()
        self._by_seal = stored_probes.by_seal(tx, record.store, self._sound, record.row.id)

    def remaining(self) -> dict[str, Probe]:
        """Return the probes whose evidence is still there. They and their tags go by ids that say nothing of them."""
        store = self._record.store
        return {_hash([seal])[:16]: tags.with_ids(store, probe) for seal, probe in self._by_seal.items()}

    def commitment(self) -> str:
        """Return a hash of the remaining probes' seals, which changes if any probe is added or lost."""
        return _hash(self._by_seal)

    def homes(self) -> set[int]:
        """Return the ids of the segments in which probes are sealed, as far as they still open."""
        return stored_probes.homes(self._tx, self._record.store, self._sound, self._record.row.id)

    def are_missing_from(self, homes: Collection[int]) -> bool:
        """Return whether any of these segments, which once held probes, has lost them though it has lost no event."""
        whole = {segment.id for segment in self._sound if self._is_whole(segment)}
        return bool(whole.intersection(homes) - self.homes())

    def _find_sound_segments(self) -> list[Segment]:
        """Return the segments whose probes may count. Most losses take the probes' key, but these two do not."""
        survey = self._survey
        surveyed = survey.segments.values()
        subjects_with_losses = {segment.subject for segment in surveyed if str(segment.id) in survey.losses}
        sound = []
        for segment in surveyed:
            is_damaged = survey.usable.get(segment.id, 0) != segment.retained(self._tx.now)
            # A probe whose answer no event spells out lies in a segment without events, and may rest on any loss.
            may_rest_on_loss = not segment.events and segment.subject in subjects_with_losses
            if not is_damaged and not may_rest_on_loss:
                sound.append(segment)
        return sound

    def _is_whole(self, segment: Segment) -> bool:
        now = self._tx.now
        return segment.remembers(now) and segment.retained(now) == segment.all_events


def _hash(seals: Collection[str]) -> str:
    return sha256(" ".join(sorted(seals)).encode()).hexdigest()
