"""Read and write LangGraph's Store: the table `store` and, if it has a vector index, the table `store_vectors`."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

from sourcekeep.adapters import store_values
from sourcekeep.adapters.store_values import MARKS_FIELD
from sourcekeep.plugins import Concern, Mode, OutsideItem, Place, PlaceError, Row, Target
from sourcekeep.repair.connectors import checks, langgraph_items
from sourcekeep.repair.connectors.langgraph_databases import Database, SqlRow, open_database
from sourcekeep.repair.connectors.langgraph_items import Entry

_WHOLE_VALUE = "$"  # the field that LangGraph embeds unless it is told others
_STRAY_VECTOR = "langgraph-vector:"  # begins the id under which a purge is shown the vectors of a deleted entry
_MAX_QUERIES = 200  # With more namespaces and users of concern than this, one query for all entries is faster.
_AT_ADDRESS = "WHERE prefix = ? AND key = ?"
_UPSERT = """INSERT INTO store (prefix, key, value, created_at, updated_at, expires_at, ttl_minutes)
    VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (prefix, key) DO UPDATE
    SET value = excluded.value, created_at = excluded.created_at, updated_at = excluded.updated_at,
        expires_at = excluded.expires_at, ttl_minutes = excluded.ttl_minutes"""
_STRAY_VECTORS = """SELECT prefix, key, min(created_at) AS created_at, '{}' AS value FROM store_vectors AS vectors
    WHERE NOT EXISTS (SELECT 1 FROM store WHERE store.prefix = vectors.prefix AND store.key = vectors.key)
    GROUP BY prefix, key"""
_COMMONEST_FIELD = "SELECT field_name FROM store_vectors GROUP BY field_name ORDER BY count(*) DESC LIMIT 1"


class _Write(NamedTuple):
    entry: Entry
    vector: Sequence[float] | None


@contextmanager
def open_store(place: Place, mode: Mode) -> Iterator[Target]:
    """Open the database, and check that it holds a store unless one is to be published."""
    with open_database(place, mode) as db:
        columns = db.columns("store")
        is_yet_to_be_made = mode == "publish" and not columns
        if not is_yet_to_be_made and not {"prefix", "key", "value"}.issubset(columns):
            raise PlaceError("is a database without the table of LangGraph's Store")
        yield Entries(db, place, mode)


class Entries:
    """An open store, whose tables need not exist until the first write."""

    def __init__(self, db: Database, place: Place, mode: Mode):
        self._db = db
        self._mode = mode
        self._subject_at: int = place.settings.get("subject_at", -1)
        self._index_field: str | None = place.settings.get("index_field")
        self._concern: Concern | None = None

    def narrowed(self, concern: Concern) -> Self:
        """Return a view that reads only the entries of concern."""
        view = copy(self)
        view._concern = concern
        return view

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each entry. One that has expired is no longer memory, but a sink still holds its text."""
        now = datetime.now(UTC)
        for entry in self._entries():
            has_expired = entry.expires_at is not None and entry.expires_at <= now
            if self._mode != "read" or not has_expired:
                yield langgraph_items.to_item(entry, self._subject_at)
        if self._mode == "purge":
            for stray in self._stray_vectors():
                item = langgraph_items.to_item(stray, self._subject_at)
                yield replace(item, id=_STRAY_VECTOR + item.id, text="", metadata={})

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the vectors that were made from these items' texts, and not from other fields or a whole value."""
        if not self._has_vectors():
            return {}
        vectors: dict[str, Sequence[float]] = {}
        query = f"SELECT embedding FROM store_vectors {_AT_ADDRESS} AND field_name = ? AND embedding IS NOT NULL"
        for entry in self._entries():
            if entry.item_id not in ids:
                continue
            text_field = ".".join(store_values.text_path(entry.value))
            for row in self._db.run(query, [*entry.address, text_field]):
                vectors[entry.item_id] = self._db.decode_vector(row["embedding"])
        return vectors

    def remove(self, ids: Collection[str]) -> None:
        """Delete these entries and their vectors, in one transaction."""
        ids = set(ids)
        with self._db.transaction():
            entries = [entry for entry in self._entries() if entry.item_id in ids]
            strays = [stray for stray in self._stray_vectors() if _STRAY_VECTOR + stray.item_id in ids]
            self._delete(entries + strays)
        self._db.compact()

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Replace the published entries in one transaction. Of several rows for one key, the newest is written."""
        writes = [_Write(langgraph_items.to_publish(row.item), row.vector) for row in rows]
        writes.sort(key=lambda write: write.entry.updated_at or datetime.now(UTC))
        newest = {write.entry.address: write for write in writes}
        current_ids = {write.entry.item_id for write in newest.values()}

        self._ensure_tables(dimensions)
        with self._db.transaction():
            published = [entry for entry in self._entries() if entry.provenance.get(MARKS_FIELD)]
            self._delete([entry for entry in published if entry.item_id not in current_ids])
            present_ids = {entry.item_id for entry in published}
            needed = [
                write for write in newest.values() if write.vector is not None or write.entry.item_id not in present_ids
            ]
            self._write(needed)

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write each row under its own namespace and key, in one transaction."""
        if dimensions:
            checks.require_vectors(rows, dimensions)
        writes = [_Write(langgraph_items.to_put(row.item), row.vector) for row in rows]
        self._ensure_tables(dimensions)
        with self._db.transaction():
            self._write(writes)

    def _entries(self) -> list[Entry]:
        if not self._db.columns("store"):
            return []
        rows = self._rows_of(self._concern) if self._concern else self._all_rows()
        return [langgraph_items.from_row(row) for row in rows]

    def _all_rows(self) -> list[SqlRow]:
        return self._db.run("SELECT * FROM store ORDER BY prefix, key")

    def _rows_of(self, concern: Concern) -> list[SqlRow]:
        """Ask which namespaces and users there are, and then only for the rows that may be of concern."""
        user = self._db.user_as_json
        owners = self._db.run(f"SELECT DISTINCT prefix, {user} AS user_id FROM store")
        wanted = [owner for owner in owners if self._may_be_of(concern, owner["prefix"], json.loads(owner["user_id"]))]
        if len(wanted) > _MAX_QUERIES:
            return self._all_rows()

        rows = []
        for owner in wanted:
            query = f"SELECT * FROM store WHERE prefix = ? AND {user} = ?"
            rows += self._db.run(query, [owner["prefix"], owner["user_id"]])
        if concern.mark_prefixes:
            patterns = [f'%"{prefix}%' for prefix in concern.mark_prefixes]
            has_mark = " OR ".join(["CAST(value AS TEXT) LIKE ?"] * len(patterns))
            rows += self._db.run(f"SELECT * FROM store WHERE {has_mark}", patterns)

        by_address = {(row["prefix"], row["key"]): row for row in rows}
        return list(by_address.values())

    def _may_be_of(self, concern: Concern, prefix: str, user_id: object) -> bool:
        if isinstance(user_id, float):  # SQLite gives a very large whole number as one.
            return True
        subject = store_values.subject_of(prefix.split("."), {"user_id": user_id}, self._subject_at)
        return subject is None or subject in concern.subjects

    def _has_vectors(self) -> bool:
        return bool(self._db.columns("store_vectors"))

    def _stray_vectors(self) -> list[Entry]:
        """Return an empty entry for each that is gone but left vectors, as all do that SqliteStore deletes."""
        if not self._has_vectors():
            return []
        return [langgraph_items.from_row(row) for row in self._db.run(_STRAY_VECTORS)]

    def _ensure_tables(self, dimensions: int) -> None:
        """Create what is missing, and refuse an index that cannot hold our vectors."""
        lacks_index = dimensions and not self._has_vectors()
        if lacks_index or "ttl_minutes" not in self._db.columns("store"):
            self._db.set_up(dimensions)
        if dimensions and self._db.dimensions() not in (None, dimensions):
            raise PlaceError(f"has an index whose vectors are not of {dimensions} dimensions", "name a new database")
        if dimensions and self._index_field is None:
            self._index_field = self._field_in_use()

    def _field_in_use(self) -> str:
        """Return the field under which the agent keeps its vectors, so that its next update replaces ours."""
        rows = self._db.run(_COMMONEST_FIELD)
        if not rows:
            return _WHOLE_VALUE
        return str(rows[0]["field_name"])

    def _delete(self, entries: Sequence[Entry]) -> None:
        has_vectors = self._has_vectors()
        for entry in entries:
            if has_vectors:
                self._db.run(f"DELETE FROM store_vectors {_AT_ADDRESS}", entry.address)
            self._db.run(f"DELETE FROM store {_AT_ADDRESS}", entry.address)

    def _write(self, writes: Sequence[_Write]) -> None:
        if self._has_vectors():
            self._delete_outdated_vectors(writes)
        for entry, _ in writes:
            times = [entry.created_at, entry.updated_at, entry.expires_at]
            stored_times = [time and self._db.encode_time(time) for time in times]
            value = self._db.encode_value(entry.value)
            self._db.run(_UPSERT, [*entry.address, value, *stored_times, entry.ttl_minutes])

        vectors = {entry.address: vector for entry, vector in writes if vector is not None}
        if not vectors:
            return
        insert = "INSERT INTO store_vectors (prefix, key, field_name, embedding) VALUES (?, ?, ?, ?)"
        for address, vector in vectors.items():
            self._db.run(insert, [*address, self._index_field, self._db.encode_vector(vector)])

    def _delete_outdated_vectors(self, writes: Sequence[_Write]) -> None:
        """Delete the vectors that these writes replace, and those of a text that they change."""
        old_texts = {entry.address: store_values.text_of(entry.value) for entry in self._entries()}
        for entry, vector in writes:
            if vector is not None or old_texts.get(entry.address) != store_values.text_of(entry.value):
                self._db.run(f"DELETE FROM store_vectors {_AT_ADDRESS}", entry.address)
