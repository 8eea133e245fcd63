"""Claude Code's session logs: one line for each message, among much bookkeeping."""

from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, first_of, is_set, name_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, claude_prompts, repeats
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
_TELLING_KEYS = frozenset({"leafUuid", "isSnapshotUpdate", "parentUuid"})
_NOT_TYPED = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isSidechain", "isSynthetic")
_OTHER_ORIGINS = ("task-notification", "peer", "coordinator", "channel", "auto-continuation", "agent", "system")
_QUOTING = ("toolUseResult", "tool_use_result", "planContent", "rendered")  # These repeat other lines' text.


def recognises(data: Json) -> bool:
    """Return whether a value is a line of a session log, or a list that has one."""
    return any(map(_is_log_line, objects_in(data)))


def _is_log_line(line: JsonObject) -> bool:
    if line.get("type") in ("user", "assistant") and "content" in as_object(line.get("message")):
        return True
    return "type" in line and not _TELLING_KEYS.isdisjoint(line)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    log = _Log(options)
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, log.add, entry.where, entry.data)
        if log.waiting_bytes > _WINDOW_BYTES:
            yield from log.flush()
    yield from log.flush()


class _Log:
    """Collects a log's records, which must wait because a later rewind puts them on a side branch."""

    def __init__(self, options: Options):
        self._options = options
        self._ids = Ids()
        self._tools: ToolNames = {}
        self._session: str | None = None
        self._seed: Json = None
        self._began: float | None = None
        self._last_time: float | None = None
        self._subjects = SessionSubjects(options)
        self._parents: dict[str, str] = {}  # by message id
        self._branches: dict[str, str] = {}  # by message id
        self._latest_prompts: dict[str, str] = {}  # by parent
        self._waiting: list[tuple[str, Record]] = []  # each with its message's id
        self.waiting_bytes = 0

    def add(self, where: str, line: Json) -> list[Skipped]:
        """Take in one line. Its records come out of `flush`, so the list that this returns is empty."""
        self._session = name_of(first_of(line, "sessionId", "session_id"), "sessionId") or self._session
        uuid = name_of(line.get("uuid"), "uuid")
        parent = str(line.get("parentUuid") or "")
        if uuid and parent:
            self._parents[uuid] = parent
        self._subjects.note(where, self._session, line, is_sub_agents=bool(line.get("isSidechain")))

        turns = _turns_of(line, self._tools)
        if not turns:
            return []
        if uuid and parent and _is_prompt(line, turns):
            self._note_prompt(uuid, parent)

        time = self._options.logged_time(line.get("timestamp"))
        self._seed = self._seed or [time, turns[0].text]
        message_id = uuid or self._ids.generate(self._session, time)
        subject = self._subjects.subject_of(self._session)
        self._began = self._began or time
        branch = _sub_agent_of(line)
        drafts = draft_records(
            where, turns, message_id, time=time, format="claude-code", branch=branch, chat_time=self._began
        )
        for record in assign_history(drafts, subject, self._session, seed=self._seed):
            if isinstance(record, Record):
                self._ids.make_distinct(record)
                self._subjects.mark_former(record, self._session)
                if uuid:
                    self._give_origin(record, line, uuid)
                self._waiting.append((message_id, record))
                self.waiting_bytes += 2 * len(record.original)
        self._last_time = time or self._last_time
        return []

    def _give_origin(self, record: Record, line: JsonObject, uuid: str) -> None:
        """Say where else a record may be. A resumed session repeats its parent's lines, with their ids and times."""
        fork = as_object(line.get("forkedFrom"))
        parents_uuid = name_of(fork.get("messageUuid"), "messageUuid")
        was_typed = record.role == "user" or (record.role == "system" and claude_prompts.is_command(record.text))
        if record.time is None:
            record.origin = repeats.shared_origin(record)
        elif parents_uuid and parents_uuid != uuid:
            self._trace_renamed(record, record.time, str(fork.get("sessionId")), uuid, parents_uuid)
        elif was_typed and not record.generated:
            record.origin = claude_prompts.origin_of_sent(record, record.time)
        else:
            record.origin = repeats.shared_origin(record)

    def _trace_renamed(self, record: Record, time: float, parent: str, uuid: str, parents_uuid: str) -> None:
        """Give its parent's id back to a line that the Agent SDK has copied under a new one.

        The SDK also dates the last line anew. The parent may be such a fork itself, whose ids are recorded nowhere.
        """
        shared_id = str(record.id).replace(uuid, parents_uuid, 1)
        record.origin = Origin(
            earliest=min(time, self._last_time or time),
            latest=time,
            shared_id=shared_id,
            former_id=record.id,
            histories=(parent,),
            nearby=0,
        )
        record.id = shared_id

    def _note_prompt(self, uuid: str, parent: str) -> None:
        """Mark a rewind, which is a second prompt under one parent. Other forks are tools running side by side."""
        earlier = self._latest_prompts.get(parent, uuid)
        if earlier != uuid:
            self._branches[earlier] = earlier
        self._latest_prompts[parent] = uuid

    def flush(self) -> Iterator[Record]:
        """Yield the records that wait, each marked with the side branch that it is on."""
        for uuid, parent in self._parents.items():
            if parent in self._branches:
                self._branches.setdefault(uuid, self._branches[parent])
        waiting = self._waiting
        self._waiting = []
        self._parents = {}
        self.waiting_bytes = 0
        for message_id, record in waiting:
            record.branch = record.branch or self._branches.get(message_id)
            yield record


def _is_prompt(line: JsonObject, turns: list[Turn]) -> bool:
    if line["type"] != "user":
        return False
    roles = {turn.role for turn in turns}
    return "user" in roles and "tool" not in roles


def _sub_agent_of(line: JsonObject) -> str | None:
    """Return the name of the branch that a sub-agent's line is on, or None for the main agent's."""
    if not line.get("isSidechain"):
        return None
    agent = line.get("agentId") or "sidechain"
    return f"agent-{agent}"


def _turns_of(line: JsonObject, tools: ToolNames) -> list[Turn]:
    attachment = as_object(line.get("attachment"))
    if attachment.get("type") == "queued_command":  # What was typed while the agent was busy is logged only here.
        is_prompt = attachment.get("commandMode") in (None, "prompt")
        if not (is_prompt and _was_typed(line) and _was_typed(attachment)):
            return []
        key = "attachment"
        turns = blocks.split(attachment, "user", tools, key="prompt")
    elif line.get("type") in ("user", "assistant"):
        key = "message"
        message = line["message"]
        if not isinstance(message, dict):
            message = {"content": message}
        turns = blocks.split(message, _role_of_line(line, message), tools)
    else:
        return []
    envelope = without(line, *_QUOTING)
    for turn in turns:
        turn.original = envelope | {key: turn.original}
    return drop_empty(turns)


def _role_of_line(line: JsonObject, message: JsonObject) -> str:
    if line["type"] == "user":
        return "user" if _was_typed(line) else "system"
    if line.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
        return "system"
    return "assistant"


def _was_typed(line: JsonObject) -> bool:
    origin = as_object(line.get("origin")).get("kind")
    if line.get("parent_tool_use_id") or origin in _OTHER_ORIGINS:
        return False
    return not is_set(line, *_NOT_TYPED)


FORMAT = JsonFormat("claude-code", precedence=70, recognises=recognises, read=read)
