"""Qwen Code's session logs: a tree of lines like Claude Code's, each around Gemini content."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_object, known_role, name_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, branches, gemini_content, gemini_prompts
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.records import (
    Ids,
    assign_history,
    draft_records,
    drop_empty,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.messages.session_subjects import SessionSubjects
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_BYTES = 32 << 20  # how far back a rewind can still mark what it abandons
_TYPED_SUBTYPES = (None, "mid_turn_user_message", "realtime_message", "slash_command")
_UNTYPED_SUBTYPES = ("notification", "cron", "background_task_completed", "agent_launch_prompt", "goal_runtime")
_QUOTING = ("toolCallResult", "systemPayload")  # These repeat the text of the line's events, or of other lines'.


def recognises(data: Json) -> bool:
    return any(map(_is_log_line, objects_in(data)))


def _is_log_line(line: JsonObject) -> bool:
    if not line.keys() >= {"uuid", "sessionId", "type"}:
        return False
    message = as_object(line.get("message"))
    return "systemPayload" in line or ("parts" in message and "content" not in message)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    log = _Log(options)
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, log.add, entry.where, entry.data)
        if log.waiting_bytes > _WINDOW_BYTES:
            yield from log.flush()
    yield from log.flush()


@dataclass
class _Tree:
    """The lines of one agent in one session."""

    parents: dict[str, str | None] = field(default_factory=dict)
    leaf: str | None = None
    records: list[tuple[str, Record]] = field(default_factory=list)  # each with its line's id


class _Log:
    """Collects a log's records, which must wait because a later rewind puts them on a side branch."""

    def __init__(self, options: Options):
        self._options = options
        self._ids = Ids()
        self._tools: ToolNames = {}
        self._subjects = SessionSubjects(options)
        self._trees: dict[tuple[str, str | None], _Tree] = defaultdict(_Tree)  # by session and sub-agent
        self.waiting_bytes = 0

    def add(self, where: str, line: Json) -> list[Skipped]:
        """Take in one line. Its records come out of `flush`, so the list that this returns is empty."""
        session = name_of(line.get("sessionId"), "sessionId")
        uuid = name_of(line.get("uuid"), "uuid")
        if not (session and uuid):
            raise ValueError("it is not a line with a 'sessionId' and a 'uuid'")
        if not isinstance(line.get("type"), str):
            raise ValueError("it is not a line with a 'type'")
        sub_agent = _sub_agent_of(line)
        tree = self._trees[session, sub_agent]
        if "parentUuid" in line:
            tree.parents.setdefault(uuid, name_of(line["parentUuid"], "parentUuid"))
        else:
            tree.parents.setdefault(uuid, tree.leaf)
        if line.get("message") or line.get("subtype") == "rewind":  # Bookkeeping may hang from any line.
            tree.leaf = uuid
        self._subjects.note(where, session, line, is_sub_agents=bool(sub_agent))

        turns = _turns_of(line, self._tools)
        if not turns:
            return []
        time = self._options.logged_time(line.get("timestamp"))
        subject = self._subjects.subject_of(session)
        drafts = draft_records(where, turns, uuid, time=time, format="qwen-code", branch=sub_agent)
        records = assign_history(drafts, subject, session, seed=None, others=also_about(line))
        for record in map(self._ids.make_distinct, records):
            if isinstance(record, Record):
                record.origin = gemini_prompts.origin_of_sent(record)
                tree.records.append((uuid, record))
                self.waiting_bytes += 2 * len(record.original)
        return []

    def flush(self) -> Iterator[Record]:
        """Yield the records that wait, each marked with the side branch that it is on."""
        trees = list(self._trees.values())
        self._trees.clear()
        self.waiting_bytes = 0
        for tree in trees:
            branch_by_id = branches.find(tree.parents, tree.leaf)
            for uuid, record in tree.records:
                record.branch = record.branch or branch_by_id.get(uuid)
                yield record


def _sub_agent_of(line: JsonObject) -> str | None:
    """Return the name of the branch that a sub-agent's line is on, or None for the main agent's."""
    if not (line.get("isSidechain") or line.get("agentId")):
        return None
    return f"agent-{line.get('agentId') or 'sidechain'}"


def _turns_of(line: JsonObject, tools: ToolNames) -> list[Turn]:
    envelope = without(line, *_QUOTING)
    payload = as_object(line.get("systemPayload"))
    message = line.get("message")
    if message is None and _role_of(line) != "user":
        if payload.get("phase") != "invocation":
            return []
        command = blocks.text_of(payload.get("rawCommand"))
        return drop_empty([Turn("system", command, line)])
    if not isinstance(message, dict) or not gemini_content.is_well_formed(message):
        raise ValueError("its 'message' is not an object with 'parts'")

    role = _role_of(line)
    if role == "user":
        unknown_fields.require_no_marks(envelope, "message", "gitBranch", marks=_UNTYPED_SUBTYPES, expected="subtype")
        typed = payload.get("displayText") or ""
        if not isinstance(typed, str):
            raise ValueError("its 'displayText' is not a text")
        turns = gemini_content.turns_of_prompt(message, typed, tools)
    else:
        turns = gemini_content.turns_of(message, tools, role)
    for turn in turns:
        turn.original = envelope | {"message": turn.original}
    return turns


def _role_of(line: JsonObject) -> str:
    role = known_role(line.get("type"))
    if role == "user" and not _was_typed(line):
        return "system"
    return role or "system"


def _was_typed(line: JsonObject) -> bool:
    if _sub_agent_of(line) or line.get("externalInputKind"):
        return False
    return line.get("subtype") in _TYPED_SUBTYPES and line.get("provenance") in (None, "real_user")


FORMAT = JsonFormat("qwen-code", precedence=56, recognises=recognises, read=read)
