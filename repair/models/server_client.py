"""Send requests to an OpenAI-compatible server, in the words that it accepts, and cap what is read back."""

import os
import time
from collections.abc import Callable, Collection, Iterator

import httpx2 as httpx
import orjson

from sourcekeep.names import LOOPBACK
from sourcekeep.repair.models import server_errors
from sourcekeep.repair.models.protocols import AskDifferently, ModelFailure, TryAgain
from sourcekeep.repair.models.server_errors import Json, ServerError
from sourcekeep.repair.models.specs import ModelSpec

_SHORTEST_TIMEOUT_SECONDS = 0.05
_LARGEST_REPLY_BYTES = 16 << 20
_BYTES_FOR_A_VECTOR = 128 << 10  # on top of that, for each text of a batch
# A request means the same without these, and some models refuse them.
_SAMPLING_FIELDS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")


class ServerClient:
    """A pool of connections to the server of one model. Threads may share it.

    `dispensable` are fields, besides those of sampling, that are left out once the server has refused them.
    """

    def __init__(self, spec: ModelSpec, dispensable: Collection[str] = ()):
        self.refused: set[str] = set()  # the fields that the server does not take
        self._spec = spec
        self._dispensable = [field for field in (*_SAMPLING_FIELDS, *dispensable) if field not in spec.extra_body]
        self._url = httpx.URL(spec.url or "")
        self._http = httpx.Client(
            headers=_authorization(spec, self._url),
            trust_env=self._url.host not in LOOPBACK,  # a proxy must not see what is sent to this machine
            limits=httpx.Limits(max_connections=None),
        )

    def __del__(self) -> None:
        if hasattr(self, "_http"):  # the constructor may have raised
            self._http.close()

    def call_model(self, path: str, body: Json, *, seconds: float) -> Json:
        """Send a request to the model, with what its settings add, and return the reply as send() does."""
        spec = self._spec
        body = {**body, "model": spec.model}
        if spec.reasoning_effort and path == "chat/completions":
            body["reasoning_effort"] = spec.reasoning_effort
        elif spec.reasoning_effort and path == "responses":
            body["reasoning"] = {**(body.get("reasoning") or {}), "effort": spec.reasoning_effort}

        # The older name comes first, since Ollama ignores the newer one and then writes without any limit.
        if "max_tokens" in body and "max_tokens" in self.refused:
            body["max_completion_tokens"] = body["max_tokens"]
        accepted = {field: value for field, value in body.items() if field not in self.refused}
        return self.send(path, accepted | spec.extra_body, seconds=seconds)

    def send(self, path: str, body: Json, *, seconds: float) -> Json:
        """Post JSON, or get if there is none, and return the JSON reply. A path with a leading slash is outside /v1.

        Raise ModelFailure, of a kind that says whether another attempt may work.
        """
        timeout = max(_SHORTEST_TIMEOUT_SECONDS, min(seconds, self._spec.timeout_seconds))
        deadline = time.monotonic() + timeout
        method = "GET" if body is None else "POST"
        try:
            with self._http.stream(method, self._url_of(path), json=body, timeout=timeout) as response:
                content = self._read(response, _most_bytes(body), deadline)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise TryAgain(self._spec, self._why_unreachable(error), sent=False) from error
        except httpx.TimeoutException as error:
            raise TryAgain(self._spec, f"the server took over {timeout:.3g} s (timeout_seconds) to reply") from error
        except httpx.HTTPError as error:
            raise TryAgain(self._spec, f"the server gave no reply ({type(error).__name__})") from error

        try:
            reply = orjson.loads(content)
        except orjson.JSONDecodeError:
            reply = None
        if found := server_errors.find_error(response.status_code, response.headers, content, reply):
            raise server_errors.explain(found, self._spec) or self._learn_from(found, body or {})
        if reply is None:
            raise TryAgain(self._spec, "the server's reply is not JSON")
        return reply

    def _url_of(self, path: str) -> httpx.URL:
        """Return the address of an endpoint. It keeps the query of the settings' URL, such as Azure's api-version."""
        base, mark, query = self._url.raw_path.partition(b"?")
        base = base.rstrip(b"/")
        if path.startswith("/"):
            base = base.removesuffix(b"/v1")
        return self._url.copy_with(raw_path=base + b"/" + path.lstrip("/").encode() + mark + query)

    def _read(self, response: httpx.Response, most_bytes: int, deadline: float) -> bytes:
        """Return a response's content. Its size and time are checked both before and after it is decompressed."""

        def bounded(read: Callable[[], Iterator[bytes]]) -> Iterator[bytes]:
            size = 0
            for chunk in read():
                size += len(chunk)
                if size > most_bytes:
                    raise ModelFailure(self._spec, f"the server's reply is larger than {most_bytes >> 20} MiB")
                if time.monotonic() > deadline:  # The client's own timeout starts afresh with each byte.
                    raise httpx.ReadTimeout("The reply is too slow.")
                yield chunk

        decoding = httpx.Response(response.status_code, headers=response.headers, content=bounded(response.iter_raw))
        return b"".join(bounded(decoding.iter_bytes))

    def _learn_from(self, error: ServerError, body: Json) -> ModelFailure:
        """Return the failure for a refused request, and avoid from now on any field that we can do without."""
        refused = [field for field in self._dispensable if field in body and error.names(field)]
        if "max_tokens" in body and error.names("max_completion_tokens"):
            refused = ["max_tokens"]
        if refused:
            self.refused.update(refused)
            return AskDifferently(self._spec, f"the server refuses {refused[0]}", billed="nothing")

        suspects = (
            "reasoning_effort",
            *self._spec.extra_body,
            "response_format",
            "max_tokens",
            "max_completion_tokens",
        )
        named = next((field for field in suspects if field in body and error.names(field)), "the request")
        return ModelFailure(self._spec, f"{error.summary}: it refused {named}", billed="prompt")

    def _why_unreachable(self, error: Exception) -> str:
        address = self._url.copy_with(userinfo=b"", query=None)  # Either may hold a key.
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return f"the certificate of {address} is not trusted"
        return f"nothing answers at {address}"


def _authorization(spec: ModelSpec, url: httpx.URL) -> dict[str, str]:
    """Return the header that carries the model's API key, or no header if it has no key."""
    if not spec.api_key_env:
        return {}
    api_key = os.environ.get(spec.api_key_env, "").strip()
    if spec.api_key_env not in os.environ:
        raise ModelFailure(spec, f"the variable {spec.api_key_env} is not set", sent=False)
    if not (api_key.isascii() and api_key.isprintable()):
        raise ModelFailure(spec, f"the variable {spec.api_key_env} holds characters that no key has", sent=False)

    usual_header = "api-key" if "api-version" in url.params else "Authorization"  # The first is Azure's.
    header = spec.api_key_header or usual_header
    if header.lower() == "authorization":
        return {header: f"Bearer {api_key}".strip()}
    return {header: api_key}


def _most_bytes(body: Json) -> int:
    texts = (body or {}).get("input")
    if not isinstance(texts, list):
        return _LARGEST_REPLY_BYTES
    return _LARGEST_REPLY_BYTES + len(texts) * _BYTES_FOR_A_VECTOR
