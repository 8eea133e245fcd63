"""The rows of a staged generation: what can be used again, and what is written to it."""

from collections.abc import Callable

from sourcekeep.errors import Stopped
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.builders import items
from sourcekeep.repair.engine import building
from sourcekeep.repair.engine.building import Built, Earlier
from sourcekeep.repair.models.answerers import ModelChanged
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.stores import Store


class Staging:
    def __init__(self, store: Store, reusable: list[Generation]):
        """The first of `reusable` is written to, and wins where several have a segment."""
        self.store, self.reusable = store, reusable
        self.written: dict[int, Header] = {}  # or found whole
        self._whole: dict[int, Header] = {}

    def staged(self, tx: Transaction) -> Generation:
        """A worker that was cut off must not write to a generation that has been activated or dropped since."""
        stores.find_again(tx, self.store)
        first = self.reusable[0]
        current = generations.staged(tx, self.store, first.owner)
        if current is None or current.id != first.id:
            raise Stopped("cancelled", "The generation that it was building was replaced meanwhile.")
        return current

    def recall(self, tx: Transaction, found: list[Segment]) -> dict[int, Earlier]:
        homes = {segment.id: segment for segment in found}
        earlier: dict[int, Earlier] = {}
        for generation in reversed(self.reusable):
            rows = [(row, homes[row.segment]) for row in memory.of_segments(tx, homes, generation.id)]
            for row in memory.read(tx, [(row, home) for row, home in rows if row.readable(home, tx.now)]):
                if row.body is not None:
                    parts, before = items.decode(row.body), earlier.get(row.segment.id)
                    known = {**(before.parts if before else {}), **parts}
                    earlier[row.segment.id] = Earlier(
                        known, list(parts), row.header.covers if row.header.complete else 0
                    )
                    if row.header.complete and generation is self.reusable[0]:
                        self._whole[row.segment.id] = row.header
        return earlier

    def write(self, ready: list[Built], also: Callable[[Transaction], None] = lambda tx: None) -> None:
        """`also` runs in the same transaction."""
        rows = []
        for built in ready:
            header = self.written[built.segment.id] = self._header(built)
            if self._whole.pop(built.segment.id, None) != header:
                rows.append((header, items.encode(built.in_order())))
        if rows:
            with self.store.runtime.ledger.write() as tx:
                self._note_answerer(tx, self.staged(tx), ready)
                memory.write(tx, rows)
                also(tx)

    def check_space(self, budget: Budget) -> None:
        """If the embedder has changed during the build, nothing that was built may be used again."""
        described = self.reusable[0].recipe["space"]
        try:
            building.check_space(self.store, described and Space(**described), budget)
        except Stopped as error:
            if error.code == "space_changed":
                with self.store.runtime.ledger.write() as tx:
                    generations.discard(tx, self.staged(tx))
            raise

    def unfinished(self, tx: Transaction, found: Evidence) -> dict[int, int]:
        """Also the segments that a straggling helper has written since, which must be read back to be kept."""
        rows = generations.readable_rows(tx, self.reusable[0], found, tx.now)
        ours = {each: row for each, row in rows.items() if row == self.written.get(each)}
        return _lacking(ours, found)

    def _note_answerer(self, tx: Transaction, staged: Generation, ready: list[Built]) -> None:
        """A generation holds one model's work, whichever workers and repairs add to it."""
        before = staged.recipe.get(ANSWERED_BY)
        now = next((built.answered_by for built in ready if built.answered_by), before)
        if before and now != before:
            raise ModelChanged(self.store.model_name, before, str(now))
        if now != before:
            staged.recipe[ANSWERED_BY] = now
            guarded.save(tx, staged)

    def _header(self, built: Built) -> Header:
        staged, segment, vectors = self.reusable[0], built.segment, self.store.kind == "embeddings"
        count = sum(len(part.items) for part in built.in_order().values())
        return Header(
            staged.id, segment.id, staged.store, segment.revision, built.covers, count, vectors, built.complete
        )


def has_rows(tx: Transaction, generation: Generation) -> bool:
    return queries.first(tx.db, Memory, Memory.generation == generation.id) is not None


def unbuilt(tx: Transaction, generation: Generation | None, found: Evidence) -> dict[int, int]:
    return _lacking(generations.readable_rows(tx, generation, found, tx.now), found)


def _lacking(rows: dict[int, Header], found: Evidence) -> dict[int, int]:
    return {
        each: mask
        for each, mask in generations.wanted(found).items()
        if each not in rows or (rows[each].covers, rows[each].complete) != (mask, True)
    }
