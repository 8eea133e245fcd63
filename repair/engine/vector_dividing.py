"""Give notes and facts the vectors by which they are searched, on top of the work of writing them.

Such vectors only help a search. So the embedder is no part of the recipe, and what keeps it from its work is a warning:
1. Each part names the space of its vectors, and a search uses only those of its generation's space.
2. A part that was written before, with no vectors or with others, is embedded without being written again.
3. A retention class that policy hides from the embedder is written all the same, and is searched by keyword.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import disclosures
from sourcekeep.repair.builders.item_vectors import ItemEmbedder
from sourcekeep.repair.builders.items import Part
from sourcekeep.repair.builders.protocol import Builder, Unit
from sourcekeep.repair.engine.dividing import Divider
from sourcekeep.repair.engine.work import Built, Divided, Made, Task, Wanted
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.stores import evidence, item_spaces
from sourcekeep.repair.stores.item_spaces import ItemSpace
from sourcekeep.repair.stores.stores import Store


class WithVectors:
    """A builder of notes or facts, with the embedder of its items. That is None if it could not be loaded."""

    def __init__(self, builder: Builder, embedder: ItemEmbedder | None, warnings: Sequence[str] = ()):
        self.builder = builder
        self.embedder = embedder
        self.warnings = set(warnings)  # why some items get no vectors

    def adds_to(self, generation: Generation | None) -> bool:
        """Return whether the generation has vectors, in the space that the embedder gives."""
        built = item_spaces.of(generation)
        if built is None or self.embedder is None:
            return False
        if self.embedder.space is None:  # A dry run measures nothing.
            return built.embedder == self.embedder.name
        return built.space.same_as(self.embedder.space)

    def must_embed_again(self, generation: Generation | None) -> bool:
        """Return whether a generation may have items that lack the vectors which the embedder can give them."""
        if generation is None or self.embedder is None:
            return False
        built = item_spaces.of(generation)
        return not (built and built.complete and self.adds_to(generation))

    def item_space(self, earlier: Sequence[Generation]) -> ItemSpace | None:
        """Return the space of a generation that builds on the earlier ones, of which the best comes first."""
        if self.embedder is None:  # The vectors that there are stay in use.
            kept = next(filter(None, map(item_spaces.of, earlier)), None)
            return kept and replace(kept, complete=False)

        # The same space keeps its fingerprint, though other hardware gives slightly other vectors.
        for built in filter(None, map(item_spaces.of, filter(self.adds_to, earlier))):
            return ItemSpace(self.embedder.name, built.space, complete=True)
        if self.embedder.space is None:
            return None
        return ItemSpace(self.embedder.name, self.embedder.space, complete=True)


class VectorDivider(Divider):
    """Divides segments as Divider does, and sees to it that each part has vectors.

    A task's material is either the builder's own, or a Part that is written and has only to be embedded.
    """

    def __init__(
        self, store: Store, maker: WithVectors, embedder: ItemEmbedder, reusable: Sequence[Generation], budget: Budget
    ):
        super().__init__(store, maker.builder, reusable, budget)
        self._embedder = embedder
        self._warnings = maker.warnings
        item_space = maker.item_space(reusable)
        self._fingerprint = item_space.space.fingerprint if item_space else "unmeasured"
        self._writes_by_rule = store.model_name == EXTRACTIVE
        if self._writes_by_rule:
            self.width = embedder.width
        self._denied_classes: set[str] = set()
        self._must_disclose = embedder.spec.remote
        self._disclosing = threading.Lock()

    def divide(self, batch: Wanted) -> Iterator[Divided]:
        """Yield each segment of the batch that may still be used, with tasks for the parts that lack vectors too."""
        with self._store.runtime.ledger.read() as tx:
            classes = set(tx.ledger.config.classes)
            self._denied_classes |= evidence.denied_classes(tx, classes, [self._embedder.spec])

        for divided in super().divide(batch):
            [built] = divided.results
            if built.segment.retention in self._denied_classes:
                self._warnings.add(
                    f"Policy does not let '{self._embedder.name}' see the retention class "
                    f"'{built.segment.retention}', so its items are searched by keyword alone."
                )
                yield divided
            else:
                yield Divided([built], self._take_unembedded(built) + self._with_embedding(divided.tasks))

    def perform(self, task: Task) -> Made | None:
        """Write a unit's items, unless they are written, and embed them. Several threads may call this at once."""
        tokens_before = self._budget.thread_tokens()
        part = task.unit.material
        if not isinstance(part, Part):
            part = self._builder.build(task.unit)
        if task.is_withdrawn():  # It may have been erased while the writer was at work.
            return None

        if part.items and task.results[0].segment.retention not in self._denied_classes:
            self._note_disclosure()
            part = replace(part, vectors=self._embedder.embed(part.items), space=self._fingerprint)
        return Made([part], tokens=self._budget.thread_tokens() - tokens_before)

    def _take_unembedded(self, built: Built) -> list[Task]:
        """Take out of a segment's earlier parts those that lack today's vectors, and return a task for each."""
        tasks = []
        for key, part in list(built.parts.items()):
            if part.items and part.space != self._fingerprint:
                del built.parts[key]
                built.parts_to_embed += 1
                built.reused_row = None
                tasks.append(self._embedding_task(built, key, part))
        return tasks

    def _with_embedding(self, tasks: list[Task]) -> list[Task]:
        """Return the builder's tasks with the embedder's work in their forecasts."""
        if not self._writes_by_rule:  # The embedder reads about as much as the writer puts out.
            return [replace(task, forecast=replace(task.forecast, embedded=task.forecast.output)) for task in tasks]

        # Rules cost nothing, so they are applied at once, and the forecast is exact.
        embedding_tasks = []
        for task in tasks:
            part = workers.run_one(partial(self._builder.build, task.unit), self._budget)
            embedding_tasks.append(self._embedding_task(task.results[0], task.unit.key, part))
        return embedding_tasks

    def _embedding_task(self, built: Built, key: str, part: Part) -> Task:
        return Task([built], Unit(key, part), self._embedder.forecast(part.items))

    def _note_disclosure(self) -> None:
        """Record that a remote embedder will see the tenant's text, so that receipts can name it."""
        with self._disclosing:
            if self._must_disclose:
                with self._store.runtime.ledger.write() as tx:
                    disclosures.note_disclosure(tx, self._store.row.tenant, self._embedder.name)
                self._must_disclose = False
