"""The vectors of a publication: an index's own, or new ones for notes and facts. A sink holds one space."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sourcekeep.errors import Denied
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.ledger.db.tables import Generation, SinkRow
from sourcekeep.ledger.deletion import deletions, sink_marks
from sourcekeep.repair.connectors.protocol import Row, Target
from sourcekeep.repair.models import calls, catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space, SpaceMismatch
from sourcekeep.repair.stores import evidence
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

Sample = tuple[str, Sequence[float]]
_SAMPLES = 5
_SAME = 0.97  # another program may cut or clean a text a little differently; another model is far below this


class SinkVectors:
    def __init__(self, store: Store, sink: str, generation: Generation, classes: set[str], budget: Budget):
        runtime, own = store.runtime, generation.recipe["space"]
        self._store, self._sink, self._budget = store, sink, budget
        self.name: str = generation.recipe["name"] if own else runtime.sinks[sink].embedder or runtime.embedder
        self._admit(classes)
        self._embedder = workers.run_one(lambda: catalogue.embedder(runtime.model(self.name, "embedder")), budget)
        self.space = Space(**own) if own else workers.run_one(lambda: spaces.measure(self._embedder, budget), budget)
        with runtime.ledger.read() as tx:
            for row in guarded.rows(tx, SinkRow, SinkRow.name == sink, SinkRow.closed == ""):
                if row.space and self.space.same_as(Space(**row.space)):
                    self.space = Space(**row.space)  # its fingerprint stays, though other hardware rounds otherwise

    def samples(self, target: Target, held: list[Held]) -> list[Sample]:
        """Some of the items that others wrote there, shortest first, with their vectors."""
        others = sorted((item for item in held if item.text and not item.marks), key=lambda item: len(item.text))
        chosen = {item.id: item.text for item in others[:_SAMPLES]}
        return [(chosen[each], vector) for each, vector in target.vectors(chosen).items()] if chosen else []

    def check_space(self, published: Space | None, samples: list[Sample], *, allow_new: bool) -> None:
        advice = "publish to a new table or collection, and change the agent's embedder together with its name"
        if samples and not self._agrees_with(samples):
            raise SpaceMismatch(
                f"The sink '{self._sink}' holds others' vectors, which are not of the space {self.space}.",
                f"name the agent's own embedder in [sinks.{self._sink}]; or {advice}",
            )
        atomic = self._store.runtime.sinks[self._sink].kind == "pgvector"
        if published and not published.same_as(self.space) and not (atomic and allow_new):
            raise SpaceMismatch(
                f"The sink '{self._sink}' is in the space {published}, and {self._store.name} would be in {self.space}."
                " Switching an index never switches the embedder of the agent's queries.",
                f"{advice}; or add --new-space" if atomic else advice,
            )

    def added(self, rows: list[Row], found: list[Entry], present: set[str]) -> list[Row]:
        """The rows, with vectors for those that the sink lacks."""
        lacking = [(row.item, entry) for row, entry in zip(rows, found, strict=True) if row.item.id not in present]
        by_text = defaultdict(list)
        for item, entry in lacking:
            if not entry.item.stretch:
                by_text[item.text].append(item)
        made = self._embed(list(by_text), lambda texts: self._alive([item for each in texts for item in by_text[each]]))
        vectors = {
            item.id: np.frombuffer(entry.vector, "<f4").tolist() if entry.item.stretch else made.get(item.text)
            for item, entry in lacking
        }
        return [replace(row, vector=vectors.get(row.item.id)) for row in rows]

    def _alive(self, items: list[Held]) -> list[str]:
        """Text that was read before an erasure, its deadline or a change of class goes to no model after it."""
        ledger = self._store.runtime.ledger
        with ledger.read() as tx:
            self._check_classes(
                tx, {segment.retention for segment in sink_marks.homes(tx, items) if segment.memory_kept}
            )
            until = sink_marks.deadlines(tx, ledger.config.sinks[self._sink], self._store.row.tenant, items)
        return list(dict.fromkeys(item.text for item in items if until[item.id] > tx.now))

    def _agrees_with(self, samples: list[Sample]) -> bool:
        ours = self._embed([text for text, _ in samples])
        if any(len(theirs) != len(ours[text]) for text, theirs in samples):
            return False
        likeness = [np.dot(ours[text], theirs) / (np.linalg.norm(theirs) or 1) for text, theirs in samples]
        return bool(np.median(likeness) >= _SAME)

    def _embed(self, texts: list[str], wanted: Callable[[list[str]], list[str]] = list) -> dict[str, list[float]]:
        embedder = self._embedder

        def embed(batch: list[str]) -> dict[str, list[float]]:
            batch = wanted(batch)
            cut = [
                embedder.spec.passage_prefix + text[slice(*(embedder.pieces(text) or [(0, 0)])[0])] for text in batch
            ]
            return dict(zip(batch, calls.embed(embedder, cut, self._budget).tolist(), strict=True)) if cut else {}

        done = workers.run_all(embed, batching.batches(dict.fromkeys(texts), embedder.batch_size), 2, self._budget)
        return {text: row for ready in done for _, made in ready for text, row in made.items()}

    def _admit(self, classes: set[str]) -> None:
        store, spec = self._store, self._store.runtime.model(self.name, "embedder")
        if store.limits.max_usd is not None:
            spec.require_price("embedder")
        with store.runtime.ledger.write() as tx:
            self._check_classes(tx, classes)
            if spec.remote:
                deletions.note_disclosure(tx, store.row.tenant, spec.name)

    def _check_classes(self, tx: Transaction, classes: set[str]) -> None:
        if denied := evidence.denied_classes(tx, classes, self._store.runtime.model(self.name, "embedder")):
            raise Denied(f"Policy does not let '{self.name}' see the retention class '{min(denied)}'.")
