"""Measure how a store does on probes: whether it holds their answers, finds them, and lets a reader give them."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from sourcekeep.ledger.deletion import disclosures
from sourcekeep.repair.models import calls, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.quality import gates
from sourcekeep.repair.quality.gates import Gate, Mark
from sourcekeep.repair.quality.probe import Probe, kind_of
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.recall.answering import Reader
from sourcekeep.repair.recall.ranking import Mode
from sourcekeep.repair.stores import entries
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

TOP = 10  # how many hits count as retrieved, and are shown to a reader


class Ranking(NamedTuple):
    """What searching gave for some probes, in their order."""

    hits: list[list[Entry]]
    milliseconds: list[float]  # without the time to embed the question


def rank(store: Store, probes: list[Probe], arranged: list[Entry], budget: Budget, mode: Mode = "hybrid") -> Ranking:
    """Search for each probe's question among the entries of its subject.

    A question that gets no vector goes by keyword in a hybrid search, and finds nothing in a dense one.
    """
    rankers = {group[0].label.subject: search.make_ranker(store, group) for group in entries.by_subject(arranged)}
    questions = [probe.search_text() for probe in probes]
    queries = [search.Query(question, probe.subject) for question, probe in zip(questions, probes, strict=True)]
    vectors = search.embed_probes(store, queries, rankers, budget)

    ranking = Ranking(hits=[], milliseconds=[])
    for index, probe in enumerate(probes):
        budget.check_time()
        started = time.perf_counter()
        ranker = rankers.get(probe.subject)
        hits = []
        if ranker and (mode != "dense" or vectors[index] is not None):
            hits = [entry for entry, _ in search.best_matches(ranker, questions[index], vectors[index], mode, TOP)]
        ranking.hits.append(hits)
        ranking.milliseconds.append(1000 * (time.perf_counter() - started))
    return ranking


def search_gates(store: Store, probes: list[Probe], ranking: Ranking) -> list[Gate]:
    """Return the gates of retrieval and latency."""
    options = store.options
    return [
        gates.probe_gate("retrieval", mark(probes, ranking.hits), options.min_retrieval),
        gates.latency_gate(ranking.milliseconds, options.max_latency_ms),
    ]


def citing(probes: list[Probe], among: list[Entry]) -> list[list[Entry]]:
    """Return, for each probe, the entries that cite one of its sources or, if it names none, all of its subject's."""
    by_subject = defaultdict(list)
    by_source = defaultdict(list)
    uncited = defaultdict(list)  # by subject: an adopted store's items that may have come from any event
    for entry in among:
        by_subject[entry.label.subject].append(entry)
        for source in entry.sources:
            by_source[source.subject, source.history, source.id].append(entry)
        if not entry.sources:
            uncited[entry.label.subject].append(entry)

    def candidates(probe: Probe) -> list[Entry]:
        if not probe.sources:
            return by_subject[probe.subject]
        cited = list(uncited[probe.subject])
        for history, event_id in probe.sources:
            cited += by_source[probe.subject, history, event_id]
        return list(dict.fromkeys(cited))

    return list(map(candidates, probes))


def ask_reader(
    store: Store,
    spec: ModelSpec,
    probes: list[Probe],
    ranking: Ranking,
    budget: Budget,
    may_show: Callable[[str], bool],
) -> list[Mark]:
    """Have a reader answer each probe from its hits, and return the marks, in any order.

    Just before each call, `may_show` is asked whether the subject's text may still be shown. If not, it is skipped.
    """
    if spec.remote:
        with store.runtime.ledger.write() as tx:
            disclosures.note_disclosure(tx, store.row.tenant, spec.name)
    reader = Reader(spec, budget)

    def ask(index: int) -> Mark | None:
        probe = probes[index]
        if not may_show(probe.subject):
            return None
        shown = list(map(views.item_view, ranking.hits[index]))
        try:
            with calls.unless(lambda: not may_show(probe.subject)):
                answer = reader.ask(probe.question, shown)
        except calls.Withdrawn:
            return None
        return Mark(kind_of(probe), right=probe.accepts(answer.text), tags=probe.tags)

    marks = []
    for finished in workers.run_all(ask, range(len(probes)), spec.concurrency, budget):
        marks += [given for _, given in finished if given is not None]
    return marks


def mark(probes: list[Probe], entries_by_probe: list[list[Entry]]) -> list[Mark]:
    """Mark each probe as right if one of its entries holds its answer, or what that is inferred from."""
    marks = []
    for probe, candidates in zip(probes, entries_by_probe, strict=True):
        marks.append(Mark(kind_of(probe), right=any_serves(candidates, probe), tags=probe.tags))
    return marks


def any_serves(candidates: list[Entry], probe: Probe) -> bool:
    """Return whether one of the entries holds the probe's answer, or what that is inferred from."""
    return any(_serves(entry, probe) for entry in candidates)


def _serves(entry: Entry, probe: Probe) -> bool:
    if probe.answered_by(entry.text):
        return True
    cites_a_source = any((source.history, source.id) in probe.sources for source in entry.sources)
    return cites_a_source and probe.leads_to_answer(entry.text, entry.latest.speaker)
