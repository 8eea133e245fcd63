"""Send requests to an OpenAI-compatible server, and turn its failures into ours.

A server's error text may quote the prompt, so none of it is passed on.
"""

import os
import re
from contextlib import suppress
from typing import Any

import httpx2 as httpx
import orjson

from sourcekeep.names import LOOPBACK
from sourcekeep.repair.models.protocols import ModelFailure, TooLong, TryAgain
from sourcekeep.repair.models.specs import ModelSpec

Json = Any  # a request's body or a server's reply, which may have any shape
_SHORTEST_TIMEOUT_SECONDS = 0.05
_TOO_LONG = re.compile(r"context[ _](length|size|window)|max_model_len|too (long|large|many tokens)", re.IGNORECASE)
_REFUSALS = {401: "the API key was refused", 403: "access was refused", 404: "it has no such model or path"}


class MaxTokensRefused(TryAgain):
    """The server wants `max_completion_tokens` in place of `max_tokens`."""

    retry_after = 0.0


class ServerClient:
    """A pool of connections to the server of one model. Threads may share it."""

    def __init__(self, spec: ModelSpec):
        self._spec = spec
        self.base_url = (spec.url or "").rstrip("/")
        headers = _authorization(spec)
        is_loopback = httpx.URL(self.base_url).host in LOOPBACK
        self._http = httpx.Client(
            headers=headers,
            trust_env=not is_loopback,  # a proxy from the environment must not see what is sent to this machine
            limits=httpx.Limits(max_connections=None),
        )

    def __del__(self) -> None:
        if hasattr(self, "_http"):  # the constructor may have raised
            self._http.close()

    def get(self, url: str, *, seconds: float) -> Json:
        """Return the JSON at a URL. Raise ModelFailure, or TryAgain if another attempt may work."""
        return self._send("GET", url, body=None, seconds=seconds)

    def post(self, url: str, body: Json, *, seconds: float) -> Json:
        """Send JSON and return the JSON reply. Raise ModelFailure, or TryAgain if another attempt may work."""
        return self._send("POST", url, body=body, seconds=seconds)

    def _send(self, method: str, url: str, *, body: Json, seconds: float) -> Json:
        timeout = max(_SHORTEST_TIMEOUT_SECONDS, min(seconds, self._spec.timeout_seconds))
        try:
            response = self._http.request(method, url, json=body, timeout=timeout)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise TryAgain(self._spec, f"nothing answers at {self.base_url}", sent=False) from error
        except httpx.HTTPError as error:
            raise TryAgain(self._spec, f"the server gave no reply ({type(error).__name__})") from error
        if response.status_code != 200:
            raise self._explain(response, body)
        try:
            return orjson.loads(response.content)
        except orjson.JSONDecodeError as error:
            raise TryAgain(self._spec, "the server's reply is not JSON") from error

    def _explain(self, response: httpx.Response, body: Json) -> ModelFailure:
        status = response.status_code
        if _means_too_long(response):
            return TooLong(self._spec, "the prompt does not fit its context; lower context_tokens")
        if status in (408, 429) or status >= 500:
            failure = TryAgain(self._spec, f"the server answered {status}")
            with suppress(KeyError, ValueError):
                failure.retry_after = float(response.headers["retry-after"])
            return failure
        sent_max_tokens = body is not None and "max_tokens" in body
        if sent_max_tokens and "max_completion_tokens" in response.text:
            return MaxTokensRefused(self._spec, "the server refuses max_tokens")
        cause = _REFUSALS.get(status, "it refused the request")
        return ModelFailure(self._spec, f"the server answered {status}: {cause}")


def _authorization(spec: ModelSpec) -> dict[str, str]:
    """Return the header that carries the model's API key, or no header if it has no key."""
    if not spec.api_key_env:
        return {}
    api_key = os.environ.get(spec.api_key_env)
    if api_key is None:
        raise ModelFailure(spec, f"the variable {spec.api_key_env} is not set", sent=False)
    return {"Authorization": f"Bearer {api_key}"}


def _means_too_long(response: httpx.Response) -> bool:
    if response.status_code in (400, 422):
        return bool(_TOO_LONG.search(response.text))
    return response.status_code == 413
