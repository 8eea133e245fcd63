"""Commands: demo, init, doctor, serve."""

import os
import sys
from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation, app, command, say, warn
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import PolicyUnavailable


@command(app, "demo", "demo --writer extractive")
def demo(
    call: Invocation,
    writer: Annotated[
        str | None, typer.Option(help="Default: smollm2-360m, if it can run; with --serve, extractive.")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Open the console on the demo's data, until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve. Default: any that is free.")] = 0,
) -> None:
    """Show the main job on invented data, in a throwaway home."""
    if serve:
        return _demo_console(call, writer or "extractive", port)
    from sourcekeep.api.demo.tour import run

    summary = run(writer, warn if call.as_json else say)
    return call.reply(summary, "") if call.as_json else None


def _demo_console(call: Invocation, writer: str, port: int) -> None:
    import threading
    import webbrowser

    from sourcekeep.api.demo.demo_console import run

    def announce(url: str, token: str) -> None:
        link = f"{url}/sign-in#token={token}"
        lines = f"Token, with every role: {token}", f"This link fills it in: {link}", "Ctrl-C deletes the demo's data."
        call.reply({"url": url, "token": token}, rendering.block(f"The console is at {url}", *lines))
        if sys.stdout.isatty() and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    warn("Building stores from invented support tickets.")
    run(writer, port, announce)


@command(app, "init", "init")
def init(call: Invocation) -> None:
    """Make a ledger and its keys, unless there is one."""
    from sourcekeep.api.settings.wiring import Place, initialise

    made = initialise(Place.from_environment())
    headline = (
        f"Made a ledger in {made.home}"
        if made.created
        else f"There is a ledger in {made.home} already; nothing was changed"
    )
    keys = f"Keys: {made.keys} (without them nothing can be read: sourcekeep keys backup FILE)"
    call.reply(
        made,
        rendering.block(headline, keys, f"Settings: {made.settings}", "Next: sourcekeep ingest FILE --subject NAME"),
    )


@command(app, "doctor", "doctor")
def doctor(call: Invocation) -> None:
    """Check keys, database, policy, models and schedules."""
    from sourcekeep.api.health.doctor import diagnose, without_policy

    try:
        found = diagnose(call.as_owner)
    except PolicyUnavailable as error:
        found = without_policy(error)
    lines = (
        f"{c.status:8}{c.name}{f': {c.message}' if c.message else ''}" + (f"\n        Fix: {c.fix}" if c.fix else "")
        for c in found.checks
    )
    call.reply(found, "\n".join(lines), 0 if found.ok else 1)


@command(app, "serve", "serve --port 8750")
def serve(
    call: Invocation,
    host: Annotated[str, typer.Option(help="Beyond loopback, put TLS in front of it.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8750,
) -> None:
    """Serve the console and the HTTP API, and run scheduled drills, refreshes and sweeps."""
    from sourcekeep.api.server.server import serve as run

    run(call.service, host, port, lambda url: call.reply({"url": url}, f"Serving on {url}"))
