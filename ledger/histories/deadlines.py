"""Give segments the deadlines that the policy sets for them."""

from dataclasses import astuple
from hashlib import sha256

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.policy.decisions import Policy, RetentionClass

UNDER_DOUBT = "?"  # ends the `terms` of a segment that was begun while the system clock was doubted


def terms_fingerprint(policy: Policy, retention: RetentionClass) -> str:
    return sha256(canonical([policy.hash, astuple(retention)[:5]])).hexdigest()[:16]


def set_deadlines(policy: Policy, retention: RetentionClass, clock: str, found: list[Segment]) -> None:
    spans = [(s.first_time, s.last_time) if clock == "event" else (s.first_recorded, s.last_recorded) for s in found]
    for segment, deadlines in zip(found, policy.deadlines(retention, spans), strict=True):
        segment.source_deadline, segment.memory_deadline, segment.minimum = (
            deadlines.source,
            deadlines.memory,
            deadlines.minimum,
        )
