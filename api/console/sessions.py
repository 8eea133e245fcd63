"""A browser's session, kept in a sealed cookie, and the sealed references that keep names out of its URLs.

The cookie holds the token, which is checked on every request, so a revocation ends the session. A browser's history and
a proxy's log keep URLs after an erasure; a reference in one opens only with the cookie of the session that made it.
"""

import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

import orjson
from fastapi import Request, Response

from sourcekeep.errors import NotFound
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.keys.sealing import Damaged, context, seal, unseal

LIFETIME = 8 * 3600


@dataclass(frozen=True)
class Session:
    token: str = field(repr=False)
    purpose: str
    expires: float
    sign_outs: int = 0  # its token's, when it began
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def reference(self, ledger: Ledger, kind: str, **fields: object) -> str:
        return _sealed(ledger, fields, context("reference", kind, self.csrf))

    def follow(self, ledger: Ledger, kind: str, reference: str) -> Any:
        if (fields := _opened(ledger, reference, context("reference", kind, self.csrf))) is None:
            raise NotFound("That link is from another sign-in.", "look the subject up again")
        return fields


def begin(ledger: Ledger, request: Request, response: Response, token: str, purpose: str) -> None:
    session = Session(token, purpose, ledger.config.clock.now() + LIFETIME, tokens.sign_outs(ledger, token))
    value = _sealed(ledger, session, context("session"))
    response.set_cookie(_name(ledger), value, secure=_secure(request), httponly=True, samesite="strict")


def current(ledger: Ledger, request: Request) -> Session | None:
    fields = _opened(ledger, request.cookies.get(_name(ledger), ""), context("session"))
    if not fields or ledger.config.clock.now() >= fields["expires"]:
        return None
    session = Session(**fields)
    return session if session.sign_outs == tokens.sign_outs(ledger, session.token) else None


def end(ledger: Ledger, request: Request, response: Response, session: Session) -> None:
    """The cookie may have been copied, so this ends every session of its token."""
    tokens.sign_out(ledger, session.token)
    response.delete_cookie(_name(ledger), secure=_secure(request), httponly=True, samesite="strict")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _secure(request: Request) -> bool:
    """A proxy may have changed the host and the scheme, but not the origin that the browser gives."""
    https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    return https or not is_loopback(request.url.hostname)


def _name(ledger: Ledger) -> str:
    """Browsers share a host's cookies among its ports."""
    return f"sourcekeep_{ledger.id}"


def _sealed(ledger: Ledger, value: object, identity: bytes) -> str:
    return urlsafe_b64encode(seal(ledger.keys.console, orjson.dumps(value), identity)).decode().rstrip("=")


def _opened(ledger: Ledger, text: str, identity: bytes) -> Any:
    try:
        return orjson.loads(unseal(ledger.keys.console, urlsafe_b64decode(text + "=="), identity)) if text else None
    except (Damaged, ValueError):
        return None
