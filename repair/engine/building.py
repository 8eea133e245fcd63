"""The engine of repairs and drills: read each segment's source, run a builder on it, and hand on what it yields."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep.errors import Stopped
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import deletions
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.verify import row_checks
from sourcekeep.repair.builders.items import Part, Parts
from sourcekeep.repair.builders.protocol import Builder, Forecast, Unit
from sourcekeep.repair.models import catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.stores import evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend

Progress = Callable[[float, int], None]  # segments done, of how many
_HAND_ON_SECONDS = 0.25


@dataclass(eq=False)
class Built:
    """One segment's work, whole or so far."""

    segment: Segment
    covers: int
    parts: Parts
    order: list[str] = field(default_factory=list)  # the keys of all its units
    withdrawn: bool = False
    answered_by: str | None = None  # for the parts that were made now

    @property
    def complete(self) -> bool:
        return len(self.parts) >= len(self.order)

    def in_order(self) -> Parts:
        return {key: self.parts[key] for key in self.order if key in self.parts}


@dataclass(frozen=True)
class Earlier:
    parts: Parts
    order: list[str]
    covers: int  # 0 unless it is complete


class Task(NamedTuple):
    built: Built
    unit: Unit
    forecast: Forecast


Recall = Callable[[Transaction, list[Segment]], dict[int, Earlier]]


def prepare(store: Store, budget: Budget, *, measure: bool = True) -> tuple[Builder, Space | None]:
    """Load the model, within the time limit. An embedder's space is measured too."""

    def load() -> tuple[Builder, Space | None]:
        from sourcekeep.repair.builders import embeddings, kg, notes

        if store.kind == "embeddings":
            embedder = catalogue.embedder(store.spec)
            space = spaces.measure(embedder, budget) if measure else None
            return embeddings.IndexBuilder(embedder, space.dimensions if space else 0, budget), space
        writer = None if store.model_name == EXTRACTIVE else catalogue.writer(store.spec)
        if store.kind == "kg":
            return kg.GraphBuilder(store.schema, writer, budget), None
        return notes.ModelNotes(writer, budget) if writer else notes.ExtractiveNotes(), None

    return workers.run_one(load, budget)


def check_space(store: Store, space: Space | None, budget: Budget) -> None:
    """A server may have been given another model during the build, which would leave vectors of two spaces."""
    if space and store.spec.remote:
        now = workers.run_one(lambda: spaces.measure(catalogue.embedder(store.spec), budget), budget)
        if not space.same_as(now):
            raise Stopped("space_changed", f"The embedder went from the space {space} to {now} during the build.")


