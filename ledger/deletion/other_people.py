"""Describe other people's histories that are also about a person, which their erasure takes and their export omits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.results import Erasure, ListErasure, OtherHistory, SubjectOutcome

Report = TypeVar("Report", Erasure, ListErasure)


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


def as_shown_to(ledger: Ledger, permit: Permit, report: Report) -> Report:
    """Return an erasure's report with only the names that the caller may see. A preview of any is an audited read."""
    others = _without_hidden_names(ledger, permit, report.others)
    if report.dry_run:
        names = [history.subject for history in others if history.subject]
        outcomes: Sequence[Erasure | SubjectOutcome] = report.subjects if isinstance(report, ListErasure) else [report]
        for outcome in outcomes:
            names += outcome.linked + outcome.similar_subjects
        audited_reads.record_names_shown(ledger, permit, names, selector="erasure")
    return replace(report, others=others)


def _without_hidden_names(ledger: Ledger, caller: Caller, histories: list[OtherHistory]) -> list[OtherHistory]:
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
