"""All that is held about one person: source and derived, with provenance."""

from dataclasses import dataclass

from sourcekeep import results
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.reading import reading
from sourcekeep.repair.quality import probes
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import entries, generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store


@dataclass(frozen=True)
class Derived:
    store: str
    kind: str
    generation: int | None  # None for the work of a stopped repair
    active: bool
    writer: str
    items: list[results.Item]
    imported: list[str]  # JSON: each imported record as it came, with the metadata and vector that no item shows


@dataclass(frozen=True)
class SubjectExport:
    subject: str
    exported: str
    histories: list[results.History]  # with other people's histories that are also about the subject
    events: list[results.Event]
    stores: list[Derived]
    probes: list[Probe]
    unreadable: int
    withheld: int  # events of other people's histories, which were left out with all that derives from them


def export_subject(runtime: Runtime, permit: Permit, subject: str, *, include_others: bool = False) -> SubjectExport:
    """Return the subject's events, items and probes, and list every history that is about them.

    Other people's histories hold those people's own words, so their content is given only with `include_others`.
    """

    def read(tx: Transaction) -> SubjectExport:
        hashed = tx.ledger.keys.subject(permit.tenant, subject)
        about = segments.about(tx, permit.tenant, hashed)
        found = [segment for segment in about if include_others or segment.subject == hashed]
        left_out = [segment for segment in about if not include_others and segment.subject != hashed]
        readable = reading.readable(tx, permit.tenant, about, permit.sees_held)
        wanted = [(segment, readable[segment.id]) for segment in found if readable[segment.id]]
        opened = reading.open_events(tx, wanted, segments.corrected(found), original=True)
        opened.require_keys()
        every_store = stores.of_tenant(runtime, tx, permit.tenant)
        derived = [pair for store in every_store for pair in _derived(tx, store, found, permit.sees_held)]
        return SubjectExport(
            subject,
            iso_second(tx.now),
            reading.history_page(tx, permit.tenant, about).histories,
            opened.events,
            [each for each, _ in derived if each.items or each.imported],
            [probe for store in every_store for probe in probes.of_store_and_plans(tx, store, found)],
            opened.unreadable + sum(damaged for _, damaged in derived),
            sum(readable[segment.id].bit_count() for segment in left_out),
        )

    return reading.read_about(runtime.ledger, permit, subject, read)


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
