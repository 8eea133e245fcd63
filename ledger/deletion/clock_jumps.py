"""Take the owner's word that a doubted system clock is right, and correct what the ledger dated by its own time."""

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow, Tombstone
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.deadlines import UNDER_DOUBT, set_deadlines
from sourcekeep.ledger.histories.segments import Segment


def confirm(tx: Transaction) -> None:
    jump, since = tx.clock.jump, tx.state.clock_version
    tx.clock = tx.clock.confirmed()
    tx.state.boots = {}  # other machines' reckonings would bring the old time back
    if jump > 0:
        erased = guarded.rows(tx, Tombstone, col(Tombstone.changed) > since)
        guarded.overwrite(tx, Tombstone, [{"name": row.name, "time": row.time + jump} for row in erased])
        doubted = col(SegmentRow.changed) > since, col(SegmentRow.terms).endswith(UNDER_DOUBT)
        _record_later(tx, segments.load(tx, *doubted, col(SegmentRow.source_kept)), int(jump))
    tombstones.bring_back_from_the_future(tx)


def _record_later(tx: Transaction, found: list[Segment], seconds: int) -> None:
    """Without this, what was recorded under doubt would expire early by the whole jump."""
    for segment in found:
        segment.terms = segment.terms.removesuffix(UNDER_DOUBT)
        if segment.last_time >= segment.first_recorded:  # its events took the time of recording for their own
            segment.first_time += seconds
            segment.last_time += seconds
        segment.first_recorded += seconds
        segment.last_recorded += seconds

    policy = tx.ledger.policy(tx)
    for name in {segment.retention for segment in found}:
        retention = tx.ledger.config.retention(name)
        of_class = [segment for segment in found if segment.retention == name]
        set_deadlines(policy, retention, policy.terms(retention, tx.now).clock, of_class)
    segments.save(tx, found)
