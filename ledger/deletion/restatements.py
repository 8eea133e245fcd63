"""Find the restatements of events, which an erasure must take with them.

When an agent deletes one fact, the rest of the event is recorded again as a correction: a restatement. Its words are
the original's, as may be those of a note that a person edited. Any other correction has words of its own, and stays
when the event that it corrects is erased.

A segment lists its corrections in the clear, but only the sealed record says whether one is a restatement.
"""

import json
from collections import defaultdict
from collections.abc import Iterator

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion.plans import SelectedEvents
from sourcekeep.ledger.histories import events, segment_state
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.segment_state import Segment


def with_restatements(tx: Transaction, history: list[Segment], originals: list[SelectedEvents]) -> list[SelectedEvents]:
    """Return the events together with their restatements, and the restatements of those.

    `history` is every segment of the events' history, which is where all their corrections are.
    """
    masks: dict[int, int] = defaultdict(int)  # by segment id
    newly_added = originals
    while newly_added:
        for segment, mask in newly_added:
            masks[segment.id] |= mask
        corrections = list(_other_corrections(history, masks))
        newly_added = list(_restatements_among(tx, corrections))
    return [SelectedEvents(segment, masks[segment.id]) for segment in history if masks[segment.id]]


def _other_corrections(history: list[Segment], masks: dict[int, int]) -> Iterator[SelectedEvents]:
    """Yield the corrections of the events in `masks`, except those that are in it themselves."""
    for segment in history:
        correcting = 0
        for position, target_id, target_position in segment_state.CORRECTION.iter_unpack(segment.corrections):
            if masks[target_id] & (1 << (target_position & ~segment_state.ITEM_ONLY)):
                correcting |= 1 << position
        correcting &= ~masks[segment.id]
        if correcting:
            yield SelectedEvents(segment, correcting)


def _restatements_among(tx: Transaction, corrections: list[SelectedEvents]) -> Iterator[SelectedEvents]:
    """Yield the corrections that are restatements.

    One that no longer opens counts as a restatement, since notes that were made from it may have outlived it.
    """
    for correcting, opened in zip(corrections, events.open_segments(tx, corrections), strict=True):
        in_own_words = segment_state.mask_of(event.position for event in opened.events if not _is_restatement(event))
        restating = correcting.mask & ~in_own_words
        if restating:
            yield SelectedEvents(correcting.segment, restating)


def _is_restatement(correction: Event) -> bool:
    try:
        record = json.loads(correction.original)
    except ValueError:
        return True  # like one that does not open
    return isinstance(record, dict) and record.get("restates") is True
