"""Pass one of a pipeline's requests, in OpenAI's format, to a declared model, within the budget.

A server is sent the request as it came, with a limit on its output. A local model is given the text of it.
"""

import operator
from base64 import b64encode
from collections.abc import Callable
from typing import Protocol

import orjson

from sourcekeep.errors import Stopped
from sourcekeep.repair.models import calls, catalogue, server, server_replies
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Message, Reply, Request, TryAgain, Usage
from sourcekeep.repair.models.server_client import ServerClient
from sourcekeep.repair.models.server_errors import Json
from sourcekeep.repair.models.specs import LIMIT_FIELDS, UNBOUNDED_FIELDS, ModelSpec

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_TOKENS_AROUND_TEXT = 4


class Unservable(Stopped):
    """A pipeline asked for something that the meter cannot serve. The message quotes nothing of the request."""

    def __init__(self, what: str, next_step: str | None = None):
        super().__init__("pipeline_failed", f"The pipeline asked for {what}.", next_step)


class CutOff(Stopped):
    """A model's reply to a pipeline was not finished."""

    def __init__(self, spec: ModelSpec):
        super().__init__(
            "pipeline_failed",
            f"A reply of the model '{spec.name}' was cut off, so its subject was not rebuilt.",
            f"raise the pipeline's own limit on output or, if it sets none, max_output_tokens in [models.{spec.name}]",
        )


class Filtered(Stopped):
    """A provider would not answer one of a pipeline's requests. The pipeline is told so, and may go on without it."""

    def __init__(self, spec: ModelSpec):
        super().__init__(
            "pipeline_failed",
            f"The content filter of the model '{spec.name}' refused a request, and the pipeline did not go on.",
            "have it pass over an error whose code is content_filter, or have the provider relax its filter",
        )


class Relay(Protocol):
    """One model, as the meter serves it. Each method takes a request's body, and returns that of the reply."""

    def chat(self, body: Json) -> Json:
        """Serve /chat/completions."""

    def responses(self, body: Json) -> Json:
        """Serve /responses."""

    def embeddings(self, body: Json) -> Json:
        """Serve /embeddings."""


def relay_to(spec: ModelSpec, budget: Budget) -> Relay:
    """Return the relay to a model. A local one is loaded by its first request."""
    if spec.remote:
        return _ServerRelay(spec, budget)
    return _LocalRelay(spec, budget)


class _ServerRelay:
    def __init__(self, spec: ModelSpec, budget: Budget):
        self._spec = spec
        self._budget = budget
        self._client = ServerClient(spec)

    def chat(self, body: Json) -> Json:
        _require_bounded(body, body["messages"])

        def ask(limit: int) -> Reply:
            completion = self._post("chat/completions", {**_without_limits(body), "max_tokens": limit})
            return server_replies.read_completion(completion, limit, self._spec)

        return self._generate(ask, body)

    def responses(self, body: Json) -> Json:
        _require_bounded(body, body["input"])

        def ask(limit: int) -> Reply:
            # A stored response would be a copy of the user's text that no erasure reaches.
            response = self._post("responses", {**_without_limits(body), "max_output_tokens": limit, "store": False})
            return server_replies.read_response(response, self._spec)

        return self._generate(ask, body)

    def embeddings(self, body: Json) -> Json:
        def call() -> tuple[Json, Usage | None]:
            reply = self._post("embeddings", body)
            if not isinstance(reply, dict) or not isinstance(reply.get("data"), list):
                raise TryAgain(self._spec, "the server's reply has no embeddings")
            return reply, server_replies.embedding_usage(reply)

        texts = _as_list(body["input"])
        most_tokens = sum(len(orjson.dumps(text)) + _TOKENS_AROUND_TEXT for text in texts)
        return calls.with_retries(call, self._spec, Usage(most_tokens, output=0), self._budget)

    def _generate(self, ask: Callable[[int], Reply], body: Json) -> Json:
        size = Usage(_most_input_tokens(body), _output_limit(body, self._spec))
        choices = max(1, operator.index(body.get("n") or 1))
        reply = calls.generate(ask, self._spec, size, self._budget, choices=choices)
        if reply.filtered:
            raise Filtered(self._spec)
        if not reply.finished:
            raise CutOff(self._spec)
        return reply.body

    def _post(self, path: str, body: Json) -> Json:
        return self._client.call_model(path, body, seconds=self._budget.seconds_left())


