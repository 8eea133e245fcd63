"""Hold the model calls of live traces until it is known whose they are. It has no I/O, and is not safe for threads.

A span is exported when it ends, so a call comes before the spans above it. Those may be the only ones to name the
person or the conversation, or to show that a prompt is a sub-agent's. A call is ready when any of these holds:

1. All the spans above it have come.
2. Its trace is still running, has named the subject and the conversation, and leaves no doubt about who speaks.
3. It has waited too long, or memory is short.
"""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import NamedTuple

from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.importers.fields import JsonObject
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.messages import otel_spans
from sourcekeep.ledger.importers.messages.otel_conversations import history_of, in_time_order
from sourcekeep.ledger.importers.messages.otel_traces import BYTES_A_SPAN, ModelCall, SpanReader, Trace
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

MAX_BYTES = 256 << 20
_MAX_CONVERSATIONS = 100_000


class Sender(NamedTuple):
    """Who sent some spans, and whose they are if none of them says."""

    caller: Caller
    default_subject: str | None


class _Key(NamedTuple):
    """A trace's or a conversation's name. Other tenants, and tokens that are tied to other subjects, have their own."""

    tenant: str
    tied_subject: str | None
    name: str


@dataclass(eq=False)
class _Held:
    """A trace that may get more spans."""

    trace: Trace
    sender: Sender  # of its latest span
    heard_at: float  # when that came
    came_at: dict[ModelCall, float] = field(default_factory=dict)  # for each call that waits
    first_prompts: set[str | None] | None = None  # the ids of the user's messages in its first call
    size: int = 0

    def is_named(self, call: ModelCall) -> bool:
        """Return whether the call's subject and conversation are both known."""
        return bool(call.subject or self.trace.subject) and bool(call.conversation or self.trace.conversation)

    def is_settled(self, call: ModelCall) -> bool:
        """Return whether rule 1 or rule 2 holds for a call."""
        ancestry = self.trace.ancestry(call)
        if ancestry.is_complete:
            return True
        if self.trace.has_root:  # The root ends last, so the spans that are missing are only late.
            return False
        # A sub-agent is started by an earlier call, so only a prompt that the first call lacked can be its own.
        has_later_prompt = bool(_prompts_of(call).difference(self.first_prompts or ()))
        return self.is_named(call) and (ancestry.is_under_tool or not has_later_prompt)


class Arrival(NamedTuple):
    """What one request has brought."""

    calls: list[ModelCall]  # its own
    ready: list[ModelCall]  # those that can now be recorded, of this request or of earlier ones
    skips: list[Skipped]


class LiveTraces:
    """The recent traces of one process. A call stays here until it is given to forget()."""

    def __init__(self) -> None:
        self._held: OrderedDict[_Key, _Held] = OrderedDict()  # from the one that was heard of longest ago
        self._by_trace: dict[Trace, _Held] = {}
        self._subjects: OrderedDict[_Key, str] = OrderedDict()  # by conversation
        self._span_numbers = count(1)
        self._size = 0

    @property
    def is_full(self) -> bool:
        """Whether the oldest traces must give way."""
        return self._size > MAX_BYTES

    def add(self, sender: Sender, export: JsonObject, subject_field: str, now: float) -> Arrival:
        """Take in the spans of one OTLP request."""
        # An attribute that is called 'subject' may be an e-mail's, so it counts only if it is the chosen one.
        reader = SpanReader(Options(subject_field=subject_field, columns={"subject": ""}), openai_chat.turns_of)
        skips: list[Skipped] = []
        touched: dict[_Held, None] = {}
        for span in otel_spans.find_spans(export):
            where = f"span {next(self._span_numbers)}"
            if not span.trace or not span.id:
                skips.append(Skipped(where, "it lacks the id of its trace, or its own"))
                continue
            held = self._hold(sender, span.trace, now)
            touched[held] = None
            outcomes = read_or_skip(where, reader.add, held.trace, where, span)
            skips += [outcome for outcome in outcomes if isinstance(outcome, Skipped)]

        for call in in_time_order(reader.calls):
            held = self._by_trace[call.trace]
            held.came_at[call] = now
            if held.first_prompts is None:
                held.first_prompts = _prompts_of(call)
        for conversation, subject in reader.subjects.items():
            self._note_subject(sender, conversation, subject)
        for held in touched:
            self._measure(held)
            if held.trace.conversation and held.trace.subject:
                self._note_subject(sender, held.trace.conversation, held.trace.subject)

        ready: list[ModelCall] = []
        for held in touched:  # A call does not overtake an earlier one of its trace.
            ready += takewhile(held.is_settled, in_time_order(held.came_at))
        return Arrival(reader.calls, ready, skips)

    def overdue(self, before: float) -> dict[Sender, list[ModelCall]]:
        """Return the calls that may wait no longer, and drop the old traces that have none.

        A call that lacks a name waits until its trace has been quiet since `before`. Any other waits from when it came.
        """
        overdue: dict[Sender, list[ModelCall]] = {}
        excess = self._size - MAX_BYTES * 3 // 4 if self.is_full else 0
        for key, held in list(self._held.items()):
            if held.heard_at <= before or excess > 0:
                excess -= held.size
                calls = list(held.came_at)
                if not calls:
                    self._drop(key)
            else:
                calls = [call for call, came in held.came_at.items() if came <= before and held.is_named(call)]
            if calls:
                overdue.setdefault(held.sender, []).extend(calls)
        return overdue

    def subject_of(self, call: ModelCall) -> str | None:
        """Return the subject that a call's span names, or else its trace, its conversation or its sender."""
        sender = self._by_trace[call.trace].sender
        of_conversation = self._subjects.get(_key(sender, history_of(call)))
        return call.subject or call.trace.subject or of_conversation or sender.default_subject

    def forget(self, calls: Iterable[ModelCall]) -> None:
        """Let go of calls that have been recorded or refused. The rest of their traces is kept for later spans."""
        touched = set()
        for call in calls:
            held = self._by_trace[call.trace]
            held.came_at.pop(call, None)
            touched.add(held)
        for held in touched:
            held.trace.calls = {key: call for key, call in held.trace.calls.items() if call in held.came_at}
            self._measure(held)

    def _hold(self, sender: Sender, trace_id: str, now: float) -> _Held:
        """Return a trace, which may be new, and note that it has been heard of."""
        key = _key(sender, trace_id)
        if key not in self._held:
            trace = Trace(trace_id)
            self._held[key] = self._by_trace[trace] = _Held(trace, sender, now)
        self._held.move_to_end(key)
        held = self._held[key]
        held.sender = Sender(sender.caller, sender.default_subject or held.sender.default_subject)
        held.heard_at = now
        return held

    def _drop(self, key: _Key) -> None:
        held = self._held.pop(key)
        del self._by_trace[held.trace]
        self._size -= held.size

    def _measure(self, held: _Held) -> None:
        spans = len(held.trace.tree) + 1  # The trace itself takes about as much as one.
        size = BYTES_A_SPAN * spans + sum(call.size for call in held.came_at)
        self._size += size - held.size
        held.size = size

    def _note_subject(self, sender: Sender, conversation: str, subject: str) -> None:
        key = _key(sender, conversation)
        self._subjects.setdefault(key, subject)
        self._subjects.move_to_end(key)
        if len(self._subjects) > _MAX_CONVERSATIONS:
            self._subjects.popitem(last=False)


def _key(sender: Sender, name: str) -> _Key:
    return _Key(sender.caller.tenant, sender.caller.principal.subject, name)


def _prompts_of(call: ModelCall) -> set[str | None]:
    return {record.id for record in call.inputs if record.role == "user"}
