"""Take in live OpenTelemetry traces. `_advance` is the way from a span to the ledger.

ledger/importers/live_traces.py says when a call of a model is ready to be recorded. The rest of its trace waits in the
database, so a span is durable before the reply and any replica can take the next one.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection

from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.api.operations.trace_calls import CallRecorder, Rejections
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.histories import waiting_traces
from sourcekeep.ledger.histories.selection import clean_name
from sourcekeep.ledger.histories.waiting_traces import Loaded, TraceToKeep
from sourcekeep.ledger.importers import live_trace_pieces, live_traces
from sourcekeep.ledger.importers.fields import JsonObject
from sourcekeep.ledger.importers.live_trace_subjects import TraceSubjects
from sourcekeep.ledger.importers.live_traces import LiveTrace
from sourcekeep.ledger.importers.messages.otel_traces import ModelCall, Trace
from sourcekeep.policy.decisions import Topic
from sourcekeep.results import Skipped

log = logging.getLogger("sourcekeep")
_ATTEMPTS = 3
_OVERDUE_AT_ONCE = 100

Traces = dict[bytes, LiveTrace]  # by the keyed hash under which each is kept
# Adds new spans to the traces that were loaded, and returns a skip for each that it could not read whole.
AddSpans = Callable[[Traces, Loaded], list[Skipped]]


@asks_as_it_goes("events.append")
def receive(call: Call, export: JsonObject, subject: str | None = None) -> Rejections:
    """Take in an OTLP request. `subject` is for the traces that name none."""
    caller = call.caller
    settings = call.service.settings.traces
    about = Topic(subject=caller.principal.subject, retention=settings.retention)
    gate.authorize(call.ledger, caller, "events.append", about)
    requested_subject = clean_name(subject, "subject")

    arrival = live_traces.sort_out(export)
    # Other tenants, and tokens that are tied to other subjects, have traces of their own.
    owner = (caller.tenant, caller.principal.subject or "")
    trace_ids = {call.ledger.keys.digest("trace", *owner, trace_id): trace_id for trace_id in arrival.by_trace}

    def add_spans(traces: Traces, loaded: Loaded) -> list[Skipped]:
        reader = live_traces.span_reader(settings.subject_field)
        skips = list(arrival.skips)
        for key, trace_id in trace_ids.items():
            if key not in traces:
                traces[key] = LiveTrace(Trace(trace_id), caller, loaded.now, lost_a_piece=key in loaded.traces)
            live = traces[key]
            live.caller = caller
            live.requested_subject = requested_subject or live.requested_subject
            skips += live.add(reader, arrival.by_trace[trace_id], loaded.now)
        return skips

    rejections = _advance(call.service, caller.tenant, trace_ids, add_spans)
    if rejections.denial:
        raise rejections.denial
    return rejections


def record_overdue(service: Service, tenant: str) -> None:
    """Record, with what is known of them, the calls that have waited as long as the settings allow.

    Policy is asked on behalf of whoever sent them.
    """
    for keys in batches(waiting_traces.due_traces(service.ledger, tenant), _OVERDUE_AT_ONCE):
        _advance(service, tenant, keys, lambda traces, loaded: [])


def _advance(service: Service, tenant: str, keys: Collection[bytes], add_spans: AddSpans) -> Rejections:
    """Take some traces as far as they can go, and return what was rejected of them.

    1. Keep every other request for traces out.
    2. Load what waits of these traces, and add the new spans.
    3. Record the calls that are ready.
    4. Store what must still wait. If a deletion has come in between, start again.

    Until step 4 nothing that had waited is gone, and step 3 can be repeated. So a failure anywhere loses nothing.
    """
    ledger = service.ledger
    settings = service.settings.traces
    with waiting_traces.turn(ledger):  # 1
        for _ in range(_ATTEMPTS):
            loaded = waiting_traces.load(ledger, tenant, keys)  # 2
            traces = _put_together(loaded)
            rejections = Rejections(add_spans(traces, loaded))

            subjects = TraceSubjects(ledger, list(traces.values()), settings.subject)  # 3
            came_at = {call: time for live in traces.values() for call, time in live.came_at.items()}
            recorder = CallRecorder(service, subjects, rejections, came_at, loaded.version)
            for caller, calls in _take_ready(traces, loaded.now, settings.wait).items():
                recorder.record(caller, calls)

            to_keep = _still_waiting(traces, subjects, loaded.now, settings.wait)  # 4
            if waiting_traces.replace(ledger, loaded, to_keep):
                _log(rejections)
                return rejections
    raise StorageFailure("Deletions kept coming in between.", "send these spans again")


def _put_together(loaded: Loaded) -> Traces:
    traces = {key: live_trace_pieces.from_pieces(kept) for key, kept in loaded.traces.items()}
    return {key: live for key, live in traces.items() if live}


def _take_ready(traces: Traces, now: float, wait: float) -> dict[Caller, list[ModelCall]]:
    by_caller: dict[Caller, list[ModelCall]] = defaultdict(list)
    for live in traces.values():
        if ready := live.take_ready(now, wait):
            by_caller[live.caller] += ready
    return by_caller


def _still_waiting(traces: Traces, subjects: TraceSubjects, now: float, wait: float) -> dict[bytes, TraceToKeep]:
    to_keep = {}
    for key, live in traces.items():
        if not live.has_ended(now, wait):
            live.trim()
            to_keep[key] = TraceToKeep(live_trace_pieces.to_pieces(live, subjects.of), live.due(wait))
    return to_keep


def _log(rejections: Rejections) -> None:
    """Tell the operator too, since many exporters ignore the reply, and an overdue call has none."""
    if rejections.skips:
        log.warning("Spans that were not recorded whole: %d. %s", rejections.spans, "; ".join(rejections.reasons))