class Build:
    def __init__(self, store: Store, budget: Budget, progress: Progress):
        self.store, self.budget, self._progress = store, budget, progress
        self.tally: Counter[str] = Counter()  # of every part, made now or used again
        self.fresh: Counter[str] = Counter()  # of the parts made now
        self.effort: dict[int, float] = defaultdict(float)  # by segment: tokens or, with no model, seconds
        self.reused = 0
        self.forecast = Forecast()  # of the parts made now
        self.spent = Spend()  # on building alone
        self._damage: dict[int, int] = {}
        self._open: set[Built] = set()
        self._ready: set[Built] = set()
        self._done = 0

    def run(
        self, builder: Builder, wanted: dict[int, int], recall: Recall, hand_on: Callable[[list[Built]], None]
    ) -> None:
        """Unfinished segments are handed on too, so that a repair that stops or is killed never pays twice."""
        ledger = self.store.runtime.ledger
        if wanted and self.store.spec.remote:
            with ledger.write() as tx:
                deletions.note_disclosure(tx, self.store.row.tenant, self.store.model_name)
        before, self._done = self.budget.spent(), 0
        due = time.monotonic() + _HAND_ON_SECONDS

        def flush() -> None:
            self._drop_withdrawn()
            ready, self._ready = [built for built in self._ready if not built.withdrawn], set()
            if ready:
                hand_on(ready)
            self._progress(self._done + sum(len(each.parts) / len(each.order) for each in self._open), len(wanted))

        def work(task: Task | None) -> tuple[Part, float] | None:
            if task is None or task.built.withdrawn:
                return None
            tokens, start = self.budget.thread_tokens(), time.monotonic()
            part = builder.build(task.unit)
            return part, self.budget.thread_tokens() - tokens or time.monotonic() - start

        try:
            for results in workers.run_all(work, self.tasks(builder, wanted, recall), builder.width, self.budget):
                for task, result in results:
                    if task and result:
                        self._add(task, *result)
                if time.monotonic() >= due:
                    flush()
                    due = time.monotonic() + _HAND_ON_SECONDS
        finally:
            self.spent = self.spent.plus(self.budget.spent().plus(before, -1))
            flush()
            self._record_damage()

    def tasks(self, builder: Builder, wanted: dict[int, int], recall: Recall) -> Iterator[Task | None]:
        """The units still to be made. None marks a pause, in which finished segments can be handed on."""
        for batch in batching.batches(wanted, 32):
            with self.store.runtime.ledger.read() as tx:
                current = [s for s in segments.by_id(tx, batch) if s.retains(wanted[s.id], tx.now)]
                denied = evidence.denied_classes(tx, {s.retention for s in current}, self.store.spec)
                current = [s for s in current if s.retention not in denied]
                earlier = recall(tx, current)
                unchanged = [s for s in current if s.id in earlier and earlier[s.id].covers == wanted[s.id]]
                opened = list(
                    events.open_segments(tx, [(s, s.retained(tx.now)) for s in current if s not in unchanged])
                )
            for segment in unchanged:
                whole = earlier[segment.id]
                self._begin(Built(segment, whole.covers, {key: whole.parts[key] for key in whole.order}, whole.order))
            for source in opened:
                segment = source.segment
                if source.has_key:
                    self._damage[segment.id] = source.unreadable
                covers = wanted[segment.id] & ~source.unreadable
                units = self._units(builder, [event for event in source.events if covers >> event.position & 1])
                known = earlier[segment.id].parts if segment.id in earlier else {}
                parts = {unit.key: known[unit.key] for unit in units if unit.key in known}
                built = self._begin(Built(segment, covers, parts, [unit.key for unit in units]))
                for unit in [unit for unit in units if unit.key not in parts]:
                    yield Task(built, unit, builder.forecast(unit))
            yield None

    def check_source(self, only: set[int]) -> None:
        """Read segments without building from them, to find damage, or to find that it has been mended."""
        row_checks.note_altered_segments(self.store.runtime.ledger)
        for batch in batching.batches(only, 64):
            self.budget.check_time()
            with self.store.runtime.ledger.read() as tx:
                opened = events.open_segments(
                    tx, [(s, s.retained(tx.now)) for s in segments.by_id(tx, batch) if s.retained(tx.now)]
                )
                self._damage |= {source.segment.id: source.unreadable for source in opened if source.has_key}
        self._record_damage()

    def _units(self, builder: Builder, found: list[Event]) -> list[Unit]:
        """Cutting up an event of many megabytes takes seconds, which the time limit must be able to interrupt."""
        large = sum(len(event.text) for event in found) > 2 * segments.MAX_BYTES
        units = workers.run_one(lambda: builder.units(found), self.budget) if large else builder.units(found)
        return list({unit.key: unit for unit in units}.values())

    def _begin(self, built: Built) -> Built:
        self.reused += len(built.parts)
        self._open.add(built)
        if built.complete:
            self._finish(built)
        return built

    def _add(self, task: Task, part: Part, effort: float) -> None:
        built = task.built
        built.parts[task.unit.key] = part
        built.answered_by = self.budget.answerers.first(self.store.model_name)
        self.forecast = self.forecast.plus(task.forecast)
        self.fresh.update(part.tally)
        self.effort[built.segment.id] += effort
        self._ready.add(built)
        if built.complete:
            self._finish(built)

    def _finish(self, built: Built) -> None:
        self._open.discard(built)
        self._ready.add(built)
        self._done += 1
        for part in built.parts.values():
            self.tally.update(part.tally)
            self.tally["items"] += len(part.items)

    def _drop_withdrawn(self) -> None:
        """Text that was read before an erasure, its deadline or a change of class goes to no model after it."""
        with self.store.runtime.ledger.read() as tx:
            current = {
                segment.id: segment for segment in segments.by_id(tx, {built.segment.id for built in self._open})
            }
        for built in self._open:
            segment = current.get(built.segment.id)
            built.withdrawn = segment is None or not segment.still_as(built.segment, built.covers, tx.now)

    def _record_damage(self) -> None:
        damage, self._damage = self._damage, {}
        with self.store.runtime.ledger.read() as tx:
            known = events.known_damage(tx)
        if any(known.get(each, 0) != mask for each, mask in damage.items()):
            with self.store.runtime.ledger.write() as tx:
                events.record_damage(tx, damage)
