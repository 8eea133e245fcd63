"""Pass one of a pipeline's requests, in OpenAI's format, to a declared model, within the budget.

A server is sent the request as it came, with a limit on its output. A local model is given the text of it.
"""

from base64 import b64encode
from typing import Protocol

import orjson

from sourcekeep.errors import Stopped
from sourcekeep.repair.models import calls, catalogue, server
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Message, Reply, Request, TryAgain, Usage
from sourcekeep.repair.models.server_client import Json, MaxTokensRefused, ServerClient
from sourcekeep.repair.models.specs import ModelSpec

_TOOL_ENDS = ("tool_calls", "function_call")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_TOKENS_AROUND_TEXT = 4

# With any of these, a server reads more than the request shows, so that nothing could be reserved for it.
_UNBOUNDED_FIELDS = ("previous_response_id", "conversation", "prompt", "background", "web_search_options", "audio")


class Unservable(Stopped):
    """A pipeline asked for something that the meter cannot serve. The message quotes nothing of the request."""

    def __init__(self, what: str, next_step: str | None = None):
        super().__init__("pipeline_failed", f"The pipeline asked for {what}.", next_step)


class CutOff(Stopped):
    """A model's reply to a pipeline was not finished."""

    def __init__(self, spec: ModelSpec):
        super().__init__(
            "pipeline_failed",
            f"A reply of the model '{spec.name}' was cut off or refused, so its subject was not rebuilt.",
            f"raise the pipeline's own limit on output or, if it sets none, max_output_tokens in [models.{spec.name}]",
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
        self._refuses_max_tokens = False

    def chat(self, body: Json) -> Json:
        _require_bounded(body, body["messages"])
        limit = _output_limit(body, self._spec)
        field = "max_completion_tokens" if body.get("max_completion_tokens") else "max_tokens"
        request = {name: value for name, value in body.items() if name not in ("max_tokens", "max_completion_tokens")}

        def call() -> tuple[Json, Usage | None]:
            limit_field = "max_completion_tokens" if self._refuses_max_tokens else field
            try:
                reply = self._post("chat/completions", {**request, limit_field: limit}, "choices")
            except MaxTokensRefused:
                self._refuses_max_tokens = True
                raise
            return reply, server.parse_usage(reply, has_output=True)

        worst = Usage(_most_input_tokens(body), output=limit * max(1, body.get("n") or 1))
        reply = calls.with_retries(call, self._spec, worst, self._budget)
        self._note_answerer(reply)

        usage = server.parse_usage(reply, has_output=True)
        stopped_early = usage is not None and usage.output < limit
        if not reply["choices"] or not all(_is_finished(choice, stopped_early) for choice in reply["choices"]):
            raise CutOff(self._spec)
        return reply

    def responses(self, body: Json) -> Json:
        _require_bounded(body, body["input"])
        limit = _output_limit(body, self._spec)

        def call() -> tuple[Json, Usage | None]:
            # A stored response would be a copy of the user's text that no erasure reaches.
            reply = self._post("responses", {**body, "max_output_tokens": limit, "store": False}, "output")
            usage = reply.get("usage") or {}
            as_in_chat = {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}
            return reply, server.parse_usage({"usage": as_in_chat}, has_output=True)

        reply = calls.with_retries(call, self._spec, Usage(_most_input_tokens(body), limit), self._budget)
        self._note_answerer(reply)

        parts = [part for output in reply["output"] for part in output.get("content") or ()]
        was_refused = any(part.get("type") == "refusal" for part in parts)
        if reply.get("status", "completed") != "completed" or was_refused:
            raise CutOff(self._spec)
        return reply

    def embeddings(self, body: Json) -> Json:
        def call() -> tuple[Json, Usage | None]:
            reply = self._post("embeddings", body, "data")
            return reply, server.parse_usage(reply, has_output=False)

        texts = _as_list(body["input"])
        most_tokens = sum(len(orjson.dumps(text)) + _TOKENS_AROUND_TEXT for text in texts)
        return calls.with_retries(call, self._spec, Usage(most_tokens, output=0), self._budget)

    def _post(self, path: str, body: Json, expected_list: str) -> Json:
        url = f"{self._client.base_url}/{path}"
        reply = self._client.post(url, {**body, "model": self._spec.model}, seconds=self._budget.seconds_left())
        if not isinstance(reply, dict) or not isinstance(reply.get(expected_list), list):
            raise TryAgain(self._spec, f"the server's reply has no {expected_list}")
        return reply

    def _note_answerer(self, reply: Json) -> None:
        if answerer := server.parse_model_name(reply):
            self._budget.answerers.note(self._spec.name, answerer)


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
    for field in ("max_completion_tokens", "max_tokens", "max_output_tokens"):
        limit = body.get(field)
        if isinstance(limit, int) and limit > 0:
            return limit
    return spec.max_output_tokens


def _most_input_tokens(body: Json) -> int:
    """Return an upper bound on the tokens of a prompt, with its tools. No tokenizer makes more than one of a byte."""
    return len(orjson.dumps(body)) + server.TEMPLATE_TOKENS


def _require_bounded(body: Json, messages: Json) -> None:
    """Raise Unservable if the request's size does not bound what the model would read."""
    for field in _UNBOUNDED_FIELDS:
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


def _is_finished(choice: Json, stopped_early: bool) -> bool:
    """Return whether a choice is whole. `stopped_early` decides for a server that gives no reason."""
    if choice["message"].get("refusal"):
        return False
    reason = choice.get("finish_reason")
    if reason is None:
        return stopped_early
    return reason in (*server.NATURAL_ENDS, *_TOOL_ENDS)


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
