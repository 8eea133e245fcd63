"""Erase a subject, a history or one event. `erase` is the whole erasure, from the preview to the receipt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.deletion import committing, erasure_plans, other_people, purging, reaches, receipts, shredding
from sourcekeep.ledger.deletion.committing import Origin
from sourcekeep.ledger.deletion.erasure_plans import ErasureOrder
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import links
from sourcekeep.results import AdoptedLeft, Erasure, Receipt, VerdictChange


class Effects(NamedTuple):
    """What tells how a planned erasure bears on the stores, of which the ledger itself knows nothing."""

    verdict_changes: Callable[[Plan], list[VerdictChange]]
    adopted_items: Callable[[Plan], list[AdoptedLeft]]


def erase(
    ledger: Ledger,
    permit: Permit,
    order: ErasureOrder,
    effects: Effects,
    *,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> Erasure:
    """Erase what the order names, with all that was derived from it, and return a report with the receipt.

    0. Preview the erasure. Stop there in a dry run.
    1. In one transaction, check the holds and that it reaches no further than what was confirmed. Then mark
       the segments and raise the tenant's epoch.
    2. Write the journal.
    3. Destroy the keys.
    4. Remove the rows.
    5. Purge the sinks and our own copies of the keys, and read the adopted stores.
    6. Read back what is left, and sign the receipt.

    From step 1 on, the data is unreadable and the erasure cannot be called off. If the process dies later, whatever
    opens the ledger next takes the remaining steps.

    `effects` only fill in the preview.
    """
    tenant = permit.tenant
    selector = order.selector
    selector.require_not_empty()
    subject_hash = ledger.hash_subject(permit, selector.subject)
    asked = [vars(selector), order.defer]

    # 0. Preview. Writers go on meanwhile, since the verdicts can be slow.
    with recording_refusal(ledger, permit, subject_hash), ledger.read() as tx:
        plan = erasure_plans.plan_erasure(tx, tenant, order)
        changes = effects.verdict_changes(plan)
        if dry_run:
            return replace(describe(plan, asked, changes), adopted=effects.adopted_items(plan))

    with ledger.exclusive():
        # 1. Commit, once any earlier deletion that was interrupted is out of the way.
        shredding.finish_deletions(ledger)
        with recording_refusal(ledger, permit, subject_hash), ledger.write() as tx:
            plan = erasure_plans.plan_erasure(tx, tenant, order)
            preview = describe(plan, asked, changes)
            require_confirmed(confirmation, preview.confirmation)
            reach = reaches.of_erasure(plan, selector)
            erasure_plans.leave_tombstones(tx, tenant, selector)
            receipt_id = committing.commit(plan, permit, "erasure", subject_hash, Origin(selector=selector.kind))

        # 2, 3 and 4. Write the journal, destroy the keys and remove the rows.
        effect = outages.effect_of_deletions([receipt_id])
        with outages.after_commit(effect):
            shredding.finish_deletions(ledger)

    with outages.after_commit(effect):
        # 5. Purge. Other writers may go on meanwhile, since a sink can be slow.
        purging.purge_copies(ledger, tenant, reach)

        # 6. Sign. If step 5 had nothing to purge, the receipt was signed straight after step 4.
        receipts.sign_answered(ledger, tenant)
        [receipt] = receipts.load(ledger, [receipt_id])

    return with_receipt(preview, ledger, receipt)


def with_receipt(preview: Erasure, ledger: Ledger, receipt: Receipt) -> Erasure:
    """Turn the preview of an erasure into the report of what was done."""
    return replace(
        preview,
        dry_run=False,
        events=receipt["events"],
        items=receipt["items"],
        deferred=receipt["events_deferred"],
        receipt=receipt,
        unpurged_sinks=receipts.unpurged_sinks([receipt]),
        adopted=receipts.left_in_adopted_stores([receipt]),
        incomplete=receipts.explain_incomplete(ledger, [receipt]),
        confirmation=None,
    )


def describe(plan: Plan, asked: object, verdict_changes: list[VerdictChange]) -> Erasure:
    """Describe what the plan would do.

    The confirmation covers what was `asked`, the other subjects whom it reaches, and other people's histories.
    What the subject adds to their own histories meanwhile is erased too, so it is no part of the confirmation.
    """
    keys = plan.tx.ledger.keys
    named_subject = plan.named_subject
    linked = {subject: name for subject, name in plan.person.items() if subject != named_subject}

    other_subjects = set(linked)
    their_histories: set[bytes] = set()
    for segment in plan.after.values():
        other_subjects.update(subject for subject in segment.subjects() if subject != named_subject)
        if segment.subject != named_subject and segment.subject not in linked:
            their_histories.add(segment.history)

    confirmation = keys.digest("erasure", canonical([plan.tenant, asked]), *sorted(other_subjects | their_histories))
    return Erasure(
        dry_run=True,
        events=plan.events,
        items=plan.items_by_store().total(),
        deferred=plan.deferred,
        holds=sorted(plan.blocking_holds),
        stores=verdict_changes,
        waiting=plan.waiting,
        others_histories=len(their_histories) if named_subject else 0,
        others=other_people.describe(plan.tx, plan.shared_by_others),
        linked=links.listed(linked),
        links_left=plan.links_left,
        similar_subjects=plan.similar_subjects,
        confirmation=confirmation.hex(),
    )


@contextmanager
def recording_refusal(ledger: Ledger, permit: Permit, subject_hash: str | None) -> Iterator[None]:
    """Put it in the audit trail if the erasure is blocked. This must enclose the transaction, which is rolled back."""
    try:
        yield
    except erasure_plans.Blocked as blocked:
        gate.record_denial(ledger, permit, "erase", {"subject": subject_hash, **blocked.details})
        raise
