"""The stored form of events and of their segments' labels, and how to read them back.

An event's plain value is a JSON array of its fields, a line break, and the original record. That is sealed under a key
that derives from its segment's source key, with the event's place as associated data.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import EventRow, table
from sourcekeep.ledger.histories import recalled
from sourcekeep.ledger.histories.event_records import Content, Record
from sourcekeep.ledger.histories.segment_state import Segment, mask_of
from sourcekeep.ledger.keys.sealing import Damaged, SourceKey, seal, unseal

# These are plain tuples because a read makes one of each for every event.
SealedRow = tuple[int, int, bytes]  # the sequence number, the position and the sealed value
UnsealedRow = tuple[int, int, bytes, bytes]  # the same, and then the plain value

_IDENTITY = struct.Struct(">5sQQH")
_SEGMENTS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Event:
    """An event as it was recorded."""

    seq: int  # the index of its leaf in the log
    position: int  # in its segment
    id: str
    role: str
    name: str | None  # of the speaker
    text: str
    claimed_time: float | None
    recorded: float
    corrects: str | None  # the id of the event that it overrides
    format: str
    original: bytes
    branch: str | None = None
    chat_time: float | None = None  # kept only where it gave no time of its own

    @property
    def time(self) -> float:
        """The time that it gave or, if it gave none, its chat's, or else the time of recording."""
        if self.claimed_time is not None:
            return self.claimed_time
        if self.chat_time is not None:
            return self.chat_time
        return self.recorded

    @property
    def content(self) -> Content:
        """Its content as it would be recorded today, so that importing it again finds it."""
        text = recalled.without_frames(self.text)
        return self.role, self.name, text, self.claimed_time, self.corrects


class Label(NamedTuple):
    """A segment's names in plain text. That they open also proves whose segment it is."""

    subject: str
    history: str


@dataclass(frozen=True)
class OpenedSegment:
    """What could be read of the events that were asked for in one segment."""

    segment: Segment
    label: Label | None  # None if it did not open, and then no event is given either
    events: list[Event]
    unreadable: int  # a mask of the events that were asked for, and are missing or did not open
    has_key: bool


# Reading events


def open_segments(tx: Transaction, wanted: Iterable[tuple[Segment, int]]) -> Iterator[OpenedSegment]:
    """Decrypt, for each segment, the events in the mask that is paired with it. The caller has asked the policy."""
    for batch in batching.batches(wanted, _SEGMENTS_AT_ONCE):
        keys = tx.ledger.keystore.get(segment.source_key for segment, _ in batch)
        rows = sealed_rows(tx, [segment.id for segment, _ in batch])
        for segment, mask in batch:
            if segment.source_key in keys:
                yield _open_segment(SourceKey(keys[segment.source_key]), segment, rows, mask)
            else:
                yield OpenedSegment(segment, label=None, events=[], unreadable=mask, has_key=False)


def _open_segment(key: SourceKey, segment: Segment, rows: dict[int, list[SealedRow]], mask: int) -> OpenedSegment:
    label = open_label(segment, key, None)
    if label is None:
        return OpenedSegment(segment, label=None, events=[], unreadable=mask, has_key=True)
    unsealed = unseal_rows(key, segment, rows, mask)
    events = [_decode(seq, position, plain) for seq, position, _, plain in unsealed]
    opened = mask_of(event.position for event in events)
    return OpenedSegment(segment, label=label, events=events, unreadable=mask & ~opened, has_key=True)


def sealed_rows(tx: Transaction, segment_ids: list[int]) -> dict[int, list[SealedRow]]:
    """Return the rows of each segment's events, by its id and in the order of their positions."""
    query = select(table(EventRow)).where(col(EventRow.segment).in_(segment_ids))
    query = query.order_by("segment", "position")
    rows: dict[int, list[SealedRow]] = {segment_id: [] for segment_id in segment_ids}
    for seq, segment_id, position, sealed in tx.db.execute(query):
        rows[segment_id].append((seq, position, sealed))
    return rows


def unseal_rows(key: SourceKey, segment: Segment, rows: dict[int, list[SealedRow]], mask: int) -> Iterator[UnsealedRow]:
    """Decrypt those of the segment's rows that are in the mask. Skip any that is not authentic."""
    for seq, position, sealed in rows[segment.id]:
        try:
            place = identity(seq, segment.id, position)  # This comes first, since it refuses an impossible position.
            if mask >> position & 1:
                yield seq, position, sealed, key.unseal(sealed, place)
        except Damaged:
            continue


# The stored form


def identity(seq: int, segment_id: int, position: int) -> bytes:
    """Return the associated data that ties a sealed event to its place. Raise Damaged if no event can be there."""
    try:
        return _IDENTITY.pack(b"event", seq, segment_id, position)
    except struct.error:
        raise Damaged from None


def encode(record: Record, event_id: str, recorded: float) -> bytes:
    """Return the plain value that is sealed for an event."""
    text_key = record.text_key
    text = None if text_key else record.text
    header = event_id, record.role, record.name, record.time, recorded, record.corrects, record.format, text_key, text
    optional: tuple[str | float | None, ...] = ()
    if record.time is None and record.chat_time is not None:
        optional = record.branch, record.chat_time
    elif record.branch:
        optional = (record.branch,)
    return orjson.dumps(header + optional, None, orjson.OPT_APPEND_NEWLINE) + record.original


def _decode(seq: int, position: int, plain: bytes) -> Event:
    header, _, original = plain.partition(b"\n")
    event_id, role, name, time, recorded, corrects, format, text_key, text, *optional = orjson.loads(header)
    if text_key:
        text = orjson.loads(original)[text_key]
    # This runs for every event that is read, and keywords would slow it.
    return Event(seq, position, event_id, role, name, text, time, recorded, corrects, format, original, *optional)


# Labels


def labels(tx: Transaction, segments: list[Segment]) -> dict[int, Label]:
    """Return the names of each segment, by its id. A segment whose label does not open is left out."""
    key_ids = []
    for segment in segments:
        key_ids += [segment.source_key, segment.memory_key]
    keys = tx.ledger.keystore.get(key_ids)

    opened = {}
    for segment in segments:
        source_key = None
        if segment.source_key in keys:
            source_key = SourceKey(keys[segment.source_key])
        label = open_label(segment, source_key, keys.get(segment.memory_key))
        if label:
            opened[segment.id] = label
    return opened


def open_label(segment: Segment, source_key: SourceKey | None, memory_key: bytes | None) -> Label | None:
    """Open a segment's label with its source key or, only if that is not given, with its memory key.

    Return None if there is no key, or if the label does not belong to the segment's tenant, subject and history.
    """
    try:
        if source_key is not None:
            plain = source_key.unseal(segment.label, segment.identity)
        elif memory_key:
            plain = unseal(memory_key, segment.memory_label, segment.identity)
        else:
            return None
    except Damaged:
        return None
    return Label(*orjson.loads(plain))


def seal_memory_label(segment: Segment, memory_key: bytes, label: Label) -> bytes:
    """Return the value for a segment's `memory_label`. The segment must have its id already."""
    plain = orjson.dumps(tuple(label))
    return seal(memory_key, plain, segment.identity)
