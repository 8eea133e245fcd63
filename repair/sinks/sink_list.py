"""List the sinks that were published to, and take one off the list."""

from dataclasses import dataclass

from sourcekeep.errors import Conflict, NotFound
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Generation, SinkRow, StoreRow
from sourcekeep.ledger.deletion import answers, purging, receipts, sink_rows


@dataclass(frozen=True)
class SinkView:
    """What was last published to a sink, and whether it has kept up since."""

    name: str
    kind: str
    store: str | None  # None once it is removed
    generation: int | None
    published: str | None  # when; None until a publication has finished
    space: str | None
    behind: bool  # a repair, a rollback, a correction or a deletion has come since it was published
    purge_due: bool  # it may hold something that was deleted
    fault: str | None


@dataclass(frozen=True)
class SinkRemoved:
    """A sink that was taken off the list."""

    removed: str  # its name
    items: int | None  # that were taken out of it; None if it was abandoned


def list_sinks(ledger: Ledger, permit: Permit) -> list[SinkView]:
    """Return the sinks of the permit's tenant."""
    with ledger.read() as tx:
        return views(tx, permit.tenant)


def views(tx: Transaction, tenant: str) -> list[SinkView]:
    """Return a tenant's sinks, for a caller that has a transaction open and needs no permit."""
    return [_view(tx, row) for row in sink_rows.open_sinks(tx, SinkRow.tenant == tenant)]


def remove(ledger: Ledger, permit: Permit, name: str, *, abandon: bool = False) -> SinkRemoved:
    """Take out of a sink all that was published to it, and take it off the list.

    With `abandon`, it is left as it is, and every later receipt says so.
    """
    with sink_rows.locked(ledger, name):
        row = _listed_row(ledger, permit.tenant, name)
        if row is None:
            raise NotFound(f"Nothing is published to '{name}'.", "sourcekeep sink list")
        if row.holds == "restored" and not abandon:
            message = f"'{name}' holds restored items, which are your agent's memory and so are not taken out."
            raise Conflict(message, f"to put them beyond erasure: sourcekeep sink remove {name} --abandon")

        items = None
        if not abandon:
            items = _empty(ledger, row)
        with ledger.write() as tx:
            if abandon:
                row.closed = "abandoned"
                answers.record_sink_answer(tx, row, tx.version, status="abandoned")
            tx.record(permit, "sink.remove", sink=name, abandoned=abandon)
    receipts.sign_answered(ledger, permit.tenant)
    return SinkRemoved(removed=name, items=items)


def _empty(ledger: Ledger, row: SinkRow) -> int:
    """Purge everything from a sink, and return the number of items that went.

    Such a purge takes the sink off the list, unless a deletion came meanwhile. Then it is purged again.
    """
    removed = 0
    listed: SinkRow | None = row
    while listed:
        with sink_rows.open_for_purge(ledger, listed) as contents:
            removed += purging.purge_sink(ledger, listed, contents, everything=True)
        listed = _listed_row(ledger, row.tenant, row.name)
    return removed


def _listed_row(ledger: Ledger, tenant: str, name: str) -> SinkRow | None:
    with ledger.read() as tx:
        matching = sink_rows.open_sinks(tx, SinkRow.tenant == tenant, SinkRow.name == name)
    return next(iter(matching), None)


def _view(tx: Transaction, row: SinkRow) -> SinkView:
    store = guarded.first(tx, StoreRow, StoreRow.id == row.store)
    published = None
    if row.published:
        published = iso_second(row.published)
    return SinkView(
        name=row.name,
        kind=row.kind,
        store=store.name if store else None,
        generation=row.generation,
        published=published,
        space=row.space.get("fingerprint"),
        behind=_is_behind(tx, row, store),
        purge_due=sink_rows.is_due_for_purge(tx, row),
        fault=row.fault or None,
    )


def _is_behind(tx: Transaction, row: SinkRow, store: StoreRow | None) -> bool:
    if store is None:
        return True
    if row.holds and row.generation is None:  # It holds the store's own items, which no repair changes.
        return False
    active = guarded.first(tx, Generation, Generation.id == store.active)
    if active is None or active.number != row.generation:
        return True
    return row.published_at < tx.epoch(row.tenant)
