"""Take in a batch of sealed entries from a client's capture, in order, and say what became of each.

captured_entries.py says what an entry can be. The client logs the reasons given here, so they quote nothing.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby

from pydantic import ValidationError

from sourcekeep.api.operations import erasure_requests
from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.api.operations.captured_entries import Amendment, Entry, Gap, Request
from sourcekeep.api.operations.json_size import ValueAllowance
from sourcekeep.capture import envelopes
from sourcekeep.errors import Conflict, Denied, PolicyUnavailable
from sourcekeep.ledger.access import audit, audited_reads
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import withdrawals
from sourcekeep.ledger.histories import gaps
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.ingest.ingest import DEFAULT_CLASS, Ingest
from sourcekeep.ledger.ingest.late_events import Latecomers
from sourcekeep.policy.decisions import Topic

MAX_ENTRIES = 1000  # an ingest lists no more skips than this
_PATIENCE_SECONDS = 7 * 86400  # for the event that a correction names, which another client may still hold


@dataclass(frozen=True)
class CaptureKey:
    key: str
    max_request_bytes: int


@dataclass(frozen=True)
class NotTaken:
    entry: int
    reason: str


@dataclass
class BatchReport:
    entries: int
    events: int = 0
    duplicates: int = 0
    skipped: int = 0  # by policy, or because of an erasure
    erasure_requests: int = 0
    waiting: list[NotTaken] = field(default_factory=list)  # worth sending again later
    refused: list[NotTaken] = field(default_factory=list)


@dataclass(frozen=True)
class _Opened:
    number: int
    entry: Entry
    what: Record | Request | Amendment | Gap


@asks_as_it_goes("events.append")
def capture_key(call: Call) -> CaptureKey:
    """Return the tenant's public key. A token that is tied to a subject is asked about that subject."""
    gate.authorize(call.ledger, call.caller, "events.append", Topic(subject=call.caller.principal.subject))
    key = call.ledger.keys.capture(call.tenant).public_key()
    return CaptureKey(envelopes.key_text(key), call.service.settings.limits.max_request_bytes)


@asks_as_it_goes("events.append")
def take(call: Call, sealed: list[str], key: str | None, sent: float | None) -> BatchReport:
    """If policy denies some entries the others are taken, and the denial that is raised carries the report."""
    if key not in (None, capture_key(call).key):
        raise Conflict(
            "The entries are sealed to the key of another ledger or tenant.",
            "send them with a token of that tenant, or pin the key that 'sourcekeep capture-key' prints",
        )
    intake = _Intake(call, BatchReport(len(sealed)), sent)
    for (are_events, retention), run in groupby(
        intake.opened(sealed), lambda each: (isinstance(each.what, Record), each.entry.retention)
    ):
        if are_events:
            intake.append(list(run), retention)
        else:
            intake.act_on(list(run))
    intake.note_gaps(sealed)
    if intake.denial:
        raise Denied(intake.denial.message, intake.denial.next_step, details=vars(intake.report))
    return intake.report


