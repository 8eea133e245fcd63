"""Load and save a migration, and find the probes and generations that it owns."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Unpack

from sqlmodel import col

from sourcekeep.errors import NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Generation, Migration, StoreRow
from sourcekeep.repair.migration import stored
from sourcekeep.repair.migration.outcomes import JudgedOn, SideName
from sourcekeep.repair.migration.stored import Plan, SignedRun, Work
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.repair.operations import store_options
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits

_LIMIT_THRESHOLDS = {"max_tokens", "max_usd", "max_seconds"}


@dataclass(frozen=True)
class Record:
    """One revision of a migration, with its store, as both were when they were read."""

    row: Migration
    store: Store

    @property
    def ledger(self) -> Ledger:
        """The ledger that holds the migration and its store."""
        return self.store.runtime.ledger

    @property
    def plan(self) -> Plan:
        """What was declared before any result."""
        return stored.plan_of(self.row)

    @property
    def work(self) -> Work:
        """What the steps so far have left for the later ones."""
        return stored.work_of(self.row)

    @property
    def runs(self) -> list[SignedRun]:
        """The signed reports of this revision's runs, oldest first."""
        return stored.runs_of(self.row)

    @property
    def thresholds(self) -> Thresholds:
        """The bounds of the plan's gates."""
        return Thresholds.model_validate(self.plan["thresholds"])

    @property
    def limits(self) -> Limits:
        """The limits of one run: those that the plan declares, and otherwise those of the settings."""
        declared = self.thresholds.model_dump(include=_LIMIT_THRESHOLDS, exclude_none=True)
        return replace(self.store.runtime.limits, **declared)

    @property
    def judged_on(self) -> JudgedOn:
        """What the two sides are compared on."""
        return stored.judged_on(self.plan)

    def is_adopted(self, side: SideName) -> bool:
        """Return whether a side is an adopted store's own items, which are neither built nor switched to here."""
        return side == "old" and self.plan.get("old_is_adopted", False)

    def side(self, side: SideName) -> Store:
        """Return the store as it would be with one side's models. Nothing is saved."""
        return store_options.with_options(self.store.runtime, self.store.row, self.plan["options"][side])

    def owner(self, side: SideName) -> str:
        """Return the name that marks a generation as staged for one side of this migration."""
        return f"{self.row.id}.{side}"

    def staged(self, tx: Transaction, side: SideName) -> Generation | None:
        """Return the generation that was built for one side and is not active, if there is one."""
        return generations.staged(tx, self.store, self.owner(side))

    def command(self, verb: str, *flags: str) -> str:
        """Return a `migrate` command for this migration, to suggest as a next step."""
        return self.store.command(f"migrate {verb}", *flags, name=self.row.name)

    def reload(self, tx: Transaction) -> "Record":
        """Return this revision and its store as they are in the transaction."""
        row = rows(tx, Migration.id == self.row.id)[0]
        return with_store(self.store.runtime, tx, row)

    def save(self, tx: Transaction, state: str | None = None, **work: Unpack[Work]) -> None:
        """Save the row, with a new state if one is given, and with these additions to its work."""
        if state:
            self.row.state = state
        self.row.work = {**self.row.work, **work}
        guarded.save(tx, self.row)


def load(runtime: Runtime, tenant: str, name: str) -> Record:
    """Return the latest revision of a migration. Raise NotFound if there is none, or its store was removed."""
    with runtime.ledger.read() as tx:
        latest = revisions(tx, tenant, name)[-1]
        return with_store(runtime, tx, latest)


def revisions(tx: Transaction, tenant: str, name: str) -> list[Migration]:
    """Return every revision of a migration, oldest first. Raise NotFound if there is none."""
    matching = rows(tx, Migration.tenant == tenant, Migration.name == name)
    if not matching:
        raise NotFound(f"There is no migration '{name}'.", "sourcekeep migrate list")
    return matching


def rows(tx: Transaction, *where: Any) -> list[Migration]:
    """Return the rows that meet the conditions, in the order of their revisions."""
    return guarded.rows(tx, Migration, *where, order=col(Migration.revision))


def observing(tx: Transaction, store: Store) -> Record | None:
    """Return the migration that has cut this store over and still keeps its old side. Its window may have ended."""
    matching = rows(tx, Migration.store == store.row.id, Migration.state == "observing")
    if not matching:
        return None
    return Record(matching[0], store)


def under_observation(tx: Transaction) -> list[Migration]:
    """Return the migrations, of all tenants, whose window is open now."""
    cut_over = rows(tx, Migration.state == "observing")
    return [row for row in cut_over if state(row, tx.now) == "observing"]


def state(row: Migration, now: float) -> str:
    """Return a migration's state. Its window ends to the second, though its generations are released later."""
    if row.state == "observing" and now >= stored.work_of(row)["observe_until"]:
        return "complete"
    return row.state


def run_lock(ledger: Ledger, row: Migration, wait: float | None = None) -> AbstractContextManager[None]:
    """Take the lock that a run holds until it has ended or is killed. With `wait`, raise Busy after that long."""
    return ledger.locks.hold(f"{row.id}.run", wait)


def with_store(runtime: Runtime, tx: Transaction, row: Migration) -> Record:
    """Return a revision with its store. Raise NotFound if that was removed."""
    store_row = guarded.first(tx, StoreRow, StoreRow.id == row.store)
    if store_row is None:
        raise NotFound(f"The store of the migration '{row.name}' was removed.")
    return Record(row, stores.from_row(runtime, store_row))
