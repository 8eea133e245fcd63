"""Read the rows that metrics, webhooks and `doctor` judge.

They must answer when the keys are lost, so they read in an unchecked transaction. No verdict may rest on these values.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Run, SinkRow, StoreRow
from sourcekeep.ledger.deletion import erasure_requests, sink_rows
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores.options import StoreOptions


@dataclass(frozen=True)
class ListedStore:
    """A store, without its models or its generations."""

    id: str
    name: str
    public_name: str  # its id, if its name may be a person's
    kind: str
    created: float
    stored_options: dict[str, Any]

    def options(self) -> StoreOptions:
        """Parse the store's options."""
        return StoreOptions.from_stored(self.stored_options)


class OpenRequest(NamedTuple):
    """An erasure request that awaits a decision."""

    id: str
    created: float
    overdue: bool


class FinishedRun(NamedTuple):
    """A drill or a repair, and when it ended."""

    kind: str
    finished: float


def list_stores(tx: Transaction, tenant: str) -> list[ListedStore]:
    """Return a tenant's stores, in the order of their names."""
    rows = guarded.rows(tx, StoreRow, StoreRow.tenant == tenant, order=StoreRow.name)
    return [
        ListedStore(
            id=row.id,
            name=row.name,
            public_name=row.public_name,
            kind=row.kind,
            created=row.created,
            stored_options=row.options,
        )
        for row in rows
    ]


def unpurged_sinks(tx: Transaction, tenant: str) -> list[str]:
    """Return the names of the tenant's sinks that did not answer, and so may hold what was deleted."""
    sinks = sink_rows.open_sinks(tx, SinkRow.tenant == tenant)
    return [sink.name for sink in sinks if sink.fault]


def open_requests(tx: Transaction, tenant: str) -> list[OpenRequest]:
    """Return the tenant's undecided erasure requests, oldest first."""
    rows = erasure_requests.still_open(tx, tenant)
    return [OpenRequest(row.id, row.created, erasure_requests.is_overdue(tx, row)) for row in rows]


def last_drill_gates(tx: Transaction, store_id: str) -> list[Gate]:
    """Return the gates of a store's last drill, or none if it has had no drill."""
    run = guarded.first(tx, Run, Run.store == store_id, Run.kind == "drill", order=col(Run.id).desc())
    if run is None:
        return []
    return [Gate.from_stored(gate) for gate in run.report.get("gates", ())]


def latest_dated_run(tx: Transaction) -> FinishedRun | None:
    """Return the run with the latest date, of any store of any tenant."""
    run = guarded.first(tx, Run, order=col(Run.finished).desc())
    if run is None:
        return None
    return FinishedRun(run.kind, run.finished)
