"""Tell a tenant from a misspelt name. A tenant begins with its first history, store or token."""

from sourcekeep.errors import NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import HoldRow, StoreRow, Token

DEFAULT = "default"


def exists(tx: Transaction, tenant: str) -> bool:
    if tenant == DEFAULT or tx.tenant(tenant).segment_versions:
        return True
    return any(guarded.first(tx, model, model.tenant == tenant) for model in (StoreRow, Token, HoldRow))


def require(tx: Transaction, tenant: str) -> None:
    """For an act that would otherwise succeed on nothing, and be taken for done."""
    if not exists(tx, tenant):
        raise NotFound(
            f"There is no tenant '{tenant}', so nothing was done.",
            f"check its spelling; to start it: sourcekeep token create --role agent --tenant {tenant}",
        )
