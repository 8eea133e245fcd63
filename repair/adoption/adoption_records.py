"""Keep, sealed, where an adopted store is and how its items were linked when it was last read.

That lets a verdict be given when the store itself is lost. None of the store's text is kept.
"""

from dataclasses import asdict, dataclass, field

import orjson

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Adoption
from sourcekeep.ledger.keys.sealing import context, seal, unseal
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Adopted


@dataclass(frozen=True)
class AdoptionRecord:
    """What is known of an adopted store without reading it."""

    location: Location
    summary: Adopted
    # The items that have no source: from each one's tag to the keyed hash of its subject, which is empty if unknown.
    unsourced: dict[str, str] = field(default_factory=dict)


def load(tx: Transaction, store: Store) -> AdoptionRecord:
    """Return the record of an adopted store. Every such store has one, so its absence raises as tampering does."""
    row = guarded.first(tx, Adoption, Adoption.store == store.row.id)
    if row is None:
        raise guarded.Altered(tx, Adoption)
    plain = unseal(tx.ledger.keys.records, row.sealed, context("adoption", row.store))
    location, summary, unsourced = orjson.loads(plain)
    return AdoptionRecord(Location(**location), Adopted(**summary), unsourced)


def save(tx: Transaction, store: Store, record: AdoptionRecord) -> None:
    """Seal a store's record, in place of any earlier one."""
    location = record.location.model_dump(mode="json")
    plain = orjson.dumps([location, asdict(record.summary), record.unsourced])
    sealed = seal(tx.ledger.keys.records, plain, context("adoption", store.row.id))
    guarded.save(tx, Adoption(store=store.row.id, sealed=sealed))


def item_tag(tx: Transaction, store: Store, item_id: str) -> str:
    """Return the keyed hash by which an item is recorded, since its id may be its text."""
    digest = tx.ledger.keys.hash("adopted", store.row.id, item_id)
    return digest[:8].hex()
