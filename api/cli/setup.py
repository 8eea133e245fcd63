"""Commands that set a ledger up and run it: init, doctor and serve."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import admin_text, oversight_text
from sourcekeep.errors import PolicyUnavailable
from sourcekeep.ledger.keys.wrapping import Wrapping


@command(app, "init", "init")
def init(
    call: Invocation,
    wrap: Annotated[
        str,
        typer.Option(
            metavar="HOW",
            help="Wrap the root key: passphrase (from SOURCEKEEP_ROOT_PASSPHRASE or a prompt) or kms:KEY.",
        ),
    ] = "none",
) -> None:
    """Make a ledger and its keys, unless there is one."""
    from sourcekeep.api.settings.wiring import initialise

    report = initialise(call.place, Wrapping.parse(wrap))
    call.reply(report, admin_text.initialised)


@command(app, "doctor", "doctor")
def doctor(call: Invocation) -> None:
    """Check keys, database, policy, models and schedules."""
    from sourcekeep.api.health.doctor import diagnose, without_policy

    try:
        report = diagnose(call.as_owner)
    except PolicyUnavailable as error:
        report = without_policy(error)
    call.reply(report, oversight_text.diagnosis)
    if not report.ok:
        call.exit_status = 1


@command(app, "serve", "serve --port 8750")
def serve(
    call: Invocation,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, put TLS in front of it.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. With 0, any that is free.")
    ] = 8750,
) -> None:
    """Serve the console and the HTTP API, and run scheduled drills, refreshes and sweeps."""
    from sourcekeep.api.server import server

    def announce(url: str) -> None:
        call.reply({"url": url}, f"Serving on {url}")

    server.serve(call.service, host, port, announce)
