"""Which remote models were shown a tenant's text. No deletion reaches them, so each receipt names them."""

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Disclosure


def note_disclosure(tx: Transaction, tenant: str, model: str) -> None:
    """Record that a remote model is being shown some of the tenant's text now."""
    guarded.save(tx, Disclosure(id=f"{tenant}/{model}", tenant=tenant, model=model, time=tx.now))


def last_shown(tx: Transaction, tenant: str) -> dict[str, float]:
    """Return, by the name of each remote model, when it was last shown any of the tenant's text."""
    return {row.model: row.time for row in guarded.rows(tx, Disclosure, Disclosure.tenant == tenant)}
