"""Run the comparisons until they are finished or a limit is reached, and report what there is."""

from dataclasses import dataclass, replace

from sourcekeep.errors import MissingExtra, Stopped
from sourcekeep.repair.bench import generator
from sourcekeep.repair.bench.design import RAW, Cell, Design
from sourcekeep.repair.bench.generator import Generated
from sourcekeep.repair.bench.memories import Memories
from sourcekeep.repair.bench.meter import Meter, PartSpend
from sourcekeep.repair.bench.questioning import Marks, Questioner
from sourcekeep.repair.bench.recalling import Recaller
from sourcekeep.repair.bench.scoring import Difference, Score, Scorer
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.engine.watch import Progress
from sourcekeep.repair.migration.intervals import LEAST_HISTORIES
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits, Reason, Spend


@dataclass(frozen=True)
class BenchReport:
    """The figures of a benchmark, from the histories that are finished."""

    finished: bool
    reasons: list[Reason]  # why this run stopped early
    models: dict[str, str]  # names, by role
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
        """The status with which the command exits."""
        if self.reasons:
            return Stopped.exit_status
        return 0


class Bench:
    """One run of a benchmark. It goes on from whatever earlier runs have saved in `work`."""

    def __init__(self, runtime: Runtime, design: Design, work: Work):
        request = design.request
        self._design = design
        self._work = work
        self._meter = Meter(work, request.limits)
        self._histories = list(generator.generate(request.histories, request.questions, request.seed))
        self._memories = Memories(runtime, design, self._histories, work, self._meter)
        self._recaller = Recaller(self._memories, work, self._meter)

    def run(self, progress: Progress) -> BenchReport:
        """Mark every cell on every history, or as many as the limits allow, and return the report."""
        try:
            self._mark_all(progress)
        except (Stopped, MissingExtra) as error:
            return self._report([self._meter.reason(error)])
        return self._report([])

    def _mark_all(self, progress: Progress) -> None:
        cells = self._design.cells
        for cells_done, cell in enumerate(cells):
            if not self._memories.make(cell.memory):
                continue
            for histories_done, history in enumerate(self._histories, 1):
                if _marks_key(cell, history) not in self._work.done:
                    self._mark(cell, history)
                progress(cells_done + histories_done / len(self._histories), len(cells))

    def _mark(self, cell: Cell, history: Generated) -> None:
        """Put one history's questions to the cell's reader, on the cell's memory, and save the marks."""
        self._meter.check_time()
        reader = self._design.model(cell.reader)
        recalled = self._recaller.recall(cell.memory, history)
        probes = [Probe.of(probe) for probe in history.probes]
        part = f"read {cell.memory}, {cell.reader} reader"
        with self._meter.account(part, priced=reader.priced("writer")) as account:
            questioner = Questioner(reader, self._work, account)
            if cell.memory == RAW:
                marks = questioner.on_whole(probes, recalled.shown)
            else:
                marks = questioner.on_hits(probes, recalled.shown)
            marks = replace(marks, by_vectors=recalled.by_vectors)
            account.keep({_marks_key(cell, history): marks})

    def _report(self, reasons: list[Reason]) -> BenchReport:
        design = self._design
        spent = self._meter.spent()
        parts = self._meter.parts()
        total = Spend()
        for part in parts:
            total = total.plus(part.spent)

        scorer = Scorer({history.subject: history.question_kinds for history in self._histories})
        marks = {cell: self._saved_marks(cell) for cell in design.cells}
        scores = [scorer.score(cell, marks[cell], self._memories.why_unmade(cell.memory)) for cell in design.cells]
        differences = []
        for comparison, contrasts in design.comparisons.items():
            differences += [scorer.difference(comparison, contrast, marks) for contrast in contrasts]

        warnings = []
        if any(0 < score.histories < LEAST_HISTORIES for score in scores):
            warnings.append(f"An interval over fewer than {LEAST_HISTORIES} histories is too narrow to be trusted.")

        return BenchReport(
            finished=all(score.status != "unfinished" for score in scores),
            reasons=reasons,
            models={role: spec.name for role, spec in design.models.items()},
            histories=design.request.histories,
            questions=design.request.questions,
            seed=design.request.seed,
            scores=scores,
            differences=differences,
            warnings=warnings,
            limits=design.request.limits,
            spent=spent,
            parts=parts,
            total=total,
        )

    def _saved_marks(self, cell: Cell) -> dict[str, Marks]:
        """Return the cell's marks on the histories that are finished, by subject."""
        marks = {}
        for history in self._histories:
            key = _marks_key(cell, history)
            if key in self._work.done:
                marks[history.subject] = Marks(**self._work.done[key])
        return marks


def _marks_key(cell: Cell, history: Generated) -> str:
    return f"marks/{cell.memory}/{cell.reader}/{history.subject}"
