"""Open WebUI's export. Each chat has its tree under `history`, and repeats its live thread under `messages`."""

from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, name_of, role_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.messages import blocks, open_webui_replies
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import objects_in
from sourcekeep.ledger.importers.messages.trees import ChatApp, Node, Tree

_BESIDE_CONTENT = ("output", "files", "error", "sources", "citations", "statusHistory", "followUps")


def recognises(data: Json) -> bool:
    """Return whether a value is one of Open WebUI's chats, or a list that has one."""
    for item in objects_in(data):
        history = as_object(_chat_of(item).get("history"))
        messages = history.get("messages")
        if not isinstance(messages, dict):
            continue
        if "currentId" in history or any("parentId" in as_object(message) for message in messages.values()):
            return True
    return False


def _chat_of(item: JsonObject) -> JsonObject:
    return as_object(item.get("chat")) or item


def _tree_of(item: JsonObject) -> Tree:
    chat = _chat_of(item)
    if "history" not in chat and "messages" not in chat and item.get("chat") != {}:
        raise ValueError("it is not a chat with a 'history' or 'messages'")
    history = as_object(chat.get("history"))
    messages = _by_own_id(as_object(history.get("messages")))

    # A chat that was made through the API may have its messages in a list alone.
    has_tree = bool(messages)
    listed = as_list(history.get("messages")) or as_list(chat.get("messages"))
    for number, message in enumerate(listed, 1):
        stated_id = name_of(as_object(message).get("id"), "id")
        if not has_tree and (not stated_id or stated_id in messages):
            messages[f"message-{number}"] = message
        elif stated_id:
            messages.setdefault(stated_id, message)

    nodes: list[Node] = []
    for message_id, message in messages.items():
        fields = as_object(message)
        previous_id = nodes[-1].id if nodes else None
        parent = name_of(fields.get("parentId", previous_id), "parentId")
        nodes.append(Node(message_id, parent, fields.get("timestamp"), message))

    return Tree(
        name=name_of(item.get("id") or chat.get("id"), "id"),
        nodes=nodes,
        details=chat | item,
        began=item.get("created_at") or chat.get("timestamp"),
        leaf=name_of(first_of(history, "currentId", "current_id"), "currentId"),
    )


def _by_own_id(messages: JsonObject) -> JsonObject:
    """Return a tree's messages under their own ids, by which the list and their replies name them."""
    by_id: JsonObject = {}
    for key, message in messages.items():
        own_id = as_object(message).get("id")
        is_free = isinstance(own_id, str) and own_id not in messages and own_id not in by_id
        by_id[own_id if own_id and is_free else key] = message
    return by_id


def _turns_of(message: JsonObject) -> list[Turn]:
    unknown_fields.require_no_marks(message, "content", *_BESIDE_CONTENT, marks=["user"], expected="role")
    # The server adds a reply before it has a role, and an interrupted one stays so.
    is_first = "parentId" in message and message["parentId"] is None
    role = role_of(message.get("role") or (None if is_first else "assistant"))
    if "content" not in message:
        unknown_fields.require_no_words(message, *_BESIDE_CONTENT, expected="content")
    if role == "assistant":
        content = open_webui_replies.list_blocks(message.get("content"), as_list(message.get("output")))
        # The reply that merges those of several models is kept in one of theirs.
        content += open_webui_replies.list_blocks(as_object(message.get("merged")).get("content"), [])
        message = without(message, "output", "merged")
    else:
        content = open_webui_replies.as_blocks(message.get("content"))

    if any(as_object(block).get("type") == "tool_result" for block in content):
        message = without(message, "sources", "citations")  # These repeat the tools' results.
    if files := as_list(message.get("files")):
        content = content or [{"type": "file"}]
        content += [blocks.attachment(text) for text in map(_extracted_text, files) if text]
        message = message | {"files": list(map(_without_extracted_text, files))}
    if error := as_object(message.get("error")).get("content"):
        content.append(blocks.injected_text(error))
        message = without(message, "error")

    if content != [message.get("content")]:
        message = message | {"content": content}
    return blocks.split_in_steps(message, role, {})


def _extracted_text(file: Json) -> Json:
    stored = as_object(as_object(file).get("file"))
    return as_object(stored.get("data")).get("content")


def _without_extracted_text(file: Json) -> Json:
    if not _extracted_text(file):
        return file
    return file | {"file": without(file["file"], "data")}


_APP = ChatApp("open-webui", _tree_of, _turns_of)
FORMAT = JsonFormat("open-webui", precedence=22, recognises=recognises, read=_APP.read)
