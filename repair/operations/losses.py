"""Refuse a repair that would give up evidence that nobody has agreed to lose.

A repair may accept the losses that the verdict showed to its user, and those of the kinds that the store declares.
"""

from dataclasses import replace

from sourcekeep.errors import PreviewChanged
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.accepted_losses import Losses
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS
from sourcekeep.repair.operations.repair_state import Repair
from sourcekeep.repair.stores import evidence, generations, orphans
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import counting, faults, gathering, loss_acceptance
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.verdict import Facts, evidence_reasons
from sourcekeep.results import Reason

_MORE_LOST = Reason("more_lost", "That is more than the verdict showed, so nothing was accepted.")


def agreed_losses(tx: Transaction, repair: Repair) -> Losses:
    """Return the losses that the request accepts. Raise if its confirmation is not that of today's verdict.

    Call this before the repair reads any source, and so perhaps finds more than the verdict showed.
    """
    request = repair.request
    if not request.gives_something_up:
        return {}
    surveyed = repair.survey(tx)
    store = repair.store
    if request.confirmation is not None:
        current = confirmation(tx, store, surveyed)
        if request.from_waiting and current != request.confirmation:
            message = "More or other source is gone than when the waiting generation was built. Nothing was accepted."
            raise PreviewChanged(message, _advice_to_accept(repair))
        require_confirmed(request.confirmation, current)
    if not request.accept_loss:
        return {}

    shown = loss_acceptance.sort_losses(tx, store, generations.newest(tx, store), surveyed).missing
    if repair.attempt.resumed and request.confirmation is None:
        # An earlier attempt at this job may have found damage, which no verdict has shown to anyone.
        return {segment: {**counts, "corrupt": 0} for segment, counts in shown.items()}
    return shown


def confirmation(tx: Transaction, store: Store, surveyed: Evidence) -> str:
    """Return the digest of all that accepting the surveyed losses, and dropping the orphans, would give up."""
    counted = counting.count(tx, store, generations.active(tx, store), surveyed, tx.now)
    return loss_acceptance.confirmation(tx, store, counted)


def refuse_if_lost(tx: Transaction, repair: Repair, surveyed: Evidence, agreed: Losses) -> bool:
    """Mark the repair as refused if more is lost than was agreed, nothing is left, or the ledger is at fault.

    Return whether it was refused.
    """
    store = repair.store
    newest = generations.newest(tx, store)
    missing = loss_acceptance.sort_losses(tx, store, newest, surveyed).missing
    too_much_lost = bool(not_agreed(store, missing, agreed)) and not repair.despite_loss
    something_left = _is_anything_left(tx, repair, surveyed)
    faults.require_current_rows(tx, store)
    if something_left and not too_much_lost and not faults.recorded_damage(tx):
        return False

    reasons = evidence_reasons(_facts(tx, repair, newest, surveyed))
    if too_much_lost and repair.request.accept_loss:
        reasons.append(_MORE_LOST)
    advice = "sourcekeep ingest FILE"
    if something_left:
        advice = _advice_to_accept(repair)
    if any(reason.code == "key_missing" for reason in reasons):  # Those events return with their keys.
        advice = f"{RESTORE_KEYS}; or, to go on without them: {advice}"
    repair.attempt.reasons += [replace(reason, next_step=reason.next_step or advice) for reason in reasons]
    repair.report.refused = True
    return True


def not_agreed(store: Store, missing: Losses, agreed: Losses) -> Losses:
    """Return those of the missing events whose loss neither the request nor the store's options accept."""
    declared = loss_acceptance.accepted_by_repairs(store)
    remaining = {}
    for key, counts in evidence.subtract_losses(missing, agreed).items():
        if undeclared := {reason: count for reason, count in counts.items() if reason not in declared}:
            remaining[key] = undeclared
    return remaining


def _advice_to_accept(repair: Repair) -> str:
    request = repair.request
    options = []
    if request.subject:
        options.append("--subject SUBJECT")
    if request.from_waiting or not request.activate:
        options.append("--no-activate")
    return repair.store.command("repair", *options, "--accept-loss")


def _is_anything_left(tx: Transaction, repair: Repair, surveyed: Evidence) -> bool:
    if surveyed.retained or repair.stranded:
        return True
    if _leaves_others_out(repair):
        counted = StoreTotals.of_active(tx, repair.store).total
        return bool(counted.retained or counted.live_orphans)
    rows = orphans.irreplaceable(tx, repair.store, surveyed.segments)
    return bool(orphans.visible(tx, rows, surveyed.segments))


def _facts(tx: Transaction, repair: Repair, newest: Generation | None, surveyed: Evidence) -> Facts:
    """Return the facts about the evidence of all that the repair was asked for."""
    if _leaves_others_out(repair):
        counted = StoreTotals.of_active(tx, repair.store).total
    else:
        counted = counting.count(tx, repair.store, newest, surveyed, tx.now)
    return gathering.evidence_facts(tx, repair.store, counted)


def _leaves_others_out(repair: Repair) -> bool:
    """Return whether it was asked for the whole store, and surveys only the subjects who have changed."""
    return repair.scope is not None and not repair.request.subject
