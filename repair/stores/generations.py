"""Generations: one is staged beside the active one, and then switched to in a single transaction.

A generation gets its number when it is activated. The newest few keep their items, so that a rollback can return to
them, and the others are pruned. Generations share the rows that did not change: see ledger/histories/manifests.py.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sqlmodel import col

from sourcekeep.errors import Conflict, NotFound, PreviewChanged
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import dropped_orphans, manifests, memory, segments
from sourcekeep.ledger.histories.manifests import Listing, Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.stores import proving, recipes, runs, stores
from sourcekeep.repair.stores.stores import Store

PROBES = "probes"  # the fingerprint of the unnumbered generation that holds a user's probes
COPY = "copy"  # and of the one that holds the copy of an adopted store
_KEPT_FOR_ROLLBACK = 3  # how many of the newest generations keep their items, the active one included
_LARGEST_NUMBER = 2**31 - 1  # The column holds no more, and PostgreSQL would refuse the query.


@dataclass(frozen=True)
class Contents:
    """The rows with which a generation is activated."""

    homes: dict[int, Segment]  # the segments for which `rows` is all that it has
    rows: list[MemoryHeader]  # its own, or those of a generation that is kept
    rest_from: Generation | None = None  # the generation whose rows it shares for all other segments
    suspects: Container[int] = ()  # what `suspects` returned


def active(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation that readers get, or None if the store has not been built."""
    return find_latest(tx, store, Generation.id == store.row.active)


