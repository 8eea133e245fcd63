"""All that is held about one person: source and derived, with provenance."""

from dataclasses import dataclass

from sourcekeep.ledger import reading, segments
from sourcekeep.ledger.core import Caller, Transaction
from sourcekeep.ledger.reading import EventView, HistoryView
from sourcekeep.ledger.segments import Segment
from sourcekeep.ledger.times import iso_second
from sourcekeep.repair import entries, generations, probes, stores, views
from sourcekeep.repair.probes import Probe
from sourcekeep.repair.runtime import Runtime
from sourcekeep.repair.stores import Store
from sourcekeep.repair.views import ItemView


@dataclass(frozen=True)
class Derived:
    store: str
    kind: str
    generation: int | None  # None for the work of a stopped repair
    active: bool
    writer: str
    items: list[ItemView]
    imported: list[str]  # JSON: each imported record as it came, with the metadata and vector that no item shows


@dataclass(frozen=True)
class SubjectExport:
    subject: str
    exported: str
    histories: list[HistoryView]
    events: list[EventView]  # with those of other people's histories that are also about the subject
    stores: list[Derived]
    probes: list[Probe]
    unreadable: int


def export_subject(runtime: Runtime, caller: Caller, subject: str) -> SubjectExport:
    def read(tx: Transaction, sees_held: bool) -> SubjectExport:
        found = segments.about(tx, caller.tenant, tx.ledger.keys.subject(caller.tenant, subject))
        page = reading.event_page(tx, caller.tenant, found, sees_held, original=True)
        every_store = stores.of_tenant(runtime, tx, caller.tenant)
        derived = [pair for store in every_store for pair in _derived(tx, store, found, sees_held)]
        return SubjectExport(
            subject,
            iso_second(tx.now),
            reading.history_page(tx, caller.tenant, found).histories,
            page.events,
            [each for each, _ in derived if each.items or each.imported],
            [probe for store in every_store for probe in probes.of_store_and_plans(tx, store, found)],
            page.unreadable + sum(damaged for _, damaged in derived),
        )

    return reading.read_about(runtime.ledger, caller, "export", subject, read)


def _derived(tx: Transaction, store: Store, found: list[Segment], sees_held: bool) -> list[tuple[Derived, int]]:
    """Every generation that has items, whatever the store's scope and size cap are today."""
    results = []
    for generation in generations.all_of(tx, store):
        if generation.fingerprint != generations.PROBES and not generation.pruned:
            loaded = entries.load(tx, generation, found, sees_held)
            imported = [entry.item.imported.original for entry in loaded.entries if entry.item.imported]
            listed = list(map(views.item_view, views.arrange(store, loaded.entries)))
            active = generation.id == store.row.active
            writer = generation.recipe["name"]
            derived = Derived(store.name, store.kind, generation.number, active, writer, listed, imported)
            results.append((derived, loaded.damaged))
    return results
