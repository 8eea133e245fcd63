"""Operations that declare, change, describe and remove stores."""

from contextlib import suppress

from sourcekeep import results
from sourcekeep.api.operations.calls import Call, Permitted, call_as_owner, operation
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Denied
from sourcekeep.repair.builders.kg_profiles import finds_facts_by_words
from sourcekeep.repair.builders.kg_schema import Schema
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.operations import descriptions, registry
from sourcekeep.repair.operations.store_options import GivenOptions
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.upkeep import timetable


@operation("stores.manage")
def add_store(call: Permitted, store: str, kind: Kind, options: GivenOptions) -> results.Store:
    """Declare a store, which a repair then builds. The options are those of `store add`, with underscores."""
    authorize_schema(call, store, options)
    return registry.add(call.runtime, call.permit, store, kind, options)


@operation("stores.manage")
def adopt_store(
    call: Permitted, store: str, place: Location | str, kind: Kind | None, options: GivenOptions
) -> results.Store:
    """Register a store that something else built. `place` may be a name from the settings."""
    authorize_schema(call, store, options)
    return registry.adopt(call.runtime, call.permit, store, place, kind, options)


@operation("stores.manage")
def change_store(call: Permitted, store: str, options: GivenOptions) -> results.Store:
    """Change a store's options. One that is given as None goes back to its default."""
    authorize_schema(call, store, options)
    return registry.change(call.runtime, call.permit, store, options)


@operation("stores.manage")
def read_store(call: Permitted, store: str, *, replace_copy: bool = False) -> results.Store:
    """Take a reading of an adopted store now. With `replace_copy`, it replaces the copy however little it finds."""
    return registry.read(call.runtime, call.permit, store, replace_copy=replace_copy)


@operation("stores.manage")
def remove_store(call: Permitted, store: str, *, drop_orphans: bool = False) -> None:
    """Remove a store and its items. The source stays."""
    registry.remove(call.runtime, call.permit, store, drop_orphans=drop_orphans)


@operation("stores.read")
def show_store(call: Permitted, store: str) -> results.Store:
    """Return a store's options, generations and last runs."""
    return descriptions.show(call.runtime, call.permit, store)


@operation("stores.read")
def list_stores(call: Permitted) -> list[results.Store]:
    """Return the stores that the caller may see."""
    stores = descriptions.list_stores(call.runtime, call.permit)
    return [store for store in stores if call.may_use_store("stores.read", store.name)]


def count_by_tenant(service: Service, purpose: str) -> dict[str, int]:
    """Return how many stores the ledger's owner may see in each tenant that has any."""
    counts = {}
    for tenant in timetable.tenants(service.ledger):
        with suppress(Denied):
            counts[tenant] = len(list_stores(call_as_owner(service, tenant, purpose)))
    return {tenant: count for tenant, count in counts.items() if count}


def authorize_schema(call: Call, store: str, options: GivenOptions) -> None:
    """Let only a caller who may read the events supply a schema that finds facts in prose by its own wording.

    Each pattern, cue or telling name tests a guess at the events, since a repair tells how many facts it found.
    """
    if options.get("schema") is None:
        return
    try:
        schema = Schema.model_validate(options["schema"])
    except ValueError:
        return  # The store's options are refused next, with the cause.
    if finds_facts_by_words(schema):
        call.authorize("events.read", each_class=True, store=store)
