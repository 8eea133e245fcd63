"""The labels of tokens, and the names of people. Either may name someone, so both are sealed.

Everything else, such as the log, a receipt or a job, holds only the id that a label stands beside.
"""

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Token
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp
from sourcekeep.ledger.keys.sealing import Damaged, context

MAX_LENGTH = 200


def seal(tx: Transaction, principal_id: str, label: str | None) -> bytes:
    """Return a label as its row stores it."""
    if not label:
        return b""
    return tx.key_set.seal("label", label.encode(), context("label", principal_id))


def unseal(tx: Transaction, principal_id: str, sealed: bytes) -> str | None:
    """Return a stored label, or None if there is none or it does not open. `verify` reports a row that was changed."""
    if not sealed:
        return None
    try:
        return tx.ledger.key_sets.unseal("label", sealed, context("label", principal_id)).decode()
    except (Damaged, KeySetGivenUp):
        return None


def find(tx: Transaction, principal_id: str) -> str | None:
    """Return the label of a token or a person. The owner and the scheduler have none."""
    query = select(col(Token.label)).where(col(Token.id) == principal_id)
    sealed = tx.db.execute(query).scalar()
    return unseal(tx, principal_id, sealed or b"")
