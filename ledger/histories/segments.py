"""Segments: the unit of keys, deadlines and deletion.

A set of a segment's events is an integer, with one bit for each position.
"""

import struct
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any

from sqlalchemy import Executable, bindparam, func, select, text
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.tables import SegmentRow, Tenant, table
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import context
from sourcekeep.ledger.log.stored_log import split_blob

MAX_EVENTS = 256
MAX_BYTES = 256 << 10
CORRECTION = struct.Struct(">HQH")  # the correcting position; the corrected segment and position
TAG_BYTES = 8
HASH_BYTES = 16
_IDS_CHECKED_AT_ONCE = 128
_PAGE = 500


@dataclass(slots=True)
class Segment:
    id: int
    tenant: str
    subject: bytes
    history: bytes
    name: bytes
    retention: str
    terms: str  # the fingerprint of the class and policy that set the deadlines
    also_about: bytes = b""  # keyed hashes of other subjects, joined
    shared: bool = False  # whether there are any, for the index
    label: bytes = b""  # the names, sealed under the source key
    memory_label: bytes = b""  # and under the memory key, for as long as orphans outlive it
    events: int = 0
    size: int = 0  # bytes of text
    tags: bytes = b""  # keyed hashes of the event ids, by position
    corrections: bytes = b""
    first_time: int = 0
    last_time: int = 0
    first_recorded: int = 0
    last_recorded: int = 0
    latest_claim: float = 0.0  # the latest time that an event gave, even one in the future
    source_deadline: int = 0
    memory_deadline: int = 0
    minimum: int = 0
    closed: bool = False
    source_kept: bool = True
    memory_kept: bool = True
    never_retained: bool = False  # it only counts events that were not stored
    doomed: bool = False  # all of it awaits a deferred erasure
    erased: int = 0
    restricted: int = 0  # events that await a deferred erasure
    lost: int = 0  # how many of the last events a restored backup lacked
    replaced: int = 0  # events that were lost or never retained, and have since been recorded in a later segment
    revision: int = 0  # of its keys; erasing single events raises it
    deletion: str = ""  # the id of the last erasure or sweep that touched it
    folded: bytes = b""  # the keyed hash that all spellings of its subject share; emptied with its last key
    others_folded: bytes = b""  # the same of the other subjects, joined
    withdrawn: int = 0  # events that their user deleted in the agent, and that await the erasure that was requested
    abandoned: int = 0  # events that were edited away, retried or rewound, as of the newest import
    changed: int = 0

    @property
    def everything(self) -> int:
        return (1 << self.events) - 1

    @property
    def kept(self) -> bool:
        return self.source_kept or self.memory_kept

    @property
    def awaits_erasure(self) -> bool:
        return self.doomed or bool(self.restricted)

    @property
    def stored(self) -> int:
        """The events that have a row and a key, readable or not."""
        return ((1 << self.events - self.lost) - 1) & ~self.erased if self.source_kept else 0

    def retained(self, now: float) -> int:
        """The events that may be used."""
        return self.stored & ~self.restricted if now < self.source_deadline else 0

    def retains(self, mask: int, now: float) -> bool:
        return not mask & ~self.retained(now)

    def still_as(self, read: "Segment", mask: int, now: float) -> bool:
        """Whether events that were read earlier are retained yet, and under the class that let a model see them."""
        return self.retains(mask, now) and self.retention == read.retention

    def deleted(self, now: float) -> int:
        """Events that were erased, or stored and then taken away. Those lost to a restore may be imported again."""
        if self.never_retained:
            return self.erased
        return self.erased | self.restricted if self.source_kept and now < self.source_deadline else self.everything

    def remembers(self, now: float) -> bool:
        return self.memory_kept and not self.doomed and now < self.memory_deadline

    def gone(self, now: float, among: int = -1) -> dict[str, int]:
        """How many events are not retained, by the first reason that befell them."""
        left = self.everything & among & ~self.retained(now) & ~self.replaced
        lost = self.everything & ~((1 << self.events - self.lost) - 1)
        rest, erased = ("never_retained", 0) if self.never_retained else ("expired", self.erased)
        counts = {}
        for reason, mask in (("erased", erased), ("restricted", self.restricted), ("lost", lost), (rest, left)):
            if left & mask:
                counts[reason] = (left & mask).bit_count()
                left &= ~mask
        return counts

    @property
    def source_key(self) -> KeyId:
        return KeyId(self.id, "source", self.revision)

    @property
    def memory_key(self) -> KeyId:
        return KeyId(self.id, "memory", self.revision)

    @property
    def identity(self) -> bytes:
        return context("label", self.id, self.tenant, self.subject, self.history, self.name)

    def subjects(self) -> list[bytes]:
        return [self.subject, *split_blob(self.also_about, HASH_BYTES)]

    def folded_others(self) -> list[bytes]:
        return split_blob(self.others_folded, HASH_BYTES)

    def tag_list(self) -> list[bytes]:
        return split_blob(self.tags, TAG_BYTES)

    def positions_of(self, tag: bytes) -> int:
        return mask_of(position for position, each in enumerate(self.tag_list()) if each == tag)


