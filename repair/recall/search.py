"""Search a store's active generation, and turn the hits into context for a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import orjson

from sourcekeep.errors import Denied, TooLarge, UsageError
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.models import calls, catalogue, spaces
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder, Reranker
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.context import frame
from sourcekeep.repair.recall.ranking import Mode, Ranker
from sourcekeep.repair.stores import entries, evidence, recipes, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Context, Hit, Limits

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_RERANKED = 40  # how many of the best matches a reranker reads
_MAX_CONTEXT_HITS = 1000
_TOKENS_PER_SHORT_HIT = 20
_SPARE_HITS = 10
_QUERY_LIMITS = Limits(max_tokens=10**12, max_seconds=600)


@dataclass(frozen=True)
class Query:
    """What to search for, among one subject's items or among all."""

    text: str
    subject: str | None = None


@dataclass(frozen=True)
class SearchOptions:
    """How to search, and how many hits to return for each query."""

    k: int = 10
    mode: Mode | None = None  # by default, hybrid for an index and keyword for notes and graphs
    reranker: str | None = None
    max_bytes: int | None = None  # of all the hits as JSON; a search that would give more is refused


@dataclass(frozen=True)
class Hits:
    """The best items for one query, best first."""

    hits: list[Hit]
    generation: int | None
    reader: str | None  # the model that should answer from them; a cutover switches it with the generation


class Match(NamedTuple):
    """An entry, and its score for a query."""

    entry: Entry
    score: float


class ReplySize:
    """Adds up the size of a search's hits as they are found, so that a search that is too large stops early."""

    def __init__(self, max_bytes: int | None):
        self._max_bytes = max_bytes
        self.bytes = 0

    def add(self, hit: Hit) -> None:
        """Count a hit, and raise TooLarge if the reply has now passed its limit."""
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
    """Return the hits of each text. The subject's items are opened once for all of them, after the read is audited."""
    if not all(text.strip() for text in texts):
        raise UsageError("A query is empty.")
    size_before = size.bytes

    def read(tx: Transaction) -> list[Hits]:
        size.bytes = size_before  # A deletion makes the read start again.
        store = stores.find(runtime, tx, permit.tenant, name)
        generation = views.built_generation(tx, store)
        in_scope = views.subject_segments(tx, store, subject)
        mode = _choose_mode(store, options.mode)
        reranker = _load_reranker(tx, runtime, options.reranker, in_scope)
        vectors = _query_vectors(store, generation, texts, mode)

        loaded = entries.load(tx, generation, in_scope, permit.sees_held)
        ranker = make_ranker(store, views.arrange(store, loaded.entries))
        item_view = cache(views.item_view)  # so that the hits of many queries share their sources

        results = []
        for text, vector in zip(texts, vectors, strict=True):
            hits = []
            for entry, score in best_matches(ranker, text, vector, mode, options.k, reranker):
                hit = Hit(**vars(item_view(entry)), score=round(score, 4))
                size.add(hit)
                hits.append(hit)
            results.append(Hits(hits, generation.number, store.options.reader))
        return results

    return stores.read_items(runtime, permit, name, subject, read, queries=len(texts))


def recall(
    runtime: Runtime, permit: Permit, name: str, query: Query, options: SearchOptions, max_tokens: int
) -> Context:
    """Return as many of the best hits as fit in `max_tokens`, framed for a prompt."""
    could_fit = max_tokens // _TOKENS_PER_SHORT_HIT + _SPARE_HITS
    most_hits = _RERANKED if options.reranker else _MAX_CONTEXT_HITS
    options = replace(options, k=min(could_fit, most_hits))
    (result,) = search(runtime, permit, name, query.subject, [query.text], options, ReplySize(max_bytes=None))
    context = frame(result.hits, max_tokens)
    return replace(context, generation=result.generation, reader=result.reader)


def default_mode(store: Store) -> Mode:
    """Return the best way to search a store of this kind."""
    if store.kind == "embeddings":
        return "hybrid"
    return "keyword"


def make_ranker(store: Store, arranged: list[Entry]) -> Ranker:
    """Return a ranker for entries of a store that `views.arrange` has put in order."""
    return Ranker(arranged, turns=store.kind == "embeddings")


def best_matches(
    ranker: Ranker, text: str, vector: "Vectors | None", mode: Mode, count: int, reranker: Reranker | None = None
) -> list[Match]:
    """Return up to `count` of the ranker's entries for a query, best first."""
    if not ranker.entries:
        return []
    candidates = count
    if reranker:
        candidates = max(count, _RERANKED)

    scores = ranker.scores(text, vector, mode)
    positions = ranker.top(scores, candidates)
    matches = [Match(ranker.entries[position], float(scores[position])) for position in positions]
    if reranker:
        matches = _rerank(reranker, text, matches)
    return matches[:count]


def embed_queries(embedder: Embedder, texts: Sequence[str], budget: Budget) -> list["Vectors"]:
    """Return a vector for each query. One that is too long for the embedder is cut to its first piece."""
    prefixed = []
    for text in texts:
        start, end = embedder.pieces(text)[0]
        prefixed.append(embedder.spec.query_prefix + text[start:end])

    vectors: list[Vectors] = []
    for batch in batching.batches(prefixed, embedder.batch_size):
        vectors.extend(calls.embed(embedder, batch, budget))
    return vectors


def _choose_mode(store: Store, requested: Mode | None) -> Mode:
    mode = requested or default_mode(store)
    if mode != "keyword" and store.kind != "embeddings":
        raise UsageError(f"{store.name} holds no vectors, so it is searched by keyword.", "leave out --mode")
    return mode


def _query_vectors(store: Store, generation: Generation, texts: list[str], mode: Mode) -> Sequence["Vectors | None"]:
    """Embed the queries with the generation's own embedder, once its probes show that it gives the same space still."""
    if mode == "keyword":
        return [None] * len(texts)
    recipe = recipes.built_recipe(generation)
    embedder = catalogue.embedder(store.runtime.model(recipe["name"], "embedder"))
    budget = Budget(_QUERY_LIMITS)
    index_space = Space(**recipe["space"])
    index_space.require(spaces.measure(embedder, budget), store.name)
    return embed_queries(embedder, texts, budget)


def _load_reranker(tx: Transaction, runtime: Runtime, name: str | None, in_scope: list[Segment]) -> Reranker | None:
    """Return the reranker of this name, if there is one. Raise Denied unless policy lets it see all these segments."""
    if name is None:
        return None
    spec = runtime.model(name, "reranker")
    classes = {segment.retention for segment in in_scope if segment.kept}
    denied = evidence.denied_classes(tx, classes, [spec])
    if denied:
        raise Denied(f"Policy does not let '{name}' see the retention class '{min(denied)}'.", "leave out --rerank")
    return catalogue.reranker(spec)


def _rerank(reranker: Reranker, text: str, matches: list[Match]) -> list[Match]:
    """Sort by the sum of both scores. The first knows of neighbouring turns, which the reranker does not see."""
    passages = [f"{entry.latest.speaker}: {entry.text}" for entry, _ in matches]
    second_scores = reranker.scores(text, passages)
    rescored = [
        Match(match.entry, match.score + second_score)
        for match, second_score in zip(matches, second_scores, strict=True)
    ]
    return sorted(rescored, key=lambda match: -match.score)
