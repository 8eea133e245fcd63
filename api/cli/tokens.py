"""Commands: token create, list and revoke."""

from typing import Annotated

import typer

from sourcekeep.api.cli import terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import Id, Subject
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import oversight_text

token_group = group(app, "token", "Bearer tokens for the HTTP API.")


@command(token_group, "create", "token create --role agent --label support-bot --tenant acme")
def create_token(
    call: Invocation,
    role: Annotated[
        list[str], typer.Option(help="A role: agent, operator, privacy, auditor, admin or your own. Repeatable.")
    ],
    label: Annotated[str | None, typer.Option(help="Who or what it is for. Lists and the audit trail show it.")] = None,
    subject: Subject = None,
    expires: Annotated[str, typer.Option(metavar="DURATION", help="How long it lasts.")] = "90d",
    all_tenants: Annotated[
        bool,
        typer.Option("--all-tenants", help="In every tenant, let an admin manage tokens, or an auditor read metrics."),
    ] = False,
) -> None:
    """Make a token. With --subject, it works for that subject alone."""
    from sourcekeep.api.operations import tokens

    created = tokens.create_token(
        call.as_owner, role, tied_to=subject, expires=expires, all_tenants=all_tenants, label=label
    )
    call.reply(created, created.token)
    if not call.as_json:
        end = created.expires or "it is revoked"
        terminal.warn(f"That is the token {created.id}, valid until {end}. It cannot be shown again.")


@command(token_group, "list", "token list")
def list_tokens(call: Invocation) -> None:
    """List the tenant's tokens, and the people who have signed in to it."""
    from sourcekeep.api.operations import tokens

    listed = tokens.list_tokens(call.as_owner)
    call.reply({"tokens": listed}, oversight_text.token_table(listed))


@command(token_group, "revoke", "token revoke tk_4kq7m2x9wtab")
def revoke_token(call: Invocation, token_id: Id) -> None:
    """Revoke a token, at once and for good.

    Given a person's id, this ends their sessions and all that the identity provider has issued to them so far.
    """
    from sourcekeep.api.operations import tokens

    revoked = tokens.revoke_token(call.as_owner, token_id)
    text = f"Revoked {token_id}."
    if revoked.person:
        text += " They can sign in again in a minute, unless the identity provider or policy keeps them out."
    call.reply(revoked, text)