def newest(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation with the highest number. After a rollback, that is not the active one."""
    return next(iter(latest_numbered(tx, store, limit=1)), None)


def latest_numbered(tx: Transaction, store: Store, limit: int) -> list[Generation]:
    """Return the last generations to have been activated, the newest first."""
    number = col(Generation.number)
    is_numbered = number.is_not(None)
    return guarded.rows(tx, Generation, Generation.store == store.row.id, is_numbered, order=number.desc(), limit=limit)


def staged(tx: Transaction, store: Store, owner: str = "") -> Generation | None:
    """Return the generation that is being built: by a repair, or by the migration that `owner` names."""
    is_unnumbered = col(Generation.number).is_(None)
    is_build = col(Generation.fingerprint).not_in([PROBES, COPY])
    return find_latest(tx, store, is_unnumbered, is_build, Generation.owner == owner)


def waiting(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation that is built and checked, and waits for its user to activate it."""
    return staged(tx, store, manifests.WAITING)


def require_waiting(tx: Transaction, store: Store, expected: str | None = None) -> Generation:
    """Return the waiting generation, or raise Conflict. With `expected`, it must be the one that has this id."""
    generation = waiting(tx, store)
    if expected is not None and (generation is None or waiting_id(tx, generation) != expected):
        message = f"That generation of {store.name} is no longer waiting, so nothing was done."
        raise PreviewChanged(message, store.command("store diff"))
    if generation is None:
        raise Conflict(f"No generation of {store.name} is waiting.", store.command("repair", "--no-activate"))
    return generation


def waiting_id(tx: Transaction, generation: Generation) -> str:
    """Return the id by which users name a generation that has no number yet. No other generation ever has it."""
    digest = tx.ledger.keys.hash("generation", generation.store, generation.id, str(generation.created))
    return f"gn_{digest.hex()[:12]}"


def awaits_new_recipe(tx: Transaction, store: Store) -> bool:
    """Return whether only the waiting generation has today's recipe. A refresh would then switch to it unasked."""
    candidate = waiting(tx, store)
    if candidate is None or candidate.fingerprint != recipes.recipe_fingerprint(store):
        return False
    current = active(tx, store)
    return current is None or current.fingerprint != candidate.fingerprint


def previous(tx: Transaction, store: Store, generation: Generation) -> Generation | None:
    """Return the newest generation before an activated one that has its items, and that no rollback has left."""
    is_earlier = col(Generation.number) < generation.number
    return find_latest(tx, store, is_earlier, ~col(Generation.pruned), ~col(Generation.rejected))


def copy(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation that holds the copy of an adopted store, if one is kept. It is never active."""
    if not store.row.adopted:
        return None
    return find_latest(tx, store, col(Generation.number).is_(None), Generation.fingerprint == COPY)


def find_by_number(tx: Transaction, store: Store, number: int) -> Generation:
    """Return the generation that a user names, or raise NotFound."""
    generation = None
    if 0 < number <= _LARGEST_NUMBER:
        generation = find_latest(tx, store, Generation.number == number)
    if generation is None:
        raise NotFound(f"{store.name} has no generation {number}.", store.command("store show"))
    return generation


def find_latest(tx: Transaction, store: Store, *where: Any) -> Generation | None:
    """Return the newest of the store's generations that meet the conditions, which few should."""
    matches = guarded.rows(tx, Generation, Generation.store == store.row.id, *where)
    return max(matches, key=lambda generation: generation.number or 0, default=None)


def kept_for_rollback(tx: Transaction, store: Store) -> list[Generation]:
    """Return the generations that were once activated and still have their items, in the order of their activation.

    That need not be the order of their ids, since a migration stages its generations long before it activates them.
    """
    numbered = [generation for generation in manifests.with_items(tx, store.row.id) if generation.number]
    return sorted(numbered, key=lambda generation: generation.number or 0)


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
    """Remove a generation that was never activated, and its items."""
    queries.remove(tx.db, Memory, Memory.generation == generation.id)
    guarded.remove(tx, Generation, Generation.id == generation.id)
    manifests.release(tx, generation.store, [generation.manifest])


def reject_active(tx: Transaction, store: Store) -> None:
    """Record that a rollback is about to leave the active generation, so that no later rollback returns to it."""
    generation = active(tx, store)
    if generation is not None:
        generation.rejected = True
        guarded.save(tx, generation)


def activate(tx: Transaction, store: Store, generation: Generation, contents: Contents) -> None:
    """Number a staged generation, switch the store to it, and prune the older ones."""
    generation.number = next_number(tx, store)
    generation.created = tx.now
    generation.owner = ""
    _list_rows(tx, generation, contents)
    guarded.save(tx, generation)

    previous_id = store.row.active
    store.row.active = generation.id
    guarded.save(tx, store.row)

    if generation.dropped_orphans:
        dropped_orphans.remove_before(tx, generation)
    _prune(tx, store, previous_id, contents.suspects)
    if contents.rest_from is None:
        manifests.remove_unlisted(tx, store.row.id)


def leave_waiting(tx: Transaction, store: Store, generation: Generation, contents: Contents) -> None:
    """Finish a staged generation without switching to it. It takes the place of any other that is waiting."""
    replaced = waiting(tx, store)
    generation.owner = manifests.WAITING
    generation.created = tx.now
    _list_rows(tx, generation, contents)
    guarded.save(tx, generation)
    drop_waiting(tx, replaced)


def drop_waiting(tx: Transaction, generation: Generation | None) -> None:
    """Remove a waiting generation, if there is one. Its rows stay as far as another generation lists them."""
    if generation is not None:
        guarded.remove(tx, Generation, Generation.id == generation.id)
        manifests.release(tx, generation.store, [generation.manifest])


def next_number(tx: Transaction, store: Store) -> int:
    """Return the number that the store's next generation will get."""
    last = newest(tx, store)
    if last is None or last.number is None:
        return 1
    return last.number + 1


def suspects(tx: Transaction, store: Store) -> set[int]:
    """Return the ids of the generations that the next activation would keep, but that seem damaged.

    This reads every item, so call it while writers go on. A deletion meanwhile can make a sound generation seem
    damaged, which is why `activate` checks each suspect again.
    """
    unpruned = kept_for_rollback(tx, store)
    to_keep = _ids_to_keep(unpruned, store.row.active, newest_count=_KEPT_FOR_ROLLBACK - 1)
    return _find_damaged(tx, [generation for generation in unpruned if generation.id in to_keep])


def _list_rows(tx: Transaction, generation: Generation, contents: Contents) -> None:
    """Write the generation's manifest, and remove any row that it wrote and does not list."""
    if contents.rest_from:
        generation.manifest = contents.rest_from.manifest
    listings = {row.segment: Listing.of(row) for row in contents.rows}
    Manifest(generation).replace(tx, contents.homes, listings)

    written = memory.row_ids(tx, Memory.generation == generation.id)
    memory.remove(tx, written - {(row.generation, row.segment) for row in contents.rows})


def _prune(tx: Transaction, store: Store, previous_id: int | None, suspect: Container[int]) -> None:
    """Drop the items of old generations, and of any that is damaged, which could not be rolled back to."""
    unpruned = kept_for_rollback(tx, store)
    to_keep = _ids_to_keep(unpruned, previous_id, newest_count=_KEPT_FOR_ROLLBACK)
    to_keep -= _find_damaged(tx, [generation for generation in unpruned if generation.id in suspect])

    given_up = []
    for generation in unpruned[:-1]:  # The last has just been activated.
        if generation.id not in to_keep:
            given_up.append(generation.manifest)
            generation.pruned = True
            generation.manifest = {}
            guarded.save(tx, generation)
    manifests.release(tx, store.row.id, given_up)


def _ids_to_keep(unpruned: list[Generation], outgoing_id: int | None, newest_count: int) -> set[int]:
    """Return the ids of the newest generations, of any that a migration owns, and of the one being switched from."""
    to_keep = {generation.id for generation in unpruned[-newest_count:]}
    to_keep |= {generation.id for generation in unpruned if generation.owner or generation.id == outgoing_id}
    return to_keep


def _find_damaged(tx: Transaction, among: list[Generation]) -> set[int]:
    """Return the ids of those of the generations whose items are missing or do not open."""
    manifests_read = [Manifest(generation) for generation in among]
    segment_ids = {segment_id for manifest in manifests_read for segment_id in manifest.all_listings(tx)}
    damaged = {manifest.generation.id for manifest in manifests_read if manifest.has_lost_pages(tx)}

    for batch in batching.batches(sorted(segment_ids)):
        homes = {segment.id: segment for segment in segments.by_id(tx, batch)}
        rows_by_generation = {manifest.generation.id: manifest.rows(tx, homes.values()) for manifest in manifests_read}
        distinct_rows = set(chain.from_iterable(rows_by_generation.values()))
        to_open = [(row, homes[row.segment]) for row in distinct_rows if row.has_key(homes[row.segment])]
        sound_rows = {opened.header for opened in memory.read(tx, to_open) if opened.body is not None}

        for manifest in manifests_read:
            rows = rows_by_generation[manifest.generation.id]
            missing = manifest.expected(tx, homes, tx.now).keys() - {row.segment for row in rows}
            if missing or not sound_rows.issuperset(rows):
                damaged.add(manifest.generation.id)
    return damaged
