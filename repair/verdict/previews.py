"""Say beforehand which verdicts an erasure, a move of deadlines, or new options and policy would change."""

from contextlib import suppress
from dataclasses import replace

from sqlmodel import col

from sourcekeep.errors import IntegrityFailure, NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.policy.decisions import Policy
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import gathering, running_totals
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.verdict import Decision, decide
from sourcekeep.results import VerdictChange


def prepare(runtime: Runtime, tenant: str) -> None:
    """Bring the totals of a tenant's stores up to date, so that no preview counts again what an earlier one has."""
    with runtime.ledger.read() as tx:
        for_everyone = guarded.rows(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.subject == b"")
    for row in for_everyone:
        with suppress(IntegrityFailure, NotFound):
            running_totals.catch_up(stores.from_row(runtime, row))


def verdict_changes(runtime: Runtime, tx: Transaction, changed: dict[int, Segment]) -> list[VerdictChange]:
    """Return the verdicts that would change, in status or in reasons, if the segments became as in `changed`."""
    tenants = {segment.tenant for segment in changed.values()}
    subjects = {segment.subject for segment in changed.values()}
    changes = []
    for row in guarded.rows(tx, StoreRow, col(StoreRow.tenant).in_(tenants), order=StoreRow.name):
        if row.subject and row.subject not in subjects:
            continue
        with suppress(IntegrityFailure):  # A store whose runs are damaged has no verdict, and must not stop an erasure.
            change = _compare_verdicts(tx, stores.from_row(runtime, row), changed)
            if change:
                changes.append(change)
    return changes


def verdict_change_if(
    tx: Transaction, store: Store, becomes: Store, changed: dict[int, Segment], policy: Policy | None
) -> VerdictChange | None:
    """Return how a store's verdict would change if it became another, with these segments, and under this policy."""
    before = _decide_on(gathering.take_snapshot(StoreTotals.of_active(tx, store)))

    tx.assumed_policy = policy
    try:
        counted = StoreTotals.of_active(tx, becomes)
        after = _decide_on(replace(gathering.take_snapshot(counted), totals=counted.total_if(changed)))
    finally:
        tx.assumed_policy = None
    return _difference(store, before, after)


def _compare_verdicts(tx: Transaction, store: Store, changed: dict[int, Segment]) -> VerdictChange | None:
    """Decide on the evidence as it is and as it would be, and return the difference if there is one."""
    counted = StoreTotals.of_active(tx, store)
    today = gathering.take_snapshot(counted)
    afterwards = replace(today, totals=counted.total_if(changed))
    return _difference(store, _decide_on(today), _decide_on(afterwards))


def _decide_on(snapshot: gathering.Snapshot) -> Decision:
    return decide(gathering.gather_facts(snapshot))


def _difference(store: Store, before: Decision, after: Decision) -> VerdictChange | None:
    if before.codes == after.codes:  # The status follows from the codes.
        return None

    return VerdictChange(
        store=store.name, tenant=store.row.tenant, before=before.status, after=after.status, reasons=after.codes
    )
