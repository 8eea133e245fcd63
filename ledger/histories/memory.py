"""Store derived memory, which to the ledger is opaque: one sealed row for what a generation made of a segment."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import bindparam, exists, select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Memory, SegmentRow, table
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import KEY_BYTES, Damaged, context, keyed_hash, new_key, seal, unseal

RowId = tuple[int, int]  # the ids of the generation that wrote a row, and of its segment


class MemoryHeader(NamedTuple):
    """A row's plain columns. Its seal binds them all, in this order."""

    generation: int
    segment: int
    store: str
    revision: int  # of the segment's keys, when the row was sealed
    covers: int  # a mask of the events that the writer was shown
    items: int
    needs_source: bool  # It goes when its source does, as vectors do.
    complete: bool  # Otherwise it is the unfinished work of a stopped repair.
    pool: int | None = None  # the revision of the pool key that also seals it, if it may draw on other segments

    def has_key(self, segment: Segment) -> bool:
        """Return whether the segment still has the keys that this row was sealed under."""
        if self.needs_source and not segment.source_kept:
            return False
        if self.pool is not None and self.pool < segment.pool_floor:
            return False
        return self.revision == segment.revision and segment.memory_kept

    def readable(self, segment: Segment, now: float) -> bool:
        """Return whether the row may be read: it has its keys, is in date, and no erasure has reached its events."""
        if self.covers & segment.erased_or_restricted:
            return False
        if self.pool not in (None, segment.pool_revision):
            return False
        if self.needs_source and now >= segment.source_deadline:
            return False
        return self.has_key(segment) and segment.remembers(now)


@dataclass(frozen=True)
class OpenedMemory:
    """What could be read of one row."""

    header: MemoryHeader
    segment: Segment
    label: Label | None
    body: bytes | None  # None if it or the label did not open


_KEYS_AT_ONCE = 1024
_ROWS_AT_ONCE = 64
_HAS_SEGMENT = exists().where(col(SegmentRow.id) == Memory.segment)
_SELECT_HEADERS = select(*table(Memory).c[MemoryHeader._fields])
_SELECT_SEALED = select(col(Memory.generation), col(Memory.segment), col(Memory.sealed)).where(
    col(Memory.segment).in_(bindparam("segments", expanding=True)),
    col(Memory.generation).in_(bindparam("generations", expanding=True)),
)


# Listing rows. A header is authenticated only when its row is opened.


def headers(tx: Transaction, *where: Any) -> list[MemoryHeader]:
    """Return the headers of the rows that meet all the conditions."""
    rows = tx.db.execute(_SELECT_HEADERS.where(*where)).all()
    return [
        MemoryHeader(generation, segment, store, revision, _parse_mask(covers), items, needs_source, complete, pool)
        for generation, segment, store, revision, covers, items, needs_source, complete, pool in rows
    ]


def headers_for_segments(tx: Transaction, segment_ids: Iterable[int], *where: Any) -> list[MemoryHeader]:
    """Return the headers of those of the segments' rows that meet all the conditions."""
    matches = []
    for batch in batching.batches(segment_ids):
        matches += headers(tx, col(Memory.segment).in_(batch), *where)
    return matches


def headers_without_segment(tx: Transaction, *where: Any) -> list[MemoryHeader]:
    """Return the headers of the rows that meet all the conditions, and name a segment that does not exist."""
    return headers(tx, ~_HAS_SEGMENT, *where)


def row_ids(tx: Transaction, *where: Any) -> set[RowId]:
    """Return the ids of the rows that meet all the conditions."""
    query = select(col(Memory.generation), col(Memory.segment)).where(*where)
    return {(generation_id, segment_id) for generation_id, segment_id in tx.db.execute(query)}


def _parse_mask(text: str) -> int:
    try:
        return int(text, 16)
    except (TypeError, ValueError):
        return 0  # The row was edited, and its seal will not open.


# Reading


def read(tx: Transaction, wanted: Iterable[tuple[MemoryHeader, Segment]]) -> Iterator[OpenedMemory]:
    """Decrypt rows, each given with its segment. The caller has asked the policy, and knows them to be readable."""
    for key_batch in batching.batches(wanted, _KEYS_AT_ONCE):
        keys = _fetch_keys(tx, key_batch)
        for row_batch in batching.batches(key_batch, _ROWS_AT_ONCE):
            sealed = _fetch_sealed(tx, [header for header, _ in row_batch])
            for header, segment in row_batch:
                yield _open_row(header, segment, sealed.get((header.generation, header.segment)), keys)


