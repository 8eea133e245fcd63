"""Erase a subject, a history or one event, now or as soon as holds and minimums allow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import or_
from sqlmodel import col

from sourcekeep.errors import Denied, NotFound
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core import gate, guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion, SegmentRow, SinkRow
from sourcekeep.ledger.deletion import purging, shredding
from sourcekeep.ledger.deletion.deletions import Plan, destroy_keys, finished_receipts
from sourcekeep.ledger.histories import segments, spellings, tombstones
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.policy.decisions import Target
from sourcekeep.results import Receipt


class Blocked(Denied):
    code = "blocked"
    http_status = 409

    def __init__(self, plan: Plan, next_step: str | None = None):
        holds = sorted(plan.blocking_holds)
        causes = {
            "hold": f"the legal hold {', '.join(holds)}",
            "minimum": f"a minimum retention until {iso(plan.minimum)}",
            "clock": "a jump of the system clock (confirm it with: sourcekeep sweep --trust-clock)",
        }
        blockers = " and ".join(causes.get(name, name) for name in sorted(plan.blockers))
        super().__init__(
            f"Nothing was erased: it is blocked by {blockers}.",
            next_step or "add --defer, to restrict the data now and erase it once nothing blocks it",
            details={"holds": holds, "blocked_by": sorted(plan.blockers)},
        )


def plan_erasure(tx: Transaction, tenant: str, selector: Selector, *, defer: bool, exact: bool) -> Plan:
    """`exact` is the caller's word that other spellings of the subject are other people."""
    tenants.require(tx, tenant)
    plan = Plan.start(tx, tenant)
    if selector.subject and not selector.event and not exact:
        plan.similar_subjects = spellings.similar_to(tx, tenant, selector.subject, selector.history)
    named = _targets(tx, tenant, selector)
    targets = [(segment, mask) for segment, mask in named if segment.kept]
    if not targets:
        given = [tx.ledger.keys.subject(tenant, selector.subject)] if selector.subject else []
        refuse_if_held_in_sinks(plan, {*given, *(segment.subject for segment, _ in named)})
    for segment, mask in named:
        if selector.event and segment.never_retained:  # or it could be imported later, under another class
            plan.edit(segment).erased |= mask
    for (segment, mask), allowed in zip(targets, plan.ask("erase", [(s, 0) for s, _ in targets]), strict=True):
        if allowed:
            _erase(plan, segment, mask)
        elif defer:
            _restrict(plan, segment, mask)
    if plan.blockers and not defer:
        raise Blocked(plan)
    return plan


def others_reached(plan: Plan, selector: Selector) -> list[bytes]:
    """The keyed hashes of the other people that an erasure concerns, and of the histories that it takes from them."""
    own = plan.tx.ledger.keys.subject(plan.tenant, selector.subject) if selector.subject else None
    people = {subject for segment in plan.after.values() for subject in segment.subjects() if subject != own}
    return sorted(people | {segment.history for segment in plan.after.values() if segment.subject != own})


def refuse_if_held_in_sinks(plan: Plan, subjects: set[bytes]) -> None:
    """A hold also keeps what the agent wrote to a sink. With no segment to mark, its erasure cannot be deferred."""
    held = tuple(hold for subject in sorted(subjects) for hold in plan.holds.on_all_of(subject))
    if (
        held
        and purging.listed(plan.tx, SinkRow.tenant == plan.tenant)
        and not all(plan.put("erase", [Target(held, 0, 0)]))
    ):
        raise Blocked(plan, "only a sink can hold anything of theirs; erase again once the hold is released")


def commit_erasure(ledger: Ledger, permit: Permit, selector: Selector, *, defer: bool, exact: bool) -> str:
    """All but the sinks. Gives the id of the receipt."""
    selector.require_some()
    with ledger.exclusive():
        shredding.finish_deletions(ledger)
        with refusals_recorded(ledger, permit, selector), ledger.write() as tx:
            plan = plan_erasure(tx, permit.tenant, selector, defer=defer, exact=exact)
            _leave_tombstones(tx, permit.tenant, selector)
            receipt_id = plan.commit(permit, "erasure", ledger.hashed(permit, selector.subject), selector=selector.kind)
        destroy_keys(ledger, receipt_id)
        return receipt_id


@contextmanager
def refusals_recorded(ledger: Ledger, permit: Permit, selector: Selector) -> Iterator[None]:
    try:
        yield
    except Blocked as blocked:
        gate.record_denial(
            ledger, permit, "erase", {"subject": ledger.hashed(permit, selector.subject), **blocked.details}
        )
        raise


