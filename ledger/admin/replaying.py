"""Bring a backup up to what the journal knows, so that a restore undoes no decision and improves no verdict.

Guarded rows come from the journal. Events and items are not journalled, so they come from the backup, and whatever
describes them is then set to what the backup really has. Every transaction here is on a scratch copy of the backup.
"""

from dataclasses import dataclass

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
    Page,
    Removal,
    SegmentRow,
    StoreRow,
    Tenant,
)
from sourcekeep.ledger.histories import damage_records, dropped_orphans, kept_totals, manifests, version_sums
from sourcekeep.ledger.journal.journal import Head, Journal
from sourcekeep.ledger.keys.keyring import FORMAT
from sourcekeep.ledger.verify import log_checks
from sourcekeep.ledger.verify.findings import Findings


@dataclass(frozen=True)
class Replayed:
    """What the journal has added to a backup, and what it could not."""

    rows: dict[str, int]  # by table, how many the journal brought up to date
    lost: int  # events that were recorded, and that the backup lacks
    newly_lost: int  # those of them that the ledger still had: neither erased, nor lost to an earlier restore


def replay(tx: Transaction, journal: Journal | None) -> Replayed:
    """Give the backup the journal's rows, today's format, and a version later than any before."""
    head = journal.head() if journal else None
    backup_version = tx.version
    is_old_format = tx.state.format < FORMAT
    if is_old_format:
        upgrading.vouch_for_rows(tx, journal)
    _start_new_origin(tx, head)

    tables = _TableReplay(tx, journal, head, backup_version)
    changed_rows = {}
    for model in GUARDED:
        count = tables.replay(model)
        if count:
            changed_rows[str(model.__tablename__)] = count
    version_sums.recount(tx)
    if is_old_format:
        upgrading.fill_new_columns(tx)

    _settle_items(tx)
    for tenant in guarded.rows(tx, Tenant):
        tx.raise_epoch(tenant.name)
    return Replayed(rows=changed_rows, lost=_count_lost_events(tx), newly_lost=tables.newly_lost)


def void_proofs(tx: Transaction) -> None:
    """Let no earlier run prove a store recoverable. Without a journal, a drill may have failed since the backup."""
    for store in guarded.rows(tx, StoreRow):
        store.runs = dict.fromkeys(store.runs, 0)
        guarded.save(tx, store)


def survey_damage(tx: Transaction) -> None:
    """Open every event, and record the damage afresh. The backup's may be other than the ledger's."""
    damage = log_checks.check_events(tx, Findings())
    damage[damage_records.ROWS_ALTERED] = 0
    damage[damage_records.DATABASE_UNSOUND] = 0
    damage_records.record_damage(tx, damage)


def _start_new_origin(tx: Transaction, head: Head | None) -> None:
    state = tx.state
    if head and head.version >= state.version:
        state.version = head.version
        state.clock = head.clock
        state.clock_version = head.clock_version
        state.boots = head.boots
        tx.read_clock()
    state.version += 1
    state.shred_through = state.version
    state.origin = new_origin(state.ledger)


