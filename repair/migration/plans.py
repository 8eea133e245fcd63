"""Make a plan: take stock of both sides, seal the probes, and commit to it all in the log before any result."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Migration
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import adopted_side, closing, examining, inventory, records, summaries
from sourcekeep.repair.migration.inventory import Inventory
from sourcekeep.repair.migration.outcomes import SideName
from sourcekeep.repair.migration.plan_probes import PlanProbes
from sourcekeep.repair.migration.probe_sources import ProbeSources, history_of
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.stored import Plan, PlannedEvidence, PlannedProbes, SideOptions
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations import registry, store_options
from sourcekeep.repair.quality import generated_probes, stored_probes
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import evidence, item_spaces, masking, recipes, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import recoverability
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.results import Skipped

_PROBES_TO_GENERATE = 200
_SEGMENTS_TO_SPREAD_OVER = 50


@dataclass(frozen=True)
class PlanRequest:
    """A change of models to be tested. A model or pipeline that is not given stays the store's own.

    A change of embedder alone, with no reader given, is judged on retrieval.
    """

    store: str
    old_reader: str | None = None
    new_reader: str | None = None  # by default, the old one
    new_writer: str | None = None
    new_embedder: str | None = None
    new_pipeline: str | None = None
    # Each comes after its place in its file. None takes the store's own probes, or generates some.
    probes: Sequence[tuple[str, Probe]] | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)


@dataclass(frozen=True)
class Planned(MigrationView):
    """A migration that was just planned, with the probes that could not be used."""

    skipped: list[Skipped]


def plan(runtime: Runtime, permit: Permit, name: str, request: PlanRequest) -> Planned:
    """Record a plan under this name. If the name is in use, the plan is its next revision and closes the last."""
    registry.check_name(name, "migration")
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, request.store)
        options = _side_options(store, request)
        old = store_options.with_options(runtime, store.row, options["old"])
        new = store_options.with_options(runtime, store.row, options["new"])
        _check_sides(tx, old, new, request.thresholds, with_readers="reader" in options["new"])
        is_adopted = adopted_side.is_in_use(store)
        old_space = None if is_adopted else _built_space(tx, store, options["old"])

    # Measuring calls the embedder, so no transaction may be open.
    new_space = _measure_space(new, options["new"])
    if is_adopted:
        old_space = _measure_space(old, options["old"])
    sides: dict[SideName, Inventory] = {
        "old": inventory.describe(old, old_space, as_adopted=is_adopted),
        "new": inventory.describe(new, new_space),
    }

    with runtime.ledger.write() as tx:
        row = _next_revision(tx, permit, name, store)
        record = Record(row, stores.find(runtime, tx, permit.tenant, request.store))
        wanted_probes = request.probes
        if wanted_probes is None:
            wanted_probes = _default_probes(tx, store)
        sealed = stored_probes.keep(tx, store, wanted_probes, owner=row.id)
        probes = PlanProbes(tx, record)
        declared = Plan(
            options=options,
            sides=sides,
            thresholds=request.thresholds.model_dump(),
            evidence=_describe_evidence(tx, record.store),
            probes=_describe_probes(tx, record.store, probes),
            tags=_count_tags(probes),
        )
        if is_adopted:
            declared["old_is_adopted"] = True
        _commit(tx, permit, record, declared, probes.homes())
        view = summaries.view(tx, records.revisions(tx, permit.tenant, name))

    skipped = list(sealed.skipped)
    if unfounded := sealed.added - view.probes["count"]:
        reason = "no usable event holds the answer, which may have gone with the subject's other events; give sources"
        skipped.append(Skipped("the probes", reason, events=unfounded))
    return Planned(**vars(view), skipped=skipped)


def _side_options(store: Store, request: PlanRequest) -> dict[SideName, SideOptions]:
    """Return the store options that make each side."""
    old, new = _maker_options(store, request)
    if request.new_embedder and store.kind != "embeddings":
        if adopted_side.is_in_use(store):
            raise UsageError("An adopted store's own notes or facts have no vectors of ours, so it has no embedder.")
        old["embedder"] = store.options.embedder or store_options.NO_EMBEDDER
        new["embedder"] = request.new_embedder

    others = (request.old_reader, request.new_reader, request.new_writer, request.new_pipeline)
    if request.new_embedder and not any(others):
        return {"old": old, "new": new}

    old_reader = request.old_reader or store.options.reader
    if not old_reader:
        message = f"{store.name} has no reader of its own, and only a change of embedder alone is judged without one."
        raise UsageError(message, "pass --old-reader MODEL")
    return {"old": old | {"reader": old_reader}, "new": new | {"reader": request.new_reader or old_reader}}


def _maker_options(store: Store, request: PlanRequest) -> tuple[SideOptions, SideOptions]:
    """Return the option that names what builds the old store, and the one for the new."""
    if request.new_writer and store.use != "writer":
        raise UsageError(
            f"A store of kind {store.kind} has no writer to migrate.", "pass --new-embedder, or leave it out"
        )
    if request.new_writer and request.new_pipeline:
        raise UsageError("A pipeline takes the writer's place, so give only one of them.")

    old_maker: SideOptions = {store.use: store.model_name}
    if store.options.pipeline:
        old_maker = {"pipeline": store.options.pipeline}

    new_model = request.new_embedder if store.use == "embedder" else request.new_writer
    if new_model:
        return old_maker, {store.use: new_model}
    if request.new_pipeline:
        return old_maker, {"pipeline": request.new_pipeline}
    return old_maker, dict(old_maker)


def _measure_space(side: Store, options: Mapping[str, str]) -> Space | None:
    budget = Watch().budget(side, side.limits)
    try:
        return inventory.measure_space(side, options, budget)
    finally:
        budget.close()


def _check_sides(tx: Transaction, old: Store, new: Store, thresholds: Thresholds, *, with_readers: bool) -> None:
    """Refuse a plan that could never be run."""
    if not adopted_side.is_in_use(old) and _has_another_recipe(tx, old):
        raise Conflict(
            f"{old.name}'s recipe has changed since it was built, so there is no old side to compare with.",
            f"put its {old.use} back, or: {old.command('repair')}",
        )
    cost_limits = (thresholds.max_usd, thresholds.max_answer_usd, old.runtime.limits.max_usd, old.runtime.caps.usd)
    needs_prices = any(limit is not None for limit in cost_limits)
    for side in (old, new):
        if with_readers:
            examining.check_reader(tx, side, side.segments(tx))
        if needs_prices:
            for spec, use in side.models():
                spec.require_price(use)


def _has_another_recipe(tx: Transaction, store: Store) -> bool:
    return views.built_generation(tx, store).fingerprint != recipes.recipe_fingerprint(store)


def _built_space(tx: Transaction, store: Store, options: Mapping[str, str]) -> Space | None:
    """Return the space of the active generation's vectors, or None if the plan does not concern any."""
    if "embedder" not in options or store.embedder is None:
        return None
    generation = views.built_generation(tx, store)
    if store.kind == "embeddings":
        return Space(**generation.recipe["space"])

    item_space = item_spaces.of(generation)
    if item_space is None or item_space.embedder != store.options.embedder:
        message = f"{store.name} has no vectors by its embedder yet, so there is no old side to compare with."
        raise Conflict(message, store.command("repair"))
    return item_space.space


