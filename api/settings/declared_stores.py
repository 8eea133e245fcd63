"""Turn the [stores] tables into declarations: one for each store, with the files that it names read."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any

from pydantic import ValidationError

from sourcekeep.api.settings import record_files
from sourcekeep.api.settings.store_tables import StoreTable
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadInput, BadSetting, Conflict, NotFound, UsageError
from sourcekeep.ledger.base.validation import describe
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.repair.builders.kg_schema import read_schema_file
from sourcekeep.repair.operations import registry
from sourcekeep.repair.operations.declarations import Declaration
from sourcekeep.repair.stores.options import StoreOptions


def read(service: Service, leave_out: Container[str]) -> list[Declaration]:
    """Return the declarations of all tenants but those to leave out, by tenant and then by name."""
    declarations = []
    for key, table in service.settings.stores.items():
        for tenant in table.tenant:
            if tenant not in leave_out:
                with naming_table(key, tenant):
                    declarations.append(_declaration(service, key, table, tenant))
    return sorted(declarations, key=attrgetter("tenant", "name"))


def tenants(service: Service) -> set[str]:
    """Return the tenants for which any store is declared."""
    return {tenant for table in service.settings.stores.values() for tenant in table.tenant}


@contextmanager
def naming_table(table: str, tenant: str) -> Iterator[None]:
    """Say which table is at fault if the block refuses a declaration."""
    try:
        yield
    except (BadInput, BadSetting, Conflict, NotFound, Unanswered, UsageError) as error:
        message = f"Nothing was changed. [stores.{table}], in the tenant {tenant}: {error.message}"
        raise BadSetting(message, error.next_step, details=error.details) from None


def _declaration(service: Service, key: str, table: StoreTable, tenant: str) -> Declaration:
    named = Declaration(table=key, tenant=tenant, name=table.name or key, remove=table.remove)
    if table.remove:
        return named

    options = _options(service, table)
    probes = None
    if table.probes:
        probes = record_files.read_probes(service.place.path(table.probes))

    kind = table.kind
    place = None
    if table.adopt:
        place = registry.adoptable_place(service.runtime, tenant, table.adopt)
        kind = kind or registry.default_kind(service.runtime, place, options)
    assert kind  # The table has a kind, or a place.
    return replace(named, kind=kind, options=options, place=place, probes=probes)


def _options(service: Service, table: StoreTable) -> dict[str, Any]:
    """Return the table's options as `store add` would be given them. Raise BadSetting if any is unknown or unfit."""
    options = dict(table.model_extra or {})
    if isinstance(options.get("accept"), str):
        options["accept"] = options["accept"].replace(",", " ").split()
    if table.schema_file:
        options["schema"] = read_schema_file(record_files.existing(service.place.path(table.schema_file)))

    try:
        StoreOptions.model_validate(options)
    except ValidationError as error:
        raise BadSetting(f"{describe(error)}.", "sourcekeep store add --help lists the options") from None

    return {**options, "subject": table.subject}
