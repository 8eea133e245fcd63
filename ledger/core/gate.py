"""The one gate: ask the policy in force about a request, and give a Permit or record the denial."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import Denied, KeyMissing, OutOfStep, SourcekeepError
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import sealed_acts
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.policy.decisions import NO_TOPIC, Access, Policy, Topic

_LONGEST_PURPOSE = 32  # An unknown purpose is the caller's own text, so little of it is recorded.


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
    if policy is None:
        policy = policy_in_force(ledger)
    access = _decide(policy, caller, action, about)
    if not access.allow:
        record_denial(ledger, caller, action, {"subject": about.subject, "reasons": access.reasons})
        raise _denial(action, access)
    return _permit(caller, action, access)


def authorize_each_class(ledger: Ledger, caller: Caller, action: str, about: Topic = NO_TOPIC) -> Permit:
    """Return a permit only if the action is allowed for every retention class that it concerns.

    Those are the class that the request names, and the classes of the histories that it reaches.
    """
    with ledger.unchecked() as tx:
        policy = ledger.policy(tx)
        class_topics = _topics_by_class(tx, caller.tenant, about)
    permits = [authorize(ledger, caller, action, class_topic, policy=policy) for class_topic in class_topics]
    sees_held = all(permit.sees_held for permit in permits)
    return replace(permits[0], sees_held=sees_held)


def denied_subjects(ledger: Ledger, caller: Caller, action: str, subjects: Collection[bytes]) -> dict[bytes, Denied]:
    """Ask as authorize_each_class does about each of these subjects. Record the denials, and return them."""
    query = select(col(SegmentRow.subject), col(SegmentRow.retention)).distinct()
    query = query.where(col(SegmentRow.tenant) == caller.tenant, col(SegmentRow.memory_kept))
    topics: dict[bytes, list[Topic]] = defaultdict(list)
    with ledger.unchecked() as tx:
        policy = ledger.policy(tx)
        for batch in batching.batches(subjects):
            for subject, retention in tx.db.execute(query.where(col(SegmentRow.subject).in_(batch))):
                topics[subject].append(Topic(subject=subject.hex(), retention=retention))

    denials = {}
    for subject in subjects:
        for about in topics[subject] or [Topic(subject=subject.hex())]:
            access = _decide(policy, caller, action, about)
            if not access.allow:
                record_denial(ledger, caller, action, {"subject": about.subject, "reasons": access.reasons})
                denials[subject] = _denial(action, access)
                break
    return denials


def authorize_unrecorded(
    policy: Policy, caller: Caller, action: str, about: Topic = NO_TOPIC, *, fault: SourcekeepError | None = None
) -> Permit:
    """Return a permit or raise the denial, where nothing can be recorded: the keys are lost, or it is a backup."""
    access = _decide(policy, caller, action, about)
    if not access.allow:
        raise _denial(action, access)
    return _permit(caller, action, access, fault)


def allows(policy: Policy, caller: Caller, action: str, about: Topic = NO_TOPIC) -> bool:
    """Return whether the action would be allowed. This is for choosing what to show, so a denial is not recorded."""
    return _decide(policy, caller, action, about).allow


def allows_each_class(tx: Transaction, caller: Caller, action: str, about: Topic) -> bool:
    """Return whether authorize_each_class would allow the action, and record nothing."""
    policy = tx.ledger.policy(tx)
    class_topics = _topics_by_class(tx, caller.tenant, about)
    return all(allows(policy, caller, action, class_topic) for class_topic in class_topics)


def record_denial(ledger: Ledger, caller: Caller, action: str, details: Mapping[str, object]) -> None:
    """Put a denial in the audit trail of the caller's own tenant."""
    try:
        with ledger.write() as tx:
            body = {
                "tenant": caller.principal.tenant,
                "principal": caller.principal.id,
                "purpose": caller.purpose[:_LONGEST_PURPOSE],
                "action": "denied",
                "time": iso_second(tx.now),
                "denied": action,
                **details,
            }
            sealed_acts.append_act(tx, body)
    except (KeyMissing, OutOfStep):
        return  # Nothing can be written, and the denial stands all the same.


def _topics_by_class(tx: Transaction, tenant: str, about: Topic) -> list[Topic]:
    """Repeat a topic for its own class, and for each class that is kept of its subject, history or tenant."""
    query = select(col(SegmentRow.retention)).distinct()
    query = query.where(col(SegmentRow.tenant) == tenant, col(SegmentRow.memory_kept))
    if about.subject:
        query = query.where(col(SegmentRow.subject) == bytes.fromhex(about.subject))
    if about.history:
        query = query.where(col(SegmentRow.name) == bytes.fromhex(about.history))
    classes = {str(name) for name in tx.db.execute(query).scalars()}
    if about.retention is not None:
        classes.add(about.retention)
    if not classes:
        return [about]
    return [replace(about, retention=name) for name in sorted(classes)]


def _decide(policy: Policy, caller: Caller, action: str, about: Topic) -> Access:
    return policy.access(caller.principal, caller.tenant, action, caller.purpose, about)


def _permit(caller: Caller, action: str, access: Access, fault: SourcekeepError | None = None) -> Permit:
    return Permit(
        principal=caller.principal,
        tenant=caller.tenant,
        purpose=caller.purpose,
        action=action,
        sees_held=access.sees_held,
        fault=fault,
    )


def _denial(action: str, access: Access) -> Denied:
    reasons = "; ".join(access.reasons)
    return Denied(f"Policy denies {action}: {reasons}.", f"sourcekeep policy explain --action {action}")
