"""Give segments the deadlines that the policy sets for them."""

from hashlib import sha256

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.policy.decisions import Policy, RetentionClass

UNDER_DOUBT = "?"  # ends the `terms` of a segment that was begun while the system clock was doubted
_FINGERPRINT_DIGITS = 16


def set_deadlines(policy: Policy, retention: RetentionClass, clock: str, segments: list[Segment]) -> None:
    """Set the deadlines of segments of one class, without saving them.

    They count from the events' own times if `clock` is "event", and otherwise from the times of recording.
    """
    if clock == "event":
        spans = [(segment.first_time, segment.last_time) for segment in segments]
    else:
        spans = [(segment.first_recorded, segment.last_recorded) for segment in segments]
    for segment, deadlines in zip(segments, policy.deadlines(retention, spans), strict=True):
        segment.source_deadline = deadlines.source
        segment.memory_deadline = deadlines.memory
        segment.minimum = deadlines.minimum
        keep_item_corrections(segment)


def keep_item_corrections(segment: Segment) -> None:
    """Let item corrections last as long as memory does. Otherwise a deleted note would come back as an orphan."""
    if segment.item_corrections:
        segment.source_deadline = segment.memory_deadline


def terms_fingerprint(policy: Policy, retention: RetentionClass) -> str:
    """Return a short hash of all that decides a class's deadlines. A segment stores it as its `terms`."""
    class_terms = [retention.name, retention.source, retention.memory, retention.minimum, retention.clock]
    digest = sha256(canonical([policy.hash, class_terms]))
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]
