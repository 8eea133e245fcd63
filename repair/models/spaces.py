"""Embedding spaces, told apart by the vectors of fixed texts. A name or a dimension proves nothing."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING

from sourcekeep.errors import Conflict
from sourcekeep.repair.models import calls
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

PROBE_TEXTS = ("Where is my parcel?", "Invoice 4471 is due on 3 May.", "Der Zug fährt ab Köln.")
# One model on other hardware stays above this. MiniLM and its own int8 build average 0.989.
_LEAST_SIMILARITY = 0.998
_STORED_FLOAT = "<f4"


class SpaceMismatch(Conflict):
    """An index would be searched or extended with vectors of another embedding space."""

    code = "space_mismatch"


@dataclass(frozen=True)
class Space:
    """An embedding space, as one embedder was measured to give it."""

    fingerprint: str  # for display; other hardware rounds otherwise, so compare spaces with same_as()
    model: str
    dimensions: int
    probes: str  # the vectors of the fixed texts, in base64

    def __str__(self) -> str:
        return f"{self.fingerprint} ({self.model}, {self.dimensions} dimensions)"

    def same_as(self, other: "Space") -> bool:
        """Return whether the two spaces give almost the same vector for every one of the fixed texts."""
        if self.dimensions != other.dimensions:
            return False
        similarities = (self._probe_vectors() * other._probe_vectors()).sum(axis=1)
        return bool(similarities.min() >= _LEAST_SIMILARITY)

    def require(self, other: "Space", store: str) -> None:
        """Raise SpaceMismatch unless `other`, which the store's embedder gives now, is this space of its index."""
        if not self.same_as(other):
            raise SpaceMismatch(
                f"{store} is indexed in the space {self}, but its embedder now gives the space {other}.",
                f"put the old embedder back, or: sourcekeep repair {store}",
            )

    def _probe_vectors(self) -> "Vectors":
        import numpy as np

        numbers = np.frombuffer(b64decode(self.probes), _STORED_FLOAT)
        return numbers.reshape(-1, self.dimensions)


def measure(embedder: Embedder, budget: Budget) -> Space:
    """Return the space that an embedder gives now. This makes one call, which is charged to the budget."""
    texts = [embedder.spec.passage_prefix + text for text in PROBE_TEXTS]
    vectors = calls.embed(embedder, texts, budget)
    packed = vectors.astype(_STORED_FLOAT).tobytes()
    return Space(
        fingerprint=f"sp_{sha256(packed).hexdigest()[:12]}",
        model=embedder.spec.model,
        dimensions=vectors.shape[1],
        probes=b64encode(packed).decode(),
    )
