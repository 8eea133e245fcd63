"""Ask the policy about an append, whose subjects and histories are known only from its records."""

from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.policy.decisions import Policy


def authorize_append(
    ledger: Ledger,
    caller: Caller,
    records: list[Record],
    retention: str | None,
    *,
    default_subject: str | None = None,
    policy: Policy | None = None,
) -> Permit:
    """Return a permit to append the records, or record the denial and raise it.

    Policy is told a subject or a history only if all the records have that one. With no records, it is told
    `default_subject`.
    """
    subject = default_subject
    if records:
        subject = _only_subject(records)
    about = gate.topic(ledger, caller.tenant, subject=subject, history=_only_history(records), retention=retention)
    return gate.authorize(ledger, caller, "events.append", about, policy=policy)


def _only_subject(records: list[Record]) -> str | None:
    subject = records[0].subject
    for record in records:
        if record.subject != subject:
            return None
        if record.also_about and set(record.also_about) != {subject}:
            return None
    return subject


def _only_history(records: list[Record]) -> str | None:
    histories = {record.history for record in records}
    if len(histories) != 1:
        return None
    return histories.pop() or None
