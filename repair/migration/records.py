"""A migration's record in the ledger, and the generations that it owns."""

from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from sqlmodel import col

from sourcekeep.errors import NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Migration, StoreRow
from sourcekeep.repair.migration.outcomes import SideName
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.repair.operations import registry
from sourcekeep.repair.quality import probes
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits

# planned -> passed or failed, by each run -> observing, by the cutover -> complete or rolled_back.
# Before a cutover, a new revision or `migrate close` makes it closed.
TESTING = ("planned", "passed", "failed")


@dataclass(frozen=True)
class Record:
    row: Migration
    store: Store

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(**self.row.plan["thresholds"])

    @property
    def limits(self) -> Limits:
        declared = self.thresholds.model_dump(include={"max_tokens", "max_usd", "max_seconds"}, exclude_none=True)
        return replace(self.store.runtime.limits, **declared)

    def side(self, name: SideName) -> Store:
        return registry.with_options(self.store.runtime, self.store.row, self.row.plan["options"][name])

    def owner(self, name: SideName) -> str:
        return f"{self.row.id}.{name}"

    def staged(self, tx: Transaction, name: SideName) -> Generation | None:
        return generations.staged(tx, self.store, self.owner(name))

    def probes(self, tx: Transaction) -> dict[str, Probe]:
        return probes.by_seal(tx, self.store, self.store.segments(tx), self.row.id)

    def command(self, verb: str, *flags: str) -> str:
        return self.store.command(f"migrate {verb}", *flags, name=self.row.name)

    def again(self, tx: Transaction) -> "Record":
        return of_row(self.store.runtime, tx, rows(tx, Migration.id == self.row.id)[0])

    def save(self, tx: Transaction, state: str | None = None, **work: Any) -> None:
        self.row.state, self.row.work = state or self.row.state, self.row.work | work
        guarded.save(tx, self.row)


def rows(tx: Transaction, *where: Any) -> list[Migration]:
    """Oldest first."""
    return guarded.rows(tx, Migration, *where, order=col(Migration.revision))


def revisions(tx: Transaction, tenant: str, name: str) -> list[Migration]:
    if found := rows(tx, Migration.tenant == tenant, Migration.name == name):
        return found
    raise NotFound(f"There is no migration '{name}'.", "sourcekeep migrate list")


def find(runtime: Runtime, tx: Transaction, tenant: str, name: str) -> Record:
    return of_row(runtime, tx, revisions(tx, tenant, name)[-1])


def of_row(runtime: Runtime, tx: Transaction, row: Migration) -> Record:
    store = guarded.first(tx, StoreRow, StoreRow.id == row.store)
    if store is None:
        raise NotFound(f"The store of the migration '{row.name}' was removed.")
    return Record(row, stores.of_row(runtime, store))


def observing(tx: Transaction, store: Store) -> Record | None:
    found = rows(tx, Migration.store == store.row.id, Migration.state == "observing")
    return Record(found[0], store) if found else None


def under_observation(tx: Transaction) -> list[Migration]:
    return [row for row in rows(tx, Migration.state == "observing") if state(row, tx.now) == "observing"]


def state(row: Migration, now: float) -> str:
    """The window ends to the second, though its generations are let go of later."""
    return "complete" if row.state == "observing" and now >= row.work["observe_until"] else row.state


def release(tx: Transaction, row: Migration, new_state: str) -> None:
    """End a migration: drop its probes and what it staged, and let its old generation be pruned like any other."""
    for generation in guarded.rows(tx, Generation, col(Generation.owner).startswith(row.id, autoescape=True)):
        if generation.number is None:
            generations.discard(tx, generation)
        else:
            generation.owner = ""
            guarded.save(tx, generation)
    row.state = new_state
    guarded.save(tx, row)


def commitment(sealed: dict[str, Probe]) -> str:
    return sha256(" ".join(sorted(sealed)).encode()).hexdigest()
