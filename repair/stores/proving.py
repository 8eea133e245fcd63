"""Decide what a store's past drills and repairs prove about it today. No I/O.

The rules, for the runs of today's recipe:

- A drill or a from-scratch repair that passed is proof, under the limits and gates that it ran with.
- A drill or a repair that failed since then outweighs it. Under other limits it does so only if something broke.
- A repair that its model's outage stopped is forgiven once a later one has built something. Nothing else is.
- A proof is void once another model has answered under its model's name.

Throughout, `runs` has the newest first, and `recipe` and `conditions` are the fingerprints that recipes.py gives.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sourcekeep.ledger.db.tables import Run

# The codes of the reasons for which a run can fail, by what they say about a rebuild.
SPENDING_CODES = frozenset({"max_tokens", "max_usd", "max_seconds", "gate_tokens", "gate_usd", "gate_seconds"})
_DECLARED_GATE_CODES = frozenset(
    {"gate_coverage", "gate_retrieval", "gate_answers", "gate_latency_ms", "gate_fidelity"}
)
_OUTAGE_CODES = frozenset({"model_failed", "missing_extra"})
_INCONCLUSIVE_CODES = frozenset({"cancelled", "interrupted", "recipe_changed", "space_changed"})


class ModelChange(NamedTuple):
    """Two models that have answered under one name."""

    before: str
    since: str


def deciding_run(runs: Sequence[Run], recipe: str, conditions: str) -> Run | None:
    """Return the run, passed or failed, that says whether a rebuild works today. Return None if none does."""
    breakage = None  # the newest failure under other conditions that these would not have prevented
    built_since = False
    for run in runs:
        if run.recipe != recipe:
            continue
        same_conditions = run.limits == conditions

        if run.passed:
            if run.from_scratch and same_conditions:
                return breakage or run
            if run.report.get("segments_built"):
                built_since = True
            continue

        forgiven = built_since and _met_an_outage(run)
        if forgiven or not _counts_as_failure(run):
            continue
        if same_conditions:
            return run
        if breakage is None and _something_broke(run):
            breakage = run
    return None


def full_rebuilds(runs: Sequence[Run]) -> list[Run]:
    """Return the drills and from-scratch repairs that passed, whatever their recipe and conditions."""
    return [run for run in runs if run.passed and run.from_scratch]


def last_comparison(runs: Sequence[Run], recipe: str, conditions: str) -> Run | None:
    """Return the newest drill that compared an adopted store's own items with a rebuild."""
    for run in runs:
        if run.recipe == recipe and run.limits == conditions and _fidelity_results(run):
            return run
    return None


def passed_comparison(run: Run) -> bool:
    """Return whether a drill that `last_comparison` chose gave back enough items, however else it ended."""
    return all(_fidelity_results(run))


def changed_model(runs: Sequence[Run], proof: Run) -> ModelChange | None:
    """Return the first change, during the proof or since, in what answers under the name of one of its models."""
    first_answerers: dict[str, str] = {}
    for run in reversed(runs):
        if run.id < proof.id or run.recipe != proof.recipe:
            continue
        for model, answerer in _answerers(run):
            first = first_answerers.setdefault(model, answerer)
            if answerer != first:
                return ModelChange(before=first, since=answerer)
    return None


def last_answerer(runs: Sequence[Run], recipe: str, model: str) -> str | None:
    """Return what last answered under a model's name in a run of this recipe, if any run recorded that."""
    for run in runs:
        if run.recipe != recipe:
            continue
        answerers = [answerer for name, answerer in _answerers(run) if name == model]
        if answerers:
            return answerers[-1]
    return None


def _counts_as_failure(run: Run) -> bool:
    """Return whether a run that did not pass says anything against a rebuild of the store."""
    if run.kind == "migration":  # It has limits of its own.
        return False
    codes = _codes(run) - _INCONCLUSIVE_CODES
    if run.report.get("resumed"):  # It had only what was left of the store's limits.
        codes -= SPENDING_CODES
    return bool(codes)


def _met_an_outage(run: Run) -> bool:
    return run.kind == "repair" and _codes(run) <= _OUTAGE_CODES


def _something_broke(run: Run) -> bool:
    """Return whether a run failed for a reason that no other limit or threshold would have removed."""
    return bool(_codes(run) - SPENDING_CODES - _DECLARED_GATE_CODES)


def _codes(run: Run) -> set[str]:
    return {reason["code"] for reason in run.report["reasons"]}


def _fidelity_results(run: Run) -> list[bool]:
    gates = run.report.get("gates", ())
    return [gate["passed"] for gate in gates if gate["name"] == "fidelity"]


def _answerers(run: Run) -> Iterator[tuple[str, str]]:
    """Yield each model's name with each thing that answered under it during the run, in order."""
    for model, answerers in run.report.get("answered_by", {}).items():
        for answerer in answerers:
            yield model, answerer
