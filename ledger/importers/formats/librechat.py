"""LibreChat's JSON export of a chat. Its messages are in one list, or nested under `children`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, is_set, name_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import objects_in
from sourcekeep.ledger.importers.messages.trees import ChatApp, Node, Tree

_NO_PARENT = "00000000-0000-0000-0000-000000000000"
_CAPTIONS = ("agent_update", "activity_label")  # The page shows these between the steps of a reply.


def recognises(data: Json) -> bool:
    """Return whether a value is one of LibreChat's chats, or holds one."""
    for chat in objects_in(data, "conversations"):
        messages = as_list(first_of(chat, "messagesTree", "messages"))
        if any({"isCreatedByUser", "messageId"} <= as_object(message).keys() for message in messages):
            return True
    return False


def _tree_of(chat: JsonObject) -> Tree:
    messages = first_of(chat, "messagesTree", "messages")
    if not isinstance(messages, list):
        raise ValueError("it is not a conversation with a list of 'messages'")
    name = name_of(chat.get("conversationId"), "conversationId")
    if name == "new":  # a chat that was exported before its page had learned its id
        name = None
    return Tree(name, list(_list_nodes(messages)), details=chat, began=chat.get("createdAt"))


def _list_nodes(messages: list[Json]) -> Iterator[Node]:
    """Yield each message before its children. One that names no parent follows the one around it, or before it."""
    # The first release read only the outermost list, and took each message's place in it for its id.
    stack: list[tuple[Json, str | None, str | None]] = [
        (message, None, str(place)) for place, message in enumerate(messages, 1)
    ]
    stack.reverse()
    previous_id = None
    number = 0
    while stack:
        message, outer_id, former_id = stack.pop()
        fields = as_object(message)
        number += 1
        message_id = name_of(fields.get("messageId"), "messageId") or f"message-{number}"
        parent = name_of(fields.get("parentMessageId", outer_id or previous_id), "parentMessageId")
        if parent == _NO_PARENT:
            parent = None
        stack += [(child, message_id, None) for child in reversed(as_list(fields.get("children")))]
        if fields and not isinstance(fields.get("children"), dict):  # Such children stay, and are then refused.
            message = without(fields, "children")
        yield Node(message_id, outer_id or parent, fields.get("createdAt"), message, former_id)
        previous_id = message_id


def _turns_of(message: JsonObject) -> list[Turn]:
    role = _role_of(message)
    if any(leaf.path[1:] and leaf.path[-1] == "isCreatedByUser" for leaf in json_leaves.leaves(message)):
        raise ValueError("it holds other messages, but not in a list of 'children'")
    content = [block for part in as_list(message.get("content")) for block in _blocks_of(part)]
    files = [as_object(file) for file in as_list(message.get("files"))]
    documents = [blocks.attachment(file["text"]) for file in files if file.get("text")]
    if documents:
        message = message | {"files": [without(file, "text") for file in files]}

    has_words = any(block.get("type") == "text" and block.get("text") for block in content)
    if not has_words and message.get("text"):
        if not content and not documents:
            return blocks.split(message, role, {}, key="text")
        content.append({"type": "text", "text": message["text"]})
    if not content and files:
        content.append({"type": "file"})
    return _split_at_steers(message, role, content + documents)


def _split_at_steers(message: JsonObject, role: str, content: list[JsonObject]) -> list[Turn]:
    """Return a message's turns. What the person types while an agent works is a 'steer', inside the agent's reply."""
    runs = [(is_steer, list(run)) for is_steer, run in groupby(content, lambda block: block.get("type") == "steer")]
    if len(runs) > 1:
        message = without(message, "text")  # It may repeat the words of them all.
    turns = []
    parts_before = 0
    for is_steer, run in runs:
        if is_steer:
            own_turns = [
                Turn("user", blocks.text_of(steer["steer"]) or "[file]", steer, part=part)
                for part, steer in enumerate(run)
            ]
        else:
            own_turns = blocks.split_in_steps(message | {"content": run}, role, {})
        turns += [replace(turn, part=parts_before + turn.part) for turn in own_turns]
        parts_before += len(run) + 1
    return turns


def _role_of(message: JsonObject) -> str:
    if message.get("isCreatedByUser") is True:
        return "user"
    if message.get("isCreatedByUser") is not False:
        raise ValueError("'isCreatedByUser' must be true or false")
    if is_set(message, "error"):
        return "system"
    return "assistant"


def _blocks_of(part: Json) -> list[JsonObject]:
    """Return one part of a message as the blocks that the other formats have."""
    if part is None:
        return []
    if isinstance(part, str):
        return [{"type": "text", "text": part}]
    kind = part.get("type")
    if kind in _CAPTIONS:
        return []
    if kind == "think":
        return [part | {"type": "thinking"}]
    if kind == "tool_call":
        return _blocks_of_call(as_object(part.get("tool_call")))
    if kind in ("error", "summary"):
        text = first_of(part, kind, "text", "content")
        return [blocks.injected_text(as_object(text).get("value", text))]
    return [part]


def _blocks_of_call(call: JsonObject) -> list[JsonObject]:
    """Return a call, and apart from it the result that LibreChat stores inside it."""
    # The calls of OpenAI's assistants keep their details under the name of their type.
    kind = str(call.get("type"))
    details = as_object(call.get(kind)) or call
    name = details.get("name") or kind
    request = without(details, "output", "outputs") | {"type": "tool_call", "name": name}
    output = first_of(details, "output", "outputs")
    if output is None:
        return [request]
    return [request, {"type": "tool_result", "name": name, "content": output}]


_APP = ChatApp("librechat", _tree_of, _turns_of)
FORMAT = JsonFormat("librechat", precedence=21, recognises=recognises, read=_APP.read)
