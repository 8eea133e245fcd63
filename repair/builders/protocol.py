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
    """Work that draws on one segment. A part made for the same key under the same recipe can be used again."""

    key: str
    material: Any


@dataclass(frozen=True)
class Forecast:
    input: int = 0  # tokens
    output: int = 0
    calls: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def plus(self, other: "Forecast") -> "Forecast":
        return Forecast(self.input + other.input, self.output + other.output, self.calls + other.calls)


def unit_key(kind: str, stretches: Iterable[tuple[int, int, int]]) -> str:
    """Events never change, so positions and offsets say what the material is."""
    return sha256(orjson.dumps([kind, *stretches])).hexdigest()[:16]


class Builder(Protocol):
    width: int  # how many units may run at once

    def units(self, events: list[Event]) -> list[Unit]: ...

    def build(self, unit: Unit) -> Part: ...

    def forecast(self, unit: Unit) -> Forecast:
        """About how many tokens and model calls the unit will take."""
