"""What a builder needs of a model, whatever runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from sourcekeep.errors import Stopped
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

Message = dict[str, str]  # a chat message, with the keys "role" and "content"
SecondsLeft = Callable[[], float]  # falls to zero when the job is out of time or cancelled
Span = tuple[int, int]  # the start and end of a stretch of text, in characters
Billed = Literal["nothing", "prompt", "everything"]  # the most of its reservation that a failed call can have cost


class Usage(NamedTuple):
    """The tokens that one call read and wrote. What a model wrote includes its reasoning, even if that is hidden."""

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
    filtered: bool = False  # whether the provider's content filter, or the model itself, refused
    has_thought: bool = False  # whether the model reasoned before it answered
    seconds: float = 0.0  # what the last attempt took, without any wait for its turn
    body: Any = field(default=None, repr=False)  # a server's reply as it came


class ModelFailure(Stopped):
    """A model could not be loaded, or a call to it failed. `sent` is False if the call never reached it."""

    def __init__(
        self,
        spec: ModelSpec,
        problem: str,
        advice: str | None = None,
        *,
        sent: bool = True,
        billed: Billed = "everything",
    ):
        super().__init__("model_failed", f"The model '{spec.name}' failed: {problem}.", advice or _usual_advice(spec))
        self.sent = sent
        self.billed = billed


class TryAgain(ModelFailure):
    """A failure that may pass, so that the call is worth retrying a few times."""

    retry_after: float | None = None  # the seconds that the server asked us to wait


class RateLimited(TryAgain):
    """The provider wants fewer calls. That is worth waiting out for as long as the job has."""


class AskDifferently(ModelFailure):
    """An attempt has taught us how to make the next one, which follows at once. No lesson is learnt twice."""


class TooLong(ModelFailure):
    """The prompt does not fit the model's context."""


class NoAnswer(ModelFailure):
    """A server gave as an error what others give as an unfinished reply. `reply` stands for that."""

    def __init__(self, spec: ModelSpec, problem: str, reply: Reply, *, billed: Billed):
        super().__init__(spec, problem, billed=billed)
        self.reply = reply


class Unbounded(ModelFailure):
    """A limit on a reply does not bound what the model writes, so that no reservation would hold."""

    def __init__(self, spec: ModelSpec, problem: str):
        advice = (
            "choose a model that does not reason, or set uncapped_reasoning_tokens in "
            f"[models.{spec.name}] to the most that it can think in one call"
        )
        super().__init__(spec, f"{problem}, so no limit on spending could be kept", advice)


def _usual_advice(spec: ModelSpec) -> str:
    if spec.remote:
        return f"check [models.{spec.name}] in sourcekeep.toml and the server"
    return "sourcekeep doctor"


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
