"""Stage a generation beside the active one, and write a build's results to it."""

from dataclasses import asdict, replace
from typing import Any, TypeGuard

from sourcekeep.errors import Stopped
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import memory, pools, segments
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.repair.builders import items
from sourcekeep.repair.engine import loading, planning
from sourcekeep.repair.engine.attempts import Attempt
from sourcekeep.repair.engine.reuse import Reusable
from sourcekeep.repair.engine.work import Built, Pool, Wanted
from sourcekeep.repair.models.answerers import ModelChanged
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores import generations, item_spaces, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.stores import Store

# In a staged generation's recipe: the job whose account has paid for everything in it, on whichever workers.
SOLE_PAYER = "only_by"

Row = tuple[MemoryHeader, bytes]  # as memory.write takes it, with the body not yet sealed


class Staging:
    """The output that writes to a staged generation. `base` is a finished one whose parts may be used again."""

    def __init__(self, store: Store, generation: Generation, base: Generation | None = None):
        self.store = store
        self.generation = generation  # as it was when the staging began
        self.base = base
        self.reusable = Reusable(generation, base).best_first()
        # By segment id, the rows that this repair wrote, or found sound and up to date. Only these are activated.
        self.vouched_for: dict[int, MemoryHeader] = {}
        self._embeds_items = False

    @property
    def space(self) -> Space | None:
        """The embedding space in which the generation is given its vectors, if it is."""
        if self._embeds_items and (item_space := item_spaces.of(self.generation)):
            return item_space.space
        described = self.generation.recipe["space"]
        if not described:
            return None
        return Space(**described)

    def take_embedder(self, maker: loading.Maker, earlier: list[Generation], *, complete: bool) -> None:
        """Record the space in which the maker embeds notes or facts. `complete` is False if it passes over some."""
        item_space = loading.item_space(maker, earlier)
        self._embeds_items = bool(item_space and item_space.complete)
        if item_space and not complete:
            item_space = replace(item_space, complete=False)
        if item_space == item_spaces.of(self.generation):
            return
        with self.store.runtime.ledger.write() as tx:
            staged = self.require_staged(tx)
            item_spaces.assign(staged, item_space)
            guarded.save(tx, staged)
        self.generation = staged
        self.reusable = Reusable(staged, self.base).best_first()

    def keep(self, results: list[Built]) -> None:
        """Write the results in a transaction of their own, unless the generation has them already."""
        rows = self.encode_changed(results)
        if rows:
            with self.store.runtime.ledger.write() as tx:
                self.write(tx, results, rows)

    def encode_changed(self, results: list[Built]) -> list[Row]:
        """Vouch for the results, and return the rows that the caller must then pass to write()."""
        for pool in _pools(results):
            for segment_id in pool.left_out:  # An earlier replay of the subject may have had them.
                self.vouched_for.pop(segment_id, None)

        rows = []
        for built in results:
            header = self._header(built)
            if self._can_stand_for(built.reused_row, header):
                self.vouched_for[built.segment.id] = built.reused_row
            else:
                self.vouched_for[built.segment.id] = header
                rows.append((header, items.encode(built.parts_in_order())))
            built.reused_row = None  # It may be about to be overwritten.
        return rows

    def write(self, tx: Transaction, results: list[Built], rows: list[Row]) -> None:
        """Seal the rows that encode_changed() gave for these results."""
        self._note_answerer(tx, self.require_staged(tx), results)

        if any(built.pool for built in results):
            rows = self._prepare_pools(tx, results, rows)
        memory.write(tx, rows)

    def require_staged(self, tx: Transaction) -> Generation:
        """Return the generation as it is now. Raise Stopped if it has been activated or dropped.

        A worker that was cut off for a while must not write to it then.
        """
        stores.reload_row(tx, self.store)
        staged = generations.staged(tx, self.store, self.generation.owner)
        if staged is None or staged.id != self.generation.id:
            raise Stopped("cancelled", "The generation that it was building was replaced meanwhile.")
        return staged

    def check_space(self, budget: Budget) -> None:
        """Raise Stopped if the embedder has changed during the build. Nothing that was built may then be used again."""
        try:
            loading.check_space(self.store, self.space, budget)
        except Stopped as error:
            if error.code == "space_changed":
                self.discard()
            raise

    def discard(self) -> None:
        """Drop the generation with all its rows."""
        with self.store.runtime.ledger.write() as tx:
            generations.discard(tx, self.require_staged(tx))

    def vouched_rows(self, tx: Transaction, surveyed: Evidence) -> dict[int, MemoryHeader]:
        """Return the vouched rows that may be read, by segment id, without any that a straggling helper wrote over."""
        homes = surveyed.segments
        stored = memory.headers_for_segments(
            tx, self.vouched_for.keys() & homes.keys(), Memory.store == self.store.row.id
        )
        vouched = [row for row in stored if row == self.vouched_for[row.segment]]
        return {row.segment: row for row in vouched if row.readable(homes[row.segment], tx.now)}

    def unfinished(self, tx: Transaction, surveyed: Evidence) -> Wanted:
        """Return the segments that must still be built, or be read back because a helper has written them."""
        return planning.missing_from_rows(self.vouched_rows(tx, surveyed), surveyed)

    def _can_stand_for(self, earlier: MemoryHeader | None, new: MemoryHeader) -> TypeGuard[MemoryHeader]:
        """Return whether an earlier row is the same as a new one would be, and the generation may list it instead."""
        if earlier is None or earlier._replace(generation=new.generation) != new:
            return False
        # A migration's generation stays staged for long, and refreshes may prune the rows of its base meanwhile.
        return earlier.generation == new.generation or not self.generation.owner

    def _prepare_pools(self, tx: Transaction, results: list[Built], rows: list[Row]) -> list[Row]:
        """Return the rows of those subjects from whom nothing that the pipeline saw has been deleted since."""
        current = {segment.id: segment for segment in segments.by_id(tx, {built.segment.id for built in results})}

        def is_intact(built: Built) -> bool:
            segment = current.get(built.segment.id)
            return segment is not None and self._header(built).readable(segment, tx.now)

        draws_until = {}
        for pool in _pools(results):
            if all(map(is_intact, pool.shown)):
                newest = max(built.segment.last_time for built in pool.shown)
                draws_until.update({built.segment.id: newest for built in pool.shown})

        pools.prepare(tx, draws_until)
        return [(header, body) for header, body in rows if header.segment in draws_until]

    def _note_answerer(self, tx: Transaction, staged: Generation, results: list[Built]) -> None:
        """Keep the generation to one model's work, whichever workers and repairs add to it."""
        before = staged.recipe.get(ANSWERED_BY)
        answerers = (built.answered_by for built in results if built.answered_by)
        answerer = next(answerers, None)
        if answerer is None or answerer == before:
            return
        if before:
            raise ModelChanged(self.store.lead_model, before, answerer)
        staged.recipe[ANSWERED_BY] = answerer
        guarded.save(tx, staged)

    def _header(self, built: Built) -> MemoryHeader:
        return MemoryHeader(
            generation=self.generation.id,
            segment=built.segment.id,
            store=self.generation.store,
            revision=built.segment.revision,
            covers=built.covers,
            items=sum(len(part.items) for part in built.parts.values()),
            needs_source=self.store.kind == "embeddings",
            complete=built.complete,
            pool=built.segment.pool_revision if built.pool else None,
        )


