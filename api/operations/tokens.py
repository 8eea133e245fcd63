"""Operations on bearer tokens."""

from collections.abc import Sequence

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.access import tokens
from sourcekeep.results import NewToken, TokenView


@operation("tokens.manage")
def create_token(
    call: Permitted,
    roles: Sequence[str],
    *,
    tied_to: str | None = None,
    expires: str = "90d",
    all_tenants: bool = False,
    label: str | None = None,
) -> NewToken:
    """Make a token in the call's tenant. One that is `tied_to` a subject works for that subject alone."""
    return tokens.create(call.ledger, call.permit, roles, tied_to, expires, all_tenants=all_tenants, label=label)


@operation("tokens.manage")
def list_tokens(call: Permitted) -> list[TokenView]:
    """Return the tenant's tokens and the people who have signed in to it, oldest first and without secrets."""
    return tokens.list_tokens(call.ledger, call.permit)


@operation("tokens.manage")
def revoke_token(call: Permitted, token_id: str) -> TokenView:
    """Revoke a token for good, or all that a person has been issued so far."""
    return tokens.revoke(call.ledger, call.permit, token_id)
