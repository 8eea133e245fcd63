"""List the items of an adopted store as they stand, each with its link to source."""

from dataclasses import dataclass

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, tombstones
from sourcekeep.ledger.histories.events import Label
from sourcekeep.repair.adoption import adoption_records, adoptions, linking
from sourcekeep.repair.adoption.linking import Link, LinkKind
from sourcekeep.repair.recall import listing
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Source


@dataclass(frozen=True)
class AdoptedItem:
    """One of an adopted store's own items."""

    id: str  # in the adopted store
    subject: str | None
    text: str | None  # None where the ledger has deleted its source or its subject
    link: LinkKind
    sources: list[Source]


@dataclass(frozen=True)
class AdoptedItems:
    """One page of an adopted store's own items."""

    store: str
    items: list[AdoptedItem]
    next_cursor: str | None


def list_links(
    runtime: Runtime, permit: Permit, name: str, subject: str | None, *, after: int = -1, limit: int | None = None
) -> AdoptedItems:
    """Read an adopted store, and return one page of its items. The read goes into the audit trail."""

    def read(tx: Transaction, store: Store) -> AdoptedItems:
        if not store.row.adopted:
            raise UsageError(f"{name} is not an adopted store.", store.command("store items"))
        page = listing.paginate(_read_links(tx, store, subject), after, limit)
        return AdoptedItems(name, _describe(tx, page.members), page.next_cursor)

    return listing.read_listing(runtime, permit, name, subject, read)


def _read_links(tx: Transaction, store: Store, subject: str | None) -> list[Link]:
    location = adoption_records.load(tx, store).location
    links = linking.link_items(tx, store, adoptions.read(location))
    if subject is None:
        return list(links)
    subject_hash = tx.ledger.keys.subject(store.row.tenant, subject)
    return [link for link in links if link.subject == subject_hash]


def _describe(tx: Transaction, links: list[Link]) -> list[AdoptedItem]:
    cited_segments = [cited.segment for link in links for cited in link.cited]
    labels = events.labels(tx, cited_segments)
    erased_subjects = tombstones.find(tx, {link.subject for link in links})
    return [
        AdoptedItem(
            id=link.item.id,
            subject=link.item.subject,
            text=_showable_text(link, subject_was_erased=link.subject in erased_subjects),
            link=link.kind,
            sources=_sources(link, labels),
        )
        for link in links
    ]


def _showable_text(link: Link, *, subject_was_erased: bool) -> str | None:
    """Return the item's text, unless that could show what the ledger has deleted."""
    if link.kind == "deleted":
        return None
    if subject_was_erased and link.kind != "id":  # Only an id shows that it comes from after the subject's return.
        return None
    return link.item.text


def _sources(link: Link, labels: dict[int, Label]) -> list[Source]:
    sources = []
    for segment, event_id in link.cited:
        if label := labels.get(segment.id):
            sources.append(Source(label.subject, label.history, event_id))
    return sources
