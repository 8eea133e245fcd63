"""When a subject or a history was last erased, by the keyed hash of its name."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Tombstone

NEVER = -math.inf


class Erased(NamedTuple):
    time: float
    version: int  # of the ledger
    latest_time: float  # later than `time` only while the clock that disagreed with the ledger then is still doubted


def leave(tx: Transaction, names: Iterable[bytes]) -> None:
    guarded.overwrite(tx, Tombstone, [{"name": name, "time": tx.now} for name in names])


def find(tx: Transaction, names: Iterable[bytes]) -> dict[bytes, Erased]:
    """Of those that have one."""
    found = {}
    for row in guarded.by_keys(tx, Tombstone, names):
        ahead = max(0.0, tx.clock.jump) if row.changed > tx.state.clock_version else 0.0
        found[row.name] = Erased(row.time, row.changed, row.time + ahead)
    return found


def latest(tx: Transaction, names: Iterable[bytes]) -> float:
    """The time of the last erasure of any of them, or NEVER."""
    return max((erased.time for erased in find(tx, names).values()), default=NEVER)


def bring_back_from_the_future(tx: Transaction) -> None:
    """One that is dated after now would skip its person's new events until then."""
    future = guarded.rows(tx, Tombstone, col(Tombstone.time) > tx.clock.latest)
    leave(tx, [row.name for row in future])
