"""Run the comparisons until they are finished or a limit is reached, and report what there is."""

from dataclasses import dataclass, replace
from functools import reduce

from sourcekeep.errors import MissingExtra, Stopped
from sourcekeep.repair.bench import generator
from sourcekeep.repair.bench.design import RAW, Cell, Design
from sourcekeep.repair.bench.generator import Generated
from sourcekeep.repair.bench.memories import Memories, subject_of
from sourcekeep.repair.bench.meter import Meter, PartSpend
from sourcekeep.repair.bench.questioning import Marks, Questioner
from sourcekeep.repair.bench.scoring import Difference, Score, Scorer
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.engine.building import Progress
from sourcekeep.repair.migration.intervals import LEAST_HISTORIES
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits, Reason, Spend


@dataclass(frozen=True)
class BenchReport:
    finished: bool
    reasons: list[Reason]
    models: dict[str, str]
    histories: int
    questions: int  # of each history
    seed: int
    scores: list[Score]
    differences: list[Difference]
    warnings: list[str]
    limits: Limits
    spent: Spend  # by this run
    parts: list[PartSpend]  # by all runs in the folder
    total: Spend  # of the parts

    @property
    def exit_status(self) -> int:
        return 6 if self.reasons else 0


class Bench:
    def __init__(self, runtime: Runtime, design: Design, work: Work):
        request = design.request
        self._design, self._work, self._meter = design, work, Meter(work, request.limits)
        self._made = list(generator.generate(request.histories, request.questions, request.seed))
        self._memories = Memories(runtime, design, self._made, work, self._meter)

    def run(self, progress: Progress) -> BenchReport:
        cells = self._design.cells
        try:
            for number, cell in enumerate(cells):
                for at, history in enumerate(self._made if self._memories.make(cell.memory) else (), 1):
                    if _key(cell, history) not in self._work.done:
                        self._mark(cell, history)
                    progress(number + at / len(self._made), len(cells))
        except (Stopped, MissingExtra) as error:
            return self._report([self._meter.reason(error)])
        return self._report([])

    def _mark(self, cell: Cell, history: Generated) -> None:
        self._meter.check_time()
        spec, recalled = self._design.model(cell.reader), self._memories.recall(cell.memory, history)
        part = f"read {cell.memory}, {cell.reader} reader"
        with self._meter.account(part, priced=spec.priced("writer")) as account:
            questioner = Questioner(spec, self._work, account)
            ask = questioner.on_whole if cell.memory == RAW else questioner.on_hits
            marks = ask(list(map(Probe.of, history.probes)), recalled.given)
            account.keep({_key(cell, history): replace(marks, by_vectors=recalled.by_vectors)})

    def _report(self, reasons: list[Reason]) -> BenchReport:
        design, request, spent, parts = self._design, self._design.request, self._meter.spent(), self._meter.parts()
        scorer = Scorer({subject_of(each): [probe["kind"] for probe in each.probes] for each in self._made})
        marks = {cell: self._marks(cell) for cell in design.cells}
        scores = [scorer.score(cell, marks[cell], self._memories.why_unmade(cell.memory)) for cell in design.cells]
        few = f"An interval over fewer than {LEAST_HISTORIES} histories is too narrow to be trusted."
        return BenchReport(
            all(score.status != "unfinished" for score in scores),
            reasons,
            {role: spec.name for role, spec in design.models.items()},
            request.histories,
            request.questions,
            request.seed,
            scores,
            [scorer.difference(name, each, marks) for name, group in design.comparisons.items() for each in group],
            [few] if any(0 < score.histories < LEAST_HISTORIES for score in scores) else [],
            request.limits,
            spent,
            parts,
            reduce(Spend.plus, (part.spent for part in parts), Spend()),
        )

    def _marks(self, cell: Cell) -> dict[str, Marks]:
        done = self._work.done
        return {subject_of(each): Marks(**done[_key(cell, each)]) for each in self._made if _key(cell, each) in done}


def _key(cell: Cell, history: Generated) -> str:
    return f"marks/{cell.memory}/{cell.reader}/{subject_of(history)}"
