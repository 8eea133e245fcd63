"""Load and save segments.

Segments are guarded rows, but too many to load through guarded.py's row objects. So this module applies the same two
rules to plain tuples. version_sums.py shows that none is missing.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any

from sqlalchemy import Executable, bindparam, select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.tables import SegmentRow, Tenant, table
from sourcekeep.ledger.histories import version_sums
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.version_sums import Counted

MAX_EVENTS = 256  # in one segment
MAX_BYTES = 256 << 10  # of text; a segment that has reached it takes no more events
_IDS_CHECKED_AT_ONCE = 128
_PAGE = 500

# A row holds the values of _COLUMNS, and then its keyed hash.
_COLUMNS = row_macs.columns(SegmentRow)
_COLUMNS_AND_MAC = (*_COLUMNS, "mac")
_MASK_INDEXES = [_COLUMNS.index(name) for name in ("erased", "restricted", "replaced", "withdrawn", "abandoned")]
_FIELD_INDEXES = [_COLUMNS.index(field.name) for field in fields(Segment)]
_values_in_column_order = attrgetter(*_COLUMNS)
_values_in_field_order = itemgetter(*_FIELD_INDEXES)

# Every append runs these, and building a statement takes longer than running it.
_AMONG: Any = bindparam("among", expanding=True)
_SELECT_UNORDERED = select(*table(SegmentRow).c[_COLUMNS_AND_MAC])
_SELECT_ALL = _SELECT_UNORDERED.order_by(col(SegmentRow.id))
_SELECT_BY_ID = _SELECT_ALL.where(col(SegmentRow.id).in_(_AMONG))
_SELECT_BY_HISTORY = _SELECT_ALL.where(col(SegmentRow.history).in_(_AMONG))
_SELECT_COUNTED = version_sums.SELECT_COUNTED.add_columns(col(SegmentRow.id)).where(col(SegmentRow.id).in_(_AMONG))


# Loading. Each of these raises guarded.Altered if a row is not authentic.


def load(tx: Transaction, *where: Any) -> list[Segment]:
    """Return the segments that meet all the conditions, oldest first."""
    # If the database did the sorting, it might walk the whole table in order and pass over a better index.
    return sorted(_read(tx, _SELECT_UNORDERED.where(*where)), key=attrgetter("id"))


def by_id(tx: Transaction, ids: Iterable[int]) -> list[Segment]:
    """Return the segments that have these ids, as far as they exist."""
    return _read_among(tx, _SELECT_BY_ID, ids)


def for_histories(tx: Transaction, histories: Iterable[bytes]) -> dict[bytes, list[Segment]]:
    """Return each history's segments, by its keyed hash. Looking up a history that has none gives an empty list."""
    return group_by_history(_read_among(tx, _SELECT_BY_HISTORY, histories))


def in_scope(
    tx: Transaction, tenant: str, subject: bytes | None = None, name: bytes | None = None, retention: str | None = None
) -> list[Segment]:
    """Return a tenant's segments, or only those of one subject, of one name of a history, or of one class."""
    conditions = [SegmentRow.tenant == tenant]
    if subject:
        conditions.append(SegmentRow.subject == subject)
    if name:
        conditions.append(SegmentRow.name == name)
    if retention:
        conditions.append(SegmentRow.retention == retention)
    return load(tx, *conditions)


def of_subjects(tx: Transaction, tenant: str, subjects: Iterable[bytes]) -> list[Segment]:
    """Return the segments of the subjects with these keyed hashes, oldest first."""
    theirs = []
    for batch in batching.batches(subjects):
        theirs += load(tx, SegmentRow.tenant == tenant, col(SegmentRow.subject).in_(batch))
    return sorted(theirs, key=attrgetter("id"))


def about_subject(tx: Transaction, tenant: str, subject: bytes) -> list[Segment]:
    """Return the subject's own segments, and then those of others' histories that are also about them."""
    return about_person(tx, tenant, {subject})


def about_person(tx: Transaction, tenant: str, subjects: Collection[bytes]) -> list[Segment]:
    """Do as about_subject does, for all of one person's subjects together."""
    person = set(subjects)
    shared_by_others = load_shared(tx, tenant, col(SegmentRow.subject).not_in(person))
    also_about = [segment for segment in shared_by_others if not person.isdisjoint(segment.subjects())]
    return of_subjects(tx, tenant, person) + also_about


def load_shared(tx: Transaction, tenant: str, *where: Any) -> list[Segment]:
    """Return those of a tenant's segments that are about more than one subject, and meet all the conditions."""
    return load(tx, SegmentRow.tenant == tenant, version_sums.IS_SHARED, *where)


def pages(tx: Transaction) -> Iterator[dict[int, Segment]]:
    """Yield every segment of the ledger by its id, a page at a time, so that they need not all fit in memory."""
    page = _read(tx, _SELECT_ALL.limit(_PAGE))
    while page:
        yield {segment.id: segment for segment in page}
        later = _SELECT_ALL.where(col(SegmentRow.id) > page[-1].id)
        page = _read(tx, later.limit(_PAGE))


