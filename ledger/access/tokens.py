"""Create, check and revoke bearer tokens.

A token is its id, a secret and its tenant's public capture key, joined by underscores. Only a keyed digest of the
secret and of all that the token grants is stored, so no edit of its row can widen what it grants.

The people of people.py have rows in the same table, and are listed and revoked here.
"""

import hmac
import math
import re
import secrets
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import bindparam, select
from sqlmodel import col

from sourcekeep.errors import NotFound, SourcekeepError, Unauthenticated, UsageError
from sourcekeep.ledger.access import labels
from sourcekeep.ledger.base.outages import Effect
from sourcekeep.ledger.base.times import iso_deadline, iso_second, parse_duration
from sourcekeep.ledger.core import gate, guarded, tenants
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Token, table
from sourcekeep.ledger.keys.sealing import Damaged, new_id
from sourcekeep.policy.decisions import ACTIONS, FOREVER, Principal
from sourcekeep.results import NewToken, TokenView

PERSON_PREFIX = "pr_"  # of a person's id
CLOCK_LEEWAY_SECONDS = 60  # by which the identity provider's clock may be ahead of ours
_SECRET_BYTES = 32
_TOKEN_PATTERN = re.compile(r"(?P<id>tk_\w{12})_(?P<secret>[0-9a-f]{64})(?:_[0-9a-f]{64})?", re.ASCII)
_SELECT_BY_ID = select(table(Token)).where(col(Token.id) == bindparam("id"))


class Bearer(NamedTuple):
    """The holder of a token that has been authenticated."""

    principal: Principal
    version: int  # of the ledger that vouched for it
    expires: float


# Managing tokens


def create(
    ledger: Ledger,
    permit: Permit,
    roles: Sequence[str],
    subject: str | None,
    expires: str,
    *,
    all_tenants: bool = False,
    label: str | None = None,
) -> NewToken:
    """Create a token in the permit's tenant, perhaps tied to one subject. `expires` is a duration such as "90d".

    The token ends in that tenant's capture key, so that capture can seal offline. Only the command line offers
    `all_tenants`, so only the owner can grant it.
    """
    _check_roles(ledger, roles, all_tenants=all_tenants)
    label = _clean_label(label)
    try:
        lifetime = parse_duration(expires)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    subject_hash = b""
    if subject:
        subject_hash = ledger.keys.subject(permit.tenant, subject)

    secret = secrets.token_hex(_SECRET_BYTES)
    with ledger.write() as tx:
        tenants.require_open(tx, permit.tenant)
        token = Token(
            id=new_id("tk"),
            tenant=permit.tenant,
            roles=sorted(set(roles)),
            subject=subject_hash,
            digest=b"",
            created=tx.now,
            expires=min(FOREVER, math.ceil(tx.now) + lifetime),
            revoked=0.0,
            all_tenants=all_tenants,
        )
        token.digest = _digest(ledger, token, secret)
        token.label = labels.seal(tx, token.id, label)
        guarded.save(tx, token)
        tx.record(permit, "token.create", token=token.id, label=label, roles=token.roles, all_tenants=all_tenants)
        capture_key = tx.pinned_keys()[0].capture(permit.tenant).public_key()
        view = _view(tx, token)

    full_token = f"{token.id}_{secret}_{capture_key.public_bytes_raw().hex()}"
    return NewToken(**vars(view), token=full_token)


def list_tokens(ledger: Ledger, permit: Permit) -> list[TokenView]:
    """Return the tenant's tokens and people, oldest first. Expired and revoked ones are included."""
    with ledger.read() as tx:
        tokens = guarded.rows(tx, Token, Token.tenant == permit.tenant, order=Token.created)
        return [_view(tx, token) for token in tokens]


def revoke(ledger: Ledger, permit: Permit, token_id: str) -> TokenView:
    """Revoke a token for good, or all that the provider has issued to a person so far.

    If it belongs to another tenant, the policy is asked again for that tenant.
    """
    with ledger.read() as tx:
        tenant = _get(tx, token_id).tenant
    if tenant != permit.tenant:
        caller = Caller(permit.principal, tenant, permit.purpose)
        permit = gate.authorize(ledger, caller, "tokens.manage")

    with ledger.write() as tx:
        token = _get(tx, token_id)
        if token.revoked and not is_person(token.id):  # A person may have been issued more since.
            return _view(tx, token)
        mark_revoked(tx, permit, token)
        tx.effect = Effect(f"The revocation of {token.id}", "sourcekeep token list")
        return _view(tx, token)


def mark_revoked(tx: Transaction, permit: Permit, token: Token) -> None:
    """Revoke a token or a person in the caller's transaction."""
    token.revoked = tx.now
    token.digest = b""  # so that it stays dead even if the revocation is undone by hand
    guarded.save(tx, token)
    tx.record(permit, "token.revoke", token=token.id)


def unrevoked(tx: Transaction, tenant: str) -> list[Token]:
    """Return the tenant's tokens and people that have not been revoked. Expired tokens are among them."""
    return [token for token in guarded.rows(tx, Token, Token.tenant == tenant) if not is_revoked(token)]


