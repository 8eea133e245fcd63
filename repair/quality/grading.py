"""Grade a build on a sample of its subjects, reading it as a reader would."""

import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.engine.building import Build, Built
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.quality import gates, measures, probes
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.views import LeftOut
from sourcekeep.repair.stores import entries, evidence, generations
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store

_SEGMENTS = 200  # subjects are added to the sample until it has this many
_GENERATED = 32


@dataclass
class Grade:
    gates: list[Gate] = field(default_factory=list)
    did_not_fit: LeftOut = field(default_factory=LeftOut)  # among the sampled subjects


class Sample:
    """Keeps, in memory, what a build yields for some of its subjects."""

    def __init__(self, store: Store, found: Evidence, wanted: dict[int, int], first: set[bytes]):
        """The subjects in `first` are taken before others, which are taken at random."""
        self._store, self._chance = store, random.Random(len(wanted))
        sizes = Counter(found.segments[each].subject for each in wanted)
        self._subjects: set[bytes] = set()
        for subject in sorted(self._chance.sample(list(sizes), len(sizes)), key=lambda subject: subject not in first):
            if sum(sizes[each] for each in self._subjects) >= _SEGMENTS:
                break
            self._subjects.add(subject)
        self._segments = {each: s for each, s in found.segments.items() if s.subject in self._subjects}
        self._wanted = generations.wanted(found).keys() & self._segments.keys()
        self._kept: dict[int, Built] = {}

    def takes(self, segment_id: int) -> bool:
        return segment_id in self._segments

    def keep(self, ready: list[Built]) -> None:
        self._kept |= {
            built.segment.id: built for built in ready if built.complete and built.segment.subject in self._subjects
        }

    def grade(self, build: Build, *, thorough: bool) -> Grade:
        """Without `thorough`, probes are run only if a gate is declared on them."""
        options, result = self._store.options, Grade()
        if self._store.model_name != EXTRACTIVE and self._store.kind != "embeddings":
            result.gates.append(gates.writer_gate(build.tally, build.fresh))
        if all(gate.passed for gate in result.gates):
            declared = options.min_coverage or options.min_retrieval or options.min_answers or options.max_latency_ms
            workers.run_one(lambda: self._read(build, result, thorough or bool(declared)), build.budget)
        return result

    def _read(self, build: Build, result: Grade, probing: bool) -> None:
        store, indexed = self._store, self._store.kind == "embeddings"
        if store.kind == "kg" and not probing:
            return
        with store.runtime.ledger.read() as tx:
            current = [s for s in segments.by_id(tx, self._kept) if s.retains(self._kept[s.id].covers, tx.now)]
            arranged = self._entries(tx, current)
            # Only what this build read goes to a model again.
            read_now = [(s, self._kept[s.id].covers) for s in current if s.id in build.effort]
            fresh = list(events.open_segments(tx, read_now)) if probing or indexed else []
            own = self._own_probes(tx, current) if probing else []
            refused = evidence.denied_classes(tx, {segment.retention for segment in current}, store.reader)
        kept, result.did_not_fit = views.capped(store, arranged)
        if indexed:
            result.gates += measures.index_gates(store, arranged, fresh, self._chance, build.budget)
        asked = own + probes.generate(fresh, _GENERATED, self._chance) if probing else []
        if probing and (asked or not build.reused):
            reader = None if refused else store.reader
            held = partial(self._still_held, current)
            result.gates += measures.probe_gates(store, asked, arranged, kept, reader, build.budget, held)

    def _still_held(self, shown: list[Segment], subject: str) -> bool:
        """Text that was read before an erasure, its deadline or a change of class goes to no reader after it."""
        ledger = self._store.runtime.ledger
        hashed = ledger.keys.subject(self._store.row.tenant, subject)
        read = {segment.id: segment for segment in shown if segment.subject == hashed}
        with ledger.read() as tx:
            return all(s.still_as(read[s.id], self._kept[s.id].covers, tx.now) for s in segments.by_id(tx, read))

    def _entries(self, tx: Transaction, current: list[Segment]) -> list[Entry]:
        labels = events.labels(tx, current)
        built = [(s, labels[s.id], self._kept[s.id].in_order()) for s in current if s.id in labels]
        return views.arrange(self._store, list(entries.from_parts(tx, built, {})))

    def _own_probes(self, tx: Transaction, current: list[Segment]) -> list[Probe]:
        """Those of the subjects that were built in full: another's answer may lie in a history that was not."""
        unbuilt = self._wanted - {segment.id for segment in current}
        whole = {segment.subject for segment in current} - {self._segments[each].subject for each in unbuilt}
        return list(probes.of_store(tx, self._store, [s for s in self._segments.values() if s.subject in whole]))
