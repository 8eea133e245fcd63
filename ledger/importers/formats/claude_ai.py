"""Claude.ai's export, and the single conversations that its web API gives."""

import re
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import unknown_fields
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
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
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

_NOT_LINKS = ("text", "content", "sender", "created_at", "updated_at")
_BLOCK_TYPES = ("text", "tool_use", "tool_result")
_BESIDE_CONTENT = ("text", "attachments", "files", "files_v2", "sync_sources")
_NOT_SAID = re.compile(
    r"<antThinking>.*?(?:</antThinking>|\Z)\s*|```\s*This block is not supported on your current device yet\.\s*```\s*",
    re.DOTALL,
)


def recognises(data: Json) -> bool:
    return any("chat_messages" in conversation for conversation in objects_in(data, "conversations"))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    for entry in list_entries(values, "conversations"):
        yield from read_or_skip(entry.where, _read_conversation, entry, options)


def _read_conversation(entry: Entry, options: Options) -> Iterable[Record | Skipped]:
    conversation = as_object(entry.data)
    if "chat_messages" not in conversation or not isinstance(conversation["chat_messages"], list | None):
        raise ValueError("it is not a conversation with a list of 'chat_messages'")
    messages = as_list(conversation["chat_messages"])
    branch_by_id = _find_branches(messages, conversation.get("current_leaf_message_uuid"))
    tools: ToolNames = {}
    chat_time = options.logged_time(first_of(conversation, "created_at", "updated_at"))

    def read_message(where: str, number: int, message: Json) -> Iterator[Record]:
        turns = _turns_of(message, tools)
        message_id = name_of(message.get("uuid"), "uuid") or str(number)
        time = options.logged_time(message.get("created_at"))
        branch = branch_by_id.get(message_id)
        return draft_records(
            where, turns, message_id, time=time, format="claude-ai", branch=branch, chat_time=chat_time
        )

    records: list[Record | Skipped] = []
    for number, message in enumerate(messages, 1):
        place = f"{entry.where}, message {number}"
        records += read_or_skip(place, read_message, place, number, message)

    name = name_of(first_of(conversation, "uuid", "id"), "uuid")
    seed = [conversation.get("created_at"), first_content(records)]
    subject = options.subject_of(conversation, entry.container)
    others = also_about(conversation, entry.container)
    assigned = assign_history(records, subject, name, seed=seed, others=others)
    return repeats.as_whole_chat(map(Ids().make_distinct, assigned))


def _find_branches(messages: list[Json], leaf: Json) -> dict[str, str | None]:
    """Return each message's side branch, by id. A message that names no parent follows the one before it."""
    objects = [as_object(message) for message in messages]
    stated_parents = {str(message["parent_message_uuid"]) for message in objects if message.get("parent_message_uuid")}
    if (leaf or stated_parents) and stated_parents.isdisjoint(str(message.get("uuid")) for message in objects):
        unknown_fields.require_no_other_links(objects, *_NOT_LINKS, id_keys=["uuid"], parent_key="parent_message_uuid")
    if not stated_parents:
        return {}
    parents = {}
    previous_id = ""
    for message in objects:
        message_id = str(message.get("uuid"))
        parents[message_id] = str(message.get("parent_message_uuid") or previous_id)
        previous_id = message_id
    return dict(branches.walk(parents, str(leaf or previous_id)))


def _turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    role = role_of(first_of(message, "sender", "role"))
    # Early exports have only 'text'. Beside blocks, that is a shorter form of them.
    unknown_fields.require_no_marks(message, *_BESIDE_CONTENT, marks=_BLOCK_TYPES, expected="content")
    content = as_list(message.get("content"))
    attachments = [as_object(attachment) for attachment in as_list(message.get("attachments"))]
    if attachments:
        # Each document becomes an event of its own, so its text must not stay in the message's original.
        emptied = [without(attachment, "extracted_content") for attachment in attachments]
        message = message | {"attachments": emptied}

    turns = drop_empty(blocks.split(message, role, tools))
    if not turns and not any(as_object(block).get("thinking") for block in content):
        turns = drop_empty(blocks.split(message, role, tools, key="text"))
        if not turns and "text" not in message:
            unknown_fields.require_no_words(message, *_BESIDE_CONTENT, expected="text")
    for turn in turns:
        if turn.role == "assistant":
            turn.text = _NOT_SAID.sub("", turn.text)
    if not turns and (attachments or message.get("files")):
        turns = [Turn(role, "[file]", message)]

    # A document is not the person's own words.
    for part, attachment in enumerate(attachments, len(content) + 2):
        if document := attachment.get("extracted_content"):
            turns.append(Turn("tool", blocks.text_of(document), attachment, name="attachment", part=part))
    return drop_empty(turns)


FORMAT = JsonFormat("claude-ai", precedence=20, recognises=recognises, read=read)
