"""List a store's subjects, each with the verdict that `recoverable --subject` would give."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.repair.verdict import gathering, totals
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.totals import Totals
from sourcekeep.repair.verdict.verdict import Decision, decide
from sourcekeep.results import Status, SubjectVerdict

_CURSOR_BYTES = 8  # of a subject's keyed hash: enough to go on from, and of no use for anything else
_REST_OF_HASH = b"\xff" * 8


@dataclass(frozen=True)
class Wanted:
    """Which page of subjects to list."""

    status: Status | None = None
    cursor: str | None = None
    limit: int = 1000


@dataclass(frozen=True)
class SubjectPage:
    """Some subjects' verdicts, in the order of their keyed hashes."""

    verdicts: list[SubjectVerdict]
    next_cursor: str | None


def list_subjects(counted: StoreTotals, wanted: Wanted, may_name: Callable[[str], bool]) -> SubjectPage:
    """Return one page of verdicts. A name is given only if `may_name` allows a retention class that it is kept in."""
    decided = _decide_each(counted, _position(wanted.cursor))
    matching = ((subject, decision) for subject, decision in decided if wanted.status in (None, decision.status))
    listed = dict(islice(matching, wanted.limit))

    next_cursor = None
    if next(matching, None):
        next_cursor = max(listed)[:_CURSOR_BYTES].hex()

    names = _names(counted.tx, counted.store.row.tenant, list(listed), may_name)
    verdicts = [SubjectVerdict(names.get(subject), *decision) for subject, decision in listed.items()]
    return SubjectPage(verdicts, next_cursor)


def _position(cursor: str | None) -> bytes:
    if not cursor:
        return b""
    try:
        return bytes.fromhex(cursor)[:_CURSOR_BYTES] + _REST_OF_HASH
    except ValueError:
        raise UsageError("That is not a cursor of this list.", "pass the next_cursor of the page before") from None


def _decide_each(counted: StoreTotals, after: bytes) -> Iterator[tuple[bytes, Decision]]:
    snapshot = gathering.take_snapshot(counted)
    of_store = gathering.gather_facts(snapshot)
    anybodys = counted.of_subject(UNKNOWN_SUBJECT)

    for subject in counted.subjects(after):
        own = counted.of_subject(subject)
        if subject != UNKNOWN_SUBJECT and _concerns_the_store(own):
            theirs = replace(snapshot, totals=totals.add([own, anybodys]), subject=subject)
            yield subject, decide(gathering.with_totals(of_store, theirs))


def _concerns_the_store(own: Totals) -> bool:
    """Leave out a subject who has nothing in the store's scope, or lost it all before the store was added."""
    return any([own.retained, own.missing, own.accepted, own.items, own.orphans])


def _names(tx: Transaction, tenant: str, subjects: list[bytes], may_name: Callable[[str], bool]) -> dict[bytes, str]:
    """Open one label for each subject of whom anything may still be read."""
    labelled = {}
    for segment in segments.of_subjects(tx, tenant, subjects):
        has_label = segment.retained(tx.now) or segment.memory_label
        if has_label and segment.remembers(tx.now) and may_name(segment.retention):
            labelled[segment.subject] = segment

    labels = events.labels(tx, list(labelled.values()))
    return {subject: labels[segment.id].subject for subject, segment in labelled.items() if segment.id in labels}
