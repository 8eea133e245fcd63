"""Record a run of captured events, which may be about many people and may have waited long at the client."""

import re
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from sourcekeep.api.operations.captured_intake import Intake, Opened
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.deletion import withdrawals
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest.authorizing import authorize_append
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.ledger.ingest.late_events import LateEvents
from sourcekeep.policy.decisions import Topic
from sourcekeep.results import Appended

_PATIENCE_SECONDS = 7 * 86400  # for the event that a correction names, which another client may still hold
_QUOTED = re.compile(r" '.*'", re.DOTALL)


class _Event(NamedTuple):
    number: int
    record: Record
    captured: float


def record_run(intake: Intake, run: list[Opened], retention: str | None) -> None:
    """Record the events of one retention class, and say in the intake's report what became of each."""
    call = intake.call
    ledger = call.ledger
    events = [
        _Event(opened.number, opened.content, opened.captured) for opened in run if isinstance(opened.content, Record)
    ]
    if retention is not None and retention not in ledger.config.classes:
        intake.defer(_numbers(events), "its retention class is not in the server's sourcekeep.toml")
        return

    ingest = Ingest(ledger, call.caller, retention, live=True)
    allowed = _authorize(intake, events, retention)
    with ledger.exclusive():  # No erasure may come between the look at tombstones and the write.
        placed = _place(intake, allowed)
        for group in _groups_to_write(intake, placed, retention):
            ingest.add(_records(group))
        withdrawals.withdraw_late_events(ledger, call.tenant, [(event.record, event.captured) for event in placed])
    _count(intake, ingest.report)


def _authorize(intake: Intake, events: list[_Event], retention: str | None) -> list[_Event]:
    """Return the events that policy allows. It is asked for each subject, since they share a batch only by chance."""
    call = intake.call
    allowed = []
    for group in _by_subjects(events):
        with intake.deferring_if_denied(_numbers(group)):
            authorize_append(call.ledger, call.caller, _records(group), retention)
            allowed += group
    return sorted(allowed, key=attrgetter("number"))


def _place(intake: Intake, events: list[_Event]) -> list[_Event]:
    """Give each event its history, and return those that can be recorded now."""
    placed = []
    with intake.call.ledger.read() as tx:
        late_events = LateEvents(tx, intake.call.tenant)
        for event in events:
            standing = late_events.place(event.record, event.captured)
            if standing == "placed":
                placed.append(event)
            elif standing == "gone":
                intake.report.skipped += 1
            elif standing == "early" and intake.now - event.captured < _PATIENCE_SECONDS:
                intake.defer([event.number], "it corrects an event that has not arrived")
            else:
                intake.refuse(event.number, "it corrects an id that no history of its subject holds, or more than one")
    return placed


def _groups_to_write(intake: Intake, events: list[_Event], retention: str | None) -> list[list[_Event]]:
    """Put all subjects in one write, which is faster, if policy allows an append that names no subject."""
    groups = _by_subjects(events)
    if len(groups) == 1:
        return groups
    policy = gate.policy_in_force(intake.call.ledger)
    if gate.allows(policy, intake.call.caller, "events.append", Topic(retention=retention)):
        return [events]
    return groups


def _count(intake: Intake, appended: Appended) -> None:
    intake.report.events += appended.events
    intake.report.duplicates += appended.duplicates
    intake.report.masked += appended.masked
    intake.report.skipped += appended.not_kept
    for skip in appended.skipped:
        if not skip.by_policy:
            reason = _QUOTED.sub("", skip.reason)  # An id may be anything, a subject's name too.
            intake.refuse(int(skip.where), reason)


def _by_subjects(events: list[_Event]) -> list[list[_Event]]:
    """Group the events that are about the same people."""
    groups = defaultdict(list)
    for event in events:
        people = frozenset((event.record.subject, *event.record.also_about))
        groups[people].append(event)
    return list(groups.values())


def _numbers(events: list[_Event]) -> list[int]:
    return [event.number for event in events]


def _records(events: list[_Event]) -> list[Record]:
    return [event.record for event in events]
