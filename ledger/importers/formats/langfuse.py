"""Langfuse's traces: the download of one, the answers of its API, and its exports of traces and of observations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_list, as_object, name_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats._langfuse_payloads import result_text, turns_in
from sourcekeep.ledger.importers.json_values import Value, decode, to_json
from sourcekeep.ledger.importers.messages import blocks, framework_prompts
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.gemini_content import fields_of
from sourcekeep.ledger.importers.messages.langfuse_traces import GENERATION, TOOL, Labels, Session, Step, Trace
from sourcekeep.ledger.importers.messages.records import assign_history, drop_empty, read_or_skip
from sourcekeep.ledger.importers.messages.user_ids import UserIds
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_BYTES = 64 << 20  # Traces are put in order within this much of a file.
_BYTES_A_TURN = 700
_BYTES_A_STEP = 1000
_KINDS = (GENERATION, TOOL, "SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_LISTS = ("data", "traces", "observations")
_OWN_FIELDS = (
    *("type", "input", "output", "metadata", "observations", "scores", "corrections", "comments", "statusMessage"),
    *("model", "modelParameters", "toolDefinitions", "toolCalls", "release", "version", "userId", "sessionId"),
)
_MAX_DEPTH = 4
_NO_QUESTION = (
    "The input of some Langfuse traces does not show what the person said, so it is recorded with the role 'system'."
)


def recognises(data: Json) -> bool:
    return any(_find_rows(data))


def has_headings(headings: list[str]) -> bool:
    """Return whether a table's columns are the fields of a trace or an observation, with its input and output."""
    row = dict.fromkeys(headings, GENERATION)
    return row.keys() >= {"input", "output"} and recognises(row)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    users = UserIds("userId", options)
    window = _Window(users, options)
    for value in values:
        yield from read_or_skip(value.where, window.add, value)
        if window.size > _WINDOW_BYTES:
            yield from window.records()
            window = _Window(users, options)
    yield from window.records()


def _is_observation(fields: JsonObject) -> bool:
    return fields.keys() >= {"id", "traceId", "startTime"} and fields.get("type") in _KINDS


def _has_unknown_observation(holder: JsonObject) -> bool:
    if as_object(holder.get("observations")):  # They belong in a list.
        return True
    listed = map(fields_of, as_list(holder.get("observations")))
    return any(fields.keys() & {"input", "output"} and not _is_observation(fields) for fields in listed)


def _require_no_moved_fields(row: JsonObject, wrapper: JsonObject) -> None:
    """Raise ValueError if a row lacks its input, output or observations, and seems to have them elsewhere."""
    others = without(fields_of(row), *_OWN_FIELDS)
    for expected in ("input", "output"):
        if expected not in row:
            unknown_fields.require_no_words(others, expected=expected)
    if row is wrapper.get("trace") and "observations" not in row:
        others |= without(wrapper, "trace")
    unknown_fields.require_no_marks(others, marks=(GENERATION, TOOL), expected="observations")


def _is_trace(fields: JsonObject) -> bool:
    if not fields.keys() >= {"id", "timestamp"}:
        return False
    has_observation = any(_is_observation(fields_of(each)) for each in as_list(fields.get("observations")))
    is_marked = bool(fields.keys() & {"htmlPath", "bookmarked"}) or fields.keys() >= {"projectId", "tags"}
    is_exported = fields.keys() >= {"userId", "sessionId", "tags", "input", "output", "metadata"}
    return has_observation or is_marked or is_exported


def _find_rows(data: Json, depth: int = 0) -> Iterator[JsonObject]:
    """Yield the traces and the observations in a value. Of two copies of one, the fuller comes last."""
    if depth > _MAX_DEPTH:
        return
    for item in as_list(data):
        yield from _find_rows(item, depth + 1)
    wrapper = as_object(data)
    if "id" in wrapper and (_is_trace(fields_of(wrapper)) or _is_observation(fields_of(wrapper))):
        yield wrapper
    trace = as_object(wrapper.get("trace"))
    if "id" in trace:
        is_download = any(_find_rows(wrapper.get("observations"), depth + 1))
        if is_download or _is_trace(fields_of(trace)):
            yield trace
            yield from _find_rows(trace.get("observations"), depth + 1)
    for key in _LISTS:
        yield from _find_rows(as_list(wrapper.get(key)), depth + 1)


