"""Claude Code's session logs: one line for each message, among much bookkeeping."""

from collections.abc import Iterable, Iterator
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import blocks
from sourcekeep.ledger.importers.fields import first_of, name_of, object_of
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import Ids, attempt, drafts, members, placed, with_text

_HELD_BYTES = 32 << 20  # how far back a rewind can still mark what it abandons
_NOT_TYPED = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isSidechain", "isSynthetic")
_OTHER_ORIGINS = ("task-notification", "peer", "coordinator", "channel", "auto-continuation", "agent", "system")
_QUOTING = ("toolUseResult", "tool_use_result", "planContent", "rendered")  # these repeat other lines' text


def recognises(data: Any) -> bool:
    return any(_is_line(object_of(line)) for _, line, _ in members([Value("", data, None)]))


def _is_line(line: dict[str, Any]) -> bool:
    if line.get("type") in ("user", "assistant") and "content" in object_of(line.get("message")):
        return True
    return "type" in line and ("leafUuid" in line or "isSnapshotUpdate" in line or "parentUuid" in line)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    log = _Log(options)
    for where, line, _ in members(values):
        yield from attempt(where, log.add, where, line)
        if log.size > _HELD_BYTES:
            yield from log.release()
    yield from log.release()


class _Log:
    def __init__(self, options: Options):
        self._options, self._ids, self._tools = options, Ids(), blocks.Tools()
        self._session: str | None = None
        self._seed: Any = None
        self._subjects: dict[str | None, str] = {}
        self._parents: dict[str, str] = {}
        self._prompts: dict[str, str] = {}  # the latest prompt under each parent
        self._branches: dict[str, str] = {}
        self._held: list[tuple[str, Record | Skip]] = []
        self.size = 0

    def add(self, where: str, line: Any) -> list[Skip]:
        self._session = name_of(first_of(line, "sessionId", "session_id"), "sessionId") or self._session
        uuid, parent = name_of(line.get("uuid"), "uuid"), str(line.get("parentUuid") or "")
        if uuid and parent:
            self._parents[uuid] = parent
        if subject := self._options.named_in(line):
            self._subjects[self._session] = subject
        if not (turns := _turns(line, self._tools)):
            return []
        if uuid and parent and line["type"] == "user" and all(turn.role != "tool" for turn in turns):
            self._note_prompt(uuid, parent, any(turn.role == "user" for turn in turns))
        time = self._options.logged_time(line.get("timestamp"))
        self._seed = self._seed or [time, turns[0].text]
        message_id = uuid or self._ids.counted(self._session, time)
        branch = f"agent-{line.get('agentId') or 'sidechain'}" if line.get("isSidechain") else None
        found = drafts(where, turns, message_id, time, "claude-code", branch)
        subject = self._subjects.get(self._session) or self._options.subject_of()
        for record in placed(found, subject, self._session, self._seed):
            self._held.append((message_id, self._ids.distinct(record)))
            self.size += 2 * len(record.original) if isinstance(record, Record) else 0
        return []

    def _note_prompt(self, uuid: str, parent: str, typed: bool) -> None:
        """A second prompt under one parent is a rewind. Other forks are only tools running side by side."""
        if typed:
            if (earlier := self._prompts.get(parent, uuid)) != uuid:
                self._branches[earlier] = earlier
            self._prompts[parent] = uuid

    def release(self) -> Iterator[Record | Skip]:
        for uuid, parent in self._parents.items():
            if parent in self._branches:
                self._branches.setdefault(uuid, self._branches[parent])
        held, self._held, self._parents, self.size = self._held, [], {}, 0
        for uuid, record in held:
            if isinstance(record, Record):
                record.branch = record.branch or self._branches.get(uuid)
            yield record


def _turns(line: dict[str, Any], tools: blocks.Tools) -> list[blocks.Turn]:
    queued = object_of(line.get("attachment"))
    if queued.get("type") == "queued_command":  # what was typed while the agent was busy is logged only here
        typed = _is_typed(line) and _is_typed(queued) and queued.get("commandMode") in (None, "prompt")
        part, turns = "attachment", blocks.split(queued, "user", tools, "prompt") if typed else []
    elif line.get("type") in ("user", "assistant"):
        message = line["message"] if isinstance(line["message"], dict) else {"content": line["message"]}
        part, turns = "message", blocks.split(message, _role(line, message), tools)
    else:
        return []
    envelope = {key: value for key, value in line.items() if key not in _QUOTING}
    for turn in turns:
        turn.original = envelope | {part: turn.original}
    return with_text(turns)


def _role(line: dict[str, Any], message: dict[str, Any]) -> str:
    if line["type"] == "user":
        return "user" if _is_typed(line) else "system"
    return "system" if line.get("isApiErrorMessage") or message.get("model") == "<synthetic>" else "assistant"


def _is_typed(line: dict[str, Any]) -> bool:
    delegated = line.get("parent_tool_use_id") or object_of(line.get("origin")).get("kind") in _OTHER_ORIGINS
    return not delegated and not any(map(line.get, _NOT_TYPED))
