"""Read a server's reply: its text, whether it is whole, and all that it will be billed for."""

import math

import orjson

from sourcekeep.repair.models.protocols import Reply, TryAgain, Usage
from sourcekeep.repair.models.server_errors import Json
from sourcekeep.repair.models.specs import ModelSpec

_NATURAL_ENDS = ("stop", "eos", "end_turn", "tool_calls", "function_call")
_FILTERED_ENDS = ("content_filter", "refusal")  # Gemini adds a cause after the first.
_BROKEN_ENDS = ("error", "insufficient_system_resource")
_LONGEST_MODEL_NAME = 200
_MOST_TOKENS_BELIEVED = 20_000_000  # more than any model's context
_SHAPE_ERRORS = (LookupError, TypeError, AttributeError)


def read_completion(body: Json, limit: int, spec: ModelSpec) -> Reply:
    """Read a chat completion whose output was limited to `limit` tokens. Raise TryAgain if it is none."""
    try:
        choices = body["choices"]
        reasons = [choice.get("finish_reason") for choice in choices]
        filtered = any(str(reason).startswith(_FILTERED_ENDS) for reason in reasons)
        messages = list(map(_message_of, choices))
        text = "\n".join(map(_text_of, messages))
        filtered |= any(message.get("refusal") for message in messages)
        shows_thoughts = any(map(_shows_thoughts, messages))
    except _SHAPE_ERRORS as error:
        raise TryAgain(spec, "the server's reply is not a chat completion") from error
    if not choices or any(reason in _BROKEN_ENDS for reason in reasons):
        raise TryAgain(spec, "the server broke off its reply")

    usage, counts_thoughts = _read_usage(body, "prompt_tokens", "completion_tokens", text)
    stopped_early = usage is not None and usage.output < limit  # That decides for a server that gives no reason.
    ended = all(stopped_early if reason is None else reason in _NATURAL_ENDS for reason in reasons)
    return Reply(
        text,
        finished=ended and not filtered,
        usage=usage,
        answered_by=_model_name(body),
        filtered=filtered,
        has_thought=shows_thoughts or counts_thoughts,
        body=body,
    )


def read_response(body: Json, spec: ModelSpec) -> Reply:
    """Read a reply of the Responses API. Raise TryAgain if it is none."""
    try:
        answers = [output for output in body["output"] if output.get("type") != "reasoning"]
        parts = [part for answer in answers for part in answer.get("content") or ()]
        text = "".join(part.get("text", "") for part in parts)
        text += "".join(answer.get("arguments", "") for answer in answers)
        why_incomplete = (body.get("incomplete_details") or {}).get("reason")
        filtered = why_incomplete in _FILTERED_ENDS or any(part.get("type") == "refusal" for part in parts)
    except _SHAPE_ERRORS as error:
        raise TryAgain(spec, "the server's reply is not a response") from error

    usage, counts_thoughts = _read_usage(body, "input_tokens", "output_tokens", text)
    return Reply(
        text,
        finished=body.get("status", "completed") == "completed" and not filtered,
        usage=usage,
        answered_by=_model_name(body),
        filtered=filtered,
        has_thought=counts_thoughts or len(answers) < len(body["output"]),
        body=body,
    )


def embedding_usage(body: Json) -> Usage | None:
    """Return the usage of a reply with embeddings, or None if it reports none that can be believed."""
    tokens = _count(body, "usage", "prompt_tokens") or _count(body, "usage", "total_tokens")
    if not tokens:
        return None
    return Usage(tokens, 0)


def _read_usage(body: Json, input_field: str, output_field: str, text: str) -> tuple[Usage | None, bool]:
    """Return the usage, or None if it cannot be believed, and whether it counts any reasoning.

    OpenAI counts reasoning within the output. Gemini counts it only in the total, and others only in the details.
    """
    read = _count(body, "usage", input_field)
    written = _count(body, "usage", output_field)
    total = _count(body, "usage", "total_tokens")
    reasoning = _count(body, "usage", f"{output_field}_details", "reasoning_tokens")
    reasoning = reasoning or _count(body, "usage", "reasoning_tokens") or 0
    if not read or (written is None and not total):  # Servers that do not count report zeros.
        return None, bool(reasoning)

    written = written or 0
    output = max(written, (total or 0) - read)
    if reasoning and reasoning + len(text.split()) > output:  # It cannot hold both, as no word takes less than a token.
        output = max(output, reasoning + min(written, len(text.encode())))
    if text and not output:
        return None, False
    return Usage(read, output), bool(reasoning) or output > written


def _count(body: Json, *path: str) -> int | None:
    """Return the number of tokens at a path in a reply, or None if what is there cannot be one."""
    value = body
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if type(value) not in (int, float) or not 0 <= value <= _MOST_TOKENS_BELIEVED:
        return None
    return math.ceil(float(value))


def _message_of(choice: Json) -> Json:
    if choice.get("finish_reason") in (None, *_NATURAL_ENDS):
        return choice["message"]
    return choice.get("message") or {}  # Gemini sends none if it was filtered, or cut off while thinking.


def _text_of(message: Json) -> str:
    """Return what a message says, without its reasoning. A call of a tool counts as its text if it has no other."""
    content = message.get("content") or ""
    if isinstance(content, list):  # as from Mistral's reasoning models
        content = "".join(part["text"] for part in content if part["type"] == "text")
    if not isinstance(content, str):
        raise TypeError("The content is not text.")
    tool_calls = message.get("tool_calls") or message.get("function_call")
    if tool_calls and not content:
        return orjson.dumps(tool_calls).decode()
    return content


def _shows_thoughts(message: Json) -> bool:
    content = message.get("content")
    if isinstance(content, list) and any(part["type"] == "thinking" for part in content):
        return True
    return bool(message.get("reasoning_content") or message.get("reasoning"))


def _model_name(body: Json) -> str | None:
    name = body.get("model")
    if not name or not isinstance(name, str):
        return None
    return name[:_LONGEST_MODEL_NAME]
