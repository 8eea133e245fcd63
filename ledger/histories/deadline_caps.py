"""Cap a segment's memory deadline, for memory that is held only until a capability token expires.

The cap is written in the segment's `terms`, so that it is still known when its class or the policy changes.
"""

from sourcekeep.ledger.histories.segment_state import Segment

_SEPARATOR = "@"


def set_cap(segment: Segment, cap: int) -> None:
    """Let a sourceless segment last no longer than the cap. Its deadlines and `terms` must have just been set."""
    segment.terms += f"{_SEPARATOR}{cap}"
    segment.memory_deadline = min(segment.memory_deadline, cap)
    segment.minimum = min(segment.minimum, cap)


def cap_of(segment: Segment) -> int | None:
    """Return the time that `set_cap` was given, or None if the segment has no cap."""
    _, _, cap = segment.terms.partition(_SEPARATOR)
    if not cap:
        return None
    return int(cap)
