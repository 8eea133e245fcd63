"""What a builder needs of a model, whatever runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sourcekeep.errors import Stopped
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

Message = dict[str, str]
SecondsLeft = Callable[[], float]  # falls to zero when the job is out of time or cancelled


class Usage(NamedTuple):
    input: int
    output: int


@dataclass(frozen=True)
class Request:
    """Only the last message holds the user's text, so a backend may cache what it computes for the others."""

    messages: list[Message]
    max_tokens: int
    schema: dict[str, Any] | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool  # otherwise it was cut off, filtered or refused
    usage: Usage | None
    answered_by: str | None = None  # the model that a server reports, or a local model with its revision


class ModelFailure(Stopped):
    def __init__(self, spec: ModelSpec, problem: str, *, sent: bool = True):
        advice = f"check [models.{spec.name}] in sourcekeep.toml and the server" if spec.remote else "sourcekeep doctor"
        super().__init__("model_failed", f"The model '{spec.name}' failed: {problem}.", advice)
        self.sent = sent  # whether the model may have spent anything


class TryAgain(ModelFailure):
    wait: float | None = None  # as the server asked


class TooLong(ModelFailure):
    """The prompt does not fit the model's context."""


class Writer(Protocol):
    spec: ModelSpec
    context_tokens: int

    def count(self, text: str) -> int:
        """About how many tokens the text has, for planning."""

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        """No fewer than the model will count."""

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply: ...


class Embedder(Protocol):
    spec: ModelSpec
    batch_size: int

    def pieces(self, text: str) -> list[tuple[int, int]]:
        """Stretches that cover the text, each short enough to be embedded whole."""

    def input_tokens(self, texts: Sequence[str]) -> int:
        """No fewer than the model will count."""

    def embed(self, texts: Sequence[str], seconds_left: SecondsLeft) -> tuple["Vectors", Usage | None]:
        """Vectors of length one."""


class Reranker(Protocol):
    spec: ModelSpec

    def scores(self, query: str, texts: Sequence[str]) -> list[float]: ...


def windows(offsets: Sequence[tuple[int, int]], width: int) -> list[tuple[int, int]]:
    """Stretches of at most `width` units, overlapping a little so that no value is cut in every one."""
    step = width - width // 8
    starts = range(0, max(1, len(offsets) - width + step), step) if offsets else ()
    return [(offsets[at][0], offsets[min(at + width, len(offsets)) - 1][1]) for at in starts]


def normalised(vectors: "Vectors") -> "Vectors":
    import numpy as np

    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12), np.float32)
