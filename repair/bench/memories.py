"""Make each memory that a reader is tried on, and find what it has for each question.

Stores are built by ordinary repairs. The mixed index and the rewritten notes are lists in this process: they never
become a generation, so nothing can search them.
"""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import orjson

from sourcekeep import results
from sourcekeep.errors import Conflict, Stopped
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.importers.files import read_file
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.policy.decisions import owner
from sourcekeep.repair.bench import rewriting
from sourcekeep.repair.bench.design import MIXED, NONE, RAW, REWRITTEN, Design
from sourcekeep.repair.bench.generator import Generated
from sourcekeep.repair.bench.meter import Meter
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.models import catalogue, spaces, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations import registry, repairs
from sourcekeep.repair.operations.repairs import RepairReport, RepairRequest
from sourcekeep.repair.quality import measures
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.stores import entries, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits

_CALLER = Caller(owner("default"), "default")
_KINDS: dict[str, Kind] = {"notes": "notes", "kg": "kg", "index": "embeddings"}


class Recalled(NamedTuple):
    given: list[list[results.Item]]  # to a reader, for each probe
    by_vectors: int | None = None


class Memories:
    def __init__(self, runtime: Runtime, design: Design, made: Sequence[Generated], work: Work, meter: Meter):
        """The runtime's ledger is the benchmark's own."""
        self._runtime, self._design, self._made, self._work, self._meter = runtime, design, made, work, meter
        self._same_space: set[str] = set()

    def make(self, memory: str) -> bool:
        """False if it cannot be had with these models. That is a result, and is kept with its reason."""
        key = f"unmade/{self._called(memory)}"
        if memory not in (NONE, RAW) and key not in self._work.done:
            try:
                self._work.keep({key: self._make(self._called(memory))})
            except Stopped as error:
                if not error.code.startswith(("gate_", "context_too_small")):
                    raise
                self._work.keep({key: error.message})
        return not self.why_unmade(memory)

    def why_unmade(self, memory: str) -> str | None:
        return self._work.done.get(f"unmade/{self._called(memory)}")

    def recall(self, memory: str, history: Generated) -> Recalled:
        if memory in (NONE, RAW):
            return Recalled([list(map(_as_item, history.events)) if memory == RAW else []] * len(history.probes))
        memory, subject = self._called(memory), subject_of(history)
        arranged, key = self._entries(memory, subject), f"hits/{memory}/{subject}"
        if key not in self._work.done:
            self._rank(memory, list(map(Probe.of, history.probes)), arranged, key)
        ranked, by_vectors = self._work.done[key]
        return Recalled([[views.item_view(arranged[at]) for at in hits] for hits in ranked], by_vectors)

    def _called(self, memory: str) -> str:
        """Where both sides have the same model, they share a store."""
        kind, _, side = memory.partition("-")
        if side != "new":
            return memory
        old, new = (self._design.model(each, "embedder" if kind == "index" else "writer") for each in ("old", "new"))
        return f"{kind}-old" if old == new else memory

    def _make(self, memory: str) -> str | None:
        if memory not in (MIXED, REWRITTEN):
            self._build(memory)
            return None
        for needed in ("index-old", "index-new") if memory == MIXED else ("notes-old",):
            if not self.make(needed):
                return f"It needs {needed}, which could not be made."
        if memory == REWRITTEN:
            self._rewrite()
            return None
        old, new = (self._space(self._store(name)).dimensions for name in ("index-old", "index-new"))
        return None if old == new else f"Vectors of {old} and of {new} dimensions cannot be mixed."

    def _build(self, name: str) -> None:
        self._ingest()
        kind, _, side = name.partition("-")
        with self._runtime.ledger.read() as tx:
            added = [store.name for store in stores.of_tenant(self._runtime, tx, _CALLER.tenant)]
        if name not in added:
            spec = self._design.model(side, "embedder" if kind == "index" else "writer")
            permit = gate.authorize(self._runtime.ledger, _CALLER, "stores.manage")
            registry.add(
                self._runtime, permit, name, _KINDS[kind], {"embedder" if kind == "index" else "writer": spec.name}
            )

        def repair(limits: Limits) -> RepairReport:
            permit = gate.authorize(self._runtime.ledger, _CALLER, "repair")
            return repairs.repair(replace(self._runtime, limits=limits), permit, name, RepairRequest())

        if reasons := self._meter.repair(f"build {name}", repair).reasons:
            raise Stopped(reasons[0].code, reasons[0].message, reasons[0].next_step)

    def _ingest(self) -> None:
        for history in self._made:
            if (key := f"recorded/{subject_of(history)}") not in self._work.done:
                self._meter.check_time()
                lines = io.BytesIO(b"\n".join(map(orjson.dumps, history.events)))
                Ingest(self._runtime.ledger, _CALLER).add(read_file(lines, "generated.jsonl", None))
                self._work.keep({key: True})

    def _rewrite(self) -> None:
        spec = self._design.model("new")
        with self._meter.account(f"build {REWRITTEN}", priced=spec.priced("writer")) as account:
            rewriter = rewriting.Rewriter(spec, self._work, account)
            for subject in map(subject_of, self._made):
                if (key := f"rewritten/{subject}") not in self._work.done:
                    account.keep({key: rewriter.rewrite(subject, self._entries("notes-old", subject))})

    def _entries(self, memory: str, subject: str) -> list[Entry]:
        if memory == MIXED:
            return mixed(self._entries("index-old", subject), self._entries("index-new", subject))
        if memory == REWRITTEN:
            return rewriting.as_entries(self._entries("notes-old", subject), self._work.done[f"rewritten/{subject}"])
        store = self._store(memory)
        with self._runtime.ledger.read() as tx:
            loaded = entries.load(tx, views.built_generation(tx, store), views.subject_segments(tx, store, subject))
        return views.arrange(store, loaded.entries)

    def _rank(self, memory: str, asked: list[Probe], arranged: list[Entry], key: str) -> None:
        store = self._store({MIXED: "index-new", REWRITTEN: "notes-old"}.get(memory, memory))
        indexed = store.kind == "embeddings"
        with self._meter.account(f"search {memory}", priced=not (indexed and store.unpriced())) as account:

            def rank() -> tuple[list[list[int]], int | None]:
                if indexed:
                    self._check_space(store, account.budget)
                positions = {entry: at for at, entry in enumerate(arranged)}
                ranked, _ = measures.rank(store, asked, arranged, account.budget)
                by_vectors = _found_by_vectors(store, asked, arranged, account.budget) if indexed else None
                return [[positions[hit] for hit in hits] for hits in ranked], by_vectors

            account.keep({key: workers.run_one(rank, account.budget)})

    def _check_space(self, store: Store, budget: Budget) -> None:
        """A server may have been given another model since an earlier run built the index."""
        if store.name not in self._same_space:
            if not self._space(store).same_as(spaces.measure(catalogue.embedder(store.spec), budget)):
                message = f"'{store.model_name}' no longer gives the space in which {store.name} was built."
                raise Conflict(message, "put the old embedder back, or give --out a new folder")
            self._same_space.add(store.name)

    def _space(self, store: Store) -> Space:
        with self._runtime.ledger.read() as tx:
            return Space(**views.built_generation(tx, store).recipe["space"])

    def _store(self, memory: str) -> Store:
        with self._runtime.ledger.read() as tx:
            return stores.find(self._runtime, tx, _CALLER.tenant, self._called(memory))


def mixed(old: list[Entry], new: list[Entry]) -> list[Entry]:
    """One history's index, had the embedder been changed halfway through it with no rebuild."""
    middle = old[len(old) // 2].latest.seq
    return [entry for entry in old if entry.latest.seq < middle] + [each for each in new if each.latest.seq >= middle]


def _found_by_vectors(store: Store, asked: list[Probe], arranged: list[Entry], budget: Budget) -> int:
    vectors = search.embed_queries(catalogue.embedder(store.spec), [probe.question for probe in asked], budget)
    ranker = search.ranker_of(store, arranged)
    return sum(
        any(probe.answer in hit.text for hit, _ in search.best(ranker, "", vector, "dense", measures.TOP))
        for probe, vector in zip(asked, vectors, strict=True)
    )


def subject_of(history: Generated) -> str:
    return str(history.events[0]["subject"])


def _as_item(event: dict[str, str]) -> results.Item:
    return results.Item(event["text"], "quoted", False, [], None, event["role"], event["time"], "current", None, None)
