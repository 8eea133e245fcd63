"""Export all that is held about one person: their source, and what was derived from it, with its provenance."""

from dataclasses import dataclass

from sourcekeep import results
from sourcekeep.errors import NotFound
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import other_people
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import links, manifests, segments, visibility
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.reading import history_listing, opening, subject_reads
from sourcekeep.repair.operations.export_gaps import Gaps, Omission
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
    """All that is held about one person, or else what is missing from that."""

    subject: str
    linked: list[str]  # the person's other subjects, whose data it has too
    exported: str
    complete: bool
    lacks: list[Omission]  # empty if it is complete
    histories: list[results.History]  # with other people's histories that are also about the subject
    others: list[results.OtherHistory]  # just those
    included: list[str]  # the ids of those of them whose content it has
    events: list[results.Event]
    stores: list[Derived]
    probes: list[Probe]
    unreadable: int  # events and items that did not open
    withheld: int  # events of other people's histories, which were left out with all that derives from them


@dataclass(frozen=True)
class OthersWanted:
    """Which of other people's histories an export takes in. They hold those people's own words."""

    all: bool = False
    ids: frozenset[str] = frozenset()

    def __contains__(self, history_id: str) -> bool:
        return self.all or history_id in self.ids


def export_subject(runtime: Runtime, permit: Permit, selector: Selector, wanted: OthersWanted) -> SubjectExport:
    """Return the selected person's events, items and probes, and list every history that is about them."""

    def read(tx: Transaction) -> SubjectExport:
        return _export(runtime, tx, permit, selector, wanted)

    return subject_reads.read_about(runtime.ledger, permit, selector, read)


def _export(
    runtime: Runtime, tx: Transaction, permit: Permit, selector: Selector, wanted: OthersWanted
) -> SubjectExport:
    person = selector.person(tx, permit.tenant)
    about = segments.about_person(tx, permit.tenant, person)
    others = _others_histories(tx, [segment for segment in about if segment.subject not in person], wanted)
    included = [segment for segment in about if segment.subject in person or segment.history_id in wanted]

    readable = opening.readable(tx, about, permit.sees_held)
    to_open = [(segment, readable[segment.id]) for segment in included if readable[segment.id]]
    opened = opening.open_events(tx, to_open, visibility.corrected_events(included), original=True)
    opened.require_keys()
    withheld = sum(mask.bit_count() for mask in readable.values()) - sum(mask.bit_count() for _, mask in to_open)

    gaps = Gaps(
        unreadable=opened.unreadable,
        others=[history for history in others if history.id not in wanted],
        links_left=selector.links_left_out(tx, permit.tenant),
    )
    if not permit.sees_held:
        gaps.held_events = opening.count_held(tx, included)

    derived = []
    probes = []
    for store in stores.list_stores(runtime, tx, permit.tenant):
        derived += _read_store(tx, permit, store, included, gaps)
        probes += stored_probes.of_store_and_plans(tx, store, included)
        if _keeps_items_elsewhere(store, person):
            gaps.adopted_stores.append(store.name)

    lacks = gaps.explain()
    return SubjectExport(
        subject=selector.subject or "",
        linked=links.listed({subject: name for subject, name in person.items() if name != selector.subject}),
        exported=iso_second(tx.now),
        complete=not lacks,
        lacks=lacks,
        histories=history_listing.history_page(tx, about).histories,
        others=others,
        included=[history.id for history in others if history.id in wanted],
        events=opened.events,
        stores=[memory for memory in derived if memory.items or memory.imported],
        probes=probes,
        unreadable=gaps.unreadable,
        withheld=withheld,
    )


def _others_histories(tx: Transaction, shared: list[Segment], wanted: OthersWanted) -> list[results.OtherHistory]:
    """Describe the other people's histories that are kept. Raise NotFound if one that is wanted is not among them."""
    holds = Holds(tx).read_for(shared)
    kept = [segment for segment in shared if history_listing.is_kept(segment, tx.now, holds)]
    others = other_people.describe(tx, kept)
    if not wanted.ids <= {history.id for history in others}:
        raise NotFound(
            "A history that was chosen is not another person's history about this subject, or is no longer kept.",
            "export without it, and choose from the ids under `others`",
        )
    return others


def _read_store(tx: Transaction, permit: Permit, store: Store, included: list[Segment], gaps: Gaps) -> list[Derived]:
    """Open every generation, whatever the store's scope and size cap are today. Add to `gaps` what is left out."""
    derived = []
    for generation in _with_items(tx, store):
        if generation.fingerprint == generations.PROBES:
            gaps.held_probes += entries.count_held(tx, generation, included)
            continue
        loaded = entries.load(tx, generation, included, permit.sees_held)
        derived.append(_derived(store, generation, loaded.entries))
        gaps.unreadable += loaded.damaged
        gaps.outdated_items += loaded.left_out
        if not permit.sees_held:
            gaps.held_items += entries.count_held(tx, generation, included)
    return derived


def _keeps_items_elsewhere(store: Store, person: links.Names) -> bool:
    """Return whether this is an adopted store that may hold items of the person's, of which the ledger has no copy."""
    may_concern_them = not store.row.subject or store.row.subject in person
    return bool(store.row.adopted) and may_concern_them and not store.options.keep_copy


def _with_items(tx: Transaction, store: Store) -> list[Generation]:
    """Return the generations that hold items: those that were activated, in order, and then the others."""
    unpruned = manifests.with_items(tx, store.row.id)
    unpruned.sort(key=lambda generation: (generation.number is None, generation.number or generation.id))
    return unpruned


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
