"""An index: one vector for each event, or for each piece of a long one."""

import math
import os
from typing import TYPE_CHECKING

from sourcekeep.errors import Stopped
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.items import Cited, Item, Part
from sourcekeep.repair.builders.protocol import Forecast, Unit, unit_key
from sourcekeep.repair.models import calls
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_PIECES_A_UNIT = 64
_REPEATS_KEPT = 4096

Piece = tuple[Event, int, int]


class Index:
    def __init__(self, embedder: Embedder, dimensions: int, budget: Budget):
        self._embedder, self._dimensions, self._budget = embedder, dimensions, budget
        self.width = (
            embedder.spec.concurrency if embedder.spec.remote else min(os.cpu_count() or 1, embedder.spec.concurrency)
        )
        # Every history may open with the same long system prompt. This lasts for one job.
        self._system_vectors: dict[str, Vectors] = {}
        self._forecast: set[str] = set()

    def units(self, events: list[Event]) -> list[Unit]:
        pieces = [
            (event, *stretch) for event in events if event.text.strip() for stretch in self._embedder.pieces(event.text)
        ]
        return [
            Unit(unit_key("pieces", ((event.position, start, end) for event, start, end in group)), group)
            for group in batches(pieces, _PIECES_A_UNIT)
        ]

    def build(self, unit: Unit) -> Part:
        texts = list(map(self._text, unit.material))
        vectors = {text: self._system_vectors[text] for text in texts if text in self._system_vectors}
        for batch in batches(sorted(set(texts) - vectors.keys(), key=lambda t: (len(t), t)), self._embedder.batch_size):
            embedded = calls.embed(self._embedder, batch, self._budget)
            if embedded.shape[1] != self._dimensions:
                raise Stopped(
                    "space_changed", "The embedder changed its dimension during the build.", "run the repair again"
                )
            vectors.update(zip(batch, embedded, strict=True))
        for (event, _, _), text in zip(unit.material, texts, strict=True):
            if event.role == "system" and len(self._system_vectors) < _REPEATS_KEPT:
                self._system_vectors[text] = vectors[text]
        items = [Item("embedded", [Cited.of(event)], stretch=(start, end)) for event, start, end in unit.material]
        return Part(items, vectors=b"".join(vectors[text].astype("<f4").tobytes() for text in texts))

    def forecast(self, unit: Unit) -> Forecast:
        texts = set(map(self._text, unit.material)) - self._forecast
        self._forecast.update(self._text(piece) for piece in unit.material if piece[0].role == "system")
        tokens = self._embedder.input_tokens(list(texts)) if texts else 0
        calls = math.ceil(len(texts) / self._embedder.batch_size)
        return Forecast(tokens * 2 // 7 if self._embedder.spec.remote else tokens, 0, calls)  # a server's is in bytes

    def _text(self, piece: Piece) -> str:
        event, start, end = piece
        return self._embedder.spec.passage_prefix + (f"{event.name}: " if event.name else "") + event.text[start:end]
