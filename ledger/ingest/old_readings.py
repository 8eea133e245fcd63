"""Tell whether a history that the release of storage format 1 recorded was read from the messages at hand.

Its general importer took files that it did not understand, and gave them names, ids and texts that today's importers
do not. But an event keeps its original record. So two readings of a message have its most telling line in common.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import orjson

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import tombstones
from sourcekeep.ledger.histories.event_records import GENERAL_FORMATS, Record
from sourcekeep.ledger.histories.events import Event, Label, open_segments
from sourcekeep.ledger.histories.segment_state import Segment, positions

_MISREADING_FORMATS = GENERAL_FORMATS | {"native"}
_EVENTS_COMPARED = 50  # from the start of a history


class NewReading:
    """The records that a batch has for one history."""

    def __init__(self, records: list[Record]):
        self.records = records
        self.format = records[0].format
        self.by_id = {_old_id(record): record for record in records}

    @cached_property
    def lines(self) -> set[str]:
        """All the lines of its texts and its original records."""
        return {line for record in self.records for line in lines_of(record)}


@dataclass
class OldReading:
    """The segments that a history had in storage format 1, and what is retained of them."""

    segments: list[Segment]
    label: Label | None  # None if nothing is retained
    events: list[Event]

    @classmethod
    def open(cls, tx: Transaction, segments: list[Segment]) -> "OldReading":
        """Read the retained events of some segments."""
        reading = cls(segments, label=None, events=[])
        retained = [(segment, segment.retained(tx.now)) for segment in segments if segment.retained(tx.now)]
        for opened in open_segments(tx, retained):
            if opened.label:
                reading.label = opened.label
                reading.events += opened.events
        return reading

    @cached_property
    def opening_lines(self) -> list[str]:
        """The telling line of each of its first messages, as far as a general importer has read them."""
        general = [event for event in self.events if event.format in _MISREADING_FORMATS]
        messages = [event for event in general if event.role in ("user", "assistant")]
        return [telling_line(event) for event in messages[:_EVENTS_COMPARED]]

    def is_found_in(self, new: NewReading) -> bool:
        """Return whether most of its first messages are among those of a new reading."""
        found = [line for line in self.opening_lines if line in new.lines]
        return 2 * len(found) > len(self.opening_lines)

    def shares_a_message_with(self, new: NewReading) -> bool:
        """Return whether any of its retained messages is among those of a new reading."""
        return any(telling_line(event) in new.lines for event in self.events)

    def misreads(self, new: NewReading) -> bool:
        """Return whether it has messages of a new reading of its own history, but as other events."""
        for number, event in enumerate(self.events):
            record = new.by_id.get(event.id)
            if event.format not in _MISREADING_FORMATS or (record and record.content == event.content):
                continue
            if record and record.original == event.original:
                return True
            may_tell = event.format != new.format and (record or number < _EVENTS_COMPARED)
            if may_tell and telling_line(event) in new.lines and self.is_found_in(new):
                return True
        return False

    def maybe_deleted(self, tx: Transaction, new: NewReading, *, has_same_name: bool) -> list[Record]:
        """Return the records of a new reading that may be what was deleted from this one."""
        losing = [segment for segment in self.segments if segment.deleted(tx.now)]
        if not losing:
            return []
        deleted_tags: set[bytes] = set()
        for segment in losing:
            tags = segment.tag_list()
            deleted_tags.update(tags[position] for position in positions(segment.deleted(tx.now)))

        def tags_of(record: Record) -> set[bytes]:
            own_id = _old_id(record)
            message_id, _, _ = own_id.rpartition(".")  # The parts of a message add a number to its id.
            return {tx.ledger.keys.tag(losing[0].history, event_id) for event_id in (own_id, message_id)}

        retained_lines = {line for event in self.events for line in lines_of(event)}
        suspects = [record for record in new.records if not _own_words(record) <= retained_lines]
        known_tags = {tag for record in new.records for tag in tags_of(record)}
        may_compare_ids = bool(self.events) or has_same_name  # Most importers number a chat's messages alike.
        if may_compare_ids and deleted_tags <= known_tags and self._has_ids_of(new):
            return [record for record in suspects if tags_of(record) & deleted_tags]

        # The ids tell nothing, so only what was said since is safe.
        recorded_until = max(max(segment.last_recorded, segment.latest_claim) for segment in losing) + 1
        gone_until = max(recorded_until, tombstones.last_erased_at(tx, [losing[0].history]))
        return [record for record in suspects if record.time is None or record.time <= gone_until]

    def _has_ids_of(self, new: NewReading) -> bool:
        """Return whether the new reading gives each retained message the id that it has here."""
        for event in self.events:
            record = new.by_id.get(event.id)
            if record is None or telling_line(event) not in lines_of(record):
                return False
        return True


def telling_line(said: Record | Event) -> str:
    """Return the longest line of a message, with words before ids and other runs of letters."""
    lines = _lines_in(orjson.loads(said.original))
    return max(lines, key=lambda line: (" " in line or not line.isascii(), len(line)), default="")


def _own_words(record: Record) -> set[str]:
    """Return the lines that any reading of a message has. Its telling line alone may be an id that others share."""
    in_original = set(_lines_in(orjson.loads(record.original)))
    return {telling_line(record)} | in_original.intersection(_lines_in(record.text)) - {""}


def _old_id(record: Record) -> str:
    """Return the id that a right old reading has given to a record."""
    former_id = record.origin.former_id if record.origin else None
    return former_id or record.id or ""


def lines_of(said: Record | Event) -> set[str]:
    """Return all the lines of a message's text and of its original record."""
    return set(_lines_in([said.text, orjson.loads(said.original)]))


def _lines_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from map(str.strip, value.splitlines())
    elif isinstance(value, dict | list):
        members: Iterable[object] = value.values() if isinstance(value, dict) else value
        for member in members:
            yield from _lines_in(member)
