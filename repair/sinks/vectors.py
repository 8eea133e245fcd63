"""The vectors of a publication: an index's own, or new ones for notes and facts. A sink holds one space."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from sourcekeep.errors import Denied
from sourcekeep.ledger.base import batching, credentials
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, SinkRow
from sourcekeep.ledger.deletion import disclosures, sink_marks
from sourcekeep.plugins import OutsideItem, Row, Target
from sourcekeep.repair.models import calls, catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space, SpaceMismatch
from sourcekeep.repair.sinks.destination import Destination
from sourcekeep.repair.stores import evidence
from sourcekeep.repair.stores.entries import Entry

_Vector = list[float]
_SAMPLES = 5
_BATCHES_AT_ONCE = 2
# Another program may cut or clean a text a little differently. Another model is far below this.
_LEAST_SIMILARITY = 0.97


class Sample(NamedTuple):
    """An item that someone else wrote to a sink, with its vector."""

    text: str
    vector: Sequence[float]


def sample_others(target: Target, items: list[OutsideItem]) -> list[Sample]:
    """Return the shortest few of those items that others wrote to the sink, with their vectors."""
    others = [item for item in items if item.text and not item.marks]
    others.sort(key=lambda item: len(item.text))
    harmless = (item for item in others if not credentials.find(item.text))  # They will go to the embedder.
    texts_by_id = {item.id: item.text for item in islice(harmless, _SAMPLES)}
    if not texts_by_id:
        return []
    return [Sample(texts_by_id[item_id], vector) for item_id, vector in target.vectors(texts_by_id).items()]


class SinkVectors:
    """Gives a publication its vectors, all in `space`. The embedder must be allowed to see the retention `classes`."""

    def __init__(self, destination: Destination, generation: Generation, classes: set[str], budget: Budget):
        self._destination = destination
        self._budget = budget
        runtime = destination.store.runtime
        index_space = generation.recipe["space"]
        self.embedder_name: str = destination.spec.embedder or runtime.embedder
        if index_space:
            self.embedder_name = generation.recipe["name"]
        self._spec = runtime.model(self.embedder_name, "embedder")

        self._admit_embedder(classes)
        self._embedder = workers.run_one(lambda: catalogue.embedder(self._spec), budget)
        if index_space:
            space = Space(**index_space)
        else:
            space = workers.run_one(lambda: spaces.measure(self._embedder, budget), budget)
        self.space = self._as_published_before(space)

    def check_space(self, sink_items: list[OutsideItem], samples: list[Sample], *, allow_new: bool) -> None:
        """Raise SpaceMismatch if the sink holds vectors of another space, whoever wrote them.

        `allow_new` lets our own be replaced, in a sink that switches atomically.
        """
        destination = self._destination
        published = self._published_space(sink_items)
        advice = "publish to a new table or collection, and change the agent's embedder together with its name"
        if samples and not self._agrees_with(samples):
            raise SpaceMismatch(
                f"The sink '{destination.name}' holds others' vectors, which are not of the space {self.space}.",
                f"name the agent's own embedder in [sinks.{destination.name}]; or {advice}",
            )

        if published is None or published.same_as(self.space):
            return
        switches_atomically = destination.spec.kind == "pgvector"
        if switches_atomically:
            if allow_new:
                return
            advice += "; or add --new-space"
        raise SpaceMismatch(
            f"The sink '{destination.name}' is in the space {published}, "
            f"and {destination.store.name} would be in {self.space}. "
            "Switching an index never switches the embedder of the agent's queries.",
            advice,
        )

    def add_to(self, rows: list[Row], entries: list[Entry], present_ids: set[str]) -> list[Row]:
        """Return the rows, with vectors for those that the sink lacks. `entries` has the entry of each row."""
        vectors_by_id: dict[str, _Vector] = {}
        items_to_embed: dict[str, list[OutsideItem]] = defaultdict(list)  # by text
        for row, entry in zip(rows, entries, strict=True):
            # Our own ids follow from the content. Under a pipeline's id, the sink may hold something older.
            if row.item.id in present_ids and not (entry.item.given and entry.item.given.id):
                continue
            if entry.item.stretch:  # It is part of an index, and has its vector already.
                vectors_by_id[row.item.id] = np.frombuffer(entry.vector, "<f4").tolist()
            else:
                items_to_embed[row.item.text].append(row.item)

        def still_alive(texts: list[str]) -> list[str]:
            return self._alive_texts([item for text in texts for item in items_to_embed[text]])

        for text, vector in self._embed(items_to_embed, keep=still_alive).items():
            for item in items_to_embed[text]:
                vectors_by_id[item.id] = vector
        return [replace(row, vector=vectors_by_id.get(row.item.id)) for row in rows]

    def _admit_embedder(self, classes: set[str]) -> None:
        """Check that the embedder has any price that is needed and may see the classes, and record a disclosure."""
        store = self._destination.store
        if store.limits.max_usd is not None:
            self._spec.require_price("embedder")
        with self._destination.ledger.write() as tx:
            self._check_classes(tx, classes)
            if self._spec.remote:
                disclosures.note_disclosure(tx, store.row.tenant, self._spec.name)

    def _as_published_before(self, space: Space) -> Space:
        """Return the sink's own record of the space, if it is the same one.

        Its fingerprint then stays, though other hardware rounds otherwise.
        """
        with self._destination.ledger.read() as tx:
            for row in guarded.rows(tx, SinkRow, SinkRow.name == self._destination.name, SinkRow.closed == ""):
                if row.space and space.same_as(Space(**row.space)):
                    space = Space(**row.space)
        return space

    def _published_space(self, sink_items: list[OutsideItem]) -> Space | None:
        """Return the space of the last publication, if the sink still holds any of it."""
        with self._destination.ledger.read() as tx:
            row = self._destination.listed_row(tx)
        if row and row.space and any(item.marks for item in sink_items):
            return Space(**row.space)
        return None

    def _agrees_with(self, samples: list[Sample]) -> bool:
        """Return whether our embedder gives the samples' texts almost the vectors that they have."""
        our_vectors = self._embed(sample.text for sample in samples)
        similarities = []
        for sample in samples:
            ours = our_vectors[sample.text]  # of length 1, which theirs need not be
            if len(ours) != len(sample.vector):
                return False
            length = np.linalg.norm(sample.vector) or 1
            similarities.append(np.dot(ours, sample.vector) / length)
        return bool(np.median(similarities) >= _LEAST_SIMILARITY)

    def _embed(self, texts: Iterable[str], keep: Callable[[list[str]], list[str]] = list) -> dict[str, _Vector]:
        """Return vectors by text. Just before a batch is sent, `keep` says which of its texts may still go."""

        def embed_batch(batch: list[str]) -> dict[str, _Vector]:
            kept = keep(batch)
            if not kept:
                return {}
            passages = [self._first_passage(text) for text in kept]
            try:
                with calls.unless(lambda: len(keep(kept)) < len(kept)):
                    matrix = calls.embed(self._embedder, passages, self._budget)
            except calls.Withdrawn:  # while the call waited for its turn
                return embed_batch(keep(kept))
            return dict(zip(kept, matrix.tolist(), strict=True))

        batches = batching.batches(dict.fromkeys(texts), self._embedder.batch_size)
        vectors: dict[str, _Vector] = {}
        for finished in workers.run_all(embed_batch, batches, _BATCHES_AT_ONCE, self._budget):
            for _, batch_vectors in finished:
                vectors |= batch_vectors
        return vectors

    def _first_passage(self, text: str) -> str:
        """Return as much of the text as the embedder takes, after the prefix that it expects."""
        pieces = self._embedder.pieces(text) or [(0, 0)]
        start, end = pieces[0]
        return self._embedder.spec.passage_prefix + text[start:end]

    def _alive_texts(self, items: list[OutsideItem]) -> list[str]:
        """Return the texts of those items that are not deleted by now.

        Text that was read before an erasure, its deadline or a change of class goes to no model after it.
        """
        destination = self._destination
        with destination.ledger.read() as tx:
            classes = {segment.retention for segment in sink_marks.home_segments(tx, items) if segment.memory_kept}
            self._check_classes(tx, classes)
            deadlines = sink_marks.item_deadlines(tx, destination.sink, destination.store.row.tenant, items)
        alive = (item.text for item in items if deadlines[item.id] > tx.now)
        return list(dict.fromkeys(alive))

    def _check_classes(self, tx: Transaction, classes: set[str]) -> None:
        denied = evidence.denied_classes(tx, classes, [self._spec])
        if denied:
            raise Denied(f"Policy does not let '{self.embedder_name}' see the retention class '{min(denied)}'.")
