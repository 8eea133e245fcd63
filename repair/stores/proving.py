"""Decide what a store's past drills and repairs prove about it today. No I/O.

The rules, for the runs of today's recipe:
- A drill or a from-scratch repair that passed is proof, under the limits and gates that it ran with.
- A drill or a repair that failed since then outweighs it. Under other limits it does so only if something broke.
- A repair that its model's outage stopped is forgiven once a later one has built something. Nothing else is.
- A proof is void once another model has answered under its model's name.
"""

from collections.abc import Sequence

from sourcekeep.ledger.db.tables import Run

# Reasons that say nothing of whether a rebuild would work.
_NO_VERDICT = frozenset({"cancelled", "interrupted", "recipe_changed", "space_changed"})
OF_SPEND = frozenset({"max_tokens", "max_usd", "max_seconds", "gate_tokens", "gate_usd", "gate_seconds"})
_OF_DECLARED_GATES = frozenset({"gate_coverage", "gate_retrieval", "gate_answers", "gate_latency_ms", "gate_fidelity"})


def deciding_run(runs: Sequence[Run], recipe: str, conditions: str) -> Run | None:
    """The run that says whether a rebuild works, if any does. `runs` has the newest first."""
    broken: Run | None = None
    built_since = False
    for run in (each for each in runs if each.recipe == recipe):
        if run.passed and run.from_scratch and run.limits == conditions:
            return broken or run
        if run.passed:
            built_since = built_since or bool(run.report.get("segments_built"))
        elif _is_failure(run) and not (built_since and _met_an_outage(run)):
            if run.limits == conditions:
                return run
            if _codes(run) - OF_SPEND - _OF_DECLARED_GATES:
                broken = broken or run
    return None


def last_comparison(runs: Sequence[Run], recipe: str, conditions: str) -> Run | None:
    """The newest drill that compared an adopted store's own items with a rebuild."""
    alike = (run for run in runs if (run.recipe, run.limits) == (recipe, conditions))
    return next((run for run in alike if any(gate["name"] == "fidelity" for gate in run.report.get("gates", ()))), None)


def changed_model(runs: Sequence[Run], proof: Run) -> tuple[str, str] | None:
    """What answered for a model of the proof at first, and what else has answered for it since."""
    first: dict[str, str] = {}
    for run in reversed(runs):
        if run.id >= proof.id and run.recipe == proof.recipe:
            for name, answerers in run.report.get("answered_by", {}).items():
                for each in answerers:
                    if first.setdefault(name, each) != each:
                        return first[name], each
    return None


def last_answerer(runs: Sequence[Run], recipe: str, model: str) -> str | None:
    """What last answered for a model of this recipe, if anything said."""
    for run in runs:
        if run.recipe == recipe and (answerers := run.report.get("answered_by", {}).get(model)):
            return str(answerers[-1])
    return None


def _is_failure(run: Run) -> bool:
    """A migration has limits of its own, and a job that was taken up again has less than the store's."""
    codes = _codes(run) - _NO_VERDICT
    if run.report.get("resumed"):
        codes -= OF_SPEND
    return run.kind != "migration" and bool(codes)


def _met_an_outage(run: Run) -> bool:
    return run.kind == "repair" and _codes(run) <= {"model_failed", "missing_extra"}


def _codes(run: Run) -> set[str]:
    return {reason["code"] for reason in run.report["reasons"]}
