"""Compare what readers get from two generations of a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.recall import listing, views
from sourcekeep.repair.stores import entries, generations
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Difference, GenerationName, Item


@dataclass(frozen=True)
class Comparison:
    """What to compare. By default, the active generation with the waiting one, or else with the one before it."""

    old: GenerationName | None = None
    new: GenerationName | None = None
    after: int = -1  # The removed items come first, and this is a position among them and the added ones.
    limit: int | None = None
    waiting_id: str | None = None  # of an earlier page's waiting generation, which must still be waiting


def compare(runtime: Runtime, permit: Permit, name: str, subject: str | None, asked: Comparison) -> Difference:
    """Return one page of the items that only one of the generations gives. The read goes into the audit trail."""

    def read(tx: Transaction, store: Store) -> Difference:
        if asked.waiting_id:
            generations.require_waiting(tx, store, asked.waiting_id)
        new = _choose_new(tx, store, asked.new)
        old = _choose_old(tx, store, asked.old, new)
        old_items = _items(tx, store, old, subject, permit.sees_held)
        new_items = _items(tx, store, new, subject, permit.sees_held)
        removed = _unmatched(old_items, new_items)
        added = _unmatched(new_items, old_items)

        page = listing.paginate(removed + added, asked.after, asked.limit)
        removed_on_page = max(0, len(removed) - asked.after - 1)
        return Difference(
            store=store.name,
            from_generation=_name(old) if old else None,
            to_generation=_name(new),
            added=page.members[removed_on_page:],
            removed=page.members[:removed_on_page],
            total_added=len(added),
            total_removed=len(removed),
            unchanged=len(new_items) - len(added),
            next_cursor=page.next_cursor,
            waiting_id=_waiting_id(tx, old) or _waiting_id(tx, new),
        )

    return listing.read_listing(runtime, permit, name, subject, read)


def _choose_new(tx: Transaction, store: Store, name: GenerationName | None) -> Generation:
    if name is not None:
        return _find(tx, store, name)
    return generations.waiting(tx, store) or views.built_generation(tx, store)


def _choose_old(tx: Transaction, store: Store, name: GenerationName | None, new: Generation) -> Generation | None:
    """Return None if nothing came before the new generation."""
    if name is not None:
        return _find(tx, store, name)
    if new.number is None:
        return generations.active(tx, store)
    previous = generations.previous(tx, store, new)
    if previous is None and new.number > 1:
        raise Conflict(f"No generation before {new.number} has its items any longer.", store.command("store show"))
    return previous


def _find(tx: Transaction, store: Store, name: GenerationName) -> Generation:
    if name == "waiting":
        return generations.require_waiting(tx, store)
    generation = generations.find_by_number(tx, store, name)
    if generation.pruned:
        raise Conflict(f"Generation {name} no longer has its items.", store.command("store show"))
    return generation


def _name(generation: Generation) -> GenerationName:
    return generation.number or "waiting"


def _waiting_id(tx: Transaction, generation: Generation | None) -> str | None:
    if generation is None or generation.number:
        return None
    return generations.waiting_id(tx, generation)


def _items(
    tx: Transaction, store: Store, generation: Generation | None, subject: str | None, sees_held: bool
) -> list[Item]:
    """Return the items as a reader gets them. Raise if some do not open, since those would pass for a difference."""
    if generation is None:
        return []
    loaded = entries.load(tx, generation, views.subject_segments(tx, store, subject), sees_held)
    if loaded.damaged:
        message = f"{loaded.damaged:,} items of generation {_name(generation)} do not open, so it cannot be compared."
        raise Conflict(message, store.command("store items"))
    kept = views.capped(store, views.arrange(store, loaded.entries)).kept
    return [views.item_view(entry) for entry in kept]


def _unmatched(items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """Return the items that have no equal among the others. Each of the others can match only one."""
    available = Counter(map(_identity, others))
    unmatched = []
    for item in items:
        if available[_identity(item)]:
            available[_identity(item)] -= 1
        else:
            unmatched.append(item)
    return unmatched


def _identity(item: Item) -> tuple[str, str, str]:
    """Return what a reader would notice of an item: whose it is, what it says, and whether that still holds."""
    return item.sources[0].subject, item.text, item.status
