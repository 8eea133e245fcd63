"""Export all that is held about one person: their source, and what was derived from it, with its provenance."""

from dataclasses import dataclass

from sourcekeep import results
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import manifests, segments, visibility
from sourcekeep.ledger.reading import history_listing, opening, subject_reads
from sourcekeep.repair.quality import stored_probes
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import entries, generations, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store


@dataclass(frozen=True)
class Derived:
    """What one generation of one store holds about the subject."""

    store: str
    kind: str
    generation: int | None  # None for the work of a stopped repair
    active: bool
    writer: str
    items: list[results.Item]
    imported: list[str]  # JSON: each imported record as it came, with the metadata and vector that no item shows


@dataclass(frozen=True)
class SubjectExport:
    """All that is held about one person."""

    subject: str
    exported: str
    histories: list[results.History]  # with other people's histories that are also about the subject
    events: list[results.Event]
    stores: list[Derived]
    probes: list[Probe]
    unreadable: int  # events and items that did not open
    withheld: int  # events of other people's histories, which were left out with all that derives from them


def export_subject(runtime: Runtime, permit: Permit, subject: str, *, include_others: bool = False) -> SubjectExport:
    """Return the subject's events, items and probes, and list every history that is about them.

    Other people's histories hold those people's own words, so their content is given only with `include_others`.
    """

    def read(tx: Transaction) -> SubjectExport:
        return _export(runtime, tx, permit, subject, include_others)

    return subject_reads.read_about(runtime.ledger, permit, subject, read)


def _export(runtime: Runtime, tx: Transaction, permit: Permit, subject: str, include_others: bool) -> SubjectExport:
    subject_hash = tx.ledger.keys.subject(permit.tenant, subject)
    about = segments.about_subject(tx, permit.tenant, subject_hash)
    readable = opening.readable(tx, about, permit.sees_held)
    included = []
    withheld = 0
    for segment in about:
        if include_others or segment.subject == subject_hash:
            included.append(segment)
        else:
            withheld += readable[segment.id].bit_count()

    to_open = [(segment, readable[segment.id]) for segment in included if readable[segment.id]]
    opened = opening.open_events(tx, to_open, visibility.corrected_events(included), original=True)
    opened.require_keys()

    unreadable = opened.unreadable
    derived = []
    probes = []
    for store in stores.list_stores(runtime, tx, permit.tenant):
        # Every generation counts, whatever the store's scope and size cap are today.
        for generation in _with_items(tx, store):
            loaded = entries.load(tx, generation, included, permit.sees_held)
            unreadable += loaded.damaged
            derived.append(_derived(store, generation, loaded.entries))
        probes += stored_probes.of_store_and_plans(tx, store, included)

    return SubjectExport(
        subject=subject,
        exported=iso_second(tx.now),
        histories=history_listing.history_page(tx, about).histories,
        events=opened.events,
        stores=[memory for memory in derived if memory.items or memory.imported],
        probes=probes,
        unreadable=unreadable,
        withheld=withheld,
    )


def _with_items(tx: Transaction, store: Store) -> list[Generation]:
    """Return the generations that hold items: those that were activated, in order, and then the others."""
    unpruned = manifests.with_items(tx, store.row.id)
    unpruned.sort(key=lambda generation: (generation.number is None, generation.number or generation.id))
    return [generation for generation in unpruned if generation.fingerprint != generations.PROBES]


def _derived(store: Store, generation: Generation, loaded: list[Entry]) -> Derived:
    imported = [entry.item.imported.original for entry in loaded if entry.item.imported]
    arranged = views.arrange(store, loaded)
    return Derived(
        store=store.name,
        kind=store.kind,
        generation=generation.number,
        active=generation.id == store.row.active,
        writer=generation.recipe["name"],
        items=list(map(views.item_view, arranged)),
        imported=imported,
    )
