"""Gates: the checks that a build must pass before it is activated, or before a drill counts as passed. No I/O."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, get_args

from sourcekeep.repair.quality.probe import ProbeKind
from sourcekeep.results import Limits, Reason, Spend

_FACTS_TO_JUDGE_A_WRITER = 10  # In a repair of a few new events, a fair writer may miss them all.
_MOST_FILTERED = 0.5  # the share of chunks beyond which a provider's filter, and not the writer, decides what is built
_LATENCY_QUANTILE = 0.95
_STANDARD_ERRORS = 3.09  # A share that is really at its threshold falls this far below it once in a thousand samples.
_HOW_TO_MEET = {
    "coverage": "raise the store's --max-bytes, or choose another writer: sourcekeep store set STORE --writer MODEL",
    "retrieval": "try another embedder: sourcekeep store set STORE --embedder MODEL",
    "answers": "try another reader: sourcekeep store set STORE --reader MODEL",
    "latency_ms": "drill again when the machine is idle, or allow more: sourcekeep store set STORE --max-latency-ms N",
}


class Mark(NamedTuple):
    """How a build did on one probe."""

    kind: ProbeKind
    right: bool
    tags: tuple[str, ...] = ()  # their ids


@dataclass(frozen=True)
class ProbeFigure:
    """What a gate measured on the probes of one kind."""

    kind: ProbeKind
    value: float
    of: int


@dataclass(frozen=True)
class TagFigure:
    """What a gate measured on the probes that have one tag. They must reach a declared threshold by themselves."""

    tag: str  # its id
    value: float
    of: int
    passed: bool


@dataclass(frozen=True)
class Gate:
    """One check of a build, with what was measured."""

    name: str
    value: float | None  # None where there was nothing to measure
    threshold: float | None  # None where none is declared
    passed: bool
    of: int | None = None  # how many probes, facts or events it was measured on
    probes: Sequence[ProbeFigure] = ()  # the kinds of probe that it rests on
    default: bool = False  # whether its threshold is a default one, which fails only on clear evidence
    tags: Sequence[TagFigure] = ()  # It passes only if each of these does.

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Read a gate from the record of a run."""
        figures = [ProbeFigure(**figure) for figure in stored.get("probes", ())]
        tags = [TagFigure(**figure) for figure in stored.get("tags", ())]
        return replace(cls(**stored), probes=figures, tags=tags)


@dataclass(frozen=True)
class Coverage:
    """Which shares of the checkable facts in the source's prose a build kept, before the size cap."""

    facts: int
    kept: float | None
    by_model: float | None
    by_quotes: float | None
    rejected: int  # notes or facts with a value that the source lacks
    unusable_replies: int  # cut off or invalid


def coverage(tally: Counter[str]) -> Coverage | None:
    """Return the coverage that a build's tally shows, or None if the source had no checkable facts."""
    facts = tally["facts"]
    if not facts:
        return None
    by_model = tally["facts_by_model"]
    by_quotes = tally["facts_quoted"]
    return Coverage(
        facts=facts,
        kept=round((by_model + by_quotes) / facts, 4),
        by_model=round(by_model / facts, 4),
        by_quotes=round(by_quotes / facts, 4),
        rejected=tally["rejected"],
        unusable_replies=tally["unusable_replies"],
    )


def writer_gate(tally: Counter[str], new_tally: Counter[str], *, is_whole: bool) -> Gate:
    """Fail a writer that yields nothing valid, in the whole build or in its new parts, however much could be quoted.

    To yield no notes for small talk is valid. Unless the build `is_whole`, only its new parts are judged.
    """
    filtered = tally["filtered"]
    asked = filtered + tally["replies"]
    is_telling = filtered >= _FACTS_TO_JUDGE_A_WRITER or filtered == asked
    if is_whole and is_telling and filtered > _MOST_FILTERED * asked:
        return Gate("filtered", value=round(filtered / asked, 4), threshold=_MOST_FILTERED, passed=False, of=asked)

    nothing_in_store = is_whole and _yielded_nothing(tally, chances=1)
    if nothing_in_store or _yielded_nothing(new_tally, chances=_FACTS_TO_JUDGE_A_WRITER):
        return Gate("writer", value=0, threshold=1, passed=False)
    threshold = 1 if tally["firm"] and is_whole else None
    return Gate("writer", value=tally["model_items"], threshold=threshold, passed=True)


def at_least(name: str, hits: int, total: int, threshold: float | None) -> Gate:
    """Check that hits are a large enough share of the total. A declared gate with nothing to measure fails."""
    if not total:
        return Gate(name, value=None, threshold=threshold, passed=not threshold, of=total)
    rate = hits / total
    passed = not threshold or rate >= threshold
    return Gate(name, value=round(rate, 4), threshold=threshold, passed=passed, of=total)


def probe_gate(name: str, marks: list[Mark], threshold: float | None) -> Gate:
    """Check the share of some probes that a build got right, in all and for each tag. Give it for each kind too."""
    figures = []
    for kind in get_args(ProbeKind):
        right = [mark.right for mark in marks if mark.kind == kind]
        if right:
            figures.append(ProbeFigure(kind, value=round(sum(right) / len(right), 4), of=len(right)))
    gate = at_least(name, sum(mark.right for mark in marks), len(marks), threshold)
    tags = _tag_figures(marks, threshold)
    passed = gate.passed and all(figure.passed for figure in tags)
    return replace(gate, passed=passed, probes=figures, tags=tags)


