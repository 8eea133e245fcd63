"""Move stored deadlines: a history to another class, or everything to today's settings and Rego."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import expiry
from sourcekeep.ledger.histories import deadline_caps, segments
from sourcekeep.ledger.histories.deadlines import set_deadlines, terms_fingerprint
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.policy.decisions import Policy


@dataclass
class Move:
    """What moving deadlines would do."""

    after: dict[int, Segment] = field(default_factory=dict)  # by id, the segments that change, as they would be
    histories: int = 0
    shortened: int = 0  # events whose source or memory would go sooner
    extended: int = 0  # events whose source or memory would go later
    minimum_cut: int = 0  # events that could be erased sooner
    events: int = 0  # destroyed at once
    items: int = 0  # destroyed at once
    losing_subjects: list[str] = field(default_factory=list)  # the keyed hashes of those whose data goes at once

    def tenants(self) -> set[str]:
        """Return the tenants in which any segment changes."""
        return {segment.tenant for segment in self.after.values()}

    def segments_in(self, tenant: str) -> list[Segment]:
        """Return one tenant's changed segments, as they would be."""
        return [segment for segment in self.after.values() if segment.tenant == tenant]


def plan_move(tx: Transaction, candidates: list[Segment], policy: Policy, retention: str | None = None) -> Move:
    """Work out the deadlines that a policy gives the segments. With `retention`, they also change to that class."""
    by_class = defaultdict(list)
    for segment in candidates:
        if segment.kept and tx.now < segment.memory_deadline:
            by_class[retention or segment.retention].append(segment)

    move = Move()
    for class_name, old_segments in by_class.items():
        new_segments = _under_class(tx, policy, class_name, old_segments)
        for old, new in zip(old_segments, new_segments, strict=True):
            _keep_fixed_deadlines(old, new, tx.now)
            if new != old:
                _add_change(move, old, new)
    move.histories = len({segment.history for segment in move.after.values()})
    _count_destruction(tx, move)
    return move


def commit_move(tx: Transaction, permit: Permit, action: str, move: Move, **details: object) -> None:
    """Save the new deadlines, and record the action with its details in each tenant's audit trail.

    A sweep must follow, to destroy what is now past its deadline.
    """
    segments.save(tx, move.after.values())
    for tenant in {permit.tenant} | move.tenants():
        tx.raise_epoch(tenant)
        moved = move.segments_in(tenant)
        in_tenant = replace(permit, tenant=tenant)
        tx.record(in_tenant, action, segments=len(moved), subjects=audit.subjects_of(moved), **details)


def _under_class(tx: Transaction, policy: Policy, class_name: str, old_segments: list[Segment]) -> list[Segment]:
    """Return copies of the segments, with the deadlines that the policy gives them in a class."""
    retention = tx.ledger.config.retention(class_name)
    fingerprint = terms_fingerprint(policy, retention)
    copies = [replace(segment, retention=class_name, terms=fingerprint) for segment in old_segments]
    terms = policy.terms(retention, tx.now)
    set_deadlines(policy, retention, terms.clock, copies)
    return copies


def _keep_fixed_deadlines(old: Segment, new: Segment, now: float) -> None:
    """Undo those changes to a segment that no policy may make."""
    if now >= old.source_deadline:  # a deadline that has passed never moves
        new.source_deadline = old.source_deadline
        new.minimum = old.minimum
        new.memory_deadline = max(new.memory_deadline, old.source_deadline)
    if not old.name:  # the home of probes, which last no longer than the source that they were given
        new.source_deadline = min(old.memory_deadline, new.source_deadline)
        new.memory_deadline = new.source_deadline
        new.minimum = old.minimum
    cap = deadline_caps.cap_of(old)
    if cap is not None:  # imported memory, which lasts no longer than its capability token
        deadline_caps.set_cap(new, cap)


def _add_change(move: Move, old: Segment, new: Segment) -> None:
    move.after[new.id] = new
    events = (old.all_events & ~old.erased).bit_count()
    if new.source_deadline < old.source_deadline or new.memory_deadline < old.memory_deadline:
        move.shortened += events
    if new.source_deadline > old.source_deadline or new.memory_deadline > old.memory_deadline:
        move.extended += events
    if new.minimum < old.minimum:
        move.minimum_cut += events


def _count_destruction(tx: Transaction, move: Move) -> None:
    """Add what a sweep would destroy straight after the move."""
    for tenant in move.tenants():
        plan = expiry.plan_expiry(tx, tenant, move.segments_in(tenant))
        move.losing_subjects += audit.subjects_of(plan.after.values())
        move.events += plan.events
        move.items += plan.items_by_store().total()
