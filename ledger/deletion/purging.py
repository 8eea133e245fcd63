"""Step 5 of every deletion: purge each sink, read it back, and give its answer to the deletions that await it.

A purge never waits for the policy. If policy cannot be asked, what was deleted goes all the same.
"""

from contextlib import suppress

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.sinks import Contents, Unanswered
from sourcekeep.ledger.db.tables import SinkRow
from sourcekeep.ledger.deletion import answers, foreign_items, key_copies, receipts, sink_marks, sink_rows
from sourcekeep.policy.decisions import FOREVER


def catch_up(ledger: Ledger) -> None:
    """Purge the sinks that have not been tried since the last deletion or correction, and sign their answers.

    A sink that is known to be down is left to the sweep, or it would slow every command.
    """
    with ledger.read() as tx:
        untried = {row.tenant for row in sink_rows.open_sinks(tx) if row.tried_through < tx.epoch(row.tenant)}
        unsigned = {deletion.tenant for deletion in answers.awaiting(tx) if answers.has_unsigned_answers(deletion)}
    for tenant in untried | unsigned:
        purge_copies(ledger, tenant)
        receipts.sign_answered(ledger, tenant)


def purge_copies(ledger: Ledger, tenant: str) -> None:
    """Purge our copies of the keys and the tenant's sinks, and read the adopted stores that an erasure awaits.

    One that fails is noted, and tried again by the next call. The caller must not be keeping writers out, and must run
    receipts.sign_answered afterwards.
    """
    key_copies.purge(ledger)
    with ledger.read() as tx:
        rows = sink_rows.open_sinks(tx, SinkRow.tenant == tenant)
        due_rows = [row for row in rows if sink_rows.is_due_for_purge(tx, row)]
    for row in due_rows:
        try_purge(ledger, row)

    with ledger.read() as tx:
        awaited = {answer["id"] for _, answer in answers.pending_adopted(tx, tenant)}
    for store_id in sorted(awaited):
        with suppress(SourcekeepError):  # Its answer stays pending.
            ledger.read_adopted(tenant, store_id)


def try_purge(ledger: Ledger, row: SinkRow) -> None:
    """Open a sink and purge it, or else note on its row why that failed."""
    try:
        with sink_rows.locked(ledger, row.name), sink_rows.open_for_purge(ledger, row) as contents:
            purge_sink(ledger, row, contents)
    except SourcekeepError as error:
        _record_fault(ledger, row, error)


def purge_sink(ledger: Ledger, row: SinkRow, contents: Contents, *, everything: bool = False) -> int:
    """Remove what a sink may no longer hold, and return how many items that was. The caller holds the sink's lock.

    With `everything`, all that was published there goes, and the sink is closed unless a deletion came meanwhile.
    """
    items = list(contents.held())
    with ledger.read() as tx:
        epoch = tx.epoch(row.tenant)
        deadlines = sink_marks.item_deadlines(tx, sink_rows.configured_sink(ledger, row), row.tenant, items)
        condemned = {item.id for item in items if deadlines[item.id] <= tx.clock.earliest}
        if _reloaded(tx, row).holds:
            condemned |= foreign_items.drawn_from_erased(tx, row.tenant, items)
        if everything:
            condemned |= {item.id for item in items if item.marks}
        survivors = [item for item in items if item.id not in condemned]
        classes = {segment.retention for segment in sink_marks.home_segments(tx, survivors)}

    if condemned:
        _remove_and_read_back(row, contents, condemned)

    with ledger.write() as tx:
        row = _reloaded(tx, row)
        row.valid_until = min((deadlines[item.id] for item in survivors), default=FOREVER)
        row.classes = sorted(classes)
        row.purged_through = epoch
        row.tried_through = epoch
        row.fault = ""
        if everything and not row.closed and epoch == tx.epoch(row.tenant):
            row.closed = "emptied"
        answers.record_sink_answer(tx, row, epoch, status="purged", removed=len(condemned))
    return len(condemned)


def _remove_and_read_back(row: SinkRow, contents: Contents, item_ids: set[str]) -> None:
    contents.remove(item_ids)
    left = [item for item in contents.held() if item.id in item_ids]
    if left:
        raise Unanswered(f"The sink '{row.name}' still held {len(left):,} items after they were removed.")


def _record_fault(ledger: Ledger, row: SinkRow, error: SourcekeepError) -> None:
    with ledger.write() as tx:
        row = _reloaded(tx, row)
        row.tried_through = tx.epoch(row.tenant)
        row.fault = error.message
        guarded.save(tx, row)


def _reloaded(tx: Transaction, row: SinkRow) -> SinkRow:
    return guarded.first(tx, SinkRow, SinkRow.id == row.id) or row
