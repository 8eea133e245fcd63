"""Search a store's active generation, and turn the hits into context for a prompt."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import orjson

from sourcekeep.errors import Denied, MissingExtra, NotFound, TooLarge, UsageError
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.items import CORRECTED
from sourcekeep.repair.models import calls, catalogue, spaces
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder, ModelFailure, Reranker
from sourcekeep.repair.models.spaces import Space, SpaceMismatch
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.context import frame
from sourcekeep.repair.recall.ranking import Mode, Ranker
from sourcekeep.repair.stores import entries, evidence, expirations, item_spaces, recipes, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.item_spaces import ItemSpace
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
_QUERY_PATIENCE_SECONDS = 10  # Nobody waits out a rate limit for a search.
_EMBEDDER_UNAVAILABLE = (ModelFailure, MissingExtra, NotFound, SpaceMismatch)


@dataclass(frozen=True)
class Query:
    """What to search for, among one subject's items or among all."""

    text: str
    subject: str | None = None


@dataclass(frozen=True)
class SearchOptions:
    """How to search, and how many hits to return for each query."""

    k: int = 10
    mode: Mode | None = None  # by default, hybrid if the store has an embedder
    reranker: str | None = None
    max_bytes: int | None = None  # of all the hits as JSON; a search that would give more is refused


@dataclass(frozen=True)
class Hits:
    """The best items for one query, best first."""

    hits: list[Hit]
    generation: int | None
    reader: str | None  # the model that should answer from them; a cutover switches it with the generation
    warning: str | None = None  # why vectors that the store should have were not used


class Match(NamedTuple):
    """An entry, and its score for a query."""

    entry: Entry
    score: float


class _QueryVectors(NamedTuple):
    vectors: Sequence["Vectors | None"]  # None for a query that goes by keyword
    warning: str | None = None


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

        loaded = entries.load(tx, generation, in_scope, permit.sees_held)
        unexpired = expirations.unexpired(tx, loaded.entries, in_scope)
        ranker = make_ranker(store, views.arrange(store, unexpired))
        to_embed = list(map(ranker.topic, texts)) if mode == "hybrid" else texts
        vectors, warning = _query_vectors(store, generation, loaded.entries, to_embed, mode)
        item_view = cache(views.item_view)  # so that the hits of many queries share their sources

        results = []
        for text, vector in zip(texts, vectors, strict=True):
            hits = []
            for entry, score in best_matches(ranker, text, vector, mode, options.k, reranker):
                hit = Hit(**vars(item_view(entry)), score=round(score, 4))
                size.add(hit)
                hits.append(hit)
            results.append(Hits(hits, generation.number, store.options.reader, warning))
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
    return replace(context, generation=result.generation, reader=result.reader, warning=result.warning)


def default_mode(store: Store) -> Mode:
    """Return the best way to search the store."""
    if store.kind == "embeddings" or store.embeds_items:
        return "hybrid"
    return "keyword"


def make_ranker(store: Store, arranged: list[Entry]) -> Ranker:
    """Return a ranker for entries of a store that `views.arrange` has put in order."""
    return Ranker(arranged, turns=store.kind != "kg")


def best_matches(
    ranker: Ranker, text: str, vector: "Vectors | None", mode: Mode, count: int, reranker: Reranker | None = None
) -> list[Match]:
    """Return up to `count` of the ranker's entries for a query, best first. With no vector, go by keyword."""
    if not ranker.entries:
        return []
    if vector is None:
        mode = "keyword"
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


