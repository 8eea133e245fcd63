"""Say where a migration stands now. No model is asked.

Its row says how the last run ended. Two things are looked up afresh:

- A run that has left no report is `running` while someone holds its lock, and otherwise was `interrupted`.
- A pass is `out_of_date` if a cutover would be refused for what has changed since. The cutover's own checks decide.
"""

from dataclasses import replace

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Migration
from sourcekeep.repair.migration import preconditions, records, rejudging, stored, summaries
from sourcekeep.repair.migration.outcomes import SIDES
from sourcekeep.repair.migration.preconditions import Refused, Spaces
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Reason

_LOCK_WAIT_SECONDS = 0.25  # Someone else who only looks, as we do, has let go by then.


def show(runtime: Runtime, tenant: str, name: str) -> MigrationView:
    """Return the migration with this name, or raise NotFound."""
    with runtime.ledger.read() as tx:
        revisions = records.revisions(tx, tenant, name)
        if not stored.is_unfinished(revisions[-1]):
            return _checked_view(runtime, tx, revisions)
        view = summaries.view(tx, revisions)

    try:
        # The run may have ended since it was read, so it is read again.
        with records.run_lock(runtime.ledger, revisions[-1], _LOCK_WAIT_SECONDS), runtime.ledger.read() as tx:
            return _checked_view(runtime, tx, records.revisions(tx, tenant, name))
    except Busy:
        return replace(view, status="running")


def list_migrations(runtime: Runtime, tenant: str) -> list[MigrationView]:
    """Return all of the tenant's migrations, in the order of their names."""
    with runtime.ledger.read() as tx:
        names = {row.name for row in records.rows(tx, Migration.tenant == tenant)}
    return [show(runtime, tenant, name) for name in sorted(names)]


def _checked_view(runtime: Runtime, tx: Transaction, revisions: list[Migration]) -> MigrationView:
    view = summaries.view(tx, revisions)
    if view.status != "passed":
        return view
    reasons = _changes_since_run(runtime, tx, revisions[-1])
    if not reasons:
        return view
    return replace(view, status="out_of_date", reasons=reasons)


def _changes_since_run(runtime: Runtime, tx: Transaction, row: Migration) -> list[Reason]:
    """Return the reasons for which a passed run no longer allows a cutover, if there are any."""
    try:
        record = records.with_store(runtime, tx, row)
        preconditions.require_as_tested(tx, record, _last_known_spaces(record))
        return rejudging.judge_again(record, preconditions.require_probes(tx, record)).reasons
    except Refused as refusal:
        return refusal.reasons
    except (NotFound, UsageError) as error:  # The store, a model or a pipeline has gone, or no longer suits.
        return [Reason("fingerprint_changed", error.message, error.next_step)]


def _last_known_spaces(record: Record) -> Spaces:
    """Return the embedding spaces as the last attempt at a cutover found them, or else as they were planned."""
    known = record.work.get("spaces") or {side: record.plan["sides"][side]["space"] for side in SIDES}
    return {side: Space(**fields) if fields else None for side, fields in known.items()}
