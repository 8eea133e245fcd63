"""Read and write a Qdrant collection, on a server or in a local folder. A sink is written in mem0's layout."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from pathlib import Path
from typing import Any, Self

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from sourcekeep.ledger.base.batching import batches
from sourcekeep.plugins import Concern, Mode, OutsideItem, Place, PlaceError, Row, Target
from sourcekeep.repair.connectors import addresses, bm25, checks, mem0_leftovers, payloads

_OWN_PORT = 6333
_TIMEOUT_SECONDS = 30
_POINTS_PER_READ = 2000
_POINTS_PER_WRITE = 256
_DENSE = ""  # the name of the unnamed vector
_SPARSE = "bm25"
_NUMBER = re.compile(r"0|[1-9][0-9]{0,19}")


@contextmanager
def open_collection(place: Place, mode: Mode) -> Iterator[Target]:
    """Open the server or the folder, and find the collection. Only an adopted store may leave it unnamed."""
    with closing(_open_client(place, mode)) as client:
        name = place.collection
        if name is None or (mode == "read" and not client.collection_exists(name)):
            names = [collection.name for collection in client.get_collections().collections]
            name = checks.choose_collection(names, name)
        if mode == "purge" and not client.collection_exists(name):
            raise PlaceError("has no such collection", "put it back, or publish to it again")
        filters = uses_filters(place)
        memories = Points(client, name, filters=filters)
        entities = Points(client, name + mem0_leftovers.ENTITIES_SUFFIX, filters=filters)
        yield mem0_leftovers.with_leftovers(memories, entities, place, mode)


def uses_filters(place: Place) -> bool:
    """Tell whether to ask for points by filter. A folder is loaded whole, and is slower to filter than to list."""
    return place.path is None and hasattr(models, "MatchPrefix")  # An older client lacks it.


def _open_client(place: Place, mode: Mode) -> QdrantClient:
    if place.path is not None:
        return _open_folder(place.path, mode)
    implied_port = addresses.implied_port(place.address)
    if implied_port is None:
        return _connect(place, _OWN_PORT)

    # A URL with no port means its scheme's, as behind a proxy. But to mem0, and to release 0.1.0, it means Qdrant's.
    for port in (implied_port, _OWN_PORT):
        client = _connect(place, port)
        try:
            client.get_collections()
        except (ApiException, ValueError):  # The second is for a web page in place of JSON.
            client.close()
        else:
            return client
    problem = f"did not answer as Qdrant on port {implied_port} or {_OWN_PORT}"
    raise PlaceError(problem, "check that it is running, its key, and the port in its URL")


def _connect(place: Place, default_port: int) -> QdrantClient:
    return QdrantClient(
        url=place.address, port=default_port, api_key=place.api_key, timeout=_TIMEOUT_SECONDS, check_compatibility=False
    )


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


class Points:
    """An open collection, which need not exist until the first switch."""

    def __init__(self, client: QdrantClient, name: str, *, filters: bool):
        self._client = client
        self._filters = filters
        self.collection = name
        self._filter: models.Filter | None = None

    def narrowed(self, concern: Concern, field: str = payloads.MARKS_FIELD) -> Self:
        """Return a view without the points that are plainly of no concern, if filters are in use."""
        if not self._filters:
            return self
        view = copy(self)
        view._filter = _filter_for(concern, field)
        return view

    def all_ids(self) -> list[str]:
        """Return the id of every point."""
        return [str(point.id) for point in self._scroll(None, with_payload=False)]

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each point."""
        try:
            points = list(self._scroll(self._filter, with_payload=True))
        except UnexpectedResponse:
            if self._filter is None:
                raise
            # An older server does not know the filter, and one in strict mode refuses it.
            points = list(self._scroll(None, with_payload=True))
        for point in points:
            yield payloads.to_item(point.id, point.payload or {})

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the unnamed dense vectors of those of these points that have one."""
        points = self._client.retrieve(self.collection, _point_ids(ids), with_payload=False, with_vectors=True)
        vectors = {}
        for point in points:
            vector: Any = point.vector
            if isinstance(vector, dict):  # the point has named vectors too
                vector = vector.get(_DENSE)
            if vector:
                vectors[str(point.id)] = vector
        return vectors

    def remove(self, ids: Collection[str]) -> None:
        """Delete these points, and wait until Qdrant has applied that."""
        for batch in batches(ids):
            selector = models.PointIdsList(points=_point_ids(batch))
            self._client.delete(self.collection, selector, wait=True)

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Add the new points, and then remove the old ones.

        This is not atomic. Moving an alias would be, but mem0 cannot start on an alias.
        """
        self._ensure_collection(dimensions)
        self._upsert([row for row in rows if row.vector is not None], payloads.to_publish)
        self._add_missing_sparse_vectors([row.item.id for row in rows if row.vector is None])

        published_ids = {item.id for item in self.held() if item.marks}
        current_ids = {row.item.id for row in rows}
        self.remove(published_ids - current_ids)

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write each row as a point under its own id."""
        checks.require_ids(rows, _is_point_id, "UUIDs and whole numbers")
        checks.require_vectors(rows, dimensions)
        self._ensure_collection(dimensions)
        self._upsert(rows, payloads.to_put)

    def _scroll(self, only: models.Filter | None, *, with_payload: bool) -> Iterator[models.Record]:
        if not self._client.collection_exists(self.collection):
            return
        offset: Any = None
        while True:
            points, offset = self._client.scroll(
                self.collection, only, limit=_POINTS_PER_READ, offset=offset, with_payload=with_payload
            )
            yield from points
            if offset is None:
                return

    def _upsert(self, rows: Sequence[Row], payload_of: Callable[[OutsideItem], payloads.Payload]) -> None:
        with_sparse = self._takes_sparse_vectors()
        for batch in batches(rows, _POINTS_PER_WRITE):
            points = [_to_point(row, payload_of(row.item), with_sparse=with_sparse) for row in batch]
            self._client.upsert(self.collection, points, wait=True)

    def _add_missing_sparse_vectors(self, ids: Collection[str]) -> None:
        """Give a sparse vector to those of these points that lack one, as all do that release 0.1.0 published."""
        if not self._takes_sparse_vectors():
            return
        for batch in batches(ids, _POINTS_PER_READ):
            points = self._client.retrieve(self.collection, _point_ids(batch), with_vectors=[_SPARSE])
            additions = [
                models.PointVectors(id=point.id, vector={_SPARSE: _sparse_vector(point.payload or {})})
                for point in points
                if not point.vector
            ]
            if additions:
                self._client.update_vectors(self.collection, additions, wait=True)

    def _takes_sparse_vectors(self) -> bool:
        """Tell whether the collection has a place for them. One that an older mem0 made has none."""
        sparse = self._client.get_collection(self.collection).config.params.sparse_vectors
        return _SPARSE in (sparse or {})

    def _ensure_collection(self, dimensions: int) -> None:
        """Create the collection if it is missing, and refuse one that cannot hold our vectors."""
        if not self._client.collection_exists(self.collection):
            self._client.create_collection(
                self.collection,
                models.VectorParams(size=dimensions, distance=models.Distance.COSINE),
                sparse_vectors_config={_SPARSE: models.SparseVectorParams(modifier=models.Modifier.IDF)},
            )
        dense = self._client.get_collection(self.collection).config.params.vectors
        if not isinstance(dense, models.VectorParams) or dense.size != dimensions:
            problem = f"is not a collection of unnamed vectors of {dimensions} dimensions"
            raise PlaceError(problem, "name a new collection")


def _filter_for(concern: Concern, field: str) -> models.Filter:
    """Return a filter that leaves out only flat payloads whose `user_id` is the plain name of someone else."""
    user = payloads.USER_FIELD
    is_flat = [_is_empty(name) for name in (f"{user}[]", *payloads.NESTING_FIELDS)]
    is_blank = models.FieldCondition(key=user, match=models.MatchValue(value=""))
    may_be_theirs = [_begins(user, start) for start in (*concern.subjects, *payloads.WHITESPACE)]
    may_be_marked = [_begins(field, start) for start in (*concern.mark_prefixes, "[")]  # It may be JSON, as a text.

    of_no_concern = models.Filter(
        must=[_begins(user, ""), *is_flat], must_not=[is_blank, *may_be_theirs, *may_be_marked]
    )
    return models.Filter(must_not=[of_no_concern])


def _begins(key: str, prefix: str) -> models.FieldCondition:
    return models.FieldCondition(key=key, match=models.MatchPrefix(prefix=prefix))


def _is_empty(key: str) -> models.IsEmptyCondition:
    return models.IsEmptyCondition(is_empty=models.PayloadField(key=key))


def _to_point(row: Row, payload: payloads.Payload, *, with_sparse: bool) -> models.PointStruct:
    assert row.vector is not None
    vectors: dict[str, Any] = {_DENSE: list(row.vector)}
    if with_sparse:
        vectors[_SPARSE] = _sparse_vector(payload)
    return models.PointStruct(id=_point_id(row.item.id), vector=vectors, payload=payload)


def _sparse_vector(payload: payloads.Payload) -> models.SparseVector:
    """Return the vector of a payload's words. Like mem0, it prefers the lemmas, which a restored memory has."""
    text = payload.get(payloads.LEMMAS_FIELD) or payload.get(payloads.TEXT_FIELD, "")
    weights = bm25.weights_of(str(text))
    return models.SparseVector(indices=list(weights), values=list(weights.values()))


def _is_point_id(item_id: str) -> bool:
    return _is_number(item_id) or checks.is_uuid(item_id)


def _is_number(item_id: str) -> bool:
    return _NUMBER.fullmatch(item_id) is not None and int(item_id) < 2**64


def _point_id(item_id: str) -> int | str:
    """Return an id as Qdrant takes it: a UUID as text, and a number as a number."""
    if _is_number(item_id):
        return int(item_id)
    return item_id


def _point_ids(ids: Collection[str]) -> list[Any]:
    return [_point_id(item_id) for item_id in ids]
