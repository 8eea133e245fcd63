"""Open a generation's items, with the names, text and vectors that a reader needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time
from operator import attrgetter
from typing import NamedTuple

from sourcekeep.ledger.base import credentials
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import events, memory, visibility
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.items import CORRECTED, Cited, Item, Part, Parts
from sourcekeep.repair.stores import item_corrections, item_spaces, masking
from sourcekeep.repair.stores.item_corrections import ItemCorrection
from sourcekeep.repair.stores.item_spaces import ItemSpace
from sourcekeep.results import Source

_RECENT_SOURCES = 8  # A merge looks no further back for duplicates, or a much-repeated item would take quadratic time.
_OWN_NOTE_WEIGHT = 100.0  # What a person wrote has the first claim to room under the size cap.


@dataclass(slots=True, eq=False)
class Entry:
    """An item in a view. Views merge and annotate entries, and nothing of that is stored."""

    item: Item
    label: Label  # the names of its subject and its history
    text: str
    orphan: bool
    vector: bytes = b""
    item_space: ItemSpace | None = None  # of the vector, if it is that of a note or a fact
    sources: list[Source] = field(default_factory=list)
    fact: tuple[str, str, str] | None = None  # the item's fact, with the subject's own name in place of "user"
    status: str = "current"  # or superseded, or contradicted
    valid_from: float | None = None
    valid_to: float | None = None
    homes: frozenset[int] = frozenset()  # the segments that it came from
    masked: bool = False  # whether a credential was masked as it was read
    corrections: Sequence[ItemCorrection] = ()  # all of its subject's
    overruled: bool = False  # whether a person has changed or deleted it

    def __post_init__(self) -> None:
        imported = self.item.imported
        if imported:
            self.status = imported.status
            self.valid_to = imported.valid_to
        if self.item.given:
            self.fact = self.item.fact

    @property
    def latest(self) -> Cited:
        """The last of the events that the item cites."""
        return self.item.sources[-1]

    def absorb(self, repeat: "Entry") -> None:
        """Take over the sources of an entry that says the same."""
        recent = self.sources[-_RECENT_SOURCES:]
        self.sources += [source for source in repeat.sources if source not in recent]
        self.orphan = self.orphan and repeat.orphan
        self.homes |= repeat.homes


class Loaded(NamedTuple):
    """What could be opened of a generation."""

    entries: list[Entry]
    damaged: int  # items that did not open
    left_out: int  # items that opened, but cite an event that no view shows


def load(
    tx: Transaction,
    generation: Generation,
    in_scope: list[Segment],
    sees_held: bool = False,
    *,
    as_stored: bool = False,
) -> Loaded:
    """Open the generation's items in these segments, which must be whole histories of one tenant.

    With `sees_held`, the result includes what is restricted, and what only a legal hold keeps. Credentials are
    masked, however the items were made, unless the store keeps secrets. People's own notes are among the entries.
    Items that are wanted `as_stored` are neither masked nor corrected.
    """
    homes = {segment.id: segment for segment in in_scope}
    holds = None
    if sees_held:
        holds = Holds(tx).read_for(in_scope)

    visible_rows = []
    for row in sorted(Manifest(generation).rows(tx, in_scope), key=attrgetter("segment")):
        segment = homes[row.segment]
        if row.complete and _is_visible(row, segment, holds, tx.now):
            visible_rows.append((row, segment))

    built = []
    damaged = 0
    for opened in memory.read(tx, visible_rows):
        if opened.body is None or opened.label is None:
            damaged += max(1, opened.header.items)
        else:
            built.append((opened.segment, opened.label, items.decode(opened.body)))

    hidden = visibility.out_of_view(in_scope)
    mask_all = not as_stored and not masking.keeps_secrets(tx, generation)
    loaded = list(from_parts(tx, built, hidden, item_spaces.of(generation), mask_all=mask_all))
    opened_items = sum(len(part.items) for _, _, parts in built for part in parts.values())
    left_out = opened_items - len(loaded)
    if not as_stored and (corrections := item_corrections.read(tx, in_scope)):
        for subjects_corrections in corrections.values():
            loaded += _own_notes(subjects_corrections, hidden, mask=mask_all)
        for entry in loaded:
            entry.corrections = corrections.get(entry.label.subject, ())
    return Loaded(loaded, damaged, left_out)


def count_held(tx: Transaction, generation: Generation, in_scope: list[Segment]) -> int:
    """Count the generation's items in these segments that `load` gives only with `sees_held`. It opens none."""
    homes = {segment.id: segment for segment in in_scope}
    holds = Holds(tx).read_for(in_scope)
    held = 0
    for row in Manifest(generation).rows(tx, in_scope):
        segment = homes[row.segment]
        if row.complete and _is_visible(row, segment, holds, tx.now) and not row.readable(segment, tx.now):
            held += row.items
    return held


