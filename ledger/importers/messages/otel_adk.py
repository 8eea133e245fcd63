"""Read the messages in the spans of Google's Agent Development Kit, which logs whole requests and responses."""

import re

from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, with_lower_keys, without
from sourcekeep.ledger.importers.json_values import parse_embedded
from sourcekeep.ledger.importers.messages import gemini_content
from sourcekeep.ledger.importers.messages.otel_spans import SpanMessages, whole_members

SESSION_KEY = "gcp.vertex.agent.session_id"
_REQUEST_KEY = "gcp.vertex.agent.llm_request"
_RESPONSE_KEY = "gcp.vertex.agent.llm_response"
_SENT_KEY = "gcp.vertex.agent.data"  # the contents with which a streaming session begins

_START_OF_CONTENTS = re.compile(r'"contents":\s*(?=\[)')


def messages_of(attributes: JsonObject) -> SpanMessages:
    """Return the Gemini contents of a model's call. A tool's span has none, and nor has one that logs no content."""
    messages = SpanMessages()
    request = parse_embedded(attributes.get(_REQUEST_KEY))
    response = parse_embedded(attributes.get(_RESPONSE_KEY))
    sent = parse_embedded(attributes.get(_SENT_KEY))
    messages.cut = any(isinstance(logged, str) and logged for logged in (request, response, sent))

    config = _field(request, "config")
    if instruction := gemini_content.text_of(_field(config, "systeminstruction")):
        messages.inputs.append({"role": "system", "content": instruction})
    messages.inputs += _with_parts(_contents_of(request) or as_list(sent), "user")
    messages.outputs += _with_parts([_field(response, "content")], "model")
    if messages.inputs and not messages.outputs and _holds_reply(without(attributes, _REQUEST_KEY, _SENT_KEY)):
        raise ValueError(f"it has a model's reply, but not as the content of '{_RESPONSE_KEY}'")
    return messages


def _holds_reply(attributes: JsonObject) -> bool:
    found = json_leaves.sentences(json_leaves.with_json_parsed(attributes))
    return any(holder.get("role") == "model" for leaf in found for holder in leaf.holders)


def _contents_of(request: Json) -> list[Json]:
    """Return a request's contents or, if a length limit cut its JSON, those that are whole."""
    if not isinstance(request, str):
        return as_list(_field(request, "contents", "content"))
    if start := _START_OF_CONTENTS.search(request):
        return whole_members(request[start.end() :])
    return []


def _with_parts(contents: list[Json], default_role: str) -> list[JsonObject]:
    """Return those contents that have any parts, each with a role."""
    filled = [content for content in contents if as_object(content).get("parts")]
    return [content | {"role": content.get("role") or default_role} for content in filled]


def _field(data: Json, *names: str) -> Json:
    """Return a field by its name in lower case and without underscores. The kit's languages spell them differently."""
    return first_of(with_lower_keys(gemini_content.fields_of(data)), *names)
