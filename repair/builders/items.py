"""Items as builders make them, and the value in which a segment's items are sealed."""

from base64 import b64decode, b64encode
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from sourcekeep.ledger.histories.events import Event

IMPORTED = "imported"


class Cited(NamedTuple):
    position: int
    id: str
    seq: int
    time: float
    dated: bool  # whether the event gave its own time
    speaker: str

    @classmethod
    def of(cls, event: Event) -> "Cited":
        return cls(
            event.position, event.id, event.seq, event.time, event.claimed_time is not None, event.name or event.role
        )


class Imported(NamedTuple):
    """What a file said of an item. A vector stays inside `original`, where no index can reach it."""

    format: str
    original: str  # JSON
    status: str
    valid_to: float | None


@dataclass(frozen=True, slots=True)
class Item:
    origin: str  # model, quoted, extracted (by rule), embedded or imported
    sources: list[Cited]
    text: str = ""  # empty for a vector, which points to a stretch of its event instead
    stretch: tuple[int, int] | None = None
    fact: tuple[str, str, str] | None = None
    qualifier: str = ""  # the field of a tool's result that a fact came from
    weight: float = 0.0  # a note's claim to room under the size cap
    topic: str = ""  # notes of one topic give values for the same thing
    imported: Imported | None = None


@dataclass
class Part:
    """What one unit of work yielded."""

    items: list[Item] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    vectors: bytes = b""  # little-endian float32, a row for each item

    def extend(self, other: "Part") -> None:
        self.items += other.items
        self.tally.update(other.tally)


Parts = dict[str, Part]  # by the key of the unit


def encode(parts: Parts) -> bytes:
    def row(item: Item) -> tuple[object, ...]:
        return (
            item.origin,
            list(map(tuple, item.sources)),
            item.text,
            item.stretch,
            item.fact,
            item.qualifier,
            item.weight,
            item.topic,
            *(item.imported or ()),
        )

    return orjson.dumps(
        {key: (list(map(row, p.items)), dict(p.tally), b64encode(p.vectors).decode()) for key, p in parts.items()}
    )


def decode(body: bytes) -> Parts:
    return {
        key: Part(list(map(_item, rows)), Counter(tally), b64decode(vectors))
        for key, (rows, tally, vectors) in orjson.loads(body).items()
    }


def _item(row: list[Any]) -> Item:
    origin, sources, text, stretch, fact, qualifier, weight, topic, *rest = row
    cited, imported = list(map(Cited._make, sources)), Imported(*rest) if rest else None
    return Item(
        origin, cited, text, stretch and tuple(stretch), fact and tuple(fact), qualifier, weight, topic, imported
    )