def from_parts(
    tx: Transaction,
    built: Iterable[tuple[Segment, Label, Parts]],
    hidden: dict[int, int],
    item_space: ItemSpace | None = None,
    *,
    mask_all: bool = False,
) -> Iterator[Entry]:
    """Yield an entry for each item that was built from each segment.

    `hidden` gives, by segment, the events that no view shows, such as corrected ones. An item that cites one is left
    out at once, without waiting for a repair. A note or a fact has its vector only if that lies in `item_space`.
    `mask_all` masks even what was not built from masked source.
    """
    built = list(built)
    indexed = [segment for segment, _, parts in built if _points_to_events(parts)]
    event_texts = _read_event_texts(tx, indexed)
    screens = masking.screens(tx, built, mask_all=mask_all)
    for segment, label, parts in built:
        texts = event_texts.get(segment.id, {})
        hidden_events = hidden.get(segment.id, 0)
        orphan = tx.now >= segment.source_deadline
        homes = frozenset([segment.id])
        for item, vector in _with_vectors(parts.values(), item_space):
            text = _text(item, texts)
            if text is None or _cites_any(item, hidden_events):
                continue
            sources = [Source(label.subject, label.history, cited.id) for cited in item.sources]
            if item.given:
                sources = [source for source in sources if source.id]
                sources += [Source(label.subject, *other) for other in item.given.other_sources]
            entry = Entry(
                item=item,
                label=label,
                text=text,
                orphan=orphan,
                vector=vector,
                item_space=item_space if vector else None,
                sources=sources,
                homes=homes,
            )
            if segment.id in screens:
                entry = _screened(entry, screens[segment.id])
            yield entry


def by_subject(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Return each subject's entries, oldest first."""
    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.latest.time, entry.latest.seq)):
        groups.setdefault(entry.label.subject, []).append(entry)
    return list(groups.values())


def _own_notes(corrections: list[ItemCorrection], hidden: dict[int, int], *, mask: bool) -> Iterator[Entry]:
    """Yield the notes that a person wrote, word for word. No writer sees them, and they have no vectors."""
    for correction in item_corrections.still_worded(corrections):
        event = correction.event
        text = credentials.mask(event.text) if mask else event.text
        item = Item(CORRECTED, [Cited.of(event)], text, weight=_OWN_NOTE_WEIGHT, category=correction.change.category)
        if _cites_any(item, hidden.get(correction.segment.id, 0)):
            continue
        entry = Entry(item, correction.label, text, orphan=False, homes=frozenset([correction.segment.id]))
        entry.sources.append(Source(*correction.label, event.id))
        if correction.change.day:
            entry.valid_from = datetime.combine(correction.change.day, time(), UTC).timestamp()
        yield entry


def _screened(entry: Entry, screen: masking.Screen) -> Entry:
    item, text = screen.apply(entry.item, entry.text)
    if item == entry.item and text == entry.text:
        return entry
    return replace(entry, item=item, text=text, masked=True)


def _is_visible(row: MemoryHeader, segment: Segment, holds: Holds | None, now: float) -> bool:
    """Return whether a reader may see a row. `holds` is None unless the reader may see what they keep."""
    if holds is None or not row.has_key(segment):
        return row.readable(segment, now)
    if holds.on(segment):
        return True
    if row.needs_source:
        return now < segment.source_deadline
    return now < segment.memory_deadline


def _points_to_events(parts: Parts) -> bool:
    """Return whether the parts are those of an index, whose items have no text of their own."""
    return any(part.vectors and not part.space for part in parts.values())


def _read_event_texts(tx: Transaction, indexed: list[Segment]) -> dict[int, dict[int, str]]:
    """Return the text of each stored event, by segment and position."""
    texts = {}
    for opened in events.open_segments(tx, [(segment, segment.stored) for segment in indexed]):
        texts[opened.segment.id] = {event.position: event.text for event in opened.events}
    return texts


def _with_vectors(parts: Iterable[Part], item_space: ItemSpace | None) -> Iterator[tuple[Item, bytes]]:
    """Yield each item with its vector. That is empty if it has none or, like an orphan's, one of an earlier space."""
    wanted = item_space.space.fingerprint if item_space else ""
    for part in parts:
        width = 0
        if part.space == wanted:
            width = len(part.vectors) // max(1, len(part.items))
        for position, item in enumerate(part.items):
            start = position * width
            yield item, part.vectors[start : start + width]


def _text(item: Item, event_texts: dict[int, str]) -> str | None:
    """Return an item's own text, or the stretch of an event that a vector points to. That event may be unreadable."""
    if not item.stretch:
        return item.text
    event_text = event_texts.get(item.sources[0].position)
    if event_text is None:
        return None
    start, end = item.stretch
    return event_text[start:end]


def _cites_any(item: Item, event_mask: int) -> bool:
    if not event_mask:  # as in most segments
        return False
    return any(event_mask >> cited.position & 1 for cited in item.sources)