class _Intake:
    def __init__(self, call: Call, report: BatchReport, sent: float | None):
        self._call, self._ledger, self._caller, self.report = call, call.ledger, call.caller, report
        with self._ledger.unchecked() as tx:
            self._now = tx.clock.own
        # A client's clock that runs fast must not carry an event past an erasure.
        self._ahead = max(0.0, (sent or 0) - self._now)
        self.denial: Denied | None = None
        self._entries: dict[int, Entry] = {}  # those that opened

    def opened(self, sealed: list[str]) -> Iterator[_Opened]:
        key = self._ledger.keys.capture(self._caller.tenant)
        allowance = ValueAllowance.for_bulk(sum(map(len, sealed)))  # the guard sees only the sealed strings
        for number, each in enumerate(sealed):
            try:
                plain = envelopes.unseal(key, each)
                allowance.spend(plain)
                entry = self._entries[number] = Entry.model_validate_json(plain)
                yield _Opened(number, entry, entry.content(str(number)))
            except ValueError as error:
                reason = "it is not an entry that this server knows" if isinstance(error, ValidationError) else error
                self.report.refused.append(NotTaken(number, str(reason)))

    def act_on(self, run: list[_Opened]) -> None:
        """On entries that are not events."""
        for opened in run:
            with self._asking([opened]):
                when = self._captured(opened)
                if isinstance(opened.what, Request):
                    self._file(opened.what, when)
                elif isinstance(opened.what, Amendment):
                    self._amend(opened.what, when)
                elif isinstance(opened.what, Gap):
                    self._note_dropped(opened.what, opened.entry)

    def note_gaps(self, sealed: list[str]) -> None:
        """Put each refused entry on record as lost, and take off it each that had been refused and is now taken."""
        tenant, names = self._caller.tenant, list(map(envelopes.name_of, sealed))
        refused = [self._gap(names[each.entry], self._entries.get(each.entry)) for each in self.report.refused]
        not_taken = {each.entry for each in (*self.report.refused, *self.report.waiting)}
        taken = [name for number, name in enumerate(names) if number not in not_taken]
        with self._ledger.read() as tx:
            mended = gaps.still_open(tx, tenant, taken)
        if refused or mended:
            with self._ledger.write() as tx:
                gaps.record(tx, tenant, refused)
                gaps.close(tx, tenant, taken)

    def _note_dropped(self, dropped: Gap, entry: Entry) -> None:
        gap = replace(self._gap(dropped.id, entry), entries=dropped.entries)
        with self._ledger.write() as tx:
            gaps.record(tx, self._caller.tenant, [gap])

    def _gap(self, name: str, entry: Entry | None) -> gaps.Gap:
        """A token that is tied to a subject can have lost only that subject's."""
        tied, named = self._caller.principal.subject, entry and entry.subject()
        subject = self._ledger.keys.subject(self._caller.tenant, named) if named else gaps.UNKNOWN
        retention = entry.retention if entry and entry.retention in self._ledger.config.classes else None
        return gaps.Gap(name, bytes.fromhex(tied) if tied else subject, retention or DEFAULT_CLASS)

    def _file(self, request: Request, when: float) -> None:
        ledger, caller, where = self._ledger, self._caller, (request.subject, request.history)
        if request.deleted:
            filed = withdrawals.withdraw(ledger, caller, *where, request.id, when, request.family)
        else:
            filed = erasure_requests.file_request(self._call, *where, request.id)
        self.report.erasure_requests += 1
        if not request.at_once or filed.state != "open":
            return
        # What would reach further than the user's own deletion waits for review.
        if not request.deleted or withdrawals.takes_only_what_is_withdrawn(ledger, caller.tenant, filed.id):
            erasure_requests.carry_out_if_allowed(self._call, filed.id, request.subject)

    def _amend(self, amendment: Amendment, when: float) -> None:
        """The report does not count what was found, or it would tell the sender whether a guess was right."""
        ledger, caller = self._ledger, self._caller

        def reached(tx: Transaction) -> list[str]:
            return audit.subjects_of(Selector(amendment.subject, amendment.history).find(tx, caller.tenant))

        permit = self._call.authorize("events.append", subject=amendment.subject, history=amendment.history)
        audited_reads.record_read(ledger, permit, "events.read", amendment.subject, reached, selector="amendment")
        with ledger.exclusive():
            with ledger.read() as tx:
                corrections = amendment.corrections(tx, caller.tenant, when)
            if amendment.request_erasure:  # first, since nothing is found any more once the corrections are there
                for history in sorted({record.history for record in corrections}):
                    erasure_requests.file_request(self._call, amendment.subject, history, amendment.id)
            Ingest(ledger, caller, live=True).add(corrections)

    def append(self, run: list[_Opened], retention: str | None) -> None:
        if retention is not None and retention not in self._ledger.config.classes:
            self._wait(run, "its retention class is not in the server's sourcekeep.toml")
            return
        job = Ingest(self._ledger, self._caller, retention, live=True)
        allowed = self._allowed(job, run)
        with self._ledger.exclusive():  # so that no erasure comes between the look at tombstones and the write
            with self._ledger.read() as tx:
                late = Latecomers(tx, self._caller.tenant)
                admitted = [each for each in allowed if self._admit(late, each)]
            if len(_by_subjects(admitted)) == 1 or self._may_mix(retention):
                job.add(_records(admitted))
            else:
                for group in _by_subjects(admitted):
                    job.add(_records(group))
            times = map(self._captured, admitted)
            withdrawals.withdraw_latecomers(
                self._ledger, self._caller.tenant, [*zip(_records(admitted), times, strict=True)]
            )
        self._count(job)

    def _allowed(self, job: Ingest, run: list[_Opened]) -> list[_Opened]:
        """Asked for each subject, since they share a batch only by chance."""
        allowed: list[_Opened] = []
        for group in _by_subjects(run):
            with self._asking(group):
                job.authorize(_records(group))
                allowed += group
        return sorted(allowed, key=lambda each: each.number)

    def _may_mix(self, retention: str | None) -> bool:
        """One write for all subjects is faster, but then policy is asked without a subject."""
        policy = gate.policy_in_force(self._ledger)
        return gate.allows(policy, self._caller, "events.append", Topic(retention=retention))

    def _admit(self, late: Latecomers, opened: _Opened) -> bool:
        [record], captured = _records([opened]), self._captured(opened)
        standing = late.place(record, captured)
        if standing == "gone":
            self.report.skipped += 1
        elif standing == "early" and self._now - captured < _PATIENCE_SECONDS:
            self._wait([opened], "it corrects an event that has not arrived")
        elif standing != "placed":
            reason = "it corrects an id that no history of its subject holds, or more than one"
            self.report.refused.append(NotTaken(opened.number, reason))
        return standing == "placed"

    def _captured(self, opened: _Opened) -> float:
        """When the entry was captured, by the ledger's clock."""
        return opened.entry.captured - self._ahead

    def _count(self, job: Ingest) -> None:
        self.report.events += job.report.events
        self.report.duplicates += job.report.duplicates
        self.report.skipped += job.report.not_kept
        for skip in job.report.skipped:
            if not skip.by_policy:  # an id may be anything, a subject's name too
                self.report.refused.append(NotTaken(int(skip.where), re.sub(r"(?s) '.*'", "", skip.reason)))

    @contextmanager
    def _asking(self, about: list[_Opened]) -> Iterator[None]:
        try:
            yield
        except PolicyUnavailable:
            raise
        except Denied as denial:
            self.denial = denial
            self._wait(about, denial.message)

    def _wait(self, entries: list[_Opened], reason: str) -> None:
        self.report.waiting += [NotTaken(each.number, reason) for each in entries]


def _records(opened: list[_Opened]) -> list[Record]:
    return [each.what for each in opened if isinstance(each.what, Record)]


def _by_subjects(opened: list[_Opened]) -> list[list[_Opened]]:
    groups: dict[frozenset[str], list[_Opened]] = {}
    for each, record in zip(opened, _records(opened), strict=True):
        groups.setdefault(frozenset((record.subject, *record.also_about)), []).append(each)
    return list(groups.values())
