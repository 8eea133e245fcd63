"""Open a generation's items, with the names, text and vectors that a reader needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion.holds import Holds
from sourcekeep.ledger.histories import events, memory, segments
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.items import Cited, Item, Parts
from sourcekeep.results import Source


@dataclass(slots=True, eq=False)
class Entry:
    """An item in a view. Views merge and annotate entries; nothing of that is stored."""

    item: Item
    label: Label
    text: str
    orphan: bool
    vector: bytes = b""
    sources: list[Source] = field(default_factory=list)
    fact: tuple[str, str, str] | None = None
    status: str = "current"  # or superseded, or contradicted
    valid_from: float | None = None
    valid_to: float | None = None
    homes: frozenset[int] = frozenset()  # the segments that it came from

    def __post_init__(self) -> None:
        if imported := self.item.imported:
            self.status, self.valid_to = imported.status, imported.valid_to

    @property
    def latest(self) -> Cited:
        return self.item.sources[-1]


class Loaded(NamedTuple):
    entries: list[Entry]
    damaged: int  # items that did not open


def load(tx: Transaction, generation: Generation, found: list[Segment], sees_held: bool = False) -> Loaded:
    homes = {segment.id: segment for segment in found}
    holds = Holds(tx, found[0].tenant) if sees_held and found else None

    def visible(row: Header, segment: Segment) -> bool:
        if holds is None or not row.has_key(segment):
            return row.readable(segment, tx.now)
        return bool(holds.on(segment)) or tx.now < (
            segment.source_deadline if row.needs_source else segment.memory_deadline
        )

    rows = [(row, homes[row.segment]) for row in sorted(memory.of_segments(tx, homes, generation.id)) if row.complete]
    opened, damaged = [], 0
    for row in memory.read(tx, (pair for pair in rows if visible(*pair))):
        if row.body is None or row.label is None:
            damaged += max(1, row.header.items)
        else:
            opened.append((row.segment, row.label, items.decode(row.body)))
    return Loaded(list(from_parts(tx, opened, segments.out_of_view(found))), damaged)


def from_parts(
    tx: Transaction, built: Iterable[tuple[Segment, Label, Parts]], hidden: dict[int, int]
) -> Iterator[Entry]:
    """An item that cites a hidden event, such as a corrected one, is left out at once, without waiting for a repair."""
    built = list(built)
    indexed = [(segment, segment.stored) for segment, _, parts in built if any(part.vectors for part in parts.values())]
    texts = {
        (o.segment.id, event.position): event.text for o in events.open_segments(tx, indexed) for event in o.events
    }
    for segment, label, parts in built:
        overridden, orphan = hidden.get(segment.id, 0), tx.now >= segment.source_deadline
        for part in parts.values():
            width = len(part.vectors) // max(1, len(part.items))
            for row, item in enumerate(part.items):
                text = texts.get((segment.id, item.sources[0].position)) if item.stretch else item.text
                if text is not None and not any(overridden >> cited.position & 1 for cited in item.sources):
                    text = text[slice(*item.stretch)] if item.stretch else text
                    sources = [Source(*label, cited.id) for cited in item.sources]
                    vector = part.vectors[row * width : (row + 1) * width]
                    yield Entry(item, label, text, orphan, vector, sources, homes=frozenset([segment.id]))


def by_subject(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Each subject's entries, oldest first."""
    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.latest.time, entry.latest.seq)):
        groups.setdefault(entry.label.subject, []).append(entry)
    return list(groups.values())


def merge(kept: Entry, repeat: Entry) -> None:
    kept.sources += [source for source in repeat.sources if source not in kept.sources[-8:]]
    kept.orphan = kept.orphan and repeat.orphan
    kept.homes |= repeat.homes
