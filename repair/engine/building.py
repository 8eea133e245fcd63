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
from sourcekeep.repair.engine import loading
from sourcekeep.repair.engine.dividing import Divider
from sourcekeep.repair.engine.loading import Maker
from sourcekeep.repair.engine.subject_dividing import SubjectDivider
from sourcekeep.repair.engine.watch import Progress, ignore_progress
from sourcekeep.repair.engine.work import Built, Counts, Output, Task, Wanted
from sourcekeep.repair.models import calls, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores import masking
from sourcekeep.repair.stores.item_spaces import ItemSpace
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend

_HAND_ON_SECONDS = 0.25


class _Outcome(NamedTuple):
    parts: list[Part]
    effort: float


class Build:
    """Builds segments for one store from one budget, and keeps count over all its runs."""

    def __init__(self, store: Store, budget: Budget, progress: Progress = ignore_progress):
        self.store = store
        self.budget = budget
        self.counts = Counts()
        self.is_whole = True  # False if it takes in only some of the store's subjects
        self.spent = Spend()  # on building alone, without loading the model or checking the gates
        # For each segment with a new part, by its id: the tokens that those took or, with no model, the seconds.
        self.effort: dict[int, float] = defaultdict(float)
        self.item_space: ItemSpace | None = None  # of the vectors that it gives notes or facts
        self._progress = progress
        self._lead_model = store.lead_model
        self._unfinished: set[Built] = set()
        self._to_hand_on: set[Built] = set()
        self._finished_in_run = 0

    def run(
        self,
        builder: Maker,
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
        divider = loading.divider_for(self.store, builder, reusable, self.budget)
        self.item_space = loading.item_space(builder, reusable)
        if batches is None:
            batches = divider.in_batches(wanted)
        tasks = self._tasks(divider, batches)

        spent_before = self.budget.spent()
        self._finished_in_run = 0
        due = time.monotonic() + _HAND_ON_SECONDS
        try:
            for finished in workers.run_all(partial(self._perform, divider), tasks, divider.width, self.budget):
                for task, outcome in finished:
                    if task and outcome:
                        self._add_parts(task, outcome)
                if time.monotonic() >= due:
                    self._hand_on(outputs, len(wanted))
                    due = time.monotonic() + _HAND_ON_SECONDS
        finally:
            divider.close()
            spent_in_run = self.budget.spent().minus(spent_before)
            self.spent = self.spent.plus(spent_in_run)
            self._hand_on(outputs, len(wanted))
            divider.damage.record(self.store.runtime.ledger)

    def _note_disclosure(self) -> None:
        """Record that a remote model will see the tenant's text, so that receipts can name it."""
        for spec in self.store.makers:
            if spec.remote:
                with self.store.runtime.ledger.write() as tx:
                    disclosures.note_disclosure(tx, self.store.row.tenant, spec.name)

    def _tasks(self, divider: Divider | SubjectDivider, batches: Iterable[Wanted]) -> Iterator[Task | None]:
        """Yield each task. None follows each batch, so that even reused ones are handed on soon."""
        for batch in batches:
            for results, tasks in divider.divide(batch):
                for built in results:
                    self._begin_segment(built)
                yield from tasks
            yield None

    def _perform(self, divider: Divider | SubjectDivider, task: Task | None) -> _Outcome | None:
        """Do one task. This alone runs on the workers' threads."""
        if task is None or task.is_withdrawn():
            return None

        started = time.monotonic()
        try:
            with calls.unless(task.is_withdrawn):
                made = divider.perform(task)
        except calls.Withdrawn:
            if not task.is_withdrawn():  # A pipeline's one client may have been stopped for another subject.
                raise
            return None
        if made is None:
            return None
        return _Outcome(made.parts, effort=made.tokens or time.monotonic() - started)

    def _begin_segment(self, built: Built) -> None:
        self.counts.reused_parts += len(built.parts.keys() - {masking.MASKED}) + built.parts_to_embed
        self._unfinished.add(built)
        if built.complete:
            self._finish_segment(built)

    def _add_parts(self, task: Task, outcome: _Outcome) -> None:
        self.counts.forecast = self.counts.forecast.plus(task.forecast)
        answerer = self.budget.answerers.first(self._lead_model)

        for built, part in zip(task.results, outcome.parts, strict=True):
            built.parts[task.unit.key] = part
            built.answered_by = answerer
            self.counts.new_tally.update(part.tally)
            self.effort[built.segment.id] += outcome.effort / len(task.results)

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

        partly_done = sum(built.share_done for built in self._unfinished)
        self._progress(self._finished_in_run + partly_done, total)

    def _mark_withdrawn(self) -> None:
        """Keep text that was read before an erasure, its deadline or a change of class from going to a model after."""
        segment_ids = {built.segment.id for built in self._unfinished}
        with self.store.runtime.ledger.read() as tx:
            current = {segment.id: segment for segment in segments.by_id(tx, segment_ids)}
        for built in self._unfinished:
            segment = current.get(built.segment.id)
            built.withdrawn = segment is None or not segment.still_retains(built.segment, built.covers, tx.now)
