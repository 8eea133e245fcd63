"""The one gate: ask the policy in force about a request, and give a Permit or record the denial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import Denied, KeyMissing, OutOfStep, SourcekeepError
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.policy.decisions import NO_TOPIC, Access, Policy, Topic

_LONGEST_PURPOSE = 32  # an unknown purpose is the caller's own text, so little of it is recorded


def topic(
    ledger: Ledger,
    tenant: str,
    *,
    subject: str | None = None,
    history: str | None = None,
    store: str | None = None,
    retention: str | None = None,
) -> Topic:
    """Describe what a request concerns. Policy is shown the names of subjects and histories only as keyed hashes."""
    subject_hash = None
    if subject is not None:
        subject_hash = ledger.keys.subject(tenant, subject).hex()
    history_hash = None
    if history is not None:
        history_hash = ledger.keys.name(tenant, history).hex()
    return Topic(subject=subject_hash, history=history_hash, store=store, retention=retention)


def policy_in_force(ledger: Ledger, *, authenticated: bool = True) -> Policy:
    """Read the policy now. Without `authenticated`, that needs no keys."""
    with ledger.unchecked() as tx:
        return ledger.policy(tx, authenticated=authenticated)


def authorize(
    ledger: Ledger, caller: Caller, action: str, about: Topic = NO_TOPIC, *, policy: Policy | None = None
) -> Permit:
    """Return a permit for the action, or record the denial and raise it.

    Several requests may share a `policy`, if it was read after all of them came.
    """
    policy = policy or policy_in_force(ledger)
    access = _ask(policy, caller, action, about)
    if not access.allow:
        record_denial(ledger, caller, action, {"subject": about.subject, "reasons": access.reasons})
        _refuse(action, access)
    return _permit(caller, action, access)


def authorize_each_class(ledger: Ledger, caller: Caller, action: str, about: Topic = NO_TOPIC) -> Permit:
    """Ask once for the class that the request names, and once for each class of the histories that it reaches."""
    with ledger.unchecked() as tx:
        policy = ledger.policy(tx)
        topics = _for_each_class(tx, caller.tenant, about)
    permits = [authorize(ledger, caller, action, each, policy=policy) for each in topics]
    return replace(permits[0], sees_held=all(permit.sees_held for permit in permits))


def authorize_unrecorded(
    policy: Policy, caller: Caller, action: str, about: Topic = NO_TOPIC, *, fault: SourcekeepError | None = None
) -> Permit:
    """Return a permit or raise the denial, where nothing can be recorded: the keys are lost, or it is a backup."""
    access = _ask(policy, caller, action, about)
    if not access.allow:
        _refuse(action, access)
    return _permit(caller, action, access, fault)


def allows(policy: Policy, caller: Caller, action: str, about: Topic = NO_TOPIC) -> bool:
    """Tell whether the action would be allowed. This is for choosing what to show, so a no is not recorded."""
    return _ask(policy, caller, action, about).allow


def allows_each_class(tx: Transaction, caller: Caller, action: str, about: Topic) -> bool:
    """Tell whether authorize_each_class() would allow the action, and record nothing."""
    policy = tx.ledger.policy(tx)
    return all(allows(policy, caller, action, each) for each in _for_each_class(tx, caller.tenant, about))


def record_denial(ledger: Ledger, caller: Caller, action: str, details: Mapping[str, object]) -> None:
    """Put a denial in the audit trail of the caller's own tenant."""
    try:
        with ledger.write() as tx:
            act = {
                "tenant": caller.principal.tenant,
                "principal": caller.principal.id,
                "purpose": caller.purpose[:_LONGEST_PURPOSE],
                "action": "denied",
                "time": iso_second(tx.now),
                "denied": action,
            }
            tx.record_body({**act, **details})
    except (KeyMissing, OutOfStep):
        return  # nothing can be written, and the denial stands all the same


def _for_each_class(tx: Transaction, tenant: str, about: Topic) -> list[Topic]:
    """Repeat a topic for its own class, and for each class that is kept of its subject, history or tenant."""
    query = select(col(SegmentRow.retention)).distinct()
    query = query.where(col(SegmentRow.tenant) == tenant, col(SegmentRow.memory_kept))
    if about.subject:
        query = query.where(col(SegmentRow.subject) == bytes.fromhex(about.subject))
    if about.history:
        query = query.where(col(SegmentRow.name) == bytes.fromhex(about.history))
    classes = set(map(str, tx.db.execute(query).scalars()))
    if about.retention is not None:
        classes.add(about.retention)
    return [replace(about, retention=name) for name in sorted(classes)] or [about]


def _ask(policy: Policy, caller: Caller, action: str, about: Topic) -> Access:
    return policy.access(caller.principal, caller.tenant, action, caller.purpose, about)


def _permit(caller: Caller, action: str, access: Access, fault: SourcekeepError | None = None) -> Permit:
    return Permit(
        caller.principal, caller.tenant, caller.purpose, action=action, sees_held=access.sees_held, fault=fault
    )


def _refuse(action: str, access: Access) -> NoReturn:
    reasons = "; ".join(access.reasons)
    raise Denied(f"Policy denies {action}: {reasons}.", f"sourcekeep policy explain --action {action}")
