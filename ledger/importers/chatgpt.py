"""ChatGPT's export: conversations whose `mapping` is a tree of messages."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip, Withdrawn
from sourcekeep.ledger.importers import branches
from sourcekeep.ledger.importers.blocks import Turn
from sourcekeep.ledger.importers.fields import also_about, first_of, list_of, name_of, object_of, role_of, without
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import Ids, attempt, drafts, members, placed, with_text

DO_NOT_REMEMBER = "the conversation is marked is_do_not_remember"
_TYPED = ("text", "multimodal_text")
_THINKING = ("thoughts", "reasoning_recap")
_CONTEXT = ("user_editable_context", "model_editable_context")
_TEXT_FIELDS = ("text", "result", "summary", "content", "user_profile", "user_instructions", "model_set_context")
_CITATION = re.compile(
    " ?(?:\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】)|[\ue203\ue204\ue206]"
)
# Other metadata may quote other messages: citations, search results, the code that was run, the text replied to.
_OWN_METADATA = ("model_slug", "default_model_slug", "attachments", "finish_details", "request_id", "parent_id")


def recognises(data: Any) -> bool:
    found = members([Value("", data, None)], "conversations")
    return any(_is_tree(each) for _, each, _ in found)


def _is_tree(data: Any) -> bool:
    mapping = object_of(data).get("mapping")
    return isinstance(mapping, dict) and (
        "current_node" in data or any("message" in object_of(node) for node in mapping.values())
    )


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    for where, conversation, around in members(values, "conversations"):
        yield from attempt(where, _conversation, where, conversation, around, options)


def _conversation(where: str, conversation: Any, around: Any, options: Options) -> Iterable[Record | Skip]:
    if not isinstance(object_of(conversation).get("mapping"), dict):
        raise ValueError("it is not a conversation with a 'mapping'")
    found = list(_messages(where, conversation, options))
    name = name_of(first_of(conversation, "conversation_id", "id"), "id")
    subject = options.subject_of(conversation, around)
    if conversation.get("is_do_not_remember"):
        skip = where, DO_NOT_REMEMBER, True, len(found)
        return [Withdrawn(*skip, subject=subject, history=name) if name else Skip(*skip)]
    seed = [conversation.get("create_time"), next((r.content for r in found if isinstance(r, Record)), None)]
    return map(Ids().distinct, placed(found, subject, name, seed, also_about(conversation, around)))


def _messages(where: str, conversation: dict[str, Any], options: Options) -> Iterator[Record | Skip]:
    nodes = {key: object_of(node) for key, node in conversation["mapping"].items()}
    listed = {str(child): key for key, node in nodes.items() for child in list_of(node.get("children"))}
    parents = {key: str(nodes[key].get("parent") or listed.get(key)) for key in [*listed, *nodes] if key in nodes}
    times: dict[str, Any] = {}
    for number, (key, branch) in enumerate(branches.walk(parents, str(conversation.get("current_node"))), 1):
        message, place = nodes[key].get("message"), f"{where}, node {number}"
        # A message without a time is no older than the one that it follows.
        times[key] = object_of(message).get("create_time") or times.get(parents[key], conversation.get("create_time"))
        if message is not None:
            yield from attempt(place, _message, place, key, message, times[key], branch, options)


def _message(where: str, key: str, message: Any, time: Any, branch: str | None, options: Options) -> Iterator[Record]:
    author, content, metadata = (object_of(message.get(part)) for part in ("author", "content", "metadata"))
    role, kind, text = role_of(author.get("role")), content.get("content_type") or "text", _text(content)
    hidden = metadata.get("is_visually_hidden_from_conversation") or metadata.get("is_user_system_message")
    if kind in _THINKING:
        return
    if kind in _CONTEXT or (role == "user" and (hidden or kind not in _TYPED)):
        role = "system"
    elif role == "assistant" and message.get("recipient") not in (None, "", "all"):
        text = f"{message['recipient']}({text})"
    elif role == "assistant":
        role, text = "system" if hidden or kind == "system_error" else role, _without_citations(text)
    own = {name: value for name, value in metadata.items() if name in _OWN_METADATA or isinstance(value, int | float)}
    original = without(message, "metadata") | ({"metadata": own} if "metadata" in message else {})
    turns = with_text([Turn(role, text, original, name_of(author.get("name"), "name"))])
    yield from drafts(
        where, turns, name_of(message.get("id"), "id") or key, options.logged_time(time or None), "chatgpt", branch
    )


def _without_citations(text: str) -> str:
    return _CITATION.sub("", text) if any(mark in text for mark in "\ue200\ue203†") else text


def _text(content: dict[str, Any]) -> str:
    parts = list_of(content.get("parts")) or [content.get(field) for field in _TEXT_FIELDS]
    return "\n".join(filter(None, map(_part_text, parts)))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return "" if part is None else str(part)
    return part["text"] if isinstance(part.get("text"), str) else f"[{part.get('content_type') or 'attachment'}]"
