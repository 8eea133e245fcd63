"""Keep, sealed, where an adopted store is and how its items were linked when it was last read.

That lets a verdict be given when the store itself is lost. None of the store's text is kept.
"""

from dataclasses import dataclass, field

import orjson

from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Adoption
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp
from sourcekeep.ledger.keys.sealing import context
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Adopted


class RecordLost(KeyMissing, IntegrityFailure):
    """An adopted store's record was sealed under a key that was given up. Like damage, that stops no erasure."""

    def __init__(self, store: Store):
        super().__init__(
            f"The record of the adopted store {store.name} was lost with its key.",
            f"{store.command('store remove', '--drop-orphans')}, and adopt it again",
        )


@dataclass(frozen=True)
class Compared:
    """A drill's comparison of the store's items with a rebuild."""

    at: str
    counts: dict[str, list[int]]  # by subject: how many items came back, and of how many
    missed: list[str]  # the tags of those that did not


@dataclass(frozen=True)
class AdoptionRecord:
    """What is known of an adopted store without reading it."""

    location: Location
    summary: Adopted
    # The items that have no source: from each one's tag to the keyed hash of its subject, which is empty if unknown.
    unsourced: dict[str, str] = field(default_factory=dict)
    read_at: float = 0.0  # when the place last answered, even if it was empty
    counts: dict[str, int] | None = None  # of its items then, by subject; None if release 0.1.0 read it
    # By tag, for items that need a time and give none: the times of the readings between which each first appeared.
    sightings: dict[str, list[float]] = field(default_factory=dict)
    # By subject: when an erasure last read that subject's items alone, if that was after `read_at`.
    subjects_read_at: dict[str, float] = field(default_factory=dict)
    # By subject: how many items the summary counts under each kind of link. None if release 0.1.0 read it.
    links: dict[str, dict[str, int]] | None = None
    compared: Compared | None = None

    copied_at: str | None = None  # the time of the last reading that the copy agreed with
    copy_written: float = 0.0  # when its generation had last been written then
    copied_counts: dict[str, int] = field(default_factory=dict)  # of the items in that reading, by subject
    copy_fault: str | None = None  # why the last reading did not replace the copy


def load(tx: Transaction, store: Store) -> AdoptionRecord:
    """Return the record of an adopted store. Every such store has one, so its absence raises as tampering does."""
    row = guarded.first(tx, Adoption, Adoption.store == store.row.id)
    if row is None:
        raise guarded.Altered(tx, Adoption)
    try:
        plain = tx.ledger.key_sets.unseal("adoption", row.sealed, context("adoption", row.store))
    except KeySetGivenUp:
        raise RecordLost(store) from None
    location, summary, unsourced, *more = orjson.loads(plain)
    fields = more[0] if more else {}  # Format 1 had none.
    if compared := fields.get("compared"):
        fields["compared"] = Compared(**compared)
    return AdoptionRecord(Location(**location), Adopted(**summary), unsourced, **fields)


def save(tx: Transaction, store: Store, record: AdoptionRecord) -> None:
    """Seal a store's record, in place of any earlier one."""
    location = record.location.model_dump(mode="json")
    more = {name: value for name, value in vars(record).items() if name not in ("location", "summary", "unsourced")}
    plain = orjson.dumps([location, record.summary, record.unsourced, more])
    sealed = tx.key_set.seal("adoption", plain, context("adoption", store.row.id))
    guarded.save(tx, Adoption(store=store.row.id, sealed=sealed))


def item_tag(tx: Transaction, store: Store, item_id: str) -> str:
    """Return the keyed hash by which an item is recorded, since its id may be its text."""
    digest = tx.ledger.keys.hash("adopted", store.row.id, item_id)
    return digest[:8].hex()
