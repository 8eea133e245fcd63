"""Generations: one is built beside the active one, then switched to in a single transaction."""

from collections.abc import Container
from typing import Any

from sqlmodel import col

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import dropped_orphans, memory, segments
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.ledger.verify.row_checks import expected_segments
from sourcekeep.repair.stores import proving, runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Live

PROBES = "probes"  # the fingerprint of the unnumbered generation that holds a user's probes
_WITH_ITEMS = 3  # the newest generations keep their items, for rollback


def all_of(tx: Transaction, store: Store) -> list[Generation]:
    """In the order of their activation, which a migration's need not share with their ids; then those staged."""
    found = guarded.rows(tx, Generation, Generation.store == store.row.id, order=Generation.id)
    return sorted(found, key=lambda generation: (generation.number is None, generation.number or 0))


def one(tx: Transaction, store: Store, *where: Any) -> Generation | None:
    """The last to have been activated, of those that match."""
    last = col(Generation.number).desc().nulls_last()
    return guarded.first(tx, Generation, Generation.store == store.row.id, *where, order=last)


def active(tx: Transaction, store: Store) -> Generation | None:
    return one(tx, store, Generation.id == store.row.active)


def newest(tx: Transaction, store: Store) -> Generation | None:
    return one(tx, store, col(Generation.number).is_not(None))


def staged(tx: Transaction, store: Store, owner: str = "") -> Generation | None:
    return one(tx, store, col(Generation.number).is_(None), Generation.fingerprint != PROBES, Generation.owner == owner)


def by_todays_model(tx: Transaction, store: Store, generation: Generation) -> bool:
    """False if another model has answered under its writer's name since it was built."""
    built_by = generation.recipe.get(ANSWERED_BY)
    if built_by is None:
        return True
    past = runs.of_store(tx, stores.find_again(tx, store))
    return proving.last_answerer(past, generation.fingerprint, store.model_name) in (None, built_by)


def numbered(tx: Transaction, store: Store, number: int) -> Generation:
    if number < 2**31 and (found := one(tx, store, Generation.number == number)):
        return found
    raise NotFound(f"{store.name} has no generation {number}.", store.command("store show"))


def stage(tx: Transaction, store: Store, fingerprint: str, recipe: dict[str, Any], owner: str = "") -> Generation:
    # A version never repeats, so rows left by a generation that was dropped cannot pass for this one's.
    generation_id = max(queries.next_id(tx.db, Generation), tx.version)
    generation = Generation(
        id=generation_id,
        store=store.row.id,
        fingerprint=fingerprint,
        recipe=recipe,
        losses={},
        manifest={},
        owner=owner,
        created=tx.now,
    )
    guarded.save(tx, generation)
    return generation


def reject_active(tx: Transaction, store: Store) -> None:
    """A rollback is about to leave it, so no later rollback may return to it."""
    if generation := active(tx, store):
        generation.rejected = True
        guarded.save(tx, generation)


def discard(tx: Transaction, generation: Generation) -> None:
    queries.remove(tx.db, Memory, Memory.generation == generation.id)
    guarded.remove(tx, Generation, Generation.id == generation.id)


def activate(
    tx: Transaction, store: Store, generation: Generation, rows: list[Header], suspect: Container[int] = ()
) -> None:
    """`rows` are the generation's rows that are to stay. `suspect` is what suspects() gave."""
    last = newest(tx, store)
    generation.number, generation.created = (last.number or 0) + 1 if last else 1, tx.now
    generation.owner = ""
    generation.manifest = {str(row.segment): [row.revision, row.items] for row in rows}
    unwanted = {row.segment for row in memory.headers(tx, Memory.generation == generation.id)} - {
        row.segment for row in rows
    }
    for batch in batching.batches(unwanted):
        queries.remove(tx.db, Memory, Memory.generation == generation.id, col(Memory.segment).in_(batch))
    guarded.save(tx, generation)
    previous, store.row.active = store.row.active, generation.id
    guarded.save(tx, store.row)
    if generation.dropped_orphans:
        dropped_orphans.remove_before(tx, generation)
    _prune(tx, store, previous, suspect)


