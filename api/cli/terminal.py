"""Write to the terminal, and ask its user. Results go to standard output, and all else to standard error."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import typer

from sourcekeep.api.presenters.layout import Verbatim
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.suggestions import name_tenant_in_prose

# Stored text must not be able to move the cursor or retitle the terminal.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Those of them that JSON does not escape by itself, in UTF-8.
_CONTROL_CHARACTERS_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_SECONDS_BETWEEN_PROGRESS_LINES = 10

_tenant = ContextVar("tenant", default="default")

# It takes how much is done, and the total if that is known.
ReportProgress = Callable[[float, float | None], None]


@contextmanager
def suggesting_for(tenant: str) -> Iterator[None]:
    """Name the tenant in each command that is suggested by the text which the block prints."""
    token = _tenant.set(tenant)
    try:
        yield
    finally:
        _tenant.reset(token)


def say(text: str) -> None:
    """Print a result, with its control characters replaced."""
    print(_printable(text), flush=True)


def warn(text: str) -> None:
    """Print to standard error, with control characters replaced."""
    print(_printable(text), file=sys.stderr, flush=True)


def print_json(data: object) -> None:
    """Print a result as one line of JSON."""
    import orjson

    sys.stdout.flush()
    write_json(orjson.dumps(data, option=orjson.OPT_APPEND_NEWLINE))
    sys.stdout.flush()


def write_json(encoded: bytes) -> None:
    """Write JSON, or a part of it, with its control characters escaped. It still reads as the same value."""
    escaped = _CONTROL_CHARACTERS_IN_JSON.sub(lambda found: rb"\u%04x" % ord(found[0].decode()), encoded)
    sys.stdout.buffer.write(escaped)


def is_interactive() -> bool:
    """Tell whether someone is there to answer a prompt."""
    return bool(sys.stdin) and sys.stdin.isatty()


def confirm(preview: str) -> None:
    """Show a preview, and return only if the user agrees to it."""
    warn(preview)
    if not is_interactive():
        raise UsageError("Nothing was changed: this needs confirming.", "add --yes")
    if not typer.confirm("Go ahead?", err=True):
        raise typer.Abort


def ask_passphrase(prompt: str, *, is_new: bool) -> bytes:
    """Ask for a passphrase without showing it. A new one is asked for twice."""
    typed = typer.prompt(prompt, hide_input=True, confirmation_prompt=is_new, err=True)
    return os.fsencode(typed)


@contextmanager
def progress(doing: str) -> Iterator[ReportProgress]:
    """Yield a function that shows progress: as a bar on a terminal, and elsewhere as a line every ten seconds."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    last_line_at = time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(escape(doing), total=None)

        def report(done: float, total: float | None) -> None:
            nonlocal last_line_at
            bar.update(task, completed=done, total=total)
            if not total or console.is_terminal:
                return
            if time.monotonic() - last_line_at > _SECONDS_BETWEEN_PROGRESS_LINES:
                last_line_at = time.monotonic()
                warn(f"{doing}: {done / total:.0%}")

        yield report


def _printable(text: str) -> str:
    if not isinstance(text, Verbatim):
        text = name_tenant_in_prose(text, _tenant.get())
    return _CONTROL_CHARACTERS.sub("\ufffd", text)
