"""Claude.ai's export, and the single conversations that its web API gives."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import blocks, branches
from sourcekeep.ledger.importers.blocks import Tools, Turn
from sourcekeep.ledger.importers.fields import also_about, first_of, list_of, name_of, object_of, role_of, without
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import Ids, attempt, drafts, members, placed, with_text

_NOT_SAID = re.compile(
    r"<antThinking>.*?(?:</antThinking>|\Z)\s*|```\s*This block is not supported on your current device yet\.\s*```\s*",
    re.DOTALL,
)


def recognises(data: Any) -> bool:
    return any("chat_messages" in object_of(each) for _, each, _ in members([Value("", data, None)], "conversations"))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    for where, conversation, around in members(values, "conversations"):
        yield from attempt(where, _conversation, where, conversation, around, options)


def _conversation(where: str, conversation: Any, around: Any, options: Options) -> Iterable[Record | Skip]:
    if not isinstance(object_of(conversation).get("chat_messages", 0), list | None):
        raise ValueError("it is not a conversation with a list of 'chat_messages'")
    messages, tools = list_of(conversation["chat_messages"]), Tools()
    marks = _branches(list(map(object_of, messages)), conversation.get("current_leaf_message_uuid"))
    found: list[Record | Skip] = []
    for number, message in enumerate(messages, 1):
        place = f"{where}, message {number}"
        found += attempt(place, _message, place, number, message, marks, tools, options)
    name = name_of(first_of(conversation, "uuid", "id"), "uuid")
    seed = [conversation.get("created_at"), next((r.content for r in found if isinstance(r, Record)), None)]
    subject = options.subject_of(conversation, around)
    return map(Ids().distinct, placed(found, subject, name, seed, also_about(conversation, around)))


def _branches(messages: list[dict[str, Any]], leaf: Any) -> dict[str, str | None]:
    """A message that names no parent follows the one before it."""
    ids = [str(message.get("uuid")) for message in messages]
    parents = {
        own: str(message.get("parent_message_uuid") or before)
        for message, own, before in zip(messages, ids, ["", *ids], strict=False)
    }
    if not any(message.get("parent_message_uuid") for message in messages):
        return {}
    return dict(branches.walk(parents, str(leaf) if leaf else ids[-1]))


def _message(
    where: str, number: int, message: Any, marks: dict[str, str | None], tools: Tools, options: Options
) -> Iterator[Record]:
    role = role_of(first_of(message, "sender", "role"))
    attachments = list(map(object_of, list_of(message.get("attachments"))))
    if attachments:
        message = message | {"attachments": [without(each, "extracted_content") for each in attachments]}
    turns = with_text(blocks.split(message, role, tools))
    if not turns and not any(object_of(block).get("thinking") for block in list_of(message.get("content"))):
        turns = with_text(blocks.split(message, role, tools, "text"))
    for turn in turns:
        turn.text = _NOT_SAID.sub("", turn.text) if turn.role == "assistant" else turn.text
    if not turns and (attachments or message.get("files")):
        turns = [Turn(role, "[file]", message)]
    # A document is not the person's own words.
    for part, each in enumerate(attachments, len(list_of(message.get("content"))) + 2):
        if text := each.get("extracted_content"):
            turns.append(Turn("tool", blocks.text_of(text), each, "attachment", part))
    message_id, time = (
        name_of(message.get("uuid"), "uuid") or str(number),
        options.logged_time(message.get("created_at")),
    )
    return drafts(where, with_text(turns), message_id, time, "claude-ai", marks.get(message_id))
