"""Read and write a Chroma collection. chroma_clients.py reaches the server or the folder.

A record's text is in one of two places. mem0 keeps it in the metadata's field `data`, and LangChain in the document.
"""

import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple, Self

from sourcekeep.ledger.base.batching import batches
from sourcekeep.plugins import Concern, Mode, OutsideItem, Place, PlaceError, Row, Target
from sourcekeep.repair.connectors import checks, chroma_clients, mem0_leftovers, payloads
from sourcekeep.repair.connectors.payloads import TEXT_FIELD, Payload

_RECORDS_PER_CALL = 250
_RESERVED_PREFIXES = ("#", "$", "chroma:")


class _Record(NamedTuple):
    """What Chroma keeps under an id, apart from the vector."""

    metadata: Payload
    document: str | None


@contextmanager
def open_collection(place: Place, mode: Mode) -> Iterator[Target]:
    """Open the server or the folder, and find the collection. Only an adopted store may leave it unnamed."""
    with chroma_clients.open_client(place, mode) as client:
        name = place.collection
        if name is None or mode == "read":
            name = checks.choose_collection(client.names(), name)
        if mode == "purge" and name not in client.names():
            raise PlaceError("has no such collection", "put it back, or publish to it again")
        memories = Records(client, name, place.settings.get("layout"))
        entities = Records(client, name + mem0_leftovers.ENTITIES_SUFFIX, "mem0")
        yield mem0_leftovers.with_leftovers(memories, entities, place, mode)


class Records:
    """An open collection, which need not exist until the first write. `layout` is the setting of that name."""

    def __init__(self, client: chroma_clients.Client, name: str, layout: str | None):
        self.collection = name
        self._client = client
        self._layout = layout
        self._left_out: set[str] = set()

    def narrowed(self, concern: Concern, field: str = payloads.MARKS_FIELD) -> Self:
        """Return a view without the records that are plainly of no concern, as far as the client can tell."""
        view = copy(self)
        if self.collection in self._client.names():
            view._left_out = self._client.ids_of_no_concern(self.collection, concern, field)
        return view

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each record."""
        if self.collection not in self._client.names():
            return
        # Pages by offset would skip a record whenever the agent deleted an earlier one meanwhile.
        ids = [record_id for record_id in self.all_ids() if record_id not in self._left_out]
        for batch in batches(ids, _RECORDS_PER_CALL):
            for record_id, record in self._read(batch).items():
                yield _to_item(record_id, record)

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the vectors of these records."""
        vectors: dict[str, Sequence[float]] = {}
        for batch in batches(ids, _RECORDS_PER_CALL):
            columns = self._client.get(self.collection, batch, ["embeddings"])
            for record_id, vector in zip(columns["ids"], columns["embeddings"], strict=True):
                vectors[record_id] = _as_floats(vector)
        return vectors

    def remove(self, ids: Collection[str]) -> None:
        """Delete these records and, in a local folder, the copies of their text."""
        for batch in batches(ids, _RECORDS_PER_CALL):
            self._client.delete(self.collection, batch)
        if ids:
            self._client.scrub(self.collection)

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Add the new records, and then remove the old ones. This is not atomic."""
        self._ensure_collection(dimensions)
        layout = self._layout or self._layout_in_use()
        new_rows = [row for row in rows if row.vector is not None]
        self._upsert(new_rows, lambda item: _record_to_publish(item, layout))

        published_ids = {item.id for item in self.held() if item.marks}
        current_ids = {row.item.id for row in rows}
        self.remove(published_ids - current_ids)

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write each row as a record under its own id."""
        checks.require_ids(rows, bool, "texts that are not empty")
        checks.require_vectors(rows, dimensions)
        self._ensure_collection(dimensions)
        self._upsert(rows, lambda item: _record_to_put(item, self._layout))

    def all_ids(self) -> list[str]:
        """Return the id of every record."""
        return list(self._client.get(self.collection, None, [])["ids"])

    def _read(self, ids: Sequence[str]) -> dict[str, _Record]:
        columns = self._client.get(self.collection, ids, ["metadatas", "documents"])
        records = zip(columns["ids"], columns["metadatas"], columns["documents"], strict=True)
        return {record_id: _Record(dict(metadata or {}), document) for record_id, metadata, document in records}

    def _layout_in_use(self) -> str:
        """Return "both" if the collection's first records have documents, and otherwise "mem0"."""
        first_ids = self.all_ids()[:_RECORDS_PER_CALL]
        if first_ids and any(record.document for record in self._read(first_ids).values()):
            return "both"
        return "mem0"

    def _ensure_collection(self, dimensions: int) -> None:
        self._client.create(self.collection)
        if self._client.dimensions(self.collection) not in (None, dimensions):
            raise PlaceError(f"is not a collection of vectors of {dimensions} dimensions", "name a new collection")

    def _upsert(self, rows: Sequence[Row], record_of: Callable[[OutsideItem], _Record]) -> None:
        rows_by_id = {row.item.id: row for row in rows}
        for ids in batches(rows_by_id, _RECORDS_PER_CALL):
            batch = [rows_by_id[record_id] for record_id in ids]
            wanted = {row.item.id: record_of(row.item) for row in batch}
            self._replace(batch, wanted, self._read(ids))

            # Chroma keeps the lists in a deleted collection's metadata, and gives them to the next records written.
            written = self._read(ids)
            if any(record.metadata.keys() - wanted[record_id].metadata.keys() for record_id, record in written.items()):
                self._replace(batch, wanted, written)

    def _replace(self, batch: list[Row], wanted: dict[str, _Record], old: dict[str, _Record]) -> None:
        records = [_replacing(old.get(row.item.id), wanted[row.item.id]) for row in batch]
        columns = {
            "ids": [row.item.id for row in batch],
            "embeddings": [_as_floats(row.vector) for row in batch if row.vector is not None],
            "metadatas": [record.metadata or None for record in records],
            "documents": [record.document for record in records],
        }
        self._client.upsert(self.collection, columns)