def _next_revision(tx: Transaction, permit: Permit, name: str, store: Store) -> Migration:
    """Close the migration's last revision, if it has one, and return an unsaved row for the next."""
    earlier = records.rows(tx, Migration.tenant == permit.tenant, Migration.name == name)
    if earlier:
        last = earlier[-1]
        if records.state(last, tx.now) == "observing":
            raise Conflict(f"'{name}' was cut over, and is under observation.", "give the new plan another name")
        closing.release(tx, last, closing.state_after_closing(last))
    return Migration(
        id=new_id("mg"),
        tenant=permit.tenant,
        name=name,
        revision=len(earlier) + 1,
        store=store.row.id,
        state="planned",
        plan={},
        runs=[],
        work={},
        created=tx.now,
    )


def _default_probes(tx: Transaction, store: Store) -> list[tuple[str, Probe]]:
    """Return the store's own probes or, if it has none, generated ones."""
    chosen = list(stored_probes.of_store(tx, store, store.segments(tx)))
    if not chosen:
        chosen = _generate_probes(tx, store)
    return [("a probe of the store", probe) for probe in chosen]


def _generate_probes(tx: Transaction, store: Store) -> list[Probe]:
    """Take a few sentences from each of many segments, and blank one value in each."""
    survey = store_evidence.survey_store(tx, store, models=())
    usable = [(survey.segments[segment_id], mask) for segment_id, mask in evidence.events_to_build(survey).items()]
    rng = random.Random(0)
    rng.shuffle(usable)
    segment_count = max(1, min(_SEGMENTS_TO_SPREAD_OVER, len(usable)))
    per_segment = math.ceil(_PROBES_TO_GENERATE / segment_count)

    generated: list[Probe] = []
    for opened in masking.open_source(tx, store, usable):
        generated += generated_probes.generate([opened], per_segment, rng)
        if len(generated) >= _PROBES_TO_GENERATE:
            break
    return generated


def _describe_evidence(tx: Transaction, store: Store) -> PlannedEvidence:
    verdict = recoverability.judge(StoreTotals.of_active(tx, store))
    return PlannedEvidence(
        required=verdict.evidence.required,
        retained=verdict.evidence.retained,
        status=verdict.status,
    )


def _describe_probes(tx: Transaction, store: Store, probes: PlanProbes) -> PlannedProbes:
    sealed = list(probes.remaining().values())
    sources = ProbeSources(tx, store, sealed)
    histories = {history_of(sources.with_sources(probe)) for probe in sealed}
    return PlannedProbes(count=len(sealed), histories=len(histories), commitment=probes.commitment())


def _count_tags(probes: PlanProbes) -> dict[str, int]:
    counts = Counter(tag for probe in probes.remaining().values() for tag in probe.tags)
    return dict(sorted(counts.items()))


def _commit(tx: Transaction, permit: Permit, record: Record, declared: Plan, probe_homes: set[int]) -> None:
    """Put the plan's hash in the log, and save the plan."""
    fingerprint = sha256(canonical(declared)).hexdigest()
    log_index, _ = tx.record(
        permit,
        "migration.plan",
        migration=record.row.id,
        store=record.store.row.id,
        plan=fingerprint,
        probes=declared["probes"],
    )
    record.row.plan = dict(declared)
    record.save(tx, fingerprint=fingerprint, log_index=log_index, probe_homes=sorted(probe_homes))
