"""OpenTelemetry GenAI traces, and those of Google's Agent Development Kit."""

from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, as_object
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import otel_conversations, otel_messages, otel_spans
from sourcekeep.ledger.importers.messages.otel_traces import SpanReader, Trace
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_BYTES = 64 << 20  # Spans are put in order within this much of a file.
_MODEL_KEYS = ("gen_ai.request.model", "gen_ai.provider.name", "gen_ai.system", "llm.model_name")
_NO_MESSAGES = (
    "the file has calls of a model, but the tracer left their messages out."
    " To turn them on, see 'OpenTelemetry' on the manual's page 'Formats' (docs/formats.md)"
)


def recognises(data: Json) -> bool:
    keys = as_object(data).keys()
    if keys & {*otel_spans.ENVELOPES, *otel_spans.ENVELOPES_OF_LOGS}:
        return True
    return "text" not in keys and any(otel_spans.find_spans(data))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    window = _Window(options)
    for value in values:
        yield from read_or_skip(value.where, window.add_spans, value)
        if window.reader.size > _WINDOW_BYTES:
            yield from window.records()
            window.move_on()
    yield from window.records()
    if window.bare_call and not window.has_messages:
        yield Skipped(window.bare_call, _NO_MESSAGES)


class _Window:
    """The traces in one stretch of a file."""

    def __init__(self, options: Options):
        self.has_messages = False  # whether the file has shown any so far, even where they cannot be read
        self.bare_call: str | None = None  # the place of the first call of a model that was logged without them
        self.reader = SpanReader(options, openai_chat.turns_of)
        self._options = options
        self._traces: dict[str, Trace] = {}

    def move_on(self) -> None:
        """Forget the spans, once their records have been given."""
        self.reader = SpanReader(self._options, openai_chat.turns_of)
        self._traces = {}

    def add_spans(self, value: Value) -> Iterator[Record | Skipped]:
        """Take in a value's spans, and yield a skip for each that cannot be read whole."""
        for number, span in enumerate(otel_spans.find_spans(value.data), 1):
            where = f"{value.where}, span {number}"
            trace = self._traces.setdefault(span.trace, Trace(span.trace))
            yield from read_or_skip(where, self.reader.add, trace, where, span)
            self.has_messages = self.has_messages or bool(self.reader.calls) or otel_messages.may_have_any(span)
            if not self.bare_call and not span.attributes.keys().isdisjoint(_MODEL_KEYS):
                self.bare_call = where

    def records(self) -> Iterator[Record | Skipped]:
        """Return the records of all the spans taken in."""
        subjects = self.reader.subjects
        for trace in self._traces.values():
            if trace.conversation and trace.subject:
                subjects.setdefault(trace.conversation, trace.subject)
        return otel_conversations.read_calls(self.reader.calls, subjects, self._options)


FORMAT = JsonFormat("otel", precedence=80, recognises=recognises, read=read)
