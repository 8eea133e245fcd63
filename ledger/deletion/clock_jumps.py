"""Take the owner's word that a doubted system clock is right, and correct what the ledger dated by its own time."""

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow, Tombstone
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.deadlines import UNDER_DOUBT, set_deadlines
from sourcekeep.ledger.histories.segment_state import Segment


def confirm(tx: Transaction) -> None:
    """Trust the system clock from now on. What was recorded or erased while it was doubted gets its true time."""
    jump = tx.clock.jump
    last_trusted = tx.state.clock_version
    tx.clock = tx.clock.confirmed()
    tx.state.boots = {}  # other machines' reckonings would bring the old time back
    if jump > 0:
        _redate_tombstones(tx, last_trusted, jump)
        _redate_segments(tx, last_trusted, int(jump))
    tombstones.clamp_to_now(tx)


def _redate_tombstones(tx: Transaction, after_version: int, seconds: float) -> None:
    rows = guarded.rows(tx, Tombstone, col(Tombstone.changed) > after_version)
    guarded.overwrite(tx, Tombstone, [{"name": row.name, "time": row.time + seconds} for row in rows])


def _redate_segments(tx: Transaction, after_version: int, seconds: int) -> None:
    """Move what was recorded under doubt forward, or it would expire early by the whole jump."""
    doubted = segments.load(
        tx,
        col(SegmentRow.changed) > after_version,
        col(SegmentRow.terms).endswith(UNDER_DOUBT),
        col(SegmentRow.source_kept),
    )
    for segment in doubted:
        _shift(segment, seconds)

    policy = tx.ledger.policy(tx)
    for name in {segment.retention for segment in doubted}:
        retention = tx.ledger.config.retention(name)
        terms = policy.terms(retention, tx.now)
        in_class = [segment for segment in doubted if segment.retention == name]
        set_deadlines(policy, retention, terms.clock, in_class)
    segments.save(tx, doubted)


def _shift(segment: Segment, seconds: int) -> None:
    segment.terms = segment.terms.removesuffix(UNDER_DOUBT)
    if segment.last_time >= segment.first_recorded:  # its events took the time of recording for their own
        segment.first_time += seconds
        segment.last_time += seconds
    segment.first_recorded += seconds
    segment.last_recorded += seconds
