"""Record the appends of many requests in one transaction, so that they share its waits for the disk.

Each request fares as it would alone, in its turn:
1. Its events are read, and policy is asked about it. A refusal is its own.
2. Those that are left are appended, in order, and committed together, and with any audit entries that are waiting.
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
from sourcekeep.ledger.histories import recalled
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest import appending, masking
from sourcekeep.ledger.ingest.admission import Submission
from sourcekeep.ledger.ingest.authorizing import authorize_append
from sourcekeep.ledger.ingest.tally import Tally
from sourcekeep.policy.decisions import Policy
from sourcekeep.results import Appended

_EVENTS_PER_COMMIT = 10_000
_QUESTIONS_AT_ONCE = 8


@dataclass(frozen=True)
class Append:
    """One request to record events."""

    caller: Caller
    records: Iterable[Record]  # live, and within limits.max_event_bytes; reading them may raise
    received: int  # the ledger's version when the request came
    retention: str | None = None
    subject: str | None = None  # whom policy is asked about if there are no records


def _empty_report() -> Appended:
    return Appended(histories=0, events=0, duplicates=0, skipped=[])


@dataclass
class _Turn:
    """A request on its way through the steps."""

    request: Append
    records: list[Record] = field(default_factory=list)  # filled in once policy has allowed them
    outcome: Appended | Exception = field(default_factory=_empty_report)


def append_all(ledger: Ledger, requests: Sequence[Append]) -> list[Appended | Exception]:
    """Return each request's report, or the error that stopped it. By then the events of every report are durable."""
    masking.prepare(ledger)
    turns = [_Turn(request) for request in requests]
    _authorize_all(ledger, turns)  # 1
    allowed = [turn for turn in turns if turn.records]
    for group in _groups(allowed):
        may_retry = _commit(ledger, group)  # 2
        if may_retry and len(group) > 1:
            for turn in group:
                _commit(ledger, [turn])  # 3
    return [turn.outcome for turn in turns]


def _authorize_all(ledger: Ledger, turns: list[_Turn]) -> None:
    policy = gate.policy_in_force(ledger)
    authorize = partial(_read_and_authorize, ledger, policy)
    if policy.remote and len(turns) > 1:
        with ThreadPoolExecutor(_QUESTIONS_AT_ONCE) as pool:
            list(pool.map(authorize, turns))
    else:
        for turn in turns:
            authorize(turn)


def _read_and_authorize(ledger: Ledger, policy: Policy, turn: _Turn) -> None:
    """Give the turn its records, or the error that ends it."""
    request = turn.request
    try:
        if request.retention is not None:
            ledger.config.retention(request.retention)  # Raises if there is no such class.
        records = list(request.records)
        authorize_append(
            ledger, request.caller, records, request.retention, default_subject=request.subject, policy=policy
        )
        for record in records:
            recalled.remove_frames(record)
    except Exception as error:
        turn.outcome = error
    else:
        turn.records = records


def _groups(turns: list[_Turn]) -> Iterator[list[_Turn]]:
    """Cut the turns into groups of a bounded size. A request is never split."""
    group: list[_Turn] = []
    events = 0
    for turn in turns:
        if group and events + len(turn.records) > _EVENTS_PER_COMMIT:
            yield group
            group = []
            events = 0
        group.append(turn)
        events += len(turn.records)
    if group:
        yield group


def _commit(ledger: Ledger, group: list[_Turn]) -> bool:
    """Append a group in one transaction, and give each turn its outcome.

    Return whether the appending itself failed, which may be the fault of one request, and leaves nothing written.
    """
    appending_failed = False

    def append_group(tx: Transaction) -> None:
        nonlocal appending_failed
        appending_failed = True
        for tenant, turns in _by_tenant(group).items():
            _append(tx, tenant, turns)
        appending_failed = False

    try:
        ledger.write_shared(append_group)
    except Exception as error:
        for turn in group:
            turn.outcome = error
    return appending_failed


def _by_tenant(turns: list[_Turn]) -> dict[str, list[_Turn]]:
    by_tenant = defaultdict(list)
    for turn in turns:
        by_tenant[turn.request.caller.tenant].append(turn)
    return by_tenant


def _append(tx: Transaction, tenant: str, turns: list[_Turn]) -> None:
    """Append one tenant's requests. Their reports hold only if the commit does."""
    submissions = []
    for turn in turns:
        request = turn.request
        submissions.append(
            Submission(records=turn.records, tally=Tally(), retention=request.retention, received=request.received)
        )
    counts = appending.append(tx, tenant, submissions, live=True)
    for turn, submission, recorded in zip(turns, submissions, counts, strict=True):
        report = submission.tally.report
        report.events += recorded
        turn.outcome = report
