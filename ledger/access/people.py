"""Let in the people whom the identity provider vouches for, with the roles that policy gives them.

A person has a row in the table of tokens, one for each tenant that they have used. So they are listed, labelled,
revoked and signed out as a token is. The row grants nothing: their roles come from their claims, each time.

Their id is a keyed hash of who they are to the provider. Their name is sealed, as the row's label.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.errors import Denied, Unauthenticated, UsageError
from sourcekeep.ledger.access import labels, tokens
from sourcekeep.ledger.access.tokens import Bearer
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import gate, guarded, sealed_acts
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.tenants import require_open
from sourcekeep.ledger.db.tables import Token
from sourcekeep.policy.decisions import FOREVER, Principal, RoleMapping

_ID_BYTES = 12


@dataclass(frozen=True)
class Identity:
    """What the provider says of someone, in a token that has been checked."""

    issuer: str
    subject: str = field(repr=False)  # the provider's id for them
    name: str | None = field(repr=False)  # None if this token gives none
    issued: float
    expires: float
    claims: Mapping[str, Any] = field(repr=False)


def admit(ledger: Ledger, identity: Identity, mappings: Sequence[RoleMapping], tenant: str | None) -> Bearer:
    """Return the person as a caller in a tenant, which need not be named if they have roles in only one.

    Raise Denied if policy gives them no role there, and Unauthenticated if their token is from before a revocation.
    """
    roles_by_tenant = gate.policy_in_force(ledger).oidc_roles(identity.claims, mappings)
    tenant = _choose_tenant(identity, roles_by_tenant, tenant)
    digest = ledger.keys.digest("person", identity.issuer, identity.subject, tenant)
    person_id = tokens.PERSON_PREFIX + digest[:_ID_BYTES].hex()
    principal = Principal(person_id, tenant, tuple(roles_by_tenant[tenant]))

    with ledger.read() as tx:
        is_news = _is_news(tx, _find_unless_revoked(tx, principal, identity), principal, identity)
    if is_news:
        with ledger.write() as tx:
            row = _find_unless_revoked(tx, principal, identity)
            if _is_news(tx, row, principal, identity):  # Another request may have come first.
                _save(tx, row, principal, identity)
    return Bearer(principal, tx.version, identity.expires)


def _choose_tenant(identity: Identity, roles_by_tenant: Mapping[str, list[str]], named: str | None) -> str:
    tenants = sorted(roles_by_tenant)
    if not tenants:
        claim_names = ", ".join(sorted(identity.claims))
        raise Denied(
            f"The identity provider knows you, but policy gives you no role. It was shown the claims {claim_names}.",
            "ask whoever runs Sourcekeep to map one of them to a role, in [[oidc.roles]]",
        )
    if named is None:
        if len(tenants) > 1:
            raise UsageError(f"You have roles in several tenants: {', '.join(tenants)}.", "name one as the tenant")
        return tenants[0]
    if named not in tenants:
        raise Denied(f"Policy gives you no role in that tenant. You have roles in: {', '.join(tenants)}.")
    return named


def _find_unless_revoked(tx: Transaction, principal: Principal, identity: Identity) -> Token | None:
    require_open(tx, principal.tenant)
    row = guarded.first(tx, Token, Token.id == principal.id)
    if row and tokens.revocation_covers(row, identity.issued):
        raise Unauthenticated("You were revoked after this token was issued.", "wait a minute, and sign in again")
    return row


def _is_news(tx: Transaction, row: Token | None, principal: Principal, identity: Identity) -> bool:
    """Tell whether the row must be written. Only a newer token changes it, or two could change it back and forth."""
    if row is None:
        return True
    if identity.issued <= row.issued:
        return False
    has_new_name = identity.name is not None and _name(identity) != labels.unseal(tx, row.id, row.label)
    return has_new_name or tuple(row.roles) != principal.roles or tokens.is_revoked(row)


def _save(tx: Transaction, row: Token | None, principal: Principal, identity: Identity) -> None:
    """Write the person's row, and note in the audit trail who their id stands for."""
    if row is None:
        row = Token(
            id=principal.id,
            tenant=principal.tenant,
            roles=[],
            subject=b"",
            digest=b"",
            created=tx.now,
            expires=FOREVER,
            revoked=0.0,
        )
    if identity.name is not None or not row.label:
        row.label = labels.seal(tx, row.id, _name(identity))
    row.digest = row.digest or secrets.token_bytes()  # Sessions rest on it, and a revocation empties it.
    row.roles = list(principal.roles)
    row.issued = identity.issued
    guarded.save(tx, row)

    act = {
        "tenant": principal.tenant,
        "principal": principal.id,
        "purpose": "operations",
        "action": "person.admit",
        "time": iso_second(tx.now),
        "name": labels.unseal(tx, row.id, row.label),
        "roles": row.roles,
        "issuer": identity.issuer,
        "sub": _printable(identity.subject),
    }
    sealed_acts.append_act(tx, act)


def _name(identity: Identity) -> str:
    return _printable(identity.name or identity.subject)[: labels.MAX_LENGTH]


def _printable(text: str) -> str:
    """Replace what could disturb a terminal, since people choose their own names."""
    return "".join(character if character.isprintable() else "?" for character in text)
