"""Make each memory that a reader is tried on, and open its entries.

Stores are built by ordinary repairs. The mixed index and the rewritten notes are lists in this process: they never
become a generation, so nothing else can search them.
"""

import io
from collections.abc import Sequence
from dataclasses import replace

import orjson

from sourcekeep.errors import Stopped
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
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.models.specs import Use
from sourcekeep.repair.operations import registry, repairs
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import entries, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits

_CALLER = Caller(owner("default"), "default")
_KIND_BY_FORMAT: dict[str, Kind] = {"notes": "notes", "kg": "kg", "index": "embeddings"}
_USE_BY_FORMAT: dict[str, Use] = {"notes": "writer", "kg": "writer", "index": "embedder"}
_INGREDIENTS = {MIXED: ["index-old", "index-new"], REWRITTEN: ["notes-old"]}
# A build that stops with such a code shows what the model cannot do. Another run would fare no better.
_CODES_OF_UNFIT_MODELS = ("gate_", "context_too_small")


class Memories:
    """The memories of one benchmark, by name. The runtime's ledger must be the benchmark's own."""

    def __init__(self, runtime: Runtime, design: Design, histories: Sequence[Generated], work: Work, meter: Meter):
        self._runtime = runtime
        self._design = design
        self._histories = histories
        self._work = work
        self._meter = meter

    def make(self, memory: str) -> bool:
        """Make a memory, unless an earlier run has, and return whether it can be used.

        That it cannot be had with these models is a result too, and is saved with its reason.
        """
        key = self._outcome_key(memory)
        if memory not in (NONE, RAW) and key not in self._work.done:
            try:
                problem = self._make(self.shared_name(memory))
            except Stopped as error:
                if not error.code.startswith(_CODES_OF_UNFIT_MODELS):
                    raise
                problem = error.message
            self._work.keep({key: problem})
        return not self.why_unmade(memory)

    def why_unmade(self, memory: str) -> str | None:
        """Return why a memory could not be made, or None if it was made or has not been tried."""
        return self._work.done.get(self._outcome_key(memory))

    def shared_name(self, memory: str) -> str:
        """Return the name under which a memory is kept. Where both sides have one model, they share the old store."""
        memory_format, _, side = memory.partition("-")
        if side == "new":
            use = _USE_BY_FORMAT[memory_format]
            if self._design.model("old", use) == self._design.model("new", use):
                return f"{memory_format}-old"
        return memory

    def entries(self, memory: str, subject: str) -> list[Entry]:
        """Return one subject's entries in a memory that was made, arranged as a reader gets them."""
        if memory == MIXED:
            return _mix(old=self.entries("index-old", subject), new=self.entries("index-new", subject))
        if memory == REWRITTEN:
            new_notes = self._work.done[_rewritten_key(subject)]
            return rewriting.as_entries(self.entries("notes-old", subject), new_notes)
        store = self.store(memory)
        with self._runtime.ledger.read() as tx:
            generation = views.built_generation(tx, store)
            loaded = entries.load(tx, generation, views.subject_segments(tx, store, subject))
        return views.arrange(store, loaded.entries)

    def store(self, memory: str) -> Store:
        """Return the store of a memory that is one."""
        with self._runtime.ledger.read() as tx:
            return stores.find(self._runtime, tx, _CALLER.tenant, self.shared_name(memory))

    def space(self, index: Store) -> Space:
        """Return the space in which an index was built."""
        with self._runtime.ledger.read() as tx:
            return Space(**views.built_generation(tx, index).recipe["space"])

    def _outcome_key(self, memory: str) -> str:
        return f"unmade/{self.shared_name(memory)}"

    def _make(self, memory: str) -> str | None:
        """Make a memory, or return why it cannot be made."""
        for ingredient in _INGREDIENTS.get(memory, []):
            if not self.make(ingredient):
                return f"It needs {ingredient}, which could not be made."
        if memory == MIXED:
            return self._why_unmixable()
        if memory == REWRITTEN:
            self._rewrite_notes()
        else:
            self._ingest()
            self._add_store(memory)
            self._build_store(memory)
        return None

    def _why_unmixable(self) -> str | None:
        old = self.space(self.store("index-old")).dimensions
        new = self.space(self.store("index-new")).dimensions
        if old != new:
            return f"Vectors of {old} and of {new} dimensions cannot be mixed."
        return None

    def _rewrite_notes(self) -> None:
        spec = self._design.model("new")
        with self._meter.account(f"build {REWRITTEN}", priced=spec.priced("writer")) as account:
            rewriter = rewriting.Rewriter(spec, self._work, account)
            for history in self._histories:
                key = _rewritten_key(history.subject)
                if key not in self._work.done:
                    old_notes = self.entries("notes-old", history.subject)
                    account.keep({key: rewriter.rewrite(history.subject, old_notes)})

    def _ingest(self) -> None:
        """Record the histories that are not yet in the ledger."""
        for history in self._histories:
            key = f"recorded/{history.subject}"
            if key in self._work.done:
                continue
            self._meter.check_time()
            lines = io.BytesIO(b"\n".join(map(orjson.dumps, history.events)))
            Ingest(self._runtime.ledger, _CALLER).add(read_file(lines, "generated.jsonl", None))
            self._work.keep({key: True})

    def _add_store(self, name: str) -> None:
        """Add the store, unless an earlier run has."""
        with self._runtime.ledger.read() as tx:
            existing = [store.name for store in stores.list_stores(self._runtime, tx, _CALLER.tenant)]
        if name in existing:
            return
        memory_format, _, side = name.partition("-")
        use = _USE_BY_FORMAT[memory_format]
        spec = self._design.model(side, use)
        permit = gate.authorize(self._runtime.ledger, _CALLER, "stores.manage")
        runtime = replace(self._runtime, hybrid_search=False)  # Rewritten notes have no vectors, so none may have.
        registry.add(runtime, permit, name, _KIND_BY_FORMAT[memory_format], {use: spec.name})

    def _build_store(self, name: str) -> None:
        def repair(limits: Limits) -> RepairReport:
            permit = gate.authorize(self._runtime.ledger, _CALLER, "repair")
            runtime = replace(self._runtime, limits=limits)
            return repairs.repair(runtime, permit, name, RepairRequest())

        report = self._meter.repair(f"build {name}", repair)
        if report.reasons:
            reason = report.reasons[0]
            raise Stopped(reason.code, reason.message, reason.next_step)


def _mix(old: list[Entry], new: list[Entry]) -> list[Entry]:
    """Return one history's index as it would be, had the embedder been changed halfway through with no rebuild."""
    middle_seq = old[len(old) // 2].latest.seq
    first_half = [entry for entry in old if entry.latest.seq < middle_seq]
    second_half = [entry for entry in new if entry.latest.seq >= middle_seq]
    return first_half + second_half


def _rewritten_key(subject: str) -> str:
    return f"rewritten/{subject}"
