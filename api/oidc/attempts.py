"""One attempt to sign in through a browser, from the redirect to the provider until the browser comes back."""

import re
import secrets
from dataclasses import dataclass, field

from sourcekeep.errors import Unauthenticated


@dataclass(frozen=True)
class Attempt:
    """The secrets that tie the provider's answer to the browser that asked for it."""

    redirect_uri: str
    state: str = field(default_factory=secrets.token_urlsafe, repr=False)  # comes back in the address
    nonce: str = field(default_factory=secrets.token_urlsafe, repr=False)  # comes back in the ID token
    # Of PKCE: the code is useless without it.
    code_verifier: str = field(default_factory=secrets.token_urlsafe, repr=False)


def refused_by_provider(code: str | None) -> Unauthenticated:
    """Return the error for an OAuth error code. Anyone can put one in an address, so free text is not repeated."""
    if not re.fullmatch(r"[a-z_]{1,40}", code or ""):
        code = "no reason given"
    return Unauthenticated(f"The identity provider did not sign you in ({code}).", "try again")
