"""Keep on record which events did not open at the last drill, repair or verification, so that verdicts can say so.

Damage is a mask of events for each segment id. Two ids that no segment has stand for damage to the whole ledger.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.db.tables import Damage

ROWS_ALTERED = 0  # Guarded rows were found to differ from the journal.
DATABASE_UNSOUND = -1  # The events could not all be read, and no verification has read them since.


def known_damage(tx: Transaction) -> dict[int, int]:
    """Return, by segment id, a mask of the events that are on record as damaged. Mended segments are left out."""
    damage = {}
    for row in guarded.rows(tx, Damage):
        mask = int(row.positions, 16)
        if mask:
            damage[row.segment] = mask
    return damage


def damaged_segments(tx: Transaction) -> set[int]:
    """Return the ids that have damage on record. This authenticates nothing, so it works while rows are altered."""
    query = select(col(Damage.segment)).where(col(Damage.positions) != "0")
    return set(tx.db.execute(query).scalars())


def record_damage(tx: Transaction, checked: dict[int, int]) -> None:
    """Record, for each segment that was read in full, a mask of the events that did not open. 0 marks it as mended."""
    on_record = damaged_segments(tx)
    rows = []
    for segment_id, mask in checked.items():
        if mask or segment_id in on_record:
            rows.append({"segment": segment_id, "positions": f"{mask:x}"})
    guarded.overwrite(tx, Damage, rows)


@contextmanager
def noting_unsoundness(ledger: Ledger) -> Iterator[None]:
    """Record DATABASE_UNSOUND, if that is still possible, when damage to the database itself stops the block.

    Such work has found no event corrupt, and must fail every verdict all the same.
    """
    try:
        yield
    except failures.Unsound:
        with suppress(SourcekeepError), ledger.write() as tx:
            record_damage(tx, {DATABASE_UNSOUND: 1})
        raise
