"""Measure a build for its gates: whether an index is whole, and how a store does on probes."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from sourcekeep.ledger.deletion import deletions
from sourcekeep.ledger.histories.events import Opened
from sourcekeep.repair.models import catalogue, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.quality import gates
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.probes import BLANK, Probe
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.recall.answering import Reader
from sourcekeep.repair.recall.ranking import Ranker
from sourcekeep.repair.stores import entries
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

TOP = 10
_SELF_QUERIES = 8


def index_gates(
    store: Store, arranged: list[Entry], fresh: list[Opened], chance: random.Random, budget: Budget
) -> list[Gate]:
    """Every new event with text has a vector, and a text finds its own vector."""
    names = {event.seq: event.name for opened in fresh for event in opened.events if event.text.strip()}
    if not names:
        return []
    indexed = gates.at_least(
        "indexed", len(names.keys() & {e.latest.seq for e in arranged if e.vector}), len(names), 1.0
    )
    distinct = list({entry.text: entry for entry in arranged}.values())
    candidates = [at for at, entry in enumerate(distinct) if entry.latest.seq in names]
    chosen = chance.sample(candidates, min(_SELF_QUERIES, len(candidates)))
    if not chosen:
        return [indexed]
    texts = [": ".join(filter(None, [names[distinct[at].latest.seq], distinct[at].text])) for at in chosen]
    vectors = search.embed_queries(catalogue.embedder(store.spec), texts, budget)
    ranker, worst_rank, found = Ranker(distinct, turns=False), max(1, min(TOP, len(distinct) // 2)), 0
    for at, vector in zip(chosen, vectors, strict=True):
        scores = ranker.scores("", vector, "dense")
        found += int((scores >= scores[at] - 1e-6).sum()) <= worst_rank  # ties count against it
    return [indexed, gates.at_least("self_retrieval", found, len(chosen), gates.INDEX_SELF_RETRIEVAL)]


def probe_gates(
    store: Store,
    asked: list[Probe],
    arranged: list[Entry],
    kept: list[Entry],
    reader: ModelSpec | None,
    budget: Budget,
    held: Callable[[str], bool],
) -> list[Gate]:
    """`kept` is what fits the size cap. `reader` is None where the store has none, or policy refuses it.

    `held` says whether a subject's text may still be shown.
    """
    options = store.options
    ranked, milliseconds = rank(store, asked, arranged, budget)
    retrieved = sum(_answered(probe, hits) for probe, hits in zip(asked, ranked, strict=True))
    results = [
        gates.at_least("coverage", sum(map(_answered, asked, citing(asked, kept))), len(asked), options.min_coverage),
        gates.at_least("retrieval", retrieved, len(asked), options.min_retrieval),
        gates.latency_gate(milliseconds, options),
    ]
    if options.reader:
        right = _answers(store, reader, zip(asked, ranked, strict=True), budget, held) if reader else []
        results.append(gates.at_least("answers", sum(right), len(right), options.min_answers))
    return results


def _answered(probe: Probe, found: list[Entry]) -> bool:
    return any(probe.answered_by(entry.text) for entry in found)


def citing(asked: list[Probe], kept: list[Entry]) -> list[list[Entry]]:
    """For each probe, the items that cite one of its sources or, if it names none, all of its subject's."""
    of_subject, by_source = defaultdict(list), defaultdict(list)
    for entry in kept:
        of_subject[entry.label.subject].append(entry)
        for source in entry.sources:
            by_source[source.subject, source.history, source.id].append(entry)

    def candidates(probe: Probe) -> list[Entry]:
        cited = [entry for source in probe.sources for entry in by_source[probe.subject, *source]]
        return list(dict.fromkeys(cited)) if probe.sources else of_subject[probe.subject]

    return list(map(candidates, asked))


def rank(
    store: Store, asked: list[Probe], arranged: list[Entry], budget: Budget
) -> tuple[list[list[Entry]], list[float]]:
    """Each probe's hits, and how many milliseconds ranking them took."""
    rankers = {group[0].label.subject: search.ranker_of(store, group) for group in entries.by_subject(arranged)}
    questions, mode = [probe.question.replace(BLANK, " ") for probe in asked], search.default_mode(store)
    vectors = None if mode == "keyword" else search.embed_queries(catalogue.embedder(store.spec), questions, budget)
    ranked, milliseconds = [], []
    for at, probe in enumerate(asked):
        budget.check_time()
        start, ranker = time.perf_counter(), rankers.get(probe.subject)
        hits = search.best(ranker, questions[at], vectors[at] if vectors else None, mode, TOP) if ranker else []
        ranked.append([entry for entry, _ in hits])
        milliseconds.append(1000 * (time.perf_counter() - start))
    return ranked, milliseconds


def _answers(
    store: Store,
    spec: ModelSpec,
    tasks: Iterable[tuple[Probe, list[Entry]]],
    budget: Budget,
    held: Callable[[str], bool],
) -> list[bool]:
    if spec.remote:
        with store.runtime.ledger.write() as tx:
            deletions.note_disclosure(tx, store.row.tenant, spec.name)
    reader = Reader(spec, budget)

    def answer(task: tuple[Probe, list[Entry]]) -> bool | None:
        probe, hits = task
        if not held(probe.subject):
            return None
        return probe.accepts(reader.ask(probe.question, list(map(views.item_view, hits))).text)

    results = workers.run_all(answer, tasks, spec.concurrency, budget)
    return [right for ready in results for _, right in ready if right is not None]
