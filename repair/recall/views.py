"""Arrange a store's items as a reader gets them, and describe them in the types that callers are given."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sourcekeep import results
from sourcekeep.errors import Conflict
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.items import CORRECTED
from sourcekeep.repair.recall import notes_view, overruling
from sourcekeep.repair.recall.graph_view import Graph
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.entries import Entry, by_subject
from sourcekeep.repair.stores.stores import Store


@dataclass(frozen=True)
class LeftOut:
    """The notes that did not fit under a store's size cap."""

    items: int = 0
    with_facts: int = 0  # those that are neither small talk nor superseded
    bytes: int = 0


@dataclass(frozen=True)
class ItemPage:
    """One page of the items of a store's active generation."""

    store: str
    generation: int | None
    writer: str | None
    items: list[results.Item]
    did_not_fit: LeftOut
    damaged: int  # items that did not open
    next_cursor: str | None
    adopted: bool  # if so, it has items of its own outside, which are not among these
    past_cap: list[int] = field(default_factory=list)  # the positions among `items` of notes beyond the size cap

    @property
    def is_of_copy(self) -> bool:
        """Whether these are the items of an adopted store's copy, which stands in until the store is built here."""
        return self.adopted and self.writer == "copy" and self.generation is None


@dataclass(frozen=True)
class SubjectMemory:
    """What the stores hold about one subject."""

    pages: list[ItemPage]
    unlisted: list[str]  # the built indexes, if the caller may not read the raw events that are their items


@dataclass(frozen=True)
class Neighbour(results.Item):
    """A fact, with its distance from the entity that was looked up."""

    hops: int = field(kw_only=True)


class Capped(NamedTuple):
    """The entries that fit under a store's size cap, and a count of the others."""

    kept: list[Entry]
    left_out: LeftOut


def built_generation(tx: Transaction, store: Store) -> Generation:
    """Return the active generation, or raise Conflict if the store has not been built."""
    generation = generations.active(tx, store)
    if generation is None:
        raise Conflict(f"{store.name} has not been built yet.", store.command("repair"))
    return generation


def subject_segments(tx: Transaction, store: Store, subject: str | None) -> list[Segment]:
    """Return the segments in a store's scope: all of them, or those of the subject with this name."""
    if subject is None:
        return store.segments(tx)
    return store.segments(tx, tx.ledger.keys.subject(store.row.tenant, subject))


def arrange(store: Store, entries: list[Entry], *, with_overruled: bool = False) -> list[Entry]:
    """Return the entries in order, with repeats merged and older values superseded. The size cap does not apply.

    What a person has changed or deleted is left out last, so that the values which it superseded do not come back.
    This changes the entries, so arrange each only once.
    """
    arranged = []
    for subject_entries in by_subject(entries):
        arranged += _arrange_subject(store, subject_entries)
    if store.kind == "embeddings":
        arranged.sort(key=lambda entry: entry.latest.seq)
    return [entry for entry in arranged if with_overruled or not entry.overruled]


def _arrange_subject(store: Store, entries: list[Entry]) -> list[Entry]:
    keys = store.runtime.ledger.keys
    if store.kind == "embeddings":
        overruling.mark_overruled(keys, entries)
        return entries

    notes = [entry for entry in entries if not entry.item.given]
    given = [entry for entry in entries if entry.item.given]
    facts = []
    if notes and store.kind == "kg":
        facts = Graph(notes, store.schema).facts
        notes = [entry for entry in notes if entry.item.origin == CORRECTED]
    overruling.mark_overruled(keys, [*facts, *notes, *given])
    return [*facts, *notes_view.merge(notes), *given]


def capped(store: Store, arranged: list[Entry]) -> Capped:
    """Fit each subject's arranged notes under the store's size cap. Other kinds, and copies, have no cap."""
    if store.kind != "notes" or all(entry.item.origin == "copied" for entry in arranged):
        return Capped(arranged, LeftOut())
    kept = []
    dropped = []
    for notes in by_subject(arranged):
        fitting = notes_view.choose_fitting(notes, store.max_bytes)
        kept += [note for note in notes if note in fitting]
        dropped += [note for note in notes if note not in fitting]

    with_facts = list(filter(notes_view.states_current_fact, dropped))
    dropped_bytes = sum(map(notes_view.size, dropped))
    return Capped(kept, LeftOut(items=len(dropped), with_facts=len(with_facts), bytes=dropped_bytes))


def item_view(entry: Entry) -> results.Item:
    """Return an entry as callers are given it."""
    fact = None
    if entry.fact:
        fact = results.Fact(*entry.fact)
    latest = entry.latest
    return results.Item(
        text=entry.text,
        origin=entry.item.origin,
        orphan=entry.orphan,
        sources=list(dict.fromkeys(entry.sources)),
        fact=fact,
        speaker=latest.speaker,
        time=iso(latest.time),
        status=entry.status,
        valid_from=_iso_if_known(entry.valid_from),
        valid_to=_iso_if_known(entry.valid_to),
        metadata=_metadata(entry),
    )


def _metadata(entry: Entry) -> dict[str, Any] | None:
    given = entry.item.given
    if given is None or not given.metadata:
        return None
    return dict(given.metadata)


def _iso_if_known(time: float | None) -> str | None:
    if time is None:
        return None
    return iso(time)
