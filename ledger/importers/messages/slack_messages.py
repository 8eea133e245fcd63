"""Turn one of Slack's messages into events."""

import re
from collections.abc import Iterator

from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, name_of, without
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import Turn

_BY_PEOPLE = (None, "me_message", "thread_broadcast", "reply_broadcast", "file_share", "file_comment")
_BY_BOTS = ("bot_message", "slackbot_response")
_QUOTING = ("root", "previous", "previous_message", "original")  # These repeat other messages.
_JOINING = re.compile(r"<@(?P<member>\w+)(?:\|[^<>]*)?> has (?:joined|left) the (?:channel|group)")
_NOT_SAID = ("files", "file", "blocks", "user_profile", "bot_profile", "room", "item")
_TEXT_KEYS = ("pretext", "title", "text", "value")
_PARTS_KEYS = ("blocks", "elements", "fields", "rows")
_TEXT_TYPES = ("mrkdwn", "plain_text")
# The field in which each kind of block has what it shows. A section may have 'fields' instead.
_SHOWN_FIELDS = {"section": "text", "header": "text", "context": "elements", "mrkdwn": "text", "plain_text": "text"}


def author_of(message: JsonObject) -> str | None:
    """Return the id of the member who wrote a message, or whom a notice is about."""
    comment = as_object(message.get("comment"))
    return name_of(message.get("user") or comment.get("user"), "user")


def role_of(message: JsonObject) -> str:
    """Return 'user' for a person's words, 'assistant' for a bot's, and 'system' for a notice such as a join."""
    subtype = name_of(message.get("subtype"), "subtype")
    if subtype in _BY_BOTS:
        return "assistant"
    joining = _JOINING.fullmatch(blocks.text_of(message.get("text")))
    if subtype not in _BY_PEOPLE or (joining and joining["member"] == author_of(message)):
        return "system"
    if message.get("bot_id") or author_of(message) == "USLACKBOT":
        return "assistant"
    return "user"


def wordings_of(edit: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Return a message as it was before a logged edit, under the edit's id, and as it was after, under its own."""
    before = as_object(first_of(edit, "original", "previous_message", "previous"))
    after = as_object(edit.get("message")) or without(edit, "subtype", "ts")
    author = {key: value for key, value in (after | before).items() if key in ("user", "bot_id", "subtype")}
    own_ts = after.get("ts") or before.get("ts") or edit.get("original_ts") or edit["ts"]
    return author | before | {"ts": edit["ts"]}, author | {"edited": {"ts": edit["ts"]}} | after | {"ts": own_ts}


def turns_of(message: JsonObject) -> list[Turn]:
    """Return a message's turn and, for a person's message, one more for the previews of its links."""
    role = role_of(message)
    own = without(message, *_QUOTING)
    if role == "user":
        unknown_fields.require_no_marks(own, "text", "attachments", *_NOT_SAID, marks=_BY_BOTS, expected="subtype")
    elif role == "assistant":
        unknown_fields.require_no_marks(own, "text", "attachments", *_NOT_SAID, marks=_TEXT_TYPES, expected="blocks")
    if "text" not in message:
        unknown_fields.require_no_words(own, "attachments", "comment", *_NOT_SAID, expected="text")
    texts = [blocks.text_of(message.get("text"))]
    if comment := as_object(message.get("comment")).get("comment"):
        texts = [blocks.text_of(comment)]
        own = without(own, "file")  # The file may be another person's.

    # A shared message is its author's words, which must go with that person's erasure.
    attachments = as_list(message.get("attachments"))
    cards = [attachment for attachment in attachments if not _is_shared_message(attachment)]
    if attachments:
        own["attachments"] = cards
    card_texts = [text for card in cards for text in _card_texts(card)]

    # Rich text only formats the same words again. A bot's other blocks may say more than its text does.
    if as_object(message.get("blocks")):
        raise ValueError("'blocks' must be a list")
    for block in as_list(message.get("blocks")):
        if not texts[0] or as_object(block).get("type") != "rich_text":
            texts += _texts_in(block)

    if role != "user":
        texts += card_texts
    if not any(texts) and not (role == "user" and card_texts):
        unknown_fields.require_no_words(own, *_NOT_SAID, expected="text")
    text = _join(texts) or _placeholder(message)
    name = name_of(message.get("username"), "username") if role == "assistant" else None
    if role != "user" or not card_texts:
        return [Turn(role, text, own, name)]
    preview = Turn("tool", _join(card_texts), {"ts": message["ts"], "attachments": cards}, "attachment", part=1)
    return [Turn(role, text, without(own, "attachments")), preview]


def _is_shared_message(attachment: Json) -> bool:
    return bool(first_of(as_object(attachment), "is_share", "is_msg_unfurl", "message_blocks"))


def _placeholder(message: JsonObject) -> str:
    if message.get("files") or message.get("file"):
        return "[file]"
    if message.get("attachments") or message.get("blocks"):
        return "[attachment]"
    return ""


def _card_texts(card: Json) -> list[str]:
    return list(_texts_in(card)) or [blocks.text_of(as_object(card).get("fallback"))]


def _texts_in(part: Json) -> Iterator[str]:
    """Yield what a block or an attachment shows, from the top down."""
    if isinstance(part, str):
        yield part
    elif isinstance(part, list):
        for member in part:
            yield from _texts_in(member)
    elif isinstance(part, dict) and part.get("type") != "actions":  # A button's label was not said.
        if field := _SHOWN_FIELDS.get(str(part.get("type"))):
            unknown_fields.require_field(part, "fields", "accessory", expected=field)
        for key in (*_TEXT_KEYS, *_PARTS_KEYS):
            yield from _texts_in(part.get(key))


def _join(texts: list[str]) -> str:
    """Return the texts one under the other, without the three escapes that Slack writes, and with no echo."""
    distinct = [text for before, text in zip(["", *texts], texts, strict=False) if text != before]
    return blocks.join_lines(distinct).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
