"""Keep credentials out of a store: mask its source before a build, and mask on reading whatever was built otherwise.

A segment that was built from masked source has one more part, with no items, which counts what was masked. Items
without it may hold anything: they were imported, or built by an earlier release, or built with `keep_secrets`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from sourcekeep.ledger.base import credentials
from sourcekeep.ledger.base.credentials import Span
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, StoreRow
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.events import Event, Label, OpenedSegment
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.items import Item, Part, Parts
from sourcekeep.repair.stores.stores import Store

MASKED = "masked"  # the key of that part, and of the count in its tally


class Masked(NamedTuple):
    """Events as a store's models may see them."""

    events: list[Event]
    parts: Parts  # the part that counts what was masked, unless the store keeps secrets


def for_build(store: Store, raw: list[Event]) -> Masked:
    """Mask the events that a store is built from. For an index they keep their offsets, which its vectors point to."""
    if store.options.keep_secrets:
        return Masked(raw, parts={})
    hide = credentials.blank_spans if store.kind == "embeddings" else credentials.replace_spans

    shown = []
    count = 0
    for event in raw:
        spans = credentials.find(event.text)
        count += len(spans)
        shown.append(replace(event, text=hide(event.text, spans)) if spans else event)
    return Masked(shown, {MASKED: Part(tally=Counter({MASKED: count}))})


def open_source(tx: Transaction, store: Store, wanted: Iterable[tuple[Segment, int]]) -> Iterator[OpenedSegment]:
    """Open segments as `events.open_segments` does, with each event's text as the store's models may see it."""
    for source in events.open_segments(tx, wanted):
        yield replace(source, events=[replace(event, text=as_shown(store, event.text)) for event in source.events])


def as_shown(store: Store, text: str) -> str:
    """Return a text as the store's models may see it."""
    if store.options.keep_secrets:
        return text
    return credentials.mask(text)


def allows(store: Store, text: str) -> bool:
    """Return whether the store may hold the text as it is."""
    return as_shown(store, text) == text


def keeps_secrets(tx: Transaction, generation: Generation) -> bool:
    """Return whether the generation's store has `keep_secrets` today."""
    row = guarded.first(tx, StoreRow, StoreRow.id == generation.store)
    return row is not None and bool(row.options.get("keep_secrets"))


class _Found(NamedTuple):
    text: str  # of an event
    spans: list[Span]


class Screen:
    """Masks the items of one segment as they are read. `source` is whatever is left of its events."""

    def __init__(self, source: list[Event]):
        self._found = {event.position: _Found(event.text, credentials.find(event.text)) for event in source}

    def apply(self, item: Item, text: str) -> tuple[Item, str]:
        """Return an item and its text, both masked. If there was nothing to mask, they are equal to those given."""
        cited = [self._found[source.position] for source in item.sources if source.position in self._found]
        if item.stretch:
            event_text, spans = cited[0]
            return item, credentials.mask_stretch(event_text, spans, *item.stretch)

        known = [event_text[start:end] for event_text, spans in cited for start, end in spans]
        item = replace(item, text=credentials.mask_derived(text, known), qualifier=credentials.mask(item.qualifier))
        if item.fact:
            subject, predicate, value = item.fact
            fact = credentials.mask_derived(subject, known), predicate, credentials.mask_derived(value, known)
            item = replace(item, fact=fact)
        if item.given:
            metadata = credentials.mask_json(item.given.metadata, found=[])
            item = replace(item, given=item.given._replace(metadata=metadata))
        return item, item.text


def screens(tx: Transaction, built: list[tuple[Segment, Label, Parts]], *, mask_all: bool) -> dict[int, Screen]:
    """Return, by id, a screen for each segment that needs one.

    An index needs one where its build masked something, since its text is read from the raw events. With `mask_all`,
    so does whatever was not built from masked source.
    """

    def needs_screen(parts: Parts) -> bool:
        if MASKED not in parts:
            return mask_all
        return parts[MASKED].tally[MASKED] > 0 and any(item.stretch for part in parts.values() for item in part.items)

    wanted = [(segment, segment.stored) for segment, _, parts in built if needs_screen(parts)]
    return {source.segment.id: Screen(source.events) for source in events.open_segments(tx, wanted)}
