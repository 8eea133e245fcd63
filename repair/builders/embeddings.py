"""Build an embedding index: one vector for each event, or for each piece of a long one."""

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

_PIECES_PER_UNIT = 64
_MAX_CACHED_VECTORS = 4096

Piece = tuple[Event, int, int]  # an event, and the start and end of a stretch of its text


class IndexBuilder:
    """Embeds the text of events. One instance serves one job."""

    def __init__(self, embedder: Embedder, dimensions: int, budget: Budget):
        self._embedder = embedder
        self._dimensions = dimensions
        self._budget = budget
        self.width = parallel_calls(embedder)
        # Every history may open with the same long system prompt, so it is embedded once and forecast once.
        self._system_vectors: dict[str, Vectors] = {}
        self._system_texts_forecast: set[str] = set()

    def units(self, events: list[Event]) -> list[Unit]:
        """Cut the events into pieces that fit the embedder, and group the pieces."""
        pieces: list[Piece] = []
        for event in events:
            if not event.text.strip():
                continue
            for start, end in self._embedder.pieces(event.text):
                pieces.append((event, start, end))

        units = []
        for group in batches(pieces, _PIECES_PER_UNIT):
            stretches = [(event.position, start, end) for event, start, end in group]
            units.append(Unit(unit_key("pieces", stretches), group))
        return units

    def build(self, unit: Unit) -> Part:
        """Return an item and a vector for each piece."""
        texts = list(map(self._text_to_embed, unit.material))
        vectors = self._embed(set(texts))
        items = []
        rows = []
        for (event, start, end), text in zip(unit.material, texts, strict=True):
            items.append(Item("embedded", [Cited.of(event)], stretch=(start, end)))
            rows.append(vectors[text].astype("<f4").tobytes())
            if event.role == "system" and len(self._system_vectors) < _MAX_CACHED_VECTORS:
                self._system_vectors[text] = vectors[text]
        return Part(items, vectors=b"".join(rows))

    def forecast(self, unit: Unit) -> Forecast:
        """Estimate the cost of a unit. A system prompt counts only in the first unit that has it."""
        texts = set(map(self._text_to_embed, unit.material)) - self._system_texts_forecast
        for piece in unit.material:
            event, _, _ = piece
            if event.role == "system":
                self._system_texts_forecast.add(self._text_to_embed(piece))
        if not texts:
            return Forecast()

        tokens = expected_tokens(self._embedder, texts)
        return Forecast(input=tokens, calls=math.ceil(len(texts) / self._embedder.batch_size))

    def _embed(self, texts: set[str]) -> dict[str, "Vectors"]:
        """Return the vector of each text, from the cache or from the embedder."""
        vectors = {text: self._system_vectors[text] for text in texts if text in self._system_vectors}
        return vectors | embed_each(self._embedder, texts - vectors.keys(), self._dimensions, self._budget)

    def _text_to_embed(self, piece: Piece) -> str:
        event, start, end = piece
        prefix = self._embedder.spec.passage_prefix
        if event.name:
            prefix += f"{event.name}: "
        return prefix + event.text[start:end]


def parallel_calls(embedder: Embedder) -> int:
    """Return how many calls the embedder should be given at once."""
    if embedder.spec.remote:
        return embedder.spec.concurrency
    return min(embedder.spec.concurrency, os.cpu_count() or 1)


def expected_tokens(embedder: Embedder, texts: set[str]) -> int:
    """Estimate the tokens that embedding the texts will take."""
    tokens = embedder.input_tokens(list(texts))
    if embedder.spec.remote:
        return tokens * 2 // 7  # The bound for a server counts bytes, and a token has about 3.5 of them.
    return tokens


def embed_each(embedder: Embedder, texts: set[str], dimensions: int, budget: Budget) -> dict[str, "Vectors"]:
    """Return the vector of each text. Raise Stopped if they do not have these dimensions."""
    vectors: dict[str, Vectors] = {}
    # Texts of like length share a batch, so that little of it is padding.
    for batch in batches(sorted(texts, key=lambda text: (len(text), text)), embedder.batch_size):
        embedded = calls.embed(embedder, batch, budget)
        if embedded.shape[1] != dimensions:
            message = "The embedder changed its dimension during the build."
            raise Stopped("space_changed", message, "run the repair again")
        vectors.update(zip(batch, embedded, strict=True))
    return vectors
