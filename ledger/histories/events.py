"""Events: what an importer yields, how it is sealed, and what a reader gets back."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.db.tables import Damage, EventRow, table
from sourcekeep.ledger.histories import recalled
from sourcekeep.ledger.histories.segments import Segment, mask_of
from sourcekeep.ledger.keys.sealing import Damaged, SourceKey, unseal
from sourcekeep.results import Skipped

ROWS_ALTERED = 0  # as a segment id among the damage: guarded rows were found to differ from the journal
DATABASE_UNSOUND = -1  # and this one: the events could not all be read, and no verification has read them since
_IDENTITY = struct.Struct(">5sQQH")

Content = tuple[str, str | None, str, float | None, str | None]


@dataclass(slots=True)
class Record:
    """An event on its way in. `original` is JSON that holds no other event's text."""

    where: str
    subject: str
    history: str
    id: str | None
    role: str
    text: str
    original: bytes
    format: str
    text_key: str | None = None  # the field of `original` that is exactly the text, which is then stored once
    name: str | None = None
    time: float | None = None
    corrects: str | None = None
    also_about: tuple[str, ...] = ()
    generated: bool = False  # `history` is a digest of content, which is yet to be keyed
    name_so_far: str | None = None  # that digest, had its chat ended with this event
    branch: str | None = None  # names the side branch that it is on; no part of its content, since that can change
    recurs: bool = False  # `id` is a digest of content, yet to be keyed, and the event comes again under later times
    restates: bool = False  # its text is drawn from the event that it corrects, so it must not outlive that event

    @property
    def content(self) -> Content:
        return self.role, self.name, self.text, self.time, self.corrects


@dataclass(frozen=True, kw_only=True)
class Withdrawn(Skipped):
    """A history that its user does not want remembered. That goes for what was imported of it earlier, too."""

    subject: str
    history: str


@dataclass(frozen=True, slots=True)
class Event:
    seq: int
    position: int
    id: str
    role: str
    name: str | None
    text: str
    claimed_time: float | None
    recorded: float
    corrects: str | None
    format: str
    original: bytes
    branch: str | None = None

    @property
    def time(self) -> float:
        return self.recorded if self.claimed_time is None else self.claimed_time

    @property
    def content(self) -> Content:
        """As it would be recorded today, so that importing it again finds it."""
        return self.role, self.name, recalled.left_of(self.text), self.claimed_time, self.corrects


class Label(NamedTuple):
    subject: str
    history: str


@dataclass(frozen=True)
class Opened:
    """What could be read of the events asked for."""

    segment: Segment
    label: Label | None
    events: list[Event]
    unreadable: int
    has_key: bool


def is_abandoned(branch: str | None) -> bool:
    """It was edited away, retried or rewound. A sub-agent's thread is beside the main one, not instead of it."""
    return branch is not None and not branch.startswith("agent-")


def identity(seq: int, segment: int, position: int) -> bytes:
    try:
        return _IDENTITY.pack(b"event", seq, segment, position)
    except struct.error:
        raise Damaged from None


def encode(record: Record, event_id: str, recorded: float) -> bytes:
    text_key = record.text_key
    text = None if text_key else record.text
    header = event_id, record.role, record.name, record.time, recorded, record.corrects, record.format, text_key, text
    marked = (*header, record.branch) if record.branch else header
    return orjson.dumps(marked, None, orjson.OPT_APPEND_NEWLINE) + record.original


def decode(seq: int, position: int, plain: bytes) -> Event:
    header, _, original = plain.partition(b"\n")
    event_id, role, name, time, recorded, corrects, format, text_key, text, *marks = orjson.loads(header)
    if text_key:
        text = orjson.loads(original)[text_key]
    return Event(seq, position, event_id, role, name, text, time, recorded, corrects, format, original, *marks)


