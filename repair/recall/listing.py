"""List a store's items, or those near an entity of a graph. Each listing goes into the audit trail first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.repair.recall import overruling, views
from sourcekeep.repair.recall.graph_view import Graph
from sourcekeep.repair.recall.views import ItemPage, LeftOut, Neighbour, SubjectMemory
from sourcekeep.repair.stores import entries, generations, recipes, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

Member = TypeVar("Member")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Page(Generic[Member]):
    """A stretch of a list. The cursor is the position of its last member, or None if the list ends there."""

    members: list[Member]
    next_cursor: str | None


def list_items(
    runtime: Runtime,
    permit: Permit,
    name: str,
    subject: str | None,
    *,
    everything: bool = False,
    after: int = -1,
    limit: int | None = None,
) -> ItemPage:
    """Return one page of the items that fit under the store's size cap or, with `everything`, of all."""

    def read(tx: Transaction, store: Store) -> ItemPage:
        return _item_page(tx, store, subject, permit.sees_held, everything=everything, after=after, limit=limit)

    return read_listing(runtime, permit, name, subject, read)


def items_in_every_store(runtime: Runtime, permit: Permit, subject: str, limit: int) -> SubjectMemory:
    """Return the first page of each store that covers the subject and that the caller may read, size caps aside."""
    ledger = runtime.ledger
    subject_hash = ledger.keys.subject(permit.tenant, subject)

    def is_allowed(tx: Transaction, action: str, store: Store) -> bool:
        about = gate.topic(ledger, permit.tenant, subject=subject, store=store.name)
        return gate.allows_each_class(tx, permit, action, about)

    def read(tx: Transaction) -> SubjectMemory:
        pages = []
        unlisted = []
        for store in stores.list_stores(runtime, tx, permit.tenant):
            if not store.covers_subject(subject_hash) or not is_allowed(tx, "items.read", store):
                continue
            if not _holds_raw_turns(store.row) or is_allowed(tx, "events.read", store):
                pages.append(_item_page(tx, store, subject, permit.sees_held, everything=True, limit=limit))
            elif generations.active(tx, store):
                unlisted.append(store.name)
        return SubjectMemory(pages, unlisted)

    return read_content(ledger, permit, subject, read)


def look_up(
    runtime: Runtime, permit: Permit, name: str, entity: str, subject: str | None, hops: int
) -> list[Neighbour]:
    """Return a knowledge graph's facts within some hops of an entity. Each subject's are nearest first."""

    def read(tx: Transaction) -> list[Neighbour]:
        store = stores.find(runtime, tx, permit.tenant, name)
        if store.kind != "kg":
            raise UsageError(f"{name} is not a knowledge graph.", store.command("search", "QUERY"))
        generation = views.built_generation(tx, store)
        in_scope = views.subject_segments(tx, store, subject)
        loaded = entries.load(tx, generation, in_scope, permit.sees_held)

        neighbours = []
        for subject_entries in entries.by_subject(loaded.entries):
            graph = Graph(subject_entries, store.schema)
            overruling.mark_overruled(runtime.ledger.keys, graph.facts)
            graph.facts = [fact for fact in graph.facts if not fact.overruled]
            for entry, distance in graph.distances_from(entity, hops).items():
                item = views.item_view(entry)
                neighbours.append(Neighbour(**vars(item), hops=distance))
        return neighbours

    return stores.read_items(runtime, permit, name, subject, read)


def read_listing(
    runtime: Runtime, permit: Permit, name: str, subject: str | None, read: Callable[[Transaction, Store], Result]
) -> Result:
    """Record a listing of a store's items, and then run it.

    The items of an index are the raw turns, so listing them needs `events.read` as well as `items.read`.
    """
    ledger = runtime.ledger
    with ledger.read() as tx:
        row = stores.row_if_exists(tx, permit.tenant, name)
    reads_events = row is not None and _holds_raw_turns(row)
    if reads_events:
        about = gate.topic(ledger, permit.tenant, subject=subject, store=name)
        gate.authorize_each_class(ledger, permit, "events.read", about)

    def read_store(tx: Transaction) -> Result:
        store = stores.find(runtime, tx, permit.tenant, name)
        if _holds_raw_turns(store.row) and not reads_events:
            raise Conflict(f"The store '{name}' was replaced meanwhile.", "ask again")
        return read(tx, store)

    return stores.read_items(runtime, permit, name, subject, read_store)


def paginate(whole: list[Member], after: int, limit: int | None) -> Page[Member]:
    """Return up to `limit` members from those that follow the position `after`."""
    following = whole[after + 1 :]
    members = following[:limit]
    if len(members) == len(following):
        return Page(members, next_cursor=None)
    return Page(members, next_cursor=str(after + len(members)))


def _item_page(
    tx: Transaction,
    store: Store,
    subject: str | None,
    sees_held: bool,
    *,
    everything: bool,
    after: int = -1,
    limit: int | None = None,
) -> ItemPage:
    generation = generations.active(tx, store) or generations.copy(tx, store)
    if generation is None:
        return _empty_page(store)

    in_scope = views.subject_segments(tx, store, subject)
    loaded = entries.load(tx, generation, in_scope, sees_held)
    arranged = views.arrange(store, loaded.entries)
    kept, left_out = views.capped(store, arranged)
    listed = kept
    if everything:
        listed = arranged
        left_out = LeftOut()

    page = paginate(listed, after, limit)
    fitting = set(kept)
    return ItemPage(
        store=store.name,
        generation=generation.number,
        writer=recipes.built_recipe(generation)["name"],
        items=list(map(views.item_view, page.members)),
        did_not_fit=left_out,
        damaged=loaded.damaged,
        next_cursor=page.next_cursor,
        adopted=bool(store.row.adopted),
        past_cap=[position for position, entry in enumerate(page.members) if entry not in fitting],
    )


def _empty_page(store: Store) -> ItemPage:
    return ItemPage(
        store=store.name,
        generation=None,
        writer=None,
        items=[],
        did_not_fit=LeftOut(),
        damaged=0,
        next_cursor=None,
        adopted=bool(store.row.adopted),
    )


def _holds_raw_turns(row: StoreRow) -> bool:
    return row.kind == "embeddings"
