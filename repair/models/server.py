"""Writers and embedders behind an OpenAI-compatible server, vLLM included. protocols.py says what their methods do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import orjson

from sourcekeep.repair.models import calls, server_replies, thinking
from sourcekeep.repair.models.embedding import normalised, windows
from sourcekeep.repair.models.protocols import ModelFailure, Reply, Request, SecondsLeft, Span, TryAgain, Usage
from sourcekeep.repair.models.server_client import ServerClient
from sourcekeep.repair.models.server_errors import Json
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_DEFAULT_CONTEXT_TOKENS = 4096
TEMPLATE_TOKENS = 96  # a chat template may add a system prompt of its own
_TOKENS_AROUND_MESSAGE = 12

_LONGEST_PIECE_TOKENS = 512
_TOKENS_AROUND_TEXT = 4
_RESERVED_CHARACTERS = 64  # for special tokens, a prefix and the speaker's name
_UNIT_CHARACTERS = 8  # with no tokenizer at hand, a text is cut at multiples of this


class ServerWriter:
    """A writer that calls a server's chat completions. For a vLLM server, making one asks for its context's size."""

    def __init__(self, spec: ModelSpec):
        calls.require_bounded(spec)  # so that a dry run says so too
        self.spec = spec
        self._client = ServerClient(spec, dispensable=["response_format"])  # Every reply is checked in any case.
        self._can_tokenize = spec.backend == "vllm"
        limits = [spec.context_tokens]
        if spec.backend == "vllm":
            limits.append(self._served_context_tokens())
        self.context_tokens = min(filter(None, limits), default=_DEFAULT_CONTEXT_TOKENS)

    def count(self, text: str) -> int:
        return thinking.estimate_tokens(text)

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        if self._can_tokenize:
            tokens = self._count_on_server(request, seconds_left)
            if tokens is not None:
                return tokens
        return _most_prompt_tokens(request)

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        completion = self._client.call_model("chat/completions", self._completion_body(request), seconds=seconds_left())
        return server_replies.read_completion(completion, request.max_tokens, self.spec)

    def _completion_body(self, request: Request) -> Json:
        body: Json = {"messages": request.messages, "max_tokens": request.max_tokens}
        if "max_tokens" not in self._client.refused:  # models that refuse max_tokens refuse a temperature too
            body["temperature"] = 0
        if request.schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            }
        return body

    def _count_on_server(self, request: Request, seconds_left: SecondsLeft) -> int | None:
        """Return vLLM's count of the prompt's tokens, or None. A server that cannot count is not asked again."""
        body = {**self.spec.extra_body, "model": self.spec.model, "messages": request.messages}
        try:
            tokens = self._client.send("/tokenize", body, seconds=seconds_left())["count"]
        except TryAgain:
            return None
        except (ModelFailure, KeyError, TypeError):
            self._can_tokenize = False
            return None
        if type(tokens) is int and 0 < tokens <= _most_prompt_tokens(request) + self.context_tokens:
            return tokens
        return None

    def _served_context_tokens(self) -> int | None:
        """Return the size of the context that vLLM serves. It silently shortens a reply that would pass this."""
        with suppress(ModelFailure, KeyError, TypeError, ValueError):
            listing = self._client.send("models", None, seconds=10)
            for model in listing["data"]:
                if model["id"] == self.spec.model:
                    return int(model["max_model_len"])
        return None


class ServerEmbedder:
    """An embedder that calls a server's embeddings."""

    batch_size = 32

    def __init__(self, spec: ModelSpec):
        self.spec = spec
        self._client = ServerClient(spec)

    def pieces(self, text: str) -> list[Span]:
        tokens = min(self.spec.context_tokens or _LONGEST_PIECE_TOKENS, _LONGEST_PIECE_TOKENS)
        characters_per_token = 2 if text.isascii() else 1
        characters = tokens * characters_per_token - _RESERVED_CHARACTERS
        starts = range(0, len(text), _UNIT_CHARACTERS)
        units = [(start, min(start + _UNIT_CHARACTERS, len(text))) for start in starts]
        return windows(units, width=max(8, characters // _UNIT_CHARACTERS))

    def input_tokens(self, texts: Sequence[str]) -> int:
        return sum(len(text.encode()) + _TOKENS_AROUND_TEXT for text in texts)

    def embed(self, texts: Sequence[str], seconds_left: SecondsLeft) -> tuple["Vectors", Usage | None]:
        reply = self._client.call_model("embeddings", {"input": list(texts)}, seconds=seconds_left())
        try:
            vectors = _parse_vectors(reply, expected=len(texts))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise TryAgain(self.spec, "the server's reply is not one vector for each text") from error
        return normalised(vectors), server_replies.embedding_usage(reply)


def _most_prompt_tokens(request: Request) -> int:
    """Return an upper bound on the prompt's tokens. No tokenizer makes more than one token of a byte."""
    tokens = TEMPLATE_TOKENS
    for message in request.messages:
        tokens += len(message["content"].encode()) + _TOKENS_AROUND_MESSAGE
    if request.schema:  # some servers put the schema in the prompt
        tokens += len(orjson.dumps(request.schema))
    return tokens


def _parse_vectors(reply: Json, *, expected: int) -> "Vectors":
    import numpy as np

    rows = sorted(reply["data"], key=lambda row: row.get("index", 0))
    vectors = np.array([row["embedding"] for row in rows], dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != expected:
        raise ValueError("The vectors have the wrong shape.")
    if not np.isfinite(vectors).all():
        raise ValueError("A vector is not finite.")
    if not vectors.any(axis=1).all():
        raise ValueError("A vector is all zeros.")
    return vectors
