"""Bearer tokens. Only a keyed digest of the secret and of all that the token grants is stored."""

import hmac
import math
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select
from sqlmodel import col

from sourcekeep.errors import NotFound, SourcekeepError, Unauthenticated, UsageError
from sourcekeep.ledger.base.outages import Effect
from sourcekeep.ledger.base.times import iso_deadline, iso_second, parse_duration
from sourcekeep.ledger.core import gate, guarded
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Token, table
from sourcekeep.ledger.keys.sealing import Damaged, new_id
from sourcekeep.policy.decisions import FOREVER, Principal

_TOKEN = re.compile(r"(tk_\w{12})_([0-9a-f]{64})(?:_[0-9a-f]{64})?", re.ASCII)  # its id, its secret, and a key
_BY_ID = select(table(Token)).where(col(Token.id) == bindparam("id"))
_REFUSAL = "The bearer token is missing, unknown, expired or revoked.", "sourcekeep token create --role ROLE"


class Bearer(NamedTuple):
    principal: Principal
    version: int  # of the ledger that vouched for it


@dataclass(frozen=True)
class TokenView:
    id: str
    tenant: str
    roles: list[str]
    tied_to_subject: bool
    all_tenants: bool
    created: str
    expires: str | None
    revoked: str | None


@dataclass(frozen=True)
class NewToken(TokenView):
    token: str


def create(
    ledger: Ledger,
    permit: Permit,
    roles: Sequence[str],
    subject: str | None,
    expires: str,
    *,
    all_tenants: bool = False,
) -> NewToken:
    """The token belongs to `caller.tenant`. It ends in that tenant's capture key, so capture can seal offline.

    Only the command line offers `all_tenants`, so only the owner can grant it.
    """
    if all_tenants and "admin" not in roles:
        raise UsageError(
            "--all-tenants lets an admin manage tokens in any tenant, and nothing else.", "add --role admin"
        )
    known_roles = gate.policy_in_force(ledger).token_roles()
    if not roles or not set(roles) <= set(known_roles):
        raise UsageError(f"A token needs one or more of the roles {', '.join(known_roles)}.", "pass --role")
    try:
        lifetime = parse_duration(expires)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    secret = secrets.token_hex(32)
    with ledger.write() as tx:
        token = Token(
            id=new_id("tk"),
            tenant=permit.tenant,
            roles=sorted(set(roles)),
            subject=ledger.keys.subject(permit.tenant, subject) if subject else b"",
            digest=b"",
            created=tx.now,
            expires=min(FOREVER, math.ceil(tx.now) + lifetime),
            revoked=0.0,
            all_tenants=all_tenants,
        )
        token.digest = _digest(ledger, token, secret)
        guarded.save(tx, token)
        tx.record(permit, "token.create", token=token.id, roles=token.roles, all_tenants=all_tenants)
    capture_key = ledger.keys.capture(permit.tenant).public_key().public_bytes_raw().hex()
    return NewToken(**vars(_view(token)), token=f"{token.id}_{secret}_{capture_key}")


def list_tokens(ledger: Ledger, permit: Permit) -> list[TokenView]:
    with ledger.read() as tx:
        return list(map(_view, guarded.rows(tx, Token, Token.tenant == permit.tenant, order=Token.created)))


def revoke(ledger: Ledger, permit: Permit, token_id: str) -> TokenView:
    with ledger.read() as tx:
        token = guarded.first(tx, Token, Token.id == token_id)
    if token is None:
        raise NotFound("There is no token with that id.", "sourcekeep token list")
    if token.tenant != permit.tenant:
        permit = gate.authorize(ledger, Caller(permit.principal, token.tenant, permit.purpose), "tokens.manage")
    if not token.revoked:
        with ledger.write() as tx:
            # Without its digest the token stays dead even if the revocation is undone by hand.
            token.revoked, token.digest = tx.now, b""
            guarded.save(tx, token)
            tx.record(permit, "token.revoke", token=token.id)
            tx.effect = Effect(f"The revocation of {token.id}", "sourcekeep token list")
    return _view(token)


def sign_outs(ledger: Ledger, presented: str) -> int:
    """How often this token has been signed out of the console."""
    with ledger.read() as tx:
        token = _row_of(tx, presented)
    return token.sign_outs if token else 0


def sign_out(ledger: Ledger, presented: str) -> None:
    """End its console sessions. The caller has authenticated it."""
    with ledger.write() as tx:
        if token := _row_of(tx, presented):
            token.sign_outs += 1
            guarded.save(tx, token)


def _row_of(tx: Transaction, presented: str) -> Token | None:
    match = _TOKEN.fullmatch(presented)
    return guarded.first(tx, Token, Token.id == match[1]) if match else None


def authenticate_all(ledger: Ledger, presented: Sequence[str]) -> list[Bearer | SourcekeepError]:
    """One reading of the ledger serves them all."""
    found: dict[str, Bearer | SourcekeepError | None] = {}
    if matches := [match for each in set(presented) if (match := _TOKEN.fullmatch(each))]:
        with ledger.read() as tx:
            found = {match[0]: _bearer(tx, *match.groups()) for match in matches}
    return [found.get(each) or Unauthenticated(*_REFUSAL) for each in presented]


def _bearer(tx: Transaction, token_id: str, secret: str) -> Bearer | Damaged | None:
    try:
        token: Any = tx.db.execute(_BY_ID, {"id": token_id}).first()
        if token and hmac.compare_digest(token.digest, _digest(tx.ledger, token, secret)) and tx.now < token.expires:
            tied = token.subject.hex() or None
            return Bearer(Principal(token.id, token.tenant, tuple(token.roles), tied, token.all_tenants), tx.version)
    except (TypeError, ValueError):  # SQLite lets a column hold any value, and one such row must fail no other token
        return Damaged("A token's row")
    return None


def _digest(ledger: Ledger, token: Token, secret: str) -> bytes:
    kind = "token of all tenants" if token.all_tenants else "token"
    return ledger.keys.hash(kind, secret, token.id, token.tenant, token.subject, token.expires, *token.roles)


def _view(token: Token) -> TokenView:
    revoked = iso_second(token.revoked) if token.revoked else None
    created, expires = iso_second(token.created), iso_deadline(token.expires)
    return TokenView(
        token.id, token.tenant, token.roles, bool(token.subject), token.all_tenants, created, expires, revoked
    )
