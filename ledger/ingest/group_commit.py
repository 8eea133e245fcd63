"""Record the appends of many requests in one transaction, so that they share its waits for the disk.

Each request fares as it would alone, in its turn:
1. Its events are read, and policy is asked about it. A refusal is its own.
2. Those that are left are taken in, in order, and committed together.
3. If that fails before the commit, nothing was written, and each is tried alone. If the commit or the journal fails,
   the events may be stored already: nobody is tried again, and nobody is acknowledged.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.ingest.admission import tags_of
from sourcekeep.ledger.ingest.ingest import Ingest, topic_of
from sourcekeep.ledger.ingest.recording import Recording
from sourcekeep.policy.decisions import Policy
from sourcekeep.results import Appended

_EVENTS_A_COMMIT = 10_000
_QUESTIONS_AT_ONCE = 8


@dataclass(frozen=True)
class Append:
    caller: Caller
    records: Iterable[Record]  # live, and within limits.max_event_bytes; reading them may raise
    received: int  # the ledger's version when the request came
    retention: str | None = None
    subject: str | None = None  # whom policy is asked about if there are no records


@dataclass
class _Turn:
    append: Append
    records: list[Record] = field(default_factory=list)
    outcome: Appended | Exception = field(default_factory=lambda: Appended(0, 0, 0, []))


def append_all(ledger: Ledger, appends: Sequence[Append]) -> list[Appended | Exception]:
    """What became of each. On return, the events of every report are durable."""
    turns = list(map(_Turn, appends))
    policy = gate.policy_in_force(ledger)
    if policy.remote and len(turns) > 1:
        with ThreadPoolExecutor(_QUESTIONS_AT_ONCE) as pool:
            list(pool.map(partial(_check, ledger, policy), turns))
    else:
        for turn in turns:
            _check(ledger, policy, turn)
    for group in _groups(turn for turn in turns if turn.records):
        _commit(ledger, group)
    return [turn.outcome for turn in turns]


def _check(ledger: Ledger, policy: Policy, turn: _Turn) -> None:
    append = turn.append
    try:
        if append.retention is not None:
            ledger.config.retention(append.retention)
        records = list(append.records)
        about = topic_of(ledger, append.caller.tenant, records, append.retention, append.subject)
        gate.authorize(ledger, append.caller, "events.append", about, policy=policy)
        turn.records = records
    except Exception as error:
        turn.outcome = error


def _groups(turns: Iterable[_Turn]) -> Iterator[list[_Turn]]:
    group: list[_Turn] = []
    events = 0
    for turn in turns:
        if group and events + len(turn.records) > _EVENTS_A_COMMIT:
            yield group
            group, events = [], 0
        group.append(turn)
        events += len(turn.records)
    if group:
        yield group


def _commit(ledger: Ledger, group: list[_Turn]) -> None:
    committing = began = False
    try:
        with ledger.write() as tx:
            began = True
            _take_in(tx, group)
            committing = True
    except Exception as error:
        for turn in group:
            turn.outcome = error
            if began and not committing and len(group) > 1:
                _commit(ledger, [turn])


def _take_in(tx: Transaction, group: list[_Turn]) -> None:
    by_tenant = defaultdict(list)
    for turn in group:
        by_tenant[turn.append.caller.tenant].append(turn)
    for tenant, turns in by_tenant.items():
        records = [record for turn in turns for record in turn.records]
        recording = Recording(tx, tenant, records, live=True)
        tags_of(records, recording.histories(records))  # or a history that many write to would be scanned for each
        for turn in turns:
            job = Ingest(tx.ledger, turn.append.caller, turn.append.retention, live=True)
            job.add_within(recording, turn.records, turn.append.received)
            turn.outcome = job.report
        recording.write()
