"""Commands: token create, list and revoke."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation, Subject, app, command, group, warn
from sourcekeep.api.presenters import rendering

token = group(app, "token", "Bearer tokens for the HTTP API.")


@command(token, "create", "token create --role agent --tenant acme")
def create(
    call: Invocation,
    role: Annotated[
        list[str], typer.Option(help="agent, operator, privacy, auditor, admin or your own. Repeat it for several.")
    ],
    subject: Subject = None,
    expires: Annotated[str, typer.Option(metavar="DURATION", help="How long it lasts.")] = "90d",
    all_tenants: Annotated[
        bool, typer.Option("--all-tenants", help="Let an admin manage tokens in every tenant, not only its own.")
    ] = False,
) -> None:
    """Make a token. With --subject, it works for that subject alone."""
    from sourcekeep.api.operations import tokens

    made = tokens.create_token(call.as_owner, role, tied_to=subject, expires=expires, all_tenants=all_tenants)
    call.reply(made, made.token)
    if not call.as_json:
        warn(f"That is the token {made.id}, valid until {made.expires or 'it is revoked'}. It cannot be shown again.")


@command(token, "list", "token list")
def list_tokens(call: Invocation) -> None:
    """List the tenant's tokens."""
    from sourcekeep.api.operations import tokens

    found = tokens.list_tokens(call.as_owner)
    rows = [
        (t.id, ",".join(t.roles), "one" if t.tied_to_subject else "any", t.expires or "never", t.revoked) for t in found
    ]
    empty = "There are no tokens. Make one with: sourcekeep token create --role agent"
    call.reply({"tokens": found}, rendering.table(["TOKEN", "ROLES", "SUBJECT", "EXPIRES", "REVOKED"], rows, empty))


@command(token, "revoke", "token revoke tk_4kq7m2x9wtab")
def revoke(call: Invocation, token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a token, at once and for good."""
    from sourcekeep.api.operations import tokens

    call.reply(tokens.revoke_token(call.as_owner, token_id), f"Revoked {token_id}.")
