"""End a repair whose generation is built and has passed its gates. All of it happens in the caller's transaction."""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import memory, segments
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.engine import estimates
from sourcekeep.repair.engine.staging import SOLE_PAYER, Staging
from sourcekeep.repair.operations.repair_state import Repair
from sourcekeep.repair.stores import evidence, generations, orphans
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.verdict import loss_acceptance


def conclude(
    tx: Transaction, repair: Repair, staging: Staging, staged: Generation, surveyed: Evidence, suspects: set[int]
) -> None:
    """Activate the generation, unless it is to stay staged, and record the repair.

    `staged` and `surveyed` must have been read in this transaction. `suspects` is what generations.suspects() gave.
    """
    attempt = repair.attempt
    report = repair.report
    paid_for_all = _settle_payer(repair, staged)
    if repair.activates:
        _activate(tx, repair, staging, staged, surveyed, suspects)

    report.from_scratch = paid_for_all and bool(surveyed.retained)
    size_built = surveyed.size(attempt.build.effort.keys() & surveyed.segments.keys())
    forecast = attempt.build.counts.forecast
    report.estimate = estimates.estimate(tx, repair.store, staged.fingerprint, forecast, size_built)
    repair.record(tx, surveyed.size())
    if report.activated:
        attempt.watch.switched(tx, repair.sum_up())
    repair.concluded = True


def _settle_payer(repair: Repair, staged: Generation) -> bool:
    """Take the payer out of the generation's recipe, and return whether this repair has paid for every item."""
    attempt = repair.attempt
    payer: str | None = staged.recipe.pop(SOLE_PAYER, None)
    paid_for_all = not attempt.build.counts.reused_parts
    if repair.job:  # What it used again may be the work of the same job's other attempts and workers.
        paid_for_all = payer == repair.job

    answerer = staged.recipe.get(ANSWERED_BY)
    if paid_for_all and answerer:
        # The proof must name the model, though other workers may have made all the calls.
        attempt.budget.answerers.note(repair.store.lead_model, answerer)
    return paid_for_all


def _activate(
    tx: Transaction, repair: Repair, staging: Staging, staged: Generation, surveyed: Evidence, suspects: set[int]
) -> None:
    if repair.side and repair.side.switch:
        repair.side.switch(tx, staged, surveyed)
        repair.reread_store(tx)

    vouched_for = staging.vouched_rows(tx, surveyed).values()
    rebuilt = [row for row in vouched_for if row.complete and row.segment in surveyed.usable]
    homes = _homes_of_orphans(tx, repair, surveyed)
    carried = _carry_orphans(tx, repair, staged, homes)
    _accept_losses(tx, repair, staged, surveyed)
    generations.activate(tx, repair.store, staged, rebuilt + carried, suspects)

    report = repair.report
    report.activated = True
    report.generation = staged.number
    report.orphans = _count_items(orphans.visible(tx, carried, homes))
    report.items = _count_items(rebuilt) + report.orphans
    report.accepted_losses = loss_acceptance.accepted_losses(repair.store, staged, surveyed)


def _homes_of_orphans(tx: Transaction, repair: Repair, surveyed: Evidence) -> dict[int, Segment]:
    """Return the tenant's segments, with those that the store's scope no longer takes in, since it may again."""
    store = repair.store
    if not store.row.subject and not store.options.retention:
        return surveyed.segments
    return {segment.id: segment for segment in segments.in_scope(tx, repair.permit.tenant)}


def _carry_orphans(
    tx: Transaction, repair: Repair, staged: Generation, homes: dict[int, Segment]
) -> list[MemoryHeader]:
    """Copy the items that cannot be derived again into the new generation, and return their rows there."""
    rows = orphans.irreplaceable(tx, repair.store, homes)
    if repair.request.drop_orphans:
        rows = _drop_visible(tx, repair, staged, rows, homes)

    copies = []
    for row in memory.read(tx, [(header, homes[header.segment]) for header in rows]):
        if row.body is not None:
            copies.append((row.header._replace(generation=staged.id), row.body))
    memory.write(tx, copies, carried=True)
    return [header for header, _ in copies]


def _drop_visible(
    tx: Transaction, repair: Repair, staged: Generation, rows: list[MemoryHeader], homes: dict[int, Segment]
) -> list[MemoryHeader]:
    """Record that the orphans that readers can see are dropped, and return the others. Raise if a hold forbids it."""
    dropped = orphans.visible(tx, rows, homes)
    if not dropped:
        return rows
    orphans.check_droppable(tx, repair.store, dropped, homes)
    tx.record(repair.permit, "orphans.drop", store=repair.store.row.id, items=_count_items(dropped))
    staged.dropped_orphans = True
    return list(set(rows) - set(dropped))


def _accept_losses(tx: Transaction, repair: Repair, staged: Generation, surveyed: Evidence) -> None:
    """Give the generation its accepted losses, and put in the log any that no earlier one had accepted."""
    store = repair.store
    newest = generations.newest(tx, store)
    accepted_before = newest.losses if newest else {}
    if repair.despite_loss:
        staged.losses = accepted_before
        return
    staged.losses = evidence.subtract_losses(surveyed.losses, store.row.baseline)
    newly_accepted = evidence.count_by_reason(evidence.subtract_losses(staged.losses, accepted_before))
    if newly_accepted:
        tx.record(repair.permit, "loss.accept", store=store.row.id, events=newly_accepted)


def _count_items(rows: list[MemoryHeader]) -> int:
    return sum(row.items for row in rows)
