"""OpenClaw's session logs: a header, and then a tree of entries that is written a line at a time."""

import re
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_object,
    first_of,
    name_of,
    one_or_many,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, branches, openclaw_prompts, repeats
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import (
    Ids,
    assign_history,
    draft_records,
    drop_empty,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_BYTES = 32 << 20  # how far back a rewind can still mark what it abandons
_BYTES_FOR_AN_ENTRY = 500
_TRAJECTORY = "it is one of OpenClaw's trajectories, which repeat its sessions: import the session's own .jsonl file"
_NOT_SAID = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)|</?final>|\[\[\s*reply_to[\w:. -]{0,80}\]\] ?", re.DOTALL)


def recognises(data: Json) -> bool:
    """Return whether a value is a line of a session log, or a list that has one."""
    return any(map(_is_telling_line, objects_in(data)))


def _is_telling_line(line: JsonObject) -> bool:
    if line.get("type") == "session":
        return {"id", "timestamp"} <= line.keys() and ("cwd" in line or "version" in line)
    if line.get("type") == "message":
        return "parentId" in line and {"role", "timestamp"} <= as_object(line.get("message")).keys()
    return _is_trajectory(line)


def _is_trajectory(line: Json) -> bool:
    return as_object(line).get("traceSchema") == "openclaw-trajectory"


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Yield the records of one file."""
    log = _Log({}, options)
    for entry in list_entries(values):
        if _is_trajectory(entry.data):
            yield Skipped(entry.where, _TRAJECTORY)
            break
        if as_object(entry.data).get("type") == "session":
            yield from log.flush()
            log = _Log(entry.data, options)
            continue
        yield from read_or_skip(entry.where, log.add, entry.where, entry.data)
        if log.waiting_bytes > _WINDOW_BYTES:
            yield from log.flush()
    yield from log.flush()


class _Log:
    """Collects one session's records, which must wait because a later line may put them on a side branch."""

    def __init__(self, header: JsonObject, options: Options):
        self._header = header
        self._options = options
        self._ids = Ids()
        self._seed: Json = None
        self._parents: dict[str, str | None] = {}  # by entry
        self._leaf: str | None = None  # where the live thread ends
        self._last_written: str | None = None  # A line that names this as its parent goes on from the leaf.
        self._waiting: list[tuple[str, Record]] = []  # each with its entry's id
        self.waiting_bytes = 0

    def add(self, where: str, line: Json) -> list[Skipped]:
        """Take in one line. Its records come out of `flush`, so the list that this returns is empty."""
        if "type" not in as_object(line):
            raise ValueError("it is not an entry with a 'type'")
        name = name_of(self._header.get("id"), "id")
        time = self._options.logged_time(line.get("timestamp") or as_object(line.get("message")).get("timestamp"))
        entry_id = name_of(line.get("id"), "id") or self._ids.generate(name, time)
        self._link(entry_id, line)
        turns = drop_empty(_turns_of(line))
        if not turns:
            return []

        self._seed = self._seed or [time, turns[0].text]
        began = self._options.logged_time(self._header.get("timestamp"))
        drafts = draft_records(where, turns, entry_id, time=time, format="openclaw", chat_time=began)
        subject = self._options.subject_of(self._options.project(self._header.get("cwd")), line, self._header)
        for record in assign_history(drafts, subject, name, seed=self._seed, others=also_about(line, self._header)):
            if isinstance(record, Record):
                self._ids.make_distinct(record)
                if line.get("id") and time:  # A fork begins with its parent's lines, under their old ids and times.
                    record.origin = repeats.shared_origin(record)
                self._waiting.append((entry_id, record))
                self.waiting_bytes += 2 * len(record.original)
        return []

    def _link(self, entry_id: str, line: JsonObject) -> None:
        """Put an entry into the tree. One of the type 'leaf' only moves the end of the live thread."""
        is_move = line["type"] == "leaf"
        parent = name_of(line.get("targetId" if is_move else "parentId"), "parentId")
        # The gateway's own notes may lack a parent. Only a prompt can begin the session anew.
        starts_anew = "parentId" in line and as_object(line.get("message")).get("role") == "user"
        follows = parent == self._last_written or (parent is None and not starts_anew)
        if follows and not is_move:
            parent = self._leaf
        self._parents.setdefault(entry_id, parent)
        self._last_written = name_of(line.get("appendParentId"), "appendParentId") or entry_id
        if is_move or line.get("appendMode") != "side":
            self._leaf = entry_id
        self.waiting_bytes += _BYTES_FOR_AN_ENTRY

    def flush(self) -> Iterator[Record]:
        """Yield the records that wait, each marked with the side branch that it is on."""
        branch_by_id = branches.find(self._parents, self._leaf)
        waiting = self._waiting
        self._waiting = []
        self._parents = {}
        self.waiting_bytes = 0
        for entry_id, record in waiting:
            record.branch = branch_by_id[entry_id]
            yield record


def _turns_of(line: JsonObject) -> list[Turn]:
    if line["type"] != "message" and not isinstance(line.get("message"), dict):
        # A summary or an extension's note has text, and bookkeeping has none.
        return [Turn("system", blocks.text_of(first_of(line, "summary", "content")), line)]
    turns = _turns_of_message(line["message"])
    for turn in turns:
        turn.original = line | {"message": turn.original}
    return turns


def _turns_of_message(message: JsonObject) -> list[Turn]:
    role = message.get("role")
    if not isinstance(role, str):
        raise ValueError("it is not a message with a 'role'")
    if role == "toolResult":
        name = name_of(message.get("toolName"), "toolName")
        content = [part for block in one_or_many(message.get("content")) for part in _unwrap_result(block)]
        return [Turn("tool", blocks.text_of(content), message, name)]
    if role == "bashExecution":
        text = blocks.join_lines([f"$ {message.get('command')}", blocks.text_of(message.get("output"))])
        return [Turn("tool", text, message, "bash")]
    if role == "assistant" and message.get("model") != "gateway-injected":
        return _turns_of_reply(message)
    sender = as_object(message.get("provenance")).get("kind")
    if role == "user" and sender in (None, "external_user"):
        divided = [part for block in one_or_many(message.get("content")) for part in _divide_prompt(block)]
        return blocks.split(message | {"content": divided}, "user", {})
    return [Turn("system", blocks.text_of(first_of(message, "content", "summary")), message)]


def _unwrap_result(block: Json) -> list[Json]:
    """Return the blocks of a result. One that is mirrored from another agent's harness has them in a block more."""
    if as_object(block).get("type") == "toolResult":
        return one_or_many(blocks.result_in(block))
    return [block]


def _turns_of_reply(message: JsonObject) -> list[Turn]:
    turns = blocks.split(message, "assistant", {})
    for turn in turns:
        turn.text = _NOT_SAID.sub("", turn.text)
    return drop_empty(turns) or [
        Turn("system", blocks.text_of(message.get("errorMessage")), without(message, "content"))
    ]


def _divide_prompt(block: Json) -> list[Json]:
    """Return a block of a prompt as what the gateway added, and what the person wrote."""
    text = as_object(block).get("text", block)
    if not isinstance(text, str):
        return [block]
    typed, added = openclaw_prompts.separate(text)
    if not added:
        return [block]
    return [blocks.injected_text(added), {"type": "text", "text": typed}]


FORMAT = JsonFormat("openclaw", precedence=62, recognises=recognises, read=read)
