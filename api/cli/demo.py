"""Command: demo."""

import os
import sys
import threading
from typing import Annotated

import typer

from sourcekeep.api.cli import terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters.layout import block


@command(app, "demo", "demo --writer extractive")
def demo(
    call: Invocation,
    writer: Annotated[
        str | None,
        typer.Option(help="The model that writes. Default: smollm2-360m, if it can run; with --serve, extractive."),
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Open the console on the demo's data, until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port for --serve. Default: any that is free.")] = 0,
) -> None:
    """Show the main job on invented data, in a throwaway home."""
    if serve:
        _serve_console(call, writer or "extractive", port)
    else:
        _take_tour(call, writer)


def _take_tour(call: Invocation, writer: str | None) -> None:
    from sourcekeep.api.demo import tour

    if call.as_json:
        summary = tour.run(writer, say=terminal.warn)
        terminal.print_json(summary)
    else:
        tour.run(writer, say=terminal.say)


def _serve_console(call: Invocation, writer: str, port: int) -> None:
    import webbrowser

    from sourcekeep.api.demo import demo_console

    def announce(url: str, token: str) -> None:
        link = f"{url}/sign-in#token={token}"
        text = block(
            f"The console is at {url}",
            f"Token, with every role: {token}",
            f"This link fills it in: {link}",
            "Ctrl-C deletes the demo's data.",
        )
        call.reply({"url": url, "token": token}, text)
        if sys.stdout.isatty() and _has_display():
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    terminal.warn("Building stores from invented support tickets.")
    demo_console.run(writer, port, announce)


def _has_display() -> bool:
    return sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
