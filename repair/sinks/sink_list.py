"""List the sinks that were published to, and take one off the list."""

from dataclasses import dataclass

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Generation, SinkRow, StoreRow
from sourcekeep.ledger.deletion import purging


@dataclass(frozen=True)
class SinkView:
    name: str
    kind: str
    store: str | None
    generation: int | None
    published: str | None
    space: str | None
    behind: bool  # a repair, a rollback, a correction or a deletion has come since it was published
    purge_due: bool  # it may hold something that was deleted
    fault: str | None


@dataclass(frozen=True)
class SinkRemoved:
    removed: str
    items: int | None  # None if it was abandoned


def list_sinks(ledger: Ledger, permit: Permit) -> list[SinkView]:
    with ledger.read() as tx:
        return views(tx, permit.tenant)


def views(tx: Transaction, tenant: str) -> list[SinkView]:
    return [_view(tx, row) for row in purging.listed(tx, SinkRow.tenant == tenant)]


def remove(ledger: Ledger, permit: Permit, name: str, *, abandon: bool = False) -> SinkRemoved:
    """Take out what was published. An abandoned sink is left as it is, and every later receipt says so."""
    removed = None
    with purging.locked(ledger, name):
        with ledger.read() as tx:
            row = _open_row(tx, permit.tenant, name)
        if row is None:
            raise NotFound(f"Nothing is published to '{name}'.", "sourcekeep sink list")
        while row and not abandon:  # again, if a deletion came meanwhile
            with purging.find(ledger, row).open() as contents:
                removed = (removed or 0) + purging.purge(ledger, row, contents, everything=True)
            with ledger.read() as tx:
                row = _open_row(tx, permit.tenant, name)
        with ledger.write() as tx:
            if row:
                row.closed = "abandoned"
                purging.answer(tx, row, tx.version, status="abandoned")
            tx.record(permit, "sink.remove", sink=name, abandoned=abandon)
    purging.sign_receipts(ledger, permit.tenant)
    return SinkRemoved(name, removed)


def _open_row(tx: Transaction, tenant: str, name: str) -> SinkRow | None:
    return next(iter(purging.listed(tx, SinkRow.tenant == tenant, SinkRow.name == name)), None)


def _view(tx: Transaction, row: SinkRow) -> SinkView:
    store = guarded.first(tx, StoreRow, StoreRow.id == row.store)
    active = store and guarded.first(tx, Generation, Generation.id == store.active)
    return SinkView(
        row.name,
        row.kind,
        store.name if store else None,
        row.generation,
        iso_second(row.published) if row.published else None,
        row.space.get("fingerprint"),
        not active or active.number != row.generation or row.published_at < tx.epoch(row.tenant),
        purging.due(tx, row),
        row.fault or None,
    )
