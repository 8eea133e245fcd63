"""Bring a deferred erasure's receipt up to date once later erasures have taken what it left waiting.

It is signed anew, as when a sink answers late. It then names those erasures in `completed_by`, and is complete once
nothing is left waiting and all of their receipts are complete. Its counts stay those of its own day.
"""

from typing import NamedTuple

from sourcekeep.ledger.base import outages
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion, SinkRow
from sourcekeep.ledger.deletion import shredding, signing, sink_rows
from sourcekeep.ledger.histories import segments
from sourcekeep.results import Receipt


class Progress(NamedTuple):
    """How far what an erasure deferred has got."""

    status: str  # deferred, incomplete or complete, as in a receipt
    completed_by: list[str]  # the ids of the later deletions that took it, oldest first


def sign_completed(ledger: Ledger, later: list[Receipt]) -> None:
    """Update the receipts of the deferred erasures that these receipts complete."""
    original_ids = [receipt["completes"] for receipt in later if "completes" in receipt]
    with outages.after_commit(outages.effect_of_deletions([receipt["id"] for receipt in later])):
        update(ledger, original_ids)


def update(ledger: Ledger, receipt_ids: list[str]) -> None:
    """Sign anew those of these receipts whose deferred part has moved on since they were last signed."""
    if not receipt_ids or not _outdated(ledger, receipt_ids):
        return
    with ledger.exclusive():
        shredding.finish_deletions(ledger)
        signing.sign_receipts(ledger, _outdated(ledger, receipt_ids))


def may_move_on(deletion: Deletion) -> bool:
    """Return whether the deletion deferred something, and its receipt does not yet show that as complete."""
    return bool(deletion.receipt) and deletion.statement["status"] != "complete"


def progress_of(tx: Transaction, deletion: Deletion) -> Progress:
    """Return what has become of the segments that a deferred erasure left waiting."""
    original = _original_of(tx, deletion)
    deferred = segments.by_id(tx, original.segments["deferred"])
    taken = [segment for segment in deferred if not segment.awaits_erasure]

    takers = guarded.by_keys(tx, Deletion, {segment.deletion for segment in taken})
    later = [taker for taker in takers if taker.version > deletion.version]
    later.sort(key=lambda taker: taker.version)
    later_ids = [taker.id for taker in later]

    if not all(signing.is_finished(taker) for taker in later):
        return Progress("incomplete", later_ids)
    if len(taken) < len(original.segments["deferred"]) or awaits_sinks(tx, original):
        return Progress("deferred", later_ids)
    if taken and not later:  # Nothing on record says who took them.
        return Progress("deferred", later_ids)
    return Progress("complete", later_ids)


def _outdated(ledger: Ledger, receipt_ids: list[str]) -> list[Deletion]:
    """Return the deletions whose statement is out of date, each with the new statement, which is not yet saved."""
    outdated = []
    with ledger.read() as tx:
        for deletion in filter(may_move_on, guarded.by_keys(tx, Deletion, set(receipt_ids))):
            statement = deletion.statement
            progress = progress_of(tx, deletion)
            if progress != Progress(statement["status"], statement.get("completed_by", [])):
                statement["status"] = progress.status
                statement["completed_by"] = progress.completed_by
                outdated.append(deletion)
    return outdated


def _original_of(tx: Transaction, deletion: Deletion) -> Deletion:
    """An erasure that finished only part of a deferred one waits for the rest of that."""
    if "completes" not in deletion.statement:
        return deletion
    return guarded.first(tx, Deletion, Deletion.id == deletion.statement["completes"]) or deletion


def awaits_sinks(tx: Transaction, deletion: Deletion) -> bool:
    """A tenant's closure also defers what holds keep in its sinks. Each of those is closed once it is empty."""
    if deletion.statement.get("selector") != "tenant":
        return False
    return bool(sink_rows.open_sinks(tx, SinkRow.tenant == deletion.tenant))
