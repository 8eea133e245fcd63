"""Compute a benchmark's scores and paired differences from the histories that are finished. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sourcekeep.repair.bench.design import NONE, RAW, Cell, Contrast
from sourcekeep.repair.bench.generator import KINDS
from sourcekeep.repair.bench.questioning import Marks
from sourcekeep.repair.migration import intervals
from sourcekeep.repair.migration.intervals import Estimate

MarksByHistory = Mapping[str, Marks]
ScoreStatus = Literal["finished", "unfinished", "did_not_fit", "not_made"]


@dataclass(frozen=True)
class Score:
    """How one reader did on one memory, overall and for each kind of question."""

    memory: str
    reader: str
    status: ScoreStatus
    histories: int  # on which it was scored
    score: Estimate | None
    by_kind: dict[str, Estimate]
    retrieved: float | None  # the share of questions whose answer was among the hits
    retrieved_by_vectors: float | None  # of an index: the same, without the keywords that can hide a broken space
    empty_replies: int
    did_not_fit: int  # histories, which are in no score
    note: str | None


@dataclass(frozen=True)
class Difference:
    """One score less another, taken question by question."""

    comparison: str
    name: str
    of: dict[str, str]  # a reader and a memory
    against: dict[str, str]
    histories: int  # those on which both were scored
    difference: Estimate | None
    by_kind: dict[str, Estimate]


class Scorer:
    """Scores the marks of one benchmark. `kinds` lists, for every history, the kind of each of its questions."""

    def __init__(self, kinds: Mapping[str, Sequence[str]]):
        self._kinds = kinds

    def score(self, cell: Cell, marked: MarksByHistory, unmade: str | None) -> Score:
        """Return the score of a reader on a memory. If the memory could not be made, `unmade` says why."""
        all_marks = marked.values()
        scored = {history: marks.right for history, marks in marked.items() if marks.right}
        questions = sum(map(len, scored.values()))

        retrieved = None
        if questions and cell.memory not in (NONE, RAW):
            hits = sum(marks.retrieved for marks in all_marks)
            retrieved = round(hits / questions, 4)

        retrieved_by_vectors = None
        vector_hits = [marks.by_vectors for marks in all_marks if marks.by_vectors is not None]
        if vector_hits:
            retrieved_by_vectors = round(sum(vector_hits) / questions, 4)

        note = unmade
        too_long = [marks for marks in all_marks if marks.did_not_fit]
        if too_long:
            longest = max(too_long, key=lambda marks: marks.needs)
            note = f"{len(too_long):,} of {len(self._kinds):,} histories did not fit: {longest.did_not_fit}."

        return Score(
            memory=cell.memory,
            reader=cell.reader,
            status=self._status(marked, unmade),
            histories=len(scored),
            score=self._estimate(scored),
            by_kind=self._estimate_by_kind(scored),
            retrieved=retrieved,
            retrieved_by_vectors=retrieved_by_vectors,
            empty_replies=sum(marks.empty for marks in all_marks),
            did_not_fit=len(too_long),
            note=note,
        )

    def difference(self, comparison: str, contrast: Contrast, marks: Mapping[Cell, MarksByHistory]) -> Difference:
        """Return the difference between the two cells of a contrast, over the histories that were scored in both."""
        baselines = marks[contrast.against]
        differences = {}
        for history, measured in marks[contrast.of].items():
            baseline = baselines.get(history)
            if baseline and baseline.right and measured.right:
                pairs = zip(measured.right, baseline.right, strict=True)
                differences[history] = [right - baseline_right for right, baseline_right in pairs]
        return Difference(
            comparison=comparison,
            name=contrast.name,
            of=contrast.of._asdict(),
            against=contrast.against._asdict(),
            histories=len(differences),
            difference=self._estimate(differences),
            by_kind=self._estimate_by_kind(differences),
        )

    def _status(self, marked: MarksByHistory, unmade: str | None) -> ScoreStatus:
        if unmade:
            return "not_made"
        if len(marked) != len(self._kinds):
            return "unfinished"
        if any(marks.right for marks in marked.values()):
            return "finished"
        return "did_not_fit"

    def _estimate_by_kind(self, by_history: Mapping[str, Sequence[int]]) -> dict[str, Estimate]:
        estimates = {}
        for kind in KINDS:
            estimate = self._estimate(by_history, only_kind=kind)
            if estimate:
                estimates[kind] = estimate
        return estimates

    def _estimate(self, by_history: Mapping[str, Sequence[int]], only_kind: str | None = None) -> Estimate | None:
        """Return the mean over all questions, or over those of one kind. Return None if there are none."""
        values = []
        histories = []
        for history, history_values in by_history.items():
            for kind, value in zip(self._kinds[history], history_values, strict=True):
                if only_kind in (None, kind):
                    values.append(value)
                    histories.append(history)
        if not values:
            return None
        if len(set(values)) == 1:  # Every resample would be the same.
            mean = float(values[0])
            return Estimate(mean, low=mean, high=mean)
        return intervals.estimate(values, histories)
