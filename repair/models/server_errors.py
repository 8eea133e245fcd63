"""Turn a server's error into one of our failures, which says whether to try again and what can have been billed.

Providers agree on neither the status nor the shape, so the words count too. They may quote the prompt, so none of them
is passed on.
"""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from sourcekeep.repair.models.protocols import Billed, ModelFailure, NoAnswer, RateLimited, Reply, TooLong, TryAgain
from sourcekeep.repair.models.specs import ModelSpec

Json = Any  # a request's body or a server's reply, which may have any shape
_LONGEST_ERROR_TEXT = 64 << 10
_BAD_REQUESTS = (400, 422)
_RATE_LIMITS = (429, 529)  # The second is Anthropic's "overloaded".
_UNBILLED = (401, 402, 403, 404, *_RATE_LIMITS)  # Azure bills the prompt of other refusals, and a timeout in full.
_REFUSALS = {401: "the API key was refused", 403: "access was refused", 404: "it has no such model or path"}

# Gemini says "exceeded your current quota" of a limit by the minute, so those words alone prove nothing.
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit|credit balance is too low")
_FILTERED = re.compile(
    r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation|invalid_prompt|content filtering policy"
    r"|flagged_input|input was flagged"
)
_CUT_OFF = re.compile(r"output limit was reached|json_validate_failed")
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|max_model_len|maximum model length|too (long|large|many tokens)"
    r"|must have less than \d+ (tokens|characters)|maximum allowed batch size|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
# OpenAI says the first with a 429, and llama.cpp the second with a 500. No wait mends either.
_NEVER_FITS = re.compile(r"Request too large for|is too large to process")


@dataclass(frozen=True)
class ServerError:
    """An error as a server gave it."""

    status: int
    text: str
    retry_after: float | None = None
    in_reply: bool = False  # whether it came in the body of a 200, so that the status is only what it stands for
    after_output: bool = False  # whether the model had begun to write
    draft: str = ""  # what the model wrote, if the server says

    @property
    def summary(self) -> str:
        """What happened, in words that hold nothing of the server's own."""
        if self.in_reply:
            return "the server put an error in its reply"
        return f"the server answered {self.status}"

    def names(self, field: str) -> bool:
        """Return whether this refuses a request, and mentions one of its fields."""
        return self.status in _BAD_REQUESTS and re.search(rf"\b{re.escape(field)}\b", self.text) is not None


def find_error(status: int, headers: Mapping[str, str], content: bytes, reply: Json) -> ServerError | None:
    """Return the error that a response holds, if any. `reply` is its content as JSON, or None if it is not that."""
    if isinstance(reply, list) and reply:  # as Gemini wraps an error
        reply = reply[0]
    if not isinstance(reply, dict):
        reply = {}
    described = reply.get("error")
    retry_after = _retry_after(headers)
    if status != 200:
        text = content[:_LONGEST_ERROR_TEXT].decode(errors="replace")
        draft = described.get("failed_generation") if isinstance(described, dict) else None
        return ServerError(status, text, retry_after, draft=draft if isinstance(draft, str) else "")

    # A gateway that has sent its 200 already can only put an error in the body.
    with suppress(LookupError, TypeError):
        described = described or reply["choices"][0]["error"]
    if not described:
        return None
    text = orjson.dumps(described).decode()
    after_output = any(reply.get(field) for field in ("choices", "output", "usage"))
    return ServerError(_status_meant(described, text), text, retry_after, in_reply=True, after_output=after_output)


def explain(error: ServerError, spec: ModelSpec) -> ModelFailure | None:
    """Return the failure that an error stands for, or None for a bad request whose cause is none of these."""
    status = error.status
    billed = _billed(error)
    is_bad_request = status in _BAD_REQUESTS

    # OpenRouter's 402 with a time to wait is about calls in flight, and passes.
    if _OUT_OF_CREDIT.search(error.text) or (status == 402 and not error.retry_after):
        advice = "add credit at the provider, or raise its quota; a repair goes on from where it stopped"
        return ModelFailure(spec, f"{error.summary}: the account has no quota or credit left", advice, billed="nothing")
    if is_bad_request and _CUT_OFF.search(error.text):
        reply = Reply(error.draft, finished=False, usage=None)
        return NoAnswer(spec, "its reply was cut off or invalid", reply, billed="everything")
    if (is_bad_request or status == 403) and _FILTERED.search(error.text):
        reply = Reply("", finished=False, usage=None, filtered=True)
        return NoAnswer(spec, "the provider's content filter refused the text", reply, billed=billed)
    if status == 413 or _NEVER_FITS.search(error.text) or (is_bad_request and _TOO_LONG.search(error.text)):
        return TooLong(spec, "the prompt does not fit its context; lower context_tokens", billed=billed)
    if is_bad_request:
        return None

    if status in (402, *_RATE_LIMITS):
        advice = "have the provider raise its rate limit; a repair goes on from where it stopped"
        failure: TryAgain = RateLimited(spec, f"{error.summary}: its rate limit was reached", advice, billed=billed)
    elif status == 408 or status >= 500:
        failure = TryAgain(spec, error.summary, billed=billed)
    else:
        cause = _REFUSALS.get(status, "it refused the request")
        return ModelFailure(spec, f"{error.summary}: {cause}", billed=billed)
    failure.retry_after = error.retry_after
    return failure


def _status_meant(described: Json, text: str) -> int:
    code = str(described.get("code")) if isinstance(described, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    if "rate_limit" in text:
        return 429
    if "invalid_request" in text or _FILTERED.search(text):
        return 400
    return 502


def _billed(error: ServerError) -> Billed:
    if error.after_output:
        return "everything"
    if error.status in _UNBILLED:
        return "nothing"
    if error.status == 408 or error.status >= 500:
        return "everything"
    return "prompt"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks us to wait, which it gives in milliseconds, in seconds or as a date."""
    for header, units_in_a_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[header]) / units_in_a_second
            if 0 <= seconds < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
