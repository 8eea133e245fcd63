"""The gate on how much a build yields. It needs no probes, and is listed only where it has something to say.

1. Whatever its gates, a build fails if it yields nothing from source in which the same recipe found something before,
   or in which the rules alone find something now.
2. A graph's schema decides what it should hold, so that probes cannot. By default it fails if it has lost most of the
   facts that the same recipe found before, or has none at all though its users state many things.

One subject may well have nothing to remember. A build of only a part of the store therefore takes more evidence.
"""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.events import Event, OpenedSegment
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.kg_rules import Rules
from sourcekeep.repair.builders.kg_schema import default_schema
from sourcekeep.repair.builders.notes import ExtractiveNotes
from sourcekeep.repair.engine.building import Build
from sourcekeep.repair.quality import gates
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.quality.samples import Sample
from sourcekeep.repair.stores import generations, masking, recipes
from sourcekeep.repair.stores.stores import Store

_FINDINGS_IN_A_PART = 10  # what a build of a part of the store must have missed
_FINDINGS_FOR_A_GRAPH = 50  # what an empty graph must have missed, since most statements may lie outside its schema
_REMARKS_IN_A_FINDING = 10  # One sentence without a value may be small talk.
_FACT_WEIGHT = 1  # A note that weighs more has a value.


def yield_gates(build: Build, sample: Sample) -> list[Gate]:
    """Check what a build has made of the sampled segments that it has read."""
    store = build.store
    threshold = store.default_gates.get("yield")
    is_empty = not build.counts.tally["items"]
    if store.kind == "embeddings" or not (is_empty or threshold):  # An index has checks of its own.
        return []

    with store.runtime.ledger.read() as tx:
        newly_built = [segment for segment in sample.still_retained(tx) if segment.id in build.effort]
        earlier = _earlier_items(tx, store, sample, newly_built)
        sources = []
        if is_empty:
            to_open = [(segment, sample.results[segment.id].covers) for segment in newly_built]
            sources = list(masking.open_source(tx, store, to_open))

    before = sum(earlier.values())
    if is_empty:
        failure = _failure_if_missed(build, sample, before, sources)
        if failure:
            return [failure]
    if not threshold:
        return []
    now = sum(len(part.items) for segment_id in earlier for part in sample.results[segment_id].parts.values())
    gate = gates.at_least("yield", min(now, before), before, threshold=None)
    return [gates.by_default(gate, threshold, hits=now, total=before)]


def _earlier_items(tx: Transaction, store: Store, sample: Sample, built: list[Segment]) -> dict[int, int]:
    """Return, by segment id, how many items the same recipe made before of events that were all read again."""
    active = generations.active(tx, store)
    if active is None or active.fingerprint != recipes.recipe_fingerprint(store):
        return {}
    rows = Manifest(active).rows(tx, built)
    return {row.segment: row.items for row in rows if not row.covers & ~sample.results[row.segment].covers}


def _failure_if_missed(build: Build, sample: Sample, before: int, sources: list[OpenedSegment]) -> Gate | None:
    """Return a failed gate if a build that yielded nothing should have yielded something."""
    store = build.store
    failure = Gate("yield", value=0, threshold=1, passed=False)
    needed = 1 if build.is_whole else _FINDINGS_IN_A_PART
    if before >= needed:
        return failure

    findings = sum(_count_findings(source.events) for source in sources)
    if store.kind != "kg" or store.options.pipeline:
        return failure if findings >= needed else None

    # This graph's own rules were a part of the build, and have found nothing.
    threshold = store.default_gates.get("yield")
    if threshold and build.is_whole and sample.all_is_wanted and findings >= _FINDINGS_FOR_A_GRAPH:
        return Gate("yield", value=0, threshold=threshold, passed=False, default=True)
    return None


def _count_findings(segment_events: list[Event]) -> float:
    """Count what the rules alone find in what the users said: as facts or as notes, whichever is more."""
    said = [event for event in segment_events if event.role == "user"]
    quoting = ExtractiveNotes()
    notes = [note for unit in quoting.units(said) for note in quoting.build(unit).items if not note.text.endswith("?")]
    with_values = sum(note.weight > _FACT_WEIGHT for note in notes)
    remarks = len(notes) - with_values
    facts = Rules(default_schema()).facts(said)
    return max(len(facts), with_values + remarks / _REMARKS_IN_A_FINDING)