def group_by_history(segments: Iterable[Segment]) -> dict[bytes, list[Segment]]:
    """Group segments by their history's keyed hash. Looking up any other history gives an empty list."""
    groups = defaultdict(list)
    for segment in segments:
        groups[segment.history].append(segment)
    return groups


def _read_among(tx: Transaction, query: Executable, values: Iterable[int | bytes]) -> list[Segment]:
    segments = []
    for batch in batching.batches(values):
        segments += _read(tx, query, among=batch)
    return segments


def _read(tx: Transaction, query: Executable, **parameters: Any) -> list[Segment]:
    segments = []
    for rows in tx.db.execute(query, parameters).partitions(_PAGE):
        for row in rows:
            if tx.checked and row[-1] != row_macs.mac(tx.ledger.keys.rows, SegmentRow, row[:-1]):
                raise guarded.Altered(tx, SegmentRow)
            segments.append(Segment(*_values_in_field_order(row)))
    try:
        _decode_columns(segments)
    except guarded.UNDECODABLE:
        raise guarded.Altered(tx, SegmentRow) from None
    return segments


def _decode_columns(segments: list[Any]) -> None:
    """Finish segments that hold their columns as stored, with each mask as hexadecimal text."""
    texts: dict[str, str] = {}  # Most segments have the same few, so one copy of each will do.
    for segment in segments:
        segment.erased = int(segment.erased, 16)
        segment.restricted = int(segment.restricted, 16)
        segment.replaced = int(segment.replaced, 16)
        segment.withdrawn = int(segment.withdrawn, 16)
        segment.abandoned = int(segment.abandoned, 16)
        segment.tenant = texts.setdefault(segment.tenant, segment.tenant)
        segment.retention = texts.setdefault(segment.retention, segment.retention)
        segment.terms = texts.setdefault(segment.terms, segment.terms)


# Saving


def new_ids(tx: Transaction) -> Iterator[int]:
    """Yield rising ids for new segments, without end. No key has any of them.

    A write that failed may have left keys without rows. The ids follow real time, which moves past such keys. Only
    while the rows are ahead of real time is the key store asked.
    """
    after_last_row = queries.next_id(tx.db, SegmentRow)
    microseconds = time.time_ns() // 1000
    if after_last_row < microseconds:
        yield from count(microseconds)
    else:
        for candidates in batching.batches(count(after_last_row), _IDS_CHECKED_AT_ONCE):
            used = {key_id.segment for key_id in tx.ledger.keystore.ids(candidates)}
            yield from (candidate for candidate in candidates if candidate not in used)


def save(tx: Transaction, segments: Iterable[Segment]) -> None:
    """Write segments that are new, or that were loaded and then changed. Their keys must be durable already.

    Raise guarded.Altered if a stored one is out of date.
    """
    distinct = {segment.id: segment for segment in segments}.values()
    before = _as_stored(tx, distinct)
    not_yet_checked = [segment_id for segment_id, stored in before.items() if stored.version != tx.version]
    guarded.require_latest(tx, SegmentRow, not_yet_checked)

    rows = []
    for segment in distinct:
        segment.changed = tx.version
        segment.shared = bool(segment.also_about)
        # The keyed hash must cover what the database gives back.
        segment.latest_claim = float(segment.latest_claim)
        segment.erased_at = float(segment.erased_at)
        rows.append(_encode_row(segment, tx.ledger.keys.rows))
    queries.upsert_plain(tx.db, SegmentRow, _COLUMNS_AND_MAC, rows)

    after = [Counted(segment.tenant, segment.subject, segment.shared, tx.version) for segment in distinct]
    version_sums.update(tx, before.values(), after)


def _as_stored(tx: Transaction, segments: Iterable[Segment]) -> dict[int, Counted]:
    """Return, by id, what the sums of versions have of each segment that is not new."""
    saved_ids = [segment.id for segment in segments if segment.changed]
    stored = {}
    for batch in batching.batches(saved_ids):
        for *counted, segment_id in tx.db.execute(_SELECT_COUNTED, {"among": batch}):
            stored[segment_id] = Counted(*counted)
    return stored


def _encode_row(segment: Segment, mac_key: bytes) -> list[Any]:
    row = list(_values_in_column_order(segment))
    for index in _MASK_INDEXES:
        row[index] = f"{row[index]:x}"
    row.append(row_macs.mac(mac_key, SegmentRow, row))
    return row


def list_tenants(tx: Transaction) -> list[str]:
    """Return the names of the tenants that have any segment."""
    query = select(col(Tenant.name)).where(col(Tenant.segment_versions) > 0)
    return list(tx.db.execute(query).scalars())
