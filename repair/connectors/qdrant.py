"""A Qdrant collection, on a server or in a local folder, in the layout that mem0 reads."""

import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from qdrant_client import QdrantClient, models

from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.repair.connectors import payloads
from sourcekeep.repair.connectors.locations import Failure, Location, Mode
from sourcekeep.repair.connectors.protocol import Row


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator["Points"]:
    with closing(_client(location, mode)) as client:
        if mode == "purge" and not client.collection_exists(str(location.collection)):
            raise Failure("has no such collection", "put it back, or publish to it again")
        yield Points(client, _collection(client, location) if mode == "read" else str(location.collection))


def _client(location: Location, mode: Mode) -> QdrantClient:
    if location.path is None:
        key = os.environ.get(location.api_key_env or "")
        return QdrantClient(url=location.address, api_key=key, timeout=30, check_compatibility=False)
    if mode == "publish":
        location.path.mkdir(mode=0o700, exist_ok=True)
    elif not (location.path / "meta.json").exists():
        raise Failure("is not in its folder", "mount it, or publish to it again")
    try:
        with warnings.catch_warnings(action="ignore"):  # of large local collections
            return QdrantClient(path=str(location.path))
    except RuntimeError:
        raise Failure("is open in another program", "stop that program, or run Qdrant as a server") from None


def _collection(client: QdrantClient, location: Location) -> str:
    """mem0 keeps collections of its own beside the memories."""
    names = [each.name for each in client.get_collections().collections]
    likely = [name for name in names if not name.endswith(("migrations", "_entities"))]
    chosen = location.collection or (likely[0] if len(likely) == 1 else None)
    if chosen is None or not client.collection_exists(chosen):
        raise Failure(f"has these collections: {', '.join(names) or 'none'}", "name one with --collection")
    return chosen


class Points:
    def __init__(self, client: QdrantClient, name: str):
        self._client, self._name = client, name

    def held(self) -> Iterator[Held]:
        offset: Any = None
        more = self._client.collection_exists(self._name)
        while more:
            points, offset = self._client.scroll(self._name, limit=2000, offset=offset)
            yield from (payloads.read(point.id, point.payload or {}) for point in points)
            more = offset is not None

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        points = self._client.retrieve(self._name, _point_ids(ids), with_payload=False, with_vectors=True)
        dense: dict[str, Any] = {
            str(p.id): p.vector.get("") if isinstance(p.vector, dict) else p.vector for p in points
        }
        return {item_id: vector for item_id, vector in dense.items() if vector}

    def remove(self, ids: Collection[str]) -> None:
        for batch in batches(ids):
            self._client.delete(self._name, models.PointIdsList(points=_point_ids(batch)), wait=True)

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """mem0 cannot start on an alias, so this adds the new points and then removes the old."""
        self._prepare(dimensions)
        for batch in batches((row for row in rows if row.vector is not None), 256):
            points = [
                models.PointStruct(id=row.item.id, vector=list(row.vector or ()), payload=payloads.payload(row.item))
                for row in batch
            ]
            self._client.upsert(self._name, points, wait=True)
        self.remove({item.id for item in self.held() if item.marks} - {row.item.id for row in rows})

    def _prepare(self, dimensions: int) -> None:
        if not self._client.collection_exists(self._name):
            self._client.create_collection(
                self._name,
                models.VectorParams(size=dimensions, distance=models.Distance.COSINE),
                sparse_vectors_config={"bm25": models.SparseVectorParams(modifier=models.Modifier.IDF)},
            )
        dense = self._client.get_collection(self._name).config.params.vectors
        if not isinstance(dense, models.VectorParams) or dense.size != dimensions:
            raise Failure(f"is not a collection of unnamed vectors of {dimensions} dimensions", "name a new collection")


def _point_ids(ids: Collection[str]) -> list[Any]:
    return [int(each) if each.isdigit() else each for each in ids]
