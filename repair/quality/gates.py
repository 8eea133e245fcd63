"""Gates: the checks that a build must pass before it is activated, or before a drill counts as passed. No I/O."""

from collections import Counter
from dataclasses import dataclass

from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.results import Limits, Reason, Spend

INDEX_SELF_RETRIEVAL = 0.8
_FACTS_TO_JUDGE_A_WRITER = 10  # in a repair of a few new events, a fair writer may miss them all


@dataclass(frozen=True)
class Gate:
    name: str
    value: float | None  # None where there was nothing to measure
    threshold: float | None  # None where none is declared
    passed: bool
    of: int | None = None  # how many probes, facts or events it was measured on


@dataclass(frozen=True)
class Coverage:
    """Of the checkable facts in the source's prose, before the size cap."""

    facts: int
    kept: float | None
    by_model: float | None
    by_quotes: float | None
    rejected: int  # notes or facts with a value that the source lacks
    unusable_replies: int  # cut off or invalid


def coverage(tally: Counter[str]) -> Coverage:
    def share(*names: str) -> float | None:
        return round(sum(tally[name] for name in names) / tally["facts"], 4) if tally["facts"] else None

    shares = share("facts_by_model", "facts_quoted"), share("facts_by_model"), share("facts_quoted")
    return Coverage(tally["facts"], *shares, tally["rejected"], tally["unusable_replies"])


def writer_gate(tally: Counter[str], fresh: Counter[str]) -> Gate:
    """However much could be quoted, a writer that yields nothing valid fails. No notes for small talk is valid."""

    def useless(counts: Counter[str], enough: int) -> bool:
        nothing_valid = counts["rejected"] >= enough or (counts["unusable_replies"] >= enough and not counts["replies"])
        return not counts["model_items"] and (counts["firm"] >= enough or nothing_valid)

    passed = not useless(tally, 1) and not useless(fresh, _FACTS_TO_JUDGE_A_WRITER)
    return Gate("writer", tally["model_items"] if passed else 0, 1 if tally["firm"] or not passed else None, passed)


def at_least(name: str, hits: int, of: int, threshold: float | None) -> Gate:
    """A declared gate with nothing to measure fails: it proves nothing."""
    value = round(hits / of, 4) if of else None
    return Gate(name, value, threshold, not threshold or (of > 0 and hits / of >= threshold), of)


def latency_gate(milliseconds: list[float], options: StoreOptions) -> Gate:
    """The 95th percentile of ranking one probe."""
    value = round(sorted(milliseconds)[int(0.95 * (len(milliseconds) - 1))], 2) if milliseconds else None
    limit = options.max_latency_ms
    return Gate("latency_ms", value, limit, limit is None or value is None or value <= limit, len(milliseconds))


def cost_gates(spend: Spend, limits: Limits) -> list[Gate]:
    pairs = [
        ("tokens", spend.tokens, limits.max_tokens),
        ("usd", spend.usd, limits.max_usd),
        ("seconds", spend.seconds, limits.max_seconds),
    ]
    return [
        Gate(name, value, limit, limit is None or (value is not None and value <= limit))
        for name, value, limit in pairs
    ]


def failures(gates: list[Gate]) -> list[Reason]:
    return [Reason(f"gate_{gate.name}", *_failure(gate)) for gate in gates if not gate.passed]


def _failure(gate: Gate) -> tuple[str, str | None]:
    if gate.name == "writer":
        return "The writer yielded nothing valid.", "choose another with: sourcekeep store set STORE --writer MODEL"
    if gate.name == "fidelity":
        return (
            f"The rebuild gives back {gate.value:.0%} of the adopted store's items, and needs {gate.threshold:.0%}.",
            "ingest the histories that they came from, or: sourcekeep store set STORE --writer MODEL",
        )
    if gate.value is None:
        return f"The {gate.name} gate had nothing to measure.", "sourcekeep store probes STORE FILE"
    return f"The {gate.name} gate failed: {gate.value:g}, against {gate.threshold:g}.", None