def _prune(tx: Transaction, store: Store, previous: int | None, suspect: Container[int]) -> None:
    """Drop the items of old generations, and of any that is damaged, which could not be rolled back to."""
    known = all_of(tx, store)
    built = [generation for generation in known if generation.number and not generation.pruned]
    kept = {previous, *(generation.id for generation in built[-_WITH_ITEMS:]), *(g.id for g in built if g.owner)}
    kept -= _damaged(tx, [generation for generation in built if generation.id in suspect])
    for generation in built[:-1]:
        if generation.id not in kept:
            generation.pruned, generation.manifest = True, {}
            guarded.save(tx, generation)
    holding = [generation.id for generation in known if not generation.pruned]
    queries.remove(tx.db, Memory, Memory.store == store.row.id, col(Memory.generation).not_in(holding))


def suspects(tx: Transaction, store: Store) -> set[int]:
    """The ids of those that the next activation would keep, but that seem damaged.

    It reads every item, so it is asked while writers go on. A deletion meanwhile can make a sound one seem damaged.
    """
    built = [generation for generation in all_of(tx, store) if generation.number and not generation.pruned]
    return _damaged(tx, [g for g in built if g.owner or g.id == store.row.active or g in built[1 - _WITH_ITEMS :]])


def _damaged(tx: Transaction, among: list[Generation]) -> set[int]:
    """The ids of those whose items are missing or do not open."""
    if not among:
        return set()
    ours = col(Memory.generation).in_([generation.id for generation in among])
    found = {row.generation for row in memory.homeless(tx, ours)}
    listed = {int(each) for generation in among for each in generation.manifest}
    for ids in batching.batches(sorted(listed | memory.homes(tx, ours))):
        homes = {segment.id: segment for segment in segments.by_id(tx, ids)}
        rows = memory.headers(tx, ours, col(Memory.segment).in_(homes))
        present = {row[:2] for row in rows}
        found |= {g.id for g in among for each in expected_segments(g, homes, tx.now) if (g.id, each) not in present}
        found |= {row.generation for row in rows if not row.has_key(homes[row.segment])}
        opened = memory.read(tx, ((row, homes[row.segment]) for row in rows if row.generation not in found))
        found |= {row.header.generation for row in opened if row.body is None}
    return found


def readable_rows(tx: Transaction, generation: Generation | None, found: Evidence, now: float) -> dict[int, Header]:
    if generation is None:
        return {}
    homes = found.segments
    if 0 < len(generation.manifest) < 2 * len(homes):  # to name most of its segments would only be slower
        rows = memory.headers(tx, Memory.generation == generation.id)
    else:
        rows = memory.of_segments(tx, homes, generation.id)
    return {row.segment: row for row in rows if row.segment in homes and row.readable(homes[row.segment], now)}


def orphans_listed(generation: Generation | None, found: Evidence, now: float) -> dict[int, int]:
    """By segment, how many of its items have outlived their source. A row that has gone missing still counts."""
    if generation is None:
        return {}
    overdue = {each: s for each, s in found.segments.items() if now >= s.source_deadline and not s.restricted}
    counts = {each: generation.manifest[str(each)][1] for each in expected_segments(generation, overdue, now)}
    return {each: count for each, count in counts.items() if count}


def wanted(found: Evidence) -> dict[int, int]:
    """By segment, the events from which items should be derived."""
    hidden = segments.out_of_view(found.segments.values())
    return {each: left for each, mask in found.usable.items() if (left := mask & ~hidden.get(each, 0))}


def live(
    tx: Transaction, generation: Generation | None, found: Evidence, now: float, *, open_rows: bool = False
) -> Live:
    rows = readable_rows(tx, generation, found, now)
    missing = set[int]()
    if generation:
        withdrawn = {each for each, segment in found.segments.items() if segment.restricted}
        missing = expected_segments(generation, found.segments, now) - rows.keys() - withdrawn
    stale = (
        (mask ^ (rows[each].covers if each in rows else 0))
        for each, mask in wanted(found).items()
        if each not in missing
    )
    opened = memory.read(tx, ((row, found.segments[row.segment]) for row in rows.values())) if open_rows else None
    return Live(
        generation.number if generation else None,
        sum(row.items for row in rows.values()),
        sum(generation.manifest[str(each)][1] for each in missing) if generation else 0,
        sum(max(1, row.header.items) for row in opened if row.body is None) if opened else None,
        sum(mask.bit_count() for mask in stale),
        sum(row.items for each, row in rows.items() if now >= found.segments[each].source_deadline),
    )
