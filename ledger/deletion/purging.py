"""Step 5 of every deletion: purge each sink, read it back, and put its answer on the receipts that await it.

A sink's lock is taken before the ledger's, never inside it, so a sink that hangs holds up no other write.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlmodel import col

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.sinks import Contents, Sink, Unanswered
from sourcekeep.ledger.db.tables import Deletion, SinkRow
from sourcekeep.ledger.deletion import key_copies, shredding, sink_marks
from sourcekeep.policy.decisions import FOREVER

_LOCK_SECONDS = 60


def listed(tx: Transaction, *where: Any) -> list[SinkRow]:
    """The sinks that may hold something."""
    return guarded.rows(tx, SinkRow, SinkRow.closed == "", *where, order=SinkRow.name)


def due(tx: Transaction, row: SinkRow) -> bool:
    sink = tx.ledger.config.sinks.get(row.name)
    narrowed = sink is not None and not set(row.classes) <= set(_allowed(sink, row))
    return narrowed or row.purged_through < tx.epoch(row.tenant) or row.valid_until <= tx.clock.earliest


def purge_copies(ledger: Ledger, tenant: str) -> None:
    """Purge the copies of the keys, and the sinks. One that fails is noted, and is tried again by the next call."""
    key_copies.purge(ledger)
    with ledger.read() as tx:
        rows = [row for row in listed(tx, SinkRow.tenant == tenant) if due(tx, row)]
    for row in rows:
        try:
            with locked(ledger, row.name), find(ledger, row).open() as contents:
                purge(ledger, row, contents)
        except SourcekeepError as error:
            _note_fault(ledger, row, error)
    sign_receipts(ledger, tenant)


def catch_up(ledger: Ledger) -> None:
    """Purge the sinks that have not been tried since the last deletion or correction.

    A sink that is known to be down is left to the sweep, or it would slow every command.
    """
    with ledger.read() as tx:
        untried = {row.tenant for row in listed(tx) if row.tried_through < tx.epoch(row.tenant)}
        untried |= {row.tenant for row in _awaiting(tx) if _behind(row)}
    for tenant in untried:
        purge_copies(ledger, tenant)


def purge(ledger: Ledger, row: SinkRow, contents: Contents, *, everything: bool = False) -> int:
    """Gives the number of items removed. `everything` takes all that was published. The caller holds the lock."""
    held = list(contents.held())
    with ledger.read() as tx:
        epoch, until = tx.epoch(row.tenant), sink_marks.deadlines(tx, find(ledger, row), row.tenant, held)
    condemned = {item.id for item in held if until[item.id] <= tx.clock.earliest or (everything and item.marks)}
    if condemned:
        contents.remove(condemned)
        if left := sum(item.id in condemned for item in contents.held()):
            raise Unanswered(f"The sink '{row.name}' still held {left:,} items after they were removed.")
    with ledger.write() as tx:
        row = _again(tx, row)
        row.valid_until = min((until[each] for each in until.keys() - condemned), default=FOREVER)
        row.classes = _allowed(find(ledger, row), row)
        row.purged_through, row.tried_through, row.fault = epoch, epoch, ""
        row.closed = row.closed or "emptied" * (everything and epoch == tx.epoch(row.tenant))
        answer(tx, row, epoch, status="purged", removed=len(condemned), remaining=0)
    return len(condemned)


def answer(tx: Transaction, row: SinkRow, through: int, **result: Any) -> None:
    """Save the sink's row, and give its result to the deletions up to a version."""
    guarded.save(tx, row)
    for deletion in _awaiting(tx, Deletion.tenant == row.tenant, col(Deletion.version) <= through):
        for entry in deletion.statement["sinks"]:
            if (entry["id"], entry["status"]) == (row.id, "pending"):
                entry.update(result)
                guarded.save(tx, deletion)


def sign_receipts(ledger: Ledger, tenant: str) -> None:
    with ledger.exclusive():
        shredding.finish_deletions(ledger)
        with ledger.read() as tx:
            unsigned = list(filter(_behind, _awaiting(tx, Deletion.tenant == tenant)))
        for deletion in unsigned:
            shredding.sign_receipt(ledger, deletion)


def find(ledger: Ledger, row: SinkRow) -> Sink:
    sink = ledger.config.sinks.get(row.name)
    if sink is None or place_of(ledger, sink) != row.place:
        raise Unanswered(
            f"[sinks.{row.name}] in sourcekeep.toml no longer names the place that was published to.",
            f"put it back or, if that place is gone: sourcekeep sink remove {row.name} --abandon",
        )
    return sink


def place_of(ledger: Ledger, sink: Sink) -> bytes:
    return ledger.keys.hash("sink", sink.kind, sink.place)


@contextmanager
def locked(ledger: Ledger, name: str) -> Iterator[None]:
    """A purge and a switch exclude each other, or a switch could put back what a purge had just read back as gone."""
    try:
        with ledger.locks.hold(f"sink.{name}", _LOCK_SECONDS):
            yield
    except Busy:
        raise Unanswered(f"The sink '{name}' is busy with another job.", "try again") from None


def _allowed(sink: Sink, row: SinkRow) -> list[str]:
    return list(sink.classes) if sink.tenant == row.tenant else []


def _note_fault(ledger: Ledger, row: SinkRow, error: SourcekeepError) -> None:
    with ledger.write() as tx:
        row = _again(tx, row)
        row.tried_through, row.fault = tx.epoch(row.tenant), error.message
        guarded.save(tx, row)


def _again(tx: Transaction, row: SinkRow) -> SinkRow:
    return guarded.first(tx, SinkRow, SinkRow.id == row.id) or row


def _awaiting(tx: Transaction, *where: Any) -> list[Deletion]:
    return guarded.rows(tx, Deletion, col(Deletion.awaiting), *where, order=Deletion.version)


def _behind(deletion: Deletion) -> bool:
    """Whether it has had an answer since its receipt was signed."""
    return any(deletion.receipt.get(name) != deletion.statement.get(name) for name in ("sinks", "key_copies"))
