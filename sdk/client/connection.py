"""Where the server is, and how a request is sent to it."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import quote

import httpx2 as httpx
import orjson

from sourcekeep.client.json_values import to_json
from sourcekeep.client.replies import PRIVATE_FIELDS, Reply, read_response
from sourcekeep.errors import Unreachable, UsageError
from sourcekeep.names import LOOPBACK

_MOST_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Request:
    """One call of the HTTP API. `path` comes after /v1/, and fields that are None are left out."""

    method: str
    path: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Connection:
    """A server's address, and who calls it."""

    url: str
    token: str = field(repr=False)
    purpose: str | None = None
    tenant: str | None = None  # otherwise the token's own
    ca_file: str | None = None  # the authorities to trust in place of the system's

    @classmethod
    def resolve(
        cls,
        url: str | None,
        token: str | None,
        purpose: str | None = None,
        tenant: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Check an address, a token and a file of authorities. Those that are None are taken from the environment."""
        if url is None:
            url = os.environ.get("SOURCEKEEP_URL", "")
        if token is None:
            token = os.environ.get("SOURCEKEEP_TOKEN", "")
        if ca_file is None:
            ca_file = os.environ.get("SOURCEKEEP_CA_FILE", "")
        url = url.strip().rstrip("/")
        token = token.strip()

        if not _is_address(url):
            raise UsageError(
                "The server's address is missing, or is not an http:// or https:// URL.",
                "set SOURCEKEEP_URL to what 'sourcekeep serve' prints",
            )
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(
                "The token is missing, or is not a token.",
                "set SOURCEKEEP_TOKEN to one from: sourcekeep token create --role agent",
            )
        connection = cls(url, token, purpose, tenant, os.fspath(ca_file) or None)
        connection.authorities()  # Capture connects later, on a thread that could tell nobody.
        return connection

    def authorities(self) -> ssl.SSLContext | Literal[True]:
        """Return what checks the server's certificate. True stands for the system's authorities."""
        if self.ca_file is None:
            return True
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError:
            raise UsageError(
                f"{self.ca_file} cannot be read, or holds no certificate.",
                "set SOURCEKEEP_CA_FILE, or ca_file, to your authority's certificate in PEM",
            ) from None


class Channel:
    """Sends requests to one server, and blocks until each is answered. It is safe to share between threads."""

    def __init__(self, connection: Connection, timeout: float):
        self._connection = connection
        self._http = httpx.Client(**_http_options(connection, timeout))

    def send(self, request: Request) -> Reply:
        """Return the server's reply, or raise the error that it reports."""
        with _explaining_silence(self._connection):
            response = self._http.send(_build(self._http, request, self._connection))
        return read_response(response)

    def close(self) -> None:
        self._http.close()


class AsyncChannel:
    """A Channel for coroutines."""

    def __init__(self, connection: Connection, timeout: float):
        self._connection = connection
        self._http = httpx.AsyncClient(**_http_options(connection, timeout))

    async def send(self, request: Request) -> Reply:
        """Return the server's reply, or raise the error that it reports."""
        with _explaining_silence(self._connection):
            response = await self._http.send(_build(self._http, request, self._connection))
        return read_response(response)

    async def aclose(self) -> None:
        await self._http.aclose()


def _http_options(connection: Connection, timeout: float) -> dict[str, Any]:
    return {
        "base_url": f"{connection.url}/v1/",
        "headers": {"authorization": f"Bearer {connection.token}", "content-type": "application/json"},
        "timeout": httpx.Timeout(timeout, connect=min(timeout, _MOST_CONNECT_SECONDS)),
        "trust_env": httpx.URL(connection.url).host not in LOOPBACK,
        "verify": connection.authorities(),
    }


def _build(http: httpx.Client | httpx.AsyncClient, request: Request, connection: Connection) -> httpx.Request:
    """Put a request into HTTP's terms. No subject or history is put in its address."""
    fields = to_json({name: value for name, value in request.fields.items() if value is not None})
    query = {}
    if connection.purpose:
        query["purpose"] = connection.purpose
    if connection.tenant:
        query["tenant"] = connection.tenant

    if request.method == "POST":
        return http.build_request("POST", request.path, params=query, content=fields)
    if request.method == "PATCH":  # Here a null is meant: it takes an option back to its default.
        return http.build_request("PATCH", request.path, params=query, content=to_json(request.fields))

    query |= orjson.loads(fields)
    headers = {}
    for name, header in PRIVATE_FIELDS.items():
        if name in query:
            headers[header] = quote(str(query.pop(name)), safe="")
    return http.build_request(request.method, request.path, params=query, headers=headers)


@contextmanager
def _explaining_silence(connection: Connection) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        host = httpx.URL(connection.url).netloc.decode()
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Unreachable(
                f"The certificate of {host} is not trusted, has expired or is for another name, so nothing was sent.",
                "if a private authority signed it, set SOURCEKEEP_CA_FILE to that authority's certificate",
            ) from error
        raise Unreachable(
            f"No answer came from {host} ({type(error).__name__}).",
            "check SOURCEKEEP_URL, and that 'sourcekeep serve' is running",
        ) from error


def _is_address(url: str) -> bool:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return parsed.scheme in ("http", "https") and bool(parsed.host)
