"""The user's own Rego files, as the ledger stores them. The built-in files are never stored, so upgrades renew them."""

from collections.abc import Mapping

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import AppliedPolicy


def applied_files(tx: Transaction) -> dict[str, str]:
    """Return the text of the user's files that are in force, by name."""
    latest = guarded.first(tx, AppliedPolicy, order=col(AppliedPolicy.id).desc())
    if latest is None:
        return {}
    return latest.files


def put_in_force(tx: Transaction, files: Mapping[str, str]) -> None:
    """Store these files in place of the user's earlier ones. The caller has checked that they make a sound policy."""
    if files != applied_files(tx):
        guarded.save(tx, AppliedPolicy(id=tx.version, files=dict(files)))
