"""Decode what LangGraph has saved into plain data, and find the messages in it.

A saved object names its module and its class. LangGraph imports those. Here they are only ever compared as text, and
nothing is unpickled.
"""

import base64
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson
import ormsgpack

from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, name_of
from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES
from sourcekeep.ledger.importers.json_values import Value, parse_embedded, parse_value

# LangGraph's extension types in MessagePack. Those of an object hold its module, its class and its fields.
_OBJECTS = range(6)
_SNAPSHOT = 7

_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool", "function")
_TYPES = (*_ROLES, "chat", "remove")


@dataclass(frozen=True)
class Snapshot:
    """The whole of a DeltaChannel, whose messages are otherwise only in the nodes' writes."""

    value: Any


@dataclass(frozen=True)
class SavedMessage:
    """A message, with those attributes of LangChain's own class that capture reads."""

    id: str | None
    type: str
    role: str | None
    name: str | None
    content: Json
    tool_calls: list[Json]
    additional_kwargs: JsonObject
    saved: Json  # as the database has it


def decode(encoding: str | None, blob: Any) -> Any:
    """Return a saved value as plain data. Raises ValueError if it is in an encoding that is not read, or damaged."""
    if blob is None or encoding in ("null", "empty"):
        return None
    if isinstance(blob, dict):  # PostgreSQL has parsed it.
        return blob
    data = blob.encode() if isinstance(blob, str) else bytes(blob)
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"a checkpoint of it is over {MAX_VALUE_BYTES >> 20} MiB")
    if encoding == "msgpack":
        try:
            return _unpack(data)
        except ValueError:
            raise ValueError("a checkpoint of it is not valid MessagePack") from None
    if encoding in ("json", None):
        parsed = parse_value(data, "")
        if not isinstance(parsed, Value):
            raise ValueError("a checkpoint of it is not valid JSON")
        return parsed.data
    if encoding == "pickle":
        raise ValueError("a checkpoint of it is pickled, and unpickling would run code from the database")
    raise ValueError("a checkpoint of it is encrypted, or was written by a serialiser of the agent's own")


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_unpack_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _unpack_extension(code: int, data: bytes) -> Any:
    if code == _SNAPSHOT:
        return Snapshot(_unpack(data))
    if code not in _OBJECTS:
        return data
    module, name, fields, *_ = _unpack(data)
    if (module, name) == ("uuid", "UUID"):
        return str(uuid.UUID(fields))
    return fields


def to_original(data: Any) -> bytes:
    """Return decoded data as JSON, with its bytes in base64."""
    return bytes(memoryview(orjson.dumps(data, default=_as_text, option=orjson.OPT_NON_STR_KEYS)))


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    raise TypeError


def find_messages(value: Any) -> Iterator[SavedMessage | None]:
    """Yield the messages in a channel's value or in a write, and None for each text there that is no message."""
    if isinstance(value, Snapshot):
        yield from find_messages(value.value)
    elif message := _as_message(value):
        yield message
    elif isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        found = [message for part in parts for message in find_messages(part)]
        if isinstance(value, dict) and any(found):  # The texts beside its messages are the labels of a wrapper.
            found = list(filter(None, found))
        yield from found
    elif isinstance(value, str | bytes) and value:
        yield None


def _as_message(value: Any) -> SavedMessage | None:
    """Read a LangChain message, or one of the shorthands for it: `(role, text)` and OpenAI's form."""
    fields = as_object(value)
    stated = first_of(fields, "type", "role")
    if isinstance(value, list) and len(value) == 2 and value[0] in _ROLES:
        stated = value[0]
        fields = {"content": value[1]}
    elif stated == "constructor":  # This is how LangGraph.js and the early releases save an object.
        stated = as_list(fields.get("id"))[-1]
        fields = as_object(fields.get("kwargs"))
    elif fields.get("role") in _ROLES:
        stated = fields["role"]

    kind = str(stated).lower().removesuffix("chunk").removesuffix("message")
    if kind not in _TYPES or ("content" not in fields and kind != "remove"):
        return None
    return SavedMessage(
        id=name_of(fields.get("id"), "id"),
        type="human" if kind == "user" else kind,
        role=fields.get("role") if kind == "chat" else None,
        name=name_of(fields.get("name"), "name"),
        content=fields.get("content"),
        tool_calls=[_parsed_call(call) for call in as_list(fields.get("tool_calls"))],
        additional_kwargs=as_object(fields.get("additional_kwargs")),
        saved=value,
    )


def _parsed_call(call: JsonObject) -> JsonObject:
    """Return a call as LangChain holds it, even if it was written in OpenAI's form."""
    if function := as_object(call.get("function")):
        return {"name": function.get("name"), "args": parse_embedded(function.get("arguments"))}
    return call
