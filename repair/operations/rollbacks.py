"""Go back to a store's previous generation, and say beforehand what that loses."""

from dataclasses import dataclass

from sourcekeep import results
from sourcekeep.errors import Conflict
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.operations import descriptions, registry, store_options
from sourcekeep.repair.stores import evidence, generations, live_items, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import loss_acceptance


@dataclass(frozen=True)
class Rollback:
    """What going back to an earlier generation changes."""

    generation: int  # the one that it goes back to
    writer: str
    items_before: int
    items_after: int
    events_not_reflected: int  # more than before, until the next repair
    orphans_hidden: int  # which the next repair carries forward again
    losses_unaccepted: dict[str, int]  # by reason; they make the verdict unavailable until the next repair

    def consequences(self) -> list[str]:
        """Return the changes in sentences, for whoever decides."""
        lines = [f"Readers get {self.items_after:,} items in place of {self.items_before:,}."]
        if self.events_not_reflected:
            lines.append(f"What was learnt from {self.events_not_reflected:,} events is gone until the next repair.")
        if self.orphans_hidden:
            lines.append(f"{self.orphans_hidden:,} items without a source are hidden until the next repair.")
        if self.losses_unaccepted:
            losses = ", ".join(f"{count:,} {reason}" for reason, count in self.losses_unaccepted.items())
            lines.append(f"It has not accepted the later losses ({losses}), so its verdict is unavailable.")
        return lines


@dataclass(frozen=True)
class RolledBack(results.Store):
    """A store after a rollback or, in a dry run, before it."""

    rollback: Rollback
    dry_run: bool


def preview(runtime: Runtime, permit: Permit, name: str) -> Rollback | None:
    """Return what a rollback would change, or None if there is no generation to go back to."""
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        earlier = _previous(tx, store)
        if earlier is None:
            return None
        return _effect(tx, store, earlier)


def roll_back(
    runtime: Runtime, permit: Permit, name: str, expected: int | None = None, *, dry_run: bool = False
) -> RolledBack:
    """Activate the previous generation. With `expected`, refuse unless that is its number.

    Nothing that is gone comes back: what was erased since has no key in it, and dropped orphans have left it.
    """
    ledger = runtime.ledger
    with ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    transaction = ledger.read if dry_run else ledger.write
    with one_at_a_time(store, "repair"), transaction() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)  # A repair may have ended before the lock was taken.
        registry.refuse_under_observation(tx, store.row)
        earlier = _previous(tx, store)
        if earlier is None:
            raise Conflict(f"{name} has no earlier generation to go back to.", store.command("repair", "--full"))
        if expected not in (None, earlier.number):
            raise Conflict("Another generation is active now, so nothing was rolled back.", store.command("store show"))

        effect = _effect(tx, store, earlier)
        if not dry_run:
            store = _switch(tx, store, earlier)
            tx.record(permit, "store.rollback", store=store.row.id, generation=earlier.number)
        description = descriptions.describe(tx, store)
        return RolledBack(**vars(description), rollback=effect, dry_run=dry_run)


def _previous(tx: Transaction, store: Store) -> Generation | None:
    """Return the generation that a rollback would go back to."""
    active = generations.active(tx, store)
    if active is None:
        return None
    return generations.previous(tx, store, active)


def _switch(tx: Transaction, store: Store, earlier: Generation) -> Store:
    generations.reject_active(tx, store)
    store.row.active = earlier.id
    guarded.save(tx, store.row)

    # The model goes back too, or the next refresh would undo the rollback.
    name = earlier.recipe["name"]
    option: str = store.use
    in_settings = name in store.runtime.models
    if "pipeline" in earlier.recipe:
        option = "pipeline"
        in_settings = name in store.runtime.pipelines

    if not in_settings:
        return store
    return store_options.apply_options(store.runtime, tx, store.row, {option: name})


def _effect(tx: Transaction, store: Store, earlier: Generation) -> Rollback:
    active = generations.active(tx, store)
    surveyed = store_evidence.survey_store(tx, store, store.known_makers)
    before = live_items.count_items(tx, active, surveyed, tx.now)
    after = live_items.count_items(tx, earlier, surveyed, tx.now)
    missing_now = loss_acceptance.sort_losses(tx, store, active, surveyed).missing
    missing_then = loss_acceptance.sort_losses(tx, store, earlier, surveyed).missing
    accepted_since = evidence.count_by_reason(evidence.subtract_losses(missing_then, missing_now))
    rolling = loss_acceptance.accepted_as_they_happen(store)
    return Rollback(
        generation=earlier.number or 0,
        writer=earlier.recipe["name"],
        items_before=before.items,
        items_after=after.items,
        events_not_reflected=max(0, after.stale - before.stale),
        orphans_hidden=max(0, before.orphans - after.orphans),
        losses_unaccepted={reason: count for reason, count in accepted_since.items() if reason not in rolling},
    )
