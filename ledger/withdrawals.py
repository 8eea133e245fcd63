"""Take out of every view what a user deleted in their agent, at once, while its erasure awaits review.

An agent may not erase, so the events stay in the ledger. They are only marked, like events that were corrected.
"""

from collections.abc import Callable, Iterable

from sqlmodel import col

from sourcekeep.ledger import erasure_requests, events, guarded, marks, segments
from sourcekeep.ledger.core import Caller, Ledger, Transaction
from sourcekeep.ledger.erasure_requests import RequestView
from sourcekeep.ledger.events import Record
from sourcekeep.ledger.segments import Segment
from sourcekeep.ledger.tables import ErasureRequest


def withdraw(
    ledger: Ledger,
    caller: Caller,
    subject: str,
    history: str | None,
    key: str,
    when: float,
    among: Callable[[str], bool] = lambda history: True,
) -> RequestView:
    """Withdraw a history or, with None, those of the subject's that are `among` them, and request their erasure.

    `when` is the time of the deletion: an event that was captured before it, and arrives later, goes too.
    It is done once for each `key`, so sending it again takes nothing that has been recorded since.
    """
    ledger.authorize(caller, "events.append", subject)

    def mark(tx: Transaction, request: ErasureRequest) -> None:
        found = [each for each in segments.in_scope(tx, caller.tenant, request.subject, request.name) if each.kept]
        labels = events.labels(tx, found)
        chosen = [each for each in found if each.id not in labels or among(labels[each.id].history)]
        _mark(tx, caller.tenant, ((segment, segment.everything or 1) for segment in chosen))  # imports cite event 0
        request.deleted = when if history else 0.0

    return erasure_requests.file(ledger, caller, subject, history, key, also=mark)


def withdraw_latecomers(ledger: Ledger, tenant: str, captured: list[tuple[Record, float]]) -> None:
    """Of these recorded events, withdraw those that were captured before their history was deleted."""
    keys = ledger.keys
    arrivals = [(keys.history(tenant, record.subject, record.history), record.id, time) for record, time in captured]
    with ledger.read() as tx:
        of_these = col(ErasureRequest.history).in_({history for history, _, _ in arrivals})
        requests = guarded.rows(tx, ErasureRequest, of_these, col(ErasureRequest.deleted) > 0, order="deleted")
    deleted = {request.history: request.deleted for request in requests}
    late = [(history, event_id) for history, event_id, time in arrivals if time <= deleted.get(history, 0)]
    if late:
        with ledger.write() as tx:
            found = segments.of_histories(tx, {history for history, _ in late})
            tags = ((history, keys.tag(history, event_id or "")) for history, event_id in late)
            _mark(tx, tenant, ((each, each.positions_of(tag)) for history, tag in tags for each in found[history]))


def takes_only_what_is_withdrawn(ledger: Ledger, tenant: str, request_id: str) -> bool:
    """Whether carrying the request out would erase nothing that its user can still see."""
    with ledger.read() as tx:
        held = erasure_requests.held(tx, erasure_requests.find_open(tx, tenant, request_id))
    return not _any_in_view(held)


def is_in_view(ledger: Ledger, tenant: str, subject: str, history: str) -> bool:
    with ledger.read() as tx:
        found = segments.in_scope(tx, tenant, ledger.keys.subject(tenant, subject), ledger.keys.name(tenant, history))
    return _any_in_view([segment for segment in found if segment.kept])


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
        marks.have_sinks_look_again(tx, tenant)
