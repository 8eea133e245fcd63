"""OpenTelemetry GenAI traces. Every model call repeats the history, so a message is known by its content."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, first_of, name_of
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import otel_spans
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.otel_messages import messages_of
from sourcekeep.ledger.importers.messages.otel_spans import Span
from sourcekeep.ledger.importers.messages.records import assign_history, draft_records, drop_empty, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_BYTES = 64 << 20  # Spans are put in order within this much of a file.
_BYTES_A_SPAN = 500
_BYTES_A_REFERENCE = 8
_KIND_KEYS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "ai.operationId")
_TOOL_KINDS = ("execute_tool", "tool", "ai.toolcall")
_AGENT_KINDS = ("invoke_agent", "agent")
_CUT = "a length limit of the tracer cut its messages short; the whole ones were read"


def recognises(data: Json) -> bool:
    keys = as_object(data).keys()
    if keys & {*otel_spans.ENVELOPES, *otel_spans.ENVELOPES_OF_LOGS}:
        return True
    return "text" not in keys and any(otel_spans.find_spans(data))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    traces = _Traces(options)
    for value in values:
        yield from read_or_skip(value.where, traces.add_spans, value)
        if traces.size > _WINDOW_BYTES:
            yield from traces.records()
            traces = _Traces(options)
    yield from traces.records()


@dataclass
class _Call:
    """One call of a model, with the messages that went in and came out."""

    where: str
    trace: str
    span: str
    conversation: str | None
    subject: str | None
    start: float | None
    end: float | None
    inputs: list[Record] = field(default_factory=list)
    outputs: list[Record] = field(default_factory=list)


class _Node(NamedTuple):
    """A span's place in the tree of its trace."""

    parent: str
    kind: str


