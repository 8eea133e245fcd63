"""The ledger's list of sinks: which may hold something, where each is, and whether it is due for a purge."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sourcekeep.errors import BadSetting, MissingExtra, PolicyUnavailable
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.sinks import Contents, Sink, Unanswered
from sourcekeep.ledger.db.tables import SinkRow, StoreRow
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.policy.decisions import SinkTerms

# The ways in which the policy in force can fail to load or to answer. None of them may hold up a purge.
POLICY_FAULTS = (PolicyUnavailable, MissingExtra, BadSetting, guarded.Altered)
_LOCK_SECONDS = 60


def open_sinks(tx: Transaction, *where: Any) -> list[SinkRow]:
    """Return the sinks that may hold something, in the order of their names."""
    return guarded.rows(tx, SinkRow, SinkRow.closed == "", *where, order=SinkRow.name)


def make_sinks_due(tx: Transaction, tenant: str) -> None:
    """Make each of the tenant's sinks due for a purge. This is for a write that takes events out of view."""
    if guarded.first(tx, SinkRow, SinkRow.tenant == tenant, SinkRow.closed == ""):
        tx.raise_epoch(tenant)


def is_due_for_purge(tx: Transaction, row: SinkRow) -> bool:
    """Return whether the sink may hold something that was deleted, that has expired, or that policy refuses it."""
    return not is_clean_through(tx, row, tx.epoch(row.tenant))


def is_clean_through(tx: Transaction, row: SinkRow, epoch: int) -> bool:
    """Return whether nothing in the sink is due to go, unless for the sake of what came after this epoch."""
    if row.purged_through < epoch or row.valid_until <= tx.clock.earliest:
        return False

    sink = tx.ledger.config.sinks.get(row.name)
    if sink is None or not row.classes:
        return True
    try:
        return not refused_classes(tx, sink, row.tenant, row.classes)
    except POLICY_FAULTS:
        return False  # nothing shows that it may keep what it has


def refused_classes(tx: Transaction, sink: Sink, tenant: str, names: Iterable[str]) -> set[str]:
    """Return those of the tenant's retention classes that policy does not let the sink hold."""
    policy = tx.ledger.policy(tx)
    terms = SinkTerms(name=sink.name, tenant=sink.tenant, classes=sink.classes)
    return {name for name in names if not policy.sink_may_hold(terms, tenant, name)}


def new_row(ledger: Ledger, sink: Sink, store: StoreRow) -> SinkRow:
    """Return the unsaved row of a sink that is listed for the first time. It is due for a purge."""
    return SinkRow(
        id=new_id("sk"),
        tenant=store.tenant,
        name=sink.name,
        kind=sink.kind,
        place=place_hash(ledger, sink),
        store=store.id,
        published=0.0,
        space={},
        published_at=0,
        purged_through=-1,
        tried_through=-1,
        classes=[],
        valid_until=0,
        fault="",
        closed="",
    )


def rows_at(tx: Transaction, sink: Sink) -> list[SinkRow]:
    """Return the listed sinks that have this one's name or its place."""
    return open_sinks(tx, (SinkRow.name == sink.name) | (SinkRow.place == place_hash(tx.ledger, sink)))


def configured_sink(ledger: Ledger, row: SinkRow) -> Sink:
    """Return the sink from the settings. Raise Unanswered if they no longer name the place that was published to."""
    sink = ledger.config.sinks.get(row.name)
    if sink is None or place_hash(ledger, sink) != row.place:
        raise Unanswered(
            f"[sinks.{row.name}] in sourcekeep.toml no longer names the place that was published to.",
            f"put it back or, if that place is gone: sourcekeep sink remove {row.name} --abandon",
        )
    return sink


def open_for_purge(ledger: Ledger, row: SinkRow) -> AbstractContextManager[Contents]:
    """Open a listed sink, to read it and delete from it. The caller holds its lock."""
    return configured_sink(ledger, row).open(is_only_adopted(row))


def is_only_adopted(row: SinkRow) -> bool:
    """Return whether a sink is listed only for being an adopted place, and we have never written to it."""
    return row.holds == "adopted" and not row.published


def place_hash(ledger: Ledger, sink: Sink) -> bytes:
    """Return the keyed hash by which the ledger remembers where a sink is."""
    return ledger.keys.hash("sink", sink.kind, sink.place)


@contextmanager
def locked(ledger: Ledger, name: str) -> Iterator[None]:
    """Hold a sink's lock, without which a publication could put back what a purge had just read back as gone.

    Take it before the ledger's lock and never inside it, so that a sink that hangs holds up no other write.
    """
    try:
        with ledger.locks.hold(f"sink.{name}", _LOCK_SECONDS):
            yield
    except Busy:
        raise Unanswered(f"The sink '{name}' is busy with another job.", "try again") from None
