"""Seal values into cookies and addresses, so that a browser can neither read nor change them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any, Literal

import orjson
from fastapi import Request, Response

from sourcekeep.api.console.responses import root_of
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.keys.key_sets import revision_of
from sourcekeep.ledger.keys.sealing import Damaged, context


@dataclass(frozen=True)
class SealedCookie:
    """One kind of cookie. No script can read it, and the browser sends it only to the console's own paths."""

    kind: str
    same_site: Literal["strict", "lax"]

    def set(self, ledger: Ledger, request: Request, response: Response, values: object) -> None:
        """Give the browser the cookie, until it is closed."""
        with ledger.read() as tx:
            key_revision = tx.state.key_revision
        text = seal(ledger, key_revision, values, context(self.kind))
        response.set_cookie(self._name(ledger), text, **self._attributes(request))

    def get(self, ledger: Ledger, request: Request) -> dict[str, Any] | None:
        """Return the values of the request's cookie, or None if it has none that we made."""
        return unseal(ledger, request.cookies.get(self._name(ledger), ""), context(self.kind))

    def delete(self, ledger: Ledger, request: Request, response: Response) -> None:
        """Tell the browser to forget the cookie."""
        response.delete_cookie(self._name(ledger), **self._attributes(request))

    def _name(self, ledger: Ledger) -> str:
        return f"sourcekeep_{self.kind}_{ledger.id}"  # Browsers share a host's cookies among its ports.

    def _attributes(self, request: Request) -> dict[str, Any]:
        path = root_of(request) or "/"
        return {"path": path, "secure": _needs_https(request), "httponly": True, "samesite": self.same_site}


def seal(ledger: Ledger, key_revision: int, values: object, identity: bytes) -> str:
    """Return values as URL-safe text, which opens only with the same identity."""
    sealed = ledger.key_sets.get(key_revision).seal("console", orjson.dumps(values), identity)
    return urlsafe_b64encode(sealed).decode().rstrip("=")


def unseal(ledger: Ledger, text: str, identity: bytes) -> dict[str, Any] | None:
    """Return the values that `seal` was given, or None if it did not make this text for this identity."""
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


def is_loopback(host: str | None) -> bool:
    """Tell whether a host is this machine, the only place where a cookie may go without HTTPS."""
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


def _has_key_set(ledger: Ledger, revision: int) -> bool:
    with ledger.unchecked() as tx:
        key_sets = ledger.key_sets.through(tx.state.key_revision)
    return any(key_set.revision == revision for key_set in key_sets)
