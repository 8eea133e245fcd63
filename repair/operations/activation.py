"""End a repair whose generation is built and has passed its gates.

`prepare` decides what the generation holds, while writers go on. `conclude` then switches to it, or leaves it
waiting, in one transaction. Whatever is appended or deleted between the two is as if it had come a moment later.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import asdict, dataclass, replace

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import accepted_losses, kept_totals, memory
from sourcekeep.ledger.histories.accepted_losses import Losses
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.engine import estimates
from sourcekeep.repair.engine.staging import SOLE_PAYER, Staging
from sourcekeep.repair.operations import losses, repair_scopes
from sourcekeep.repair.operations.repair_state import Repair
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.quality import check_costs
from sourcekeep.repair.stores import evidence, generations, orphans
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.generations import Contents
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.verdict import loss_acceptance
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.results import Loss, Spend

# In a waiting generation's recipe: the fields of the RepairRequest that activates it.
ACTIVATING_REQUEST = "activate_with"


@dataclass(frozen=True)
class Prepared:
    """What a generation is to be activated with."""

    surveyed: Evidence
    homes: dict[int, Segment]  # the surveyed segments, and any others that have orphans
    rows: list[MemoryHeader]  # all that it has in those, apart from orphans
    orphans: list[MemoryHeader]  # those that it carries forward
    dropped_orphans: list[MemoryHeader]
    accepted: Losses  # all that it has accepted in the surveyed segments
    newly_accepted: dict[str, int]  # by reason
    confirmation: str | None  # of what it gives up, if that must be checked again when it has waited
    checks: Spend  # what a dry run would have guessed for its gates


def prepare(tx: Transaction, repair: Repair, staging: Staging, surveyed: Evidence, agreed: Losses) -> Prepared:
    """Decide which rows the generation lists, and which losses it accepts."""
    store = repair.store
    vouched_for = staging.vouched_rows(tx, surveyed).values()
    rebuilt = [row for row in vouched_for if row.complete and row.segment in surveyed.usable]

    homes = _homes_of_orphans(tx, repair, surveyed)
    irreplaceable = orphans.irreplaceable(tx, store, homes)
    dropped = []
    if repair.request.drop_orphans:
        dropped = orphans.visible(tx, irreplaceable, homes)
    to_carry = [(row, homes[row.segment]) for row in set(irreplaceable) - set(dropped)]
    carried = [opened.header for opened in memory.read(tx, to_carry) if opened.body is not None]

    found = loss_acceptance.sort_losses(tx, store, generations.newest(tx, store), surveyed)
    left_unaccepted = losses.not_agreed(store, found.missing, agreed)
    confirmation = None
    if repair.request.gives_something_up and not repair.activates:
        confirmation = losses.confirmation(tx, store, surveyed)
    return Prepared(
        surveyed=surveyed,
        homes=surveyed.segments | {row.segment: homes[row.segment] for row in irreplaceable},
        rows=rebuilt + repair.stranded,
        orphans=carried,
        dropped_orphans=dropped,
        accepted=evidence.subtract_losses(surveyed.losses, found.baseline, left_unaccepted),
        newly_accepted=evidence.count_by_reason(evidence.subtract_losses(found.missing, left_unaccepted)),
        confirmation=confirmation,
        checks=check_costs.estimate(tx, store, surveyed, repair.attempt.build.effort.keys() & surveyed.segments.keys()),
    )


def conclude(tx: Transaction, repair: Repair, staging: Staging, prepared: Prepared, suspects: set[int]) -> None:
    """Activate the generation, unless it is to wait or to stay staged, and record the repair.

    `suspects` is what generations.suspects() gave.
    """
    attempt = repair.attempt
    report = repair.report
    surveyed = prepared.surveyed
    staged = staging.require_staged(tx)
    repair.reread_store(tx)

    paid_for_all = _settle_payer(repair, staged)
    if repair.activates:
        _activate(tx, repair, staged, prepared, suspects)
    elif not repair.side:
        _leave_waiting(tx, repair, staged, prepared)

    rebuilt_all = paid_for_all and repair.scope is None and bool(surveyed.retained)
    report.from_scratch = rebuilt_all and not repair.would_fail_drill
    built = attempt.build.effort.keys() & surveyed.segments.keys()
    forecast = attempt.build.counts.forecast
    report.estimate = estimates.estimate(
        tx, repair.store, staged.fingerprint, forecast, surveyed.size(built), prepared.checks
    )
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


def _homes_of_orphans(tx: Transaction, repair: Repair, surveyed: Evidence) -> dict[int, Segment]:
    """Return the segments whose orphans the generation would lose if it did not list them itself."""
    store = repair.store
    if repair.scope is None:
        takes_in_everything = not store.row.subject and not store.options.retention
        if takes_in_everything:
            return surveyed.segments
    elif repair_scopes.is_newest(tx, store, generations.active(tx, store)):
        return surveyed.segments
    return orphans.possible_homes(tx, store)


def _activate(tx: Transaction, repair: Repair, staged: Generation, prepared: Prepared, suspects: set[int]) -> None:
    if repair.side and repair.side.switch:
        repair.side.switch(tx)
        repair.reread_store(tx)
    store = repair.store
    active = generations.active(tx, store)
    follows_active = repair_scopes.is_newest(tx, store, active)

    if prepared.dropped_orphans:
        orphans.check_droppable(tx, store, prepared.dropped_orphans, prepared.homes)
        tx.record(repair.permit, "orphans.drop", store=store.row.id, items=_count_items(prepared.dropped_orphans))
        staged.dropped_orphans = True
    _accept_losses(tx, repair, staged, prepared)

    generations.activate(tx, store, staged, _contents(tx, repair, prepared, suspects))
    request = repair.request
    if request.from_waiting or not (request.refresh or request.subject):
        generations.drop_waiting(tx, generations.waiting(tx, store))

    if repair.scope is None:
        kept_totals.forget(tx, store.row.id, items_doubted=False)
    elif follows_active:
        subjects = {segment.subject for segment in prepared.homes.values()}
        kept_totals.note_written(tx, store.row, subjects, active_before=active.id if active else None)
    else:
        kept_totals.forget(tx, store.row.id)
    _report_contents(tx, repair, staged, prepared)


def _leave_waiting(tx: Transaction, repair: Repair, staged: Generation, prepared: Prepared) -> None:
    """Keep the generation, with the request that will activate it. No loss is accepted until then."""
    request = replace(repair.request, full=False, activate=True, from_waiting=True, confirmation=prepared.confirmation)
    staged.recipe[ACTIVATING_REQUEST] = asdict(request)
    generations.leave_waiting(tx, repair.store, staged, _contents(tx, repair, prepared))
    repair.report.waiting = True
    repair.report.waiting_id = generations.waiting_id(tx, staged)
    _report_prepared(tx, repair.report, prepared)


def _contents(tx: Transaction, repair: Repair, prepared: Prepared, suspects: Container[int] = ()) -> Contents:
    rest_from = None
    if repair.scope is not None:
        rest_from = generations.active(tx, repair.store)
    return Contents(prepared.homes, prepared.rows + prepared.orphans, rest_from, suspects)


def _accept_losses(tx: Transaction, repair: Repair, staged: Generation, prepared: Prepared) -> None:
    """Record the generation's accepted losses, and put in the log any that no earlier one had accepted."""
    store = repair.store
    newest = generations.newest(tx, store)
    number = generations.next_number(tx, store)
    change = accepted_losses.record(tx, store.row.id, number, prepared.accepted, prepared.surveyed.segments)
    staged.losses = dict(Counter(newest.losses if newest else {}) + change)
    if prepared.newly_accepted:
        tx.record(repair.permit, "loss.accept", store=store.row.id, events=prepared.newly_accepted)


def _report_contents(tx: Transaction, repair: Repair, generation: Generation, prepared: Prepared) -> None:
    """Give the report the figures of all that the repair was asked for: the whole store, or the one subject."""
    report = repair.report
    report.activated = True
    report.generation = generation.number

    if repair.scope is None:
        _report_prepared(tx, report, prepared)
        return

    counted = StoreTotals(tx, repair.store, generation, tx.now, repair.request.subject_hash)
    counted.save(tx)
    total = counted.total
    report.orphans = total.live_orphans
    report.items = total.items
    report.accepted_losses = loss_acceptance.list_accepted(repair.store, total)


def _report_prepared(tx: Transaction, report: RepairReport, prepared: Prepared) -> None:
    """Give the report the figures of the segments that were surveyed."""
    report.orphans = _count_items(orphans.visible(tx, prepared.orphans, prepared.homes))
    report.items = _count_items(prepared.rows) + report.orphans
    accepted = evidence.count_by_reason(prepared.accepted)
    report.accepted_losses = [Loss(reason, count) for reason, count in sorted(accepted.items())]


def _count_items(rows: list[MemoryHeader]) -> int:
    return sum(row.items for row in rows)
