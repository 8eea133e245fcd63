"""Work out what it takes to make one store as the settings declare it, and do that.

A declaration is whole: an option that it leaves out has the value that `store add` would give it.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Memory, StoreRow
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoption_records, adoptions, copies
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.operations import declared_probes, registry, store_options
from sourcekeep.repair.operations.declared_probes import ProbeDifference
from sourcekeep.repair.operations.store_options import GivenOptions
from sourcekeep.repair.quality.stored_probes import GivenProbes
from sourcekeep.repair.stores import generations, runs, stores
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

StoreAction = Literal["add", "adopt", "change", "remove"]

_MODEL_OPTIONS = {"writer", "embedder", "pipeline", "reader"}


@dataclass(frozen=True)
class Declaration:
    """What the settings say of one store."""

    table: str  # the name of the table that says it
    tenant: str
    name: str
    remove: bool = False  # whether it is not to exist. Nothing below counts then.
    kind: Kind = "notes"
    options: GivenOptions = field(default_factory=dict)
    place: Location | None = None  # if something else builds it
    probes: GivenProbes | None = None  # None leaves them as they are


@dataclass(frozen=True)
class OptionChange:
    """One option as it is, and as it is declared. None stands for one that is not set."""

    name: str
    before: Any
    after: Any


@dataclass(frozen=True)
class StorePlan:
    """A store as it is and as it would be. Either is None where there is no such store."""

    declaration: Declaration
    before: Store | None
    after: Store | None
    options: list[OptionChange] = field(default_factory=list)
    probes: ProbeDifference = field(default_factory=ProbeDifference)
    items_destroyed: int = 0  # of a removed store in all its generations, or of a copy that is no longer kept

    @property
    def action(self) -> StoreAction | None:
        """What has to be done, or None if the store is as it is declared."""
        if self.after is None:
            return "remove" if self.before else None
        if self.before is None:
            return "adopt" if self.declaration.place else "add"
        if self.options or self.probes.changes_anything:
            return "change"
        return None


def plan(runtime: Runtime, tx: Transaction, declaration: Declaration) -> StorePlan:
    """Compare a store with its declaration, and change nothing. Raise if it cannot be made as it is declared."""
    row = stores.row_if_exists(tx, declaration.tenant, declaration.name)
    before = stores.from_row(runtime, row) if row else None
    if declaration.remove:
        return _plan_removal(tx, declaration, before)

    if before:
        _require_same_sort(tx, before, declaration)
    after = _as_declared(runtime, tx, declaration, before)

    probes = ProbeDifference()
    if declaration.probes is not None:
        probes = declared_probes.compare(tx, after, declaration.probes)
    if probes.changes_anything:
        after.row.probes = tx.version + 1  # No proof rests on the new ones.

    options = _changed_options(before, after)
    if before is None:
        return StorePlan(declaration, None, after, options, probes)

    if any(option.name in _MODEL_OPTIONS for option in options):
        registry.refuse_under_observation(tx, before.row)
    return StorePlan(declaration, before, after, options, probes, _copied_items_lost(tx, before, after))


def add(runtime: Runtime, tx: Transaction, permit: Permit, declaration: Declaration) -> None:
    """Add a store that we are to build."""
    registry.create(runtime, tx, permit, declaration.name, declaration.kind, declaration.options)


def adopt(
    runtime: Runtime,
    tx: Transaction,
    permit: Permit,
    declaration: Declaration,
    place: Location,
    items: list[OutsideItem],
) -> None:
    """Adopt a store, given what was read at its place."""
    store = registry.create(runtime, tx, permit, declaration.name, declaration.kind, declaration.options, place.kind)
    adoptions.begin(tx, store, place, items)


def change_options(tx: Transaction, permit: Permit, planned: StorePlan) -> None:
    """Give a store its declared options. The plan must have been made in this transaction."""
    assert planned.before and planned.after
    row = planned.before.row
    row.subject = planned.after.row.subject
    row.options = planned.after.row.options
    row.runs = planned.after.row.runs
    guarded.save(tx, row)

    changed = stores.from_row(planned.after.runtime, row)
    registry.record_change(tx, permit, changed, [option.name for option in planned.options])


def remove(tx: Transaction, permit: Permit, planned: StorePlan) -> None:
    """Remove a store. It is checked again, since deadlines that moved in this transaction may have made orphans."""
    assert planned.before
    _check_removable(tx, planned.before)
    registry.discard(tx, permit, planned.before)


def _check_removable(tx: Transaction, store: Store) -> None:
    how_to_insist = store.command("store remove", "--drop-orphans")
    registry.check_removable(tx, store, drop_orphans=False, how_to_insist=how_to_insist)


def _plan_removal(tx: Transaction, declaration: Declaration, store: Store | None) -> StorePlan:
    if store is None:
        return StorePlan(declaration, before=None, after=None)

    _check_removable(tx, store)
    all_items = select(func.sum(Memory.items)).where(col(Memory.store) == store.row.id)
    return StorePlan(declaration, before=store, after=None, items_destroyed=int(tx.db.execute(all_items).scalar() or 0))


def _require_same_sort(tx: Transaction, store: Store, declaration: Declaration) -> None:
    """Raise Conflict if the declaration could be met only by removing the store and adding another."""
    place = declaration.place
    if store.row.adopted and not place:
        difference = "is adopted, but is declared without `adopt`"
    elif place and not store.row.adopted:
        difference = "is built here, but is declared with `adopt`"
    elif place and not place.is_same_place(adoption_records.load(tx, store).location):
        difference = "was adopted at another place"
    elif store.kind != declaration.kind:
        difference = f"is of the kind {store.kind}, but is declared as {declaration.kind}"
    else:
        return

    advice = f"declare the new one under another name, or first run: {store.command('store remove')}"
    raise Conflict(f"The store {difference}. That cannot be changed in place.", advice)


def _as_declared(runtime: Runtime, tx: Transaction, declaration: Declaration, before: Store | None) -> Store:
    """Return the store as it would be, on a row of its own that is not saved."""
    if before:
        row = StoreRow(**before.row.model_dump())
        runs.cap_freshness(tx, stores.from_row(runtime, row))
        row.options = {}
        row.subject = b""
    else:
        adopted = declaration.place.kind if declaration.place else ""
        row = registry.new_row(tx, declaration.tenant, declaration.name, declaration.kind, adopted)

    store = store_options.with_options(runtime, row, store_options.with_defaults(declaration.options))
    row.options = store.options.stored()
    return store


def _changed_options(before: Store | None, after: Store) -> list[OptionChange]:
    old = _set_options(before) if before else {}
    new = _set_options(after)
    names = sorted(old.keys() | new.keys())
    return [OptionChange(name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)]


def _set_options(store: Store) -> dict[str, Any]:
    """Return a store's options, without the switches that are off. A subject is given by its keyed hash."""
    options = {name: value for name, value in store.options.stored().items() if value is not False}
    if store.row.subject:
        options["subject"] = store.row.subject.hex()
    return options


def _copied_items_lost(tx: Transaction, before: Store, after: Store) -> int:
    """Return how many items go with a copy that is no longer to be kept. Raise Conflict if it must not go."""
    if after.options.keep_copy or not generations.copy(tx, before):
        return 0

    registry.check_copy_may_go(tx, before)
    return len(copies.load(tx, before).items)
