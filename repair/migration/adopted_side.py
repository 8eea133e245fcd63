"""An adopted store's own items, as the old side of a migration. They are searched as ours are, and nothing is kept."""

from dataclasses import replace
from functools import cache

from sourcekeep.errors import Stopped
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.events import Label
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoptions, copy_homes
from sourcekeep.repair.builders.items import Cited, Given, Item
from sourcekeep.repair.models import calls, catalogue
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores import masking
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store


def is_in_use(store: Store) -> bool:
    """Return whether a store's readers have its adopted items, since nothing has been built here in their place."""
    return bool(store.row.adopted) and store.row.active is None


def to_entries(tx: Transaction, store: Store, read: list[OutsideItem], subjects: list[str]) -> list[Entry]:
    """Return the entries of these subjects, from a reading or else the copy. An item of no subject is everyone's."""
    items = adoptions.items_or_copy(tx, store, read)
    if not items:
        message = "The adopted store is empty or could not be read, so there is no old side to compare with."
        raise Stopped("no_old_side", message, store.command("store read"))

    names = {tx.ledger.keys.subject(store.row.tenant, subject): subject for subject in subjects}
    found = []
    segments_of = cache(lambda subject: frozenset(segment.id for segment in store.segments(tx, subject or None)))
    for position, link in enumerate(adoptions.showable(tx, store, items)):
        owners = subjects
        if link.subject:
            owners = [names[link.subject]] if link.subject in names else []
        if not owners or not link.item.text.strip():
            continue

        # What we published may be a pipeline's, which cites less than it saw.
        if link.kind == "id" and not link.item.marks:
            homes = frozenset(cited.segment.id for cited in link.cited)
        else:
            homes = segments_of(link.subject)
        item = replace(link.item, text=masking.as_shown(store, link.item.text))
        found += [_to_entry(item, owner, position, homes) for owner in owners]
    return found


def embed(store: Store, adopted: list[Entry], budget: Budget) -> None:
    """Give the entries of an adopted index their vectors, by the store's own embedder."""
    embedder = catalogue.embedder(store.spec)
    for batch in batching.batches(adopted, embedder.batch_size):
        passages = []
        for entry in batch:
            start, end = embedder.pieces(entry.text)[0]
            passages.append(embedder.spec.passage_prefix + entry.text[start:end])

        for entry, vector in zip(batch, calls.embed(embedder, passages, budget), strict=True):
            entry.vector = vector.astype("<f4").tobytes()


def _to_entry(item: OutsideItem, subject: str, position: int, homes: frozenset[int]) -> Entry:
    time = Cited(position=0, id="", seq=position, time=item.time or 0, dated=item.time is not None, speaker="")
    own = Item(copy_homes.ORIGIN, [time], item.text, given=Given(item.id, {}))

    # Each has a history of its own, so that a search takes no other item for its neighbour in a conversation.
    return Entry(own, Label(subject, history=item.id), item.text, orphan=False, homes=homes)
