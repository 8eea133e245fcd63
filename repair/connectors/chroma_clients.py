"""The two ways to reach Chroma: a server through its HTTP API, and a local folder through the library `chromadb`.

The library's own HTTP client is not used, because it waits for an answer without a timeout.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Protocol
from urllib.parse import quote

import httpx2

from sourcekeep.plugins import Concern, Mode, Place, PlaceError
from sourcekeep.repair.connectors import payloads, sqlite_files

Columns = Mapping[str, Any]  # lists of equal length, under the names ids, metadatas, documents and embeddings

_TIMEOUT_SECONDS = 30
_DATABASE_FILE = "chroma.sqlite3"
# Chroma's queue keeps each write, with its text, long after the record is deleted.
_BLANK_QUEUED_WRITES = """UPDATE embeddings_queue SET metadata = NULL WHERE topic LIKE '%' || :collection AND id NOT IN
    (SELECT embedding_id FROM embeddings JOIN segments ON segments.id = segment_id WHERE collection = :collection)"""
# The flat records whose `user_id` is the name of someone else, and whose `field` has nothing with one of the prefixes.
_OF_NO_CONCERN = """SELECT embedding_id FROM embeddings
    JOIN segments ON segments.id = segment_id AND collection = :collection
    JOIN embedding_metadata AS user ON user.id = embeddings.id AND user.key = :user
    WHERE trim(user.string_value, :whitespace) NOT IN (SELECT value FROM json_each(:names))
    AND embeddings.id NOT IN (SELECT id FROM embedding_metadata WHERE key IN (SELECT value FROM json_each(:opaque)))
    AND embeddings.id NOT IN (SELECT list.id FROM embedding_metadata_array AS list, json_each(:prefixes) AS prefix
        WHERE list.key = :field AND instr(list.string_value, prefix.value) = 1)"""
JSON_FIELD = "sourcekeep_json"  # holds, as one JSON text, the fields that Chroma's metadata cannot
_MERGE_SEARCH_INDEX = "INSERT INTO embedding_fulltext_search (embedding_fulltext_search) VALUES ('optimize')"


class Client(Protocol):
    """An open Chroma database. `name` is always that of a collection."""

    def names(self) -> list[str]:
        """Return the names of the collections."""

    def create(self, name: str) -> None:
        """Create a collection with Chroma's defaults, unless it exists."""

    def dimensions(self, name: str) -> int | None:
        """Return the size of a collection's vectors, or None if it has never held one."""

    def get(self, name: str, ids: Sequence[str] | None, include: Sequence[str]) -> Columns:
        """Return the ids of these records, or of all, and the other columns that `include` names."""

    def ids_of_no_concern(self, name: str, concern: Concern, field: str) -> set[str]:
        """Return the ids of any records that are sure to be of no concern. `field` is where the marks are."""

    def upsert(self, name: str, columns: Columns) -> None:
        """Write records. Their metadata is merged with what is there, and a field that is None is deleted."""

    def delete(self, name: str, ids: Sequence[str]) -> None:
        """Delete records."""

    def scrub(self, name: str) -> None:
        """Take the text of deleted records out of Chroma's files, if they can be reached."""

    def close(self) -> None:
        """Let go of the connection or the folder."""


def open_client(place: Place, mode: Mode) -> closing[Client]:
    """Open the folder or the server that the place names."""
    tenant = place.settings.get("chroma_tenant", "default_tenant")
    database = place.settings.get("chroma_database", "default_database")
    if place.path is None:
        return closing(Server(place, tenant, database))
    if mode == "publish":
        place.path.mkdir(mode=0o700, exist_ok=True)
    elif not (place.path / _DATABASE_FILE).exists():
        raise PlaceError("is not in its folder", "mount it, or publish to it again")
    return closing(Folder(place, tenant, database))


