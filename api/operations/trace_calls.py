"""Record the messages in the model calls of live traces, as an import of the same spans would."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Denied, PolicyUnavailable
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.histories import tombstones
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.live_trace_subjects import TraceSubjects
from sourcekeep.ledger.importers.messages import otel_conversations
from sourcekeep.ledger.importers.messages.otel_traces import ModelCall
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.ingest.authorizing import authorize_append
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.policy.decisions import Topic
from sourcekeep.results import Skipped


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


@dataclass
class CallRecorder:
    """Records calls, and collects what it rejects of them."""

    service: Service
    subjects: TraceSubjects
    rejections: Rejections
    came_at: Mapping[ModelCall, float]  # by the ledger's clock
    version: int  # of the ledger, when the calls were loaded

    def record(self, caller: Caller, calls: list[ModelCall]) -> None:
        """Record the calls that one caller has sent. Recording them again adds nothing."""
        allowed = self._authorize(caller, self._read(self._not_erased(caller, calls)))
        if not allowed:
            return
        # Not as live events: a call repeats old history, which must not pass for new after an erasure.
        ingest = Ingest(self.service.ledger, caller, self._retention, received=self.version)
        for records in self._writes(caller, allowed):
            ingest.add(records)
        self.rejections.skips += [skip for skip in ingest.report.skipped if not skip.by_policy]

    @property
    def _retention(self) -> str | None:
        return self.service.settings.traces.retention

    def _not_erased(self, caller: Caller, calls: list[ModelCall]) -> list[ModelCall]:
        """Leave out the calls whose subject or history was erased while they waited.

        Their own times cannot tell that, since the agent's clock may be ahead.
        """
        keys = self.service.ledger.keys
        names = {}
        for call in calls:
            if subject := self.subjects.of(call):
                history = otel_conversations.history_of(call)
                names[call] = (keys.subject(caller.tenant, subject), keys.history(caller.tenant, subject, history))
        with self.service.ledger.read() as tx:
            erasures = tombstones.find(tx, set(chain(*names.values())))

        def was_erased(call: ModelCall) -> bool:
            return any(erasures[name].time > self.came_at[call] for name in names.get(call, ()) if name in erasures)

        return [call for call in calls if not was_erased(call)]

    def _read(self, calls: list[ModelCall]) -> list[list[Record]]:
        """Return the records of these calls, in one list for each subject."""
        subject_field = self.service.settings.traces.subject_field
        no_subject = f"no span of its trace has '{subject_field}': add that"
        if not self.service.settings.traces.subject:
            no_subject += ", or set subject under [traces]"

        calls_by_subject = defaultdict(list)
        for call in calls:
            if subject := self.subjects.of(call):
                calls_by_subject[subject].append(call)
            else:
                self.rejections.skips.append(Skipped(call.where, no_subject))

        by_subject = []
        for subject, own_calls in calls_by_subject.items():
            outcomes = list(otel_conversations.read_calls(own_calls, {}, Options(subject=subject)))
            self.rejections.skips += [outcome for outcome in outcomes if isinstance(outcome, Skipped)]
            by_subject.append([outcome for outcome in outcomes if isinstance(outcome, Record)])
        return list(filter(None, by_subject))

    def _authorize(self, caller: Caller, by_subject: list[list[Record]]) -> list[list[Record]]:
        """Return the lists that policy allows. It is asked about each subject, since they came together by chance."""
        allowed = []
        last_denial = None
        for records in by_subject:
            try:
                authorize_append(self.service.ledger, caller, records, self._retention)
            except PolicyUnavailable:
                raise
            except Denied as denial:
                last_denial = denial
                self.rejections.skips += [Skipped(record.where, denial.message.rstrip(".")) for record in records]
            else:
                allowed.append(records)
        if not allowed:
            self.rejections.denial = last_denial
        return allowed

    def _writes(self, caller: Caller, by_subject: list[list[Record]]) -> list[list[Record]]:
        """Put all subjects in one write, which is faster, if policy allows an append that names no subject."""
        if len(by_subject) == 1:
            return by_subject
        policy = gate.policy_in_force(self.service.ledger)
        if not gate.allows(policy, caller, "events.append", Topic(retention=self._retention)):
            return by_subject
        return [[record for records in by_subject for record in records]]
