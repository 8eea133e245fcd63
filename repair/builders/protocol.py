"""What the engine needs of a builder."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol

import orjson

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.items import Part


@dataclass(frozen=True)
class Unit:
    """A piece of work that draws on one segment.

    A part that was built for the same key under the same recipe can be used again.
    """

    key: str
    material: Any  # Only the builder that made the unit knows what this is.


@dataclass(frozen=True)
class Forecast:
    """An estimate of the tokens and model calls that some work will take."""

    input: int = 0  # tokens
    output: int = 0  # tokens
    calls: int = 0
    embedded: int = 0  # tokens of notes or facts, which their embedder reads

    @property
    def tokens(self) -> int:
        """All the tokens together."""
        return self.input + self.output + self.embedded

    def plus(self, other: "Forecast") -> "Forecast":
        """Return the forecast for both pieces of work."""
        return Forecast(
            self.input + other.input,
            self.output + other.output,
            self.calls + other.calls,
            self.embedded + other.embedded,
        )


def unit_key(kind: str, stretches: Iterable[tuple[int, int, int]]) -> str:
    """Return the key of a unit made of these stretches, each an event's position, a start and an end.

    Events never change, so positions and offsets are enough to identify the material.
    """
    description = orjson.dumps([kind, *stretches])
    return sha256(description).hexdigest()[:16]


def whole_events_key(kind: str, events: Iterable[Event]) -> str:
    """Return the key of a unit made of these events, uncut."""
    return unit_key(kind, ((event.position, 0, 0) for event in events))


class Builder(Protocol):
    """Makes the items of one kind of store, one unit at a time."""

    width: int  # how many units may be built at once

    def units(self, events: list[Event]) -> list[Unit]:
        """Divide the events of one segment into units. The same events must always give the same units."""

    def build(self, unit: Unit) -> Part:
        """Return the items of one unit. Several threads may call this at once."""

    def forecast(self, unit: Unit) -> Forecast:
        """Estimate the tokens and model calls that building the unit will take."""