class _TableReplay:
    """Replays one table after another. The journal's row wins, unless the backup changed or removed it later."""

    def __init__(self, tx: Transaction, journal: Journal | None, head: Head | None, backup_version: int):
        self.newly_lost = 0
        self._tx = tx
        self._journal = journal
        self._journal_version = head.version if head else -1
        self._backup_version = backup_version
        self._removals = self._keep_authentic_rows(Removal)

    def replay(self, model: type[Guarded]) -> int:
        """Bring a table up to date, and return how many of its rows that changes."""
        in_backup = self._keep_authentic_rows(model)
        in_journal: dict[str, Values | None] = {}  # None stands for a row that was removed.
        if self._journal:
            in_journal = dict(self._journal.rows(model))
        event_counts = {}
        if model is SegmentRow:
            event_counts = self._event_counts()

        to_write = []
        to_remove = []
        for key, journaled in in_journal.items():
            backed_up = in_backup.get(key)
            if self._backup_is_newer(model, key, backed_up):
                continue
            row = journaled
            if journaled and model is SegmentRow:
                row = _with_lost_events(journaled, event_counts.get(journaled["id"], 0))
                self.newly_lost += (_stored_events(journaled) & ~_stored_events(row)).bit_count()
            if row and model is Generation and row["changed"] > self._backup_version:
                row = _with_items_of_backup(row, backed_up)

            if row == backed_up == journaled:
                continue
            if row is None:
                to_remove.append(key)
            else:
                to_write.append(row)

        unknown_to_journal = [row for key, row in in_backup.items() if key not in in_journal]
        guarded.overwrite(self._tx, model, unknown_to_journal + to_write)
        guarded.remove_keys(self._tx, model, to_remove)
        return len(to_write) + len(to_remove)

    def _backup_is_newer(self, model: type[Guarded], key: str, backed_up: Values | None) -> bool:
        last_change = backed_up or self._removals.get(guarded.removal_id(model, key))
        return last_change is not None and last_change["changed"] > self._journal_version

    def _keep_authentic_rows(self, model: type[Guarded]) -> dict[str, Values]:
        """Delete the backup's rows that are not authentic, and return the others by key, without their keyed hashes."""
        db = self._tx.db
        mac_key = self._tx.ledger.keys.rows
        readable = {row_macs.row_key(model, row): row for row in queries.readable_rows(db, model)}
        authentic = {key: row for key, row in readable.items() if row_macs.is_authentic(mac_key, model, row)}
        if len(authentic) != queries.count(db, model):
            queries.remove(db, model)
            queries.upsert(db, model, list(authentic.values()))

        columns = row_macs.columns(model)
        rows = {}
        for key, row in authentic.items():
            rows[key] = {column: row[column] for column in columns}
        return rows

    def _event_counts(self) -> dict[int, int]:
        """Return, by segment, the number of positions up to the last event that the backup has."""
        segment = col(EventRow.segment)
        query = select(segment, func.max(EventRow.position) + 1).group_by(segment)
        return dict(self._tx.db.execute(query).all())


def _with_lost_events(segment: Values, in_backup: int) -> Values:
    """Count as lost the segment's last events, which the backup lacks."""
    if not segment["source_kept"]:
        return segment
    # Those that follow the backup's last event directly may be absent only because they were erased.
    erased = int(segment["erased"], 16)
    first_lost = in_backup
    while first_lost < segment["events"] and erased >> first_lost & 1:
        first_lost += 1
    lost = max(0, segment["events"] - first_lost)
    closed = segment["closed"] or lost > 0  # No position may be used twice.
    return segment | {"lost": lost, "closed": closed}


def _stored_events(segment: Values) -> int:
    """Return the mask of a segment's events that are neither lost nor erased."""
    not_lost: int = (1 << (segment["events"] - segment["lost"])) - 1
    return not_lost & ~int(segment["erased"], 16)


def _with_items_of_backup(generation: Values, backed_up: Values | None) -> Values | None:
    """Give a generation that changed after the backup the items that it had then, which may be none."""
    if generation["number"] is None:  # It is staged, or holds probes or a copy.
        if backed_up is None:  # It means nothing without its items.
            return None
        return generation | {"manifest": backed_up["manifest"], "created": backed_up["created"]}

    if backed_up is None or backed_up["number"] is None:
        return generation | {"manifest": {}, "pruned": True}
    return generation | {"manifest": backed_up["manifest"], "pruned": backed_up["pruned"]}


def _settle_items(tx: Transaction) -> None:
    """Drop the items that have been given up since the backup, and let each store serve what it has."""
    store_ids = select(col(StoreRow.id))
    queries.remove(tx.db, Memory, col(Memory.store).not_in(store_ids))
    queries.remove(tx.db, Page, col(Page.owner).not_in(store_ids))  # The totals' pages go too.

    number = col(Generation.number)
    for store in guarded.rows(tx, StoreRow):
        manifests.remove_unlisted(tx, store.id)
        kept_totals.forget(tx, store.id, items_doubted=True)

        newest_first = guarded.rows(
            tx, Generation, Generation.store == store.id, number.is_not(None), order=number.desc()
        )
        dropping = [generation for generation in newest_first if generation.dropped_orphans]
        if dropping:
            dropped_orphans.remove_before(tx, dropping[0])
        usable = [generation.id for generation in newest_first if not (generation.pruned or generation.rejected)]
        if store.active is not None and store.active not in usable:
            store.active = next(iter(usable), None)
            guarded.save(tx, store)


def _count_lost_events(tx: Transaction) -> int:
    query = select(func.sum(SegmentRow.lost)).where(col(SegmentRow.source_kept))
    return int(tx.db.execute(query).scalar() or 0)
