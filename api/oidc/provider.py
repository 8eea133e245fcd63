"""Check the provider's tokens, and sign people in by its authorization code flow.

A token counts only if one of the provider's published keys signed it, by an algorithm that the settings allow, and it
has the right issuer and audience, a subject, a time of issue, and an expiry that has not passed.
"""

import os
from collections.abc import Mapping
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from joserfc import errors, jws, jwt

from sourcekeep.api.oidc.attempts import Attempt, refused_by_provider
from sourcekeep.api.oidc.published import Metadata, ProviderUnavailable, PublishedCache, asking
from sourcekeep.api.settings.sign_in_tables import OidcTable
from sourcekeep.api.settings.wiring import Place
from sourcekeep.errors import BadSetting, Unauthenticated
from sourcekeep.ledger.access.people import Identity
from sourcekeep.ledger.access.tokens import CLOCK_LEEWAY_SECONDS


class Provider:
    """The identity provider of the settings. Any method raises ProviderUnavailable if it needs an answer in vain."""

    def __init__(self, settings: OidcTable, place: Place):
        self.settings = settings
        self.mappings = [table.as_mapping() for table in settings.roles]
        self._clock = place.clock
        self._published = PublishedCache(settings, place)
        self._signatures = jws.JWSRegistry(algorithms=settings.algorithms, strict_check_header=False)
        self._client_secret = _client_secret(settings)

    async def probe(self) -> None:
        """Raise unless the provider answers, and offers what the settings need."""
        published = await self._published.get()
        if self.settings.client_id:
            self._require_endpoint(published.metadata.authorization_endpoint)

    # The API

    async def identify(self, access_token: str) -> Identity:
        """Return whose access token this is. Raise Unauthenticated if it does not count."""
        if self.settings.audience is None:
            raise Unauthenticated("This server takes no access tokens of the identity provider.", "set oidc.audience")
        claims = await self._checked_claims(access_token, self.settings.audience)
        return self._identity(claims)

    # The console

    async def authorization_url(self, attempt: Attempt) -> str:
        """Return the address of the provider's page at which to sign in."""
        metadata = (await self._published.get()).metadata
        async with self._oauth_client(metadata, attempt) as client:
            url, _ = client.create_authorization_url(
                self._require_endpoint(metadata.authorization_endpoint),
                state=attempt.state,
                code_verifier=attempt.code_verifier,
                nonce=attempt.nonce,
            )
        return url

    async def redeem(self, attempt: Attempt, code: str) -> Identity:
        """Return who signed in, given the code that their browser brought back. The caller has checked the state."""
        issuer = self.settings.issuer
        client_id = self.settings.client_id or ""
        metadata = (await self._published.get()).metadata
        token_endpoint = self._require_endpoint(metadata.token_endpoint)

        userinfo = None
        try:
            async with asking(issuer), self._oauth_client(metadata, attempt) as client:
                granted = await client.fetch_token(token_endpoint, code=code, code_verifier=attempt.code_verifier)
                id_token = str(granted["id_token"])
                if self.settings.userinfo and metadata.userinfo_endpoint:
                    response = await client.get(metadata.userinfo_endpoint)
                    userinfo = dict(response.raise_for_status().json())
        except AuthlibBaseError as error:
            raise refused_by_provider(error.error) from None

        claims = await self._checked_claims(
            id_token, client_id, nonce={"essential": True, "value": attempt.nonce}, azp={"value": client_id}
        )
        if userinfo is not None:
            if userinfo.get("sub") != claims["sub"]:
                raise ProviderUnavailable(issuer, "described someone other than who signed in")
            claims = userinfo | claims
        return self._identity(claims)

    def _oauth_client(self, metadata: Metadata, attempt: Attempt) -> AsyncOAuth2Client:
        if self._client_secret is None:
            method = "none"
        elif "client_secret_basic" in metadata.token_endpoint_auth_methods_supported:
            method = "client_secret_basic"
        else:
            method = "client_secret_post"
        return AsyncOAuth2Client(
            client_id=self.settings.client_id,
            client_secret=self._client_secret,
            token_endpoint_auth_method=method,
            scope=" ".join(self.settings.scopes),
            redirect_uri=attempt.redirect_uri,
            code_challenge_method="S256",
            leeway=0,  # Otherwise an access token that lasts a minute would count as expired at once.
            **self._published.http_options,
        )

    def _require_endpoint(self, url: str | None) -> str:
        if url is None:
            raise ProviderUnavailable(self.settings.issuer, "offers no sign-in by authorization code")
        return url

    # Checking a token

    async def _checked_claims(self, token: str, audience: str, **required: jwt.ClaimsOption) -> dict[str, Any]:
        try:
            claims = await self._signed_claims(token)
            rules = jwt.JWTClaimsRegistry(
                now=int(self._clock.now()),
                leeway=CLOCK_LEEWAY_SECONDS,
                iss={"essential": True, "value": self.settings.issuer},
                aud={"essential": True, "value": audience},
                sub={"essential": True},
                iat={"essential": True},
                exp={"essential": True},
                **required,
            )
            rules.validate(claims)
            if claims["exp"] <= self._clock.now():  # The leeway is only for tokens that seem to come early.
                raise errors.ExpiredTokenError("exp")
        except (errors.JoseError, ValueError, TypeError, RecursionError) as error:
            message = f"The identity provider's token was refused: {_fault(error)}."
            raise Unauthenticated(message, "get a new one; if it lasts, check [oidc] in sourcekeep.toml") from None
        return claims

    async def _signed_claims(self, token: str) -> dict[str, Any]:
        published = await self._published.get()
        try:
            return jwt.decode(token, published.keys, registry=self._signatures).claims
        except (errors.InvalidKeyIdError, errors.BadSignatureError):  # The provider may have a new key.
            published = await self._published.renew()
            return jwt.decode(token, published.keys, registry=self._signatures).claims

    def _identity(self, claims: Mapping[str, Any]) -> Identity:
        return Identity(
            issuer=claims["iss"],
            subject=claims["sub"],
            name=self._name(claims),
            issued=claims["iat"],
            expires=claims["exp"],
            claims=claims,
        )

    def _name(self, claims: Mapping[str, Any]) -> str | None:
        for claim in self.settings.name_claims:
            if claim == "email" and claims.get("email_verified") is False:  # It may be someone else's.
                continue
            name = claims.get(claim)
            if name and isinstance(name, str):
                return name
        return None


def _fault(error: Exception) -> str:
    """Say what is wrong with a token, and quote nothing of it."""
    match error:
        case errors.ExpiredTokenError():
            return "it has expired"
        case errors.MissingClaimError():
            return f"it lacks the claim '{error.claim}'"
        case errors.InvalidClaimError():
            return f"its claim '{error.claim}' is not as it must be"
        case errors.UnsupportedAlgorithmError():
            return "its algorithm is not among oidc.algorithms"
        case errors.InvalidKeyIdError() | errors.BadSignatureError():
            return "none of the provider's keys signed it"
    return "it is not a signed JSON Web Token"


def _client_secret(settings: OidcTable) -> str | None:
    if settings.client_secret_env is None:
        return None
    secret = os.environ.get(settings.client_secret_env)
    if not secret:
        raise BadSetting(f"{settings.client_secret_env}, which oidc.client_secret_env names, is not set.", "set it")
    return secret
