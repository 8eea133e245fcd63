"""Make a plan: take stock of both sides, seal the probes, and commit to it all in the log before any result."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from typing import Any

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Migration
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.migration import examining, inventory, records, summaries
from sourcekeep.repair.migration.inventory import Inventory
from sourcekeep.repair.migration.outcomes import SIDES
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations import registry
from sourcekeep.repair.quality import probes
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import generations, recipes, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import recoverability
from sourcekeep.results import Skipped

_GENERATED = 200
_FROM_SEGMENTS = 50


@dataclass(frozen=True)
class PlanRequest:
    store: str
    old_reader: str
    new_reader: str
    new_writer: str | None = None
    new_embedder: str | None = None
    probes: Sequence[tuple[str, Probe]] | None = None  # with their places; None takes the store's, or generates some
    thresholds: Thresholds = field(default_factory=Thresholds)


@dataclass(frozen=True)
class Planned(MigrationView):
    skipped: list[Skipped]


def plan(runtime: Runtime, permit: Permit, name: str, request: PlanRequest) -> Planned:
    registry.check_name(name, "migration")
    ledger = runtime.ledger
    with ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, request.store)
        options = _options(store, request)
        old, new = (registry.with_options(runtime, store.row, options[side]) for side in SIDES)
        _check_sides(tx, old, new, request.thresholds)
        old_space = views.built_generation(tx, store).recipe["space"]
    sides = {
        "old": inventory.describe(old, old_space and Space(**old_space)),
        "new": inventory.describe(new, inventory.measure_space(new, Budget(new.limits))),
    }
    with ledger.write() as tx:
        record = Record(_next_revision(tx, permit, name, store), stores.find(runtime, tx, permit.tenant, request.store))
        given = _generated(tx, store) if request.probes is None else request.probes
        skipped = probes.keep(tx, store, given, owner=record.row.id).skipped
        record.row.plan = body = _body(tx, record, request, options, sides)
        digest = sha256(canonical(body)).hexdigest()
        index, _ = tx.record(
            permit, "migration.plan", migration=record.row.id, store=store.row.id, plan=digest, probes=body["probes"]
        )
        record.save(tx, fingerprint=digest, log_index=index)
        return Planned(**vars(summaries.view(tx, records.revisions(tx, permit.tenant, name))), skipped=skipped)


def _options(store: Store, request: PlanRequest) -> dict[str, dict[str, str]]:
    old = {str(store.use): store.model_name, "reader": request.old_reader}
    given = {"writer": request.new_writer, "embedder": request.new_embedder}
    for use, model in given.items():
        if model and use != store.use:
            raise UsageError(f"A store of kind {store.kind} has no {use}.", f"pass --new-{store.use}, or leave it out")
    return {"old": old, "new": {str(store.use): given[store.use] or store.model_name, "reader": request.new_reader}}


def _check_sides(tx: Transaction, old: Store, new: Store, thresholds: Thresholds) -> None:
    if views.built_generation(tx, old).fingerprint != recipes.fingerprint(recipes.recipe(old)):
        raise Conflict(
            f"{old.name}'s recipe has changed since it was built, so there is no old side to compare with.",
            f"put its {old.use} back, or: {old.command('repair')}",
        )
    limited = {thresholds.max_usd, thresholds.max_answer_usd, old.runtime.limits.max_usd} != {None}
    for side in (old, new):
        examining.check_reader(tx, side, side.segments(tx))
        for spec, use in side.models() if limited else ():
            spec.require_price(use)


def _next_revision(tx: Transaction, permit: Permit, name: str, store: Store) -> Migration:
    earlier = records.rows(tx, Migration.tenant == permit.tenant, Migration.name == name)
    for row in earlier[-1:]:
        if (state := records.state(row, tx.now)) == "observing":
            raise Conflict(f"'{name}' was cut over, and is under observation.", "give the new plan another name")
        records.release(tx, row, "closed" if state in records.TESTING else state)
    return Migration(
        id=new_id("mg"), tenant=permit.tenant, name=name, revision=len(earlier) + 1, store=store.row.id,
        state="planned", plan={}, runs=[], work={}, created=tx.now,
    )  # fmt: skip


def _generated(tx: Transaction, store: Store) -> list[tuple[str, Probe]]:
    """The store's own probes or, if it has none, a few sentences of each of many segments with one value blanked."""
    found = list(probes.of_store(tx, store, store.segments(tx)))
    if not found:
        surveyed, chance = adoptions.survey(tx, store, None), random.Random(0)
        wanted = list(generations.wanted(surveyed).items())
        chance.shuffle(wanted)
        each = -(-_GENERATED // max(1, min(_FROM_SEGMENTS, len(wanted))))
        for opened in events.open_segments(tx, ((surveyed.segments[at], mask) for at, mask in wanted)):
            if len(found := found + probes.generate([opened], each, chance)) >= _GENERATED:
                break
    return [("a probe of the store", probe) for probe in found]


def _body(
    tx: Transaction, record: Record, request: PlanRequest, options: dict[str, Any], sides: dict[str, Inventory]
) -> dict[str, Any]:
    store, sealed = record.store, record.probes(tx)
    found = adoptions.survey(tx, store, store.spec_if_known)
    verdict = recoverability.judge(tx, store, generations.active(tx, store), found, tx.now)
    histories = set(map(examining.history_of, examining.with_sources(tx, store, list(sealed.values()))))
    return {
        "options": options,
        "sides": sides,
        "thresholds": request.thresholds.model_dump(),
        "evidence": {**asdict(verdict.evidence), "status": verdict.status},
        "probes": {"count": len(sealed), "histories": len(histories), "commitment": records.commitment(sealed)},
    }
