"""Grade a build on a sample of its subjects, reading it as a reader would."""

from dataclasses import dataclass, field, replace
from functools import partial

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import OpenedSegment
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.engine.building import Build
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.quality import gates, generated_probes, index_checks, measures, stored_probes, tags, yields
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.probe import Probe, kind_of
from sourcekeep.repair.quality.samples import Sample
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.views import LeftOut
from sourcekeep.repair.stores import entries, evidence, masking
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

VALUE_PROBES = 64
WORD_PROBES = 128
GENERATED_FOR_A_READER = 32  # Each takes a call to a model.


@dataclass
class Grade:
    """How a build did."""

    gates: list[Gate] = field(default_factory=list)
    did_not_fit: LeftOut = field(default_factory=LeftOut)  # under the size cap, among the sampled subjects
    would_fail_drill: bool = False  # for its size cap, which by default stops no repair


@dataclass(frozen=True)
class _Material:
    """All that grading reads from the ledger, in one transaction."""

    segments: list[Segment]  # those of the sample that are still retained
    arranged: list[Entry]
    new_sources: list[OpenedSegment]
    users_probes: list[Probe]
    reader_is_denied: bool


def grade(build: Build, sample: Sample, *, is_drill: bool) -> Grade:
    """Run the store's gates on a build, within its budget.

    A repair searches for probes only if the store declares a gate on them.
    """
    store = build.store
    first_gates = []
    if store.kind != "embeddings" and (store.options.pipeline or store.model_name != EXTRACTIVE):
        first_gates.append(gates.writer_gate(build.counts.tally, build.counts.new_tally, is_whole=build.is_whole))
    if all(gate.passed for gate in first_gates):
        first_gates += workers.run_one(lambda: yields.yield_gates(build, sample), build.budget)
    if not all(gate.passed for gate in first_gates):
        return Grade(first_gates)

    as_read = workers.run_one(lambda: _grade_as_read(build, sample, is_drill), build.budget)
    return replace(as_read, gates=first_gates + as_read.gates)


def declares_probe_gate(store: Store) -> bool:
    """Return whether the store has a gate that is measured by asking probes."""
    options = store.options
    return any([options.min_coverage, options.min_retrieval, options.min_answers, options.max_latency_ms])


def _grade_as_read(build: Build, sample: Sample, is_drill: bool) -> Grade:
    store = build.store
    searching = is_drill or declares_probe_gate(store)
    probing = searching or "coverage" in store.default_gates
    if store.kind == "kg" and not probing:
        return Grade()  # A graph has neither a size cap nor an index to check.
    material = _read(build, sample, probing=probing, searching=searching)
    fitting, did_not_fit = views.capped(store, material.arranged)

    result = Grade(did_not_fit=did_not_fit)
    if store.kind == "embeddings":
        result.gates += index_checks.index_gates(
            store, material.arranged, material.new_sources, sample.rng, build.budget
        )
    if not probing:
        return result

    probes = [*material.users_probes, *_generate_probes(material, sample)]
    if not probes and (build.counts.reused_parts or not build.is_whole):
        return result  # A repair that adds only small talk has nothing to ask about, which is no failure.

    # The size cap is applied on reading, so to stop a repair for it would help nobody. Only a drill fails for it,
    # and only if the user chose it: any subject may outgrow the default one.
    coverage = _coverage_gate(store, probes, fitting, evidence_among=material.arranged)
    if store.options.max_bytes:
        under_cap = _coverage_gate(store, probes, fitting, evidence_among=fitting)
        result.would_fail_drill = not under_cap.passed
        if is_drill:
            coverage = under_cap
    result.gates.append(coverage)
    if searching:
        result.gates += _search_gates(build, sample, material, probes)
    return result


def _read(build: Build, sample: Sample, *, probing: bool, searching: bool) -> _Material:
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
        if searching:
            # The answer to a probe of any other subject may lie in a history that was not built.
            stored = stored_probes.of_store(tx, store, sample.of_whole_subjects(retained))
            users_probes = [tags.with_ids(store, probe) for probe in stored]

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


def _generate_probes(material: _Material, sample: Sample) -> list[Probe]:
    for_values = generated_probes.generate(material.new_sources, VALUE_PROBES, sample.rng, "values")
    for_words = generated_probes.generate(material.new_sources, WORD_PROBES, sample.rng, "words")
    return [*for_values, *for_words]


def _coverage_gate(store: Store, probes: list[Probe], fitting: list[Entry], *, evidence_among: list[Entry]) -> Gate:
    """Measure the coverage of the entries that fit the size cap.

    The default gate fails only if values are lacking in `evidence_among`. Other probes are no clear evidence: a writer
    may choose other words, and no event may spell out the answer to a user's question.
    """
    marks = measures.mark(probes, measures.citing(probes, fitting))
    gate = gates.probe_gate("coverage", marks, store.options.min_coverage)
    threshold = store.default_gates.get("coverage")
    if not threshold:
        return gate

    for_values = [probe for probe in probes if kind_of(probe) == "values"]
    held = measures.mark(for_values, measures.citing(for_values, evidence_among))
    return gates.by_default(gate, threshold, hits=sum(mark.right for mark in held), total=len(held))


def _search_gates(build: Build, sample: Sample, material: _Material, probes: list[Probe]) -> list[Gate]:
    """Search for the probes, and have the store's reader answer some. The user's own must come first."""
    store = build.store
    ranking = measures.rank(store, probes, material.arranged, build.budget)
    measured = measures.search_gates(store, probes, ranking)
    if store.reader:
        marks = []
        if not material.reader_is_denied:
            may_show = partial(_may_still_show, store, sample, material.segments)
            marks = measures.ask_reader(store, store.reader, _for_a_reader(probes), ranking, build.budget, may_show)
        measured.append(gates.probe_gate("answers", marks, store.options.min_answers))
    return measured


def _for_a_reader(probes: list[Probe]) -> list[Probe]:
    """Return the first probes: the user's own, and some for values. Many words could fill any other blank."""
    own = [probe for probe in probes if kind_of(probe) == "own"]
    for_values = [probe for probe in probes if kind_of(probe) == "values"]
    return own + for_values[:GENERATED_FOR_A_READER]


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
