"""Write a benchmark's report as text for people."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sourcekeep.api.presenters import cost_text, layout, rebuild_text

if TYPE_CHECKING:  # The command line imports this module at start-up, and these are slow to load.
    from sourcekeep.repair.bench.running import BenchReport
    from sourcekeep.repair.bench.scoring import Difference, Score
    from sourcekeep.repair.migration.intervals import Estimate

_SCORE_FORMAT = ".2f"
_DIFFERENCE_FORMAT = "+.2f"
_LEGEND = "Forward: the new reader on the old store, less on its own. Backward: the old reader, likewise."


def report(bench: "BenchReport") -> str:
    """Return a line on what was run, tables of the scores, the differences and the spend, and how the run ended."""
    kinds = _question_kinds(bench)
    sections = [
        _heading(bench),
        _scores(bench.scores, kinds),
        _differences(bench.differences, kinds),
        _spend_by_part(bench),
        _ending(bench),
    ]
    return "\n\n".join(sections)


def _question_kinds(bench: "BenchReport") -> list[str]:
    """Return the kinds of question that get a column: those of the first score that has any."""
    for score in bench.scores:
        if score.by_kind:
            return list(score.by_kind)
    return []


def _heading(bench: "BenchReport") -> str:
    histories = layout.count(bench.histories, "history")
    questions = layout.count(bench.questions, "question")
    models = ", ".join(f"{_words(role)} {name}" for role, name in bench.models.items())
    return f"{histories} of {questions}, seed {bench.seed}; {models}"


def _scores(scores: "list[Score]", kinds: list[str]) -> str:
    header = ["MEMORY", "READER", "HISTORIES", "SCORE (90% INTERVAL)", "RETRIEVED", "BY VECTORS"]
    header += [kind.upper() for kind in kinds]
    rows = []
    for score in scores:
        row = [
            score.memory,
            score.reader,
            score.histories,
            _interval(score.score, _SCORE_FORMAT) or _words(score.status),
            _share(score.retrieved),
            _share(score.retrieved_by_vectors),
            *_by_kind(score.by_kind, kinds, _SCORE_FORMAT),
        ]
        rows.append(row)
    return layout.table(header, rows, "")


def _differences(differences: "list[Difference]", kinds: list[str]) -> str:
    header = ["COMPARISON", "HISTORIES", "DIFFERENCE (90% INTERVAL)"]
    header += [kind.upper() for kind in kinds]
    rows = []
    for difference in differences:
        row = [
            f"{difference.comparison}: {_words(difference.name)}",
            difference.histories,
            _interval(difference.difference, _DIFFERENCE_FORMAT),
            *_by_kind(difference.by_kind, kinds, _DIFFERENCE_FORMAT),
        ]
        rows.append(row)
    table = layout.table(header, rows, "")
    if any(difference.name == "forward" for difference in differences):
        return f"{table}\n{_LEGEND}"
    return table


def _spend_by_part(bench: "BenchReport") -> str:
    rows = []
    for part in bench.parts:
        calls = part.spent.model_calls
        if part.part.startswith("search") and not calls:  # A search by keywords costs nothing worth a row.
            continue
        spent = cost_text.spend(part.spent)
        if not part.exact:
            spent = f"more than {spent}"
        rows.append([part.part, f"{calls:,}", spent])
    return layout.table(["PART", "CALLS", "SPENT"], rows, "Nothing has been spent.")


def _ending(bench: "BenchReport") -> str:
    headline = "Finished."
    if not bench.finished:
        headline = "Not finished. The figures are of the histories done so far."
    lines = []
    for score in bench.scores:
        remarks = _remarks(score)
        if remarks:
            lines.append(f"{score.memory}, {score.reader} reader: {' '.join(remarks)}")
    lines += [f"WARNING: {warning}" for warning in bench.warnings]
    spent = f"This run spent {cost_text.spend(bench.spent)}; all parts so far, {cost_text.spend(bench.total)}."
    lines += rebuild_text.reasons(bench.reasons, spent)
    return layout.block(headline, *lines)


def _remarks(score: "Score") -> list[str]:
    remarks = []
    if score.note:
        remarks.append(score.note)
    if score.empty_replies:
        remarks.append(f"Empty or cut-off replies, which count as wrong: {score.empty_replies:,}.")
    return remarks


def _interval(estimate: "Estimate | None", number_format: str) -> str | None:
    if estimate is None:
        return None
    return f"{estimate.value:{number_format}} ({estimate.low:{number_format}} to {estimate.high:{number_format}})"


def _share(share: float | None) -> str | None:
    if share is None:
        return None
    return format(share, _SCORE_FORMAT)


def _by_kind(estimates: "Mapping[str, Estimate]", kinds: list[str], number_format: str) -> list[str | None]:
    """Return a cell for each kind of question. It is None if there is no estimate for that kind."""
    cells = {kind: format(estimate.value, number_format) for kind, estimate in estimates.items()}
    return [cells.get(kind) for kind in kinds]


def _words(name: str) -> str:
    return name.replace("_", " ")