def by_default(gate: Gate, threshold: float, *, hits: int, total: int) -> Gate:
    """Give a gate a default threshold. It fails only if `hits` of `total` also fall short by more than chance."""
    shortfall = threshold * total - hits
    standard_error = math.sqrt(total * threshold * (1 - threshold))
    is_clear = shortfall > _STANDARD_ERRORS * standard_error
    is_short = gate.value is not None and gate.value < threshold
    return replace(gate, threshold=threshold, passed=not (is_short and is_clear), default=True)


def latency_gate(milliseconds: list[float], limit: float | None) -> Gate:
    """Check the 95th percentile of the time that it took to rank for one probe."""
    if not milliseconds:
        return Gate("latency_ms", value=None, threshold=limit, passed=True, of=0)
    rank = int(_LATENCY_QUANTILE * (len(milliseconds) - 1))
    latency = round(sorted(milliseconds)[rank], 2)
    passed = limit is None or latency <= limit
    return Gate("latency_ms", value=latency, threshold=limit, passed=passed, of=len(milliseconds))


def cost_gates(spend: Spend, limits: Limits) -> list[Gate]:
    """Check a spend against each limit. An unknown cost fails a cost limit."""
    return [
        _at_most("tokens", spend.tokens, limits.max_tokens),
        _at_most("usd", spend.usd, limits.max_usd),
        _at_most("seconds", spend.seconds, limits.max_seconds),
    ]


def failures(gates: list[Gate]) -> list[Reason]:
    """Return a reason for each gate that failed. In its advice, the word STORE stands for the store's name."""
    return [_failure(gate) for gate in gates if not gate.passed]


def _tag_figures(marks: list[Mark], threshold: float | None) -> list[TagFigure]:
    asked = Counter(tag for mark in marks for tag in mark.tags)
    right = Counter(tag for mark in marks if mark.right for tag in mark.tags)
    figures = []
    for tag, total in sorted(asked.items()):
        share = right[tag] / total
        passed = not threshold or share >= threshold
        figures.append(TagFigure(tag, value=round(share, 4), of=total, passed=passed))
    return figures


def _yielded_nothing(tally: Counter[str], chances: int) -> bool:
    """Return whether the writer made no valid item, though it had at least this many chances to."""
    if tally["model_items"]:
        return False
    missed_facts = tally["firm"] >= chances
    made_up_values = tally["rejected"] >= chances
    never_replied = tally["unusable_replies"] >= chances and not tally["replies"]
    return missed_facts or made_up_values or never_replied


def _at_most(name: str, value: float | None, limit: float | None) -> Gate:
    passed = limit is None or (value is not None and value <= limit)
    return Gate(name, value=value, threshold=limit, passed=passed)


def _failure(gate: Gate) -> Reason:
    code = f"gate_{gate.name}"
    if gate.name == "writer":
        advice = "if it is a pipeline, mend it; or choose another with: sourcekeep store set STORE --writer MODEL"
        return Reason(code, "The writer yielded nothing valid.", advice)
    if gate.name == "filtered":
        advice = (
            "have the provider relax its filter, or choose another writer: sourcekeep store set STORE --writer MODEL"
        )
        return Reason(code, f"The provider's content filter refused {gate.value:.0%} of the writer's requests.", advice)
    if gate.name == "fidelity":
        message = (
            f"The rebuild gives back {gate.value:.0%} of the adopted store's items, and needs {gate.threshold:.0%}."
        )
        advice = "ingest the histories that they came from, or: sourcekeep store set STORE --writer MODEL"
        return Reason(code, message, advice)
    if gate.name == "yield":
        return _yield_failure(gate)
    if gate.default:
        message = f"The store holds the answers to {gate.value:.0%} of the probes, and needs {gate.threshold:.0%}."
        advice = "if it has a --max-bytes, raise that; or accept less with: sourcekeep store set STORE --min-coverage 0"
        return Reason(code, message, advice)
    if gate.value is None:
        return Reason(code, f"The {gate.name} gate had nothing to measure.", "sourcekeep store probes STORE FILE")
    if not all(figure.passed for figure in gate.tags):
        return _tag_failure(gate)
    message = f"The {gate.name} gate failed: {gate.value:g}, against {gate.threshold:g}."
    return Reason(code, message, _HOW_TO_MEET.get(gate.name))


def _tag_failure(gate: Gate) -> Reason:
    shortfalls = [f"{figure.value:g} for the tag {figure.tag}" for figure in gate.tags if not figure.passed]
    message = (
        f"The {gate.name} gate failed: {', '.join(shortfalls)}, against {gate.threshold:g}. "
        f"On all the probes it is {gate.value:g}."
    )
    return Reason(f"gate_{gate.name}", message, "sourcekeep store tags STORE")


def _yield_failure(gate: Gate) -> Reason:
    advice = "check the store's writer, pipeline or schema"
    if gate.default:
        advice += "; or accept it with: sourcekeep store set STORE --no-default-gates"
    message = "The rebuild yielded nothing, from source in which the rules or an earlier build found something."
    if gate.value:
        message = f"The rebuild yielded {gate.value:.0%} of the facts that the same recipe found in that source before."
    return Reason("gate_yield", message, advice)
