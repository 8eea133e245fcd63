"""Remember when a subject or a history was last erased, by the keyed hash of its name.

What was captured under the name before that time is skipped if it comes again, so no second import undoes an erasure.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Tombstone
from sourcekeep.ledger.histories import waiting_traces

NEVER = -math.inf  # the time of erasure of a name that has no tombstone


class LastErasure(NamedTuple):
    """When a name was last erased."""

    time: float
    version: int  # of the ledger
    latest_time: float  # later than `time` only while the clock that disagreed with the ledger then is still doubted


def leave(tx: Transaction, names: Iterable[bytes]) -> None:
    """Record that these names are erased now, in place of any earlier tombstone. What waits under them goes too."""
    names = list(names)
    guarded.overwrite(tx, Tombstone, [{"name": name, "time": tx.now} for name in names])
    waiting_traces.erase(tx, names)


def find(tx: Transaction, names: Iterable[bytes]) -> dict[bytes, LastErasure]:
    """Return the last erasure of each of these names that has a tombstone."""
    erasures = {}
    for row in guarded.by_keys(tx, Tombstone, names):
        latest_time = row.time
        left_under_doubt = row.changed > tx.state.clock_version
        if left_under_doubt and tx.clock.jump > 0:
            latest_time += tx.clock.jump
        erasures[row.name] = LastErasure(time=row.time, version=row.changed, latest_time=latest_time)
    return erasures


def last_erased_at(tx: Transaction, names: Iterable[bytes]) -> float:
    """Return the time of the last erasure of any of these names, or NEVER."""
    times = [erasure.time for erasure in find(tx, names).values()]
    return max(times, default=NEVER)


def clamp_to_now(tx: Transaction) -> None:
    """Redate every tombstone that lies in the future. It would skip its person's new events until then."""
    in_the_future = guarded.rows(tx, Tombstone, col(Tombstone.time) > tx.clock.latest)
    leave(tx, [row.name for row in in_the_future])
