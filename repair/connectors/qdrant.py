"""The connector for a Qdrant collection, on a server or in a local folder. A sink is written in mem0's layout."""

import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from qdrant_client import QdrantClient, models

from sourcekeep.ledger.base.batching import batches
from sourcekeep.plugins import Mode, OutsideItem, PlaceError, Row, Target
from sourcekeep.repair.connectors import payloads
from sourcekeep.repair.connectors.locations import Location

_TIMEOUT_SECONDS = 30
_POINTS_PER_READ = 2000
_POINTS_PER_WRITE = 256
_MEM0_INTERNAL_SUFFIXES = ("migrations", "_entities")  # of the collections that mem0 keeps beside the memories


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator[Target]:
    """Open the server or the folder, and find the collection. Only an adopted store may leave it unnamed."""
    with closing(_open_client(location, mode)) as client:
        name = str(location.collection)
        if mode == "read":
            name = _choose_collection(client, location.collection)
        if mode == "purge" and not client.collection_exists(name):
            raise PlaceError("has no such collection", "put it back, or publish to it again")
        yield Points(client, name)


def _open_client(location: Location, mode: Mode) -> QdrantClient:
    if location.path is not None:
        return _open_folder(location.path, mode)
    api_key = None
    if location.api_key_env:
        api_key = os.environ.get(location.api_key_env)
    return QdrantClient(url=location.address, api_key=api_key, timeout=_TIMEOUT_SECONDS, check_compatibility=False)


def _open_folder(path: Path, mode: Mode) -> QdrantClient:
    if mode == "publish":
        path.mkdir(mode=0o700, exist_ok=True)
    elif not (path / "meta.json").exists():
        raise PlaceError("is not in its folder", "mount it, or publish to it again")
    try:
        with warnings.catch_warnings(action="ignore"):  # the client warns of large local collections
            return QdrantClient(path=str(path))
    except RuntimeError:
        raise PlaceError("is open in another program", "stop that program, or run Qdrant as a server") from None


def _choose_collection(client: QdrantClient, name: str | None) -> str:
    """Return the collection that the user named or, failing that, the only one that can hold memories."""
    names = [collection.name for collection in client.get_collections().collections]
    candidates = [candidate for candidate in names if not candidate.endswith(_MEM0_INTERNAL_SUFFIXES)]
    if name is None and len(candidates) == 1:
        name = candidates[0]
    if name is None or not client.collection_exists(name):
        listing = ", ".join(names) or "none"
        raise PlaceError(f"has these collections: {listing}", "name one with --collection")
    return name


class Points:
    """An open collection, which need not exist until the first switch."""

    def __init__(self, client: QdrantClient, name: str):
        self._client = client
        self._name = name

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each point, reading a page at a time."""
        if not self._client.collection_exists(self._name):
            return
        offset: Any = None
        while True:
            points, offset = self._client.scroll(self._name, limit=_POINTS_PER_READ, offset=offset)
            for point in points:
                yield payloads.to_item(point.id, point.payload or {})
            if offset is None:
                return

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the unnamed dense vectors of those of these points that have one."""
        points = self._client.retrieve(self._name, _point_ids(ids), with_payload=False, with_vectors=True)
        vectors = {}
        for point in points:
            vector: Any = point.vector
            if isinstance(vector, dict):  # the point has named vectors too
                vector = vector.get("")
            if vector:
                vectors[str(point.id)] = vector
        return vectors

    def remove(self, ids: Collection[str]) -> None:
        """Delete these points, and wait until Qdrant has applied that."""
        for batch in batches(ids):
            selector = models.PointIdsList(points=_point_ids(batch))
            self._client.delete(self._name, selector, wait=True)

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Add the new points, and then remove the old ones.

        This is not atomic. Moving an alias would be, but mem0 cannot start on an alias.
        """
        self._ensure_collection(dimensions)
        new_rows = (row for row in rows if row.vector is not None)
        for batch in batches(new_rows, _POINTS_PER_WRITE):
            self._client.upsert(self._name, [_to_point(row) for row in batch], wait=True)

        published_ids = {item.id for item in self.held() if item.marks}
        current_ids = {row.item.id for row in rows}
        self.remove(published_ids - current_ids)

    def _ensure_collection(self, dimensions: int) -> None:
        """Create the collection if it is missing, and refuse one that cannot hold our vectors."""
        if not self._client.collection_exists(self._name):
            self._client.create_collection(
                self._name,
                models.VectorParams(size=dimensions, distance=models.Distance.COSINE),
                sparse_vectors_config={"bm25": models.SparseVectorParams(modifier=models.Modifier.IDF)},
            )
        dense = self._client.get_collection(self._name).config.params.vectors
        if not isinstance(dense, models.VectorParams) or dense.size != dimensions:
            problem = f"is not a collection of unnamed vectors of {dimensions} dimensions"
            raise PlaceError(problem, "name a new collection")


def _to_point(row: Row) -> models.PointStruct:
    assert row.vector is not None
    return models.PointStruct(id=row.item.id, vector=list(row.vector), payload=payloads.from_item(row.item))


def _point_ids(ids: Collection[str]) -> list[Any]:
    """Return ids as Qdrant takes them: a UUID as text, and a number as a number."""
    return [int(item_id) if item_id.isdigit() else item_id for item_id in ids]
