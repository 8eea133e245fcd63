"""Erase a list of subjects. Each gets an outcome and a receipt, and all take the steps of erasure.py together."""

from dataclasses import replace

from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import committing, list_plans, other_people, receipts, resuming, shredding
from sourcekeep.ledger.deletion.committing import Commitment, Origin
from sourcekeep.ledger.deletion.erasure import Effects
from sourcekeep.ledger.deletion.list_plans import Entry, ListOrder
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import links, tombstones
from sourcekeep.results import ListErasure, Receipt, SubjectOutcome, VerdictChange


def erase_list(
    ledger: Ledger,
    permit: Permit,
    order: ListOrder,
    effects: Effects,
    *,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> ListErasure:
    """Erase every subject of the order that nothing blocks. The other arguments are those of erasure.erase.

    One transaction commits them all, so a crash leaves either none erased, or all to be finished at the next start.
    """
    tenant = permit.tenant

    # 0. Preview. Writers go on meanwhile, since the verdicts can be slow.
    with ledger.read() as tx:
        entries = list_plans.plan_list(tx, tenant, order)
        whole = list_plans.as_one_plan(tx, tenant, entries)
        changes = effects.verdict_changes(whole)
        if dry_run:
            preview = _preview(whole, entries, order, changes)
            return replace(preview, items=whole.items_by_store().total(), adopted=effects.adopted_items(whole))

    with ledger.exclusive():
        # 1. Commit, once any earlier deletion that was interrupted is out of the way.
        shredding.finish_deletions(ledger)
        with ledger.write() as tx:
            entries = list_plans.plan_list(tx, tenant, order)
            preview = _preview(list_plans.as_one_plan(tx, tenant, entries), entries, order, changes)
            require_confirmed(confirmation, preview.confirmation)
            receipt_ids = _commit(tx, permit, list_plans.going_ahead(entries))
            _record_refusals(tx, permit, entries)

        # 2, 3 and 4. Write the journal, destroy the keys and remove the rows.
        with outages.after_commit(outages.effect_of_deletions(receipt_ids)):
            shredding.finish_deletions(ledger)

    # 5 and 6. Purge each sink once, and sign.
    signed = resuming.finish(ledger, tenant, receipt_ids)
    return _with_receipts(preview, ledger, signed)


def _commit(tx: Transaction, permit: Permit, entries: list[Entry]) -> list[str]:
    if not entries:
        return []

    commitments = [Commitment(entry.plan, entry.subject_hash.hex(), Origin(selector="subject")) for entry in entries]
    receipt_ids = committing.commit_all(commitments, permit, "erasure")

    erased_names: set[bytes] = set()
    for entry in entries:
        erased_names.update(entry.plan.person)
        erased_names.update(segment.history for segment in entry.selected)
    tombstones.leave(tx, erased_names)
    return receipt_ids


def _record_refusals(tx: Transaction, permit: Permit, entries: list[Entry]) -> None:
    refusals = [
        {"denied": "erase", "subject": entry.subject_hash.hex(), **entry.blocked.details}
        for entry in entries
        if entry.blocked
    ]
    tx.record_all(permit, "denied", refusals)


def _preview(whole: Plan, entries: list[Entry], order: ListOrder, changes: list[VerdictChange]) -> ListErasure:
    """Describe what the list would do.

    The confirmation covers what a single erasure's does, and also who is blocked. So a person whose hold is released
    after the preview is not erased unseen.
    """
    reached = set(whole.person)
    for segment in whole.shared_by_others:
        reached.add(segment.history)
    for entry in list_plans.going_ahead(entries):
        reached.update(subject for segment in entry.selected for subject in segment.subjects())

    listed = [(entry.subject, bool(entry.blocked)) for entry in entries]
    asked = canonical([whole.tenant, listed, order.defer])
    return ListErasure(
        dry_run=True,
        subjects=list(map(_foreseen_outcome, entries)),
        events=whole.events,
        stores=changes,
        others=other_people.describe(whole.tx, whole.shared_by_others),
        confirmation=whole.tx.ledger.keys.digest("erasure list", asked, *sorted(reached)).hex(),
    )


def _foreseen_outcome(entry: Entry) -> SubjectOutcome:
    plan = entry.plan
    holds = sorted(plan.blocking_holds)
    if entry.blocked:
        return SubjectOutcome(entry.subject, "blocked", holds=holds, reason=entry.blocked.message)

    if plan.similar_subjects or plan.links_left:
        outcome = "incomplete"
    elif plan.waiting:
        outcome = "deferred"
    elif entry.is_known:
        outcome = "erased"
    else:
        outcome = "unknown"

    linked = {subject: name for subject, name in plan.person.items() if subject != entry.subject_hash}
    return SubjectOutcome(
        entry.subject,
        outcome,
        events=plan.events,
        deferred=plan.deferred,
        holds=holds,
        linked=links.listed(linked),
        similar_subjects=plan.similar_subjects,
    )


def _with_receipts(preview: ListErasure, ledger: Ledger, signed: list[Receipt]) -> ListErasure:
    """Turn the preview into the report of what was done. There is a receipt for each subject that was not blocked."""
    remaining = iter(signed)
    subjects = []
    for foreseen in preview.subjects:
        if foreseen.outcome == "blocked":
            subjects.append(foreseen)
            continue
        receipt = next(remaining)
        outcome = "incomplete" if receipt["status"] == "incomplete" else foreseen.outcome
        subjects.append(replace(foreseen, outcome=outcome, receipt=receipt))

    return replace(
        preview,
        dry_run=False,
        subjects=subjects,
        items=sum(receipt["items"] for receipt in signed),
        unpurged_sinks=receipts.unpurged_sinks(signed),
        adopted=receipts.left_in_adopted_stores(signed),
        incomplete=receipts.explain_incomplete(ledger, signed),
        confirmation=None,
    )
