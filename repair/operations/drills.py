"""Drill: rebuild a store into memory, with the real model and limits, grade it and throw it away.

`_rehearse` lists the steps.
"""

from collections.abc import Callable
from dataclasses import replace

from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.histories import damage_records
from sourcekeep.ledger.verify import row_checks
from sourcekeep.repair.adoption import adoptions, store_evidence
from sourcekeep.repair.engine import damage, loading
from sourcekeep.repair.engine.attempts import Attempt, one_at_a_time
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.engine.work import Output
from sourcekeep.repair.operations import comparisons, drill_outcomes, drill_plans
from sourcekeep.repair.operations.reports import DrillReport
from sourcekeep.repair.quality import gates, grading, stored_probes
from sourcekeep.repair.quality.comparing import ComparingOutput
from sourcekeep.repair.quality.fidelity import Comparison
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.samples import Sample
from sourcekeep.repair.stores import masking, stores
from sourcekeep.repair.stores.runtime import Runtime


def drill(
    runtime: Runtime,
    permit: Permit,
    name: str,
    sample: int | None = None,
    watch: Watch | None = None,
    afterwards: Callable[[DrillReport], DrillReport] = lambda report: report,
) -> DrillReport:
    """Drill a store, or `sample` of its histories, and return the signed report.

    `afterwards` may add to the report before it is signed. It runs once the store's drill lock is free.
    """
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    with one_at_a_time(store, "drill"), damage_records.noting_unsoundness(runtime.ledger):
        attempt = Attempt(store, "drill", watch or Watch())
        with attempt.budget.limiting_waits():
            report = _rehearse(attempt, permit, sample)
    report = afterwards(report)
    return replace(report, report=drill_outcomes.sign(attempt, permit, report))


def _rehearse(attempt: Attempt, permit: Permit, histories: int | None) -> DrillReport:
    """Take the steps of a drill. A limit or a failing model ends steps 3 to 5 early, and the others still follow.

    1. Read an adopted store's own items, and record the start.
    2. Plan which segments to build.
    3. Read the source that will not be built, or that was damaged, so that all of it has been checked.
    4. Build into memory, using nothing again.
    5. Check the gates.
    6. Check the cost, of the whole store if only a sample was built.
    7. Look at the live items, record the run, and give the verdict that follows.
    """
    store = attempt.store
    ledger = store.runtime.ledger
    budget = attempt.budget

    # 1. Start.
    adopted_items = adoptions.refresh(store)
    with ledger.write() as tx:
        tx.record(permit, "drill.start", store=store.row.id, model=store.model_name)
    with ledger.read() as tx:
        surveyed = store_evidence.survey_store(tx, store, store.makers)
        damaged = damage_records.known_damage(tx).keys() & surveyed.segments.keys()
        probed = stored_probes.subjects_probed(tx, store, surveyed.segments)

    # 2. Plan.
    links = []
    if adopted_items:
        with ledger.read() as tx:
            links = adoptions.items_to_give_back(tx, store, adopted_items)
        links = [link for link in links if masking.allows(store, link.item.text)]  # No rebuild gives a secret back.
    plan = drill_plans.plan(surveyed, histories, links, whole_subjects=bool(store.options.pipeline))
    sample = Sample(surveyed, plan.wanted, first=probed)
    comparison = Comparison(plan.to_give_back)
    outputs: list[Output] = [sample]
    if adopted_items:
        outputs.append(ComparingOutput(ledger, comparison))

    space = None
    warnings = []
    measured: list[Gate] = []
    with attempt.running():
        # 3. Check the other source.
        row_checks.note_altered_segments(ledger)
        not_planned = surveyed.usable.keys() - plan.wanted.keys()
        damage.check_source(ledger, damaged | not_planned, budget)

        if plan.wanted:
            # 4. Build.
            builder, space = loading.load_builder(store, budget)
            attempt.build.run(builder, plan.wanted, outputs)
            loading.check_space(store, space, budget)
            warnings = loading.warnings(builder)

            # 5. Check the gates.
            measured += grading.grade(attempt.build, sample, is_drill=True).gates
            if adopted_items:
                measured.append(comparison.gate(store.min_fidelity))
                comparisons.keep(store, plan.to_give_back, comparison.missed())
            attempt.check_limits()

    # 6. Check the cost.
    cost = drill_outcomes.measure_cost(attempt, surveyed, sampled=plan.sample is not None)
    if cost.size and not attempt.reasons:
        measured += gates.cost_gates(cost.estimate or cost.spent, store.limits)
    attempt.fail(gates.failures(measured))
    drill_outcomes.excuse_interruption(attempt)

    # 7. Record.
    with ledger.read() as tx:
        store_now = replace(store, row=stores.reload_row(tx, store))
        surveyed = store_evidence.survey_store(tx, store, store.makers)
        live = drill_outcomes.live_items(tx, attempt, store_now, surveyed, space)
        has_outcome = bool(cost.size or attempt.reasons)
        if not has_outcome:  # It proves nothing, either way.
            attempt.reasons.append(drill_outcomes.nothing_to_build(tx, store_now, surveyed))
    with ledger.write() as tx:
        if has_outcome:
            drill_outcomes.record(tx, attempt, cost, measured, live)
        drill_outcomes.forget_totals(tx, store, surveyed, live)
    verdict = drill_outcomes.verdict_now(attempt)

    return DrillReport(
        store=store.name,
        writer=store.model_name,
        passed=not attempt.reasons,
        reasons=attempt.reasons,
        spent=cost.spent,
        limits=store.limits,
        gates=measured,
        live=live,
        coverage=gates.coverage(attempt.build.counts.tally),
        sampled=cost.sampled,
        sample=plan.sample,
        estimate=cost.estimate,
        evidence=verdict.evidence,
        status=verdict.status,
        warnings=warnings,
        masked=attempt.build.counts.tally[masking.MASKED],
        filtered=attempt.build.counts.tally["filtered"],
    )
