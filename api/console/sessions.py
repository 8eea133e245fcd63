"""A browser's session, kept in a sealed cookie, and the sealed references that keep names out of its URLs.

Every request checks the session against the ledger, so all replicas agree on when it is over. It ends:

- after 8 hours, or when the token that it was begun with expires, be that ours or the identity provider's;
- when its principal signs out or is revoked (see ledger/access/standing.py);
- for a person, when the policy, the [oidc] settings or the ledger's keys change, since their roles rest on those.

A browser's history and a proxy's log keep URLs after an erasure; a reference in one opens only with the cookie of the
session that made it.
"""

import hmac
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastapi import Request, Response

from sourcekeep.api.console import cookies
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import NotFound, Unauthenticated
from sourcekeep.ledger.access import standing, tokens
from sourcekeep.ledger.access.tokens import Bearer
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.keys.sealing import context, derive_key
from sourcekeep.policy.decisions import Principal

_LIFETIME_SECONDS = 8 * 3600
_COOKIE = cookies.SealedCookie("session", same_site="strict")


@dataclass(frozen=True)
class Session:
    """What the cookie holds."""

    principal: str  # its id
    tenant: str
    roles: list[str]
    purpose: str
    expires: float
    stamp: str  # the principal's, when the session began
    proof: str = field(repr=False)  # our token or, for a person, what terms_for_people() gave
    key_revision: int  # of the key set that seals its references
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def has_csrf_token(self, posted: str) -> bool:
        """Tell, in constant time, whether a form carries this session's CSRF token."""
        return hmac.compare_digest(posted.encode(), self.csrf.encode())

    def reference(self, ledger: Ledger, kind: str, **values: object) -> str:
        """Seal values into URL-safe text, which opens only as this kind and in this session."""
        return cookies.seal(ledger, self.key_revision, values, self._reference_context(kind))

    def follow(self, ledger: Ledger, kind: str, reference: str) -> dict[str, Any]:
        """Return the values of a reference. Raise NotFound if it is of another kind or another session."""
        values = cookies.unseal(ledger, reference, self._reference_context(kind))
        if values is None:
            raise NotFound("That link is from another sign-in.", "look the subject up again")
        return values

    def _reference_context(self, kind: str) -> bytes:
        return context("reference", kind, self.csrf)


class SignedIn(NamedTuple):
    """A session that still counts, and whose it is."""

    session: Session
    bearer: Bearer
    label: str | None


def begin(ledger: Ledger, request: Request, response: Response, bearer: Bearer, proof: str, purpose: str) -> None:
    """Set the cookie of a new session on the response. The caller must have authenticated the bearer."""
    principal = bearer.principal
    with ledger.read() as tx:
        known = standing.find(tx, principal.id)
    if known is None:
        raise Unauthenticated("That sign-in has just expired or was revoked.")
    session = Session(
        principal=principal.id,
        tenant=principal.tenant,
        roles=list(principal.roles),
        purpose=purpose,
        expires=min(bearer.expires, ledger.config.clock.now() + _LIFETIME_SECONDS),
        stamp=known.stamp,
        proof=proof,
        key_revision=tx.state.key_revision,
    )
    _COOKIE.set(ledger, request, response, session)


def current(service: Service, request: Request) -> SignedIn | None:
    """Return the request's session, or None if it has none that still counts."""
    ledger = service.ledger
    values = _COOKIE.get(ledger, request)
    if values is None:
        return None
    session = Session(**values)
    if ledger.config.clock.now() >= session.expires:
        return None

    with ledger.read() as tx:
        known = standing.find(tx, session.principal)
    if known is None or not hmac.compare_digest(known.stamp, session.stamp):
        return None
    bearer = _proven_bearer(service, session, tx.version)
    if bearer is None:
        return None
    return SignedIn(session, bearer, known.label)


def end(ledger: Ledger, request: Request, response: Response, session: Session) -> None:
    """End every session of this one's token or person, since the cookie may have been copied."""
    standing.sign_out(ledger, session.principal)
    _COOKIE.delete(ledger, request, response)


def terms_for_people(service: Service) -> str:
    """Return a secret that changes with all that a person's roles rest on. Ask for it before they are given theirs.

    It derives from the keys in force, so that nobody can make up a person's cookie with those from before a rotation.
    """
    oidc = service.settings.oidc
    settings = oidc.model_dump_json() if oidc else ""
    with service.ledger.read() as tx:
        policy = service.ledger.policy(tx)
        return derive_key(tx.key_set.records, "terms for people", policy.hash, settings).hex()


def _proven_bearer(service: Service, session: Session, version: int) -> Bearer | None:
    if tokens.is_person(session.principal):
        if not hmac.compare_digest(session.proof, terms_for_people(service)):
            return None
        person = Principal(session.principal, session.tenant, tuple(session.roles))
        return Bearer(person, version, session.expires)

    [outcome] = tokens.authenticate_all(service.ledger, [session.proof])
    if isinstance(outcome, Bearer):
        return outcome
    return None
