"""Work out which events are kept but not shown: those that were corrected, withdrawn or abandoned. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sourcekeep.ledger.histories.segment_state import CORRECTION, Segment


def out_of_view(histories: Collection[Segment]) -> dict[int, int]:
    """Return, by segment id, a mask of the events that no store is built from and no view shows.

    The segments must make up whole histories, since a correction may lie in a later segment than what it corrects.
    """
    masks = corrected_events(histories)
    for segment in histories:
        hidden = segment.withdrawn | segment.abandoned
        if hidden:
            masks[segment.id] = masks.get(segment.id, 0) | hidden
    return masks


def corrected_events(correcting: Iterable[Segment]) -> dict[int, int]:
    """Return, by segment id, a mask of the events that the corrections in these segments override.

    A correction that an erasure has reached overrides nothing.
    """
    masks: dict[int, int] = defaultdict(int)
    for segment in correcting:
        for position, target_id, target_position in CORRECTION.iter_unpack(segment.corrections):
            if not segment.is_erased_or_restricted(position):
                masks[target_id] |= 1 << target_position
    return dict(masks)
