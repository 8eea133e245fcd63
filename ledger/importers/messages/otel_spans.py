"""Find spans and log records in OTLP, Tempo, Jaeger and flat dumps, and give them one shape."""

import base64
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep.ledger.importers import json_leaves, unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, without
from sourcekeep.ledger.importers.json_values import Value, read_values

ENVELOPES = ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "instrumentationLibrarySpans")
ENVELOPES_OF_LOGS = ("resourceLogs", "resource_logs", "scopeLogs", "scope_logs", "logRecords", "log_records")
_LEVELS = (*ENVELOPES, *ENVELOPES_OF_LOGS, "batches", "data", "spans", "trace")
_SPAN_IDS = ("spanId", "span_id", "spanID")
_STARTS = (
    "startTimeUnixNano",
    "start_time_unix_nano",
    "start_time",
    "startTime",
    "timeUnixNano",
    "timestamp",
    "observedTimeUnixNano",
)
_BASE64_ID = re.compile(r"[\w+/]{11}=|[\w+/]{22}==", re.ASCII)
_TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")
_CONTENTS = ("attributes", "tags", "resource", "events", "logs", "links", "references", "body")
_MAX_DEPTH = 12


class SpanEvent(NamedTuple):
    """An event of a span, or the body of a log record."""

    name: str
    fields: JsonObject


@dataclass(frozen=True)
class Span:
    """A span or a log record. Its times are still as the file spells them."""

    trace: str
    id: str
    parent: str
    start: Json
    end: Json
    attributes: JsonObject  # with those of its resource
    events: list[SpanEvent]
    is_log: bool
    moved_trace: str = ""  # if it has no trace, the fields that seem to hold the id of one


@dataclass
class SpanMessages:
    """What a model was given and what it answered. A message with `parts` is Gemini's, and any other is OpenAI's."""

    inputs: list[JsonObject] = field(default_factory=list)
    outputs: list[JsonObject] = field(default_factory=list)
    cut: bool = False  # a length limit cut their JSON
    moved_reply: str | None = None  # the attribute that has the reply, if that is none that we know


def whole_members(text: str) -> list[Json]:
    """Return the members of a JSON array that stand before the place where a tracer's length limit cut it."""
    values = read_values(io.BytesIO(text.encode()), "")
    return [value.data for value in values if isinstance(value, Value)]


def find_spans(data: Json, resource: JsonObject | None = None, depth: int = 0) -> Iterator[Span]:
    """Yield the spans and log records in a value, however their exporter has wrapped them."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(data, list):
        for item in data:
            yield from find_spans(item, resource, depth + 1)
    elif isinstance(data, dict):
        declared = as_object(data.get("resource")).get("attributes")
        resource = (resource or {}) | _read_attributes(declared)
        if _is_span(data):
            yield _read_span(data, resource)
            return
        for level in _LEVELS:
            yield from find_spans(data.get(level), resource, depth + 1)


def _is_span(data: JsonObject) -> bool:
    if "body" in data and "timeUnixNano" in data:
        return True
    if "attributes" not in data and "tags" not in data:
        return "spanId" in data and "startTimeUnixNano" in data  # OTLP leaves out a list that is empty.
    if "startTimeUnixNano" in data:
        return True
    context = as_object(data.get("context"))
    return any(key in data or key in context for key in _SPAN_IDS)


def _read_span(data: JsonObject, resource: JsonObject) -> Span:
    ids = as_object(data.get("context")) | data
    attributes = resource | _read_attributes(first_of(data, "attributes", "tags"))
    logged_events = as_list(first_of(data, "events", "logs"))
    events = [_read_event(as_object(event)) for event in logged_events]
    is_log = "body" in data
    if is_log:
        name = first_of(data, "eventName", "event_name") or attributes.get("event.name")
        body = as_object(_unwrap(data["body"]))
        events.append(SpanEvent(str(name), body))
    trace = _hex_id(first_of(ids, "traceId", "trace_id", "traceID"))
    return Span(
        trace=trace,
        id=_hex_id(first_of(ids, *_SPAN_IDS)),
        parent=_hex_id(_parent_of(data)),
        start=_start_of(data),
        end=first_of(data, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"),
        attributes=attributes,
        events=events,
        is_log=is_log,
        moved_trace="" if trace else _fields_like_trace_id(data),
    )


def _fields_like_trace_id(data: JsonObject) -> str:
    found = json_leaves.leaves(without(data, *_CONTENTS))
    return unknown_fields.paths_of(leaf for leaf in found if _TRACE_ID.fullmatch(_hex_id(leaf.value)))


def _parent_of(data: JsonObject) -> Json:
    if parent := first_of(data, "parentSpanId", "parent_span_id", "parent_id"):
        return parent
    if references := as_list(data.get("references")):  # Jaeger's way
        return as_object(references[0]).get("spanID")
    return None


def _start_of(data: JsonObject) -> Json:
    for key in _STARTS:
        if data.get(key) not in (None, 0, "0"):
            return data[key]
    return None


def _read_event(event: JsonObject) -> SpanEvent:
    fields = _read_attributes(first_of(event, "attributes", "fields"))
    name = event.get("name") or fields.get("event")
    return SpanEvent(str(name), fields)


def _hex_id(value: Json) -> str:
    text = str(value or "")
    if _BASE64_ID.fullmatch(text):
        return base64.b64decode(text.replace("_", "/")).hex()
    return text.removeprefix("0x")


def _read_attributes(data: Json) -> JsonObject:
    """Return attributes as an object. OTLP and Jaeger write them as a list of keys and values."""
    if isinstance(data, dict):
        return data
    pairs = map(as_object, as_list(data))
    return {str(pair.get("key")): _unwrap(pair.get("value")) for pair in pairs}


def _unwrap(value: Json) -> Json:
    """Take a value out of the object that names its type in OTLP."""
    if value == {}:  # That is its null.
        return None
    if not isinstance(value, dict) or len(value) != 1:
        return value
    [(kind, inner)] = value.items()
    if not kind.endswith(("Value", "_value")):
        return value
    if kind.startswith("array"):
        items = as_list(as_object(inner).get("values"))
        return [_unwrap(item) for item in items]
    if kind.startswith("kvlist"):
        return _read_attributes(as_object(inner).get("values"))
    return inner
