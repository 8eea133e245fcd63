"""Decide what an erasure takes now, what it restricts until later, and whether it is refused."""

from dataclasses import dataclass

from sourcekeep.errors import Denied, NotFound
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SinkRow
from sourcekeep.ledger.deletion import restatements, sink_rows
from sourcekeep.ledger.deletion.plans import Plan, SelectedEvents
from sourcekeep.ledger.histories import segments, spellings, tombstones, version_sums, waiting_traces
from sourcekeep.ledger.histories.links import Names
from sourcekeep.ledger.histories.selection import Selector


@dataclass(frozen=True)
class ErasureOrder:
    """What to erase, and how."""

    selector: Selector
    defer: bool = False  # restrict what a hold or a minimum blocks, instead of refusing the whole erasure
    exact: bool = False  # the caller's word that other spellings of the subject are other people


class Blocked(Denied):
    """A hold, a minimum retention or a doubted clock stands in the way, so nothing was erased."""

    code = "blocked"
    http_status = 409

    def __init__(self, plan: Plan, next_step: str | None = None):
        holds = sorted(plan.blocking_holds)
        blockers = sorted(plan.blockers)
        wording = {
            "hold": f"the legal hold {', '.join(holds)}",
            "minimum": f"a minimum retention until {iso(plan.minimum)}",
            "clock": "a jump of the system clock (confirm it with: sourcekeep sweep --trust-clock)",
        }
        causes = " and ".join(wording.get(blocker, blocker) for blocker in blockers)
        super().__init__(
            f"Nothing was erased: it is blocked by {causes}.",
            next_step or "add --defer, to restrict the data now and erase it once nothing blocks it",
            details={"holds": holds, "blocked_by": blockers},
        )


def plan_erasure(tx: Transaction, tenant: str, order: ErasureOrder) -> Plan:
    """Work out what the order would do. Raise Blocked if policy blocks any of it, unless the order says to defer."""
    selector = order.selector
    tenants.require(tx, tenant)
    named_subject = None
    if selector.subject:
        named_subject = tx.ledger.keys.subject(tenant, selector.subject)
    plan = Plan.start(tx, tenant, named_subject)
    person = selector.person(tx, tenant)
    if not selector.event and not order.exact:
        plan.similar_subjects = spellings.other_spellings(tx, tenant, person, selector.history)

    selected = _select(tx, tenant, selector)
    if selector.kind == "subject":
        note_person(plan, person, selected)
        plan.links_left = selector.links_left_out(tx, tenant)
    for segment, mask in selected:
        if selector.event and segment.never_retained:
            plan.edit(segment).erased |= mask  # or it could be imported later, under another class
    take(plan, selected, set(person), defer=order.defer)
    return plan


def take(plan: Plan, selected: list[SelectedEvents], named: set[bytes], *, defer: bool) -> None:
    """Add to the plan what an erasure of the `named` subjects selects. Raise Blocked as `plan_erasure` does."""
    subjects = named | {events.segment.subject for events in selected}
    if not any(events.segment.kept for events in selected):
        refuse_if_held_in_sinks(plan, subjects)
    refuse_if_held_in_traces(plan, subjects)
    erase_or_restrict(plan, selected)
    if plan.blockers and not defer:
        raise Blocked(plan)


def erase_or_restrict(plan: Plan, selected: list[SelectedEvents]) -> None:
    """Add the events to the plan: as erased where policy allows that, and otherwise as awaiting erasure."""
    for segment, _ in selected:
        if not segment.kept and not segment.never_retained and not segment.erased_at and not segment.erased:
            # It has expired, but what drew on it need not have.
            plan.note_erasure(segment)
            plan.retire_pools(segment, already_hidden=False, destroy=True)

    with_keys = [events for events in selected if events.segment.kept]
    blocked_ids = plan.blocked_erasures([events.segment for events in with_keys])
    for events in with_keys:
        if events.segment.id in blocked_ids:
            plan.restrict(events)
        else:
            plan.erase(events)


def refuse_if_held_in_sinks(plan: Plan, subjects: set[bytes]) -> None:
    """Raise Blocked if a hold keeps what an agent may have written to a sink about these subjects.

    This is for an erasure that reaches no segment. With no segment to mark, it cannot be deferred.
    """
    hold_ids: list[str] = []
    for subject in sorted(subjects):
        hold_ids += plan.holds.on_all_of(subject)
    if not hold_ids or not sink_rows.open_sinks(plan.tx, SinkRow.tenant == plan.tenant):
        return
    if plan.holds_block_erasure(hold_ids):
        raise Blocked(plan, "only a sink can hold anything of theirs; erase again once the hold is released")


def refuse_if_held_in_traces(plan: Plan, subjects: set[bytes]) -> None:
    """Raise Blocked if a hold may keep spans that wait for these subjects.

    They are in no segment yet, so their erasure cannot be deferred.
    """
    held = [subject for subject in sorted(subjects) if plan.holds.on_any_of(subject)]
    if not held:
        return
    waiting = waiting_traces.subjects_with_calls(plan.tx, plan.tenant)
    hold_ids = [hold_id for subject in held if subject in waiting for hold_id in plan.holds.on_any_of(subject)]
    if hold_ids and plan.holds_block_erasure(hold_ids):
        raise Blocked(plan, "held spans still wait for the rest of their trace; try again once they are recorded")


def leave_tombstones(tx: Transaction, tenant: str, selector: Selector) -> None:
    """Record the erased names, so that what was captured under them is skipped if it comes again."""
    if selector.event:
        return  # an erased event's tag stays on its segment
    names = {events.segment.history for events in _select(tx, tenant, selector)}
    if selector.subject and not selector.history:
        names.update(selector.person(tx, tenant))
    tombstones.leave(tx, names)


def note_person(plan: Plan, person: Names, selected: list[SelectedEvents]) -> None:
    """Note on the plan whom it erases whole, and what it takes from other people for their sake."""
    for subject in person.keys() - {plan.named_subject}:
        version_sums.require_whole_for(plan.tx, plan.tenant, subject)
    plan.person = person
    plan.shared_by_others = [segment for segment, _ in selected if segment.subject not in person]


def _select(tx: Transaction, tenant: str, selector: Selector) -> list[SelectedEvents]:
    """Return the events that the selector names. A subject's include those of histories that are also about them."""
    if selector.event:
        return _select_event(tx, tenant, selector, selector.event)
    if selector.subject and not selector.history:
        named = segments.about_person(tx, tenant, selector.person(tx, tenant))
    else:
        named = selector.find_or_raise(tx, tenant)
    return [SelectedEvents(segment, segment.all_events) for segment in named]


def _select_event(tx: Transaction, tenant: str, selector: Selector, event_id: str) -> list[SelectedEvents]:
    """Return each copy of the event and each restatement of it, leaving out segments with none left to erase."""
    history = selector.find_or_raise(tx, tenant)
    copies = []
    for segment in history:
        tag = tx.ledger.keys.tag(segment.history, event_id)
        mask = segment.positions_of(tag)
        if mask:
            copies.append(SelectedEvents(segment, mask))
    if not copies:
        raise NotFound("That history has no event with that id.", "sourcekeep events --history HISTORY")

    selected = restatements.with_restatements(tx, history, copies)
    return [events for events in selected if events.mask & ~events.segment.erased]