def _fetch_sealed(tx: Transaction, wanted: list[MemoryHeader]) -> dict[tuple[int, int], bytes]:
    """Return at least these rows' sealed values, by generation and segment id."""
    parameters = {
        "segments": list({header.segment for header in wanted}),
        "generations": list({header.generation for header in wanted}),
    }
    rows = tx.db.execute(_SELECT_SEALED, parameters).all()
    return {(generation, segment_id): sealed for generation, segment_id, sealed in rows}


def _open_row(header: MemoryHeader, segment: Segment, sealed: bytes | None, keys: dict[KeyId, bytes]) -> OpenedMemory:
    label = events.open_label(segment, None, keys.get(segment.memory_key))
    key = _row_key(header, segment, keys)
    body = None
    if label is not None and key is not None and sealed is not None:
        with suppress(Damaged):
            body = unseal(key, sealed, _identity(header))
    return OpenedMemory(header, segment, label, body)


# Writing


def write(tx: Transaction, rows: list[tuple[MemoryHeader, bytes]]) -> None:
    """Seal and store rows, leaving out any whose segment was erased, restricted or expired since it was read."""
    segment_ids = {header.segment for header, _ in rows}
    current = {segment.id: segment for segment in segments.by_id(tx, segment_ids)}

    writable = []
    for header, body in rows:
        segment = current.get(header.segment)
        if segment and header.readable(segment, tx.now):
            writable.append((header, segment, body))

    distinct_segments = {segment.id: segment for _, segment, _ in writable}
    _renew_memory_keys(tx, list(distinct_segments.values()))
    keys = _fetch_keys(tx, [(header, segment) for header, segment, _ in writable])

    stored_rows = []
    for header, segment, body in writable:
        key = _row_key(header, segment, keys)
        if key is not None:
            sealed = seal(key, body, _identity(header))
            stored_rows.append({**header._asdict(), "covers": f"{header.covers:x}", "sealed": sealed})
    queries.upsert(tx.db, Memory, stored_rows)


def remove(tx: Transaction, unwanted: Iterable[RowId]) -> None:
    """Delete the rows that have these ids."""
    by_generation = defaultdict(list)
    for generation_id, segment_id in unwanted:
        by_generation[generation_id].append(segment_id)
    for generation_id, segment_ids in by_generation.items():
        for batch in batching.batches(segment_ids):
            queries.remove(tx.db, Memory, Memory.generation == generation_id, col(Memory.segment).in_(batch))


def _renew_memory_keys(tx: Transaction, written_to: list[Segment]) -> None:
    """Give a memory key and its label to each segment that lacks either. Erasing one event destroys both."""
    keystore = tx.ledger.keystore
    ever_made = keystore.ids(segment.id for segment in written_to)
    lacking = [segment for segment in written_to if segment.memory_key not in ever_made or not segment.memory_label]
    if not lacking:
        return
    labels = events.labels(tx, lacking)
    renewable = [segment for segment in lacking if segment.id in labels]

    keystore.put({segment.memory_key: new_key() for segment in renewable if segment.memory_key not in ever_made})
    keys = keystore.get(segment.memory_key for segment in renewable)
    for segment in renewable:
        key = keys.get(segment.memory_key)
        if key is not None:
            segment.memory_label = events.seal_memory_label(segment, key, labels[segment.id])
    segments.save(tx, renewable)


# Keys


def _fetch_keys(tx: Transaction, rows: list[tuple[MemoryHeader, Segment]]) -> dict[KeyId, bytes]:
    memory_keys = [segment.memory_key for _, segment in rows]
    source_keys = [segment.source_key for header, segment in rows if header.needs_source]
    pool_keys = [segment.pool_key(header.pool) for header, segment in rows if header.pool is not None]
    return tx.ledger.keystore.get(memory_keys + source_keys + pool_keys)


def _row_key(header: MemoryHeader, segment: Segment, keys: dict[KeyId, bytes]) -> bytes | None:
    """Return the key that seals a row, or None if a key that it needs is missing.

    What must go with its source, or with its pool, is sealed under that key as well, so that destroying either is
    enough.
    """
    memory_key = keys.get(segment.memory_key)
    if header.needs_source:
        second_key = keys.get(segment.source_key)
    elif header.pool is not None:
        second_key = keys.get(segment.pool_key(header.pool))
    else:
        return memory_key

    if memory_key is None or second_key is None:
        return None
    return keyed_hash(memory_key, second_key, KEY_BYTES)


def _identity(header: MemoryHeader) -> bytes:
    columns = [column for column in header if column is not None]  # Format 1 had no pools.
    return context("memory", *columns)