class _LocalRelay:
    def __init__(self, spec: ModelSpec, budget: Budget):
        self._spec = spec
        self._budget = budget

    def chat(self, body: Json) -> Json:
        wanted_format = body.get("response_format") or {}
        reply, usage = self._complete(body, body["messages"], wanted_format | wanted_format.get("json_schema", {}))

        message = {"role": "assistant", "content": reply.text}
        return {
            **self._heading("chat.completion"),
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total},
        }

    def responses(self, body: Json) -> Json:
        messages = body["input"]
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if body.get("instructions"):
            messages = [{"role": "system", "content": body["instructions"]}, *messages]

        wanted_format = (body.get("text") or {}).get("format") or {}
        reply, usage = self._complete(body, messages, wanted_format)

        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": "local", "role": "assistant", "status": "completed", "content": content}
        return {
            **self._heading("response"),
            "status": "completed",
            "output": [message],
            "usage": {"input_tokens": usage.input, "output_tokens": usage.output, "total_tokens": usage.total},
        }

    def embeddings(self, body: Json) -> Json:
        texts = _as_list(body["input"])
        if not all(isinstance(text, str) for text in texts):
            raise Unservable(f"embeddings of token ids, which the local model '{self._spec.name}' cannot read")

        embedder = catalogue.embedder(self._spec)
        passages = []
        for text in texts:
            start, end = next(iter(embedder.pieces(text)), (0, 0))  # as much of it as the model takes
            passages.append(text[start:end])

        rows = []
        for index, vector in enumerate(calls.embed(embedder, passages, self._budget)):
            embedding = vector.tolist()
            if body.get("encoding_format") == "base64":
                embedding = b64encode(vector.astype("<f4").tobytes()).decode()
            rows.append({"object": "embedding", "index": index, "embedding": embedding})

        tokens = embedder.input_tokens(passages)
        return {**self._heading("list"), "data": rows, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}

    def _complete(self, body: Json, messages: Json, wanted_format: Json) -> tuple[Reply, Usage]:
        _require_bounded(body, messages)
        if body.get("tools") or body.get("functions"):
            what = f"tool calls, which the local model '{self._spec.name}' cannot make"
            raise Unservable(what, "run the model in a server, such as vLLM")

        schema = wanted_format.get("schema")
        if wanted_format.get("type") == "json_object":
            schema = {"type": "object"}

        request = Request(list(map(_as_text, messages)), _output_limit(body, self._spec), schema, private=True)
        reply = calls.complete(catalogue.writer(self._spec), request, self._budget)
        if not reply.finished:
            raise CutOff(self._spec)
        return reply, reply.usage or Usage(0, 0)

    def _heading(self, kind: str) -> Json:
        return {"id": "local", "object": kind, "created": 0, "model": self._spec.model}


def _output_limit(body: Json, spec: ModelSpec) -> int:
    """Return the request's own limit on output or, since many set none, the model's."""
    for field in LIMIT_FIELDS:
        limit = body.get(field)
        if isinstance(limit, int) and limit > 0:
            return limit
    return spec.max_output_tokens


def _most_input_tokens(body: Json) -> int:
    """Return an upper bound on the tokens of a prompt, with its tools. No tokenizer makes more than one of a byte."""
    return len(orjson.dumps(body)) + server.TEMPLATE_TOKENS


def _require_bounded(body: Json, messages: Json) -> None:
    """Raise Unservable if the request's size does not bound what the model would read."""
    for field in UNBOUNDED_FIELDS:
        if body.get(field):
            raise Unservable(f"`{field}`, whose cost cannot be known beforehand")

    if any(tool["type"] != "function" for tool in body.get("tools") or ()):
        raise Unservable("one of the provider's own tools, whose cost cannot be known beforehand")

    if isinstance(messages, str):
        return
    for message in messages:
        content = message.get("content")
        if isinstance(content, list) and any(part["type"] not in _TEXT_PARTS for part in content):
            raise Unservable("a prompt with more than text, whose cost cannot be known beforehand")


def _without_limits(body: Json) -> Json:
    return {field: value for field, value in body.items() if field not in LIMIT_FIELDS}


def _as_text(message: Json) -> Message:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)

    role = message["role"]
    if role == "developer":
        role = "system"
    return {"role": role, "content": content}


def _as_list(texts: Json) -> list[Json]:
    if isinstance(texts, list):
        return texts
    return [texts]
