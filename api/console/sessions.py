"""A browser's session, kept in a sealed cookie, and the sealed references that keep names out of its URLs.

The cookie holds the token, which is checked on every request, so a revocation ends the session. A browser's history and
a proxy's log keep URLs after an erasure; a reference in one opens only with the cookie of the session that made it.
"""

import hmac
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
from sourcekeep.ledger.keys.key_sets import FIRST, revision_of
from sourcekeep.ledger.keys.sealing import Damaged, context

_LIFETIME_SECONDS = 8 * 3600


@dataclass(frozen=True)
class Session:
    """What the cookie holds."""

    token: str = field(repr=False)
    purpose: str
    expires: float
    key_revision: int = FIRST  # of the key set that was in force when it began, and that seals all of it
    sign_outs: int = 0  # how often its token had been signed out when it began
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def has_csrf_token(self, posted: str) -> bool:
        """Tell, in constant time, whether a form carries this session's CSRF token."""
        return hmac.compare_digest(posted.encode(), self.csrf.encode())

    def reference(self, ledger: Ledger, kind: str, **values: object) -> str:
        """Seal values into URL-safe text, which opens only as this kind and in this session."""
        return _seal_json(ledger, self, values, self._reference_context(kind))

    def follow(self, ledger: Ledger, kind: str, reference: str) -> dict[str, Any]:
        """Return the values of a reference. Raise NotFound if it is of another kind or another session."""
        values = _unseal_json(ledger, reference, self._reference_context(kind))
        if values is None:
            raise NotFound("That link is from another sign-in.", "look the subject up again")
        return values

    def _reference_context(self, kind: str) -> bytes:
        return context("reference", kind, self.csrf)


def begin(ledger: Ledger, request: Request, response: Response, token: str, purpose: str) -> None:
    """Set the cookie of a new session on the response. The caller must have authenticated the token."""
    with ledger.read() as tx:
        key_revision = tx.state.key_revision
    session = Session(
        token=token,
        purpose=purpose,
        expires=ledger.config.clock.now() + _LIFETIME_SECONDS,
        key_revision=key_revision,
        sign_outs=tokens.sign_outs(ledger, token),
    )
    cookie = _seal_json(ledger, session, session, context("session"))
    response.set_cookie(_cookie_name(ledger), cookie, secure=_needs_https(request), httponly=True, samesite="strict")


def current(ledger: Ledger, request: Request) -> Session | None:
    """Return the request's session, or None if it has none, or it has expired or was signed out."""
    cookie = request.cookies.get(_cookie_name(ledger), "")
    values = _unseal_json(ledger, cookie, context("session"))
    if not values:
        return None
    session = Session(**values)
    if ledger.config.clock.now() >= session.expires:
        return None
    if session.sign_outs != tokens.sign_outs(ledger, session.token):
        return None
    return session


def end(ledger: Ledger, request: Request, response: Response, session: Session) -> None:
    """End every session of this one's token, since the cookie may have been copied."""
    tokens.sign_out(ledger, session.token)
    response.delete_cookie(_cookie_name(ledger), secure=_needs_https(request), httponly=True, samesite="strict")


def is_loopback(host: str | None) -> bool:
    """Tell whether a host is this machine, the only place where a session may go without HTTPS."""
    if host == "localhost":
        return True
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return False


def _needs_https(request: Request) -> bool:
    # A proxy may have changed the host and the scheme, but not the origin that the browser gives.
    origin = request.headers.get("origin", "")
    if request.url.scheme == "https" or origin.startswith("https:"):
        return True
    return not is_loopback(request.url.hostname)


def _cookie_name(ledger: Ledger) -> str:
    return f"sourcekeep_{ledger.id}"  # Browsers share a host's cookies among its ports.


def _seal_json(ledger: Ledger, session: Session, values: object, identity: bytes) -> str:
    sealed = ledger.key_sets.get(session.key_revision).seal("console", orjson.dumps(values), identity)
    return urlsafe_b64encode(sealed).decode().rstrip("=")


def _unseal_json(ledger: Ledger, text: str, identity: bytes) -> dict[str, Any] | None:
    if not text:
        return None
    try:
        sealed = urlsafe_b64decode(text + "==")
        if not _has_key_set(ledger, revision_of(sealed)):  # A made-up cookie must not cost a search of the key store.
            return None
        values: dict[str, Any] = orjson.loads(ledger.key_sets.unseal("console", sealed, identity))
    except (Damaged, ValueError):
        return None
    return values


def _has_key_set(ledger: Ledger, revision: int) -> bool:
    with ledger.unchecked() as tx:
        key_sets = ledger.key_sets.through(tx.state.key_revision)
    return any(key_set.revision == revision for key_set in key_sets)
