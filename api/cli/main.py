"""The entry point: run one command, and turn any failure into one message and an exit status."""

import gc
import os
import sys
import threading
from contextlib import suppress
from copy import copy
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.models import CommandInfo, TyperInfo

from sourcekeep.api.cli import IMPORTED_AT, terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app
from sourcekeep.api.operations import failures
from sourcekeep.api.presenters.layout import block
from sourcekeep.errors import SourcekeepError, UsageError
from sourcekeep.repair.models import environment
from sourcekeep.version import __version__

_INTERRUPTED = 130  # the status that Typer makes of Ctrl-C
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # At Python's 700, collecting takes a third of a start, and of an ingest.

# Importing one registers its commands. help_sections.py says where each stands in the help.
_COMMAND_MODULES = (
    "demo",
    "setup",
    "worker",
    "ingest",
    "histories",
    "subjects",
    "events",
    "stores",
    "applying",
    "outside",
    "portable",
    "rebuilding",
    "spending",
    "recall",
    "migrations",
    "bench",
    "deletion",
    "holds",
    "erasure_requests",
    "policy",
    "auditing",
    "receipts",
    "backups",
    "keys",
    "tokens",
    "tenants",
    "agents",
)
for _module in _COMMAND_MODULES:
    import_module(f"sourcekeep.api.cli.{_module}")


def main() -> None:
    """Run the command that this process was started with, and exit with its status."""
    Invocation.program_started = IMPORTED_AT
    environment.set_command_line_defaults()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]

    status = run(sys.argv[1:])

    with suppress(BrokenPipeError):
        sys.stdout.flush()
    if any(thread.name == "sourcekeep-worker" for thread in threading.enumerate()):
        os._exit(status)  # A model that hangs, or is still loading, must not hold up or crash the exit.
    gc.freeze()  # Otherwise the exit would go through every module's objects once more.
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status. A failure is printed, and not raised."""
    try:
        return _dispatch(arguments)
    except BrokenPipeError:
        return 0
    except (Exception, KeyboardInterrupt) as error:
        failure = _explain(error)

    if "--json" in arguments:
        fields = {**failures.as_json(failure), **failure.details}
        terminal.print_json({"error": fields})
    next_step = failure.next_step and f"Next: {failure.next_step}"
    terminal.warn(block(f"Error: {failure.message}", next_step))
    return failure.exit_status


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"sourcekeep {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit


def _dispatch(arguments: list[str]) -> int:
    for argument in arguments:
        argument.encode()  # Bytes that are not UTF-8 arrive as lone surrogates, which nothing further on can store.

    words = (argument for argument in arguments if not argument.startswith("-"))
    parser = _parser_for(next(words, None))
    status = int(parser(arguments, prog_name="sourcekeep", standalone_mode=False) or 0)
    if status == _INTERRUPTED:
        raise typer.Abort
    return status


def _explain(error: Exception | KeyboardInterrupt) -> SourcekeepError:
    if isinstance(error, typer.Abort | KeyboardInterrupt):
        return SourcekeepError("Stopped. Whatever was reported as done stands, and running it again is safe.")
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        command_path = context.command_path if context else "sourcekeep"
        return UsageError(error.format_message(), f"{command_path} --help")
    if isinstance(error, UnicodeEncodeError):
        return UsageError("An argument is not valid UTF-8.")
    return failures.explain(error, name_files=True)


@cache
def _parser_for(name: str | None) -> Any:
    """Build the command line, with only the named command or group in full.

    Building a command's options is slow, so each of the others is given just its line of the help.
    """
    root = copy(app)
    root.registered_commands = [_command_or_stub(command, name) for command in app.registered_commands]
    root.registered_groups = [_group_or_stub(group, name) for group in app.registered_groups]
    return typer.main.get_command(root)


def _command_or_stub(command: CommandInfo, wanted: str | None) -> CommandInfo:
    if command.name == wanted:
        return command
    return CommandInfo(command.name, callback=_never_called, help=command.callback.__doc__)


def _group_or_stub(group: TyperInfo, wanted: str | None) -> TyperInfo:
    if group.name == wanted or group.typer_instance is None:
        return group
    stub = typer.Typer(help=group.typer_instance.info.help)
    return TyperInfo(stub, name=group.name)


def _never_called() -> None:
    raise NotImplementedError
