"""Add, adopt, change and remove stores."""

import re

from sourcekeep import results
from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import AcceptedLosses, Adoption, Generation, Memory, Migration, Run, SinkRow, StoreRow
from sourcekeep.ledger.deletion import receipts, sink_rows
from sourcekeep.ledger.histories import accepted_losses, kept_totals, pages, segments
from sourcekeep.ledger.histories.accepted_losses import Losses
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.names import SLUG
from sourcekeep.repair.adoption import adoption_records, adoptions, copies, copying, leftovers, own_sinks
from sourcekeep.repair.connectors import detection
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.operations import descriptions, store_options
from sourcekeep.repair.operations.store_options import GivenOptions
from sourcekeep.repair.stores import evidence, generations, orphans, stores
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

# The kind as which a place is rebuilt by default, where that is not notes.
_ADOPTED_KINDS: dict[str, Kind] = {"mcp-memory": "kg", "pgvector": "embeddings", "vmig": "embeddings"}


def add(runtime: Runtime, permit: Permit, name: str, kind: Kind, options: GivenOptions) -> results.Store:
    """Declare a store, which is empty until its first repair."""
    with runtime.ledger.write() as tx:
        store = create(runtime, tx, permit, name, kind, options)
        return descriptions.describe(tx, store)


def adopt(
    runtime: Runtime, permit: Permit, name: str, place: Location | str, kind: Kind | None, options: GivenOptions
) -> results.Store:
    """Read a store that something else built, and answer for it from now on.

    `place` may be a name from the settings. The kind and the options say how it would be rebuilt.
    """
    if isinstance(place, str):
        place = detection.with_collection(adoptable_place(runtime, permit.tenant, place))
    items = adoptions.read(place)
    kind = kind or default_kind(runtime, place, options)
    with runtime.ledger.write() as tx:
        store = create(runtime, tx, permit, name, kind, options, adopted=place.kind)
        adoptions.begin(tx, store, place, items)
    return read(runtime, permit, name)


def read(runtime: Runtime, permit: Permit, name: str, *, replace_copy: bool = False) -> results.Store:
    """Take a reading of an adopted store now. With `replace_copy`, it replaces the copy however little it finds."""
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    if not store.row.adopted:
        raise UsageError(f"{name} is not an adopted store.", store.command("store show"))

    if replace_copy:
        with runtime.ledger.write() as tx:
            tx.record(permit, "copy.replace", store=store.row.id)
    adoptions.refresh(store, replace_copy=replace_copy)
    return descriptions.show(runtime, permit, name)


def create(
    runtime: Runtime, tx: Transaction, permit: Permit, name: str, kind: Kind, options: GivenOptions, adopted: str = ""
) -> Store:
    """Add a store in the caller's transaction. `adopted` is the kind of its place, if something else built it."""
    check_name(name, "store")
    tenants.require_open(tx, permit.tenant)
    if guarded.first(tx, StoreRow, StoreRow.tenant == permit.tenant, StoreRow.name == name):
        raise Conflict(f"The store '{name}' exists already.", f"sourcekeep store set {name}")

    baseline: Losses = {}
    homes: dict[int, Segment] = {}
    if not adopted:  # An adopted store may rest on what was gone before it was added.
        # It takes in the whole tenant, so that changing the store's scope later cannot hide a loss.
        homes = {segment.id: segment for segment in segments.in_scope(tx, permit.tenant) if segment.gone(tx.now)}
        baseline = {str(segment.id): segment.gone(tx.now) for segment in homes.values()}

    row = new_row(tx, permit.tenant, name, kind, adopted)
    row.baseline = evidence.count_by_reason(baseline)
    store = store_options.apply_options(runtime, tx, row, store_options.with_defaults(options))
    action = "store.adopt" if adopted else "store.add"
    accepted_losses.record(tx, row.id, accepted_losses.BASELINE, baseline, homes)
    tx.record(permit, action, store=row.id, kind=kind, rolling=bool(store.options.rolling))
    return store


def new_row(tx: Transaction, tenant: str, name: str, kind: Kind, adopted: str) -> StoreRow:
    """Return the unsaved row of a store that has no options yet."""
    return StoreRow(
        id=new_id("st"),
        tenant=tenant,
        name=name,
        kind=kind,
        subject=b"",
        options={},
        baseline={},
        adopted=adopted,
        runs={},
        created=tx.now,
    )


def change(runtime: Runtime, permit: Permit, name: str, options: GivenOptions) -> results.Store:
    """Change a store's options. One that is given as None goes back to its default."""
    with runtime.ledger.write() as tx:
        row = stores.find(runtime, tx, permit.tenant, name).row
        store = store_options.apply_options(runtime, tx, row, options)
        record_change(tx, permit, store, sorted(options))

    if options.get("keep_copy"):
        return read(runtime, permit, name)
    return descriptions.show(runtime, permit, name)


