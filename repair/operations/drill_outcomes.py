"""End a drill: judge its cost, look at the live items, record what it proves, and sign its report."""

from dataclasses import asdict, dataclass, replace
from typing import cast

from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import kept_totals
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine import reuse
from sourcekeep.repair.engine.attempts import Attempt
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations import drill_plans
from sourcekeep.repair.operations.reports import DrillReport, SignedDrill
from sourcekeep.repair.quality import gates
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores import generations, runs, stores
from sourcekeep.repair.stores.evidence import Evidence, count_by_reason
from sourcekeep.repair.stores.live_items import count_items
from sourcekeep.repair.stores.proving import SPENDING_CODES
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import counting, gathering, recoverability, reporting
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.verdict import evidence_reasons
from sourcekeep.results import Live, Reason, Spend, Verdict

_INTERRUPTED = Reason(
    "interrupted",
    "It was interrupted, and too little of its limits was left to begin again. That proves nothing, either way.",
    "sourcekeep drill STORE",
)


@dataclass(frozen=True)
class Cost:
    """What a drill spent, and what that says of the whole store."""

    spent: Spend
    size: int  # bytes of source that were built, which is less than was planned if some was erased meanwhile
    sampled: bool
    margin: float = 1.0
    estimate: Spend | None = None  # for a sample that did not stop: the upper estimate for the whole store


def measure_cost(attempt: Attempt, surveyed: Evidence, *, sampled: bool) -> Cost:
    """Return the cost of the attempt so far. `surveyed` is the evidence from which the drill was planned."""
    size = surveyed.size(attempt.build.effort)
    if not sampled:
        return Cost(attempt.budget.spent(), size, sampled)

    margin = drill_plans.margin(surveyed, attempt.build.effort, whole_subjects=bool(attempt.store.options.pipeline))
    estimate = None
    if size and not attempt.reasons:
        run = attempt.as_run(size, from_scratch=True, margin=margin)
        estimate = runs.scale_spend(attempt.store, run, surveyed.size())
    return Cost(attempt.budget.spent(), size, sampled, margin, estimate)


def excuse_interruption(attempt: Attempt) -> None:
    """Do not hold it against the store if a resumed drill failed only for what an earlier attempt had spent."""
    codes = {reason.code for reason in attempt.reasons}
    if attempt.resumed and codes and codes <= SPENDING_CODES:
        attempt.reasons.clear()
        attempt.fail([_INTERRUPTED])


def live_items(tx: Transaction, attempt: Attempt, store: Store, surveyed: Evidence, space: Space | None) -> Live:
    """Open the items that readers get today, and return their state. `space` is that of the rebuild."""
    active = generations.active(tx, store)
    if active is None:
        adopted = adoptions.summary(tx, store)
        if adopted:
            return reporting.adopted_live(adopted)
    live = count_items(tx, active, surveyed, tx.now, open_rows=True)
    if active and _is_like_the_rebuild(active, attempt, space):
        return live
    return replace(live, stale=surveyed.retained)


def record(tx: Transaction, attempt: Attempt, cost: Cost, measured: list[Gate], live: Live) -> None:
    """Put the drill among the store's runs, unless it was cancelled, interrupted or over the month's budget."""
    if attempt.is_over_budget or any(reason.code in ("cancelled", _INTERRUPTED.code) for reason in attempt.reasons):
        return
    # A drill that stopped has no gates for its cost, which is what its record must show most.
    all_gates = gates.cost_gates(cost.spent, attempt.store.limits) + measured
    gates_by_name = {gate.name: gate for gate in all_gates}
    run = attempt.as_run(cost.size, from_scratch=True, margin=cost.margin)
    run.report["sampled"] = cost.sampled
    run.report["live"] = asdict(live)
    run.report["gates"] = [asdict(gate) for gate in gates_by_name.values()]
    runs.record(tx, attempt.store, run)


def forget_totals(tx: Transaction, store: Store, surveyed: Evidence, live: Live) -> None:
    """Have the running totals counted afresh, since a drill looks at everything and may find what they do not know."""
    kept_totals.forget(tx, stores.reload_row(tx, store).id, items_doubted=bool(live.corrupt or live.missing))
    if "key_missing" in count_by_reason(surveyed.losses):  # The tenant's other stores need the same keys.
        for other in stores.list_stores(store.runtime, tx, store.row.tenant):
            kept_totals.forget(tx, other.row.id)


def nothing_to_build(tx: Transaction, store: Store, surveyed: Evidence) -> Reason:
    """Return why a drill that built nothing has not passed: there is no evidence, or the ledger is at fault."""
    facts = gathering.evidence_facts(tx, store, counting.count(tx, store, None, surveyed, tx.now))
    reasons = evidence_reasons(replace(facts, retained=0))
    return reasons[-1]


def verdict_now(attempt: Attempt) -> Verdict:
    """Return the store's verdict as it stands."""
    drilled = attempt.store
    with drilled.runtime.ledger.read() as tx:
        counted = StoreTotals.of_active(tx, stores.find(drilled.runtime, tx, drilled.row.tenant, drilled.name))
        verdict = recoverability.judge(counted)
    counted.keep()
    return verdict


def sign(attempt: Attempt, permit: Permit, report: DrillReport) -> SignedDrill:
    """Put a report in the log, without any message or name that could hold content, and return it signed."""
    ledger = attempt.store.runtime.ledger
    with ledger.read() as tx:
        time = iso_second(tx.clock.own)
    statement = asdict(report)
    del statement["report"], statement["warnings"]
    statement.update(
        store=attempt.store.row.public_name,
        store_id=attempt.store.row.id,
        reasons=[reason.code for reason in report.reasons],
        tenant=permit.tenant,
        principal=permit.principal.id,
        purpose=permit.purpose,
        time=time,
        action="drill",
    )
    with attempt.budget.limiting_waits():
        return cast(SignedDrill, proofs.attest(ledger, statement))


def _is_like_the_rebuild(generation: Generation, attempt: Attempt, space: Space | None) -> bool:
    """Return whether it has the rebuild's recipe, model and space. If it has not, all of it is stale."""
    answerer = attempt.budget.answerers.first(attempt.store.lead_model)
    same_model = not answerer or generation.recipe.get(ANSWERED_BY) in (None, answerer)
    return generation.fingerprint == attempt.fingerprint and same_model and reuse.lies_in(generation, space)
