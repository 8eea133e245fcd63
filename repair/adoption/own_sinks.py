"""List an adopted store's place as a sink if the settings name it as one, so that deletions reach it."""

from sourcekeep.errors import MissingExtra
from sourcekeep.ledger.core import guarded, sinks
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Sink, Unanswered
from sourcekeep.ledger.db.tables import SinkRow, StoreRow
from sourcekeep.ledger.deletion import answers, purging, sink_rows
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.plugins import Concern
from sourcekeep.repair.adoption.leftovers import Leftover
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.stores.stores import Store


def sink_at(store: Store, location: Location) -> Sink | None:
    """Return the tenant's sink that is the adopted place itself, if the settings have one."""
    for name, spec in store.runtime.sinks.items():
        if spec.tenant == store.row.tenant and spec.is_same_place(location):
            return store.runtime.ledger.config.sinks[name]
    return None


def follow_settings(store: Store, location: Location) -> None:
    """List the place's sink and purge it, if that has not been done. Take off the list one that the settings lack."""
    ledger = store.runtime.ledger
    sink = sink_at(store, location)
    with ledger.read() as tx:
        if not _changed_rows(tx, store, sink):
            return

    with ledger.write() as tx:
        changed = _changed_rows(tx, store, sink)
        for row in changed:
            if row.closed:
                _close(tx, row)
            else:
                guarded.save(tx, row)

    for row in changed:
        if not row.closed:
            purging.try_purge(ledger, row)


def remove(store: Store, location: Location, found: list[Leftover], concern: Concern | None) -> bool:
    """Remove these items if the place is a sink, and return whether any went. A hold keeps its subject's.

    A purge takes most such items before any reading. But it knows neither whose store this is, nor when an item with
    no time appeared.
    """
    ledger = store.runtime.ledger
    sink = sink_at(store, location)
    if sink is None or not found:
        return False

    with ledger.read() as tx:
        rows = sink_rows.rows_at(tx, sink)
        holds = Holds(tx, with_journal=True).read(leftover.subject for leftover in found)
        ids = {leftover.id for leftover in found if not holds.on_all_of(leftover.subject)}
    if not rows or not ids:
        return False

    try:
        with sink_rows.locked(ledger, sink.name), sink_rows.open_for_purge(ledger, rows[0]) as contents:
            sinks.narrowed(contents, concern).remove(ids)
    except (Unanswered, MissingExtra):
        return False  # The reading then counts them as left.
    return True


def release(tx: Transaction, store: StoreRow) -> None:
    """Take off the list the sink that is only there as this store's place, since the store is being removed."""
    for row in filter(sink_rows.is_only_adopted, sink_rows.open_sinks(tx, SinkRow.store == store.id)):
        row.closed = "emptied"
        _close(tx, row)


def _changed_rows(tx: Transaction, store: Store, sink: Sink | None) -> list[SinkRow]:
    """Return the rows that must be saved for the list to agree with the settings, as they would be."""
    listed = sink_rows.rows_at(tx, sink) if sink else []
    current = [row for row in listed if sink and row.place == sink_rows.place_hash(tx.ledger, sink)]
    current_ids = {row.id for row in current}

    changed = []
    for row in filter(sink_rows.is_only_adopted, sink_rows.open_sinks(tx, SinkRow.store == store.row.id)):
        if row.id not in current_ids:
            row.closed = "emptied"
            changed.append(row)

    if sink and not listed:
        current = [sink_rows.new_row(tx.ledger, sink, store.row)]
    for row in current:
        if row.holds != "adopted":
            row.holds = "adopted"
            row.valid_until = 0  # so that it is purged even if this process dies first
            changed.append(row)
    return changed


def _close(tx: Transaction, row: SinkRow) -> None:
    answers.record_sink_answer(tx, row, tx.version, status="abandoned")
