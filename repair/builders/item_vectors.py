"""Embed notes and facts, so that a search finds them by their meaning."""

import math
import threading

from sourcekeep.repair.builders import embeddings
from sourcekeep.repair.builders.items import Item
from sourcekeep.repair.builders.protocol import Forecast
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder
from sourcekeep.repair.models.spaces import Space

_ROLES = {"user", "assistant", "system", "tool"}


class ItemEmbedder:
    """Gives each item one vector. `space` is what the embedder was measured to give, and is None in a dry run."""

    def __init__(self, embedder: Embedder, space: Space | None, budget: Budget):
        self.spec = embedder.spec
        self.name = embedder.spec.name
        self.space = space
        self.width = embeddings.parallel_calls(embedder)
        self._embedder = embedder
        self._budget = budget
        self._turns = threading.Semaphore(self.width)  # A writer may have more threads than that.

    def embed(self, items: list[Item]) -> bytes:
        """Return the items' vectors, as a Part holds them. Several threads may call this at once."""
        assert self.space is not None
        texts = list(map(self._text_to_embed, items))
        with self._turns:
            vectors = embeddings.embed_each(self._embedder, set(texts), self.space.dimensions, self._budget)
        return b"".join(vectors[text].astype("<f4").tobytes() for text in texts)

    def forecast(self, items: list[Item]) -> Forecast:
        """Estimate the cost of embedding the items."""
        texts = set(map(self._text_to_embed, items))
        if not texts:
            return Forecast()
        tokens = embeddings.expected_tokens(self._embedder, texts)
        return Forecast(embedded=tokens, calls=math.ceil(len(texts) / self._embedder.batch_size))

    def _text_to_embed(self, item: Item) -> str:
        """Return an item in words, cut to what the embedder takes."""
        text = item.text
        speaker = item.sources[-1].speaker
        if item.fact:
            subject, predicate, value = item.fact
            relation = f"{predicate} {item.qualifier}".replace("_", " ").replace(".", " ").strip()
            text = f"{subject} {relation} {value}"
        elif speaker not in _ROLES:
            text = f"{speaker}: {text}"
        start, end = next(iter(self._embedder.pieces(text)), (0, 0))
        return self.spec.passage_prefix + text[start:end]