def embed_probes(
    store: Store, queries: list[Query], rankers: Mapping[str, Ranker], budget: Budget
) -> list["Vectors | None"]:
    """Return a vector for each probe's question, or None where a search would go by keyword.

    `rankers` are by subject. A question is drawn from its subject's source, so it goes to no embedder of notes or
    facts from which policy hides any of that.
    """
    topics = {query: query.text for query in queries}
    for query in queries:
        if query.subject is not None and query.subject in rankers:
            topics[query] = rankers[query.subject].topic(query.text)
    if store.kind == "embeddings":
        return [*embed_queries(catalogue.embedder(store.spec), [topics[query] for query in queries], budget)]

    vectors: dict[Query, Vectors] = {}
    item_space = _item_space(entry for ranker in rankers.values() for entry in ranker.entries)
    if item_space and store.embeds_items:
        with suppress(*_EMBEDDER_UNAVAILABLE):
            spec = store.runtime.model(item_space.embedder, "embedder")
            shown = _subjects_shown_to(store, spec, {query.subject for query in queries})
            allowed = [query for query in queries if query.subject in shown]
            texts = [topics[query] for query in allowed]
            embedded = _embed_in_space(store, spec.name, item_space.space, texts, budget)
            vectors = dict(zip(allowed, embedded, strict=True))
    return [vectors.get(query) for query in queries]


def _subjects_shown_to(store: Store, spec: ModelSpec, subjects: set[str | None]) -> set[str | None]:
    """Return those of the subjects whose every retention class policy lets the model see."""
    with store.runtime.ledger.read() as tx:
        classes_by_subject = {
            subject: {segment.retention for segment in views.subject_segments(tx, store, subject)}
            for subject in subjects
        }
        denied = evidence.denied_classes(tx, set().union(*classes_by_subject.values()), [spec])
    return {subject for subject, classes in classes_by_subject.items() if not classes & denied}


def _choose_mode(store: Store, requested: Mode | None) -> Mode:
    default = default_mode(store)
    if default == "keyword" and requested not in (None, "keyword"):
        raise UsageError(f"{store.name} holds no vectors, so it is searched by keyword.", "leave out --mode")
    return requested or default


def _query_vectors(
    store: Store, generation: Generation, loaded: list[Entry], texts: list[str], mode: Mode
) -> _QueryVectors:
    """Embed the queries. If that cannot be done, a hybrid search of notes or facts goes by keyword, and says so."""
    no_vectors = [None] * len(texts)
    if mode == "keyword":
        return _QueryVectors(no_vectors)
    budget = Budget(_QUERY_LIMITS, patience=_QUERY_PATIENCE_SECONDS)
    if store.kind == "embeddings":
        recipe = recipes.built_recipe(generation)
        return _QueryVectors(_embed_in_space(store, recipe["name"], Space(**recipe["space"]), texts, budget))

    warning = _warn_of_missing_vectors(store, generation, loaded)
    item_space = _item_space(loaded)
    if item_space is None:
        if mode == "dense" and loaded:
            raise UsageError(f"These items of {store.name} have no vectors.", "leave out --mode")
        return _QueryVectors(no_vectors, warning)
    try:
        return _QueryVectors(_embed_in_space(store, item_space.embedder, item_space.space, texts, budget), warning)
    except _EMBEDDER_UNAVAILABLE as error:
        if mode == "dense":
            raise
        return _QueryVectors(no_vectors, f"{error.message} {store.name} was searched by keyword alone.")


def _warn_of_missing_vectors(store: Store, generation: Generation, loaded: list[Entry]) -> str | None:
    """Return a warning if a repair would give vectors to some of the entries."""
    item_space = item_spaces.of(generation)
    if item_space and item_space.complete:
        return None
    built = [entry for entry in loaded if entry.item.origin != CORRECTED]
    if all(entry.vector or entry.orphan or entry.item.imported or entry.item.given for entry in built):
        return None
    advice = store.command("repair")
    return f"Items of {store.name} have no vectors yet, and were searched by keyword alone. Next: {advice}"


def _item_space(among: Iterable[Entry]) -> ItemSpace | None:
    """Return the one space of those notes or facts that have vectors, or None if none has."""
    return next((entry.item_space for entry in among if entry.item_space), None)


def _embed_in_space(
    store: Store, embedder_name: str, space: Space, texts: list[str], budget: Budget
) -> list["Vectors"]:
    """Embed queries with a generation's own embedder, once its probes show that it gives the same space still."""
    embedder = catalogue.embedder(store.runtime.model(embedder_name, "embedder"))
    space.require(spaces.measure(embedder, budget), store.name)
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
