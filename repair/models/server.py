"""Writers and embedders behind an OpenAI-compatible server, vLLM included."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import httpx2 as httpx
import orjson

from sourcekeep.names import LOOPBACK
from sourcekeep.repair.models.protocols import (
    ModelFailure,
    Reply,
    Request,
    SecondsLeft,
    TooLong,
    TryAgain,
    Usage,
    normalised,
    windows,
)
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

_DEFAULT_CONTEXT = 4096
_TEMPLATE_TOKENS = 96  # a chat template may add a system prompt of its own
_MESSAGE_TOKENS = 12
_LONGEST_NAME = 200
_TOO_LONG = re.compile(r"context[ _](length|size|window)|max_model_len|too (long|large|many tokens)", re.IGNORECASE)
_STATUS = {401: "the API key was refused", 403: "access was refused", 404: "it has no such model or path"}


class _Server:
    def __init__(self, spec: ModelSpec):
        self.spec, self._url = spec, (spec.url or "").rstrip("/")
        if spec.api_key_env and spec.api_key_env not in os.environ:
            raise ModelFailure(spec, f"the variable {spec.api_key_env} is not set", sent=False)
        headers = {"Authorization": f"Bearer {os.environ[spec.api_key_env]}"} if spec.api_key_env else {}
        loopback = httpx.URL(self._url).host in LOOPBACK
        self._client = httpx.Client(headers=headers, trust_env=not loopback, limits=httpx.Limits(max_connections=None))

    def __del__(self) -> None:
        if client := getattr(self, "_client", None):
            client.close()

    def _send(self, url: str, body: dict[str, Any] | None, seconds: float) -> Any:
        """A server's error text may quote the prompt, so none of it is passed on."""
        timeout = max(0.05, min(seconds, self.spec.timeout_seconds))
        try:
            response = self._client.request("POST" if body else "GET", url, json=body, timeout=timeout)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise TryAgain(self.spec, f"nothing answers at {self._url}", sent=False) from error
        except httpx.HTTPError as error:
            raise TryAgain(self.spec, f"the server gave no reply ({type(error).__name__})") from error
        status = response.status_code
        if status in (400, 413, 422) and (status == 413 or _TOO_LONG.search(response.text)):
            raise TooLong(self.spec, "the prompt does not fit its context; lower context_tokens")
        if status in (408, 429) or status >= 500:
            failure = TryAgain(self.spec, f"the server answered {status}")
            with suppress(KeyError, ValueError):
                failure.wait = float(response.headers["retry-after"])
            raise failure
        if status != 200:
            if "max_completion_tokens" in response.text and body and "max_tokens" in body:
                raise _RenamedLimit(self.spec, "the server refuses max_tokens")
            raise ModelFailure(
                self.spec, f"the server answered {status}: {_STATUS.get(status, 'it refused the request')}"
            )
        try:
            return orjson.loads(response.content)
        except orjson.JSONDecodeError as error:
            raise TryAgain(self.spec, "the server's reply is not JSON") from error


class _RenamedLimit(TryAgain):
    wait = 0.0


class ServerWriter(_Server):
    def __init__(self, spec: ModelSpec):
        super().__init__(spec)
        self._limit_name = "max_tokens"
        self._tokenizes = spec.backend == "vllm"
        known = filter(None, [spec.context_tokens, self._served_context() if self._tokenizes else None])
        self.context_tokens = min(known, default=_DEFAULT_CONTEXT)

    def count(self, text: str) -> int:
        return len(text.encode()) * 2 // 7 + 1

    def prompt_tokens(self, request: Request, seconds_left: SecondsLeft) -> int:
        if self._tokenizes:
            body = {"model": self.spec.model, "messages": request.messages}
            try:
                count = self._send(f"{self._url.removesuffix('/v1')}/tokenize", body, seconds_left())["count"]
                if type(count) is int and count > 0:
                    return count
            except TryAgain:
                pass
            except (ModelFailure, KeyError, TypeError):
                self._tokenizes = False
        # No tokenizer makes more than one token of a byte. Some servers put the schema in the prompt.
        schema = len(orjson.dumps(request.schema)) if request.schema else 0
        return _TEMPLATE_TOKENS + schema + sum(len(m["content"].encode()) + _MESSAGE_TOKENS for m in request.messages)

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        body: dict[str, Any] = {
            "model": self.spec.model,
            "messages": request.messages,
            self._limit_name: request.max_tokens,
        }
        if self._limit_name == "max_tokens":  # models that refuse it refuse a temperature too
            body["temperature"] = 0
        if request.schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            }
        try:
            reply = self._send(f"{self._url}/chat/completions", body, seconds_left())
        except _RenamedLimit:
            self._limit_name = "max_completion_tokens"
            raise
        try:
            choice = reply["choices"][0]
            text, usage = choice["message"].get("content") or "", _usage(reply, "completion_tokens")
            reason = choice.get("finish_reason")
            # Where a server gives no reason, a reply that used its whole allowance was cut off.
            ended = reason in ("stop", "eos", "end_turn") or (
                reason is None and usage is not None and usage.output < request.max_tokens
            )
            finished = ended and not choice["message"].get("refusal")
            return Reply(text.encode().decode(), finished, usage, _reported_model(reply))
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise TryAgain(self.spec, "the server's reply is not a chat completion") from error

    def _served_context(self) -> int | None:
        """vLLM silently shortens a reply that would pass its context, so its own figure counts."""
        with suppress(ModelFailure, KeyError, TypeError, ValueError):
            for model in self._send(f"{self._url}/models", None, 10)["data"]:
                if model["id"] == self.spec.model:
                    return int(model["max_model_len"])
        return None


class ServerEmbedder(_Server):
    batch_size = 32

    def pieces(self, text: str) -> list[tuple[int, int]]:
        characters = min(self.spec.context_tokens or 512, 512) * (2 if text.isascii() else 1) - 64
        return windows([(at, min(at + 8, len(text))) for at in range(0, len(text), 8)], max(8, characters // 8))

    def input_tokens(self, texts: Sequence[str]) -> int:
        return sum(len(text.encode()) + 4 for text in texts)

    def embed(self, texts: Sequence[str], seconds_left: SecondsLeft) -> tuple["Vectors", Usage | None]:
        import numpy as np

        reply = self._send(f"{self._url}/embeddings", {"model": self.spec.model, "input": list(texts)}, seconds_left())
        try:
            rows = sorted(reply["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], dtype=np.float32)
            if (
                vectors.ndim != 2
                or len(vectors) != len(texts)
                or not np.isfinite(vectors).all()
                or not vectors.any(axis=1).all()
            ):
                raise ValueError
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise TryAgain(self.spec, "the server's reply is not one vector for each text") from error
        return normalised(vectors), _usage(reply, None)


def _reported_model(reply: dict[str, Any]) -> str | None:
    model = reply.get("model")
    return model[:_LONGEST_NAME] if model and isinstance(model, str) else None


def _usage(reply: dict[str, Any], output_key: str | None) -> Usage | None:
    """Servers that do not count report zeros, which is no usage."""
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return None
    read, written = usage.get("prompt_tokens"), usage.get(output_key) if output_key else 0
    return Usage(read, written) if type(read) is type(written) is int and read > 0 and written >= 0 else None
