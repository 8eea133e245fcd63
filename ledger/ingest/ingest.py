"""Record a stream of events, in durable batches. Running it again adds nothing."""

import gc
import threading
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from sourcekeep.ledger.base.compact_table import CompactTable
from sourcekeep.ledger.base.prefetch import Prefetch
from sourcekeep.ledger.core import gate, tenants
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import withdrawals
from sourcekeep.ledger.histories import recalled
from sourcekeep.ledger.histories.events import Record, Withdrawn
from sourcekeep.ledger.ingest import generated_names
from sourcekeep.ledger.ingest.admission import DELETED, History, Unmatched, UnmatchedOfFile, by_history, tags_of
from sourcekeep.ledger.ingest.recording import Name, Previewed, Recording
from sourcekeep.policy.decisions import Topic
from sourcekeep.results import Appended, Skipped

DEFAULT_CLASS = "standard"
_BATCH_EVENTS = 10_000
_BATCH_BYTES = 16 << 20
_FEWEST_AT_ONCE = 6  # events of one history; fewer are quicker one by one
_MOST_SKIPS_LISTED = 1000


class Ingest:
    """`live` records were captured as they were sent; the others come from files."""

    def __init__(
        self, ledger: Ledger, caller: Caller, retention: str | None = None, *, live: bool = False, dry_run: bool = False
    ):
        if retention is not None:
            ledger.config.retention(retention)
        self.report = Appended(histories=0, events=0, duplicates=0, skipped=[], dry_run=dry_run)
        self._ledger, self._caller, self._retention, self._live = ledger, caller, retention, live
        self._read = CompactTable()
        self._previewed: Previewed = {}
        self._policy_skips: dict[tuple[Name, str], int] = {}
        self._withdrawn: list[Withdrawn] = []

    def add(
        self, source: Iterable[Record | Skipped], progress: Callable[[], None] = lambda: None, *, ahead: bool = False
    ) -> None:
        """Record one file or request. Repeats within it are kept.

        With `ahead`, a thread reads the next batch while a commit waits for the disk. A read cannot be interrupted,
        so that is not for a pipe.
        """
        chats, unmatched = generated_names.Chats(self._caller.tenant, self._previewed), UnmatchedOfFile()
        ended = threading.Event()
        with Prefetch(self._batches(source, ended)) as batches:
            try:
                while self._add_next(batches, chats, unmatched, ahead):
                    progress()
            finally:
                ended.set()
        while self._withdrawn:
            self._withdraw(self._withdrawn.pop())

    def _withdraw(self, unwanted: Withdrawn) -> None:
        name = unwanted.subject, unwanted.history
        if not withdrawals.is_in_view(self._ledger, self._caller.tenant, *name):
            return
        if not self.report.dry_run:
            withdrawals.withdraw(self._ledger, self._caller, *name, key=uuid.uuid4().hex, when=0.0)
        self.report.warnings.append(
            f"WARNING: {unwanted.where} was imported before, and now {unwanted.reason}. "
            "That takes it out of every view, and files an erasure request."
        )

    def _add_next(
        self, batches: Prefetch[list[Record]], chats: generated_names.Chats, file: UnmatchedOfFile, ahead: bool
    ) -> bool:
        with _no_collections():
            if (records := batches.take()) is None:
                return False
            self.authorize(records)
            with self._ledger.read() if self.report.dry_run else self._ledger.write() as tx:
                recorded = self._write(tx, records, chats, file)
                records.clear()
                if ahead:
                    batches.begin()
            self.report.events += recorded
        return True

    def authorize(self, records: list[Record]) -> Permit:
        """Ask the policy whether the caller may append these records."""
        about = topic_of(self._ledger, self._caller.tenant, records, self._retention)
        return gate.authorize(self._ledger, self._caller, "events.append", about)

    def add_within(self, recording: Recording, records: list[Record], received: int) -> None:
        """Take in live records that are authorized, and within the limits. The report holds if the commit does."""
        for record in records:
            recalled.take_out(record)
        self.report.events += self._admit(recording, records, recording.histories(records, received), {}, ())

    def _batches(self, source: Iterable[Record | Skipped], ended: threading.Event) -> Iterator[list[Record]]:
        limit = self._ledger.config.max_event_bytes
        records: list[Record] = []
        size = 0
        for record in source:
            if isinstance(record, Skipped):
                if ended.is_set():  # skips fill no batch, so reading ahead could go on to the end of the file
                    return
                self._skip(record)
            elif (length := len(record.original)) > limit:
                self._skip(Skipped(record.where, f"the event is over {limit:,} bytes (limits.max_event_bytes)"))
            else:
                recalled.take_out(record)
                if record.generated:
                    record.history = generated_names.keyed(self._ledger.keys, self._caller.tenant, record.history)
                if record.recurs and record.id:
                    record.id = generated_names.keyed(self._ledger.keys, self._caller.tenant, record.id)
                # A chat without a name stays in one batch, so that its shorter versions can be looked up.
                full = len(records) >= _BATCH_EVENTS or size >= _BATCH_BYTES
                if full and not (record.name_so_far and record.history == records[-1].history):
                    yield records
                    records, size = [], 0
                records.append(record)
                size += length
        if records:
            yield records

    def _write(
        self, tx: Transaction, records: list[Record], chats: generated_names.Chats, file: UnmatchedOfFile
    ) -> int:
        if not tenants.exists(tx, self._caller.tenant):
            self.report.new_tenant = self._caller.tenant
        deleted_earlier, previewed = chats.trace(tx, records), self._previewed if self.report.dry_run else None
        recording = Recording(tx, self._caller.tenant, records, self._live, previewed)
        histories = recording.histories(records)
        # A live record without an id is always new: a person may say the same thing twice.
        idless = () if self._live else {h for r, h in zip(records, histories, strict=True) if r.id is None}
        unmatched = {history: file.take(history) for history in idless}
        recorded = self._admit(recording, records, histories, unmatched, deleted_earlier)
        recording.write()
        for history, state in unmatched.items():
            file.put_back(tx, history, state)
        return recorded

    def _admit(
        self,
        recording: Recording,
        records: list[Record],
        histories: list[History],
        unmatched: Mapping[History, Unmatched],
        deleted_earlier: Container[tuple[str, str, str | None]],
    ) -> int:
        arrivals, tags = by_history(histories), tags_of(records, histories)
        classes = {history: self._class_of(history) for history in arrivals}
        batch, recorded, accepted = recording.batch, 0, list[Record]()
        untried = {} if deleted_earlier else {h: at for h, at in arrivals.items() if len(at) >= _FEWEST_AT_ONCE}
        taken: set[History] = set()
        for record, history, tag in zip(records, histories, tags, strict=True):
            if history in taken:
                continue
            if (places := untried.pop(history, None)) and self._retention in (None, classes[history]):
                own, own_tags = [records[at] for at in places], [tags[at] for at in places]
                fresh = history.all_new(own, own_tags, unmatched.get(history))
                if fresh and batch.add_fresh(history, fresh, classes[history]):
                    taken.add(history)
                    accepted += own
                    recorded += len(own)
                    continue
            retention, state = classes[history], unmatched.get(history) if tag is None else None
            outcome = history.judge(record, tag, state)
            if outcome is None and record.generated and (record.subject, record.history, record.id) in deleted_earlier:
                outcome = Skipped(record.where, DELETED, by_policy=True)
            if outcome is None and (record.corrects is not None or self._retention):
                outcome = self._objection(history, record, retention)
            if outcome is None:
                refusal = batch.refusal(record, retention)
                event_id, tag = (record.id, tag) if record.id and tag else _new_id(history, state if refusal else None)
                batch.add(history, record, event_id, tag, retention, refusal is not None)
                outcome = Skipped(record.where, refusal, by_policy=True) if refusal else None
            if isinstance(outcome, Skipped):
                self._skip(outcome, (record.subject, record.history))
            else:
                accepted.append(record)
                recorded += outcome is None
        if any(arrivals[history][-1] - arrivals[history][0] >= len(arrivals[history]) for history in taken):
            batch.keep_order(records)
        recording.share(accepted)
        for history in classes:
            self._read.put(history.key)
        self.report.histories = len(self._read)
        self.report.duplicates += len(accepted) - recorded
        return recorded

    def _class_of(self, history: History) -> str:
        """A history keeps its class while anything of it is held."""
        held = [segment for segment in history.segments if segment.kept and not segment.doomed]
        if held:
            return held[-1].retention
        return self._retention or (history.segments[-1].retention if history.segments else DEFAULT_CLASS)

    def _objection(self, history: History, record: Record, retention: str) -> Skipped | None:
        if self._retention not in (None, retention):
            advice = f"run 'sourcekeep histories set --retention {self._retention}' on it first"
            return Skipped(record.where, f"its history has the retention class '{retention}'; {advice}")
        if record.corrects is not None and not history.has(history.tag(record.corrects)):
            return Skipped(
                record.where, f"it corrects '{record.corrects}', which is not an earlier event of its history"
            )
        return None

    def _skip(self, skip: Skipped, name: Name = ("", "")) -> None:
        """Skips by policy are listed once for each history and reason, with their number."""
        report = self.report
        if isinstance(skip, Withdrawn):
            self._withdrawn.append(skip)
            skip = Skipped(skip.where, skip.reason, skip.by_policy, skip.events)
        if not skip.events:
            return
        if skip.by_policy:
            report.not_kept += skip.events
            if (at := self._policy_skips.get((name, skip.reason))) is not None:
                report.skipped[at] = replace(report.skipped[at], events=report.skipped[at].events + skip.events)
                return
        else:
            report.unreadable += skip.events
        if len(report.skipped) < _MOST_SKIPS_LISTED:
            if skip.by_policy:
                self._policy_skips[name, skip.reason] = len(report.skipped)
            report.skipped.append(skip)


@contextmanager
def _no_collections() -> Iterator[None]:
    """The collector would go through a batch's objects again and again, and all of them go when it ends."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def topic_of(
    ledger: Ledger, tenant: str, records: list[Record], retention: str | None, default_subject: str | None = None
) -> Topic:
    """Describe an append for the policy. It names a subject or a history only if all its records have that one."""
    histories = {record.history for record in records}
    history = None
    if len(histories) == 1:
        history = histories.pop() or None
    subject = _only_subject(records, default_subject)
    return gate.topic(ledger, tenant, subject=subject, history=history, retention=retention)


def _only_subject(records: list[Record], default: str | None) -> str | None:
    """Whom policy is asked about: nobody, if the records are about several."""
    if not records:
        return default
    first = records[0].subject
    others = (r.subject != first or (r.also_about and set(r.also_about) != {first}) for r in records)
    return None if any(others) else first


def _new_id(history: History, refused_from: Unmatched | None) -> tuple[str, bytes]:
    """What is not stored cannot be compared, so a file's refused records are counted once by their place in it."""
    if refused_from is None:
        return history.unused_id()
    refused_from.refused += 1
    return "", history.tag(f" {refused_from.refused}")
