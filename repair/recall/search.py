"""Search a store's active generation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import orjson

from sourcekeep.errors import Denied, TooLarge, UsageError
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.models import calls, catalogue, spaces
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder, Reranker
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.context import frame
from sourcekeep.repair.recall.ranking import Mode, Ranker
from sourcekeep.repair.stores import entries, evidence, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Context, Hit, Limits

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_RERANKED = 40
_QUERY_LIMITS = Limits(max_tokens=10**12, max_seconds=600)


@dataclass(frozen=True)
class Query:
    text: str
    subject: str | None = None


@dataclass(frozen=True)
class SearchOptions:
    k: int = 10
    mode: Mode | None = None  # hybrid for an index, keyword for notes and graphs
    reranker: str | None = None
    max_bytes: int | None = None  # of all the hits as JSON; a search that would give more is refused


@dataclass(frozen=True)
class Hits:
    hits: list[Hit]
    generation: int | None
    reader: str | None  # the model that should answer from them; a cutover switches it with the generation


class ReplySize:
    """Add up the size of a search's hits as they are found, so that one that is too large stops early."""

    def __init__(self, max_bytes: int | None):
        self._max_bytes = max_bytes
        self.bytes = 0

    def add(self, hit: Hit) -> None:
        if self._max_bytes is None:
            return
        self.bytes += len(orjson.dumps(hit))
        if self.bytes > self._max_bytes:
            raise TooLarge(
                f"The hits would take more than the {self._max_bytes:,} bytes that a reply may have.",
                "lower k, or send fewer queries in each request",
            )


def search(
    runtime: Runtime,
    permit: Permit,
    name: str,
    subject: str | None,
    texts: list[str],
    options: SearchOptions,
    size: ReplySize,
) -> list[Hits]:
    """Return the hits of each text. The subject's items are opened once for all of them."""
    if not all(text.strip() for text in texts):
        raise UsageError("A query is empty.")
    size_before = size.bytes

    def read(tx: Transaction) -> list[Hits]:
        size.bytes = size_before  # a deletion makes the read start again
        store = stores.find(runtime, tx, permit.tenant, name)
        generation, found = views.built_generation(tx, store), views.subject_segments(tx, store, subject)
        mode = options.mode or default_mode(store)
        if mode != "keyword" and store.kind != "embeddings":
            raise UsageError(f"{name} holds no vectors, so it is searched by keyword.", "leave out --mode")
        reranker = _reranker(tx, runtime, options.reranker, found)
        vectors = [None] * len(texts) if mode == "keyword" else _query_vectors(store, generation, texts)
        ranker = ranker_of(store, views.arrange(store, entries.load(tx, generation, found, permit.sees_held).entries))
        view_of = cache(views.item_view)  # so that the hits of many queries share their sources
        results = []
        for text, vector in zip(texts, vectors, strict=True):
            hits = []
            for entry, score in best(ranker, text, vector, mode, options.k, reranker):
                hits.append(Hit(**vars(view_of(entry)), score=round(score, 4)))
                size.add(hits[-1])
            results.append(Hits(hits, generation.number, store.options.reader))
        return results

    return stores.read_items(runtime, permit, name, subject, read, queries=len(texts))


def recall(
    runtime: Runtime, permit: Permit, name: str, query: Query, options: SearchOptions, max_tokens: int
) -> Context:
    """As many of the best hits as fit, framed for a prompt."""
    most = replace(options, k=min(_RERANKED if options.reranker else 1000, max_tokens // 20 + 10))
    (found,) = search(runtime, permit, name, query.subject, [query.text], most, ReplySize(None))
    return replace(frame(found.hits, max_tokens), generation=found.generation, reader=found.reader)


def default_mode(store: Store) -> Mode:
    return "hybrid" if store.kind == "embeddings" else "keyword"


def ranker_of(store: Store, arranged: list[Entry]) -> Ranker:
    return Ranker(arranged, turns=store.kind == "embeddings")


def best(
    ranker: Ranker, text: str, vector: "Vectors | None", mode: Mode, count: int, reranker: Reranker | None = None
) -> list[tuple[Entry, float]]:
    if not ranker.entries:
        return []
    scores = ranker.scores(text, vector, mode)
    found = [
        (ranker.entries[at], float(scores[at]))
        for at in ranker.top(scores, max(count, _RERANKED) if reranker else count)
    ]
    if reranker:
        read = reranker.scores(text, [f"{entry.latest.speaker}: {entry.text}" for entry, _ in found])
        # The first score knows of neighbouring turns, which the reranker does not see.
        found = sorted(
            ((entry, score + second) for (entry, score), second in zip(found, read, strict=True)),
            key=lambda hit: -hit[1],
        )
    return found[:count]


def embed_queries(embedder: Embedder, texts: Sequence[str], budget: Budget) -> list["Vectors"]:
    prefixed = [embedder.spec.query_prefix + text[slice(*embedder.pieces(text)[0])] for text in texts]
    return [
        row for batch in batching.batches(prefixed, embedder.batch_size) for row in calls.embed(embedder, batch, budget)
    ]


def _query_vectors(store: Store, generation: Generation, texts: list[str]) -> list["Vectors"]:
    """With the generation's own embedder, once its probes show that it still gives the same space."""
    embedder = catalogue.embedder(store.runtime.model(generation.recipe["name"], "embedder"))
    budget = Budget(_QUERY_LIMITS)
    Space(**generation.recipe["space"]).require(spaces.measure(embedder, budget), store.name)
    return embed_queries(embedder, texts, budget)


def _reranker(tx: Transaction, runtime: Runtime, name: str | None, found: list[Segment]) -> Reranker | None:
    if name is None:
        return None
    spec = runtime.model(name, "reranker")
    if denied := evidence.denied_classes(tx, {segment.retention for segment in found if segment.kept}, spec):
        raise Denied(f"Policy does not let '{name}' see the retention class '{min(denied)}'.", "leave out --rerank")
    return catalogue.reranker(spec)
