"""Gemini CLI's sessions: one object in older versions, and in newer ones lines that each change the session.

`messages/gemini_cli_messages.py` makes a message's events, and `messages/gemini_cli_thread.py` follows the rewinds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_list, as_object, name_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import gemini_injected, gemini_prompts
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.gemini_cli_messages import Splitter, hash_words
from sourcekeep.ledger.importers.messages.gemini_cli_thread import Message, Thread
from sourcekeep.ledger.importers.messages.records import (
    Ids,
    assign_history,
    draft_records,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_BYTES = 32 << 20  # how far back a rewind can still mark what it abandons
_STATES_OF_CALLS = ("success", "error", "cancelled")


def recognises(data: Json) -> bool:
    return any(_is_header(line) or _is_reply(line) for line in objects_in(data))


def _is_header(line: JsonObject) -> bool:
    if "sessionId" not in line:
        return False
    messages = [as_object(message) for message in as_list(line.get("messages"))]
    if "projectHash" in line:
        return not messages or any("type" in message for message in messages)
    return any(map(_is_reply, messages))


def _is_reply(line: JsonObject) -> bool:
    return line.get("type") == "gemini" and line.keys() >= {"id", "timestamp", "content"}


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    log = _Log(options)
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, log.add, entry.where, entry.data)
    yield from log.session.flush()


class _Log:
    """Hands each line of a file to its session."""

    def __init__(self, options: Options):
        self._options = options
        self.session = _Session({}, options)

    def add(self, where: str, line: Json) -> list[Record | Skipped]:
        """Take in one line, and return the records that need wait no longer."""
        settled: list[Record | Skipped] = []
        if _is_header(line) and name_of(line["sessionId"], "sessionId") != self.session.name:
            following = _Session(line, self._options)
            settled += self.session.flush()
            self.session = following
        settled += read_or_skip(where, self.session.apply, where, line)
        if self.session.waiting_bytes > _WINDOW_BYTES:
            settled += self.session.flush()
        return settled


@dataclass
class _Progress:
    """What has been recorded of a message so far."""

    message: Message
    wording: int = 0  # how many wordings of its content were recorded
    waiting_words: list[Record] = field(default_factory=list)  # the records of the latest wording
    event_ids: set[str] = field(default_factory=set)  # those of its calls and results


class _Session:
    """Collects one session's records, which must wait because a later line may put them on a side branch."""

    def __init__(self, header: JsonObject, options: Options):
        self.name = name_of(header.get("sessionId"), "sessionId")
        self.waiting_bytes = 0
        self._header = header
        self._options = options
        self._start_time = options.logged_time(header.get("startTime"))
        self._sub_agent = f"agent-{self.name}" if header.get("kind") == "subagent" else None
        self._splitter = Splitter(is_sub_agent=bool(self._sub_agent))
        self._thread = Thread()
        self._ids = Ids()
        self._seed: Json = None
        self._progress: dict[str, _Progress] = {}  # by message id
        self._waiting: list[tuple[Message, Record]] = []

    def apply(self, where: str, line: JsonObject) -> Iterator[Skipped]:
        """Take in one line, and yield a skip for each message in it that cannot be read."""
        if "$rewindTo" in line:
            target = self._progress.get(str(line["$rewindTo"]))
            if target is None:
                raise ValueError("it rewinds to a message that is not in the file, so nothing was taken back")
            self._thread.rewind_to(target.message)
        elif "$patch" in line:
            # Its other changes shorten what the model is shown. What was really said has been recorded before.
            self._thread.remove(set(map(str, as_list(line["$patch"].get("removeIds")))))
        elif "$set" in line:
            if isinstance(line["$set"].get("messages"), list):
                yield from self._replace_list(where, line["$set"]["messages"])
        elif _is_header(line):
            for number, message in enumerate(as_list(line.get("messages")), 1):
                yield from self._add_or_skip(f"{where}, message {number}", message, may_reword=True)
        else:
            yield from self._add_or_skip(where, line, may_reword=True)

    def flush(self) -> Iterator[Record]:
        """Yield the records that wait, less the copies, each marked with the side branch that it is on."""
        waiting = self._waiting
        self._waiting = []
        self.waiting_bytes = 0
        for progress in self._progress.values():
            progress.waiting_words = []
        for message, record in waiting:
            if not message.original:
                record.branch = record.branch or message.branch or self._sub_agent
                yield record

    def _replace_list(self, where: str, messages: list[Json]) -> Iterator[Skipped]:
        for number, message in enumerate(messages, 1):
            yield from self._add_or_skip(f"{where}, message {number}", message, may_reword=False)
        listed = (self._progress.get(str(as_object(message).get("id"))) for message in messages)
        self._thread.replace([progress.message for progress in listed if progress])

    def _add_or_skip(self, where: str, message: Json, *, may_reword: bool) -> list[Skipped]:
        results = read_or_skip(where, self._add, where, message, may_reword=may_reword)
        return [result for result in results if isinstance(result, Skipped)]

    def _add(self, where: str, fields: Json, *, may_reword: bool) -> list[Skipped]:
        """Take in a message, or a later version of one. Only what that version adds is recorded."""
        has_type = isinstance(as_object(fields).get("type"), str)
        if not has_type or fields.keys().isdisjoint({"content", "toolCalls", "thoughts"}):
            raise ValueError("it is not a message with a 'type' and a 'content'")
        if not isinstance(fields.get("toolCalls"), list | None):
            raise ValueError("'toolCalls' must be a list")
        if fields.get("toolCalls") is None:
            others = without(fields, "type", "content", "displayContent")
            unknown_fields.require_no_words(others, expected="content")
            unknown_fields.require_no_marks(others, marks=_STATES_OF_CALLS, expected="toolCalls")
        time = self._options.logged_time(fields.get("timestamp"))
        message_id = name_of(fields.get("id"), "id") or self._ids.generate(self.name, time)
        if message_id not in self._progress:
            self._progress[message_id] = _Progress(Message(message_id, time))
            self._thread.append(self._progress[message_id].message)
        progress = self._progress[message_id]

        calls = self._splitter.calls_of(fields)
        if may_reword or not progress.wording:
            self._add_content(where, progress, self._splitter.turns_of(fields))
        for number, call in enumerate(calls, 1):
            self._add_once(where, progress, call.request, f"{message_id}.call-{number}")
            if call.result:
                for record in self._add_once(where, progress, call.result, f"result-{message_id}-{number}"):
                    record.recurs = True  # The program later shortens a long result in place.
        return []

    def _add_content(self, where: str, progress: _Progress, turns: list[Turn]) -> None:
        """Record a message's content. If it was recorded in other words before, those move to a branch."""
        message = progress.message
        words = hash_words(turns)
        if not turns or (progress.wording and words in (None, message.words)):
            return
        for record in progress.waiting_words:
            record.branch = record.id
        progress.wording += 1
        event_id = message.id if progress.wording == 1 else f"{message.id}~{progress.wording}"
        progress.waiting_words = self._hold(where, message, turns, event_id)
        message.words = words
        message.is_prompt = any(turn.role == "user" for turn in turns)
        message.is_summary = any(gemini_injected.is_summary(turn.text) for turn in turns)

    def _add_once(self, where: str, progress: _Progress, turn: Turn, event_id: str) -> list[Record]:
        if event_id in progress.event_ids:
            return []
        progress.event_ids.add(event_id)
        return self._hold(where, progress.message, [turn], event_id)

    def _hold(self, where: str, message: Message, turns: list[Turn], event_id: str) -> list[Record]:
        """Make the records of some of a message's turns, and let them wait."""
        self._seed = self._seed or [message.id, message.time]
        subject = self._options.subject_of(self._header)
        drafts = draft_records(
            where, turns, event_id, time=message.time, format="gemini-cli", chat_time=self._start_time
        )
        assigned = assign_history(drafts, subject, self.name, seed=self._seed, others=also_about(self._header))
        records = [record for record in assigned if isinstance(record, Record)]
        for record in records:
            record.origin = gemini_prompts.origin_of_sent(record)
            self._waiting.append((message, record))
            self.waiting_bytes += 2 * len(record.original)
        return records


FORMAT = JsonFormat("gemini-cli", precedence=58, recognises=recognises, read=read)
