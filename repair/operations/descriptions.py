"""Describe stores to their users: options, generations and latest runs."""

from sourcekeep import results
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Run
from sourcekeep.repair.adoption import adoptions, copies
from sourcekeep.repair.stores import generations, item_spaces, runs, stores
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

_GENERATIONS_SHOWN = 20


def show(runtime: Runtime, permit: Permit, name: str) -> results.Store:
    """Return the description of one store."""
    with runtime.ledger.read() as tx:
        return describe(tx, stores.find(runtime, tx, permit.tenant, name))


def list_stores(runtime: Runtime, permit: Permit) -> list[results.Store]:
    """Return the descriptions of all the tenant's stores, in the order of their names."""
    with runtime.ledger.read() as tx:
        return [describe(tx, store) for store in stores.list_stores(runtime, tx, permit.tenant)]


def describe(tx: Transaction, store: Store) -> results.Store:
    """Return a store's description as of this transaction."""
    newest_first = generations.latest_numbered(tx, store, limit=_GENERATIONS_SHOWN)
    active = generations.active(tx, store)
    last_drill = runs.latest(tx, store, Run.kind == "drill")
    last_repair = runs.latest(tx, store, Run.kind == "repair")
    return results.Store(
        id=store.row.id,
        name=store.name,
        kind=store.kind,
        writer=store.model_name,
        one_subject=bool(store.row.subject),
        options={name: value for name, value in store.row.options.items() if name != "default_gates"},
        default_gates=store.default_gates,
        limits=store.limits,
        generation=active.number if active else None,
        generations=[_describe_generation(store, generation) for generation in reversed(newest_first)],
        last_drill=_summary(last_drill),
        last_repair=_summary(last_repair),
        next_drill=_next_drill(tx, store, last_drill),
        adopted=adoptions.summary(tx, store),
        copy=copies.summary(tx, store),
        waiting=_describe_waiting(tx, generations.waiting(tx, store)),
    )


def _describe_generation(store: Store, generation: Generation) -> results.Generation:
    recipe = generation.recipe
    space = recipe["space"] and recipe["space"]["fingerprint"]
    if item_space := item_spaces.of(generation):
        space = item_space.space.fingerprint
    return results.Generation(
        number=generation.number or 0,
        active=generation.id == store.row.active,
        created=iso_second(generation.created),
        writer=recipe["name"],
        recipe=generation.fingerprint,
        schema=recipe.get("schema"),
        space=space,
        has_items=not generation.pruned,
        accepted_losses=generation.losses,
        rejected=generation.rejected,
        answered_by=recipe.get(ANSWERED_BY),
    )


def _describe_waiting(tx: Transaction, generation: Generation | None) -> results.WaitingGeneration | None:
    if generation is None:
        return None
    return results.WaitingGeneration(
        id=generations.waiting_id(tx, generation),
        created=iso_second(generation.created),
        writer=generation.recipe["name"],
    )


def _summary(run: Run | None) -> results.LastDrill | None:
    if run is None:
        return None
    return runs.summary(run)


def _next_drill(tx: Transaction, store: Store, last_drill: Run | None) -> str | None:
    since = last_drill.finished if last_drill else store.row.created
    due = runs.next_drill(tx, store, since)
    if due is None:
        return None
    return iso_second(due)
