"""Say which tenants there are. One begins with its first history, store, token or hold, and ends when it is closed."""

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import Denied, NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import HoldRow, StoreRow, Tenant, Token

DEFAULT = "default"  # the one tenant that always exists
_BEGIN_A_TENANT = (StoreRow, Token, HoldRow)


def require(tx: Transaction, tenant: str) -> None:
    """Raise NotFound unless the tenant exists. An act on a misspelt one would succeed on nothing, and pass for done."""
    if not exists(tx, tenant):
        raise NotFound(
            f"There is no tenant '{tenant}', so nothing was done.",
            "check its spelling; to start it: sourcekeep token create --role agent",
        )


def require_open(tx: Transaction, tenant: str) -> None:
    """Raise Denied if the tenant was closed. Whatever adds to a tenant calls this, in the transaction that does so."""
    if is_closed(tx, tenant):
        raise Denied(f"The tenant '{tenant}' was closed, so nothing can be added to it.", "use another tenant's name")


def is_closed(tx: Transaction, tenant: str) -> bool:
    """Return whether the tenant was closed, which is for good."""
    return bool(tx.tenant(tenant).closed)


def exists(tx: Transaction, tenant: str) -> bool:
    """Return whether the ledger has anything under this tenant's name."""
    if tenant == DEFAULT:
        return True

    row = tx.tenant(tenant)
    if row.segment_versions or row.closed:
        return True
    return any(guarded.first(tx, model, model.tenant == tenant) for model in _BEGIN_A_TENANT)


def list_names(tx: Transaction) -> list[str]:
    """Return the names of all tenants, in order. The default one is among them only once it has been used."""
    names = {row.name for row in guarded.rows(tx, Tenant) if row.segment_versions or row.closed}
    for model in _BEGIN_A_TENANT:
        names.update(tx.db.execute(select(col(model.tenant)).distinct()).scalars())
    return sorted(names)
