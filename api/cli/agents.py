"""Commands for connecting agents: capture-key and mcp."""

from importlib.util import find_spec
from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import Subject
from sourcekeep.api.cli.registry import app, command
from sourcekeep.errors import MissingExtra, UsageError


@command(app, "capture-key", "capture-key")
def capture_key(call: Invocation) -> None:
    """Print the tenant's public key, with which a client can spool before it has ever reached the server."""
    from sourcekeep.api.operations import captured

    public_key = captured.capture_key(call.as_owner)
    call.reply(public_key, public_key.key)


@command(app, "mcp", "mcp --store notes --subject alice")
def mcp(
    call: Invocation,
    store: Annotated[str | None, typer.Option(help="The store that tools use when they name none.")] = None,
    subject: Subject = None,
) -> None:
    """Serve MCP tools on standard input and output, as a client of SOURCEKEEP_URL with SOURCEKEEP_TOKEN.

    With --subject, every tool acts for that person, and refuses any other.
    """
    if find_spec("mcp") is None:
        raise MissingExtra("The MCP server", "mcp")
    if call.tenant != "default":
        raise UsageError("The MCP server acts in its token's tenant.", "leave out --tenant")
    from sourcekeep.api.mcp import mcp_server

    mcp_server.serve(store, subject, call.purpose)