def plan_deferred(tx: Transaction, tenant: str) -> dict[str, Plan]:
    """By the id of the request, the deferred erasures that nothing blocks any longer."""
    awaited = or_(col(SegmentRow.doomed), SegmentRow.restricted != "0")  # type: ignore[arg-type]
    plans: dict[str, Plan] = {}
    waiting = segments.load(tx, SegmentRow.tenant == tenant, awaited)
    for request in {segment.deletion for segment in waiting}:
        plan = Plan.start(tx, tenant)
        found = [segment for segment in waiting if segment.deletion == request]
        for segment, allowed in zip(found, plan.ask("erase", [(s, 0) for s in found]), strict=True):
            if allowed:
                _erase(plan, segment, segment.everything if segment.doomed else segment.restricted)
            else:
                plan.deferred += segment.restricted.bit_count()
                plan.waiting = True
        if plan.after:
            # A later request may have taken over some of this one's segments.
            asked = guarded.first(tx, Deletion, Deletion.id == request)
            taken_over = {segment.id for segment in waiting if segment.deletion != request}
            plan.waiting |= bool(asked and taken_over.intersection(asked.segments["deferred"]))
            plans[request] = plan
    return plans


def finish_deferred(ledger: Ledger, permit: Permit) -> list[Receipt]:
    return finished_receipts(ledger, permit.tenant, commit_deferred(ledger, permit))


def commit_deferred(ledger: Ledger, permit: Permit) -> list[str]:
    """Each receipt names whoever asked for the erasure, not whoever happened to unblock it."""
    receipts: list[str] = []
    with ledger.exclusive():
        while True:
            with ledger.read() as tx:
                if not plan_deferred(tx, permit.tenant):
                    return receipts
            with ledger.write() as tx:
                request, plan = plan_deferred(tx, permit.tenant).popitem()
                original = guarded.first(tx, Deletion, Deletion.id == request)
                asked = original.statement if original else {}
                asker = replace(permit, principal=replace(permit.principal, id=asked.get("principal", "unknown")))
                as_asked = {"selector": asked.get("selector"), "similar_subjects": asked.get("similar_subjects", 0)}
                receipts.append(plan.commit(asker, "erasure", completes=request, **as_asked))
            destroy_keys(ledger, receipts[-1])


def _targets(tx: Transaction, tenant: str, selector: Selector) -> list[tuple[Segment, int]]:
    keys = tx.ledger.keys
    if selector.subject and not selector.history:
        found = segments.about(tx, tenant, keys.subject(tenant, selector.subject))
    else:
        found = selector.find_some(tx, tenant)
    if selector.event is None:
        return [(segment, segment.everything) for segment in found]
    targets = [
        (segment, mask)
        for segment in found
        if (mask := segment.positions_of(keys.tag(segment.history, selector.event)))
    ]
    if not targets:
        raise NotFound("That history has no event with that id.", "sourcekeep events --history HISTORY")
    return [(segment, mask) for segment, mask in targets if mask & ~segment.erased]


def _erase(plan: Plan, segment: Segment, mask: int) -> None:
    segment = plan.edit(segment)
    in_date = segment.source_kept and plan.tx.clock.earliest < segment.source_deadline
    mask |= segment.everything if segment.doomed else segment.restricted
    survivors = segment.stored & ~mask if in_date else 0
    if survivors:
        # The shredder replaces the source key by the survivors' keys, and destroys the memory key.
        plan.events += (segment.stored & mask).bit_count()
        used = plan.tx.ledger.keystore.ids([segment.id])
        segment.revision = max([segment.revision, *(key.revision for key in used)]) + 1
        segment.memory_label = b""
        plan.destroyed.add(segment.id)
    else:
        plan.destroy_source(segment)
        plan.destroy_memory(segment)
    segment.erased |= mask if in_date else segment.restricted  # what had expired stays expired
    segment.restricted, segment.doomed = 0, False


def _restrict(plan: Plan, segment: Segment, mask: int) -> None:
    segment = plan.edit(segment)
    retained = segment.retained(plan.tx.clock.earliest)
    plan.deferred += (mask & segment.stored).bit_count()
    plan.waiting = True
    segment.restricted |= mask & retained
    segment.doomed = segment.doomed or not retained & ~mask


def _leave_tombstones(tx: Transaction, tenant: str, selector: Selector) -> None:
    """An erased event needs none: its tag stays on its segment."""
    if selector.event:
        return
    names = {segment.history for segment, _ in _targets(tx, tenant, selector)}
    if selector.subject and not selector.history:
        names.add(tx.ledger.keys.subject(tenant, selector.subject))
    tombstones.leave(tx, names)
