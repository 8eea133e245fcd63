"""Take out of every view what a user deleted in their agent, at once, while its erasure awaits review.

An agent may not erase, so the events stay in the ledger. They are only marked, like events that were corrected.
"""

from collections import defaultdict
from collections.abc import Iterable

from sqlmodel import col

from sourcekeep.ledger.core import gate, guarded
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import ErasureRequestRow
from sourcekeep.ledger.deletion import erasure_requests, sink_marks
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.results import ErasureRequest


def withdraw(
    ledger: Ledger,
    caller: Caller,
    subject: str,
    history: str | None,
    key: str,
    when: float,
    family: str | None = None,
) -> ErasureRequest:
    """Withdraw a history or, with None, all of the subject's, and request their erasure.

    With `family`, only the histories whose name has that first word are withdrawn.
    `when` is the time of the deletion: an event that was captured before it, and arrives later, goes too.
    It is done once for each `key`, so sending it again takes nothing that has been recorded since.
    """
    about = gate.topic(ledger, caller.tenant, subject=subject, history=history)
    gate.authorize(ledger, caller, "events.append", about)
    permit = gate.authorize(ledger, caller, "erasure.request", about)

    def mark(tx: Transaction, request: ErasureRequestRow) -> None:
        request.deleted = when
        request.family = ledger.keys.name(caller.tenant, family) if family else b""
        found = [each for each in segments.in_scope(tx, caller.tenant, request.subject, request.name) if each.kept]
        labels = events.labels(tx, found)
        chosen = [each for each in found if each.id not in labels or _covers(tx, request, labels[each.id].history)]
        _mark(tx, caller.tenant, ((segment, segment.everything or 1) for segment in chosen))  # imports cite event 0

    return erasure_requests.file(ledger, permit, subject, history, key, also=mark)


def withdraw_latecomers(ledger: Ledger, tenant: str, captured: list[tuple[Record, float]]) -> None:
    """Of these recorded events, withdraw those that were captured before their history was deleted."""
    keys = ledger.keys
    subjects = {name: keys.subject(tenant, name) for name in {record.subject for record, _ in captured}}
    late: list[tuple[bytes, bytes]] = []  # the history and the tag of each
    with ledger.read() as tx:
        of_these = col(ErasureRequestRow.subject).in_(subjects.values())
        deletions = defaultdict(list)
        for request in guarded.rows(tx, ErasureRequestRow, of_these, col(ErasureRequestRow.deleted) > 0):
            deletions[request.subject].append(request)
        for record, time in captured:
            since = (request for request in deletions[subjects[record.subject]] if time <= request.deleted)
            if any(_covers(tx, request, record.history) for request in since):
                history = keys.history(tenant, record.subject, record.history)
                late.append((history, keys.tag(history, record.id or "")))
    if late:
        with ledger.write() as tx:
            found = segments.of_histories(tx, {history for history, _ in late})
            _mark(tx, tenant, ((each, each.positions_of(tag)) for history, tag in late for each in found[history]))


def takes_only_what_is_withdrawn(ledger: Ledger, tenant: str, request_id: str) -> bool:
    """Whether carrying the request out would erase nothing that its user can still see."""
    with ledger.read() as tx:
        held = erasure_requests.held(tx, erasure_requests.find_open(tx, tenant, request_id))
    return not _any_in_view(held)


def is_in_view(ledger: Ledger, tenant: str, subject: str, history: str) -> bool:
    with ledger.read() as tx:
        found = segments.in_scope(tx, tenant, ledger.keys.subject(tenant, subject), ledger.keys.name(tenant, history))
    return _any_in_view([segment for segment in found if segment.kept])


def _covers(tx: Transaction, request: ErasureRequestRow, history: str) -> bool:
    """Whether the user's deletion takes in their history of this name."""
    name = tx.ledger.keys.name(request.tenant, history)
    family = tx.ledger.keys.name(request.tenant, history.partition(" ")[0])
    return request.name in (b"", name) and request.family in (b"", family)


def _any_in_view(held: list[Segment]) -> bool:
    hidden = segments.out_of_view(held)
    return any((segment.everything or 1) & ~segment.erased & ~hidden.get(segment.id, 0) for segment in held)


def _mark(tx: Transaction, tenant: str, masks: Iterable[tuple[Segment, int]]) -> None:
    changed = {}
    for segment, mask in masks:
        if mask & ~segment.withdrawn:
            segment.withdrawn |= mask
            changed[segment.id] = segment
    if changed:
        segments.save(tx, changed.values())
        sink_marks.have_sinks_look_again(tx, tenant)
