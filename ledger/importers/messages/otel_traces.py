"""Collect spans, in any order, into traces. A trace holds its model calls, and what its other spans say of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import JsonObject, first_of, name_of
from sourcekeep.ledger.importers.messages import framework_prompts, gemini_content, otel_adk
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.otel_messages import messages_of
from sourcekeep.ledger.importers.messages.otel_spans import Span
from sourcekeep.ledger.importers.messages.records import draft_records, drop_empty
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

USER_KEY = "user.id"
_CONVERSATION_KEYS = ("gen_ai.conversation.id", "session.id", otel_adk.SESSION_KEY)
_KIND_KEYS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "ai.operationId")
_TOOL_KINDS = ("execute_tool", "tool", "ai.toolcall")
_AGENT_KINDS = ("invoke_agent", "agent")
BYTES_A_SPAN = 500
_BYTES_A_REFERENCE = 8
_CUT = "a length limit of the tracer cut its messages short; the whole ones were read"


@dataclass(eq=False)
class ModelCall:
    """One call of a model, with the messages that went in and came out. Their ids are hashes of their content."""

    where: str
    trace: "Trace"
    span: str
    conversation: str | None  # as its own span says
    subject: str | None
    start: float | None
    end: float | None
    inputs: list[Record] = field(default_factory=list)
    outputs: list[Record] = field(default_factory=list)


class Ancestry(NamedTuple):
    """What the spans above a call show."""

    is_under_tool: bool
    is_nested_agent: bool
    is_complete: bool  # whether all of them have come, up to the root


class Node(NamedTuple):
    """A span's place in the tree of its trace."""

    parent: str
    kind: str


@dataclass(eq=False)
class Trace:
    """The spans of one trace that have come so far. Often only one of them names the conversation or the subject."""

    id: str
    conversation: str | None = None
    subject: str | None = None
    has_root: bool = False
    tree: dict[str, Node] = field(default_factory=dict)  # by span
    calls: dict[str, ModelCall] = field(default_factory=dict)
    prompted: dict[str, float] = field(default_factory=dict)  # by span, when the calls began in which the person spoke

    def was_prompted_before(self, call: ModelCall) -> bool:
        """Return whether the person has spoken in an earlier call of this trace."""
        began = call.start or 0
        return any(span != call.span and time <= began for span, time in self.prompted.items())

    def ancestry(self, call: ModelCall) -> Ancestry:
        """Return what a call's span and all those above it show."""
        kinds: dict[str, str] = {}
        span = call.span
        while span in self.tree and span not in kinds:
            node = self.tree[span]
            kinds[span] = node.kind
            span = node.parent
        return Ancestry(
            is_under_tool=any(kind in _TOOL_KINDS for kind in kinds.values()),
            is_nested_agent=sum(kind in _AGENT_KINDS for kind in kinds.values()) > 1,
            is_complete=not span or span in kinds,
        )


class SpanReader:
    """Adds the spans of one file or request to their traces. `turns_of` reads a message that is not Gemini's."""

    def __init__(self, options: Options, turns_of: Callable[[JsonObject, ToolNames], list[Turn]]):
        self._options = options
        self._turns_of = turns_of
        self._tools: ToolNames = {}
        self._drafts: dict[bytes, Record] = {}  # by hash, so that a repeated message is in memory once
        self.calls: list[ModelCall] = []  # in the order in which they came
        self.subjects: dict[str, str] = {}  # by conversation, the first that a span named beside it
        self.size = 0  # an estimate of the bytes in memory

    def add(self, trace: Trace, where: str, span: Span) -> Iterator[Skipped]:
        """Add a span to its trace, and yield a skip if it cannot be read whole."""
        if span.moved_trace:
            raise ValueError(f"it has in {span.moved_trace} what this format has under 'traceId'")
        conversation = name_of(first_of(span.attributes, *_CONVERSATION_KEYS), "session.id")
        subject = self._subject_in(span.attributes)
        self._note_context(trace, span, conversation, subject)

        messages = messages_of(span)
        inputs = list(self._draft(where, messages.inputs))
        outputs = list(self._draft(where, messages.outputs))
        if inputs or outputs:
            # Log records bring a call's messages one at a time.
            key = span.id if span.is_log else where
            # Those that name no span are all under one key, where an input after a reply begins the next call.
            if key not in trace.calls or (not key and inputs and trace.calls[key].outputs):
                start = self._options.logged_time(span.start)
                end = self._options.logged_time(span.end or span.start)
                trace.calls[key] = ModelCall(where, trace, span.id, conversation, subject, start, end)
                self.calls.append(trace.calls[key])
            call = trace.calls[key]
            call.inputs += inputs
            call.outputs += outputs
        if messages.cut:
            yield Skipped(where, _CUT)
        if messages.moved_reply:
            yield Skipped(
                where, f"its reply is in '{messages.moved_reply}', and not as 'gen_ai.output.messages' has one"
            )

    def _subject_in(self, attributes: JsonObject) -> str | None:
        """Return the subject that a span names. Its `user.id` counts unless the user has said whose the spans are."""
        subject = self._options.named_in(attributes, {"attributes": attributes})
        if subject or self._options.subject or self._options.subject_field:
            return subject
        return name_of(attributes.get(USER_KEY), USER_KEY)

    def _note_context(self, trace: Trace, span: Span, conversation: str | None, subject: str | None) -> None:
        self.size += BYTES_A_SPAN
        if not span.is_log:
            kind = str(first_of(span.attributes, *_KIND_KEYS)).lower()
            parent = span.parent if span.parent.strip("0") else ""  # Some write a root's parent as zeros.
            trace.tree[span.id] = Node(parent, kind)
            trace.has_root = trace.has_root or not parent
        trace.conversation = trace.conversation or conversation
        if trace.id:
            trace.subject = trace.subject or subject
        if subject and conversation:
            self.subjects.setdefault(conversation, subject)

    def _draft(self, where: str, messages: list[JsonObject]) -> Iterator[Record]:
        """Yield the records of these messages, each with a hash of its content for an id."""
        turns: list[Turn] = []
        for message in messages:
            turns_of = gemini_content.turns_of if "parts" in message else self._turns_of
            turns += turns_of(message, self._tools)
        for record in draft_records(where, drop_empty(turns), "", time=None, format="otel"):
            # Tracers space the same arguments differently as output and as input.
            unspaced = "".join(record.text.split())
            record.id = sha256(f"{record.role} {unspaced}".encode()).hexdigest()
            if record.role == "user" and framework_prompts.is_injected(record.text):
                record.role = "system"
            key = sha256(record.original + record.id.encode()).digest()
            if key in self._drafts:
                self.size += _BYTES_A_REFERENCE
            else:
                self.size += 2 * len(record.original) + BYTES_A_SPAN
            yield self._drafts.setdefault(key, record)
