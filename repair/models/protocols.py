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

Message = dict[str, str]  # a chat message, with the keys "role" and "content"
SecondsLeft = Callable[[], float]  # falls to zero when the job is out of time or cancelled
Span = tuple[int, int]  # the start and end of a stretch of text, in characters


class Usage(NamedTuple):
    """The tokens that one call read and wrote."""

    input: int
    output: int

    @property
    def total(self) -> int:
        """The tokens that count against a token limit."""
        return self.input + self.output


@dataclass(frozen=True)
class Request:
    """One prompt for a writer. Unless it is `private`, only its last message holds the user's text."""

    messages: list[Message]
    max_tokens: int
    schema: dict[str, Any] | None = None  # a JSON Schema that the reply must follow
    private: bool = False

    @property
    def instructions(self) -> list[Message]:
        """The messages that hold none of the user's text, so that a back end may cache what it computes for them."""
        if self.private:
            return []
        return self.messages[:-1]


@dataclass(frozen=True)
class Reply:
    """A writer's answer to one request."""

    text: str
    finished: bool  # otherwise it was cut off, filtered or refused
    usage: Usage | None  # None if the model did not say
    answered_by: str | None = None  # the model that a server reports, or a local model with its revision


class ModelFailure(Stopped):
    """A model could not be loaded, or a call to it failed."""

    def __init__(self, spec: ModelSpec, problem: str, *, sent: bool = True):
        advice = "sourcekeep doctor"
        if spec.remote:
            advice = f"check [models.{spec.name}] in sourcekeep.toml and the server"
        super().__init__("model_failed", f"The model '{spec.name}' failed: {problem}.", advice)
        self.sent = sent  # whether the model may have spent anything


class TryAgain(ModelFailure):
    """A failure that may pass, so that the call is worth retrying."""

    retry_after: float | None = None  # the seconds that the server asked us to wait


class TooLong(ModelFailure):
    """The prompt does not fit the model's context."""


class Writer(Protocol):
    """A model that answers chat messages with text. Call it through calls.complete(), which keeps to a budget."""

    spec: ModelSpec
    context_tokens: int  # the most that a prompt and its reply may have together

    def count(self, text: str) -> int:
        """Return about how many tokens the text has, for planning."""

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        """Return a number of tokens that is no lower than the model's own count for the prompt."""

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        """Make one attempt at a reply. Raise ModelFailure if there is none."""


class Embedder(Protocol):
    """A model that turns texts into vectors. Call it through calls.embed(), which keeps to a budget."""

    spec: ModelSpec
    batch_size: int  # how many texts to pass in one call

    def pieces(self, text: str) -> list[Span]:
        """Return spans that cover the text, each short enough to be embedded whole."""

    def input_tokens(self, texts: Sequence[str]) -> int:
        """Return a number of tokens that is no lower than the model's own count for the texts."""

    def embed(self, texts: Sequence[str], seconds_left: SecondsLeft) -> tuple["Vectors", Usage | None]:
        """Return one vector of length one for each text, and the call's usage if it is known."""


class Reranker(Protocol):
    """A model that judges how well texts answer a query."""

    spec: ModelSpec

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return one score for each text. A higher score means a better answer."""
