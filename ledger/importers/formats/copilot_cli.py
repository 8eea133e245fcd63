"""GitHub Copilot CLI's events.jsonl: one line for each thing that happened in a session.

A line's `parentId` is only the line before it. A rewind cuts the file short, and makes no branch.
"""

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
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, repeats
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
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

# Thinking, pieces of a message that follows whole, and the calls that name the session or measure it.
_NOT_SAID = ("assistant.", "model.")


def recognises(data: Json) -> bool:
    """Return whether a value is a line of a session's events, or a list that has one."""
    return any(map(_is_telling_line, objects_in(data)))


def _is_telling_line(line: JsonObject) -> bool:
    data = as_object(line.get("data"))
    if line.get("type") == "session.start":
        return "sessionId" in data
    return line.get("type") in ("user.message", "assistant.message") and isinstance(data.get("content"), str)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Return the records of one file."""
    return repeats.as_whole_log(_read_lines(values, _Session(options)))


def _read_lines(values: Iterable[Value], session: "_Session") -> Iterator[Record | Skipped]:
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, session.read_line, entry.where, entry.data)


class _Session:
    """Reads the lines of a session in order."""

    def __init__(self, options: Options):
        self._options = options
        self._ids = Ids()
        self._tools: ToolNames = {}
        self._early_calls: set[str] = set()  # the ids of those that began before any message asked for them
        self._header: JsonObject = {}
        self._began: float | None = None
        self._seed: Json = None

    def read_line(self, where: str, line: Json) -> Iterator[Record | Skipped]:
        """Yield the records of one line."""
        if not isinstance(as_object(line).get("type"), str):
            raise ValueError("it is not an event with a 'type'")
        data = as_object(line.get("data"))
        if line["type"] == "session.start":
            self._header = line
            self._began = self._options.logged_time(data.get("startTime") or line.get("timestamp"))
            return
        data = self._without_early_calls(line["type"], data)
        sub_agent = line.get("agentId") or data.get("parentToolCallId")
        turns = drop_empty(_turns_of(line, data, self._tools, is_sub_agent=bool(sub_agent)))
        if not turns:
            return

        start = as_object(self._header.get("data"))
        name = name_of(start.get("sessionId"), "sessionId")
        time = self._options.logged_time(line.get("timestamp"))
        self._seed = self._seed or [time, turns[0].text]
        message_id = name_of(line.get("id"), "id") or self._ids.generate(name, time)
        branch = f"agent-{sub_agent}" if sub_agent else None
        for turn in turns:
            turn.original = line | {"data": turn.original}
        drafts = draft_records(
            where, turns, message_id, time=time, format="copilot-cli", branch=branch, chat_time=self._began
        )

        scopes = (line, data, self._header, start)
        project = self._options.project(as_object(start.get("context")).get("cwd"))
        subject = self._options.subject_of(project, *scopes)
        records = assign_history(drafts, subject, name, seed=self._seed, others=also_about(*scopes))
        yield from map(self._ids.make_distinct, records)

    def _without_early_calls(self, kind: str, data: JsonObject) -> JsonObject:
        """Return a line's data without the requests for calls that were logged, and so recorded, before it."""
        call_id = data.get("toolCallId")
        if kind == "tool.execution_start" and call_id is not None and str(call_id) not in self._tools:
            self._early_calls.add(str(call_id))
        if kind != "assistant.message" or not self._early_calls:
            return data
        requests = []
        for request in as_list(data.get("toolRequests")):
            call_id = str(as_object(request).get("toolCallId"))
            if call_id in self._early_calls:
                self._early_calls.remove(call_id)  # Some models use an id again.
            else:
                requests.append(request)
        return data | {"toolRequests": requests} if "toolRequests" in data else data


def _turns_of(line: JsonObject, data: JsonObject, tools: ToolNames, *, is_sub_agent: bool) -> list[Turn]:
    kind = line["type"]
    if kind in ("user.message", "assistant.message") and "content" not in data:
        others = without(data, "transformedContent", "attachments", "toolRequests")
        unknown_fields.require_no_words({"data": others}, expected="data.content")
    if kind == "user.message":
        return _turns_of_prompt(data, is_sub_agent=is_sub_agent)
    if kind == "assistant.message":
        calls = [blocks.call_text(request, tools) for request in as_list(data.get("toolRequests"))]
        return blocks.split(data, "assistant", tools, calls=calls)
    if kind in ("tool.execution_start", "tool.user_requested"):
        if str(data.get("toolCallId")) in tools:  # The message that asked for it has it.
            return []
        role = "assistant" if kind == "tool.execution_start" else "system"
        return [Turn(role, blocks.call_text(data, tools), data)]
    if kind == "tool.execution_complete":
        return [Turn("tool", _result_text(data), data, name=tools.get(str(data.get("toolCallId"))))]
    if line.get("ephemeral") or kind.startswith(_NOT_SAID):
        return []
    if kind == "session.error":
        return [Turn("system", blocks.text_of(data.get("message")), data)]
    # Instructions, skills, notifications, summaries, and whatever else a later version shows the model.
    return [Turn("system", blocks.text_of(first_of(data, "content", "summaryContent")), data)]


def _turns_of_prompt(data: JsonObject, *, is_sub_agent: bool) -> list[Turn]:
    was_typed = data.get("source") in (None, "", "user") and not data.get("isAutopilotContinuation")
    role = "user" if was_typed and not is_sub_agent else "system"
    if not data.get("content") and data.get("attachments"):
        return [Turn(role, "[file]", data)]
    turns = blocks.split(data, role, {})
    if len(turns) > 1:  # What the model was shown holds the text of each of them.
        turns = blocks.split(without(data, "transformedContent"), role, {})
    return turns


def _result_text(data: JsonObject) -> str:
    result = blocks.result_in(without(data, "error", "model", "toolTelemetry"), ["result"])
    if isinstance(result, dict):
        result = result.get("content", result)
    error = data.get("error")
    error = as_object(error).get("message", error)
    return blocks.join_lines([blocks.text_of(result), blocks.text_of(error)])


FORMAT = JsonFormat("copilot-cli", precedence=61, recognises=recognises, read=read)
