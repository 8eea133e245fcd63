"""Add, change, describe and remove stores."""

import re
from typing import Any

from pydantic import ValidationError

from sourcekeep import results
from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.base.validation import describe
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Adoption, Generation, Memory, Migration, Run, SinkRow, StoreRow
from sourcekeep.ledger.deletion import purging
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.names import SLUG
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.builders.kg_schema import STORED
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.stores import evidence, generations, orphans, runs, stores
from sourcekeep.repair.stores.options import Kind, StoreOptions
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

_ONLY_FOR = {"writer": ("notes", "kg"), "embedder": ("embeddings",), "schema": ("kg",), "max_bytes": ("notes",)}
_ADOPTED_KINDS: dict[str, Kind] = {"mcp-memory": "kg", "pgvector": "embeddings", "vmig": "embeddings"}


def add(runtime: Runtime, permit: Permit, name: str, kind: Kind, options: dict[str, Any]) -> results.Store:
    with runtime.ledger.write() as tx:
        return view(tx, create(runtime, tx, permit, name, kind, options))


def adopt(
    runtime: Runtime, permit: Permit, name: str, place: Location | str, kind: Kind | None, options: dict[str, Any]
) -> results.Store:
    """`place` may be a name from the settings. The kind and options say how it would be rebuilt."""
    if isinstance(place, str):
        if place not in runtime.adoptable or runtime.adoptable[place].tenant != permit.tenant:
            raise NotFound(f"There is no place '{place}' to adopt.", f"add [adoptable.{place}] to sourcekeep.toml")
        place = runtime.adoptable[place]
    held, kind = adoptions.read(place), kind or _ADOPTED_KINDS.get(place.kind, "notes")
    with runtime.ledger.write() as tx:
        store = create(runtime, tx, permit, name, kind, options, adopted=place.kind)
        adoptions.begin(tx, store, place, held)
        return view(tx, store)


def create(
    runtime: Runtime, tx: Transaction, permit: Permit, name: str, kind: Kind, options: dict[str, Any], adopted: str = ""
) -> Store:
    """`options` may also have `subject`. An adopted store may rest on what was gone before it was added."""
    check_name(name, "store")
    if guarded.first(tx, StoreRow, StoreRow.tenant == permit.tenant, StoreRow.name == name):
        raise Conflict(f"The store '{name}' exists already.", f"sourcekeep store set {name}")
    # For the whole tenant, so that changing the scope later cannot hide a loss.
    earlier = [] if adopted else segments.in_scope(tx, permit.tenant)
    row = StoreRow(
        id=new_id("st"),
        tenant=permit.tenant,
        name=name,
        kind=kind,
        subject=b"",
        options={},
        baseline={str(segment.id): gone for segment in earlier if (gone := segment.gone(tx.now))},
        adopted=adopted,
        runs={},
        created=tx.now,
    )
    model = {"embedder": runtime.embedder} if kind == "embeddings" else {"writer": runtime.writer}
    store = apply_options(runtime, tx, row, model | {key: value for key, value in options.items() if value is not None})
    tx.record(permit, "store.adopt" if adopted else "store.add", store=row.id, kind=kind)
    return store


def check_name(name: str, of: str) -> None:
    if not re.fullmatch(SLUG, name):
        raise UsageError(f"A {of}'s name has up to 64 letters, digits, dots, dashes and underscores.")


def change(runtime: Runtime, permit: Permit, name: str, options: dict[str, Any]) -> results.Store:
    """An option given as None goes back to its default."""
    with runtime.ledger.write() as tx:
        store = apply_options(runtime, tx, stores.find(runtime, tx, permit.tenant, name).row, options)
        tx.record(permit, "store.set", store=store.row.id, options=sorted(options))
        return view(tx, store)


def show(runtime: Runtime, permit: Permit, name: str) -> results.Store:
    with runtime.ledger.read() as tx:
        return view(tx, stores.find(runtime, tx, permit.tenant, name))


def list_stores(runtime: Runtime, permit: Permit) -> list[results.Store]:
    with runtime.ledger.read() as tx:
        return [view(tx, store) for store in stores.of_tenant(runtime, tx, permit.tenant)]


