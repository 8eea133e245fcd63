"""Find what a memory has for each question of a history. A search is saved, so that both readers see the same hits."""

from typing import NamedTuple

from sourcekeep import results
from sourcekeep.errors import Conflict
from sourcekeep.repair.bench.design import MIXED, NONE, RAW, REWRITTEN
from sourcekeep.repair.bench.generator import Generated
from sourcekeep.repair.bench.memories import Memories
from sourcekeep.repair.bench.meter import Meter
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.models import catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.quality import measures
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

# A memory that is not a store is searched with the options, and the embedder, of one that is.
_SEARCHED_AS = {MIXED: "index-new", REWRITTEN: "notes-old"}

# For each probe, the positions of its hits among the entries; then Recalled.by_vectors. It is saved as a JSON array.
_SavedSearch = tuple[list[list[int]], int | None]


class Recalled(NamedTuple):
    """What a memory has for the probes of one history."""

    shown: list[list[results.Item]]  # to a reader, for each probe
    by_vectors: int | None = None  # of an index: probes whose answer its vectors alone would have retrieved


class Recaller:
    """Searches the memories of one benchmark, once they are made."""

    def __init__(self, memories: Memories, work: Work, meter: Meter):
        self._memories = memories
        self._work = work
        self._meter = meter
        self._checked_indexes: set[str] = set()

    def recall(self, memory: str, history: Generated) -> Recalled:
        """Return the items that a reader is shown from this memory, for each of the history's probes."""
        if memory == NONE:
            return Recalled([[] for _ in history.probes])
        if memory == RAW:
            whole_history = [_as_item(event) for event in history.events]
            return Recalled([whole_history for _ in history.probes])

        memory = self._memories.shared_name(memory)
        entries = self._memories.entries(memory, history.subject)
        key = f"hits/{memory}/{history.subject}"
        if key not in self._work.done:
            probes = [Probe.of(probe) for probe in history.probes]
            self._search_and_save(key, memory, probes, entries)

        positions_by_probe, by_vectors = self._work.done[key]
        shown = []
        for positions in positions_by_probe:
            shown.append([views.item_view(entries[position]) for position in positions])
        return Recalled(shown, by_vectors)

    def _search_and_save(self, key: str, memory: str, probes: list[Probe], entries: list[Entry]) -> None:
        store = self._memories.store(_SEARCHED_AS.get(memory, memory))
        priced = store.kind != "embeddings" or not store.unpriced()  # Only the search of an index calls a model.
        with self._meter.account(f"search {memory}", priced=priced) as account:
            budget = account.budget
            result = workers.run_one(lambda: self._search(store, probes, entries, budget), budget)
            account.keep({key: result})

    def _search(self, store: Store, probes: list[Probe], entries: list[Entry], budget: Budget) -> _SavedSearch:
        is_index = store.kind == "embeddings"
        if is_index:
            self._check_space(store, budget)

        position_of = {entry: position for position, entry in enumerate(entries)}
        hits_by_probe, _ = measures.rank(store, probes, entries, budget)
        positions_by_probe = []
        for hits in hits_by_probe:
            positions_by_probe.append([position_of[hit] for hit in hits])

        by_vectors = None
        if is_index:
            by_vectors = _count_found_by_vectors(store, probes, entries, budget)
        return positions_by_probe, by_vectors

    def _check_space(self, index: Store, budget: Budget) -> None:
        """Raise Conflict if a server has been given another model since an earlier run built the index."""
        if index.name in self._checked_indexes:
            return
        built_space = self._memories.space(index)
        current_space = spaces.measure(catalogue.embedder(index.spec), budget)
        if not built_space.same_as(current_space):
            message = f"'{index.model_name}' no longer gives the space in which {index.name} was built."
            raise Conflict(message, "put the old embedder back, or give --out a new folder")
        self._checked_indexes.add(index.name)


def _count_found_by_vectors(index: Store, probes: list[Probe], entries: list[Entry], budget: Budget) -> int:
    """Return how many probes have their answer among the hits of a search that uses no keywords."""
    questions = [probe.question for probe in probes]
    vectors = search.embed_queries(catalogue.embedder(index.spec), questions, budget)
    ranker = search.make_ranker(index, entries)
    count = 0
    for probe, vector in zip(probes, vectors, strict=True):
        hits = search.best_matches(ranker, "", vector, "dense", measures.TOP)
        if any(probe.answer in hit.text for hit, _ in hits):
            count += 1
    return count


def _as_item(event: dict[str, str]) -> results.Item:
    return results.Item(
        text=event["text"],
        origin="quoted",
        orphan=False,
        sources=[],
        fact=None,
        speaker=event["role"],
        time=event["time"],
        status="current",
    )
