"""Bring a backup up to what the journal knows, so that a restore undoes no decision and improves no verdict.

Guarded rows come from the journal. Events and items are not journalled, so they come from the backup, and whatever
describes them is then set to what the backup really has.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.ledger.admin import upgrading
from sourcekeep.ledger.admin.creation import new_origin
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.row_macs import Values
from sourcekeep.ledger.db.tables import (
    GUARDED,
    EventRow,
    Generation,
    Guarded,
    Memory,
    Removal,
    SegmentRow,
    StoreRow,
    Tenant,
)
from sourcekeep.ledger.histories import dropped_orphans, events, segments
from sourcekeep.ledger.journal.journal import Head, Journal
from sourcekeep.ledger.keys.keyring import FORMAT
from sourcekeep.ledger.verify import log_checks
from sourcekeep.ledger.verify.findings import Findings


@dataclass(frozen=True)
class Replayed:
    rows: dict[str, int]  # by table, how many the journal brought up to date
    lost: int  # events that were recorded, and that the backup lacks


def replay(tx: Transaction, journal: Journal | None) -> Replayed:
    """`tx` is on a scratch copy of the backup."""
    head = journal.head() if journal else None
    backup_version, old_format = tx.version, tx.state.format < FORMAT
    if old_format:
        upgrading.vouch_for_rows(tx, journal)
    _start_new_origin(tx, head)

    tables = _Tables(tx, journal, backup_version, head.version if head else -1)
    counts = {str(model.__tablename__): tables.replay(model) for model in GUARDED}
    segments.recount(tx)
    if old_format:
        upgrading.fill_new_columns(tx)

    _settle_items(tx)
    for tenant in guarded.rows(tx, Tenant):
        tx.raise_epoch(tenant.name)
    lost = tx.db.execute(select(func.sum(SegmentRow.lost)).where(col(SegmentRow.source_kept))).scalar()
    return Replayed({name: count for name, count in counts.items() if count}, int(lost or 0))


def void_proofs(tx: Transaction) -> None:
    """For a restore that no journal vouches for: a drill may have failed since the backup."""
    for store in guarded.rows(tx, StoreRow):
        store.runs = dict.fromkeys(store.runs, 0)
        guarded.save(tx, store)


def survey_damage(tx: Transaction) -> None:
    """The backup may be sound where the ledger was damaged, or the other way round, so all its events are opened."""
    mended = {events.ROWS_ALTERED: 0, events.DATABASE_UNSOUND: 0}
    events.record_damage(tx, log_checks.check_events(tx, Findings()) | mended)


def _start_new_origin(tx: Transaction, head: Head | None) -> None:
    state = tx.state
    if head and head.version >= state.version:
        state.version = head.version
        state.clock, state.clock_version, state.boots = head.clock, head.clock_version, head.boots
        tx.read_clock()
    state.version += 1
    state.shred_through = state.version
    state.origin = new_origin(state.ledger)


class _Tables:
    def __init__(self, tx: Transaction, journal: Journal | None, backup_version: int, journal_version: int):
        self._tx, self._journal = tx, journal
        self._backup_version, self._journal_version = backup_version, journal_version
        self._removals = self._authentic_rows(Removal)

    def replay(self, model: type[Guarded]) -> int:
        """The journal's row wins, unless the backup changed or removed it later. Gives how many rows that changes."""
        held = self._authentic_rows(model)
        journaled = dict(self._journal.rows(model)) if self._journal else {}
        events_held = self._events_held() if model is SegmentRow else {}

        unknown = [row for key, row in held.items() if key not in journaled]
        written, removed = [], []
        for key, latest in journaled.items():
            own = held.get(key) or self._removals.get(guarded.removal_id(model, key))
            if own and own["changed"] > self._journal_version:
                continue
            row = latest
            if row and model is SegmentRow:
                row = _with_events_held(row, events_held.get(row["id"], 0))
            if row and model is Generation and row["changed"] > self._backup_version:
                row = _with_items_held(row, held.get(key))

            if row is None:
                removed += [key] if key in held or latest else []
            elif row != held.get(key) or row != latest:
                written.append(row)

        guarded.overwrite(self._tx, model, unknown + written)
        guarded.remove_keys(self._tx, model, removed)
        return len(written) + len(removed)

    def _authentic_rows(self, model: type[Guarded]) -> dict[str, Values]:
        """Load the backup's rows by key, and delete from it those that are not authentic."""
        db, key = self._tx.db, self._tx.ledger.keys.rows
        found = {row_macs.row_key(model, row): row for row in queries.readable_rows(db, model)}
        authentic = {name: row for name, row in found.items() if row_macs.is_authentic(key, model, row)}
        if len(authentic) != queries.count(db, model):
            queries.remove(db, model)
            queries.upsert(db, model, list(authentic.values()))
        return {name: {each: row[each] for each in row_macs.columns(model)} for name, row in authentic.items()}

    def _events_held(self) -> dict[int, int]:
        query = select(col(EventRow.segment), func.max(EventRow.position) + 1).group_by(col(EventRow.segment))
        return {segment: count for segment, count in self._tx.db.execute(query)}  # noqa: C416


def _with_events_held(segment: Values, held: int) -> Values:
    """Count as lost the segment's last events, which the backup lacks."""
    if not segment["source_kept"]:
        return segment
    absent = segment["events"] - held
    lost = max(0, absent - _erased_at_the_end(segment, absent))
    return segment | {"lost": lost, "closed": segment["closed"] or lost > 0}  # so that no position is used twice


def _erased_at_the_end(segment: dict[str, Any], absent: int) -> int:
    """Of the absent last events, how many of the first are absent only because they were erased."""
    erased: int = int(segment["erased"], 16) >> segment["events"] - max(0, absent)
    return (~erased & erased + 1).bit_length() - 1


def _with_items_held(generation: Values, in_backup: Values | None) -> Values | None:
    """A generation that changed after the backup has the items that it had then, which may be none."""
    if generation["number"] is None:  # it is staged, and means nothing without its items
        return generation if in_backup else None
    if in_backup is None or in_backup["number"] is None:
        return generation | {"manifest": {}, "pruned": True}
    return generation | {"manifest": in_backup["manifest"], "pruned": in_backup["pruned"]}


def _settle_items(tx: Transaction) -> None:
    """Drop the items that have been given up since the backup, and let each store serve what it has."""
    holding = select(col(Generation.id)).where(~col(Generation.pruned))
    queries.remove(tx.db, Memory, col(Memory.generation).not_in(holding))
    for store in guarded.rows(tx, StoreRow):
        numbered = Generation.store == store.id, col(Generation.number).is_not(None)
        built = guarded.rows(tx, Generation, *numbered, order=col(Generation.number).desc())
        if last_drop := next((each for each in built if each.dropped_orphans), None):
            dropped_orphans.remove_before(tx, last_drop)
        usable = [each.id for each in built if not each.pruned and not each.rejected]
        if store.active is not None and store.active not in usable:
            store.active = next(iter(usable), None)
            guarded.save(tx, store)
