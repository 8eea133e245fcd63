"""Tell a tenant from a misspelt name. A tenant begins with its first history, store, token or hold."""

from sourcekeep.errors import NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import HoldRow, StoreRow, Token

DEFAULT = "default"  # the one tenant that always exists


def require(tx: Transaction, tenant: str) -> None:
    """Raise NotFound unless the tenant exists. An act on a misspelt one would succeed on nothing, and pass for done."""
    if not exists(tx, tenant):
        raise NotFound(
            f"There is no tenant '{tenant}', so nothing was done.",
            f"check its spelling; to start it: sourcekeep token create --role agent --tenant {tenant}",
        )


def exists(tx: Transaction, tenant: str) -> bool:
    """Return whether the ledger has anything under this tenant's name."""
    if tenant == DEFAULT:
        return True
    has_histories = tx.tenant(tenant).segment_versions != 0
    if has_histories:
        return True
    return any(guarded.first(tx, model, model.tenant == tenant) for model in (StoreRow, Token, HoldRow))
