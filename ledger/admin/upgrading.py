"""Finish the upgrade of a ledger from format 1, after Alembic has changed its tables.

1. Raise the key store's mark, which keeps the earlier release out.
2. In one transaction, give each row that format 1 vouches for its keyed hash, and fill in the new columns.
3. Bring the journal up to date.

Each step is atomic and can be repeated, so an interrupted upgrade is finished by whatever opens the ledger next.
"""

from collections import defaultdict
from collections.abc import Iterator

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import SALT_BYTES, Ledger, Transaction
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.row_macs import Values
from sourcekeep.ledger.db.tables import (
    GUARDED,
    Act,
    Adoption,
    Damage,
    Generation,
    Guarded,
    Migration,
    Run,
    SegmentRow,
    StoreRow,
    table,
)
from sourcekeep.ledger.histories import events, segments, spellings, tombstones
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.keyring import FORMAT, FORMAT_MARK
from sourcekeep.policy.decisions import FOREVER

# Format 1 gave these a digest of the listed columns, and did not journal them. It did not guard the next two at all.
_DIGESTED: dict[type[Guarded], str] = {
    StoreRow: "id tenant name kind subject options baseline adopted active runs probes created",
    Generation: "id store number fingerprint recipe losses manifest owner pruned created",
    Run: "id store kind passed from_scratch recipe limits size finished report",
    Migration: "id tenant name revision store state plan runs work created",
}
_NOT_JOURNALED = (*_DIGESTED, Adoption, Damage)
_FAULTS = ("corrupt", "key_missing", "lost")  # a store could be set to accept them without asking


def finish(ledger: Ledger) -> None:
    """Do nothing for a ledger of today's format. An older one needs its keys, and must be in step with its journal."""
    with ledger.unchecked() as tx:
        if tx.state.format >= FORMAT:
            return
    with ledger.exclusive():
        with ledger.in_step(write=True) as tx:
            if tx.state.format >= FORMAT:  # another process has just done it
                return
            ledger.keystore.set_mark(FORMAT_MARK, FORMAT)  # 1
            tx.state.version += 1
            vouch_for_rows(tx, tx.journal)  # 2
            for model in GUARDED:
                guarded.require_latest(tx, model)
            segments.recount(tx)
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
    """Every row must be authentic by now."""
    for tenant in segments.tenants(tx):
        unfolded = SegmentRow.tenant == tenant, col(SegmentRow.memory_kept), SegmentRow.folded == b""
        spellings.fill_in(tx, tenant, segments.load(tx, *unfolded))
    for store in guarded.rows(tx, StoreRow):
        if set(accepted := store.options.get("accept", [])) & set(_FAULTS):
            store.options = store.options | {"accept": [each for each in accepted if each not in _FAULTS]}
            guarded.save(tx, store)
    _mark_abandoned_events(tx)
    _mark_rejected_generations(tx)
    tombstones.bring_back_from_the_future(tx)
    tx.state.format = FORMAT


def _vouched_by_journal(tx: Transaction, journal: Journal | None, model: type[Guarded]) -> Iterator[Values]:
    head = journal.head() if journal else None
    journaled = dict(journal.rows(model)) if journal else {}
    for row in queries.readable_rows(tx.db, model):
        del row["mac"]
        too_new = head is None or row["changed"] in range(head.version + 1, tx.version + 1)
        if too_new or row == journaled.get(row_macs.row_key(model, row)):
            yield row


def _vouched_by_digest(tx: Transaction, journal: Journal | None, model: type[Guarded]) -> Iterator[Values]:
    """A journal of format 2 knows all of these rows. One that it does not know was removed before the upgrade."""
    head = journal.head() if journal else None
    known = journal.versions(model) if journal and head and head.format > 1 else None
    runs = defaultdict(list)
    for run_id, store_id in tx.db.execute(select(col(Run.id), col(Run.store))) if model is StoreRow else ():
        runs[store_id].append(str(run_id))

    for row in queries.readable_rows(tx.db, model):
        as_it_was = row
        if model is StoreRow:  # it had only the number of its runs
            as_it_was = row | {"runs": len(runs[row["id"]])}
            row["runs"] = dict.fromkeys(runs[row["id"]], FOREVER)
        if model in _DIGESTED and row["mac"] != _old_digest(tx, model, as_it_was):
            continue
        if known is None or row_macs.row_key(model, row) in known:
            yield row | {"changed": tx.version}


def _old_digest(tx: Transaction, model: type[Guarded], row: Values) -> bytes:
    values = [row[name] for name in _DIGESTED[model].split()]
    return tx.ledger.keys.hash(table(model).name, orjson.dumps(values, default=bytes.hex, option=orjson.OPT_SORT_KEYS))


def _mark_abandoned_events(tx: Transaction) -> None:
    """Format 1 kept that inside each sealed event, so they are all opened."""
    for page in segments.pages(tx):
        unmarked = [(segment, segment.stored) for segment in page.values() if segment.stored and not segment.abandoned]
        for opened in events.open_segments(tx, unmarked):
            opened.segment.abandoned = segments.mask_of(
                event.position for event in opened.events if events.is_abandoned(event.branch)
            )
        segments.save(tx, [segment for segment, _ in unmarked if segment.abandoned])


def _mark_rejected_generations(tx: Transaction) -> None:
    """Format 1 noted a rollback only in the audit trail."""
    for act in queries.rows(tx.db, Act, Act.action == "store.rollback"):
        body = orjson.loads(audit.open_act(tx.ledger, act.seq, act.tenant, act.action, act.sealed)[SALT_BYTES:])
        later = Generation.store == body["store"], col(Generation.number) > body["generation"]
        store = guarded.first(tx, StoreRow, StoreRow.id == body["store"])
        for generation in guarded.rows(tx, Generation, *later, col(Generation.created) < parse_time(body["time"]) + 1):
            if store and generation.id != store.active:
                generation.rejected = True
                guarded.save(tx, generation)
