"""Embedding spaces, told apart by the vectors of fixed texts. A name or a dimension proves nothing."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256

from sourcekeep.errors import Conflict
from sourcekeep.repair.models import calls
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder

_PROBES = ("Where is my parcel?", "Invoice 4471 is due on 3 May.", "Der Zug fährt ab Köln.")
# One model on other hardware stays above this. MiniLM and its own int8 build average 0.989.
_SAME = 0.998


@dataclass(frozen=True)
class Space:
    fingerprint: str
    model: str
    dimensions: int
    probes: str

    def __str__(self) -> str:
        return f"{self.fingerprint} ({self.model}, {self.dimensions} dimensions)"

    def same_as(self, other: "Space") -> bool:
        import numpy as np

        if self.dimensions != other.dimensions:
            return False
        ours, theirs = (
            np.frombuffer(b64decode(each.probes), "<f4").reshape(-1, self.dimensions) for each in (self, other)
        )
        return bool((ours * theirs).sum(axis=1).min() >= _SAME)

    def require(self, other: "Space", store: str) -> None:
        if not self.same_as(other):
            raise SpaceMismatch(
                f"{store} is indexed in the space {self}, but its embedder now gives the space {other}.",
                f"put the old embedder back, or: sourcekeep repair {store}",
            )


class SpaceMismatch(Conflict):
    code = "space_mismatch"


def measure(embedder: Embedder, budget: Budget) -> Space:
    vectors = calls.embed(embedder, [embedder.spec.passage_prefix + text for text in _PROBES], budget).astype("<f4")
    return Space(
        f"sp_{sha256(vectors.tobytes()).hexdigest()[:12]}",
        embedder.spec.model,
        vectors.shape[1],
        b64encode(vectors.tobytes()).decode(),
    )