def _to_item(record_id: str, record: _Record) -> OutsideItem:
    payload = _decode(record.metadata)
    if not record.document or payload.get(TEXT_FIELD) == record.document or _is_mem0_text(payload):
        return payloads.to_item(record_id, payload)
    return payloads.to_item(record_id, payload, text=record.document)


def _is_mem0_text(payload: Payload) -> bool:
    """Tell whether mem0 wrote the field `data`. It leaves any document as it was when it updates a memory."""
    text = payload.get(TEXT_FIELD)
    return isinstance(text, str) and payload.get("hash") == payloads.hash_of(text)


def _record_to_publish(item: OutsideItem, layout: str) -> _Record:
    payload = payloads.to_publish(item)
    if layout == "mem0":
        return _Record(_encode(payload), None)
    if layout == "langchain":
        del payload[TEXT_FIELD]
    return _Record(_encode(payload), item.text)


def _record_to_put(item: OutsideItem, layout: str | None) -> _Record:
    """Without a layout, a memory of mem0's is written as mem0 has it, and any other so that both frameworks read it."""
    is_from_mem0 = item.metadata.get("hash") == payloads.hash_of(item.text)
    if layout == "mem0" or (layout is None and is_from_mem0):
        return _Record(_encode(payloads.to_put(item)), None)
    if layout == "langchain" or TEXT_FIELD in item.metadata:
        return _Record(_encode(payloads.completed_metadata(item)), item.text)
    return _Record(_encode(payloads.to_put(item)), item.text)


def _replacing(old: _Record | None, new: _Record) -> _Record:
    """Return what to send so that nothing of the old record is left, since Chroma merges the two."""
    if old is None:
        return new
    metadata = dict.fromkeys(old.metadata) | new.metadata
    if old.document and new.document is None:
        return _Record(metadata, "")
    return _Record(metadata, new.document)


def _encode(payload: Payload) -> Payload:
    metadata = {}
    others = {}
    for name, value in payload.items():
        is_free_name = bool(name) and not name.startswith(_RESERVED_PREFIXES)
        if is_free_name and (_is_scalar(value) or _is_plain_list(value)):
            metadata[name] = value
        else:
            others[name] = value
    if others:
        metadata[chroma_clients.JSON_FIELD] = json.dumps(others)
    return metadata


def _decode(metadata: Payload) -> Payload:
    payload = dict(metadata)
    others = payloads.decode_if_json(payload.get(chroma_clients.JSON_FIELD))
    if not isinstance(others, dict):
        return payload
    del payload[chroma_clients.JSON_FIELD]
    return others | payload


def _is_scalar(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 2**63
    return isinstance(value, str)


def _is_plain_list(value: object) -> bool:
    """Tell whether it is a list that Chroma takes: one that has scalars, all of one type."""
    if not isinstance(value, list):
        return False
    types = {type(inner) for inner in value}
    return len(types) == 1 and all(map(_is_scalar, value))


def _as_floats(vector: Sequence[float]) -> list[float]:
    return [float(number) for number in vector]