class Server:
    """A `Client` for a server that has version 2 of the API."""

    def __init__(self, place: Place, tenant: str, database: str):
        headers = {}
        if place.api_key:
            headers = {"X-Chroma-Token": place.api_key, "Authorization": f"Bearer {place.api_key}"}
        self._http = httpx2.Client(base_url=place.address, headers=headers, timeout=_TIMEOUT_SECONDS)
        self._root = f"/api/v2/tenants/{quote(tenant, safe='')}/databases/{quote(database, safe='')}/collections"

    def names(self) -> list[str]:
        return [collection["name"] for collection in self._request("GET", "")]

    def create(self, name: str) -> None:
        self._request("POST", "", {"name": name, "get_or_create": True})

    def dimensions(self, name: str) -> int | None:
        dimensions: int | None = self._describe(name).get("dimension")
        return dimensions

    def get(self, name: str, ids: Sequence[str] | None, include: Sequence[str]) -> Columns:
        return self._post(name, "get", {"ids": ids, "include": include})

    def ids_of_no_concern(self, name: str, concern: Concern, field: str) -> set[str]:
        """Return none. The API matches only whole texts, so it would miss a name that has a space after it."""
        return set()

    def upsert(self, name: str, columns: Columns) -> None:
        self._post(name, "upsert", columns)

    def delete(self, name: str, ids: Sequence[str]) -> None:
        self._post(name, "delete", {"ids": ids})

    def scrub(self, name: str) -> None:
        """Do nothing, since the API has no way to the server's files."""

    def close(self) -> None:
        self._http.close()

    def _describe(self, name: str) -> Mapping[str, Any]:
        description: Mapping[str, Any] = self._request("GET", f"/{quote(name)}")
        return description

    def _post(self, name: str, action: str, body: Mapping[str, Any]) -> Columns:
        collection_id = self._describe(name)["id"]
        reply: Columns = self._request("POST", f"/{collection_id}/{action}", body)
        return reply

    def _request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        response = self._http.request(method, self._root + path, json=body)
        if not response.is_success:  # The reply's text may quote a record.
            advice = "check the URL, the key and the collection's name, and that it is Chroma 1.0 or later"
            raise PlaceError(f"answered with the HTTP status {response.status_code}", advice)
        return response.json()


class Folder:
    """A `Client` for the folder of a local Chroma."""

    def __init__(self, place: Place, tenant: str, database: str):
        self._path = place.file
        self._tenant = tenant
        self._database = database
        self._client = self._open()

    def names(self) -> list[str]:
        return [collection.name for collection in self._client.list_collections()]

    def create(self, name: str) -> None:
        self._client.get_or_create_collection(name, embedding_function=None)

    def dimensions(self, name: str) -> int | None:
        dimensions: int | None = self._collection(name).get_model().dimension
        return dimensions

    def get(self, name: str, ids: Sequence[str] | None, include: Sequence[str]) -> Columns:
        columns: Columns = self._collection(name).get(ids=ids, include=include)
        return columns

    def upsert(self, name: str, columns: Columns) -> None:
        self._collection(name).upsert(**columns)

    def delete(self, name: str, ids: Sequence[str]) -> None:
        self._collection(name).delete(ids=ids)

    def scrub(self, name: str) -> None:
        collection_id = str(self._collection(name).id)
        with self._database_file(write=True) as db:
            db.execute(_BLANK_QUEUED_WRITES, {"collection": collection_id})
            db.execute(_MERGE_SEARCH_INDEX)
            sqlite_files.compact(db)

    def ids_of_no_concern(self, name: str, concern: Concern, field: str) -> set[str]:
        collection = self._collection(name)
        collection.count()  # This makes Chroma apply any writes that are still in its queue.
        values = {
            "collection": str(collection.id),
            "user": payloads.USER_FIELD,
            "whitespace": payloads.WHITESPACE,
            "names": json.dumps(["", *concern.subjects]),
            "opaque": json.dumps([field, JSON_FIELD, *payloads.NESTING_FIELDS]),  # As texts, these may hold JSON.
            "field": field,
            "prefixes": json.dumps(list(concern.mark_prefixes)),
        }
        with self._database_file(write=False) as db:
            if not sqlite_files.columns(db, "embedding_metadata_array"):
                return set()
            return {record_id for (record_id,) in db.execute(_OF_NO_CONCERN, values)}

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _database_file(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        # Chroma has its own copy of SQLite, and two copies in one process do not see each other's locks.
        self._client.close()
        try:
            with sqlite_files.open_file(self._path / _DATABASE_FILE, write=write) as db:
                yield db
        finally:
            self._client = self._open()

    def _open(self) -> Any:
        import chromadb

        settings = chromadb.Settings(anonymized_telemetry=False)
        return chromadb.PersistentClient(self._path, settings, tenant=self._tenant, database=self._database)

    def _collection(self, name: str) -> Any:
        # With its default embedding function, Chroma may download a model.
        return self._client.get_collection(name, embedding_function=None)
