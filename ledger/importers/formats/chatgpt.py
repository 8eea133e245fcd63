"""ChatGPT's export: conversations whose `mapping` is a tree of messages."""

import re
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record, Withdrawn
from sourcekeep.ledger.importers import json_leaves, unknown_fields
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_list,
    as_object,
    first_of,
    name_of,
    role_of,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, branches, repeats
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import (
    Entry,
    Ids,
    assign_history,
    draft_records,
    drop_empty,
    first_content,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_DO_NOT_REMEMBER = "the conversation is marked is_do_not_remember"
_FIRST_MESSAGE_SECONDS = 5  # A chat is created a moment after its first message.
_UUID_LENGTH = 36  # A shorter id may also be another message's.
_TYPED = ("text", "multimodal_text")
_NAMING_NODES = ("mapping", "id", "conversation_id", "moderation_results")
_CODE = ("code", "execution_output")
_THINKING = ("thoughts", "reasoning_recap")
_CONTEXT = ("user_editable_context", "model_editable_context")
_NOT_SAID = (*_THINKING, *_CONTEXT)
_TEXT_FIELDS = ("text", "result", "summary", "content", "user_profile", "user_instructions", "model_set_context")
_CITATION_SIGNS = "\ue200\ue203†"
_CITATION = re.compile(
    " ?(?:\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】)|[\ue203\ue204\ue206]"
)
# Other metadata may quote other messages: citations, search results, the code that was run, the text replied to.
_KEPT_METADATA = ("model_slug", "default_model_slug", "attachments", "finish_details", "request_id", "parent_id")


def recognises(data: Json) -> bool:
    return any(map(_is_conversation, objects_in(data, "conversations")))


def _is_conversation(data: JsonObject) -> bool:
    mapping = data.get("mapping")
    if not isinstance(mapping, dict):
        return False
    return "current_node" in data or any("message" in as_object(node) for node in mapping.values())


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    for entry in list_entries(values, "conversations"):
        yield from read_or_skip(entry.where, _read_conversation, entry, options)


def _read_conversation(entry: Entry, options: Options) -> Iterable[Record | Skipped]:
    conversation = as_object(entry.data)
    if not isinstance(conversation.get("mapping"), dict):
        raise ValueError("it is not a conversation with a 'mapping'")
    records = list(_read_tree(entry.where, conversation, options))
    name = name_of(first_of(conversation, "conversation_id", "id"), "id")
    subject = options.subject_of(conversation, entry.container)

    if conversation.get("is_do_not_remember"):
        count = len(records)
        if name:
            return [
                Withdrawn(entry.where, _DO_NOT_REMEMBER, by_policy=True, events=count, subject=subject, history=name)
            ]
        return [Skipped(entry.where, _DO_NOT_REMEMBER, by_policy=True, events=count)]

    seed = [conversation.get("create_time"), first_content(records)]
    others = also_about(conversation, entry.container)
    assigned = assign_history(records, subject, name, seed=seed, others=others)
    records = repeats.as_whole_chat(map(Ids().make_distinct, assigned))
    _relate_to_chat(records, options.logged_time(first_of(conversation, "create_time", "update_time") or None))
    return records


def _relate_to_chat(records: list[Record | Skipped], began: float | None) -> None:
    """Give the records their chat's time. Those from before it came with "Branch in new chat", and keep their ids."""
    if began is None:
        return
    for record in records:
        if isinstance(record, Record):
            record.chat_time = began
            if record.time is not None and record.time < began - _FIRST_MESSAGE_SECONDS:
                record.origin = repeats.shared_origin(record)
            elif len(record.id or "") >= _UUID_LENGTH:  # A branch that was imported first may hold it.
                record.origin = repeats.shared_origin(record)._replace(is_original=True)


def _read_tree(where: str, conversation: JsonObject, options: Options) -> Iterator[Record | Skipped]:
    nodes = {key: as_object(node) for key, node in conversation["mapping"].items()}
    parents = _find_parents(nodes)
    unknown_fields.require_no_marks(conversation, *_NAMING_NODES, marks=nodes, expected="current_node")
    leaf = name_of(conversation.get("current_node"), "current_node")
    roots = sum(parent not in nodes for parent in parents.values())
    if roots > 1 or (leaf and leaf not in nodes):
        _require_no_moved_links(nodes, named={leaf, *parents.values()})
    times: JsonObject = {}
    for number, (key, branch) in enumerate(branches.walk(parents, leaf), 1):
        message = nodes[key].get("message")
        # A message without a time is no older than the one that it follows.
        parent_time = times.get(parents[key], conversation.get("create_time"))
        times[key] = as_object(message).get("create_time") or parent_time
        place = f"{where}, node {number}"
        if message is None:
            yield from read_or_skip(place, _read_empty_node, nodes[key])
        else:
            yield from read_or_skip(
                place, _read_message, place, message, options, key=key, logged_time=times[key], branch=branch
            )


def _require_no_moved_links(nodes: dict[str, JsonObject], named: set[str | None]) -> None:
    """Raise ValueError if a tree is in pieces only because its ids or its links are under other names."""
    missing = named - nodes.keys()
    children = {key: set(map(str, as_list(node.get("children")))) for key, node in nodes.items()}
    for key, node in nodes.items():
        siblings = children.get(str(node.get("parent")), set())
        is_listed_as_missing = key not in siblings and not siblings <= nodes.keys()
        own_fields = without(node | as_object(node.get("message")), "parent", "parent_id", "metadata")
        if is_listed_as_missing or not missing.isdisjoint(json_leaves.labels_of(own_fields)):
            raise ValueError("a node is named by an id that is not its key in 'mapping'")
    with_keys = [node | {"key": key} for key, node in nodes.items()]
    unknown_fields.require_no_other_links(with_keys, "message", id_keys=("key", "id"), parent_key="parent")


def _read_empty_node(node: JsonObject) -> list[Record]:
    unknown_fields.require_no_words(node, expected="message")
    if any(isinstance(value, dict) for value in unknown_fields.data_in(node).values()):
        raise ValueError("it has no 'message', and holds an object under another name")
    return []


def _find_parents(nodes: dict[str, JsonObject]) -> dict[str, str]:
    """Return each node's parent, with siblings in the order in which their parent lists them."""
    listed_under = {}
    for key, node in nodes.items():
        for child in as_list(node.get("children")):
            listed_under[str(child)] = key
    parents = {}
    for key in [*listed_under, *nodes]:
        if key in nodes:
            stated = name_of(nodes[key].get("parent"), "parent")
            parents[key] = str(stated if stated in nodes else listed_under.get(key, stated))
    return parents


def _read_message(
    where: str, message: Json, options: Options, *, key: str, logged_time: Json, branch: str | None
) -> Iterable[Record]:
    turn = _turn_of(message)
    if turn is None:
        return []
    message_id = name_of(message.get("id"), "id") or key
    time = options.logged_time(logged_time or None)
    return draft_records(where, drop_empty([turn]), message_id, time=time, format="chatgpt", branch=branch)


def _turn_of(message: JsonObject) -> Turn | None:
    author = as_object(message.get("author"))
    content = as_object(message.get("content"))
    metadata = as_object(message.get("metadata"))
    role = role_of(author.get("role"))
    kind = content.get("content_type") or "text"
    if not isinstance(kind, str):
        raise ValueError("its 'content_type' is not a name")
    if kind in _THINKING:
        return None

    unknown_fields.require_no_marks(content, "parts", *_TEXT_FIELDS, marks=_NOT_SAID, expected="content_type")
    unknown_fields.require_no_marks(message, "content", "author", "metadata", marks=["all"], expected="recipient")
    if kind in _CODE:
        unknown_fields.require_field(content, "parts", "language", expected="text")
    text = _content_text(content)
    hidden = metadata.get("is_visually_hidden_from_conversation") or metadata.get("is_user_system_message")
    was_not_typed = role == "user" and (hidden or kind not in _TYPED)
    if kind in _CONTEXT or was_not_typed:
        role = "system"
    elif role == "assistant" and name_of(message.get("recipient"), "recipient") not in (None, "all"):
        text = f"{message['recipient']}({text})"
    elif role == "assistant":
        text = _strip_citations(text)
        if hidden or kind == "system_error":
            role = "system"

    original = without(message, "metadata")
    if "metadata" in message:
        original["metadata"] = {key: value for key, value in metadata.items() if _is_kept(key, value)}
    return Turn(role, text, original, name=name_of(author.get("name"), "name"))


def _is_kept(key: str, value: Json) -> bool:
    return key in _KEPT_METADATA or isinstance(value, int | float)


def _strip_citations(text: str) -> str:
    if any(sign in text for sign in _CITATION_SIGNS):
        return _CITATION.sub("", text)
    return text


def _content_text(content: JsonObject) -> str:
    parts = as_list(content.get("parts"))
    if not parts:
        parts = [content.get(field) for field in _TEXT_FIELDS]
    return blocks.join_lines([_part_text(part) for part in parts])


def _part_text(part: Json) -> str:
    if part is None:
        return ""
    if isinstance(part, list):
        return blocks.join_lines([_part_text(inner) for inner in part])
    if not isinstance(part, dict):
        return str(part)
    text = part.get("text")
    if isinstance(text, str):
        return text
    kind = part.get("content_type") or "attachment"
    return f"[{kind}]"


FORMAT = JsonFormat("chatgpt", precedence=10, recognises=recognises, read=read)
