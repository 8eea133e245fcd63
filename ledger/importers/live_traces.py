"""Decide when the model calls of a live trace can be recorded. It has no I/O.

A span is exported when it ends, so a call comes before the spans above it. Those may be the only ones to name the
person or the conversation, or to show that a prompt is a sub-agent's. A call is ready when any of these holds:

1. All the spans above it have come.
2. Its trace is still running, has named the subject and the conversation, and leaves no doubt about who speaks.
3. It has waited too long, or its trace has grown too large.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.importers.fields import JsonObject
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.messages import otel_spans
from sourcekeep.ledger.importers.messages.otel_conversations import in_time_order
from sourcekeep.ledger.importers.messages.otel_spans import Span
from sourcekeep.ledger.importers.messages.otel_traces import BYTES_A_SPAN, ModelCall, SpanReader, Trace
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

MAX_TRACE_BYTES = 32 << 20


@dataclass(eq=False)
class LiveTrace:
    """A trace that may get more spans, with those of its calls that have yet to be recorded."""

    trace: Trace
    caller: Caller  # who sent its latest span
    heard_at: float  # when that came
    requested_subject: str | None = None  # whose it is if none of its spans says, as a request has said
    lost_a_piece: bool = False  # If so, it may have had a subject that is known no longer.
    first_prompts: set[str] | None = None  # the ids of the user's messages in its first call
    came_at: dict[ModelCall, float] = field(default_factory=dict)  # for each call that waits

    def add(self, reader: SpanReader, spans: Iterable[Span], now: float) -> list[Skipped]:
        """Take in some of its spans, and return a skip for each that cannot be read whole."""
        skips = []
        for span in spans:
            where = f"span {span.id} of {span.trace}"
            if where not in self.trace.calls:  # Otherwise it was sent twice.
                outcomes = read_or_skip(where, reader.add, self.trace, where, span)
                skips += [outcome for outcome in outcomes if isinstance(outcome, Skipped)]

        self.heard_at = now
        for call in in_time_order(self.trace.calls.values()):
            self.came_at.setdefault(call, now)
            if self.first_prompts is None:
                self.first_prompts = _prompts_of(call)
        return skips

    def take_ready(self, now: float, wait: float) -> list[ModelCall]:
        """Return the calls that are ready, which then wait no longer."""
        waiting = in_time_order(self.came_at)
        if self.has_ended(now, wait) or self._is_too_large():
            ready = waiting
        else:
            settled = list(takewhile(self._is_settled, waiting))  # A call does not overtake an earlier one.
            unsettled = waiting[len(settled) :]
            ready = settled + [call for call in unsettled if self._deadline_of(call, wait) <= now]

        for call in ready:
            del self.came_at[call]
        self.trace.calls = {key: call for key, call in self.trace.calls.items() if call in self.came_at}
        return ready

    def has_ended(self, now: float, wait: float) -> bool:
        """Return whether it has been quiet for so long that no more spans are expected."""
        return self.heard_at + wait <= now

    def due(self, wait: float) -> float:
        """Return when it ends, or when a call of it may wait no longer if that is sooner."""
        return min([self.heard_at + wait, *(self._deadline_of(call, wait) for call in self.came_at)])

    def trim(self) -> None:
        """Forget the spans of a trace that is too large even without its calls. Its names are kept."""
        if self._is_too_large():
            self.trace.tree.clear()
            self.trace.prompted.clear()

    def _deadline_of(self, call: ModelCall, wait: float) -> float:
        """A call that lacks a name waits for as long as its trace goes on."""
        if self._is_named(call):
            return self.came_at[call] + wait
        return self.heard_at + wait

    def _is_named(self, call: ModelCall) -> bool:
        """Return whether the call's subject and conversation are both known."""
        return bool(call.subject or self.trace.subject) and bool(call.conversation or self.trace.conversation)

    def _is_settled(self, call: ModelCall) -> bool:
        """Return whether rule 1 or rule 2 holds for a call."""
        ancestry = self.trace.ancestry(call)
        if ancestry.is_complete:
            return True
        if self.trace.has_root:  # The root ends last, so the spans that are missing are only late.
            return False
        # A sub-agent is started by an earlier call, so only a prompt that the first call lacked can be its own.
        has_later_prompt = bool(_prompts_of(call).difference(self.first_prompts or ()))
        return self._is_named(call) and (ancestry.is_under_tool or not has_later_prompt)

    def _is_too_large(self) -> bool:
        messages = {record.original for call in self.came_at for record in call.inputs + call.outputs}
        return BYTES_A_SPAN * len(self.trace.tree) + sum(map(len, messages)) > MAX_TRACE_BYTES


class Arrival(NamedTuple):
    """The spans of one request."""

    by_trace: Mapping[str, list[Span]]
    skips: list[Skipped]


def sort_out(export: JsonObject) -> Arrival:
    """Group the spans of an OTLP request by the id of their trace."""
    by_trace = defaultdict(list)
    skips = []
    for number, span in enumerate(otel_spans.find_spans(export), 1):
        if span.trace and span.id:
            by_trace[span.trace].append(span)
        else:
            skips.append(Skipped(f"span {number}", "it lacks the id of its trace, or its own"))
    return Arrival(by_trace, skips)


def span_reader(subject_field: str) -> SpanReader:
    """Return a reader for the spans of one request."""
    # An attribute that is called 'subject' may be an e-mail's, so it counts only if it is the chosen one.
    return SpanReader(Options(subject_field=subject_field, columns={"subject": ""}), openai_chat.turns_of)


def _prompts_of(call: ModelCall) -> set[str]:
    return {str(record.id) for record in call.inputs if record.role == "user"}
