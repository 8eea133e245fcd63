"""Stores that someone else built. They are only ever read, and none of their text is kept.

What is kept is how their items were linked at the last reading, so that the verdict can be given when the store
itself is lost. An item with no source stays on that record even once it has left the store: nothing could rebuild it.
"""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace

import orjson

from sourcekeep.errors import MissingExtra
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Held, Unanswered
from sourcekeep.ledger.db.tables import Adoption
from sourcekeep.ledger.histories import gaps
from sourcekeep.ledger.keys.sealing import context, seal, unseal
from sourcekeep.repair.adoption import linking
from sourcekeep.repair.adoption.linking import Link
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores import evidence, generations, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Adopted

ITEM = "item:"  # begins the key of a loss that is an adopted item, where others are segments


@dataclass(frozen=True)
class _Record:
    location: Location
    summary: Adopted
    unsourced: dict[str, str] = field(default_factory=dict)  # keyed hashes: of the item's id, and of its subject


def read(location: Location) -> list[Held]:
    with location.open("read", "The adopted store") as contents:
        return list(contents.held())


def begin(tx: Transaction, store: Store, location: Location, held: list[Held]) -> None:
    _save(tx, store, _linked(tx, store, _Record(location, Adopted(location.kind)), held))


def refresh(store: Store) -> list[Held]:
    """Read it again, since its agent goes on writing to it. Gives its items, or none if it could not be read."""
    if not store.row.adopted:
        return []
    ledger, held, fault = store.runtime.ledger, [], "The adopted store is empty."
    with ledger.read() as tx:
        place = location(tx, store)
    try:
        held = read(place)
    except (Unanswered, MissingExtra) as error:
        fault = error.message
    with ledger.read() as tx:
        guarded.require_latest(tx, Adoption, [store.row.id])
        old = _load(tx, store)
        new = _linked(tx, store, old, held) if held else replace(old, summary=replace(old.summary, fault=fault))
    if replace(new, summary=replace(new.summary, read_at=old.summary.read_at)) != old or _is_old(old, tx.clock.own):
        with ledger.write() as tx:
            stores.find_again(tx, store)
            _save(tx, store, new)
    return held


def to_give_back(tx: Transaction, store: Store, held: list[Held]) -> list[Link]:
    """The items that a rebuild should give back: all but those whose source was deleted, or accepted as lost."""
    newest = generations.newest(tx, store)
    accepted = newest.losses if newest else {}
    links = (link for link in linking.link(tx, store, held) if link.how != "deleted")
    return [link for link in links if link.how != "none" or ITEM + _tag(tx, store, link) not in accepted]


def location(tx: Transaction, store: Store) -> Location:
    return _load(tx, store).location


def summary(tx: Transaction, store: Store) -> Adopted | None:
    return _load(tx, store).summary if store.row.adopted else None


def survey(
    tx: Transaction,
    store: Store,
    model: ModelSpec | None,
    at: float | None = None,
    subject: bytes | None = None,
) -> Evidence:
    """The evidence in the store's scope. For each adopted item with no source, some was never retained."""
    in_scope = store.segments(tx, subject)
    if subject or store.row.subject:
        in_scope += gaps.of_unknown_subjects(tx, store.row.tenant, store.options.retention)
    found = evidence.survey(tx, in_scope, model, at)
    unsourced = _load(tx, store).unsourced if store.row.adopted else {}
    wanted = (subject or store.row.subject).hex()
    items = {
        ITEM + tag: {"never_retained": 1} for tag, whose in unsourced.items() if not wanted or whose in ("", wanted)
    }
    return replace(found, losses=found.losses | items)


def _linked(tx: Transaction, store: Store, old: _Record, held: list[Held]) -> _Record:
    unsourced, counts = dict(old.unsourced), Counter[str]()
    for link in linking.link(tx, store, held):
        counts[link.how] += 1
        tag = _tag(tx, store, link)
        if link.how == "none":
            unsourced[tag] = link.subject.hex()
        else:
            unsourced.pop(tag, None)
    found = counts.total(), counts["id"], counts["scope"], counts["deleted"], counts["none"]
    return _Record(old.location, Adopted(old.summary.format, *found, iso_second(tx.clock.own)), unsourced)


def _tag(tx: Transaction, store: Store, link: Link) -> str:
    return tx.ledger.keys.hash("adopted", store.row.id, link.item.id)[:8].hex()


def _is_old(record: _Record, now: float) -> bool:
    return not record.summary.fault and (record.summary.read_at or "") < iso_second(now - 3600)


def _save(tx: Transaction, store: Store, record: _Record) -> None:
    plain = orjson.dumps([record.location.model_dump(mode="json"), asdict(record.summary), record.unsourced])
    sealed = seal(tx.ledger.keys.records, plain, context("adoption", store.row.id))
    guarded.save(tx, Adoption(store=store.row.id, sealed=sealed))


def _load(tx: Transaction, store: Store) -> _Record:
    row = guarded.first(tx, Adoption, Adoption.store == store.row.id)
    if row is None:
        raise guarded.Altered(tx, Adoption)
    place, counts, unsourced = orjson.loads(unseal(tx.ledger.keys.records, row.sealed, context("adoption", row.store)))
    return _Record(Location(**place), Adopted(**counts), unsourced)
