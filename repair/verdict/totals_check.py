"""Compare the running totals that are kept with a full survey. This is a part of `verify`."""

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import KeptTotals, StoreRow
from sourcekeep.ledger.verify.findings import Findings
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.verdict.running_totals import StoreTotals

_MESSAGE = "A store's running totals were damaged, or differed from a full survey. They are counted afresh from now on."


def check_totals(runtime: Runtime, tx: Transaction, findings: Findings) -> None:
    """Add a finding for each store whose totals are not those of a full survey, subject by subject."""
    with_totals = [row.store for row in guarded.rows(tx, KeptTotals) if row.root]
    for row in guarded.by_keys(tx, StoreRow, with_totals):
        counted = StoreTotals.of_active(tx, stores.from_row(runtime, row))
        as_kept = [counted.total, *map(counted.of_subject, counted.subjects())]
        counted.count_afresh()
        as_surveyed = [counted.total, *map(counted.of_subject, counted.subjects())]
        if counted.were_wrong or as_kept != as_surveyed:
            findings.add("totals", _MESSAGE, "sourcekeep verify")