def record_change(tx: Transaction, permit: Permit, store: Store, options: list[str]) -> None:
    """Record that these options of a store were just saved, and drop its copy if it is no longer to keep one."""
    tx.record(permit, "store.set", store=store.row.id, options=options, rolling=bool(store.options.rolling))
    if not store.options.keep_copy and generations.copy(tx, store):
        check_copy_may_go(tx, store)
        copying.drop(tx, store)


def remove(runtime: Runtime, permit: Permit, name: str, *, drop_orphans: bool = False) -> None:
    """Remove a store and its items. The source stays. Orphans could not be derived again, so go only on request."""
    with runtime.ledger.write() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        check_removable(tx, store, drop_orphans=drop_orphans, how_to_insist="add --drop-orphans")
        discard(tx, permit, store)

    receipts.sign_answered(runtime.ledger, permit.tenant)


def check_removable(tx: Transaction, store: Store, *, drop_orphans: bool, how_to_insist: str) -> None:
    """Raise if the store is in use, or holds what could not be had again. `how_to_insist` is advice for the latter."""
    _refuse_if_published(tx, store.row)
    refuse_under_observation(tx, store.row)

    homes = {segment.id: segment for segment in segments.in_scope(tx, store.row.tenant)}
    rows = orphans.irreplaceable(tx, store, homes)
    orphans.check_droppable(tx, store, rows, homes)
    if drop_orphans:
        return

    count = sum(row.items for row in orphans.visible(tx, rows, homes))
    if count:
        raise Conflict(f"{store.name} holds {count:,} items that have outlived their source.", how_to_insist)
    _refuse_to_lose_the_copy(tx, store, how_to_insist)


def check_copy_may_go(tx: Transaction, store: Store) -> None:
    """Raise Conflict if an adopted store cannot do without its copy."""
    _refuse_to_lose_the_copy(tx, store, f"run: {store.command('store remove', '--drop-orphans')}")


def discard(tx: Transaction, permit: Permit, store: Store) -> None:
    """Delete all of a store's rows. The caller has checked that it may go, and must then run receipts.sign_answered."""
    row = store.row
    own_sinks.release(tx, row)
    leftovers.abandon(tx, store)

    queries.remove(tx.db, Memory, Memory.store == row.id)
    pages.keep_only(tx, row.id, [])
    kept_totals.remove(tx, row.id)
    for table in (Generation, AcceptedLosses, Run, Adoption):
        guarded.remove(tx, table, table.store == row.id)
    guarded.remove(tx, StoreRow, StoreRow.id == row.id)
    tx.record(permit, "store.remove", store=row.id, store_name=row.public_name)


def check_name(name: str, noun: str) -> None:
    """Raise UsageError unless the name will do for a store or a migration. `noun` says which, for the message."""
    if not re.fullmatch(SLUG, name):
        raise UsageError(f"A {noun}'s name has up to 64 letters, digits, dots, dashes and underscores.")


def refuse_under_observation(tx: Transaction, store: StoreRow) -> None:
    """Raise Conflict while a migration may still take back its cutover of the store."""
    for migration in guarded.rows(tx, Migration, Migration.store == store.id, Migration.state == "observing"):
        if tx.now < migration.work["observe_until"]:
            advice = f"sourcekeep migrate rollback {migration.name}; or: sourcekeep migrate close {migration.name}"
            raise Conflict(f"{store.name} was cut over, with its reader, and is under observation.", advice)


def default_kind(runtime: Runtime, place: Location, options: GivenOptions) -> Kind:
    """Return the kind as which an adopted place is rebuilt, unless its user names one."""
    if not options.get("pipeline"):
        return _ADOPTED_KINDS.get(place.kind, "notes")
    if runtime.pipeline(options["pipeline"]).entry == "graphiti":
        return "kg"
    return "notes"


def adoptable_place(runtime: Runtime, tenant: str, name: str) -> Location:
    """Return the place that the settings offer the tenant under this name, or raise NotFound."""
    place = runtime.adoptable.get(name)
    if place is None or place.tenant != tenant:
        advice = f'add [adoptable.{name}] to sourcekeep.toml, with tenant = "{tenant}"'
        raise NotFound(f"There is no place '{name}' to adopt.", advice)
    return place


def _refuse_if_published(tx: Transaction, store: StoreRow) -> None:
    for sink in sink_rows.open_sinks(tx, SinkRow.store == store.id):
        if not sink_rows.is_only_adopted(sink):
            raise Conflict(f"{store.name} is published to '{sink.name}'.", f"sourcekeep sink remove {sink.name}")


def _refuse_to_lose_the_copy(tx: Transaction, store: Store, how_to_insist: str) -> None:
    """Raise Conflict if the last reading suggests that the copy is all that is left of some of the store's items."""
    if not generations.copy(tx, store):
        return

    record = adoption_records.load(tx, store)
    if (record.summary.fault or record.copy_fault) and copies.load(tx, store).items:
        advice = f"{store.command('store restore', '--sink SINK')}; or, to give them up, {how_to_insist}"
        raise Conflict(f"{store.name} was found lost or much smaller, and its copy holds items that it lacks.", advice)
