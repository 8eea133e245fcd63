"""Describe other people's histories that are also about a person, which their erasure takes and their export omits."""

from dataclasses import replace

from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.results import OtherHistory


def describe(tx: Transaction, shared: list[Segment]) -> list[OtherHistory]:
    """Return the histories of these segments, as far as anything of them is kept."""
    kept = [segment for segment in shared if segment.kept]
    labels = events.labels(tx, kept)

    described = []
    for its_segments in segments.group_by_history(kept).values():
        opened_labels = (labels[segment.id] for segment in its_segments if segment.id in labels)
        subject, name = next(opened_labels, (None, None))
        stored = sum(segment.stored.bit_count() for segment in its_segments)
        described.append(OtherHistory(id=its_segments[0].history_id, subject=subject, history=name, events=stored))
    return described


def as_shown_to(ledger: Ledger, caller: Caller, histories: list[OtherHistory]) -> list[OtherHistory]:
    """Take the names off the histories of those subjects whom policy does not let the caller list."""
    owners = {history.subject for history in histories if history.subject}
    if not owners:
        return histories
    with ledger.read() as tx:
        topics = {owner: gate.topic(ledger, caller.tenant, subject=owner) for owner in owners}
        shown = {owner for owner in owners if gate.allows_each_class(tx, caller, "histories.list", topics[owner])}
    return [
        history if history.subject in shown else replace(history, subject=None, history=None) for history in histories
    ]
