"""Move stored deadlines: a history to another class, or everything to today's settings and Rego."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sqlmodel import col

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import AppliedPolicy
from sourcekeep.ledger.deletion import expiry
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.deadlines import set_deadlines, terms_fingerprint
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.policy.decisions import Policy


@dataclass
class Move:
    """What moving deadlines would do."""

    after: dict[int, Segment] = field(default_factory=dict)
    histories: int = 0
    shortened: int = 0  # events whose source or memory would go sooner
    extended: int = 0
    minimum_cut: int = 0  # events that could be erased sooner
    events: int = 0  # destroyed at once
    items: int = 0
    losing: list[str] = field(default_factory=list)  # the keyed hashes of those whose data is destroyed at once


def plan_move(tx: Transaction, found: list[Segment], policy: Policy, retention: str | None = None) -> Move:
    """With `retention`, the segments change to that class."""
    before = {s.id: s for s in found if s.kept and tx.now < s.memory_deadline}
    by_class = defaultdict(list)
    for segment in before.values():
        by_class[retention or segment.retention].append(replace(segment))
    move = Move()
    for name, moved in by_class.items():
        settings = tx.ledger.config.retention(name)
        set_deadlines(policy, settings, policy.terms(settings, tx.now).clock, moved)
        for new in moved:
            old = before[new.id]
            new.retention, new.terms = name, terms_fingerprint(policy, settings)
            if tx.now >= old.source_deadline:  # a deadline that has passed never moves
                new.source_deadline, new.minimum = old.source_deadline, old.minimum
                new.memory_deadline = max(new.memory_deadline, old.source_deadline)
            if not old.name:  # the home of probes, which last no longer than the source that they were given
                new.source_deadline = new.memory_deadline = min(old.memory_deadline, new.source_deadline)
                new.minimum = old.minimum
            if new != old:
                _count(move, old, new)
    move.histories = len({segment.history for segment in move.after.values()})
    _count_destruction(tx, move)
    return move


def commit_move(tx: Transaction, permit: Permit, action: str, move: Move, **details: object) -> None:
    """A sweep must follow, to destroy what is now past its deadline."""
    segments.save(tx, move.after.values())
    for tenant in {permit.tenant, *(segment.tenant for segment in move.after.values())}:
        tx.raise_epoch(tenant)
        moved = [segment for segment in move.after.values() if segment.tenant == tenant]
        reached = audit.subjects_of(moved)
        tx.record(replace(permit, tenant=tenant), action, segments=len(moved), subjects=reached, **details)


def applied_files(tx: Transaction) -> dict[str, str]:
    applied = guarded.first(tx, AppliedPolicy, order=col(AppliedPolicy.id).desc())
    return applied.files if applied else {}


def put_in_force(tx: Transaction, files: Mapping[str, str]) -> None:
    if files != applied_files(tx):
        guarded.save(tx, AppliedPolicy(id=tx.version, files=dict(files)))


def _count(move: Move, old: Segment, new: Segment) -> None:
    move.after[new.id] = new
    events = (old.everything & ~old.erased).bit_count()
    changes = new.source_deadline - old.source_deadline, new.memory_deadline - old.memory_deadline
    move.shortened += events if min(changes) < 0 else 0
    move.extended += events if max(changes) > 0 else 0
    move.minimum_cut += events if new.minimum < old.minimum else 0


def _count_destruction(tx: Transaction, move: Move) -> None:
    for tenant in {segment.tenant for segment in move.after.values()}:
        found = [segment for segment in move.after.values() if segment.tenant == tenant]
        plan = expiry.plan_expiry(tx, tenant, found)
        move.losing += audit.subjects_of(plan.after.values())
        move.events += plan.events
        move.items += plan.items().total()
