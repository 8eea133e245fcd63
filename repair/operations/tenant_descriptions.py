"""Describe a tenant to whoever runs the ledger."""

from dataclasses import replace

from sourcekeep import results
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import holds_in_force
from sourcekeep.repair.stores import stores


def describe(tx: Transaction, name: str) -> results.Tenant:
    """Return how much a tenant has, and when it was closed if it was."""
    valid_tokens = [token for token in tokens.unrevoked(tx, name) if tx.now < token.expires]
    described = results.Tenant(
        name=name,
        stores=len(stores.list_names(tx, name)),
        tokens=len(valid_tokens),
        holds=holds_in_force.count(tx, name),
    )

    closure = guarded.first(tx, Deletion, Deletion.id == tx.tenant(name).closed)
    if closure is None:
        return described
    return replace(described, closed=closure.statement["requested"], receipt=closure.id)
