"""Derived memory, which the ledger keeps as opaque values: one sealed row for each generation and segment."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, exists, select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Memory, SegmentRow, table
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import Damaged, context, keyed_hash, new_key, seal, unseal


class Header(NamedTuple):
    """A row's columns, all of which its seal binds."""

    generation: int
    segment: int
    store: str
    revision: int
    covers: int  # the events that the writer was shown
    items: int
    needs_source: bool  # it goes when its source does, as vectors do
    complete: bool  # otherwise it is the unfinished work of a stopped repair

    def has_key(self, segment: Segment) -> bool:
        return (
            self.revision == segment.revision and segment.memory_kept and (segment.source_kept or not self.needs_source)
        )

    def readable(self, segment: Segment, now: float) -> bool:
        withdrawn = self.covers & (segment.erased | segment.restricted)
        alive = segment.remembers(now) and (not self.needs_source or now < segment.source_deadline)
        return self.has_key(segment) and alive and not withdrawn


_KEYS_AT_ONCE, _ROWS_AT_ONCE = 1024, 64
_HEADERS = select(*(table(Memory).c[name] for name in Header._fields))
_AT_HOME = exists().where(col(SegmentRow.id) == Memory.segment)
_SEALED = select(col(Memory.generation), col(Memory.segment), col(Memory.sealed)).where(
    col(Memory.segment).in_(bindparam("segments", expanding=True)),
    col(Memory.generation).in_(bindparam("generations", expanding=True)),
)


@dataclass(frozen=True)
class Derived:
    header: Header
    segment: Segment
    label: Label | None
    body: bytes | None  # None if it did not open


def headers(tx: Transaction, *where: Any) -> list[Header]:
    query = _HEADERS.where(*where)
    return [Header(*row[:4], _mask(row[4]), *row[5:]) for row in tx.db.execute(query).all()]  # type: ignore[call-arg]


def homeless(tx: Transaction, *where: Any) -> list[Header]:
    """The rows of segments that do not exist."""
    return headers(tx, ~_AT_HOME, *where)


def homes(tx: Transaction, *where: Any) -> set[int]:
    """The segments that have a row."""
    return set(tx.db.execute(select(col(Memory.segment)).where(_AT_HOME, *where)).scalars())


def of_segments(tx: Transaction, segment_ids: Iterable[int], generation: int | None = None) -> list[Header]:
    where = [] if generation is None else [Memory.generation == generation]
    return [h for batch in batching.batches(segment_ids) for h in headers(tx, col(Memory.segment).in_(batch), *where)]


def read(tx: Transaction, wanted: Iterable[tuple[Header, Segment]]) -> Iterator[Derived]:
    """Decrypt rows. The caller has asked the policy, and has checked that they are readable."""
    for many in batching.batches(wanted, _KEYS_AT_ONCE):
        keys = _keys_of(tx, many)
        for batch in batching.batches(many, _ROWS_AT_ONCE):
            asked = {"segments": [*{h.segment for h, _ in batch}], "generations": [*{h.generation for h, _ in batch}]}
            sealed = {(generation, each): value for generation, each, value in tx.db.execute(_SEALED, asked).all()}
            for header, segment in batch:
                label = events.open_label(segment, None, keys.get(segment.memory_key))
                try:
                    body = unseal(_key(header, segment, keys), sealed[header[:2]], context("memory", *header))
                except (KeyError, Damaged):
                    body = None
                yield Derived(header, segment, label, body if label else None)


def write(tx: Transaction, rows: list[tuple[Header, bytes]], *, carried: bool = False) -> None:
    """Seal rows, leaving out any whose segment was erased, restricted or expired since it was read.

    Rows that are `carried` from another generation need only still have their key.
    """
    current = {segment.id: segment for segment in segments.by_id(tx, {header.segment for header, _ in rows})}
    rows = [(h, body) for h, body in rows if h.segment in current and h.has_key(current[h.segment])]
    rows = [(h, body) for h, body in rows if carried or h.readable(current[h.segment], tx.now)]
    wanted = list({header.segment: current[header.segment] for header, _ in rows}.values())
    _renew_memory_keys(tx, wanted)
    keys = _keys_of(tx, [(header, current[header.segment]) for header, _ in rows])
    values = []
    for header, body in rows:
        try:
            sealed = seal(_key(header, current[header.segment], keys), body, context("memory", *header))
        except KeyError:
            continue
        values.append(header._asdict() | {"covers": f"{header.covers:x}", "sealed": sealed})
    queries.upsert(tx.db, Memory, values)


def sourceless_segment(tx: Transaction, like: Segment, subject: str) -> Segment:
    """A home for content that cites no event. It has the subject, class and deadlines of `like`, and no source."""
    keys, tenant = tx.ledger.keys, like.tenant
    history = keys.hash("sourceless", tenant, subject)
    segment = without_source(tx, Segment(0, tenant, like.subject, history, b"", like.retention, like.terms))
    segment.first_time = segment.last_time = int(tx.now)
    segment.source_deadline = segment.memory_deadline = like.source_deadline
    save_sourceless(tx, [(segment, Label(subject, ""))])
    return segment


def without_source(tx: Transaction, segment: Segment) -> Segment:
    """Mark a new segment as one that is recorded now, and will never have events."""
    segment.source_kept, segment.closed = False, True
    segment.first_recorded = segment.last_recorded = int(tx.now)
    return segment


def save_sourceless(tx: Transaction, homes: list[tuple[Segment, Label]]) -> None:
    """Give each new segment its id and its one key. The caller has set the deadlines."""
    keys = {}
    for (segment, label), segment_id in zip(homes, segments.new_ids(tx), strict=False):
        segment.id, segment.folded = segment_id, tx.ledger.keys.folded(segment.tenant, label.subject)
        keys[segment.memory_key] = key = new_key()
        segment.memory_label = seal(key, orjson.dumps(tuple(label)), segment.identity)
    tx.ledger.keystore.put(keys)  # a key is durable before its rows
    segments.save(tx, [segment for segment, _ in homes])


def _renew_memory_keys(tx: Transaction, found: list[Segment]) -> None:
    """Erasing one event destroys its segment's memory key. The next repair makes another."""
    known = tx.ledger.keystore.ids(segment.id for segment in found)
    lacking = [segment for segment in found if segment.memory_key not in known or not segment.memory_label]
    if not lacking:
        return
    labels = events.labels(tx, lacking)
    lacking = [segment for segment in lacking if segment.id in labels]
    tx.ledger.keystore.put({segment.memory_key: new_key() for segment in lacking if segment.memory_key not in known})
    keys = tx.ledger.keystore.get(segment.memory_key for segment in lacking)
    for segment in lacking:
        if segment.memory_key in keys:
            segment.memory_label = seal(
                keys[segment.memory_key], orjson.dumps(tuple(labels[segment.id])), segment.identity
            )
    segments.save(tx, lacking)


def _keys_of(tx: Transaction, rows: list[tuple[Header, Segment]]) -> dict[KeyId, bytes]:
    source_keys = [segment.source_key for header, segment in rows if header.needs_source]
    return tx.ledger.keystore.get([*(segment.memory_key for _, segment in rows), *source_keys])


def _key(header: Header, segment: Segment, keys: dict[KeyId, bytes]) -> bytes:
    """What must go with its source is sealed under both keys, so that destroying either is enough."""
    memory = keys[segment.memory_key]
    return keyed_hash(memory, keys[segment.source_key], 32) if header.needs_source else memory


def _mask(text: str) -> int:
    try:
        return int(text, 16)
    except (TypeError, ValueError):
        return 0  # its seal will not open