_COLUMNS = row_macs.columns(SegmentRow)
_VALUES = attrgetter(*_COLUMNS)
_FIELDS = itemgetter(*(_COLUMNS.index(field.name) for field in fields(Segment)))
_MASK_PLACES = [_COLUMNS.index(name) for name in ("erased", "restricted", "replaced", "withdrawn", "abandoned")]
_SELECT = select(*(table(SegmentRow).c[name] for name in (*_COLUMNS, "mac"))).order_by(col(SegmentRow.id))
_BY_ID = _SELECT.where(col(SegmentRow.id).in_(bindparam("among", expanding=True)))
_BY_HISTORY = _SELECT.where(col(SegmentRow.history).in_(bindparam("among", expanding=True)))
_VERSIONS = select(col(SegmentRow.id), col(SegmentRow.changed)).where(
    col(SegmentRow.id).in_(bindparam("among", expanding=True))
)


def positions(mask: int) -> Iterator[int]:
    return (position for position in range(mask.bit_length()) if mask >> position & 1)


def joined(*hashes: Iterable[bytes]) -> bytes:
    """Several sets of keyed hashes, as a segment stores their union."""
    return b"".join(sorted(set[bytes]().union(*hashes)))


def mask_of(members: Iterable[int]) -> int:
    return sum(1 << position for position in set(members))


def new_ids(tx: Transaction) -> Iterator[int]:
    """Rising ids that no key has, though a write that failed may have left keys without rows.

    They follow real time, which moves past such keys. Only while the rows are ahead of it is the key store asked.
    """
    after_rows, now = queries.next_id(tx.db, SegmentRow), time.time_ns() // 1000
    if after_rows < now:
        yield from count(now)
    for ids in batching.batches(count(after_rows), _IDS_CHECKED_AT_ONCE):
        used = {key.segment for key in tx.ledger.keystore.ids(ids)}
        yield from (each for each in ids if each not in used)


def load(tx: Transaction, *where: Any) -> list[Segment]:
    return _read(tx, _SELECT.where(*where))


def pages(tx: Transaction) -> Iterator[dict[int, Segment]]:
    """Every segment of the ledger, without holding them all."""
    page = _read(tx, _SELECT.limit(_PAGE))
    while page:
        yield {segment.id: segment for segment in page}
        page = _read(tx, _SELECT.where(col(SegmentRow.id) > page[-1].id).limit(_PAGE))


class _SharedNames(dict[str, str]):
    """Most segments have the same few, so one copy of each will do."""

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, name)


def _read(tx: Transaction, query: Executable, **values: Any) -> list[Segment]:
    found = []
    for rows in tx.db.execute(query, values).partitions(_PAGE):
        for row in rows:
            if tx.checked and row[-1] != row_macs.mac(tx.ledger.keys.rows, SegmentRow, row[:-1]):
                raise guarded.Altered(tx, SegmentRow)
            found.append(Segment(*_FIELDS(row)))
    one = _SharedNames().__getitem__
    try:
        for each in found:  # masks are stored as hexadecimal text
            texts: tuple[Any, ...] = each.erased, each.restricted, each.replaced, each.withdrawn, each.abandoned
            each.erased, each.restricted, each.replaced = int(texts[0], 16), int(texts[1], 16), int(texts[2], 16)
            each.withdrawn, each.abandoned = int(texts[3], 16), int(texts[4], 16)
            each.tenant, each.retention, each.terms = one(each.tenant), one(each.retention), one(each.terms)
    except (TypeError, ValueError):
        raise guarded.Altered(tx, SegmentRow) from None
    return found


def by_id(tx: Transaction, ids: Iterable[int]) -> list[Segment]:
    return [segment for batch in batching.batches(ids) for segment in _read(tx, _BY_ID, among=batch)]


