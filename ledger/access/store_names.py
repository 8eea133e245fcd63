"""Call each store by one name throughout the audit trail.

Most acts record a store's id, which stays true when its name is used again. A signed report records its name. Readers
are shown the public name, as on a receipt: a store for one subject may be named after them, so it goes by its id.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, select
from sqlmodel import col

from sourcekeep.ledger.core import guarded, sealed_acts
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Act, StoreRow

_ID_PREFIX = "st_"
# Every search runs this, and building a statement takes longer than running it.
_SELECT_ID = select(col(StoreRow.id)).where(
    col(StoreRow.tenant) == bindparam("tenant"), col(StoreRow.name) == bindparam("name")
)


def id_to_record(tx: Transaction, tenant: str, store: str) -> str:
    """Return the id of the tenant's store of this name. If it has none, return what was given."""
    store_id: str | None = tx.db.execute(_SELECT_ID, {"tenant": tenant, "name": store}).scalar()
    return store_id or store


class StoreNames:
    """The names of one tenant's stores, the removed ones included. Use it only while its transaction is open."""

    def __init__(self, tx: Transaction, tenant: str):
        self._tx = tx
        self._tenant = tenant

    def public_name(self, store: str) -> str:
        """Return the name to show for a store's id, or for a name that an act has recorded."""
        if store in self._of_present_stores:
            return self._of_present_stores[store]
        if store.startswith(_ID_PREFIX):
            return self._of_removed_stores.get(store, store)
        return store

    def in_details(self, details: dict[str, Any]) -> dict[str, Any]:
        """Return an act's details with the name as `store` and, if the act recorded it, the id as `store_id`."""
        store = details.get("store_id") or details.get("store")
        if not isinstance(store, str):
            return details
        named = {**details, "store": self.public_name(store)}
        named.pop("store_name", None)
        if store.startswith(_ID_PREFIX):
            named["store_id"] = store
        return named

    @cached_property
    def _of_present_stores(self) -> dict[str, str]:
        names = {}
        with suppress(guarded.Altered):  # The trail must stay readable then, and `verify` reports the row.
            for row in guarded.rows(self._tx, StoreRow, StoreRow.tenant == self._tenant):
                names[row.id] = names[row.name] = row.public_name
        return names

    @cached_property
    def _of_removed_stores(self) -> dict[str, str]:
        names = {}
        for act in queries.rows(self._tx.db, Act, Act.tenant == self._tenant, Act.action == "store.remove"):
            body = sealed_acts.read_act_body(self._tx.ledger, act)
            if "store_name" in body:  # Release 0.1.0 did not record it.
                names[body["store"]] = body["store_name"]
        return names