class _Traces:
    """Collects spans in any order, and then gives the messages of each conversation once, in order of time."""

    def __init__(self, options: Options):
        self._options = options
        self._tools: ToolNames = {}
        self._calls: dict[object, _Call] = {}
        self._tree: dict[tuple[str, str], _Node] = {}  # by trace and span
        self._conversations: dict[str, str] = {}  # by trace, since often only one of its spans says
        self._subjects: dict[str, str] = {}  # by trace, and by conversation
        self._drafts: dict[bytes, Record] = {}  # by hash, so that a repeated message is in memory once
        self.size = 0  # an estimate of the bytes in memory

    def add_spans(self, value: Value) -> Iterator[Record | Skipped]:
        """Take in a value's spans, and yield a skip for each that cannot be read whole."""
        for number, span in enumerate(otel_spans.find_spans(value.data), 1):
            where = f"{value.where}, span {number}"
            yield from read_or_skip(where, self._add_span, where, span)

    def _add_span(self, where: str, span: Span) -> Iterator[Skipped]:
        conversation = name_of(first_of(span.attributes, "gen_ai.conversation.id", "session.id"), "session.id")
        subject = self._options.named_in(span.attributes, {"attributes": span.attributes})
        self._note_context(span, conversation, subject)
        messages = messages_of(span)
        if messages.inputs or messages.outputs:
            call = _Call(
                where=where,
                trace=span.trace,
                span=span.id,
                conversation=conversation,
                subject=subject,
                start=self._options.logged_time(span.start),
                end=self._options.logged_time(span.end or span.start),
            )
            # Log records bring a call's messages one at a time.
            key = (span.trace, span.id) if span.is_log else where
            call = self._calls.setdefault(key, call)
            call.inputs += self._draft(where, messages.inputs)
            call.outputs += self._draft(where, messages.outputs)
        if messages.cut:
            yield Skipped(where, _CUT)

    def _note_context(self, span: Span, conversation: str | None, subject: str | None) -> None:
        self.size += _BYTES_A_SPAN
        if not span.is_log:
            kind = str(first_of(span.attributes, *_KIND_KEYS)).lower()
            self._tree[span.trace, span.id] = _Node(span.parent, kind)
        if conversation:
            self._conversations.setdefault(span.trace, conversation)
        if subject and span.trace:
            self._subjects.setdefault(span.trace, subject)
        if subject and conversation:
            self._subjects.setdefault(conversation, subject)

    def _draft(self, where: str, messages: list[JsonObject]) -> Iterator[Record]:
        """Yield the records of these messages, each with a hash of its content for an id."""
        turns: list[Turn] = []
        for message in messages:
            turns += openai_chat.turns_of(message, self._tools)
        for record in draft_records(where, drop_empty(turns), "", time=None, format="otel"):
            # Tracers space the same arguments differently as output and as input.
            unspaced = "".join(record.text.split())
            record.id = sha256(f"{record.role} {unspaced}".encode()).hexdigest()
            key = sha256(record.original + record.id.encode()).digest()
            if key in self._drafts:
                self.size += _BYTES_A_REFERENCE
            else:
                self.size += 2 * len(record.original) + _BYTES_A_SPAN
            yield self._drafts.setdefault(key, record)

    def records(self) -> Iterator[Record | Skipped]:
        """Yield the records of all the spans taken in, a conversation at a time."""
        for trace, name in self._conversations.items():
            if trace in self._subjects:
                self._subjects.setdefault(name, self._subjects[trace])
        conversations: dict[tuple[str | None, str], list[_Call]] = defaultdict(list)
        for call in sorted(self._calls.values(), key=lambda call: call.start or 0):
            name = call.conversation or self._conversations.get(call.trace) or call.trace
            subject = call.subject or self._subjects.get(call.trace) or self._subjects.get(name)
            conversations[subject, name].append(call)
        for (subject, name), calls in conversations.items():
            yield from read_or_skip(calls[0].where, self._read_conversation, subject, name, calls)

    def _read_conversation(self, subject: str | None, name: str, calls: list[_Call]) -> Iterator[Record | Skipped]:
        first_traces: dict[str, str] = {}
        prompted_traces: set[str] = set()  # those in which the person has spoken
        records = []
        for call in calls:
            kinds = self._kinds_above(call)
            is_under_tool = any(kind in _TOOL_KINDS for kind in kinds)
            is_nested_agent = sum(kind in _AGENT_KINDS for kind in kinds) > 1
            is_sub_agent = is_under_tool or (is_nested_agent and call.trace in prompted_traces)
            for record in _new_records(call, first_traces):
                if record.role == "user" and is_sub_agent:
                    record.role = "system"
                elif record.role == "user":
                    prompted_traces.add(call.trace)
                records.append(record)
        subject = subject or self._options.subject_of()
        return assign_history(records, subject, name or None, seed=records[0].id)

    def _kinds_above(self, call: _Call) -> list[str]:
        """Return the kinds of a call's span and of all those above it."""
        kinds: dict[str, str] = {}
        span = call.span
        while (call.trace, span) in self._tree and span not in kinds:
            node = self._tree[call.trace, span]
            kinds[span] = node.kind
            span = node.parent
        return list(kinds.values())


def _new_records(call: _Call, first_traces: dict[str, str]) -> Iterator[Record]:
    """Yield a call's messages that are not in `first_traces`, and note there, by id, the trace that brought each."""
    replies = [index for index, record in enumerate(call.inputs) if record.role == "assistant"]
    last_reply = max(replies, default=-1)
    last_input = len(call.inputs) - 1
    counts: Counter[str | None] = Counter()
    for index, record in enumerate(call.inputs + call.outputs):
        counts[record.id] += 1
        event_id = f"message-{record.id}-{counts[record.id]}"
        # The same prompt or reply in another trace was said again, in a call that does not carry the history.
        is_newest = index >= last_input and index > last_reply and record.role != "system"
        if is_newest and first_traces.get(event_id, call.trace) != call.trace:
            event_id += f"-{call.trace}"
        if event_id in first_traces:
            continue
        first_traces[event_id] = call.trace

        if index <= last_reply:  # It is from some earlier time, so it is left undated.
            time = None
        elif index <= last_input:
            time = call.start
        else:
            time = call.end
        yield replace(record, where=call.where, id=event_id, time=time, recurs=True)


FORMAT = JsonFormat("otel", precedence=80, recognises=recognises, read=read)
