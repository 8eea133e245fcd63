"""Repair: build a new generation beside the active one, check it, and switch to it. `_rebuild` lists the steps."""

from dataclasses import asdict, replace

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.histories import damage_records
from sourcekeep.ledger.histories.accepted_losses import Losses
from sourcekeep.ledger.verify import row_checks
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine import damage, loading, planning, sharing
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.engine.building import Build
from sourcekeep.repair.engine.loading import Maker
from sourcekeep.repair.engine.staging import Staging, stage
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.engine.work import Wanted
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations import activation, dry_runs, losses
from sourcekeep.repair.operations.repair_requests import RepairRequest, Side
from sourcekeep.repair.operations.repair_state import Repair
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.quality import gates, grading, stored_probes
from sourcekeep.repair.quality.samples import Sample
from sourcekeep.repair.stores import evidence, generations, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import running_totals

_CATCH_UPS = 3  # Each builds what was appended or erased during the build before it.


def repair(
    runtime: Runtime, permit: Permit, name: str, request: RepairRequest, watch: Watch | None = None
) -> RepairReport:
    """Repair a store. A refusal, a limit or a failed gate is reported, and leaves the active generation as it was."""
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    this_repair = Repair(store, permit, request, watch or Watch())
    with this_repair.attempt.budget.limiting_waits():
        adoptions.refresh(store)
    if request.dry_run:
        return dry_runs.preview(this_repair)
    with one_at_a_time(store, "repair"):
        _refuse_if_overtaken(this_repair)
        report = _run(this_repair)
    if report.activated and this_repair.scope is None:
        running_totals.catch_up(store)  # so that the next verdict need not count them afresh
    return report


def activating_request(runtime: Runtime, permit: Permit, name: str, waiting_id: str | None) -> RepairRequest:
    """Return the request for the repair that activates a store's waiting generation.

    That repair takes every step again, with the waiting items as its base. So it builds only what has changed since,
    and is refused if evidence has gone meanwhile whose loss nobody has agreed to.

    It activates no generation but the one that has this id or, without an id, the one that is waiting now.
    """
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        waiting = generations.require_waiting(tx, store, waiting_id)
        request = RepairRequest(**waiting.recipe[activation.ACTIVATING_REQUEST])
        return replace(request, waiting_id=generations.waiting_id(tx, waiting))


def build_side(store: Store, permit: Permit, side: Side, watch: Watch) -> RepairReport:
    """Build one side of a migration. If it is to be activated, the caller must hold the store's repair lock."""
    return _run(Repair(store, permit, RepairRequest(), watch, side))


def _refuse_if_overtaken(repair: Repair) -> None:
    """Raise Conflict if the waiting generation has changed, since the repair was asked for, in a way that matters."""
    store = repair.store
    request = repair.request
    with repair.ledger.read() as tx:
        if request.from_waiting:  # Only the holder of the repair lock can leave another one waiting.
            generations.require_waiting(tx, store, request.waiting_id)
        if request.refresh and generations.awaits_new_recipe(tx, store):
            raise Conflict(f"A generation of {store.name} is waiting.", store.command("store activate"))


def _run(repair: Repair) -> RepairReport:
    """Take the steps within the limits, and record the outcome even if they stop early."""
    ledger = repair.ledger
    attempt = repair.attempt
    with damage_records.noting_unsoundness(ledger), attempt.budget.limiting_waits():
        with ledger.read() as tx:
            agreed = losses.agreed_losses(tx, repair)
        with attempt.running():
            _rebuild(repair, agreed)
        if not repair.concluded:
            with attempt.running(), ledger.write() as tx:  # The time limit can end this wait too.
                repair.record(tx, size=0)
        return repair.sum_up()


