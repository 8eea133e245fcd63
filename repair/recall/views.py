"""What a reader gets of a store. Work across segments happens here, on reading, and is never stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from sourcekeep import results
from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core import gate, guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, StoreRow
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.recall import notes_view
from sourcekeep.repair.recall.graph_view import Graph
from sourcekeep.repair.stores import entries, generations, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

Result = TypeVar("Result")


@dataclass(frozen=True)
class LeftOut:
    """What did not fit under max_bytes."""

    items: int = 0
    with_facts: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class ItemPage:
    store: str
    generation: int | None
    writer: str | None
    items: list[results.Item]
    did_not_fit: LeftOut
    damaged: int
    next_cursor: str | None
    adopted: bool  # if so, it has items of its own outside, which are not among these


@dataclass(frozen=True)
class SubjectMemory:
    """What the stores hold about one subject."""

    pages: list[ItemPage]
    unlisted: list[str]  # the built indexes, if the caller may not read the raw events that are their items


def arrange(store: Store, found: list[Entry]) -> list[Entry]:
    """Every item, the size cap aside."""
    if store.kind == "embeddings":
        return sorted(found, key=lambda entry: entry.latest.seq)
    groups = entries.by_subject(found)
    return [
        e
        for group in groups
        for e in (Graph(group, store.schema).facts if store.kind == "kg" else notes_view.merged(group))
    ]


def capped(store: Store, arranged: list[Entry]) -> tuple[list[Entry], LeftOut]:
    if store.kind != "notes":
        return arranged, LeftOut()
    fitted = [notes_view.fit(group, store.max_bytes) for group in entries.by_subject(arranged)]
    dropped = [entry for _, out in fitted for entry in out]
    with_facts = sum(entry.item.weight > 1 and entry.status == "current" for entry in dropped)
    return [entry for kept, _ in fitted for entry in kept], LeftOut(
        len(dropped), with_facts, sum(map(notes_view.size, dropped))
    )


def item_view(entry: Entry) -> results.Item:
    valid_from, valid_to = (None if each is None else iso(each) for each in (entry.valid_from, entry.valid_to))
    sources, fact = list(dict.fromkeys(entry.sources)), entry.fact and results.Fact(*entry.fact)
    latest = entry.latest
    return results.Item(
        entry.text,
        entry.item.origin,
        entry.orphan,
        sources,
        fact,
        latest.speaker,
        iso(latest.time),
        entry.status,
        valid_from,
        valid_to,
    )


def item_page(
    tx: Transaction,
    store: Store,
    subject: str | None,
    sees_held: bool,
    *,
    everything: bool,
    after: int = -1,
    limit: int | None = None,
) -> ItemPage:
    """Return one page of the active generation. With `everything`, the store's size cap does not apply."""
    generation = generations.active(tx, store)
    if generation is None:
        return ItemPage(store.name, None, None, [], LeftOut(), 0, None, bool(store.row.adopted))
    loaded = entries.load(tx, generation, subject_segments(tx, store, subject), sees_held)
    arranged = arrange(store, loaded.entries)
    kept, left_out = (arranged, LeftOut()) if everything else capped(store, arranged)
    page = kept[after + 1 :][:limit]
    cursor = str(after + len(page)) if after + 1 + len(page) < len(kept) else None
    return ItemPage(
        store.name,
        generation.number,
        generation.recipe["name"],
        list(map(item_view, page)),
        left_out,
        loaded.damaged,
        cursor,
        bool(store.row.adopted),
    )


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
    """Return the items that fit under the store's size cap and count the others, or with `everything` return all."""

    def read(tx: Transaction, store: Store) -> ItemPage:
        return item_page(tx, store, subject, permit.sees_held, everything=everything, after=after, limit=limit)

    return read_listing(runtime, permit, name, subject, read)


def read_listing(
    runtime: Runtime, permit: Permit, name: str, subject: str | None, read: Callable[[Transaction, Store], Result]
) -> Result:
    """Record a listing of a store's items, then run it.

    The items of an index are the raw turns, so listing them needs `events.read` as well as `items.read`.
    """
    ledger = runtime.ledger
    with ledger.read() as tx:
        row = guarded.first(tx, StoreRow, StoreRow.tenant == permit.tenant, StoreRow.name == name)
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


def _holds_raw_turns(row: StoreRow) -> bool:
    return row.kind == "embeddings"


def items_in_every_store(runtime: Runtime, permit: Permit, subject: str, limit: int) -> SubjectMemory:
    """Return the first page of each store that takes in the subject and that the caller may read, size caps aside."""
    ledger = runtime.ledger
    hashed = ledger.keys.subject(permit.tenant, subject)

    def may(tx: Transaction, action: str, store: Store) -> bool:
        about = gate.topic(ledger, permit.tenant, subject=subject, store=store.name)
        return gate.allows_each_class(tx, permit, action, about)

    def read(tx: Transaction) -> SubjectMemory:
        memory = SubjectMemory([], [])
        for store in stores.of_tenant(runtime, tx, permit.tenant):
            if store.row.subject not in (b"", hashed) or not may(tx, "items.read", store):
                continue
            if not _holds_raw_turns(store.row) or may(tx, "events.read", store):
                memory.pages.append(item_page(tx, store, subject, permit.sees_held, everything=True, limit=limit))
            elif generations.active(tx, store):
                memory.unlisted.append(store.name)
        return memory

    return read_content(ledger, permit, subject, read)


@dataclass(frozen=True)
class Neighbour(results.Item):
    hops: int = field(kw_only=True)


def look_up(
    runtime: Runtime, permit: Permit, name: str, entity: str, subject: str | None, hops: int
) -> list[Neighbour]:
    def read(tx: Transaction) -> list[Neighbour]:
        store = stores.find(runtime, tx, permit.tenant, name)
        if store.kind != "kg":
            raise UsageError(f"{name} is not a knowledge graph.", store.command("search", "QUERY"))
        loaded = entries.load(tx, built_generation(tx, store), subject_segments(tx, store, subject), permit.sees_held)
        graphs = (Graph(group, store.schema) for group in entries.by_subject(loaded.entries))
        return [
            Neighbour(**vars(item_view(entry)), hops=hop)
            for graph in graphs
            for entry, hop in graph.around([entity], hops)
        ]

    return stores.read_items(runtime, permit, name, subject, read)


def subject_segments(tx: Transaction, store: Store, subject: str | None) -> list[Segment]:
    return store.segments(tx, None if subject is None else tx.ledger.keys.subject(store.row.tenant, subject))


def built_generation(tx: Transaction, store: Store) -> Generation:
    if generation := generations.active(tx, store):
        return generation
    raise Conflict(f"{store.name} has not been built yet.", store.command("repair"))
