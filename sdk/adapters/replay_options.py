"""What the adapters record beside an event's text, so that a pipeline can do again what the agent did.

It lies in the event's original record, under FIELD, and reaches a pipeline as the `options` of the event's batch.
"""

from collections.abc import Mapping
from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Any, NotRequired

from typing_extensions import TypedDict  # On Python 3.11, pydantic can check no other.

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FIELD = "replay"

Scope = dict[str, str]  # those of mem0's `user_id`, `agent_id` and `run_id` that are set, in that order


class Added(TypedDict):
    """The event is a message that was given to mem0's `add`."""

    add: str  # an id that all the events of that call share
    scope: Scope
    metadata: dict[str, Any]
    infer: bool
    prompt: NotRequired[str]
    memory_type: NotRequired[str]


class Remembered(TypedDict):
    """The event is one of mem0's memories, word for word. It was updated, or its source was corrected."""

    memory: str  # its id in mem0
    scope: Scope
    metadata: dict[str, Any]  # with its dates


class StoreItem(TypedDict):
    """An item of a LangGraph Store, with its dates in ISO 8601."""

    namespace: list[str]
    key: str
    value: dict[str, Any]
    created_at: str
    updated_at: str


class Put(TypedDict):
    """The event is the text of a value that was put in a LangGraph Store."""

    put: StoreItem


class RemovedItem(TypedDict):
    """Where an item of a LangGraph Store was, and since when if the store still had it."""

    namespace: list[str]
    key: str
    created_at: str | None


class Removed(TypedDict):
    """The event has no text. It says that a value of a LangGraph Store was overwritten or deleted."""

    removed: RemovedItem


ReplayOptions = Added | Remembered | Put | Removed


class _Record(TypedDict):
    replay: ReplayOptions


def in_record(original: bytes) -> ReplayOptions | None:
    """Return the options in an event's original record. Anything else in that field, as a file may have, is ignored."""
    if FIELD.encode() not in original:
        return None
    try:
        return _record_reader().validate_json(original)["replay"]
    except ValueError:
        return None


def metadata_in_record(original: bytes) -> dict[str, Any]:
    """Return the metadata of the `add` or the memory that an event was captured from. Any other event has none."""
    options: Mapping[str, Any] = in_record(original) or {}
    metadata: dict[str, Any] = options.get("metadata", {})
    return metadata


@cache
def _record_reader() -> "TypeAdapter[_Record]":
    from pydantic import TypeAdapter  # An agent only writes options, and need not wait for this import.

    return TypeAdapter(_Record)


def as_plain_json(value: object) -> Any:
    """Return a copy of a value in JSON's own types. Anything else becomes text, so that its event is not lost."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): as_plain_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_plain_json(member) for member in value]
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "model_dump"):
        return as_plain_json(value.model_dump())
    return str(value)
