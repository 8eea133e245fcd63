"""Say beforehand how many items an erasure would leave in the adopted stores that it cannot purge."""

from contextlib import suppress
from typing import NamedTuple

from sourcekeep.errors import IntegrityFailure, MissingExtra
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.ledger.deletion.erasure_plans import ErasureOrder
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoption_records, adoptions, leftovers, own_sinks
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import AdoptedLeft


class Reading(NamedTuple):
    """What an adopted store holds now. Nothing of it is saved."""

    store: Store
    items: list[OutsideItem] | None  # None if it could not be read


def read_adopted(runtime: Runtime, tenant: str, order: ErasureOrder) -> list[Reading]:
    """Read each of the tenant's adopted stores that is not also a sink."""
    order.selector.require_not_empty()
    adopted = []
    # A store whose rows are damaged must not stop an erasure.
    with suppress(IntegrityFailure), runtime.ledger.read() as tx:
        for store in stores.list_stores(runtime, tx, tenant):
            if store.row.adopted:
                adopted.append((store, adoption_records.load(tx, store).location))

    readings = []
    for store, location in adopted:
        if own_sinks.sink_at(store, location):
            continue
        try:
            readings.append(Reading(store, adoptions.read(location)))
        except (Unanswered, MissingExtra):
            readings.append(Reading(store, None))
    return readings


def left_behind(readings: list[Reading], order: ErasureOrder, plan: Plan) -> list[AdoptedLeft]:
    """Return the stores that would still hold items which draw on what the plan erases."""
    is_whole_subject = not order.selector.history and not order.selector.event
    erasing = plan.named_subject if is_whole_subject else None

    left = []
    for store, items in readings:
        if count := leftovers.preview(store, items, plan, erasing):
            left.append(AdoptedLeft(store.row.public_name, count))
    return left
