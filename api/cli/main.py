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

from sourcekeep import __version__
from sourcekeep.api.cli.invocation import app, print_json, warn
from sourcekeep.api.operations import failures
from sourcekeep.errors import SourcekeepError, UsageError
from sourcekeep.repair.models import environment

_INTERRUPTED = 130  # what Typer makes of Ctrl-C
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # at Python's 700, collecting takes a third of a start, and of an ingest

# Importing a module registers its commands, in the order of the help.
for _module in (
    "setup",
    "worker",
    "ingest",
    "histories",
    "stores",
    "outside",
    "portable",
    "rebuilding",
    "recall",
    "migrations",
    "bench",
    "deletion",
    "erasure_requests",
    "policy",
    "auditing",
    "backups",
    "tokens",
    "agents",
):
    import_module(f"sourcekeep.api.cli.{_module}")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"sourcekeep {__version__}" if version else context.get_help())
        raise typer.Exit


@cache
def _command(name: str | None) -> Any:
    """Building a command's options is slow, so all but the named one are given only their line of the help."""
    root = copy(app)
    root.registered_commands = [
        each if each.name == name else CommandInfo(each.name, callback=_unbuilt, help=each.callback.__doc__)
        for each in app.registered_commands
    ]
    root.registered_groups = [
        each if each.name == name else TyperInfo(typer.Typer(help=each.typer_instance.info.help), name=each.name)
        for each in app.registered_groups
        if each.typer_instance
    ]
    return typer.main.get_command(root)


def _unbuilt() -> None:
    raise NotImplementedError


def run(arguments: list[str]) -> int:
    try:
        # Bytes that are not UTF-8 arrive as lone surrogates, which nothing further on can store.
        for argument in arguments:
            argument.encode()
        name = next((argument for argument in arguments if not argument.startswith("-")), None)
        status = int(_command(name)(arguments, prog_name="sourcekeep", standalone_mode=False) or 0)
        if status == _INTERRUPTED:
            raise typer.Abort
        return status
    except (typer.Abort, KeyboardInterrupt):
        failure = SourcekeepError("Stopped. Whatever was reported as done stands, and running it again is safe.")
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        failure = UsageError(error.format_message(), f"{context.command_path if context else 'sourcekeep'} --help")
    except UnicodeEncodeError:
        failure = UsageError("An argument is not valid UTF-8.")
    except BrokenPipeError:
        return 0
    except Exception as error:
        failure = failures.explain(error, name_files=True)
    if "--json" in arguments:
        print_json({"error": {**failures.as_json(failure), **failure.details}})
    warn(f"Error: {failure.message}" + (f"\n  Next: {failure.next_step}" if failure.next_step else ""))
    return failure.exit_status


def main() -> None:
    environment.set_command_line_defaults()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    if any(thread.name == "sourcekeep-worker" for thread in threading.enumerate()):
        os._exit(status)  # a model that hangs, or is still loading, must not hold up or crash the exit
    gc.freeze()  # or the exit would go through every module's objects once more
    sys.exit(status)
