"""The tables of sourcekeep.toml that say where people reach the server, and how they sign in."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from sourcekeep.names import LOOPBACK, SLUG
from sourcekeep.policy.decisions import RoleMapping

_ADDRESS = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/[\w~-][\w.~-]*)*/?", re.ASCII)

# All have public keys. With a shared secret, or with "none", whoever can check a token could also make one.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]


def is_private_channel(url: str) -> bool:
    """Tell whether what is sent to an address stays private: it has TLS, or never leaves this machine."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)


def _check_address(url: str) -> str:
    if not _ADDRESS.fullmatch(url):
        raise ValueError("it must look like https://example.com or https://example.com/path")
    if not is_private_channel(url):
        raise ValueError("beyond this machine it must begin with https://")
    return url


_Address = Annotated[str, AfterValidator(_check_address)]
_Slug = Annotated[str, Field(pattern=SLUG)]
_Text = Annotated[str, Field(min_length=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ServerTable(_Table):
    """[server]: the address at which browsers and clients reach the server, through a proxy."""

    public_url: _Address | None = None
    """The server's address from outside, such as `https://example.com/sourcekeep`."""


class OidcRoles(_Table):
    """[[oidc.roles]]: the roles in one tenant of those whose claim has a value."""

    claim: _Text | Annotated[tuple[_Text, ...], Field(min_length=1)] = "groups"
    """The name of the claim to look in, or a list of names that lead to a nested one."""
    value: _Text
    """The value that the claim must have, or hold, such as the name of a group."""
    tenant: _Slug = "default"
    """The tenant in which these people get the roles."""
    roles: tuple[_Slug, ...] = Field(min_length=1)
    """The roles that they get."""

    def as_mapping(self) -> RoleMapping:
        """Return the table as policy is told of it."""
        path = (self.claim,) if isinstance(self.claim, str) else self.claim
        return RoleMapping(claim=path, value=self.value, tenant=self.tenant, roles=self.roles)


class OidcTable(_Table):
    """[oidc]: the company's identity provider. The API needs `audience`, and the console needs `client_id`."""

    issuer: _Address
    """The provider's issuer URL."""
    audience: _Text | None = None
    """For the API: what the provider's access tokens have as `aud`."""
    client_id: _Text | None = None
    """For the console: its client id at the provider. It needs `server.public_url`."""
    client_secret_env: _Text | None = None
    """The variable that holds the console's client secret."""
    scopes: tuple[_Text, ...] = ("openid", "email", "profile")
    """The scopes that the console asks for. They must include "openid"."""
    userinfo: bool = True
    """Whether the console asks the provider for the claims that its ID token leaves out."""
    name_claims: tuple[_Text, ...] = ("email", "preferred_username", "name")
    """The claims in which a person's name is looked for, in order."""
    algorithms: tuple[Algorithm, ...] = Field(default=("RS256", "PS256", "ES256"), min_length=1)
    """The algorithms with which a token may be signed."""
    ca_file: Path | None = None
    """A PEM file of the authority that signed the provider's certificate. Default: the public authorities."""
    roles: tuple[OidcRoles, ...] = ()

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if not (self.audience or self.client_id):
            raise ValueError("give audience for the API, client_id for the console, or both")
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        return self
