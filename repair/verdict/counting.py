"""Turn a survey of segments into totals. Every figure in a verdict is counted here, for one segment at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.policy.decisions import FOREVER
from sourcekeep.repair.adoption import copies, store_evidence
from sourcekeep.repair.stores import live_items
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import loss_acceptance, totals
from sourcekeep.repair.verdict.totals import Totals

_HASH_BYTES = 7  # so that the number fits in any reader of JSON that has 64-bit integers


def count(tx: Transaction, store: Store, generation: Generation | None, evidence: Evidence, now: float) -> Totals:
    """Return the totals of all that a survey found."""
    counter = _Counter(tx, store, generation, evidence, now)
    of_segments = [counter.count_segment(segment) for segment in evidence.segments.values()]
    of_items = [counter.count_unsourced_item(key) for key in evidence.losses if not key.isdigit()]
    return totals.add(of_segments + of_items)


def count_by_subject(
    tx: Transaction, store: Store, generation: Generation | None, evidence: Evidence, now: float, theirs: list[Segment]
) -> dict[bytes, Totals]:
    """Return the totals of some subjects. `theirs` are all their segments, and `evidence` is of those in the scope."""
    counter = _Counter(tx, store, generation, evidence, now)
    copied = copies.count_by_segment(tx, store, {segment.id: segment for segment in theirs}, now)

    def count_each() -> Iterator[tuple[bytes, Totals]]:
        for segment in theirs:
            counted = counter.count_segment(segment)
            if segment.id in copied:
                counted = counted._replace(copied=copied[segment.id])
            yield segment.subject, counted

    return _add_by_subject(count_each())


def count_unsourced(tx: Transaction, store: Store, generation: Generation | None) -> dict[bytes, Totals]:
    """Return, by subject, the totals of an adopted store's items that have no source."""
    subjects = store_evidence.unsourced_items(tx, store)
    if not subjects:
        return {}
    evidence = store_evidence.with_unsourced_items(tx, store, Evidence(segments={}, usable={}, losses={}))
    counter = _Counter(tx, store, generation, evidence, tx.now)
    return _add_by_subject((subject, counter.count_unsourced_item(key)) for key, subject in subjects.items())


class _Counter:
    """Counts the surveyed segments against one generation."""

    def __init__(self, tx: Transaction, store: Store, generation: Generation | None, evidence: Evidence, now: float):
        self._keys = tx.ledger.keys
        self._evidence = evidence
        self._now = now
        self._losses = loss_acceptance.sort_losses(tx, store, generation, evidence)
        self._items = live_items.survey_items(tx, generation, evidence, now)
        self._stranded = live_items.stranded_segments(self._items.rows, evidence, now)

        self._last_recorded: dict[bytes, int] = defaultdict(int)  # by history
        for segment in evidence.segments.values():
            self._last_recorded[segment.history] = max(self._last_recorded[segment.history], segment.last_recorded)

    def count_segment(self, segment: Segment) -> Totals:
        """Return one segment's totals. One that was not surveyed is out of the store's scope, and adds no evidence."""
        counted = self._count_row(segment)
        if segment.id in self._evidence.usable:
            counted = self._with_usable_events(counted, segment)
        if segment.id in self._evidence.segments:
            counted = self._with_items(counted, segment)
        if str(segment.id) in self._evidence.losses:
            counted = self._with_lost_events(counted, segment)
        return counted

    def count_unsourced_item(self, key: str) -> Totals:
        """Return the totals of one of an adopted store's items that has no source."""
        counted = self._with_losses(Totals(), key)
        return counted._replace(unsourced=sum(counted.missing.values()))

    def _count_row(self, segment: Segment) -> Totals:
        deadlines = [segment.source_deadline, segment.memory_deadline] if segment.kept else []
        return Totals(
            segments=1,
            versions=segment.changed,
            valid_from=max((deadline for deadline in deadlines if deadline <= self._now), default=0),
            valid_to=min((deadline for deadline in deadlines if deadline > self._now), default=FOREVER),
        )

    def _with_usable_events(self, counted: Totals, segment: Segment) -> Totals:
        retained = self._evidence.usable[segment.id].bit_count()
        return counted._replace(
            retained=retained,
            size=self._evidence.size([segment.id]),
            classes={segment.retention: retained},
            oldest=segment.id,
            newest=segment.id,
            next_expiry=segment.source_deadline,
        )

    def _with_items(self, counted: Totals, segment: Segment) -> Totals:
        row = self._items.rows.get(segment.id)
        items = row.items if row else 0
        missing = self._items.missing.get(segment.id, 0)
        stale = self._items.stale.get(segment.id, 0)
        orphans = self._items.orphans.get(segment.id, 0)
        return counted._replace(
            items=items,
            items_missing=missing,
            orphans=orphans,
            live_orphans=items if self._now >= segment.source_deadline else 0,
            at_stake=self._hash("orphans", segment.id) if orphans else 0,
            stale=stale,
            refreshable=0 if segment.id in self._stranded else stale + missing,
            behind_since=self._stale_since(segment) if stale else FOREVER,
        )

    def _stale_since(self, segment: Segment) -> int:
        """Return a time by which the segment's items had fallen behind. An event's own time would need its key."""
        if segment.id in self._items.rows:  # It was added to, or a later segment of its history corrects it.
            return self._last_recorded[segment.history]
        return max(segment.first_recorded, int(segment.erased_at))

    def _with_lost_events(self, counted: Totals, segment: Segment) -> Totals:
        gone = self._evidence.losses[str(segment.id)]
        counted = self._with_losses(counted, str(segment.id))
        if "expired" in counted.missing:
            counted = counted._replace(expiries={str(segment.source_deadline): segment.source_deadline})
        if "erased" in counted.missing:
            counted = counted._replace(erasures={segment.deletion: segment.erased_at})
        if "policy_denied" in gone:
            counted = counted._replace(denied_classes={segment.retention: gone["policy_denied"]})
        if "key_missing" in gone:  # The key may be put back at any time, so these totals never hold.
            counted = counted._replace(newest_keyless=segment.id, valid_to=0)
        return counted

    def _with_losses(self, counted: Totals, key: str) -> Totals:
        missing = self._losses.missing.get(key, {})
        at_stake = counted.at_stake
        if missing:
            at_stake ^= self._hash("missing", key, missing)
        return counted._replace(
            missing=missing,
            accepted=self._losses.accepted.get(key, {}),
            baseline=self._losses.baseline.get(key, {}),
            at_stake=at_stake,
        )

    def _hash(self, *parts: object) -> int:
        return int.from_bytes(self._keys.hash("at stake", canonical(parts))[:_HASH_BYTES])


def _add_by_subject(counted: Iterable[tuple[bytes, Totals]]) -> dict[bytes, Totals]:
    parts = defaultdict(list)
    for subject, part in counted:
        parts[subject].append(part)
    return {subject: totals.add(theirs) for subject, theirs in parts.items()}
