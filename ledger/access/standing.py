"""The server's side of a console session, for a token and for a person alike.

A session is bound to the *stamp* that its principal had when it began. Signing out changes the stamp, and so does a
revocation. It follows from the ledger alone, so every replica sees that at once.
"""

from typing import NamedTuple

from sourcekeep.ledger.access import labels, tokens
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Token


class Standing(NamedTuple):
    """A token or a person that has neither expired nor been revoked."""

    label: str | None
    stamp: str


def find(tx: Transaction, principal_id: str) -> Standing | None:
    """Return a principal's standing, or None if it is unknown, has expired or was revoked."""
    token = guarded.first(tx, Token, Token.id == principal_id)
    if token is None or tokens.is_revoked(token) or token.expires <= tx.now:
        return None
    stamp = tx.ledger.keys.digest("session", token.id, token.digest, token.sign_outs)
    return Standing(labels.unseal(tx, token.id, token.label), stamp.hex())


def sign_out(ledger: Ledger, principal_id: str) -> None:
    """End all of a principal's sessions. The caller must have authenticated it."""
    with ledger.write() as tx:
        token = guarded.first(tx, Token, Token.id == principal_id)
        if token is not None:
            token.sign_outs += 1
            guarded.save(tx, token)
