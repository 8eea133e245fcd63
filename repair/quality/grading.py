"""Grade a build on a sample of its subjects, reading it as a reader would."""

from dataclasses import dataclass, field
from functools import partial

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import OpenedSegment
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.engine.building import Build
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.quality import gates, generated_probes, index_checks, measures, stored_probes
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.quality.samples import Sample
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.views import LeftOut
from sourcekeep.repair.stores import entries, evidence, masking
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

_GENERATED_PROBES = 32


@dataclass
class Grade:
    """How a build did."""

    gates: list[Gate] = field(default_factory=list)
    did_not_fit: LeftOut = field(default_factory=LeftOut)  # under the size cap, among the sampled subjects


@dataclass(frozen=True)
class _Material:
    """All that grading reads from the ledger, in one transaction."""

    segments: list[Segment]  # those of the sample that are still retained
    arranged: list[Entry]
    new_sources: list[OpenedSegment]
    users_probes: list[Probe]
    reader_is_denied: bool


def grade(build: Build, sample: Sample, *, always_probe: bool) -> Grade:
    """Run the store's gates on a build, within its budget.

    Without `always_probe`, probes are asked only if the store declares a gate on them.
    """
    store = build.store
    writer_gates = []
    if store.kind != "embeddings" and (store.options.pipeline or store.model_name != EXTRACTIVE):
        writer_gates.append(gates.writer_gate(build.counts.tally, build.counts.new_tally, is_whole=build.is_whole))
    if not all(gate.passed for gate in writer_gates):
        return Grade(writer_gates)

    probing = always_probe or declares_probe_gate(store)
    as_read = workers.run_one(lambda: _grade_as_read(build, sample, probing), build.budget)
    return Grade(writer_gates + as_read.gates, as_read.did_not_fit)


def declares_probe_gate(store: Store) -> bool:
    """Return whether the store has a gate that is measured by asking probes."""
    options = store.options
    return any([options.min_coverage, options.min_retrieval, options.min_answers, options.max_latency_ms])


def _grade_as_read(build: Build, sample: Sample, probing: bool) -> Grade:
    store = build.store
    if store.kind == "kg" and not probing:
        return Grade()  # A graph has neither a size cap nor an index to check.
    material = _read(build, sample, probing)
    fitting, did_not_fit = views.capped(store, material.arranged)

    measured = []
    if store.kind == "embeddings":
        measured += index_checks.index_gates(store, material.arranged, material.new_sources, sample.rng, build.budget)
    if probing:
        measured += _probe_gates(build, sample, material, fitting)
    return Grade(measured, did_not_fit)


def _read(build: Build, sample: Sample, probing: bool) -> _Material:
    store = build.store
    with store.runtime.ledger.read() as tx:
        retained = sample.still_retained(tx)
        arranged = _arrange(tx, build, sample, retained)

        new_sources = []
        if probing or store.kind == "embeddings":
            # Only what this build read goes to a model again.
            newly_built = [segment for segment in retained if segment.id in build.effort]
            to_open = [(segment, sample.results[segment.id].covers) for segment in newly_built]
            new_sources = list(masking.open_source(tx, store, to_open))

        users_probes = []
        if probing:
            # The answer to a probe of any other subject may lie in a history that was not built.
            users_probes = stored_probes.of_store(tx, store, sample.of_whole_subjects(retained))

        classes = {segment.retention for segment in retained}
        denied_classes = evidence.denied_classes(tx, classes, filter(None, [store.reader]))
    return _Material(retained, arranged, new_sources, users_probes, reader_is_denied=bool(denied_classes))


def _arrange(tx: Transaction, build: Build, sample: Sample, retained: list[Segment]) -> list[Entry]:
    labels = events.labels(tx, retained)
    labelled = []
    for segment in retained:
        if segment.id in labels:
            parts = sample.results[segment.id].parts_in_order()
            labelled.append((segment, labels[segment.id], parts))
    return views.arrange(build.store, list(entries.from_parts(tx, labelled, {}, build.item_space)))


def _probe_gates(build: Build, sample: Sample, material: _Material, fitting: list[Entry]) -> list[Gate]:
    store = build.store
    probes = material.users_probes + generated_probes.generate(material.new_sources, _GENERATED_PROBES, sample.rng)
    if not probes and (build.counts.reused_parts or not build.is_whole):
        return []  # A repair that adds only small talk has nothing to ask about, which is no failure.

    ranking = measures.rank(store, probes, material.arranged, build.budget)
    measured = measures.search_gates(store, probes, ranking, fitting)
    if store.reader:
        right_or_wrong = []
        if not material.reader_is_denied:
            may_show = partial(_may_still_show, store, sample, material.segments)
            right_or_wrong = measures.ask_reader(store, store.reader, probes, ranking, build.budget, may_show)
        right = right_or_wrong.count(True)
        measured.append(gates.at_least("answers", right, len(right_or_wrong), store.options.min_answers))
    return measured


def _may_still_show(store: Store, sample: Sample, as_read: list[Segment], subject: str) -> bool:
    """Keep text that was read before an erasure, its deadline or a change of class from going to a reader after."""
    ledger = store.runtime.ledger
    subject_hash = ledger.keys.subject(store.row.tenant, subject)
    earlier = {segment.id: segment for segment in as_read if segment.subject == subject_hash}
    with ledger.read() as tx:
        return all(
            segment.still_retains(earlier[segment.id], sample.results[segment.id].covers, tx.now)
            for segment in segments.by_id(tx, earlier)
        )
