"""Step 5 of every deletion: purge each sink, read it back, and give its answer to the deletions that await it.

A *full* purge judges all that a sink holds. A *partial* one judges only what is within one erasure's reach, and is made
only if that erasure is all that the sink has yet to answer. The next sweep then makes a full one, which finds what the
agent has written meanwhile about people who were erased earlier.

A purge never waits for the policy. If policy cannot be asked, what was deleted goes all the same.
"""

from contextlib import suppress

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, sinks
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.sinks import Contents, Reach, Unanswered
from sourcekeep.ledger.db.tables import Deletion, SinkRow
from sourcekeep.ledger.deletion import answers, foreign_items, key_copies, receipts, sink_marks, sink_rows
from sourcekeep.plugins import OutsideItem
from sourcekeep.policy.decisions import FOREVER


def catch_up(ledger: Ledger, *, grace: float = 0) -> None:
    """Purge the sinks that have not been tried since the last deletion or correction, and sign their answers.

    A sink that is known to be down is left to the sweep, or it would slow every command. For `grace` seconds, a tenant
    is left to whoever is carrying out a deletion in it, who may need to read much less.
    """
    with ledger.read() as tx:
        untried = {row.tenant for row in sink_rows.open_sinks(tx) if row.tried_through < tx.epoch(row.tenant)}
        awaiting = answers.awaiting(tx)
        unsigned = {deletion.tenant for deletion in awaiting if answers.has_unsigned_answers(deletion)}
        under_way = {deletion.tenant for deletion in awaiting if _is_under_way(tx, deletion, grace)}

    for tenant in (untried | unsigned) - under_way:
        purge_copies(ledger, tenant)
        receipts.sign_answered(ledger, tenant)


def purge_copies(ledger: Ledger, tenant: str, reach: Reach | None = None, *, after_partial: bool = False) -> None:
    """Purge our copies of the keys and the tenant's sinks, and read the adopted stores that an erasure awaits.

    `reach` is that of the erasure which has just been committed. With `after_partial`, a sink whose last purge was
    partial is given a full one, even if nothing in it is due.

    One that fails is noted, and tried again by the next call. The caller must not be keeping writers out, and must run
    receipts.sign_answered afterwards.
    """
    key_copies.purge(ledger)

    with ledger.read() as tx:
        rows = sink_rows.open_sinks(tx, SinkRow.tenant == tenant)
        due_rows = [row for row in rows if _is_wanted(tx, row, after_partial=after_partial)]
    for row in due_rows:
        try_purge(ledger, row, reach, after_partial=after_partial)

    with ledger.read() as tx:
        awaited = {answer["id"] for _, answer in answers.pending_adopted(tx, tenant)}
    for store_id in sorted(awaited):
        with suppress(SourcekeepError):  # Its answer stays pending.
            ledger.read_adopted(tenant, store_id, reach)


def try_purge(ledger: Ledger, row: SinkRow, reach: Reach | None = None, *, after_partial: bool = False) -> None:
    """Open a sink and purge it, or else note on its row why that failed. The options are those of `purge_copies`."""
    try:
        with sink_rows.locked(ledger, row.name):
            # Whoever held the lock may have purged the sink, or written to it.
            with ledger.read() as tx:
                row = _reloaded(tx, row)
                if not _is_wanted(tx, row, after_partial=after_partial):
                    return
                if reach and not _is_enough(tx, row, reach):
                    reach = None

            with sink_rows.open_for_purge(ledger, row) as contents:
                purge_sink(ledger, row, contents, reach)
    except SourcekeepError as error:
        _record_fault(ledger, row, error)


def purge_sink(
    ledger: Ledger, row: SinkRow, contents: Contents, reach: Reach | None = None, *, everything: bool = False
) -> int:
    """Remove what a sink may no longer hold, and return how many items that was. The caller holds the sink's lock.

    With a `reach`, the purge is partial, and answers for nothing that came after that erasure.
    With `everything`, all that was published there goes, and the sink is closed unless a deletion came meanwhile.
    """
    concern = reach.concern if reach else None
    contents = sinks.narrowed(contents, concern)
    items = sinks.items_of(contents, concern)
    with ledger.read() as tx:
        epoch = reach.epoch if reach else tx.epoch(row.tenant)
        deadlines = sink_marks.item_deadlines(tx, sink_rows.configured_sink(ledger, row), row.tenant, items)
        condemned = {item.id for item in items if deadlines[item.id] <= tx.clock.earliest}
        if _reloaded(tx, row).holds:
            condemned |= foreign_items.drawn_from_erased(tx, row.tenant, items)
        if everything:
            condemned |= {item.id for item in items if item.marks}
        survivors = [item for item in items if item.id not in condemned]
        classes = {segment.retention for segment in sink_marks.home_segments(tx, survivors)}

    if condemned:
        _remove_and_read_back(row, contents, items, condemned)

    with ledger.write() as tx:
        row = _reloaded(tx, row)
        valid_until = min((deadlines[item.id] for item in survivors), default=FOREVER)
        if reach:  # What was not looked at is still there.
            valid_until = min(valid_until, row.valid_until)
            classes.update(row.classes)
        row.valid_until = valid_until
        row.classes = sorted(classes)
        row.partly_purged = reach is not None
        row.purged_through = epoch
        row.tried_through = epoch
        row.fault = ""
        if everything and not row.closed and epoch == tx.epoch(row.tenant):
            row.closed = "emptied"
        answers.record_sink_answer(tx, row, epoch, status="purged", removed=len(condemned))
    return len(condemned)


def _is_under_way(tx: Transaction, deletion: Deletion, grace: float) -> bool:
    return not deletion.receipt and iso_second(tx.now - grace) < deletion.statement["requested"] <= iso_second(tx.now)


def _is_wanted(tx: Transaction, row: SinkRow, *, after_partial: bool) -> bool:
    return (after_partial and row.partly_purged) or sink_rows.is_due_for_purge(tx, row)


def _is_enough(tx: Transaction, row: SinkRow, reach: Reach) -> bool:
    """Return whether the erasure with this reach is the only reason for which anything in the sink may have to go."""
    is_latest = tx.epoch(row.tenant) == reach.epoch
    return is_latest and not row.fault and sink_rows.is_clean_through(tx, row, reach.epoch_before)


def _remove_and_read_back(row: SinkRow, contents: Contents, judged: list[OutsideItem], item_ids: set[str]) -> None:
    contents.remove(item_ids)

    # In a file, a line that somebody edits at this very moment gets a new id, but keeps its marks.
    surviving_marks = {item.marks for item in judged if item.id not in item_ids}
    removed_marks = {item.marks for item in judged if item.marks} - surviving_marks
    left = [item for item in contents.held() if item.id in item_ids or item.marks in removed_marks]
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
