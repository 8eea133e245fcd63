"""The items of an adopted store as they stand, each with its link to source."""

from dataclasses import dataclass

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, tombstones
from sourcekeep.repair.adoption import adoptions, linking
from sourcekeep.repair.adoption.linking import How, Link
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Source


@dataclass(frozen=True)
class AdoptedItem:
    id: str  # in the adopted store
    subject: str | None
    text: str | None  # None where the ledger has deleted its source or its subject
    link: How
    sources: list[Source]


@dataclass(frozen=True)
class AdoptedItems:
    store: str
    items: list[AdoptedItem]
    next_cursor: str | None


def list_links(
    runtime: Runtime, permit: Permit, name: str, subject: str | None, *, after: int = -1, limit: int | None = None
) -> AdoptedItems:
    def read(tx: Transaction, store: Store) -> AdoptedItems:
        if not store.row.adopted:
            raise UsageError(f"{name} is not an adopted store.", store.command("store items"))
        wanted = subject and tx.ledger.keys.subject(permit.tenant, subject)
        held = adoptions.read(adoptions.location(tx, store))
        links = [link for link in linking.link(tx, store, held) if wanted in (None, link.subject)][after + 1 :]
        page = links[:limit]
        return AdoptedItems(name, _views(tx, page), str(after + len(page)) if len(page) < len(links) else None)

    return views.read_listing(runtime, permit, name, subject, read)


def _views(tx: Transaction, links: list[Link]) -> list[AdoptedItem]:
    labels = events.labels(tx, [segment for link in links for segment, _ in link.cited])
    erased = tombstones.find(tx, {link.subject for link in links})
    return [
        AdoptedItem(
            link.item.id,
            link.item.subject,
            None if link.how == "deleted" or (link.how != "id" and link.subject in erased) else link.item.text,
            link.how,
            [Source(*labels[segment.id], event_id) for segment, event_id in link.cited if segment.id in labels],
        )
        for link in links
    ]