class _Window:
    """Collects traces and observations in any order, and then gives the records of each session."""

    def __init__(self, users: UserIds, options: Options):
        self.size = 0  # an estimate of the bytes in memory
        self._users = users
        self._options = options
        self._tools: ToolNames = {}
        self._traces: dict[str, Trace] = {}
        self._turns: dict[tuple[str, str, bytes], Turn] = {}  # so that a repeated message is in memory once

    def add(self, value: Value) -> Iterator[Record | Skipped]:
        """Take in a value's traces and observations, and yield a skip for each that cannot be read."""
        rows = list(_find_rows(value.data))
        wrapper = as_object(value.data)
        if not rows and [] not in (value.data, wrapper.get("data")):
            yield Skipped(value.where, "it is neither a trace nor an observation of Langfuse")
        if rows and any(map(_has_unknown_observation, [wrapper, *rows])):
            yield Skipped(value.where, "an observation in it lacks its 'id', 'traceId', 'startTime' or a known 'type'")
        for row in rows:
            yield from read_or_skip(value.where, self._add_row, value.where, row, wrapper)

    def _add_row(self, where: str, row: JsonObject, wrapper: JsonObject) -> list[Skipped]:
        _require_no_moved_fields(row, wrapper)
        fields = fields_of(row)
        is_observation = _is_observation(fields)
        trace_id = str(name_of(fields["traceId" if is_observation else "id"], "id"))
        trace = self._traces.setdefault(trace_id, Trace(where))
        step = self._to_step(fields)
        if not is_observation:
            trace.own = step
        elif "input" in fields or "output" in fields or str(fields["id"]) not in trace.observations:
            trace.observations[str(fields["id"])] = step

        scopes = (row | {"metadata": decode(row.get("metadata"))}, fields, wrapper)
        labels = Labels(
            session=name_of(fields.get("sessionId"), "sessionId"),
            user=name_of(fields.get("userId"), "userId"),
            subject=self._options.named_in(*scopes),
            others=also_about(row, wrapper),
        )
        trace.labels = trace.labels.filled_from(labels)
        return []

    def _to_step(self, fields: JsonObject) -> Step:
        start = self._options.logged_time(fields.get("startTime") or fields.get("timestamp"))
        end = self._options.logged_time(fields.get("endTime")) or start
        step = Step(str(fields.get("type")), name_of(fields.get("parentObservationId"), "id"), start, end)
        given = decode(fields.get("input"))
        returned = decode(fields.get("output"))
        self.size += _BYTES_A_STEP

        if step.kind == TOOL:
            words = str(fields.get("name", "")).split() or ["tool"]
            step.tool = words[-1]  # It may follow words like "execute_tool".
            if given is not None:
                call = {"name": step.tool, "input": given}
                step.inputs = self._kept([Turn("assistant", blocks.call_text(call, {}), call)])
            if returned is not None:
                step.outputs = self._kept([Turn("tool", result_text(returned), {"output": returned}, step.tool)])
            return step

        inputs = turns_in(given, "user", self._tools)
        outputs = turns_in(returned, "assistant", self._tools)
        step.inputs = self._kept(inputs or [])
        step.outputs = self._kept(outputs or [])
        if inputs is None:
            text = given if isinstance(given, str) else to_json(given).decode()
            step.other_inputs = self._kept([Turn("system", text, {"input": given})])
        if outputs is None:
            step.other_outputs = self._kept([Turn("assistant", blocks.text_of(returned), {"output": returned})])
        return step

    def _kept(self, turns: list[Turn]) -> list[Turn]:
        kept = []
        for turn in drop_empty(turns):
            if turn.role == "user" and framework_prompts.is_injected(turn.text):
                turn.role = "system"
            original = to_json(turn.original)
            key = (turn.role, turn.text, original)
            if key not in self._turns:
                self._turns[key] = turn
                self.size += 3 * len(original) + _BYTES_A_TURN
            self.size += 8
            kept.append(self._turns[key])
        return kept

    def records(self) -> Iterator[Record | Skipped]:
        """Yield the records of all that was taken in, a session at a time."""
        by_session: dict[str, Labels] = defaultdict(Labels)  # Often only one of a session's traces names the user.
        for trace_id, trace in self._traces.items():
            name = trace.labels.session or trace_id
            by_session[name] = by_session[name].filled_from(trace.labels)
        sessions: dict[tuple[str, str], list[Trace]] = defaultdict(list)
        for trace_id, trace in sorted(self._traces.items(), key=lambda item: item[1].start or 0):
            name = trace.labels.session or trace_id
            labels = trace.labels.filled_from(by_session[name])
            try:
                subject = labels.subject or self._users.subject_of(labels.user)
            except ValueError as error:
                yield Skipped(trace.where, str(error))
            else:
                sessions[subject, name].append(trace)

        for (subject, name), traces in sessions.items():
            session = Session()
            for trace in traces:
                records = read_or_skip(trace.where, self._read_trace, session, trace)
                yield from assign_history(records, subject, name, seed=None, others=trace.labels.others)

    def _read_trace(self, session: Session, trace: Trace) -> Iterator[Record]:
        steps = [trace.outermost(), *trace.observations.values()]
        has_prompt = any(turn.role == "user" for step in steps for turn in step.inputs)
        if not has_prompt and any(step.other_inputs for step in steps):
            self._options.warn(_NO_QUESTION)
        return session.read(trace)


FORMAT = JsonFormat("langfuse", precedence=76, recognises=recognises, read=read)
