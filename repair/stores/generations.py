"""Generations: one is staged beside the active one, and then switched to in a single transaction.

A generation gets its number when it is activated. The newest few keep their items, so that a rollback can return to
them, and the others are pruned.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from sqlmodel import col

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import dropped_orphans, memory, segments
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.verify.item_checks import expected_segments
from sourcekeep.repair.stores import proving, recipes, runs, stores
from sourcekeep.repair.stores.stores import Store

PROBES = "probes"  # the fingerprint of the unnumbered generation that holds a user's probes
COPY = "copy"  # and of the one that holds the copy of an adopted store
_KEPT_FOR_ROLLBACK = 3  # how many of the newest generations keep their items, the active one included
_LARGEST_NUMBER = 2**31 - 1  # The column holds no more, and PostgreSQL would refuse the query.


def active(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation that readers get, or None if the store has not been built."""
    return find_latest(tx, store, Generation.id == store.row.active)


def newest(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation with the highest number. After a rollback, that is not the active one."""
    return find_latest(tx, store, col(Generation.number).is_not(None))


def staged(tx: Transaction, store: Store, owner: str = "") -> Generation | None:
    """Return the generation that is being built: by a repair, or by the migration that `owner` names."""
    is_unnumbered = col(Generation.number).is_(None)
    is_build = col(Generation.fingerprint).not_in([PROBES, COPY])
    return find_latest(tx, store, is_unnumbered, is_build, Generation.owner == owner)


def copy(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation that holds the copy of an adopted store, if one is kept. It is never active."""
    if not store.row.adopted:
        return None
    return find_latest(tx, store, Generation.fingerprint == COPY)


def find_by_number(tx: Transaction, store: Store, number: int) -> Generation:
    """Return the generation that a user names, or raise NotFound."""
    generation = None
    if number <= _LARGEST_NUMBER:
        generation = find_latest(tx, store, Generation.number == number)
    if generation is None:
        raise NotFound(f"{store.name} has no generation {number}.", store.command("store show"))
    return generation


def find_latest(tx: Transaction, store: Store, *where: Any) -> Generation | None:
    """Return the last to have been activated, of the store's generations that meet the conditions."""
    newest_first = col(Generation.number).desc().nulls_last()
    return guarded.first(tx, Generation, Generation.store == store.row.id, *where, order=newest_first)


def list_generations(tx: Transaction, store: Store) -> list[Generation]:
    """Return the store's generations in the order of their activation, and then those that are staged.

    That need not be the order of their ids, since a migration stages its generations long before it activates them.
    """
    by_id = guarded.rows(tx, Generation, Generation.store == store.row.id, order=Generation.id)
    return sorted(by_id, key=lambda generation: (generation.number is None, generation.number or 0))


def built_by_todays_model(tx: Transaction, store: Store, generation: Generation) -> bool:
    """Return False if another model has answered under the name of the generation's writer since it was built."""
    built_by = recipes.built_recipe(generation).get("answered_by")
    if built_by is None:
        return True
    past_runs = runs.list_runs(tx, stores.reload_row(tx, store))
    last_answerer = proving.last_answerer(past_runs, generation.fingerprint, store.lead_model)
    return last_answerer in (None, built_by)


def stage(tx: Transaction, store: Store, fingerprint: str, recipe: Mapping[str, Any], owner: str = "") -> Generation:
    """Save and return an empty generation, which no reader sees until it is activated."""
    # A version never repeats, so rows left by a generation that was dropped cannot pass for this one's.
    generation_id = max(queries.next_id(tx.db, Generation), tx.version)
    generation = Generation(
        id=generation_id,
        store=store.row.id,
        fingerprint=fingerprint,
        recipe=dict(recipe),
        losses={},
        manifest={},
        owner=owner,
        created=tx.now,
    )
    guarded.save(tx, generation)
    return generation


def discard(tx: Transaction, generation: Generation) -> None:
    """Remove a generation and its items."""
    queries.remove(tx.db, Memory, Memory.generation == generation.id)
    guarded.remove(tx, Generation, Generation.id == generation.id)


def reject_active(tx: Transaction, store: Store) -> None:
    """Record that a rollback is about to leave the active generation, so that no later rollback returns to it."""
    generation = active(tx, store)
    if generation is not None:
        generation.rejected = True
        guarded.save(tx, generation)


def activate(
    tx: Transaction, store: Store, generation: Generation, rows: list[MemoryHeader], suspect: Container[int] = ()
) -> None:
    """Number a staged generation, switch the store to it, and prune the older ones.

    Of the generation's rows, only `rows` stay. `suspect` is what `suspects` returned before this transaction began.
    """
    generation.number = _next_number(tx, store)
    generation.created = tx.now
    generation.owner = ""
    generation.manifest = manifest_of(rows)
    _remove_other_rows(tx, generation, rows)
    guarded.save(tx, generation)

    previous_id = store.row.active
    store.row.active = generation.id
    guarded.save(tx, store.row)

    if generation.dropped_orphans:
        dropped_orphans.remove_before(tx, generation)
    _prune(tx, store, previous_id, suspect)


def manifest_of(rows: Iterable[MemoryHeader]) -> dict[str, list[int]]:
    """Return the entries by which a generation lists these rows."""
    manifest = {}
    for row in rows:
        listed = [row.revision, row.items]
        if row.pool is not None:
            listed.append(row.pool)
        manifest[str(row.segment)] = listed
    return manifest


def suspects(tx: Transaction, store: Store) -> set[int]:
    """Return the ids of the generations that the next activation would keep, but that seem damaged.

    This reads every item, so call it while writers go on. A deletion meanwhile can make a sound generation seem
    damaged, which is why `activate` checks each suspect again.
    """
    unpruned = _unpruned(list_generations(tx, store))
    to_keep = _ids_to_keep(unpruned, store.row.active, newest_count=_KEPT_FOR_ROLLBACK - 1)
    return _find_damaged(tx, [generation for generation in unpruned if generation.id in to_keep])


def _next_number(tx: Transaction, store: Store) -> int:
    last = newest(tx, store)
    if last is None or last.number is None:
        return 1
    return last.number + 1


def _remove_other_rows(tx: Transaction, generation: Generation, kept: list[MemoryHeader]) -> None:
    in_generation = Memory.generation == generation.id
    unwanted = {row.segment for row in memory.headers(tx, in_generation)}
    unwanted -= {row.segment for row in kept}
    for segment_ids in batching.batches(unwanted):
        queries.remove(tx.db, Memory, in_generation, col(Memory.segment).in_(segment_ids))


def _prune(tx: Transaction, store: Store, previous_id: int | None, suspect: Container[int]) -> None:
    """Drop the items of old generations, and of any that is damaged, which could not be rolled back to."""
    every_generation = list_generations(tx, store)
    unpruned = _unpruned(every_generation)
    to_keep = _ids_to_keep(unpruned, previous_id, newest_count=_KEPT_FOR_ROLLBACK)
    to_keep -= _find_damaged(tx, [generation for generation in unpruned if generation.id in suspect])

    for generation in unpruned[:-1]:  # The last has just been activated.
        if generation.id not in to_keep:
            generation.pruned = True
            generation.manifest = {}
            guarded.save(tx, generation)

    with_items = [generation.id for generation in every_generation if not generation.pruned]
    queries.remove(tx.db, Memory, Memory.store == store.row.id, col(Memory.generation).not_in(with_items))


def _unpruned(among: list[Generation]) -> list[Generation]:
    """Return those that were once activated, and still have their items."""
    return [generation for generation in among if generation.number and not generation.pruned]


def _ids_to_keep(unpruned: list[Generation], outgoing_id: int | None, newest_count: int) -> set[int]:
    """Return the ids of the newest generations, of any that a migration owns, and of the one being switched from."""
    to_keep = {generation.id for generation in unpruned[-newest_count:]}
    to_keep |= {generation.id for generation in unpruned if generation.owner or generation.id == outgoing_id}
    return to_keep


def _find_damaged(tx: Transaction, among: list[Generation]) -> set[int]:
    """Return the ids of those of the generations whose items are missing or do not open."""
    if not among:
        return set()
    in_generations = col(Memory.generation).in_([generation.id for generation in among])
    damaged = {row.generation for row in memory.headers_without_segment(tx, in_generations)}

    segment_ids = memory.segments_with_rows(tx, in_generations)
    for generation in among:
        segment_ids.update(map(int, generation.manifest))

    for batch in batching.batches(sorted(segment_ids)):
        homes = {segment.id: segment for segment in segments.by_id(tx, batch)}
        rows = memory.headers(tx, in_generations, col(Memory.segment).in_(homes))

        for generation in among:
            present = {row.segment for row in rows if row.generation == generation.id}
            if expected_segments(generation, homes, tx.now) - present:
                damaged.add(generation.id)
        damaged |= {row.generation for row in rows if not row.has_key(homes[row.segment])}

        to_open = [(row, homes[row.segment]) for row in rows if row.generation not in damaged]
        damaged |= {opened.header.generation for opened in memory.read(tx, to_open) if opened.body is None}
    return damaged
