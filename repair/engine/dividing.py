"""Read the source of wanted segments, divide it into a builder's units, and set aside those that were built before."""

from collections.abc import Iterator, Sequence

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Event, OpenedSegment
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.protocol import Builder, Unit
from sourcekeep.repair.engine import damage, planning, reuse
from sourcekeep.repair.engine.reuse import EarlierWork
from sourcekeep.repair.engine.work import Built, Divided, Made, Task, Wanted
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores import evidence, masking
from sourcekeep.repair.stores.stores import Store

SEGMENTS_AT_ONCE = 32
_SLOW_TO_DIVIDE = 2 * segments.MAX_BYTES  # characters


class Divider:
    """Divides segments for one builder. `reusable` are generations of the same recipe, the best first."""

    def __init__(self, store: Store, builder: Builder, reusable: Sequence[Generation], budget: Budget):
        self.width = builder.width
        self.damage = damage.Findings()
        self._store = store
        self._builder = builder
        self._reusable = [Manifest(generation) for generation in reusable]
        self._budget = budget

    def in_batches(self, wanted: Wanted) -> Iterator[Wanted]:
        """Yield the wanted segments, as many at a time as one transaction should read."""
        for segment_ids in batching.batches(wanted, SEGMENTS_AT_ONCE):
            yield {segment_id: wanted[segment_id] for segment_id in segment_ids}

    def divide(self, batch: Wanted) -> Iterator[Divided]:
        """Yield each segment of the batch that may still be used. The source of an unchanged one is not opened."""
        with self._store.runtime.ledger.read() as tx:
            usable = still_usable(tx, self._store, batch)
            earlier = reuse.earlier_work(tx, self._reusable, usable)
            unchanged = []
            to_open = []
            for segment in usable:
                work = earlier.get(segment.id)
                if work and planning.is_up_to_date(work.row, batch[segment.id]):
                    unchanged.append(segment)
                else:
                    to_open.append((segment, segment.retained(tx.now)))
            sources = list(events.open_segments(tx, to_open))

        for segment in unchanged:
            work = earlier[segment.id]
            built = _start(segment, batch[segment.id], work.unit_keys, work)
            yield Divided([built], tasks=[])
        for source in sources:
            self.damage.note(source)
            segment_id = source.segment.id
            yield self._divide_source(source, batch[segment_id], earlier.get(segment_id))

    def perform(self, task: Task) -> Made | None:
        """Build one unit. Several threads may call this at once."""
        tokens_before = self._budget.thread_tokens()
        part = self._builder.build(task.unit)
        return Made([part], tokens=self._budget.thread_tokens() - tokens_before)

    def close(self) -> None:
        """Do nothing, since a builder's model stays loaded."""

    def _divide_source(self, source: OpenedSegment, event_mask: int, earlier: EarlierWork | None) -> Divided:
        covers = event_mask & ~source.unreadable
        covered_events = [event for event in source.events if covers >> event.position & 1]
        shown, units = self._mask_and_cut(covered_events)
        built = _start(source.segment, covers, [*units, *shown.parts], earlier)
        built.parts |= shown.parts
        remaining = [unit for key, unit in units.items() if key not in built.parts]
        return Divided([built], [Task([built], unit, self._builder.forecast(unit)) for unit in remaining])

    def _mask_and_cut(self, covered_events: list[Event]) -> tuple[masking.Masked, dict[str, Unit]]:
        """Return the events as the builder is shown them, and their units by key."""

        def work() -> tuple[masking.Masked, dict[str, Unit]]:
            shown = masking.for_build(self._store, covered_events)
            return shown, {unit.key: unit for unit in self._builder.units(shown.events)}

        characters = sum(len(event.text) for event in covered_events)
        if characters <= _SLOW_TO_DIVIDE:
            return work()
        # Cutting up an event of many megabytes takes seconds, which the time limit must be able to interrupt.
        return workers.run_one(work, self._budget)


def still_usable(tx: Transaction, store: Store, batch: Wanted) -> list[Segment]:
    """Return the segments that retain all their wanted events, and that policy lets the store's models see."""
    current = segments.by_id(tx, list(batch))
    retained = [segment for segment in current if segment.retains(batch[segment.id], tx.now)]
    classes = {segment.retention for segment in retained}
    denied = evidence.denied_classes(tx, classes, store.makers)
    return [segment for segment in retained if segment.retention not in denied]


def _start(segment: Segment, covers: int, unit_keys: list[str], earlier: EarlierWork | None) -> Built:
    """Return a segment's result so far, which has the earlier parts that belong to these units."""
    built = Built(segment, covers, parts={}, unit_keys=unit_keys)
    if earlier is None:
        return built
    built.parts = {key: earlier.parts[key] for key in unit_keys if key in earlier.parts}
    if earlier.row.complete:
        built.reused_row = earlier.row
    return built
