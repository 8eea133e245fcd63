"""Store JSON values that are found by their hash, and so cannot be edited unnoticed.

Pages hold no content, only ids and counts. They are not journalled: like items, they come back from a backup.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import orjson
from sqlalchemy import bindparam, select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Page

_DIGEST_DIGITS = 32
_SELECT = select(col(Page.body)).where(
    col(Page.owner) == bindparam("owner"), col(Page.digest).in_(bindparam("digests", expanding=True))
)


def read(tx: Transaction, owner: str, digests: Iterable[str]) -> dict[str, Any]:
    """Return the values of an owner's pages, by their hash. One that is missing or was changed is left out."""
    values = {}
    for batch in batching.batches(digests):
        for body in tx.db.execute(_SELECT, {"owner": owner, "digests": batch}).scalars():
            if isinstance(body, bytes) and (digest := _hash(body)) in batch:
                values[digest] = orjson.loads(body)
    return values


def write(tx: Transaction, owner: str, values: dict[str, Any]) -> dict[str, str]:
    """Store each value as a page, and return the pages' hashes under the same keys."""
    bodies = {key: orjson.dumps(value, default=list, option=orjson.OPT_SORT_KEYS) for key, value in values.items()}
    digests = {key: _hash(body) for key, body in bodies.items()}
    rows = [{"owner": owner, "digest": digests[key], "body": body} for key, body in bodies.items()]
    queries.upsert(tx.db, Page, rows)
    return digests


def remove(tx: Transaction, owner: str, digests: Iterable[str]) -> None:
    """Delete those of an owner's pages that have these hashes."""
    for batch in batching.batches(digests):
        queries.remove(tx.db, Page, Page.owner == owner, col(Page.digest).in_(batch))


def keep_only(tx: Transaction, owner: str, digests: Iterable[str]) -> None:
    """Delete all of an owner's pages but those that have these hashes."""
    stored = tx.db.execute(select(col(Page.digest)).where(col(Page.owner) == owner)).scalars()
    remove(tx, owner, set(stored) - set(digests))


def _hash(body: bytes) -> str:
    return sha256(body).hexdigest()[:_DIGEST_DIGITS]
