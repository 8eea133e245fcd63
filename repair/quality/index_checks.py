"""Check that an embedding index is whole: every new event with text has a vector, and a text finds its own vector."""

import random

from sourcekeep.ledger.histories.events import Event, OpenedSegment
from sourcekeep.repair.models import catalogue
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.quality import gates, measures
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.recall import search
from sourcekeep.repair.recall.ranking import Ranker
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

SELF_QUERIES = 8
_LEAST_SELF_RETRIEVAL = 0.8
_TIE = 1e-6  # Scores this close are tied, which counts against the text.


def index_gates(
    store: Store, arranged: list[Entry], new_sources: list[OpenedSegment], rng: random.Random, budget: Budget
) -> list[Gate]:
    """Check an index for the events that a build has just read. There are no gates if none of those has text."""
    new_events: dict[int, Event] = {}  # by sequence number
    for source in new_sources:
        new_events.update((event.seq, event) for event in source.events if event.text.strip())
    if not new_events:
        return []

    with_vector = {entry.latest.seq for entry in arranged if entry.vector}
    indexed = gates.at_least("indexed", len(new_events.keys() & with_vector), len(new_events), threshold=1.0)
    self_retrieval = _self_retrieval_gate(store, arranged, new_events, rng, budget)
    if self_retrieval is None:
        return [indexed]
    return [indexed, self_retrieval]


def _self_retrieval_gate(
    store: Store, arranged: list[Entry], new_events: dict[int, Event], rng: random.Random, budget: Budget
) -> Gate | None:
    """Search for a few new entries by their own text, and check that they rank near the top."""
    distinct = list({entry.text: entry for entry in arranged}.values())
    candidates = [index for index, entry in enumerate(distinct) if entry.latest.seq in new_events]
    chosen = rng.sample(candidates, min(SELF_QUERIES, len(candidates)))
    if not chosen:
        return None

    queries = []
    for index in chosen:
        entry = distinct[index]
        speaker = new_events[entry.latest.seq].name  # It was embedded with the text.
        queries.append(": ".join(filter(None, [speaker, entry.text])))
    vectors = search.embed_queries(catalogue.embedder(store.spec), queries, budget)

    ranker = Ranker(distinct, turns=False)
    worst_rank = max(1, min(measures.TOP, len(distinct) // 2))
    retrieved = 0
    for index, vector in zip(chosen, vectors, strict=True):
        scores = ranker.scores("", vector, "dense")
        at_least_as_good = scores[scores >= scores[index] - _TIE]
        if len(at_least_as_good) <= worst_rank:
            retrieved += 1
    return gates.at_least("self_retrieval", retrieved, len(chosen), _LEAST_SELF_RETRIEVAL)
