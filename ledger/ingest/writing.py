"""Store a batch whose events have their places: first keys, then segments, then sealed events and their leaves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import EventRow
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.deadlines import keep_item_corrections, set_deadlines
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.ingest.class_terms import TermsByClass
from sourcekeep.ledger.ingest.history import History
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import SourceKey
from sourcekeep.ledger.keys.sealing_apart import PlainRun, Sealer
from sourcekeep.ledger.log.stored_log import event_leaf

_SEALED_AT_ONCE = 1024  # few enough to stay in the processor's cache until they are inserted

# The segment's id, the position, the record and its id. A named tuple would take several times as long to make.
Unsealed = tuple[int, int, Record, str]


@dataclass
class Pending:
    """All that a batch has yet to write. The tables with numbers for keys are by segment id."""

    events: list[Unsealed] = field(default_factory=list)  # in the order in which they are to be logged
    new_keys: dict[KeyId, bytes] = field(default_factory=dict)
    source_keys: dict[int, SourceKey] = field(default_factory=dict)  # of the segments that can take events
    grown: dict[int, Segment] = field(default_factory=dict)  # the segments that have new events
    amended: dict[int, Segment] = field(default_factory=dict)  # those that changed in another way
    originals: dict[int, Segment] = field(default_factory=dict)  # for a new segment of restatements, what it restates
    refilled: set[History] = field(default_factory=set)  # the histories in which an event was recorded anew


class _Run(NamedTuple):
    """Events that follow each other in the log. They are in columns, which is quicker than event by event."""

    seqs: Sequence[int]
    segment_ids: Sequence[int]
    positions: Sequence[int]
    records: Sequence[Record]
    event_ids: Sequence[str]


def write(tx: Transaction, pending: Pending, terms: TermsByClass, sealer: Sealer) -> None:
    """Give the segments their deadlines, and write everything."""
    _set_deadlines(tx, pending, terms)
    if pending.new_keys:
        tx.ledger.keystore.put(pending.new_keys)  # A key is durable before its rows.
    for history in pending.refilled:
        _write_off_keyless(tx, pending, history)
    changed = pending.amended | pending.grown
    segments.save(tx, changed.values())
    _write_events(tx, pending, sealer)


def _set_deadlines(tx: Transaction, pending: Pending, terms: TermsByClass) -> None:
    by_class = defaultdict(list)
    for segment in pending.grown.values():
        if segment.source_kept:
            by_class[segment.retention].append(segment)
    for name, grown in by_class.items():
        retention = tx.ledger.config.retention(name)
        set_deadlines(terms.policy, retention, terms[name].terms.clock, grown)
    for segment_id, original in pending.originals.items():  # oldest first, since one may restate another
        _copy_dates(original, pending.grown[segment_id])


def _copy_dates(original: Segment, segment: Segment) -> None:
    """Give a segment the deadlines of another, and all that they count from, so that they also move together."""
    segment.retention = original.retention
    segment.terms = original.terms
    segment.first_time = original.first_time
    segment.last_time = original.last_time
    segment.first_recorded = original.first_recorded
    segment.last_recorded = original.last_recorded
    segment.source_deadline = original.source_deadline
    segment.memory_deadline = original.memory_deadline
    segment.minimum = original.minimum
    keep_item_corrections(segment)


def _write_off_keyless(tx: Transaction, pending: Pending, history: History) -> None:
    """Count as lost each segment whose keys were given up, once any of its events has been recorded anew.

    Its rows go, so that no event is held twice if the keys turn up after all.
    """
    for segment in history.segments:
        if segment.replaced & segment.stored and history.keys_given_up(segment):
            segment.lost = segment.events
            segment.closed = True
            queries.remove(tx.db, EventRow, EventRow.segment == segment.id)
            pending.amended[segment.id] = segment


def _write_events(tx: Transaction, pending: Pending, sealer: Sealer) -> None:
    """Seal, store and log the events, a run at a time. The sealer may be a run ahead."""
    runs = _cut_into_runs(pending.events, first_seq=tx.log.size)
    plain_runs = (_to_plain(run, pending.source_keys, tx.now) for run in runs)
    for run, (sealed, commitments) in zip(runs, sealer(plain_runs), strict=True):
        rows = list(zip(run.seqs, run.segment_ids, run.positions, sealed, strict=True))
        queries.insert_many(tx.db, EventRow, rows)
        tx.log.append(list(map(event_leaf, run.segment_ids, run.positions, commitments)))


def _cut_into_runs(unsealed: list[Unsealed], first_seq: int) -> list[_Run]:
    runs = []
    for start in range(0, len(unsealed), _SEALED_AT_ONCE):
        segment_ids, positions, records, event_ids = zip(*unsealed[start : start + _SEALED_AT_ONCE], strict=True)
        seqs = range(first_seq + start, first_seq + start + len(records))
        runs.append(_Run(seqs, segment_ids, positions, records, event_ids))
    return runs


def _to_plain(run: _Run, source_keys: dict[int, SourceKey], now: float) -> PlainRun:
    return PlainRun(
        source_keys=[source_keys[segment_id].value for segment_id in run.segment_ids],
        plains=list(map(events.encode, run.records, run.event_ids, repeat(now))),
        identities=list(map(events.identity, run.seqs, run.segment_ids, run.positions)),
    )