def _get(tx: Transaction, token_id: str) -> Token:
    token = guarded.first(tx, Token, Token.id == token_id)
    if token is None:
        raise NotFound("There is no token with that id.", "sourcekeep token list")
    return token


def _clean_label(label: str | None) -> str | None:
    if label is None:
        return None
    label = label.strip()
    if not (0 < len(label) <= labels.MAX_LENGTH and label.isprintable()):
        raise UsageError(f"A label is one line of 1 to {labels.MAX_LENGTH} characters.")
    return label


def _check_roles(ledger: Ledger, roles: Sequence[str], *, all_tenants: bool) -> None:
    policy = gate.policy_in_force(ledger)
    known_roles = policy.token_roles()
    if not roles or not set(roles).issubset(known_roles):
        raise UsageError(f"A token needs one or more of the roles {', '.join(known_roles)}.", "pass --role")
    if all_tenants:
        holder = Principal("token", tenant="own", roles=tuple(roles), all_tenants=True)
        if not any(gate.allows(policy, Caller(holder, "another"), action) for action in ACTIONS):
            message = "Policy lets these roles do nothing in another tenant, so --all-tenants would add nothing."
            raise UsageError(message, "add --role admin to manage tokens, or --role auditor to read metrics")


def _view(tx: Transaction, token: Token) -> TokenView:
    revoked = None
    if is_revoked(token):
        revoked = iso_second(token.revoked)
    return TokenView(
        id=token.id,
        tenant=token.tenant,
        roles=token.roles,
        tied_to_subject=bool(token.subject),
        all_tenants=token.all_tenants,
        created=iso_second(token.created),
        expires=iso_deadline(token.expires),
        revoked=revoked,
        label=labels.unseal(tx, token.id, token.label),
        person=is_person(token.id),
        state=_state(tx, token),
    )


def _state(tx: Transaction, token: Token) -> Literal["active", "expired", "revoked"]:
    if is_revoked(token):
        return "revoked"
    if token.expires <= tx.now:
        return "expired"
    return "active"


# Authenticating


def authenticate_all(ledger: Ledger, presented: Sequence[str]) -> list[Bearer | SourcekeepError]:
    """Return, for each presented token in order, its bearer or the error to refuse it with.

    One reading of the ledger serves them all, and none is made if no token is well formed.
    """
    matches = map(_TOKEN_PATTERN.fullmatch, set(presented))
    well_formed = [match for match in matches if match]
    outcomes: dict[str, Bearer | SourcekeepError | None] = {}
    if well_formed:
        with ledger.read() as tx:
            for match in well_formed:
                outcomes[match.string] = _authenticate(tx, match["id"], match["secret"])
    return [outcomes.get(text) or _refusal() for text in presented]


def _authenticate(tx: Transaction, token_id: str, secret: str) -> Bearer | Damaged | None:
    """Return the token's bearer, or None if it is not valid. A damaged row is returned as an error, and not raised."""
    try:
        token: Any = tx.db.execute(_SELECT_BY_ID, {"id": token_id}).first()
        if token is None:
            return None
        genuine = hmac.compare_digest(token.digest, _digest(tx.ledger, token, secret))
        if genuine and tx.now < token.expires:
            return Bearer(_principal(token), tx.version, token.expires)
        return None
    except guarded.UNDECODABLE:  # One such row must fail no other token.
        return Damaged("A token's row")


def _principal(token: Token) -> Principal:
    return Principal(
        id=token.id,
        tenant=token.tenant,
        roles=tuple(token.roles),
        subject=token.subject.hex() or None,
        all_tenants=token.all_tenants,
    )


def _digest(ledger: Ledger, token: Token, secret: str) -> bytes:
    kind = "token of all tenants" if token.all_tenants else "token"
    return ledger.keys.hash(kind, secret, token.id, token.tenant, token.subject, token.expires, *token.roles)


def _refusal() -> Unauthenticated:
    message = "The bearer token is missing, unknown, expired or revoked."
    return Unauthenticated(message, "sourcekeep token create --role ROLE")


# Whether a row still counts


def is_person(principal_id: str) -> bool:
    """Tell whether an id is a person's."""
    return principal_id.startswith(PERSON_PREFIX)


def revocation_covers(token: Token, issued: float) -> bool:
    """Tell whether the row was revoked after this time, which is by the identity provider's clock."""
    return bool(token.revoked) and issued <= token.revoked + CLOCK_LEEWAY_SECONDS


def is_revoked(token: Token) -> bool:
    """Tell whether a row is revoked. A token stays so, and a person until they sign in afresh."""
    return revocation_covers(token, token.issued)


def has_lapsed(tx: Transaction, principal_id: str, since: float) -> bool:
    """Tell whether what a principal asked for at that time may no longer be done for them.

    The provider's tokens often last only minutes, so what a person asked for lapses only when they are revoked.
    """
    token = guarded.first(tx, Token, Token.id == principal_id)
    if token is None:
        return False  # The owner and the scheduler have none.
    return is_revoked(token) or since <= token.revoked or token.expires <= tx.now
