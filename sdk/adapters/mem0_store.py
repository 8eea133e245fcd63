"""Read mem0's memories from its vector store, and link them to the events that they came from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sourcekeep.adapters.messages import Json, role_of
from sourcekeep.adapters.replay_options import Scope, as_plain_json

SCOPE_KEYS = ("user_id", "agent_id", "run_id")
HISTORY_FAMILY = "mem0"  # This begins the name of each of mem0's histories.
_FIRST_LISTING_SIZE = 1000
_HISTORY_NAME = re.compile(rf"{HISTORY_FAMILY}(?: agent=(?P<agent_id>.+?))?(?: run=(?P<run_id>.+))?", re.DOTALL)

# The fields of a payload that are no metadata: mem0 derives the first three from the text, and the rest are ours.
_DERIVED_FIELDS = ("data", "hash", "text_lemmatized", "source_ids", "source_histories", "sourcekeep")


class Source(NamedTuple):
    """An event that a memory came from. A captured event's id is unique, so it needs no history."""

    history: str | None
    event_id: str


class Place(NamedTuple):
    """Where the ledger keeps the events of one scope."""

    subject: str
    history: str


@dataclass(frozen=True)
class StoredMemory:
    """One of mem0's memories, as its vector store held it when it was read."""

    id: str
    payload: Json

    @property
    def text(self) -> str:
        """What the memory says."""
        text: str = self.payload.get("data", "")
        return text

    @property
    def scope(self) -> Scope:
        """The user, agent and run that it belongs to."""
        return scope_of(self.payload)

    @property
    def metadata(self) -> dict[str, Any]:
        """What it carries besides its text and its scope: the user's metadata, its speaker and its dates."""
        return own_metadata(self.payload)

    @property
    def role(self) -> str:
        """The role of its speaker. If mem0 does not say, a user's memory is the user's, and any other the agent's."""
        if speaker := self.payload.get("role") or self.payload.get("attributed_to"):
            return role_of(speaker)
        if "user_id" in self.scope:
            return "user"
        return "assistant"

    @property
    def sources(self) -> list[Source]:
        """The events that it cites. Their histories count only if there is one for each."""
        event_ids = source_ids_of(self.payload)
        histories = self.payload.get("source_histories") or []
        if len(histories) != len(event_ids):
            return [Source(None, event_id) for event_id in event_ids]
        pairs = zip(histories, event_ids, strict=True)
        return [Source(history or None, event_id) for history, event_id in pairs]


def get_memory(vector_store: Any, memory_id: str) -> StoredMemory | None:
    """Return the memory with this id, or None if there is none."""
    row = vector_store.get(vector_id=memory_id)
    if not row:
        return None
    return StoredMemory(memory_id, dict(row.payload))


def list_memories(vector_store: Any, scope: Scope) -> list[StoredMemory]:
    """Return all the memories in a scope. An empty scope takes in everything."""
    # mem0's stores have no paging, so ask for more until fewer come.
    limit = _FIRST_LISTING_SIZE
    while True:
        rows = vector_store.list(filters=scope or None, top_k=limit) or []
        if rows and isinstance(rows[0], list | tuple):  # Some stores wrap the rows in another list.
            rows = rows[0]
        if len(rows) < limit:
            return [StoredMemory(str(row.id), dict(row.payload)) for row in rows]
        limit *= 4


def set_sources(vector_store: Any, memory_id: str, sources: list[Source]) -> None:
    """Make a memory cite these events. mem0's own `update` would embed the text again and log a change."""
    memory = get_memory(vector_store, memory_id)
    if memory is None:
        return
    payload = dict(memory.payload)
    payload["source_ids"] = [source.event_id for source in sources]
    if "source_histories" in payload:
        payload["source_histories"] = [source.history or "" for source in sources]
    vector_store.update(vector_id=memory_id, vector=None, payload=payload)


def scope_of(fields: Mapping[str, Any]) -> Scope:
    """Return the scope that a call's arguments or a memory's payload name. Blank ids are left out."""
    scope = {}
    for key in SCOPE_KEYS:
        value = fields.get(key)
        if value is None:
            continue
        if name := str(value).strip():
            scope[key] = name
    return scope


def subject_of(scope: Scope) -> str:
    """Return the first id of a scope, which must not be empty."""
    return next(iter(scope.values()))


def place_of(scope: Scope) -> Place:
    """Return a scope's subject, and its history, such as `mem0 agent=helper run=7`."""
    words = [HISTORY_FAMILY]
    if "agent_id" in scope:
        words.append(f"agent={scope['agent_id']}")
    if "run_id" in scope:
        words.append(f"run={scope['run_id']}")
    return Place(subject_of(scope), " ".join(words))


def scope_at(place: Place) -> Scope | None:
    """Return the scope whose events are kept in this place, or None if the history is not one of mem0's.

    A subject that is also the first id in the history's name is taken to be that agent or run, and not a user.
    """
    match = _HISTORY_NAME.fullmatch(place.history)
    if match is None:
        return None
    scope = scope_of(match.groupdict())
    if scope and subject_of(scope) == place.subject:
        return scope
    return {"user_id": place.subject, **scope}


def own_metadata(fields: Json) -> dict[str, Any]:
    """Return a payload or an `add`'s metadata as JSON, without the scope and without what a rebuild derives anew."""
    left_out = (*SCOPE_KEYS, *_DERIVED_FIELDS)
    return {str(key): as_plain_json(value) for key, value in fields.items() if key not in left_out}


def source_ids_of(metadata: Json) -> list[str]:
    """Return `source_ids` as a list of text. A user may have set it to a single id."""
    source_ids = metadata.get("source_ids") or []
    if not isinstance(source_ids, list | tuple):
        return [str(source_ids)]
    return [str(source_id) for source_id in source_ids]
