"""Mend what the tracers of some frameworks log, so that their spans read like any other's."""

from sourcekeep.ledger.importers.fields import JsonObject, as_list, as_object, without
from sourcekeep.ledger.importers.json_values import parse_embedded

# The Vercel AI SDK logs one of these around the calls of a model, with the reply of the last.
_OUTER_OPERATIONS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_REPLY_TEXT = "ai.response.text"
_REPLY_OBJECT = "ai.response.object"
_REPLY_CALLS = "ai.response.toolCalls"


def mended(attributes: JsonObject) -> JsonObject:
    """Return a span's attributes with a reply in one piece, and without the scraps that it repeats of other spans."""
    if attributes.get("ai.operationId") in _OUTER_OPERATIONS:
        return without(attributes, _REPLY_TEXT)
    if _is_node_of_graph(attributes):
        return {key: value for key, value in attributes.items() if not key.startswith("llm.input_messages")}

    calls = as_list(parse_embedded(attributes.get(_REPLY_CALLS)))
    text = attributes.get(_REPLY_TEXT) or attributes.get(_REPLY_OBJECT)
    if calls:
        return attributes | {_REPLY_TEXT: {"content": text, "tool_calls": calls}}
    if text:  # A reply that spells JSON is still a text, and no list of messages.
        return attributes | {_REPLY_TEXT: {"content": text}}
    return attributes


def _is_node_of_graph(attributes: JsonObject) -> bool:
    """OpenInference gives each of LangGraph's nodes the first message of the state, however old that is."""
    if attributes.get("openinference.span.kind") not in ("CHAIN", "AGENT"):
        return False
    return "langgraph_node" in as_object(parse_embedded(attributes.get("metadata")))
