"""Work out which events are kept but not shown: those that were corrected, withdrawn or abandoned. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sourcekeep.ledger.histories.segment_state import CORRECTION, ITEM_ONLY, Segment


def out_of_view(histories: Collection[Segment]) -> dict[int, int]:
    """Return, by segment id, a mask of the events that no store is built from and no view shows.

    The segments must make up whole histories, since a correction may lie in a later segment than what it corrects.
    """
    masks = corrected_events(histories)
    for segment in histories:
        hidden = segment.withdrawn | segment.abandoned
        if hidden:
            masks[segment.id] = masks.get(segment.id, 0) | hidden
    _hide_item_corrections(histories, masks)
    return masks


def corrected_events(correcting: Iterable[Segment]) -> dict[int, int]:
    """Return, by segment id, a mask of the events that the corrections in these segments override.

    A correction that an erasure has reached overrides nothing, and an item correction overrides no event.
    """
    masks: dict[int, int] = defaultdict(int)
    for segment in correcting:
        for position, target_id, target_position in CORRECTION.iter_unpack(segment.corrections):
            if not target_position & ITEM_ONLY and not segment.is_erased_or_restricted(position):
                masks[target_id] |= 1 << target_position
    return dict(masks)


def _hide_item_corrections(histories: Collection[Segment], masks: dict[int, int]) -> None:
    """Add to the masks each item correction of an event that is out of view, since it may repeat that event's words."""
    correcting = [segment for segment in histories if segment.item_corrections]
    for segment in sorted(correcting, key=lambda segment: segment.id):  # oldest first, since one may correct another
        for position, target_id, target_position in CORRECTION.iter_unpack(segment.corrections):
            if masks.get(target_id, 0) >> (target_position & ~ITEM_ONLY) & 1:
                masks[segment.id] = masks.get(segment.id, 0) | 1 << position
