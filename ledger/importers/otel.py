"""OpenTelemetry GenAI traces. Every model call repeats the history, so a message is known by its content."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import blocks, openai_chat, otel_spans
from sourcekeep.ledger.importers.fields import first_of, name_of, object_of
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.otel_messages import messages_of
from sourcekeep.ledger.importers.otel_spans import Span
from sourcekeep.ledger.importers.records import attempt, drafts, placed, with_text

_HELD_BYTES = 64 << 20  # spans are put in order within this much of a file
_BYTES_A_SPAN = 500
_KINDS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "ai.operationId")
_TOOL, _AGENT = ("execute_tool", "tool", "ai.toolcall"), ("invoke_agent", "agent")
_CUT = "a length limit of the tracer cut its messages short; the whole ones were read"


def recognises(data: Any) -> bool:
    keys = object_of(data).keys()
    if keys & {*otel_spans.ENVELOPES, *otel_spans.ENVELOPES_OF_LOGS}:
        return True
    return "text" not in keys and any(otel_spans.spans(data))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    traces = _Traces(options)
    for value in values:
        yield from attempt(value.where, traces.add_all, value)
        if traces.size > _HELD_BYTES:
            yield from traces.records()
            traces = _Traces(options)
    yield from traces.records()


@dataclass
class _Call:
    where: str
    trace: str
    span: str
    conversation: str | None
    subject: str | None
    start: float | None
    end: float | None
    inputs: list[Record] = field(default_factory=list)
    outputs: list[Record] = field(default_factory=list)


class _Traces:
    def __init__(self, options: Options):
        self._options, self._tools, self.size = options, blocks.Tools(), 0
        self._calls: dict[object, _Call] = {}
        self._tree: dict[tuple[str, str], tuple[str, str]] = {}  # each span's parent and kind
        self._conversations: dict[str, str] = {}  # by trace, since often only one of its spans says
        self._subjects: dict[str, str] = {}  # by trace, and by conversation
        self._known: dict[bytes, Record] = {}

    def add_all(self, value: Value) -> Iterator[Record | Skip]:
        for number, span in enumerate(otel_spans.spans(value.data), 1):
            where = f"{value.where}, span {number}"
            yield from attempt(where, self._add, where, span)

    def _add(self, where: str, span: Span) -> list[Skip]:
        conversation = name_of(first_of(span.attributes, "gen_ai.conversation.id", "session.id"), "session.id")
        subject = self._options.named_in(span.attributes, {"attributes": span.attributes})
        self._note(span, conversation, subject)
        found = messages_of(span)
        if found.inputs or found.outputs:
            start, end = self._options.logged_time(span.start), self._options.logged_time(span.end or span.start)
            call = _Call(where, span.trace, span.id, conversation, subject, start, end)
            # Log records bring a call's messages one at a time.
            call = self._calls.setdefault((span.trace, span.id) if span.is_log else where, call)
            call.inputs += self._drafts(where, found.inputs)
            call.outputs += self._drafts(where, found.outputs)
        return [Skip(where, _CUT)] if found.cut else []

    def _note(self, span: Span, conversation: str | None, subject: str | None) -> None:
        self.size += _BYTES_A_SPAN
        if not span.is_log:
            self._tree[span.trace, span.id] = span.parent, str(first_of(span.attributes, *_KINDS)).lower()
        if conversation:
            self._conversations.setdefault(span.trace, conversation)
        for key in filter(None, (span.trace, conversation)) if subject else ():
            self._subjects.setdefault(key, subject or "")

    def _drafts(self, where: str, messages: list[dict[str, Any]]) -> Iterator[Record]:
        turns = with_text(turn for message in messages for turn in openai_chat.turns_of(message, self._tools))
        for record in drafts(where, turns, "", None, "otel"):
            # Tracers space the same arguments differently as output and as input.
            record.id = sha256(f"{record.role} {''.join(record.text.split())}".encode()).hexdigest()
            key = sha256(record.original + record.id.encode()).digest()
            self.size += 8 if key in self._known else 2 * len(record.original) + _BYTES_A_SPAN
            yield self._known.setdefault(key, record)

    def records(self) -> Iterator[Record | Skip]:
        threads: dict[tuple[str | None, str], list[_Call]] = defaultdict(list)
        for trace, name in self._conversations.items():
            if trace in self._subjects:
                self._subjects.setdefault(name, self._subjects[trace])
        for call in sorted(self._calls.values(), key=lambda call: call.start or 0):
            name = call.conversation or self._conversations.get(call.trace) or call.trace
            threads[call.subject or self._subjects.get(call.trace) or self._subjects.get(name), name].append(call)
        for (subject, name), calls in threads.items():
            yield from attempt(calls[0].where, self._thread, subject, name, calls)

    def _thread(self, subject: str | None, name: str, calls: list[_Call]) -> Iterator[Record | Skip]:
        first_seen: dict[str, str] = {}  # the trace, by id
        asked: set[str] = set()  # the traces in which the person has spoken
        found = []
        for call in calls:
            above = self._kinds_above(call)
            nested = sum(kind in _AGENT for kind in above) > 1 and call.trace in asked
            delegated = nested or any(kind in _TOOL for kind in above)
            for record in _unseen(call, first_seen):
                if record.role == "user" and delegated:
                    record.role = "system"
                asked |= {call.trace} if record.role == "user" else set()
                found.append(record)
        return placed(found, subject or self._options.subject_of(), name or None, found[0].id)

    def _kinds_above(self, call: _Call) -> list[str]:
        kinds, span = {}, call.span
        while (call.trace, span) in self._tree and span not in kinds:
            parent, kinds[span] = self._tree[call.trace, span]
            span = parent
        return list(kinds.values())


def _unseen(call: _Call, first_seen: dict[str, str]) -> Iterator[Record]:
    """What precedes the last reply in a call's input is from some earlier time, so it is left undated."""
    counts: Counter[str | None] = Counter()
    replied = max((at for at, record in enumerate(call.inputs) if record.role == "assistant"), default=-1)
    for at, record in enumerate([*call.inputs, *call.outputs]):
        counts[record.id] += 1
        event_id = f"message-{record.id}-{counts[record.id]}"
        # The same prompt or reply in another trace was said again, in a call that does not carry the history.
        newest = at >= len(call.inputs) - 1 and at > replied and record.role != "system"
        if newest and first_seen.get(event_id, call.trace) != call.trace:
            event_id += f"-{call.trace}"
        if event_id not in first_seen:
            first_seen[event_id] = call.trace
            time = None if at <= replied else call.start if at < len(call.inputs) else call.end
            yield replace(record, where=call.where, id=event_id, time=time, recurs=True)
