"""Codex CLI's rollouts. One message may be logged in up to three streams, and is recorded once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import blocks, openai_chat
from sourcekeep.ledger.importers.fields import first_of, list_of, name_of, object_of
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import Ids, attempt, drafts, members, placed, with_text

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ROLES = {"user_message": "user", "agent_message": "assistant", "UserMessage": "user", "AgentMessage": "assistant"}
_BETWEEN_TURNS = ("task_started", "task_complete", "turn_started", "turn_complete", "turn_aborted")
_MODEL_INPUT = "response_item"  # the stream of what the model was shown, as against what the person saw
_RECENT = 50


def recognises(data: Any) -> bool:
    return any(_is_line(object_of(line)) for _, line, _ in members([Value("", data, None)]))


def _is_line(line: dict[str, Any]) -> bool:
    early = ("session" in line and "items" in line) or line.get("record_type") == "state" or _is_early_header(line)
    return early or (line.get("type") in _LINES and "payload" in line)


def _is_early_header(line: dict[str, Any]) -> bool:
    return {"id", "timestamp"} <= line.keys() <= {"id", "timestamp", "instructions", "git"}


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    rollout = _Rollout(options)
    for where, line in _lines(values):
        yield from attempt(where, rollout.add, where, line)
    yield from rollout.finish()


def _lines(values: Iterable[Value]) -> Iterator[tuple[str, Any]]:
    """Early rollouts were one object, and then lines of bare items."""
    for where, line, _ in members(values):
        if "items" in object_of(line):
            yield where, {"type": "session_meta", "payload": line.get("session")}
            yield from ((f"{where}, item {number}", item) for number, item in enumerate(list_of(line["items"]), 1))
        else:
            yield where, {"type": "session_meta", "payload": line} if _is_early_header(object_of(line)) else line


@dataclass
class _Said:
    role: str
    text: str
    streams: set[str]
    records: list[Record] = field(default_factory=list)


class _Rollout:
    def __init__(self, options: Options):
        self._options, self._ids, self._tools = options, Ids(), blocks.Tools()
        self._meta: dict[str, Any] = {}
        self._seed: Any = None
        self._recent: list[_Said] = []  # since the last prompt
        self._waiting: list[_Said] = []  # the model's input, until it is known whether the person typed it
        self._announced = False  # whether this turn's prompt was logged as typed

    def add(self, where: str, line: Any) -> Iterator[Record | Skip]:
        payload = object_of(line.get("payload", line))
        if line.get("type") == "session_meta" or payload.get("type") in _BETWEEN_TURNS:
            yield from self._next_turn(line, payload)
            return
        stream, turns = _turns(line, payload, self._tools)
        if not turns:
            return
        time = self._options.logged_time(line.get("timestamp"))
        self._seed = self._seed or [time, turns[0].text]
        session = name_of(first_of(object_of(self._meta.get("payload")), "id", "session_id"), "id")
        message_id = self._ids.counted(session, time)
        found = drafts(where, turns, message_id, time, "codex")
        subject = self._options.subject_of(line, self._meta, self._meta.get("payload"))
        for record in placed(found, subject, session, self._seed):
            if isinstance(record, Record):
                yield from self._once(_Said(record.role, record.text.strip(), {stream}, [record]), stream, payload)

    def finish(self) -> list[Record]:
        """In a log that announces its prompts, the line that tells what the last input was is yet to be written."""
        return [] if self._announced else self._settle()

    def _settle(self) -> list[Record]:
        """Input that was never logged as typed is the person's only where the turn has no prompt that was."""
        waiting, self._waiting = self._waiting, []
        return [record for said in waiting for record in self._attributed(said, typed=not self._announced)]

    def _next_turn(self, line: dict[str, Any], payload: dict[str, Any]) -> list[Record]:
        settled = [] if payload.get("type") in ("task_started", "turn_started") else self._settle()
        self._announced = False
        # A fork repeats its parent's header after its own.
        parent = object_of(self._meta.get("payload")).get("forked_from_id")
        if line.get("type") == "session_meta" and (parent is None or parent != payload.get("id")):
            self._meta, self._recent = line, []
        return settled

    def _once(self, said: _Said, stream: str, payload: dict[str, Any]) -> Iterator[Record]:
        is_message = payload.get("type") in ("message", "item_completed", *_ROLES)
        twin = next((each for each in reversed(self._recent) if is_message and _same(each, said, stream)), None)
        if twin:
            twin.streams.add(stream)
        elif is_message:
            self._recent = [*self._recent[-_RECENT:], said]
        if said.role == "user" and stream != _MODEL_INPUT:
            yield from self._typed(said, twin)
        elif said.role == "user" and not twin:
            self._waiting.append(said)
        elif not twin:
            if said.role != "system":
                yield from self._settle()
                self._recent = [each for each in self._recent if each.role != "user"]
            yield from said.records

    def _typed(self, said: _Said, twin: _Said | None) -> Iterator[Record]:
        waited = any(each is twin for each in self._waiting)
        self._waiting, self._announced = [each for each in self._waiting if each is not twin], True
        yield from self._settle()
        if twin is None or waited:
            # The first copy is the one that an import of the log, cut just after it, has recorded.
            yield from self._attributed(twin if twin and twin.text == said.text else said, typed=True)
        self._recent = [each for each in self._recent if each.role != "assistant"]

    def _attributed(self, said: _Said, typed: bool) -> list[Record]:
        delegated = "subagent" in object_of(object_of(self._meta.get("payload")).get("source"))
        for record in said.records:
            record.role = "user" if typed and not delegated else "system"
        return said.records


def _same(earlier: _Said, said: _Said, stream: str) -> bool:
    """The model's copy of a message may have more around it, such as an image's tag or a citation."""
    if earlier.role != said.role or stream in earlier.streams:
        return False
    shown, other = (said, earlier) if stream == _MODEL_INPUT else (earlier, said)
    return other.text in shown.text


def _turns(line: dict[str, Any], payload: dict[str, Any], tools: blocks.Tools) -> tuple[str, list[blocks.Turn]]:
    kind, item = payload.get("type"), object_of(payload.get("item"))
    if line.get("type") == "event_msg" and kind in _ROLES:
        role = _ROLES[kind] if payload.get("kind") not in ("user_instructions", "environment_context") else "system"
        stream, turns = "event", blocks.split(payload, role, tools, "message")
    elif line.get("type") == "event_msg" and kind == "item_completed" and item.get("type") in _ROLES:
        stream, turns = "item", blocks.split(item, _ROLES[item["type"]], tools)
        for turn in turns:
            turn.original = payload | {"item": turn.original}
    elif line.get("type") == _MODEL_INPUT or "payload" not in line:
        stream, turns = _MODEL_INPUT, _model_item(payload, tools)
    else:
        return "", []
    for turn in turns if "payload" in line else ():
        turn.original = line | {"payload": turn.original}
    return stream, with_text(turns)


def _model_item(item: dict[str, Any], tools: blocks.Tools) -> list[blocks.Turn]:
    if item.get("type") == "agent_message":  # from one agent to another
        return blocks.split(item, "system", tools)
    turns = openai_chat.turns_of(item, tools) if openai_chat.is_message(item) or openai_chat.is_item(item) else []
    for turn in turns:
        # The harness wraps whatever it adds in a tag, and each version has new ones.
        text = turn.text.strip()
        if turn.role == "user" and text[:1] == "<" and text.endswith(f"</{text[1:].partition('>')[0].split(' ')[0]}>"):
            turn.role = "system"
    return turns
