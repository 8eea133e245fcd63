"""Finish the upgrade of a ledger from format 1, after Alembic has changed its tables.

1. Raise the key store's mark, which keeps the earlier release out.
2. In one transaction, give each row that format 1 vouches for its keyed hash, and fill in the new columns.
3. Bring the journal up to date.

Each step is atomic and can be repeated, so an interrupted upgrade is finished by whatever opens the ledger next.
"""

from collections import defaultdict
from collections.abc import Container, Iterator

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.admin import upgrading_stores
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.ledger.core import guarded, sealed_acts
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.sealed_acts import SALT_BYTES
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.row_macs import Values
from sourcekeep.ledger.db.tables import (
    GUARDED,
    Act,
    Adoption,
    Damage,
    Generation,
    Guarded,
    HeldSubject,
    HoldRow,
    Migration,
    Run,
    SegmentRow,
    StoreRow,
    table,
)
from sourcekeep.ledger.histories import (
    event_records,
    events,
    segment_state,
    segments,
    spellings,
    tombstones,
    version_sums,
)
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.keyring import FORMAT, FORMAT_MARK
from sourcekeep.policy.decisions import FOREVER

# Format 1 gave these a digest of the listed columns, and did not journal them. It did not guard the next two at all.
_DIGESTED_COLUMNS: dict[type[Guarded], str] = {
    StoreRow: "id tenant name kind subject options baseline adopted active runs probes created",
    Generation: "id store number fingerprint recipe losses manifest owner pruned created",
    Run: "id store kind passed from_scratch recipe limits size finished report",
    Migration: "id tenant name revision store state plan runs work created",
}
_NOT_JOURNALED = (*_DIGESTED_COLUMNS, Adoption, Damage)
_FAULTS = ("corrupt", "key_missing", "lost")  # In format 1, a store could be set to accept them without asking.


def finish(ledger: Ledger) -> None:
    """Bring a ledger to today's format. An older one needs its keys, and must be in step with its journal."""
    with ledger.unchecked() as tx:
        if tx.state.format >= FORMAT:
            return
    with ledger.exclusive():
        with ledger.in_step(write=True) as tx:
            if tx.state.format >= FORMAT:  # Another process has just done it.
                return
            ledger.keystore.set_mark(FORMAT_MARK, FORMAT)  # 1
            tx.state.version += 1
            vouch_for_rows(tx, tx.journal)  # 2
            for model in GUARDED:
                guarded.require_latest(tx, model)
            version_sums.recount(tx)
            fill_new_columns(tx)
            tx.save_state()
        ledger.update_journals()  # 3


def vouch_for_rows(tx: Transaction, journal: Journal | None) -> None:
    """Give a keyed hash to each row that was as format 1 had left it. The others stay without one."""
    for model in GUARDED:
        if model in _NOT_JOURNALED:
            vouched = _vouched_by_digest(tx, journal, model)
        else:
            vouched = _vouched_by_journal(tx, journal, model)
        rows = [row_macs.with_mac(tx.ledger.keys.rows, model, row) for row in vouched]
        queries.upsert(tx.db, model, rows)


def fill_new_columns(tx: Transaction) -> None:
    """Work out what format 1 did not store, and mark the ledger as upgraded. Every row must be authentic by now."""
    _fold_subjects(tx)
    _list_held_subjects(tx)
    _stop_accepting_faults(tx)
    for store in guarded.rows(tx, StoreRow):
        upgrading_stores.move_to_pages(tx, store)
    _mark_abandoned_events(tx)
    _mark_rejected_generations(tx)
    tombstones.clamp_to_now(tx)
    tx.state.upgraded_through = queries.next_id(tx.db, SegmentRow) - 1
    tx.state.format = FORMAT


def _vouched_by_journal(tx: Transaction, journal: Journal | None, model: type[Guarded]) -> Iterator[Values]:
    """Yield the rows that are as the journal has them, or too new for it to know."""
    head = None
    journaled = {}
    if journal:
        head = journal.head()
        journaled = dict(journal.rows(model))
    for row in queries.readable_rows(tx.db, model):
        del row["mac"]
        is_too_new = head is None or row["changed"] in range(head.version + 1, tx.version + 1)
        if is_too_new or row == journaled.get(row_macs.row_key(model, row)):
            yield row


