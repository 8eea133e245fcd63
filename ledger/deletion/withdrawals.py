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
from sourcekeep.ledger.deletion import erasure_requests, request_targets, sink_rows
from sourcekeep.ledger.deletion.plans import SelectedEvents
from sourcekeep.ledger.histories import events, segments, visibility
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.segment_state import Segment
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

    def withdraw_recorded(tx: Transaction, request: ErasureRequestRow) -> None:
        request.deleted = when
        if family:
            request.family = ledger.keys.name(caller.tenant, family)
        covered = _covered_segments(tx, request)
        _mark_withdrawn(tx, caller.tenant, [SelectedEvents(segment, _all_events(segment)) for segment in covered])

    return erasure_requests.file(ledger, permit, subject, history, key, before_saving=withdraw_recorded)


def withdraw_late_events(ledger: Ledger, tenant: str, captured: list[tuple[Record, float]]) -> None:
    """Withdraw those of these newly recorded events that were captured before their history was deleted.

    Each record comes with the time of its capture.
    """
    with ledger.read() as tx:
        late_records = _captured_before_deletion(tx, tenant, captured)
    if not late_records:
        return

    tags_by_history = defaultdict(list)
    for record in late_records:
        history = ledger.keys.history(tenant, record.subject, record.history)
        tags_by_history[history].append(ledger.keys.tag(history, record.id or ""))

    with ledger.write() as tx:
        late_events = []
        for history, its_segments in segments.for_histories(tx, tags_by_history).items():
            for tag in tags_by_history[history]:
                late_events += [SelectedEvents(segment, segment.positions_of(tag)) for segment in its_segments]
        _mark_withdrawn(tx, tenant, late_events)


def takes_only_what_is_withdrawn(ledger: Ledger, tenant: str, request_id: str) -> bool:
    """Return whether carrying the request out would erase nothing that its user can still see."""
    with ledger.read() as tx:
        request = erasure_requests.find_open(tx, tenant, request_id)
        kept = request_targets.kept_segments(tx, request)
    return not _any_in_view(kept)


def is_in_view(ledger: Ledger, tenant: str, subject: str, history: str) -> bool:
    """Return whether any event of a history is still shown in views."""
    subject_hash = ledger.keys.subject(tenant, subject)
    name_hash = ledger.keys.name(tenant, history)
    with ledger.read() as tx:
        named = segments.in_scope(tx, tenant, subject_hash, name_hash)
    return _any_in_view([segment for segment in named if segment.kept])


def _covered_segments(tx: Transaction, request: ErasureRequestRow) -> list[Segment]:
    """Return the segments that the user's deletion takes in. One whose label does not open is taken in too."""
    named = segments.in_scope(tx, request.tenant, request.subject, request.name)
    kept = [segment for segment in named if segment.kept]
    labels = events.labels(tx, kept)
    spared_ids = {segment_id for segment_id, label in labels.items() if not _covers(tx, request, label.history)}
    return [segment for segment in kept if segment.id not in spared_ids]


def _captured_before_deletion(tx: Transaction, tenant: str, captured: list[tuple[Record, float]]) -> list[Record]:
    subjects = {record.subject for record, _ in captured}
    subject_hashes = {subject: tx.ledger.keys.subject(tenant, subject) for subject in subjects}
    of_these_subjects = col(ErasureRequestRow.subject).in_(subject_hashes.values())
    deletions_by_subject = defaultdict(list)
    for request in guarded.rows(tx, ErasureRequestRow, of_these_subjects, col(ErasureRequestRow.deleted) > 0):
        deletions_by_subject[request.subject].append(request)

    late_records = []
    for record, time in captured:
        deletions = deletions_by_subject[subject_hashes[record.subject]]
        if any(time <= request.deleted and _covers(tx, request, record.history) for request in deletions):
            late_records.append(record)
    return late_records


def _covers(tx: Transaction, request: ErasureRequestRow, history: str) -> bool:
    """Return whether the user's deletion takes in their history of this name."""
    keys = tx.ledger.keys
    if request.name and request.name != keys.name(request.tenant, history):
        return False
    first_word, _, _ = history.partition(" ")
    return not request.family or request.family == keys.name(request.tenant, first_word)


def _any_in_view(kept: list[Segment]) -> bool:
    out_of_view = visibility.out_of_view(kept)
    for segment in kept:
        hidden = segment.erased | out_of_view.get(segment.id, 0)
        if _all_events(segment) & ~hidden:
            return True
    return False


def _all_events(segment: Segment) -> int:
    """Return the mask of a segment's events. A segment of imported items has none, but they cite its position 0."""
    return segment.all_events or 1


def _mark_withdrawn(tx: Transaction, tenant: str, selected: Iterable[SelectedEvents]) -> None:
    changed = {}
    for segment, mask in selected:
        if mask & ~segment.withdrawn:
            segment.withdrawn |= mask
            changed[segment.id] = segment
    if changed:
        segments.save(tx, changed.values())
        sink_rows.make_sinks_due(tx, tenant)