def remove(runtime: Runtime, permit: Permit, name: str, *, drop_orphans: bool = False) -> None:
    """The source stays. Orphans could not be derived again, so they go only on request."""
    with runtime.ledger.write() as tx:
        row = stores.find_row(tx, permit.tenant, name)
        for sink in purging.listed(tx, SinkRow.store == row.id):
            raise Conflict(f"{name} is published to '{sink.name}'.", f"sourcekeep sink remove {sink.name}")
        refuse_under_observation(tx, row)
        found = {segment.id: segment for segment in segments.in_scope(tx, permit.tenant)}
        rows = orphans.irreplaceable(tx, stores.of_row(runtime, row), found)
        orphans.check_droppable(tx, stores.of_row(runtime, row), rows, found)
        if not drop_orphans and (count := sum(each.items for each in orphans.visible(tx, rows, found))):
            raise Conflict(f"{name} holds {count:,} items that have outlived their source.", "add --drop-orphans")
        queries.remove(tx.db, Memory, Memory.store == row.id)
        for model in (Generation, Run, Adoption):
            guarded.remove(tx, model, model.store == row.id)
        guarded.remove(tx, StoreRow, StoreRow.id == row.id)
        tx.record(permit, "store.remove", store=row.id)


def view(tx: Transaction, store: Store) -> results.Store:
    built = [_generation_view(store, generation) for generation in generations.all_of(tx, store) if generation.number]
    drill, repair = (runs.latest(tx, store, Run.kind == kind) for kind in ("drill", "repair"))
    due = runs.next_drill(tx, store, drill.finished if drill else store.row.created)
    return results.Store(
        store.row.id,
        store.name,
        store.kind,
        store.model_name,
        bool(store.row.subject),
        store.row.options,
        store.limits,
        next((generation.number for generation in built if generation.active), None),
        built[-20:],
        runs.summary(drill) if drill else None,
        runs.summary(repair) if repair else None,
        None if due is None else iso_second(due),
        adoptions.summary(tx, store),
    )


def refuse_under_observation(tx: Transaction, store: StoreRow) -> None:
    for row in guarded.rows(tx, Migration, Migration.store == store.id, Migration.state == "observing"):
        if tx.now < row.work["observe_until"]:
            step = f"sourcekeep migrate rollback {row.name}; or: sourcekeep migrate close {row.name}"
            raise Conflict(f"{store.name} was cut over, with its reader, and is under observation.", step)


def _generation_view(store: Store, generation: Generation) -> results.Generation:
    recipe = generation.recipe
    return results.Generation(
        generation.number or 0,
        generation.id == store.row.active,
        iso_second(generation.created),
        recipe["name"],
        generation.fingerprint,
        recipe.get("schema"),
        recipe["space"] and recipe["space"]["fingerprint"],
        not generation.pruned,
        evidence.totals(generation.losses),
        generation.rejected,
        recipe.get(ANSWERED_BY),
    )


def apply_options(runtime: Runtime, tx: Transaction, row: StoreRow, changes: dict[str, Any]) -> Store:
    runs.fix_freshness(tx, stores.of_row(runtime, row))
    store = with_options(runtime, row, changes)
    row.options = store.options.stored()
    guarded.save(tx, row)
    return store


def with_options(runtime: Runtime, row: StoreRow, changes: dict[str, Any]) -> Store:
    """The store as it would be. Nothing is saved."""
    changes = dict(changes)
    if "subject" in changes:
        subject = Selector(changes.pop("subject")).subject
        row.subject = b"" if subject is None else runtime.ledger.keys.subject(row.tenant, subject)
    for option, kinds in _ONLY_FOR.items():
        if changes.get(option) is not None and row.kind not in kinds:
            raise UsageError(f"A store of kind {row.kind} takes no --{option.replace('_', '-')}.")
    if changes.get("min_fidelity") is not None and not row.adopted:
        raise UsageError("Only an adopted store has items of its own to compare, so this one takes no --min-fidelity.")
    for given, other in (("drill_every", "drill_cron"), ("drill_cron", "drill_every")):
        if changes.get(given):
            changes.setdefault(other, None)
    for option, default in (("writer", runtime.writer), ("embedder", runtime.embedder)):
        if option in changes and changes[option] is None and row.kind in _ONLY_FOR[option]:
            changes[option] = default
    try:
        context = None if changes.get("schema") else STORED
        store = Store(runtime, row, StoreOptions.model_validate(row.options | changes, context=context))
    except ValidationError as error:
        raise UsageError(f"The store's options are not valid. {describe(error)}.") from None
    if store.options.retention is not None:
        runtime.ledger.config.retention(store.options.retention)
    if store.options.reader == EXTRACTIVE or (store.options.min_answers and not store.options.reader):
        raise UsageError("Answers are given by a reader, which must be a model.", "pass --reader MODEL")
    store.unpriced()  # raises for a model that is unknown or unsuitable
    store.check_price()
    return store