def of_histories(tx: Transaction, keys: Iterable[bytes]) -> dict[bytes, list[Segment]]:
    """A history that has none gives an empty list."""
    return by_history(each for batch in batching.batches(keys) for each in _read(tx, _BY_HISTORY, among=batch))


def in_scope(
    tx: Transaction, tenant: str, subject: bytes | None = None, name: bytes | None = None, retention: str | None = None
) -> list[Segment]:
    wanted = ((SegmentRow.subject, subject), (SegmentRow.name, name), (SegmentRow.retention, retention))
    return load(tx, SegmentRow.tenant == tenant, *(column == value for column, value in wanted if value))


def about(tx: Transaction, tenant: str, subject: bytes) -> list[Segment]:
    """The subject's own segments, and those of histories that are also about them."""
    shared = load(tx, SegmentRow.tenant == tenant, text("shared"), SegmentRow.subject != subject)
    return in_scope(tx, tenant, subject) + [segment for segment in shared if subject in segment.subjects()]


def by_history(found: Iterable[Segment]) -> dict[bytes, list[Segment]]:
    groups = defaultdict(list)
    for segment in found:
        groups[segment.history].append(segment)
    return groups


def corrected(found: Iterable[Segment]) -> dict[int, int]:
    """By segment, the events that a correction overrides. An erased correction overrides nothing."""
    masks: dict[int, int] = defaultdict(int)
    for segment in found:
        for position, target, target_position in CORRECTION.iter_unpack(segment.corrections):
            if not (segment.erased | segment.restricted) >> position & 1:
                masks[target] |= 1 << target_position
    return dict(masks)


def out_of_view(found: Collection[Segment]) -> dict[int, int]:
    """By segment, the events that no store is built from and no view shows. `found` must have whole histories."""
    masks = corrected(found)
    for segment in found:
        if hidden := segment.withdrawn | segment.abandoned:
            masks[segment.id] = masks.get(segment.id, 0) | hidden
    return masks


def save(tx: Transaction, changed: Iterable[Segment]) -> None:
    """As guarded.save(), but for many at once. It also keeps each tenant's sum of versions."""
    saved = {segment.id: segment for segment in changed}
    before = _stored_versions(tx, saved)
    guarded.require_latest(tx, SegmentRow, [each for each, version in before.items() if version != tx.version])

    rows, growth = [], Counter[str]()
    for segment in saved.values():
        growth[segment.tenant] += tx.version - before.get(segment.id, 0)
        segment.changed, segment.shared = tx.version, bool(segment.also_about)
        segment.latest_claim = float(segment.latest_claim)
        row = list(_VALUES(segment))
        for at in _MASK_PLACES:
            row[at] = f"{row[at]:x}"
        rows.append([*row, row_macs.mac(tx.ledger.keys.rows, SegmentRow, row)])
    queries.upsert_plain(tx.db, SegmentRow, (*_COLUMNS, "mac"), rows)

    for name, more in (+growth).items():
        tenant = tx.tenant(name)
        tenant.segment_versions += more
        guarded.save(tx, tenant)


def require_whole(tx: Transaction, tenant: str) -> None:
    """Raise if any of the tenant's segments was dropped, or put back to an earlier state.

    A version only rises and no segment is ever removed, so one sum shows that without a look at the journal's rows.
    """
    guarded.require_latest(tx, Tenant, [tenant])
    if _sum_of_versions(tx, tenant) != tx.tenant(tenant).segment_versions:
        raise guarded.Altered(tx, SegmentRow)


def tenants(tx: Transaction) -> list[str]:
    """Those that have any segment."""
    return list(tx.db.execute(select(col(SegmentRow.tenant)).distinct()).scalars())


def recount(tx: Transaction) -> None:
    """Set every tenant's sum of versions afresh. The caller has made sure that the segments are whole."""
    for name in tenants(tx):
        tenant = tx.tenant(name)
        tenant.segment_versions = _sum_of_versions(tx, name)
        guarded.save(tx, tenant)


def _sum_of_versions(tx: Transaction, tenant: str) -> int:
    query = select(func.sum(SegmentRow.changed)).where(col(SegmentRow.tenant) == tenant)
    return int(tx.db.execute(query).scalar() or 0)


def _stored_versions(tx: Transaction, saved: dict[int, Segment]) -> dict[int, int]:
    stored = (segment.id for segment in saved.values() if segment.changed)
    rows = (row for batch in batching.batches(stored) for row in tx.db.execute(_VERSIONS, {"among": batch}))
    return {row.id: row.changed for row in rows}
