"""Which remote models were shown a tenant's text. No deletion reaches them, so each receipt names them."""

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Disclosure


def note_disclosure(tx: Transaction, tenant: str, model: str) -> None:
    """Record that a remote model is being shown some of the tenant's text now."""
    guarded.save(tx, Disclosure(id=f"{tenant}/{model}", tenant=tenant, model=model, time=tx.now))


def models_since(tx: Transaction, tenant: str, time: float) -> list[str]:
    """Return the sorted names of the remote models that were shown any of the tenant's text at or after a time."""
    rows = guarded.rows(tx, Disclosure, Disclosure.tenant == tenant, col(Disclosure.time) >= time)
    return sorted(row.model for row in rows)
