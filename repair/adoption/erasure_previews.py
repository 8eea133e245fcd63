"""Say beforehand how many items an erasure would leave in the adopted stores that it cannot purge."""

from collections.abc import Set
from contextlib import suppress
from typing import NamedTuple

from sourcekeep.errors import IntegrityFailure, MissingExtra
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.ledger.deletion import reaches
from sourcekeep.ledger.deletion.erasure_plans import ErasureOrder
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.plugins import Concern, OutsideItem
from sourcekeep.repair.adoption import adoption_records, adoptions, leftovers, own_sinks
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import AdoptedLeft


class Reading(NamedTuple):
    """What an adopted store holds now. Nothing of it is saved."""

    store: Store
    location: Location
    items: list[OutsideItem] | None  # None if it could not be read
    subjects: Set[bytes] | None  # those who were asked about, or None if it was read whole


def read_adopted(runtime: Runtime, tenant: str, order: ErasureOrder | None) -> list[Reading]:
    """Read what the order concerns of each of the tenant's adopted stores that is not also a sink.

    Without an order, each is read whole.
    """
    if order:
        order.selector.require_not_empty()
    adopted = []
    names = None
    # A store whose rows are damaged must not stop an erasure.
    with suppress(IntegrityFailure), runtime.ledger.read() as tx:
        for store in stores.list_stores(runtime, tx, tenant):
            if store.row.adopted:
                adopted.append((store, adoption_records.load(tx, store).location))
        if adopted and order:
            names = reaches.subject_names(tx, tenant, order.selector)

    return [_read(store, location, names) for store, location in adopted if not own_sinks.sink_at(store, location)]


def left_behind(readings: list[Reading], plan: Plan) -> list[AdoptedLeft]:
    """Return the stores that would still hold items which draw on what the plan erases."""
    left = []
    for store, location, items, subjects in readings:
        if subjects is not None and not plan.subjects() <= subjects:  # A shared history has been recorded since.
            items = _read(store, location, names=None).items
        if count := leftovers.preview(store, items, plan):
            left.append(AdoptedLeft(store.row.public_name, count))
    return left


def _read(store: Store, location: Location, names: dict[bytes, str] | None) -> Reading:
    """Read the items of these subjects, whose names are given by their keyed hashes, or else all items."""
    try:
        if names is None:
            return Reading(store, location, adoptions.read(location), subjects=None)
        concern = Concern(frozenset(names.values()))
        return Reading(store, location, adoptions.read(location, concern), subjects=set(names))
    except (Unanswered, MissingExtra):
        return Reading(store, location, items=None, subjects=None)
