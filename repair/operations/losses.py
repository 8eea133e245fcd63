"""Refuse a repair that would give up evidence that nobody has agreed to lose.

A repair may accept the losses that the verdict showed to its user, and those of the kinds that the store declares.
"""

from dataclasses import replace

from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.operations.repair_state import Repair
from sourcekeep.repair.stores import evidence, generations, orphans
from sourcekeep.repair.stores.evidence import Evidence, Losses
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import gathering, loss_acceptance
from sourcekeep.repair.verdict.verdict import evidence_reasons
from sourcekeep.results import Reason

_MORE_LOST = Reason("more_lost", "That is more than the verdict showed, so nothing was accepted.")


def agreed_losses(tx: Transaction, repair: Repair) -> Losses:
    """Return the losses that the request accepts. Raise if its confirmation is not that of today's verdict.

    Call this before the repair reads any source, and so perhaps finds more than the verdict showed.
    """
    request = repair.request
    if not request.accept_loss and not request.drop_orphans:
        return {}
    surveyed = repair.survey(tx)
    store = repair.store
    active = generations.active(tx, store)
    require_confirmed(request.confirmation, loss_acceptance.confirmation(tx, store, active, surveyed))
    if not request.accept_loss:
        return {}

    shown = loss_acceptance.unaccepted(store, generations.newest(tx, store), surveyed)
    if repair.attempt.resumed and request.confirmation is None:
        # An earlier attempt at this job may have found damage, which no verdict has shown to anyone.
        return {segment: {**counts, "corrupt": 0} for segment, counts in shown.items()}
    return shown


def refuse_if_lost(tx: Transaction, repair: Repair, surveyed: Evidence, agreed: Losses) -> bool:
    """Mark the repair as refused if more is lost than was agreed, nothing is left, or the ledger is at fault.

    Return whether it was refused.
    """
    store = repair.store
    newest = generations.newest(tx, store)
    facts = gathering.evidence_facts(tx, store, newest, surveyed, tx.now)
    not_agreed = evidence.subtract_losses(loss_acceptance.unaccepted(store, newest, surveyed), agreed)
    undeclared_kinds = evidence.count_by_reason(not_agreed).keys() - set(store.options.accept or ())
    too_much_lost = bool(undeclared_kinds) and not repair.despite_loss
    something_left = bool(surveyed.retained) or _has_orphans(tx, store, surveyed)
    if something_left and not too_much_lost and not facts.fault:
        return False

    reasons = evidence_reasons(facts)
    if too_much_lost and repair.request.accept_loss:
        reasons.append(_MORE_LOST)
    advice = "sourcekeep ingest FILE"
    if something_left:
        advice = store.command("repair", "--accept-loss")
    repair.attempt.reasons += [replace(reason, next_step=reason.next_step or advice) for reason in reasons]
    repair.report.refused = True
    return True


def _has_orphans(tx: Transaction, store: Store, surveyed: Evidence) -> bool:
    rows = orphans.irreplaceable(tx, store, surveyed.segments)
    return bool(orphans.visible(tx, rows, surveyed.segments))
