"""The plan of a deletion: which segments policy lets it change, and how they would be marked afterwards.

A plan changes only its own copies of the segments. committing.py saves them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion import condemned_rows
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import segments, version_sums
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.links import Names
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.policy.decisions import DeletionKind, DeletionTarget


class SelectedEvents(NamedTuple):
    """Some of one segment's events."""

    segment: Segment
    mask: int  # one bit for each position


class DueKey(NamedTuple):
    """A key whose deadline has passed."""

    segment: Segment
    deadline: int


@dataclass
class Lookups:
    """What is known in one transaction, and is shared by the plans that follow one another in it."""

    planned: dict[int, Segment] = field(default_factory=dict)  # by id, the segments as earlier plans leave them
    checked_ids: set[int] = field(default_factory=set)  # of the segments that were compared with the journal
    blockers: dict[tuple[DeletionKind, DeletionTarget], list[str]] = field(default_factory=dict)  # policy's answers
    with_pools: dict[bytes, list[Segment]] = field(default_factory=dict)  # by subject, those that have pooled rows

    def latest(self, segment: Segment) -> Segment:
        """Return a segment as the earlier plans leave it."""
        return self.planned.get(segment.id, segment)


@dataclass
class Plan:
    """What one erasure or sweep would do, and what policy has said against it so far."""

    tx: Transaction
    tenant: str
    holds: Holds

    after: dict[int, Segment] = field(default_factory=dict)  # by id, the segments as they would be
    pooled: dict[int, Segment] = field(default_factory=dict)  # the same of others, which lose only their pooled rows
    losing_keys: set[int] = field(default_factory=set)  # the ids of those that would lose a key
    events: int = 0  # how many would be destroyed
    deferred: int = 0  # how many would be restricted instead
    named_subject: bytes | None = None  # whom an erasure names, who may have no segment
    outside_subjects: set[bytes] = field(default_factory=set)  # the same of a tenant's closure, which names none
    person: Names = field(default_factory=dict)  # the subjects that it erases whole: that one, and those linked to it
    links_left: int = 0  # linked subjects that it leaves, since its caller may not reach them
    shared_by_others: list[Segment] = field(default_factory=list)  # as they were: those only also about the person
    waiting: bool = False  # whether any part of an erasure is left for later
    similar_subjects: list[str] = field(default_factory=list)  # other spellings of its subject, which it leaves

    blockers: set[str] = field(default_factory=set)  # policy's reasons for refusing, such as "hold"
    blocking_holds: set[str] = field(default_factory=set)
    minimum: int = 0  # the latest end of a minimum retention among what was refused

    lookups: Lookups = field(default_factory=Lookups)
    # By subject, the erasures of theirs that have been applied to their pooled rows.
    _applied: dict[tuple[bytes, bool], float] = field(default_factory=dict)

    @classmethod
    def start(cls, tx: Transaction, tenant: str, subject: bytes | None = None) -> Self:
        """Begin a plan that changes nothing yet, for the whole tenant or for one subject.

        Raise if a segment that it may concern was dropped or put back, since that segment would keep its keys.
        """
        if subject:
            version_sums.require_whole_for(tx, tenant, subject)
        else:
            version_sums.require_whole(tx, tenant)
        return cls(tx, tenant, Holds(tx, with_journal=True), named_subject=subject)

    # Asking policy. Whatever it refuses is noted in `blockers`, `blocking_holds` and `minimum`.

    def blocked_erasures(self, candidates: Sequence[Segment]) -> set[int]:
        """Return the ids of the segments from which policy lets nothing be erased."""
        return self._blocked_segments("erase", [DueKey(segment, deadline=0) for segment in candidates])

    def blocked_expiries(self, due: Sequence[DueKey]) -> set[int]:
        """Return the ids of the segments whose key policy keeps although it is due."""
        return self._blocked_segments("expire", due)

    def holds_block_erasure(self, hold_ids: Sequence[str]) -> bool:
        """Return whether policy lets these holds block the erasure of something that is in no segment."""
        target = DeletionTarget(holds=tuple(hold_ids), minimum=0, deadline=0)
        return bool(self._blocked_targets("erase", [target]))

    def _blocked_segments(self, kind: DeletionKind, keys: Sequence[DueKey]) -> set[int]:
        unchecked_ids = {key.segment.id for key in keys} - self.lookups.checked_ids
        guarded.require_latest(self.tx, SegmentRow, unchecked_ids)
        self.lookups.checked_ids |= unchecked_ids
        self.holds.read_for(key.segment for key in keys)
        targets = {
            segment.id: DeletionTarget(holds=self.holds.on(segment), minimum=segment.minimum, deadline=deadline)
            for segment, deadline in keys
        }
        blocked = self._blocked_targets(kind, list(targets.values()))
        return {segment_id for segment_id, target in targets.items() if target in blocked}

    def _blocked_targets(self, kind: DeletionKind, targets: list[DeletionTarget]) -> set[DeletionTarget]:
        unasked = [target for target in targets if (kind, target) not in self.lookups.blockers]
        if unasked:
            self._ask_policy(kind, unasked)

        blocked = set()
        for target in targets:
            blockers = self.lookups.blockers[kind, target]
            if blockers:
                blocked.add(target)
                self.blockers.update(blockers)
                self.blocking_holds.update(target.holds)
                self.minimum = max(self.minimum, target.minimum)
        return blocked

    def _ask_policy(self, kind: DeletionKind, targets: list[DeletionTarget]) -> None:
        clock = self.tx.clock
        doubt = clock.latest - clock.earliest  # what the ledger tolerates is no part of it
        policy = self.tx.ledger.policy(self.tx)
        answers = policy.blockers(kind, targets, now=clock.latest, jump=doubt, tolerance=0)
        for target, blockers in zip(targets, answers, strict=True):
            self.lookups.blockers[kind, target] = blockers

    # Marking segments. The caller has asked policy.

    def erase(self, selected: SelectedEvents) -> None:
        """Mark the events as erased, along with any others of their segment that were awaiting erasure."""
        segment = self.edit(selected.segment)
        awaiting = awaiting_erasure(segment).mask
        mask = selected.mask | awaiting

        was_restricted = segment.doomed or (bool(awaiting) and mask == awaiting)
        if not was_restricted:
            self.note_erasure(segment)
        self.retire_pools(segment, already_hidden=was_restricted, destroy=True)
        in_date = segment.source_kept and self.tx.clock.earliest < segment.source_deadline

        if in_date and segment.stored & ~mask:
            self.events += (segment.stored & mask).bit_count()
            self._retire_revision(segment)
        else:
            self.condemn_source(segment)
            self.condemn_memory(segment)

        if in_date:
            segment.erased |= mask
        else:
            segment.erased |= segment.restricted  # what had expired stays expired
        segment.restricted = 0
        segment.doomed = False

    def restrict(self, selected: SelectedEvents) -> None:
        """Mark the events as awaiting erasure. Until then they are readable for the purpose `legal` alone."""
        segment = self.edit(selected.segment)
        retained = segment.retained(self.tx.clock.earliest)
        self.deferred += (selected.mask & segment.stored).bit_count()
        self.waiting = True
        self.note_erasure(segment)
        self.retire_pools(segment, already_hidden=False, destroy=False)

        segment.restricted |= selected.mask & retained
        if not retained & ~selected.mask:
            segment.doomed = True

    def condemn_source(self, segment: Segment) -> None:
        """Mark the segment's source key for destruction, and so all its events."""
        segment = self.edit(segment)
        self.events += segment.stored.bit_count()
        segment.source_kept = False
        segment.label = b""
        self.losing_keys.add(segment.id)

    def condemn_memory(self, segment: Segment) -> None:
        """Mark the segment's memory key for destruction, and so all its items. No key of it is left after that."""
        segment = self.edit(segment)
        segment.memory_kept = False
        segment.memory_label = b""
        segment.also_about = b""
        segment.folded = b""
        segment.others_folded = b""
        self.losing_keys.add(segment.id)

    def note_erasure(self, segment: Segment) -> None:
        """Mark the time of the erasure, before which an outside store may have drawn on the segment."""
        self.edit(segment).erased_at = self.tx.now

    def retire_pools(self, erased: Segment, *, already_hidden: bool, destroy: bool) -> None:
        """Hide the pooled rows that may draw on a segment which an erasure has reached, and perhaps destroy them.

        Those of a deferred erasure are only hidden at first. What is pooled after that never saw its events.
        """
        since = math.inf if already_hidden else erased.first_time
        for subject in (erased.subject, UNKNOWN_SUBJECT):
            earlier = self._applied.get((subject, destroy))
            if earlier is not None and earlier <= since:
                continue
            self._applied[subject, destroy] = since

            for segment in self._segments_with_pools(subject):
                self._retire_pool(segment, since, destroy=destroy)

    def edit(self, segment: Segment) -> Segment:
        """Return the plan's own copy of the segment, which is closed to new events."""
        if segment.id not in self.after:
            latest = self.pooled.pop(segment.id, segment)
            self.after[segment.id] = replace(latest, closed=True)
        return self.after[segment.id]

    def note_pools(self, whole_subjects: Sequence[Segment]) -> None:
        """Take some subjects' pooled rows from all of those subjects' segments, so that none need be loaded again."""
        with_pools: dict[bytes, list[Segment]] = {segment.subject: [] for segment in whole_subjects}
        for segment in filter(_has_pools, whole_subjects):
            with_pools[segment.subject].append(segment)
        self.lookups.with_pools |= with_pools

    def _segments_with_pools(self, subject: bytes) -> list[Segment]:
        with_pools = self.lookups.with_pools
        if subject not in with_pools:
            version_sums.require_whole_for(self.tx, self.tenant, subject)
            theirs = segments.in_scope(self.tx, self.tenant, subject)
            with_pools[subject] = list(filter(_has_pools, theirs))
        return list(filter(_has_pools, map(self.lookups.latest, with_pools[subject])))

    def _retire_pool(self, as_read: Segment, since: float, *, destroy: bool) -> None:
        segment = self.after.get(as_read.id) or self.pooled.get(as_read.id) or replace(as_read)
        if segment.draws_until and segment.draws_until >= since:
            segment.pool_revision += 1
            segment.draws_until = 0

        if destroy and segment.pool_floor < segment.pool_revision:
            segment.pool_floor = segment.pool_revision
            self.losing_keys.add(segment.id)

        if segment.id not in self.after and segment != as_read:
            self.pooled[segment.id] = segment

    def _retire_revision(self, segment: Segment) -> None:
        """Condemn both keys of a segment in which some events survive. Shredding first stores those events' keys."""
        used_revisions = [key.revision for key in self.tx.ledger.keystore.ids([segment.id])]
        segment.revision = max([segment.revision, *used_revisions]) + 1
        segment.memory_label = b""
        self.losing_keys.add(segment.id)

    # Counting.

    def segments_losing_keys(self) -> list[Segment]:
        """Return the segments that would lose a key, as they would be."""
        changed = self.after | self.pooled
        return [changed[segment_id] for segment_id in self.losing_keys]

    def subjects(self) -> set[bytes]:
        """Return everyone whose data an erasure reaches, in the ledger or outside it."""
        subjects = {segment.subject for segment in self.after.values()} | self.outside_subjects | set(self.person)
        if self.named_subject:
            subjects.add(self.named_subject)
        return subjects

    def items_by_store(self) -> Counter[str]:
        """Count the items that would go, in every generation, by the id of their store."""
        return condemned_rows.count_items(self.tx, self.segments_losing_keys())


def as_left_by(plans: Iterable[Plan]) -> dict[int, Segment]:
    """Return, by id, the segments that plans which follow one another change, as the last of them leaves each."""
    changed: dict[int, Segment] = {}
    for plan in plans:
        changed |= plan.after | plan.pooled
    return changed


def awaiting_erasure(segment: Segment) -> SelectedEvents:
    """Return the segment's events that a deferred erasure is waiting to take."""
    if segment.doomed:
        return SelectedEvents(segment, segment.all_events)
    return SelectedEvents(segment, segment.restricted)


def _has_pools(segment: Segment) -> bool:
    return segment.memory_kept and bool(segment.draws_until or segment.pool_revision)
