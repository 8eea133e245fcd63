"""Cursor's agent transcripts: one line for each message, with no ids. Only the file's name names the chat."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_object,
    one_or_many,
    role_of,
    subjects_of,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value, file_of
from sourcekeep.ledger.importers.messages import blocks, repeats
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.chats import Chat
from sourcekeep.ledger.importers.messages.records import (
    draft_records,
    drop_empty,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_FILE = re.compile(r"(?:^|/)(?P<chat>[0-9a-f]{8}-[0-9a-f-]{27})(?:/subagents/(?P<agent>[\w-]+))?\.jsonl(?:\.gz)?$")
_OPENING = re.compile(r"(?:^|(?<=>))<user_query>", re.MULTILINE)
_CLOSING = "</user_query>"
_STAMP = re.compile(r"<timestamp>([^<>]{1,80}) \(UTC(?:([-+])(\d\d?)(?::(\d\d))?)?\)</timestamp>")
_ONLY_CONTEXT = re.compile(r"\s*<[a-z]+_[a-z_]+[ >].*</[a-z_]+>\s*", re.DOTALL)
_CANNED_PROMPTS = ("Perform any necessary follow-up actions", "Briefly inform the user about the task result")
_PLACING_WORDS = (
    *("conversation", "session", "chat", "thread", "history", "channel", "ticket", "dialog", "dialogue", "parent"),
    *("user", "customer", "author", "sender", "speaker", "from"),
)
_HIDDEN_THINKING = re.compile(r"(?:\A|\n\n?)\[REDACTED\]\Z")


def recognises(data: Json) -> bool:
    """Return whether a value is a line of a transcript, or a list that has one."""
    return any(_is_message(line) or _is_end_of_turn(line) for line in objects_in(data))


def _is_end_of_turn(line: JsonObject) -> bool:
    """Some transcripts have no other lines, since the editor keeps their text in its own database."""
    return line.get("type") == "turn_ended" and line.keys() - {"error"} == {"type", "status"}


def _is_message(line: JsonObject) -> bool:
    content = as_object(line.get("message")).get("content")
    if not isinstance(content, list | str) or "role" not in line:
        return False
    return _has_query(content) or not _may_be_another_products(line)


def _may_be_another_products(line: JsonObject) -> bool:
    """Return whether a line's other fields hold what would be lost here: words, or the name of a chat or a person."""
    others = without(line, "role", "message", "subject", "also_about")
    words = {word for leaf in json_leaves.leaves(others) for key in leaf.path for word in json_leaves.words_of(key)}
    return not words.isdisjoint(_PLACING_WORDS) or any(json_leaves.sentences(others))


def _has_query(content: Json) -> bool:
    return any(_CLOSING in _text_in(block) for block in one_or_many(content))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Return the records of one file. Cursor writes it anew when a prompt is edited."""
    return repeats.as_whole_log(_read_lines(values, _Transcript(options)))


def _read_lines(values: Iterable[Value], transcript: "_Transcript") -> Iterator[Record | Skipped]:
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, transcript.read_line, entry.where, entry.data)
    yield from transcript.finish()


class _Transcript:
    """Reads the lines of a transcript in order."""

    def __init__(self, options: Options):
        self._options = options
        self._tools: ToolNames = {}
        self._chat: Chat | None = None
        self._name: str | None = None
        self._branch: str | None = None  # Only a sub-agent's transcript has one.
        self._message_count = 0
        self._turn_began: float | None = None

    def read_line(self, where: str, line: Json) -> Iterator[Record]:
        """Yield the records that one line settles."""
        if "type" in as_object(line) and line.keys().isdisjoint({"message", "content", "text"}):  # such as a turn's end
            return
        self._message_count += 1
        if "role" not in as_object(line) or not isinstance(line.get("message"), dict):
            raise ValueError("it is not a line with a 'role' and a 'message'")
        chat = self._chat or self._begin(where, line)

        role = role_of(line["role"])
        if role == "user":
            self._turn_began = self._stamp_of(line["message"]) or self._turn_began
        turns = drop_empty(self._turns_of(line["message"], role))
        for turn in turns:
            turn.original = line | {"message": turn.original}
        message_id = str(self._message_count)
        if self._branch:
            message_id = f"{self._branch}-{message_id}"
        time = self._options.logged_time(line.get("timestamp"))
        others = also_about(line) + subjects_of(self._options.named_in(line))
        for record in draft_records(
            where, turns, message_id, time=time, format="cursor", branch=self._branch, chat_time=self._turn_began
        ):
            record.also_about = others
            yield from chat.add([record])

    def finish(self) -> list[Record]:
        """Return what still waits at the end of the file."""
        return self._chat.flush() if self._chat else []

    def _begin(self, where: str, line: JsonObject) -> Chat:
        if path := _FILE.search(file_of(where).as_posix()):
            self._name = path["chat"]
            self._branch = path["agent"] and f"agent-{path['agent']}"
        self._chat = Chat(self._options.subject_of(line), self._name, Counter())
        return self._chat

    def _stamp_of(self, message: JsonObject) -> float | None:
        """Return the time in a prompt's <timestamp>, such as 'Monday, Sep 14, 2026, 8:46 AM (UTC+9)'."""
        stamp = _STAMP.search(blocks.text_of(message.get("content")))
        if not stamp:
            return None
        date, sign, hours, minutes = stamp.groups(default="")
        return self._options.logged_time(f"{date} {sign or '+'}{hours:0>2}:{minutes:0>2}")

    def _turns_of(self, message: JsonObject, role: str) -> list[Turn]:
        content = message.get("content")
        if role == "user" and self._branch:
            return blocks.split(message, "system", self._tools)
        if role == "user":
            divided = [part for block in one_or_many(content) for part in _divide_prompt(block)]
            return blocks.split(message | {"content": divided}, role, self._tools)
        shown = list(map(_without_hidden_thinking, one_or_many(content)))
        return blocks.split(message | {"content": shown}, role, self._tools)


def _text_in(block: Json) -> str:
    if isinstance(block, str) or "text" in as_object(block) or as_object(block).get("type") == "text":
        return blocks.text_of(block)
    return ""


def _divide_prompt(block: Json) -> list[Json]:
    """Return a block of a prompt as what Cursor added, and what the person typed."""
    text = _text_in(block)
    opening = _OPENING.search(text)
    closing = text.rfind(_CLOSING)  # Cursor does not escape a closing tag that the person types.
    if not opening or closing < opening.end():
        return [blocks.injected_text(text) if _ONLY_CONTEXT.fullmatch(text) else block]
    typed = text[opening.end() : closing].strip()
    if typed.startswith(_CANNED_PROMPTS):
        return [blocks.injected_text(text)]
    added = blocks.join_lines([text[: opening.start()].strip(), text[closing + len(_CLOSING) :].strip()])
    parts: list[Json] = [{"type": "text", "text": typed}]
    if added and not _STAMP.fullmatch(added):
        parts.insert(0, blocks.injected_text(added))
    return parts


def _without_hidden_thinking(block: Json) -> Json:
    text = _text_in(block)
    if not _HIDDEN_THINKING.search(text):
        return block
    return {"type": "text", "text": _HIDDEN_THINKING.sub("", text)}


FORMAT = JsonFormat("cursor", precedence=72, recognises=recognises, read=read)
