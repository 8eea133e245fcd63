"""Build the wanted segments: run a builder on their units, several at once, and hand on the results as they come."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import disclosures
from sourcekeep.ledger.histories import segments
from sourcekeep.repair.builders.items import Part
from sourcekeep.repair.builders.protocol import Builder, Forecast, Unit
from sourcekeep.repair.engine import dividing
from sourcekeep.repair.engine.dividing import Divider
from sourcekeep.repair.engine.watch import Progress, ignore_progress
from sourcekeep.repair.engine.work import Built, Counts, Output, Wanted
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend

_HAND_ON_SECONDS = 0.25


class _Task(NamedTuple):
    built: Built
    unit: Unit
    forecast: Forecast


class _Outcome(NamedTuple):
    part: Part
    effort: float


class Build:
    """Builds segments for one store from one budget, and keeps count over all its runs."""

    def __init__(self, store: Store, budget: Budget, progress: Progress = ignore_progress):
        self.store = store
        self.budget = budget
        self.counts = Counts()
        self.spent = Spend()  # on building alone, without loading the model or checking the gates
        # For each segment with a new part, by its id: the tokens that those took or, with no model, the seconds.
        self.effort: dict[int, float] = defaultdict(float)
        self._progress = progress
        self._unfinished: set[Built] = set()
        self._to_hand_on: set[Built] = set()
        self._finished_in_run = 0

    def run(
        self,
        builder: Builder,
        wanted: Wanted,
        outputs: Sequence[Output],
        reusable: Sequence[Generation] = (),
        batches: Iterable[Wanted] | None = None,
    ) -> None:
        """Build the wanted segments into the outputs, with whatever parts the `reusable` generations have of them.

        Unfinished segments are handed on too, so that a repair that stops or is killed never pays twice. A worker that
        builds only some of what is wanted gives those as `batches`, which are asked for one at a time.
        """
        if wanted:
            self._note_disclosure()
        if batches is None:
            batches = dividing.in_batches(wanted)
        divider = Divider(self.store, builder, reusable, self.budget)
        tasks = self._tasks(builder, divider, batches)

        spent_before = self.budget.spent()
        self._finished_in_run = 0
        due = time.monotonic() + _HAND_ON_SECONDS
        try:
            for finished in workers.run_all(partial(self._perform, builder), tasks, builder.width, self.budget):
                for task, outcome in finished:
                    if task and outcome:
                        self._add_part(task, outcome)
                if time.monotonic() >= due:
                    self._hand_on(outputs, len(wanted))
                    due = time.monotonic() + _HAND_ON_SECONDS
        finally:
            spent_in_run = self.budget.spent().minus(spent_before)
            self.spent = self.spent.plus(spent_in_run)
            self._hand_on(outputs, len(wanted))
            divider.damage.record(self.store.runtime.ledger)

    def _note_disclosure(self) -> None:
        """Record that a remote model will see the tenant's text, so that receipts can name it."""
        if self.store.spec.remote:
            with self.store.runtime.ledger.write() as tx:
                disclosures.note_disclosure(tx, self.store.row.tenant, self.store.model_name)

    def _tasks(self, builder: Builder, divider: Divider, batches: Iterable[Wanted]) -> Iterator[_Task | None]:
        """Yield a task for each unit to build. None follows each batch, so that even reused ones are handed on soon."""
        for batch in batches:
            for built, remaining in divider.divide(batch):
                self._begin_segment(built)
                for unit in remaining:
                    yield _Task(built, unit, builder.forecast(unit))
            yield None

    def _perform(self, builder: Builder, task: _Task | None) -> _Outcome | None:
        """Build one unit. This alone runs on the workers' threads."""
        if task is None or task.built.withdrawn:
            return None
        tokens_before = self.budget.thread_tokens()
        started = time.monotonic()
        part = builder.build(task.unit)
        tokens = self.budget.thread_tokens() - tokens_before
        seconds = time.monotonic() - started
        return _Outcome(part, effort=tokens or seconds)

    def _begin_segment(self, built: Built) -> None:
        self.counts.reused_parts += len(built.parts)
        self._unfinished.add(built)
        if built.complete:
            self._finish_segment(built)

    def _add_part(self, task: _Task, outcome: _Outcome) -> None:
        built = task.built
        built.parts[task.unit.key] = outcome.part
        built.answered_by = self.budget.answerers.first(self.store.model_name)
        self.counts.forecast = self.counts.forecast.plus(task.forecast)
        self.counts.new_tally.update(outcome.part.tally)
        self.effort[built.segment.id] += outcome.effort
        self._to_hand_on.add(built)
        if built.complete:
            self._finish_segment(built)

    def _finish_segment(self, built: Built) -> None:
        self._unfinished.discard(built)
        self._to_hand_on.add(built)
        self._finished_in_run += 1
        tally = self.counts.tally
        for part in built.parts.values():
            tally.update(part.tally)
            tally["items"] += len(part.items)

    def _hand_on(self, outputs: Sequence[Output], total: int) -> None:
        self._mark_withdrawn()
        results = [built for built in self._to_hand_on if not built.withdrawn]
        self._to_hand_on = set()
        for output in outputs:
            output.keep(results)

        partly_done = sum(len(built.parts) / len(built.unit_keys) for built in self._unfinished)
        self._progress(self._finished_in_run + partly_done, total)

    def _mark_withdrawn(self) -> None:
        """Keep text that was read before an erasure, its deadline or a change of class from going to a model after."""
        segment_ids = {built.segment.id for built in self._unfinished}
        with self.store.runtime.ledger.read() as tx:
            current = {segment.id: segment for segment in segments.by_id(tx, segment_ids)}
        for built in self._unfinished:
            segment = current.get(built.segment.id)
            built.withdrawn = segment is None or not segment.still_retains(built.segment, built.covers, tx.now)
