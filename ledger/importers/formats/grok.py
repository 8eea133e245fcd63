"""Grok's account download, whose chats are in prod-grok-backend.json."""

import re
from contextlib import suppress
from dataclasses import replace

from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    as_list,
    as_object,
    first_of,
    known_role,
    name_of,
    time_of,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import objects_in
from sourcekeep.ledger.importers.messages.trees import ChatApp, Node, Tree

_ID_KEYS = ("_id", "response_id")
_NOT_LINKS = ("message", "query", "sender", "conversation_id", "create_time")
_CARD = re.compile(r"<grok:render\b[^<>]*>(?:\s*<argument\b[^<>]*>[^<>]*</argument>)*+\s*</grok:render>")


def recognises(data: Json) -> bool:
    """Return whether a value is one of Grok's chats, or holds one."""
    return any(map(_is_chat, objects_in(data, "conversations")))


def _is_chat(chat: JsonObject) -> bool:
    if not isinstance(chat.get("conversation"), dict):
        return False
    responses = [as_object(_unwrap(item)) for item in as_list(chat.get("responses"))]
    return any("sender" in response and "message" in response for response in responses)


def _unwrap(item: Json) -> Json:
    return as_object(item).get("response", item)


def _tree_of(chat: JsonObject) -> Tree:
    if "responses" not in chat or not isinstance(chat["responses"], list | None):
        raise ValueError("it is not a conversation with a list of 'responses'")
    details = as_object(chat.get("conversation"))
    return Tree(
        name=name_of(first_of(details, "id", "conversation_id"), "id"),
        nodes=_list_nodes(as_list(chat["responses"])),
        details=details,
        began=_plain_time(details.get("create_time")),
        leaf=name_of(details.get("leaf_response_id"), "leaf_response_id"),
    )


def _list_nodes(items: list[Json]) -> list[Node]:
    """Return the responses. Early ones name no parent, and each of those follows the one that was written before it."""
    nodes = [_to_node(number, _unwrap(item)) for number, item in enumerate(items, 1)]
    ids = {node.id for node in nodes}
    if len(nodes) > 1 and not any(node.parent in ids for node in nodes):
        responses = [as_object(node.message) for node in nodes]
        unknown_fields.require_no_other_links(responses, *_NOT_LINKS, id_keys=_ID_KEYS, parent_key="parent_response_id")

    names_parents = False
    previous = None
    for place in _in_order_of_time(nodes):
        node = nodes[place]
        is_edited_opening = names_parents and str(as_object(node.message).get("sender")).lower() == "human"
        if node.parent:
            names_parents = True
        elif not is_edited_opening:
            nodes[place] = replace(node, parent=previous)
        previous = node.id
    return nodes


def _to_node(number: int, message: Json) -> Node:
    fields = as_object(message)
    response_id = name_of(first_of(fields, *_ID_KEYS), "_id") or str(number)
    parent = name_of(fields.get("parent_response_id"), "parent_response_id")
    return Node(response_id, parent, _plain_time(fields.get("create_time")), message)


def _in_order_of_time(nodes: list[Node]) -> list[int]:
    """Return the places of some nodes from the oldest on, or as they are listed if any has no time that is clear."""
    places = list(range(len(nodes)))
    with suppress(ValueError):
        times = [time_of(node.time) for node in nodes]
        if None not in times:
            places.sort(key=lambda place: times[place] or 0)
    return places


def _plain_time(time: Json) -> Json:
    """Take a time out of MongoDB's wrapping, as in {"$date": {"$numberLong": "1759989900000"}}."""
    for key in ("$date", "$numberLong"):
        time = as_object(time).get(key, time)
    return time


def _turns_of(response: JsonObject) -> list[Turn]:
    sender = response.get("sender")
    is_model_name = str(sender).lower().startswith("grok")
    role = "assistant" if is_model_name else known_role(sender)
    if role is None:
        raise ValueError("'sender' must be human, assistant or one of Grok's models")

    text = blocks.text_of(response.get("message"))
    if role == "assistant":
        text = _CARD.sub("", text)
    if text.strip():
        return [Turn(role, text, without(response, "query"))]  # The query repeats the prompt.
    if response.get("generated_image_urls") or response.get("card_attachments_json"):
        return [Turn(role, "[image]", response)]
    if response.get("file_attachments"):
        return [Turn(role, "[file]", response)]
    return [Turn("system", blocks.text_of(response.get("error") or None), response)]


FORMAT = JsonFormat("grok", precedence=23, recognises=recognises, read=ChatApp("grok", _tree_of, _turns_of).read)