def stage(
    tx: Transaction, attempt: Attempt, reusable: Reusable, space: Space | None, *, owner: str, job: str | None
) -> Staging:
    """Go on with the reusable staged generation, or else stage a new one in place of any other that was left.

    `owner` is the migration that the generation is for, or is empty. `job` is the one whose account pays, if any does.
    """
    store = attempt.store
    staged = reusable.staged
    if staged is None:
        leftover = generations.staged(tx, store, owner)
        if leftover:
            generations.discard(tx, leftover)
        recipe = _recipe(attempt, reusable.base, space)
        staged = generations.stage(tx, store, attempt.fingerprint, recipe, owner)
    _note_sole_payer(tx, staged, reusable.base, job)
    return Staging(store, staged, reusable.base)


def _pools(results: list[Built]) -> set[Pool]:
    return {built.pool for built in results if built.pool}


def _recipe(attempt: Attempt, base: Generation | None, space: Space | None) -> dict[str, Any]:
    """Return the recipe to store with a new generation."""
    recipe = {**attempt.recipe, "space": None, "full": base is None, ANSWERED_BY: None}
    if space and base:
        # The same space keeps its fingerprint, though other hardware gives slightly other vectors.
        recipe["space"] = base.recipe["space"]
    elif space:
        recipe["space"] = asdict(space)
    if base:
        recipe[ANSWERED_BY] = base.recipe.get(ANSWERED_BY)
    return recipe


def _note_sole_payer(tx: Transaction, staged: Generation, base: Generation | None, job: str | None) -> None:
    """Name the job as the generation's sole payer, unless it could use again what something else has paid for."""
    payer_before = staged.recipe.pop(SOLE_PAYER, None)
    paid_by_others = [base]
    if payer_before != job:
        paid_by_others.append(staged)
    if job and not any(_has_rows(tx, generation) for generation in paid_by_others if generation):
        staged.recipe[SOLE_PAYER] = job
    if staged.recipe.get(SOLE_PAYER) != payer_before:
        guarded.save(tx, staged)


def _has_rows(tx: Transaction, generation: Generation) -> bool:
    return bool(generation.manifest) or queries.first(tx.db, Memory, Memory.generation == generation.id) is not None
