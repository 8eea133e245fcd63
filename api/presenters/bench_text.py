"""A benchmark's report as people read it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sourcekeep.api.presenters.rendering import block, count, reasons, spend, table

if TYPE_CHECKING:
    from sourcekeep.repair.bench.running import BenchReport
    from sourcekeep.repair.bench.scoring import Score
    from sourcekeep.repair.migration.intervals import Estimate


def report(found: "BenchReport") -> str:
    kinds = list(next((score.by_kind for score in found.scores if score.by_kind), {}))
    models = ", ".join(f"{role.replace('_', ' ')} {name}" for role, name in found.models.items())
    size = f"{count(found.histories, 'history')} of {count(found.questions, 'question')}, seed {found.seed}"
    ending = block(
        "Finished." if found.finished else "Not finished. The figures are of the histories done so far.",
        *filter(None, map(_note, found.scores)),
        *(f"WARNING: {warning}" for warning in found.warnings),
        *reasons(found.reasons, f"This run spent {spend(found.spent)}; all parts so far, {spend(found.total)}."),
    )
    return "\n\n".join([f"{size}; {models}", _scores(found, kinds), _differences(found, kinds), _parts(found), ending])


def _scores(found: "BenchReport", kinds: list[str]) -> str:
    rows = [
        (
            each.memory,
            each.reader,
            each.histories,
            _interval(each.score, "") or each.status.replace("_", " "),
            *(None if share is None else f"{share:.2f}" for share in (each.retrieved, each.retrieved_by_vectors)),
            *_values(each.by_kind, kinds, ""),
        )
        for each in found.scores
    ]
    header = [
        "MEMORY",
        "READER",
        "HISTORIES",
        "SCORE (90% INTERVAL)",
        "RETRIEVED",
        "BY VECTORS",
        *map(str.upper, kinds),
    ]
    return table(header, rows, "")


def _differences(found: "BenchReport", kinds: list[str]) -> str:
    rows = [
        (
            f"{each.comparison}: {each.name.replace('_', ' ')}",
            each.histories,
            _interval(each.difference, "+"),
            *_values(each.by_kind, kinds, "+"),
        )
        for each in found.differences
    ]
    lines = [table(["COMPARISON", "HISTORIES", "DIFFERENCE (90% INTERVAL)", *map(str.upper, kinds)], rows, "")]
    if any(each.name == "forward" for each in found.differences):
        lines.append("Forward: the new reader on the old store, less on its own. Backward: the old reader, likewise.")
    return "\n".join(lines)


def _parts(found: "BenchReport") -> str:
    rows = [
        (each.part, f"{each.spent.model_calls:,}", ("" if each.exact else "more than ") + spend(each.spent))
        for each in found.parts
        if each.spent.model_calls or not each.part.startswith("search")
    ]
    return table(["PART", "CALLS", "SPENT"], rows, "Nothing has been spent.")


def _note(score: "Score") -> str | None:
    empty = score.empty_replies and f"Empty or cut-off replies, which count as wrong: {score.empty_replies:,}."
    said = " ".join(each for each in (score.note, empty) if each)
    return f"{score.memory}, {score.reader} reader: {said}" if said else None


def _interval(found: "Estimate | None", sign: str) -> str | None:
    return f"{found.value:{sign}.2f} ({found.low:{sign}.2f} to {found.high:{sign}.2f})" if found else None


def _values(by_kind: "dict[str, Estimate]", kinds: Sequence[str], sign: str) -> list[str | None]:
    return [f"{by_kind[kind].value:{sign}.2f}" if kind in by_kind else None for kind in kinds]
