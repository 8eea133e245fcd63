"""When a subject or a history was last erased, by the keyed hash of its name."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import bindparam, select
from sqlmodel import col

from sourcekeep.ledger import database
from sourcekeep.ledger.core import Transaction
from sourcekeep.ledger.tables import Tombstone

NEVER = -math.inf
_NAMED = select(col(Tombstone.name), col(Tombstone.time), col(Tombstone.changed)).where(
    col(Tombstone.name).in_(bindparam("names", expanding=True))
)


class Erased(NamedTuple):
    time: float
    version: int  # of the ledger


def leave(tx: Transaction, names: Iterable[bytes]) -> None:
    database.upsert(tx.db, Tombstone, [{"name": name, "time": tx.now, "changed": tx.version} for name in names])


def find(tx: Transaction, names: Iterable[bytes]) -> dict[bytes, Erased]:
    """Of those that have one."""
    rows = (row for batch in database.batches(names) for row in tx.db.execute(_NAMED, {"names": batch}))
    return {name: Erased(time, version) for name, time, version in rows}


def latest(tx: Transaction, names: Iterable[bytes]) -> float:
    """The time of the last erasure of any of them, or NEVER."""
    return max((erased.time for erased in find(tx, names).values()), default=NEVER)