def open_segments(tx: Transaction, wanted: Iterable[tuple[Segment, int]]) -> Iterator[Opened]:
    """Decrypt the given events of each segment. The caller has asked the policy."""
    for batch in batching.batches(wanted, 64):
        keys = tx.ledger.keystore.get(segment.source_key for segment, _ in batch)
        rows = sealed_rows(tx, [segment.id for segment, _ in batch])
        for segment, mask in batch:
            if segment.source_key not in keys:
                yield Opened(segment, None, [], mask, has_key=False)
                continue
            key = SourceKey(keys[segment.source_key])
            label = open_label(segment, key, None)
            events = [decode(seq, at, plain) for seq, at, _, plain in unseal_rows(key, segment, rows, mask) if label]
            yield Opened(segment, label, events, mask & ~mask_of(event.position for event in events), has_key=True)


def sealed_rows(tx: Transaction, segment_ids: list[int]) -> dict[int, list[tuple[int, int, bytes]]]:
    rows: dict[int, list[tuple[int, int, bytes]]] = {segment_id: [] for segment_id in segment_ids}
    query = select(table(EventRow)).where(col(EventRow.segment).in_(segment_ids))
    for seq, segment_id, position, sealed in tx.db.execute(query.order_by("segment", "position")):
        rows[segment_id].append((seq, position, sealed))
    return rows


def unseal_rows(
    key: SourceKey, segment: Segment, rows: dict[int, list[tuple[int, int, bytes]]], mask: int
) -> Iterator[tuple[int, int, bytes, bytes]]:
    """The sequence number, position, sealed and plain value of each wanted row that is authentic."""
    for seq, position, sealed in rows[segment.id]:
        try:
            place = identity(seq, segment.id, position)
            if mask >> position & 1:
                yield seq, position, sealed, key.unseal(sealed, place)
        except Damaged:
            continue


def open_label(segment: Segment, source: SourceKey | None, memory: bytes | None) -> Label | None:
    """The names, which also prove that the segment belongs to its tenant, subject and history."""
    try:
        if source is not None:
            return Label(*orjson.loads(source.unseal(segment.label, segment.identity)))
        return Label(*orjson.loads(unseal(memory, segment.memory_label, segment.identity))) if memory else None
    except Damaged:
        return None


def labels(tx: Transaction, found: list[Segment]) -> dict[int, Label]:
    keys = tx.ledger.keystore.get(key for segment in found for key in (segment.source_key, segment.memory_key))
    opened = {}
    for segment in found:
        source = SourceKey(keys[segment.source_key]) if segment.source_key in keys else None
        if label := open_label(segment, source, keys.get(segment.memory_key)):
            opened[segment.id] = label
    return opened


def known_damage(tx: Transaction) -> dict[int, int]:
    masks = {row.segment: int(row.positions, 16) for row in guarded.rows(tx, Damage)}
    return {segment_id: mask for segment_id, mask in masks.items() if mask}


def damaged_segments(tx: Transaction) -> set[int]:
    """The ids of those with damage on record. It authenticates nothing, so that it works while rows are altered."""
    return set(tx.db.execute(select(col(Damage.segment)).where(col(Damage.positions) != "0")).scalars())


def record_damage(tx: Transaction, checked: dict[int, int]) -> None:
    """Note, for each segment that was read in full, the events that did not open."""
    on_record = damaged_segments(tx)
    news = {segment_id: mask for segment_id, mask in checked.items() if mask or segment_id in on_record}
    guarded.overwrite(tx, Damage, [{"segment": each, "positions": f"{mask:x}"} for each, mask in news.items()])


@contextmanager
def noting_unsoundness(ledger: Ledger) -> Iterator[None]:
    """Work that the database's damage stops has found no event corrupt, and must fail every verdict all the same."""
    try:
        yield
    except failures.Unsound:
        with suppress(SourcekeepError), ledger.write() as tx:
            record_damage(tx, {DATABASE_UNSOUND: 1})
        raise
