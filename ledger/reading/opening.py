"""Decide which events a reader may be shown, and decrypt them. Sets of events are masks, as in segments.py."""

from dataclasses import dataclass

import orjson

from sourcekeep import results
from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.base.times import iso, iso_second
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.event_records import is_abandoned
from sourcekeep.ledger.histories.events import Event, Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS


@dataclass
class OpenedEvents:
    """Events in recorded order, with counts of those that did not open."""

    events: list[results.Event]
    unreadable: int
    keyless: int  # those of the unreadable whose keys are missing

    def require_keys(self) -> None:
        """Raise if nothing opened, and missing keys are the cause."""
        if self.keyless and not self.events:
            raise KeyMissing(f"The keys of these {self.keyless:,} events are not in the key store.", RESTORE_KEYS)


def readable(tx: Transaction, segments: list[Segment], sees_held: bool) -> dict[int, int]:
    """Return, by segment, the events that may be shown. `sees_held` adds those that only a legal hold keeps."""
    holds = Holds(tx).read_for(segment for segment in segments if tx.now >= segment.source_deadline)
    masks = {}
    for segment in segments:
        if sees_held and (tx.now < segment.source_deadline or holds.on(segment)):
            masks[segment.id] = segment.stored
        else:
            masks[segment.id] = segment.retained(tx.now)
    return masks


def count_held(tx: Transaction, segments: list[Segment]) -> int:
    """Count the events that are kept, but that may be shown only to a reader who sees held data."""
    with_held = readable(tx, segments, sees_held=True)
    return sum((with_held[segment.id] & ~segment.retained(tx.now)).bit_count() for segment in segments)


def open_events(
    tx: Transaction, wanted: list[tuple[Segment, int]], corrected: dict[int, int], *, original: bool
) -> OpenedEvents:
    """Decrypt the wanted events of each segment. `corrected` has, by segment, the events that were corrected."""
    by_seq: dict[int, results.Event] = {}
    unreadable = 0
    keyless = 0
    for opened in events.open_segments(tx, wanted):
        unreadable += opened.unreadable.bit_count()
        if not opened.has_key:
            keyless += opened.unreadable.bit_count()
        if opened.label:
            corrected_here = corrected.get(opened.segment.id, 0)
            for event in opened.events:
                by_seq[event.seq] = _to_result(opened.label, opened.segment, event, corrected_here, original)
    in_order = [by_seq[seq] for seq in sorted(by_seq)]
    return OpenedEvents(in_order, unreadable=unreadable, keyless=keyless)


def _to_result(label: Label, segment: Segment, event: Event, corrected: int, with_original: bool) -> results.Event:
    original = None
    if with_original:
        original = orjson.loads(event.original)
    return results.Event(
        subject=label.subject,
        history=label.history,
        id=event.id,
        role=event.role,
        text=event.text,
        time=iso(event.time),
        name=event.name,
        recorded=iso_second(event.recorded),
        corrects=event.corrects,
        corrected=bool(corrected >> event.position & 1),
        original=original,
        branch=_current_branch(segment, event),
    )


def _current_branch(segment: Segment, event: Event) -> str | None:
    """Return the event's branch as of the newest import, which may have taken it off the thread or put it back."""
    is_off_thread = bool(segment.abandoned >> event.position & 1)
    if is_off_thread == is_abandoned(event.branch):
        return event.branch
    if is_off_thread:
        return event.id
    return None