def _vouched_by_digest(tx: Transaction, journal: Journal | None, model: type[Guarded]) -> Iterator[Values]:
    """Yield the rows that match their digest of format 1, if their table had one."""
    known_keys = _keys_known_since_upgrade(journal, model)
    run_ids = {}
    if model is StoreRow:
        run_ids = _run_ids_by_store(tx)

    for row in queries.readable_rows(tx.db, model):
        as_digested = row
        if model is StoreRow:  # It had only the number of its runs.
            own_runs = run_ids.get(row["id"], [])
            as_digested = row | {"runs": len(own_runs)}
            row["runs"] = dict.fromkeys(own_runs, FOREVER)
        if model in _DIGESTED_COLUMNS and row["mac"] != _old_digest(tx, model, as_digested):
            continue
        if known_keys is None or row_macs.row_key(model, row) in known_keys:
            yield row | {"changed": tx.version}


def _keys_known_since_upgrade(journal: Journal | None, model: type[Guarded]) -> Container[str] | None:
    """Return the keys of a table's rows if the journal is of format 2. Any other was removed before the upgrade."""
    if journal is None:
        return None
    head = journal.head()
    if head is None or head.format <= 1:
        return None
    return journal.versions(model)


def _run_ids_by_store(tx: Transaction) -> dict[str, list[str]]:
    run_ids = defaultdict(list)
    for run_id, store_id in tx.db.execute(select(col(Run.id), col(Run.store))):
        run_ids[store_id].append(str(run_id))
    return run_ids


def _old_digest(tx: Transaction, model: type[Guarded], row: Values) -> bytes:
    values = [row[column] for column in _DIGESTED_COLUMNS[model].split()]
    encoded = orjson.dumps(values, default=bytes.hex, option=orjson.OPT_SORT_KEYS)
    return tx.ledger.keys.hash(table(model).name, encoded)


def _fold_subjects(tx: Transaction) -> None:
    """Give each kept segment the keyed hash that all spellings of its subject share."""
    for tenant in segments.list_tenants(tx):
        unfolded = segments.load(tx, SegmentRow.tenant == tenant, col(SegmentRow.memory_kept), SegmentRow.folded == b"")
        spellings.add_folded_hashes(tx, tenant, unfolded)


def _list_held_subjects(tx: Transaction) -> None:
    by_subject: dict[bytes, dict[str, str]] = defaultdict(dict)
    for hold in guarded.rows(tx, HoldRow, HoldRow.released == 0):
        by_subject[hold.subject][hold.id] = hold.name.hex()
    guarded.overwrite(tx, HeldSubject, [{"subject": subject, "holds": holds} for subject, holds in by_subject.items()])


def _stop_accepting_faults(tx: Transaction) -> None:
    for store in guarded.rows(tx, StoreRow):
        accepted = store.options.get("accept", [])
        still_accepted = [reason for reason in accepted if reason not in _FAULTS]
        if len(still_accepted) < len(accepted):
            store.options = store.options | {"accept": still_accepted}
            guarded.save(tx, store)


def _mark_abandoned_events(tx: Transaction) -> None:
    """Open every event to see whether it is off its thread, which format 1 noted only inside the seal."""
    for page in segments.pages(tx):
        unmarked = [segment for segment in page.values() if segment.stored and not segment.abandoned]
        wanted = [(segment, segment.stored) for segment in unmarked]
        for opened in events.open_segments(tx, wanted):
            positions = [event.position for event in opened.events if event_records.is_abandoned(event.branch)]
            opened.segment.abandoned = segment_state.mask_of(positions)
        segments.save(tx, [segment for segment in unmarked if segment.abandoned])


def _mark_rejected_generations(tx: Transaction) -> None:
    """Mark the generations that were rolled back from, which format 1 noted only in the audit trail."""
    for act in queries.rows(tx.db, Act, Act.action == "store.rollback"):
        salted = sealed_acts.open_act(tx.ledger, act.seq, act.tenant, act.action, act.sealed)
        rollback = orjson.loads(salted[SALT_BYTES:])
        end_of_its_second = parse_time(rollback["time"]) + 1
        store = guarded.first(tx, StoreRow, StoreRow.id == rollback["store"])
        left_behind = guarded.rows(
            tx,
            Generation,
            Generation.store == rollback["store"],
            col(Generation.number) > rollback["generation"],
            col(Generation.created) < end_of_its_second,
        )
        for generation in left_behind:
            if store and generation.id != store.active:
                generation.rejected = True
                guarded.save(tx, generation)
