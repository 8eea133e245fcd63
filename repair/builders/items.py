"""Items as builders make them, and the bytes in which a segment's items are sealed.

Rows are stored by position, so the order of the fields here is part of the storage format.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from sourcekeep.ledger.histories.events import Event

IMPORTED = "imported"  # the key of the one part that holds a segment's imported items
CORRECTED = "corrected"  # the origin of a note that a person wrote. It is read from its event, and is in no row.
Category = Literal["deadline", "owner", "decision", "task"]
ENDING = "ending"  # the topic of an item which says that something has stopped being true
REVISION = "revision"  # the topic of a fact that counts only if it replaces an earlier value
REPLACES = "replaces "  # opens the topic of a fact that supersedes those on the topic that follows


class Cited(NamedTuple):
    """A reference to an event that an item came from."""

    position: int
    id: str
    seq: int
    time: float
    dated: bool  # whether the event gave its own time
    speaker: str

    @classmethod
    def of(cls, event: Event) -> "Cited":
        """Return a reference to the event."""
        dated = event.claimed_time is not None
        speaker = event.name or event.role
        return cls(event.position, event.id, event.seq, event.time, dated, speaker)


class Imported(NamedTuple):
    """What an imported file said of an item. Its vector stays inside `original`, where no index can reach it."""

    format: str
    original: str  # JSON
    status: str
    valid_to: float | None


class Given(NamedTuple):
    """What a user's own pipeline or store said of an item. No view merges or supersedes such an item."""

    id: str | None
    metadata: Mapping[str, Any]
    other_sources: Sequence[Sequence[str]] = ()  # the history and id of each source outside the item's own segment
    outside: Mapping[str, Any] | None = None  # of a copied item: the other fields of the OutsideItem that was read


class Stated(NamedTuple):
    """A fact that a note states, as the graph's rules read it. It tells which later notes supersede the note."""

    subject: str
    predicate: str
    object: str
    topic: str


@dataclass(frozen=True, slots=True)
class Item:
    """A note, fact or vector, with the events that it came from."""

    origin: str  # model, quoted, extracted (by rule), embedded, imported, pipeline, copied or corrected
    sources: list[Cited]
    text: str = ""  # empty for a vector, which points to a stretch of its event instead
    stretch: tuple[int, int] | None = None  # start and end
    fact: tuple[str, str, str] | None = None  # subject, predicate and object
    qualifier: str = ""  # the field of a tool's result that a fact came from
    weight: float = 0.0  # a note's claim to room under the size cap
    topic: str = ""  # notes of one topic give values for the same thing
    imported: Imported | None = None
    given: Given | None = None
    category: Category | None = None  # of a note that we built, if it has one
    stated: tuple[Stated, ...] = ()  # of a note that we built


@dataclass
class Part:
    """The items that one unit of work yielded, with counts of what the writer covered and what was rejected."""

    items: list[Item] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    vectors: bytes = b""  # little-endian float32, a row for each item
    space: str = ""  # of the vectors of notes and facts, as a fingerprint

    def extend(self, other: "Part") -> None:
        """Add the items and counts of another part, but not its vectors."""
        self.items += other.items
        self.tally.update(other.tally)


Parts = dict[str, Part]  # by the key of the unit


def encode(parts: Parts) -> bytes:
    """Serialise a segment's parts as JSON. The result holds readable text, so the caller must seal it."""
    encoded: dict[str, tuple[object, ...]] = {}
    for key, part in parts.items():
        rows = list(map(_to_row, part.items))
        vectors = b64encode(part.vectors).decode()
        encoded[key] = (rows, dict(part.tally), vectors)
        if part.space:
            encoded[key] += (part.space,)
    return orjson.dumps(encoded)


def decode(body: bytes) -> Parts:
    """Return the parts that `encode` serialised."""
    parts = {}
    for key, (rows, tally, vectors, *space) in orjson.loads(body).items():
        items = list(map(_from_row, rows))
        parts[key] = Part(items, Counter(tally), b64decode(vectors), *space)
    return parts


def _to_row(item: Item) -> tuple[object, ...]:
    sources = list(map(tuple, item.sources))
    row = (item.origin, sources, item.text, item.stretch, item.fact, item.qualifier, item.weight, item.topic)
    if item.imported:
        return row + item.imported
    if item.given:
        return (*row, item.given._asdict())
    if item.category or item.stated:
        return (*row, item.category, list(map(tuple, item.stated)))
    return row


def _from_row(row: list[Any]) -> Item:
    origin, cited_rows, text, stretch, fact, qualifier, weight, topic, *more = row
    sources = list(map(Cited._make, cited_rows))
    if stretch:
        stretch = tuple(stretch)
    if fact:
        fact = tuple(fact)
    imported = None
    given = None
    category = None
    stated: tuple[Stated, ...] = ()
    if len(more) == len(Imported._fields):
        imported = Imported(*more)
    elif more and isinstance(more[0], dict):
        given = Given(**more[0])
    elif more:
        category = more[0]
        stated = tuple(map(Stated._make, more[1]))
    return Item(origin, sources, text, stretch, fact, qualifier, weight, topic, imported, given, category, stated)
