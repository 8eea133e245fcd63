"""Take in a batch of sealed entries from a client's capture, in order, and say what became of each.

An entry is JSON: `captured`, a time by the client's clock, and either `event` (native) with `retention`, or
`erasure_request`. The client logs the reasons given here, so they quote nothing.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from sourcekeep import envelopes
from sourcekeep.api import forgetting
from sourcekeep.api.wiring import Service
from sourcekeep.errors import Conflict, Denied, PolicyUnavailable
from sourcekeep.ledger import erasure_requests
from sourcekeep.ledger.core import Caller, Ledger
from sourcekeep.ledger.events import Record
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.importers.fields import name_of
from sourcekeep.ledger.ingest import Ingest
from sourcekeep.ledger.latecomers import Latecomers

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


class _Request(BaseModel):
    subject: str
    history: str | None = None
    id: str
    at_once: bool = False


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    captured: float
    event: dict[str, Any] | None = None
    retention: str | None = None
    erasure_request: _Request | None = None


@dataclass(frozen=True)
class _Opened:
    number: int
    entry: _Entry
    what: Record | _Request


def capture_key(service: Service, caller: Caller) -> CaptureKey:
    _authorize_token(service.ledger, caller)
    key = service.ledger.keys.capture(caller.tenant).public_key()
    return CaptureKey(envelopes.key_text(key), service.settings.limits.max_request_bytes)


def take(service: Service, caller: Caller, sealed: list[str], key: str | None, sent: float | None) -> BatchReport:
    """If policy denies some entries the others are taken, and the denial that is raised carries the report."""
    if key not in (None, capture_key(service, caller).key):
        raise Conflict(
            "The entries are sealed to the key of another ledger or tenant.",
            "send them with a token of that tenant, or pin the key that 'sourcekeep capture-key' prints",
        )
    intake = _Intake(service, caller, BatchReport(len(sealed)), sent)
    for (are_events, retention), run in groupby(
        intake.opened(sealed), lambda each: (isinstance(each.what, Record), each.entry.retention)
    ):
        if are_events:
            intake.append(list(run), retention)
        else:
            intake.file(list(run))
    if intake.denial:
        raise Denied(intake.denial.message, intake.denial.next_step, details=vars(intake.report))
    return intake.report


def _authorize_token(ledger: Ledger, caller: Caller) -> None:
    """Whether it may append at all. A token that is tied to a subject is asked about that subject."""
    with ledger.unchecked() as tx:
        policy, tied = ledger.policy(tx), caller.principal.subject
    access = policy.access(caller.principal, caller.tenant, "events.append", caller.purpose, tied)
    if not access.allow:
        ledger.record_denial(caller, "events.append", subject=tied, reasons=access.reasons)
    access.require("events.append")


class _Intake:
    def __init__(self, service: Service, caller: Caller, report: BatchReport, sent: float | None):
        self._service, self._ledger, self._caller, self.report = service, service.ledger, caller, report
        with self._ledger.unchecked() as tx:
            self._now = tx.clock.own
        # A client's clock that runs fast must not carry an event past an erasure.
        self._ahead = max(0.0, (sent or 0) - self._now)
        self.denial: Denied | None = None

    def opened(self, sealed: list[str]) -> Iterator[_Opened]:
        key = self._ledger.keys.capture(self._caller.tenant)
        for number, each in enumerate(sealed):
            try:
                entry = _Entry.model_validate_json(envelopes.unseal(key, each))
                yield _Opened(number, entry, _content(number, entry))
            except ValueError as error:
                reason = "it is not an entry that this server knows" if isinstance(error, ValidationError) else error
                self.report.refused.append(NotTaken(number, str(reason)))

    def file(self, run: list[_Opened]) -> None:
        for opened in run:
            with self._asking([opened]):
                if isinstance(request := opened.what, _Request):
                    filed = erasure_requests.file(
                        self._ledger, self._caller, request.subject, request.history, request.id
                    )
                    self.report.erasure_requests += 1
                    if request.at_once and filed.state == "open":
                        forgetting.carry_out_if_allowed(self._service, self._caller, filed.id, request.subject)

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
            if len(_by_subjects(admitted)) == 1 or self._may_mix():
                job.add(_records(admitted))
            else:
                for group in _by_subjects(admitted):
                    job.add(_records(group))
        self._count(job)

    def _allowed(self, job: Ingest, run: list[_Opened]) -> list[_Opened]:
        """Asked for each subject, since they share a batch only by chance."""
        allowed: list[_Opened] = []
        for group in _by_subjects(run):
            with self._asking(group):
                job.authorize(_records(group))
                allowed += group
        return sorted(allowed, key=lambda each: each.number)

    def _may_mix(self) -> bool:
        """One write for all subjects is faster, but then policy is asked without a subject."""
        caller = self._caller
        with self._ledger.unchecked() as tx:
            policy = self._ledger.policy(tx)
        return policy.access(caller.principal, caller.tenant, "events.append", caller.purpose, None).allow

    def _admit(self, late: Latecomers, opened: _Opened) -> bool:
        [record], captured = _records([opened]), opened.entry.captured - self._ahead
        standing = late.place(record, captured, restates=(opened.entry.event or {}).get("restates") is True)
        if standing == "gone":
            self.report.skipped += 1
        elif standing == "early" and self._now - captured < _PATIENCE_SECONDS:
            self._wait([opened], "it corrects an event that has not arrived")
        elif standing != "placed":
            reason = "it corrects an id that no history of its subject holds, or more than one"
            self.report.refused.append(NotTaken(opened.number, reason))
        return standing == "placed"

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


def _content(number: int, entry: _Entry) -> Record | _Request:
    if request := entry.erasure_request:
        subject, history = name_of(request.subject, "subject"), name_of(request.history, "history")
        if not subject or (request.history is not None and not history):
            raise ValueError("it names an empty subject or history")
        return request.model_copy(update={"subject": subject, "history": history})
    record = native.to_record(str(number), entry.event, None, None)
    if record.id is None or record.time is None:
        raise ValueError("it needs an id and a time, so that sending it again adds nothing")
    return record


def _records(opened: list[_Opened]) -> list[Record]:
    return [each.what for each in opened if isinstance(each.what, Record)]


def _by_subjects(opened: list[_Opened]) -> list[list[_Opened]]:
    groups: dict[frozenset[str], list[_Opened]] = {}
    for each, record in zip(opened, _records(opened), strict=True):
        groups.setdefault(frozenset((record.subject, *record.also_about)), []).append(each)
    return list(groups.values())
