"""Fetch and cache what the provider publishes: its addresses, and the keys that sign its tokens.

The wait for it holds no lock and no thread, so a provider that hangs delays only those who came with its tokens.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx2 as httpx
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from pydantic import AfterValidator, BaseModel

from sourcekeep.api.settings.sign_in_tables import OidcTable, is_private_channel
from sourcekeep.api.settings.wiring import Place
from sourcekeep.errors import BadSetting, Denied
from sourcekeep.names import LOOPBACK

TIMEOUT_SECONDS = 5
_MAX_AGE_SECONDS = 600  # so a key that the provider withdraws counts for no longer
_PAUSE_SECONDS = 5  # between fetches, however many tokens with unknown keys come


class ProviderUnavailable(Denied):
    """The identity provider gave no usable answer, which denies."""

    code = "provider_unavailable"
    http_status = 503

    def __init__(self, issuer: str, what_happened: str):
        super().__init__(
            f"The identity provider at {issuer} {what_happened}, so nobody can be let in through it.",
            "try again, or use a Sourcekeep token; if it lasts, check [oidc] in sourcekeep.toml",
        )


def _check_endpoint(url: str) -> str:
    if not is_private_channel(url):
        raise ValueError("it has no TLS")
    return url


_Endpoint = Annotated[str, AfterValidator(_check_endpoint)]


class Metadata(BaseModel):
    """What we use of the provider's discovery document. One that issues tokens only to programs has no pages."""

    issuer: str
    jwks_uri: _Endpoint
    authorization_endpoint: _Endpoint | None = None
    token_endpoint: _Endpoint | None = None
    userinfo_endpoint: _Endpoint | None = None
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


@dataclass(frozen=True)
class Published:
    """The provider's addresses and keys at one time."""

    metadata: Metadata
    keys: KeySet
    fetched: float


class PublishedCache:
    """Keeps what was last fetched. All who need a fetch meanwhile share one, and share its failure too."""

    def __init__(self, settings: OidcTable, place: Place):
        self._issuer = settings.issuer
        self._clock = place.clock
        self._latest: Published | None = None
        self._fetch: asyncio.Task[Published] | None = None
        self._fetch_ended = 0.0
        self.http_options: dict[str, Any] = {
            "verify": _authorities(settings, place),
            "trust_env": urlsplit(settings.issuer).hostname not in LOOPBACK,
        }

    async def get(self) -> Published:
        """Return what is cached, unless that is too old. Raise ProviderUnavailable if it cannot be fetched."""
        if self._latest and self._is_recent(self._latest.fetched, _MAX_AGE_SECONDS):
            return self._latest
        return await self.renew()

    async def renew(self) -> Published:
        """Fetch it again, unless that has only just been tried."""
        if self._fetch is None or (self._fetch.done() and not self._is_recent(self._fetch_ended, _PAUSE_SECONDS)):
            self._fetch = asyncio.create_task(self._fetch_now())
        return await asyncio.shield(self._fetch)

    async def _fetch_now(self) -> Published:
        try:
            async with asking(self._issuer), httpx.AsyncClient(**self.http_options) as http:
                discovery_url = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
                metadata = Metadata.model_validate(await _get_json(http, discovery_url))
                if metadata.issuer != self._issuer:
                    raise ProviderUnavailable(self._issuer, f"gives its issuer as {metadata.issuer[:200]}")
                keys = KeySet.import_key_set(await _get_json(http, metadata.jwks_uri))
        finally:
            self._fetch_ended = self._clock.now()
        self._latest = Published(metadata, keys, fetched=self._fetch_ended)
        return self._latest

    def _is_recent(self, time: float, seconds: float) -> bool:
        return 0 <= self._clock.now() - time < seconds


@asynccontextmanager
async def asking(issuer: str) -> AsyncIterator[None]:
    """Limit the time of a block that asks the provider, and raise any failure in it as ProviderUnavailable."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except (TimeoutError, httpx.TimeoutException):
        raise ProviderUnavailable(issuer, f"did not answer within {TIMEOUT_SECONDS} seconds") from None
    except httpx.HTTPStatusError as error:
        what_happened = f"answered {error.request.url.path} with the status {error.response.status_code}"
        raise ProviderUnavailable(issuer, what_happened) from None
    except httpx.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise ProviderUnavailable(issuer, "has a certificate that is not trusted (see oidc.ca_file)") from None
        raise ProviderUnavailable(issuer, f"cannot be reached ({type(error).__name__})") from None
    except (ValueError, KeyError, TypeError, JoseError, httpx.InvalidURL):
        raise ProviderUnavailable(issuer, "gave an answer that is not OpenID Connect over TLS") from None


async def _get_json(http: httpx.AsyncClient, url: str) -> Any:
    response = await http.get(url)
    return response.raise_for_status().json()


def _authorities(settings: OidcTable, place: Place) -> ssl.SSLContext:
    if settings.ca_file is None:
        return httpx.create_ssl_context()
    path = place.path(settings.ca_file)
    try:
        return ssl.create_default_context(cafile=path)
    except OSError:
        message = "The file that oidc.ca_file names cannot be read, or holds no certificate."
        raise BadSetting(message, "correct it in sourcekeep.toml") from None
