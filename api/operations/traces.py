"""Record the messages in live OpenTelemetry traces, as an import of the same spans would.

ledger/importers/live_traces.py says when a call of a model is ready. Those that are not wait in this process's memory,
since nothing may be stored before it is known whose erasure must reach it.
"""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sourcekeep.api.operations import failures
from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Denied, PolicyUnavailable, StorageFailure
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.selection import clean_name
from sourcekeep.ledger.importers.fields import JsonObject
from sourcekeep.ledger.importers.live_traces import LiveTraces, Sender
from sourcekeep.ledger.importers.messages import otel_conversations
from sourcekeep.ledger.importers.messages.otel_traces import ModelCall
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.ingest.authorizing import authorize_append
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.policy.decisions import Topic
from sourcekeep.results import Skipped

log = logging.getLogger("sourcekeep")
_SECONDS_BETWEEN_LOOKS = 2
_LOCK_SECONDS = 30


@dataclass
class Rejections:
    """The spans whose messages were not all recorded. What policy does not keep, or has erased, is not among them."""

    skips: list[Skipped] = field(default_factory=list)
    denial: Denied | None = None  # if policy allowed none of the subjects

    @property
    def spans(self) -> int:
        """How many there are."""
        return len({skip.where for skip in self.skips})

    @property
    def reasons(self) -> list[str]:
        """Why, with each reason once. None quotes a message."""
        return list(dict.fromkeys(skip.reason for skip in self.skips))


class TraceReceiver:
    """One server's recent traces, and the way from there to the ledger."""

    def __init__(self, service: Service, clock: Callable[[], float] = time.monotonic):
        self._service = service
        self._clock = clock
        self._traces = LiveTraces()
        self._lock = threading.Lock()

    def take(self, sender: Sender, export: JsonObject) -> Rejections:
        """Take in one request's spans, and record the calls that are ready by now."""
        subject_field = self._service.settings.traces.subject_field
        with self._exclusive():
            if self._traces.is_full:
                self._record_overdue(before=-math.inf)
            arrival = self._traces.add(sender, export, subject_field, self._clock())
            try:
                rejections = self._record(sender.caller, arrival.ready)
            except Exception:
                self._traces.forget(arrival.calls)  # The exporter sends these again, but not those that had waited.
                raise
        rejections.skips += arrival.skips
        _log(rejections)
        return rejections

    def record_overdue(self) -> None:
        """Record, with what is known of them, the calls that have waited as long as the settings allow."""
        with self._exclusive():
            self._record_overdue(before=self._clock() - self._service.settings.traces.wait)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Record overdue calls in the background, and at the end all that still wait."""
        stopping = threading.Event()

        def attend() -> None:
            while not stopping.wait(_SECONDS_BETWEEN_LOOKS):
                with _logging_failure():
                    self.record_overdue()

        thread = threading.Thread(target=attend, name="traces", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(_LOCK_SECONDS)
            with _logging_failure(), self._exclusive():
                self._record_overdue(before=math.inf)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=_LOCK_SECONDS):
            raise StorageFailure("Earlier traces are still being recorded.", "send these again")
        try:
            yield
        finally:
            self._lock.release()

    def _record_overdue(self, before: float) -> None:
        for sender, calls in self._traces.overdue(before).items():
            _log(self._record(sender.caller, calls))

    def _record(self, caller: Caller, calls: list[ModelCall]) -> Rejections:
        """Record calls and let go of them. If this raises, they stay to be tried again."""
        rejections = Rejections()
        retention = self._service.settings.traces.retention
        by_subject = self._read(calls, rejections)
        allowed = self._authorize(caller, by_subject, retention, rejections)
        if allowed:
            # Not as live events: a call repeats old history, which must not pass for new after an erasure.
            ingest = Ingest(self._service.ledger, caller, retention)
            for records in self._writes(caller, allowed, retention):
                ingest.add(records)
            rejections.skips += [skip for skip in ingest.report.skipped if not skip.by_policy]
        self._traces.forget(calls)
        return rejections

    def _read(self, calls: list[ModelCall], rejections: Rejections) -> list[list[Record]]:
        """Return the records of these calls, in one list for each subject."""
        subject_field = self._service.settings.traces.subject_field
        no_subject = f"no span of its trace has '{subject_field}': add that, or set subject under [traces]"
        calls_by_subject = defaultdict(list)
        for call in calls:
            if subject := self._traces.subject_of(call):
                calls_by_subject[subject].append(call)
            else:
                rejections.skips.append(Skipped(call.where, no_subject))

        by_subject = []
        for subject, own_calls in calls_by_subject.items():
            outcomes = list(otel_conversations.read_calls(own_calls, {}, Options(subject=subject)))
            rejections.skips += [outcome for outcome in outcomes if isinstance(outcome, Skipped)]
            by_subject.append([outcome for outcome in outcomes if isinstance(outcome, Record)])
        return list(filter(None, by_subject))

    def _authorize(
        self, caller: Caller, by_subject: list[list[Record]], retention: str | None, rejections: Rejections
    ) -> list[list[Record]]:
        """Return the lists that policy allows. It is asked about each subject, since they came together by chance."""
        allowed = []
        last_denial = None
        for records in by_subject:
            try:
                authorize_append(self._service.ledger, caller, records, retention)
            except PolicyUnavailable:
                raise
            except Denied as denial:
                last_denial = denial
                rejections.skips += [Skipped(record.where, denial.message.rstrip(".")) for record in records]
            else:
                allowed.append(records)
        if not allowed:
            rejections.denial = last_denial
        return allowed

    def _writes(self, caller: Caller, by_subject: list[list[Record]], retention: str | None) -> list[list[Record]]:
        """Put all subjects in one write, which is faster, if policy allows an append that names no subject."""
        if len(by_subject) == 1:
            return by_subject
        policy = gate.policy_in_force(self._service.ledger)
        if not gate.allows(policy, caller, "events.append", Topic(retention=retention)):
            return by_subject
        return [[record for records in by_subject for record in records]]


@asks_as_it_goes("events.append")
def receive(call: Call, receiver: TraceReceiver, export: JsonObject, subject: str | None = None) -> Rejections:
    """Take in an OTLP request. `subject` is for the spans that name none, in place of the one in the settings."""
    settings = call.service.settings.traces
    about = Topic(subject=call.caller.principal.subject, retention=settings.retention)
    gate.authorize(call.ledger, call.caller, "events.append", about)

    sender = Sender(call.caller, clean_name(subject, "subject") or settings.subject)
    rejections = receiver.take(sender, export)
    if rejections.denial:
        raise rejections.denial
    return rejections


def _log(rejections: Rejections) -> None:
    """Tell the operator too, since many exporters ignore the reply, and an overdue call has none."""
    if rejections.skips:
        log.warning("Spans that were not recorded whole: %d. %s", rejections.spans, "; ".join(rejections.reasons))


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.explain_and_log(error, "Recording the spans that waited")