def _rebuild(repair: Repair, agreed: Losses) -> None:
    """Take the steps of a repair. Readers see nothing of it until the last.

    1. Record the start, and read again any source that was damaged.
    2. Choose the subjects to look at, and refuse if their evidence is gone and the loss is not agreed.
    3. Stage a generation, or go on with the one that a stopped repair left.
    4. Plan which segments to build, and on which subjects to grade them.
    5. Build, using again whatever the same recipe has made of the same events. Other workers may help.
    6. Check the gates.
    7. Check the evidence again, and catch up if the source has moved on. Then activate, or leave the generation
       waiting, in one transaction.
    """
    ledger = repair.ledger
    attempt = repair.attempt
    report = repair.report

    # 1. Start.
    with ledger.write() as tx:
        options = asdict(repair.request)
        tx.record(repair.permit, "repair.start", store=repair.store.row.id, model=report.writer, **options)
        damaged = set(damage_records.known_damage(tx))
    damage.check_source(ledger, damaged, attempt.budget)

    # 2. Refuse.
    surveyed = _survey_or_refuse(repair, agreed, space=None)
    if surveyed is None:
        return

    # 3. Stage.
    builder, space = loading.load_builder(repair.store, attempt.budget)
    with ledger.write() as tx:
        reusable = repair.find_reusable(tx, space)
        staging = stage(tx, attempt, reusable, space, owner=repair.owner, job=repair.job)
    repair.embeds_again = loading.must_embed_again(builder, reusable.base)
    if repair.embeds_again or (space and reusable.base is None):  # Step 2 took the earlier vectors for granted.
        surveyed = _survey_or_refuse(repair, agreed, space)
        if surveyed is None:
            return
    if repair.request.full:  # For one subject it has a base, and takes only its recipe from that.
        staging = Staging(repair.store, staging.generation)
    staging.take_embedder(builder, reusable.best_first(), complete=not (repair.embeds_again and repair.scope))
    if staging.space:
        report.space = staging.space.fingerprint

    # 4. Plan.
    wanted = evidence.events_to_build(surveyed)
    sample = _choose_sample(repair, surveyed, wanted)

    # 5. Build.
    if repair.job and not repair.request.subject:
        done = sharing.lead(repair.job, attempt, builder, staging, surveyed)
        _read_back_sample(repair, builder, staging, sample, wanted, done)
        wanted = {segment_id: mask for segment_id, mask in wanted.items() if segment_id not in done}
    del surveyed  # It is most of a large repair's memory, and step 7 surveys again.
    attempt.build.run(builder, wanted, outputs=[staging, sample], reusable=staging.reusable)
    staging.check_space(attempt.budget)
    report.warnings = loading.warnings(builder)

    # 6. Check the gates.
    grade = grading.grade(attempt.build, sample, is_drill=False)
    attempt.check_limits()
    report.gates = grade.gates
    report.did_not_fit = grade.did_not_fit
    repair.would_fail_drill = grade.would_fail_drill and not repair.side  # A migration has gates of its own.
    attempt.fail(gates.failures(grade.gates))
    if attempt.reasons:
        staging.discard()  # so that the next repair does not build on it
        return

    # 7. Activate.
    suspects = _damaged_generations(repair)
    for catch_ups in range(_CATCH_UPS + 1):
        with ledger.read() as tx:
            surveyed = repair.survey(tx)
            if losses.refuse_if_lost(tx, repair, surveyed, agreed):
                return
            wanted = staging.unfinished(tx, surveyed)
            if not wanted or catch_ups == _CATCH_UPS:
                prepared = activation.prepare(tx, repair, staging, surveyed, agreed)
                break
        attempt.build.run(builder, wanted, outputs=[staging], reusable=staging.reusable)
        staging.check_space(attempt.budget)
        attempt.check_limits()
    with ledger.write() as tx:
        activation.conclude(tx, repair, staging, prepared, suspects)


def _survey_or_refuse(repair: Repair, agreed: Losses, space: Space | None) -> Evidence | None:
    """Choose the repair's scope, and return the evidence in it. Return None if the repair is refused."""
    with repair.ledger.read() as tx:
        repair.choose_scope(tx, space)
    if repair.scope is None and not repair.request.refresh:
        row_checks.note_altered_segments(repair.ledger)

    with repair.ledger.read() as tx:
        surveyed = repair.survey(tx)
        if losses.refuse_if_lost(tx, repair, surveyed, agreed):
            return None
    return surveyed


def _choose_sample(repair: Repair, surveyed: Evidence, wanted: Wanted) -> Sample:
    """Prefer the subjects whose items will change, and among those the ones for whom the user gave probes."""
    store = repair.store
    with repair.ledger.read() as tx:
        stale = planning.missing_from_generation(tx, generations.active(tx, store), surveyed)
        probed = stored_probes.subjects_probed(tx, store, surveyed.segments)
    changing = {surveyed.segments[segment_id].subject for segment_id in stale}
    return Sample(surveyed, wanted, first=(changing & probed) or changing)


def _read_back_sample(
    repair: Repair, builder: Maker, staging: Staging, sample: Sample, wanted: Wanted, done: set[int]
) -> None:
    """Give the sample its segments among those that the job's workers have built and counted already."""
    sampled = {segment_id: wanted[segment_id] for segment_id in done if sample.takes(segment_id)}
    uncounted = Build(repair.store, repair.attempt.budget)
    uncounted.run(builder, sampled, outputs=[staging, sample], reusable=staging.reusable)


def _damaged_generations(repair: Repair) -> set[int]:
    """Return the ids of earlier generations that seem damaged. That is too slow to ask under the writers' lock."""
    if not repair.activates or repair.scope is not None:
        return set()
    with repair.ledger.read() as tx:
        return generations.suspects(tx, repair.store)
