"""What every command shares: --json, --tenant and --purpose, the open ledger, and how it answers."""

import inspect
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from sourcekeep.errors import PreviewChanged, UsageError
from sourcekeep.names import SLUG

if TYPE_CHECKING:
    from sourcekeep.api.operations.calls import Call
    from sourcekeep.api.settings.wiring import Service
    from sourcekeep.ledger.core.callers import Caller
    from sourcekeep.ledger.core.ledger import Ledger

# Stored text must not be able to move the cursor or retitle the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _name(value: str | None) -> str | None:
    """An empty shell variable must not widen a request."""
    if value is not None and not value.strip():
        raise typer.BadParameter("it is empty")
    return value and value.strip()


Subject = Annotated[str | None, typer.Option("--subject", callback=_name, help="The person whose data it is.")]
RequiredSubject = Annotated[str, typer.Option("--subject", callback=_name, help="The person whose data it is.")]
History = Annotated[str | None, typer.Option("--history", callback=_name, help="One conversation or run.")]
StoreName = Annotated[str, typer.Argument(metavar="STORE", help="The store's name.")]
Exact = Annotated[
    bool, typer.Option("--exact", help="Subjects that differ only in case, spaces or Unicode form are other people.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
_COMMON = [
    ("as_json", Annotated[bool, typer.Option("--json", help="Print one JSON object.")], False),
    ("tenant", Annotated[str, typer.Option(help="The tenant to act in.")], "default"),
    (
        "purpose",
        Annotated[str, typer.Option(help="Why; policy checks it, and the audit trail records it.")],
        "operations",
    ),
]


class _Previewed(Protocol):
    @property
    def confirmation(self) -> str | None: ...


Report = TypeVar("Report", bound=_Previewed)


class Invocation:
    def __init__(self, as_json: bool, tenant: str, purpose: str):
        if not re.fullmatch(SLUG, tenant):
            raise UsageError("A tenant's name has up to 64 letters, digits, dots, dashes and underscores.")
        self.as_json, self.tenant, self.purpose = as_json, tenant, purpose
        self.exit_status = 0

    @cached_property
    def service(self) -> "Service":
        from sourcekeep.api.settings.wiring import Place, Service

        return Service(Place.from_environment())

    @property
    def ledger(self) -> "Ledger":
        return self.service.ledger

    @property
    def caller(self) -> "Caller":
        from sourcekeep.ledger.core.callers import Caller
        from sourcekeep.policy.decisions import owner

        return Caller(owner(self.tenant), self.tenant, self.purpose)

    @property
    def as_owner(self) -> "Call":
        """The call that a command passes to an operation. It opens the ledger."""
        from sourcekeep.api.operations.calls import Call

        return Call(self.service, self.caller)

    def reply(self, data: object, text: str | Callable[[Any], str], exit_status: int = 0) -> None:
        self.exit_status = exit_status
        if self.as_json:
            print_json(data)
        else:
            say(text if isinstance(text, str) else text(data))

    def confirm(self, preview: str) -> None:
        warn(preview)
        if not sys.stdin or not sys.stdin.isatty():
            raise UsageError("Nothing was changed: this needs confirming.", "add --yes")
        if not typer.confirm("Go ahead?", err=True):
            raise typer.Abort

    def after_preview(
        self,
        act: Callable[..., Report],
        text: Callable[[Report], str],
        *,
        dry_run: bool,
        yes: bool,
        harmless: Callable[[Report], bool] = lambda preview: False,
    ) -> Report:
        """Show what `act` would do, ask, and do just that. If it would reach further by then, show it again."""
        if dry_run or yes:
            return act(dry_run=dry_run)
        while True:
            preview = act(dry_run=True)
            if not harmless(preview):
                self.confirm(text(preview))
            try:
                return act(dry_run=False, confirmation=preview.confirmation)
            except PreviewChanged as error:
                warn(error.message)

    @contextmanager
    def progress(self, doing: str) -> Iterator[Callable[[float, float | None], None]]:
        """A bar on a terminal; elsewhere, a line every ten seconds."""
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console, shown = Console(stderr=True), time.monotonic()
        with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
            task = bar.add_task(escape(doing), total=None)

            def update(done: float, total: float | None) -> None:
                nonlocal shown
                bar.update(task, completed=done, total=total)
                if total and not console.is_terminal and time.monotonic() - shown > 10:
                    shown = time.monotonic()
                    warn(f"{doing}: {done / total:.0%}")

            yield update


def command(group: typer.Typer, name: str | None, example: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function whose first parameter is the Invocation. With no name, it is the group's own command."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def run(context: typer.Context, as_json: bool, tenant: str, purpose: str, **arguments: Any) -> None:
            if name is None and context.invoked_subcommand:
                return _refuse_options(context)
            call = Invocation(as_json, tenant, purpose)
            try:
                function(call, **arguments)
            finally:
                if "service" in vars(call):
                    call.service.close()
            raise typer.Exit(call.exit_status)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [each.replace(kind=keyword) for each in list(inspect.signature(function).parameters.values())[1:]]
        common = [
            inspect.Parameter(each, keyword, annotation=annotation, default=default)
            for each, annotation, default in _COMMON
        ]
        parameters = [inspect.Parameter("context", keyword, annotation=typer.Context), *own, *common]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        epilog = f"Example: sourcekeep {example}"
        (
            group.command(name, cls=_Command, epilog=epilog)
            if name
            else group.callback(invoke_without_command=True, epilog=epilog)
        )(run)
        return function

    return register


def _refuse_options(context: typer.Context) -> None:
    """The subcommand would not see them, and could act on more than was meant, or in another tenant."""
    for parameter in context.command.params:
        source = context.get_parameter_source(str(parameter.name))
        if source and source.name == "COMMANDLINE":
            flag, verb = parameter.opts[0], context.invoked_subcommand
            raise UsageError(f"{flag} stands before '{verb}', where it would be ignored.", f"put it after '{verb}'")


def optional(options: dict[str, tuple[Any, str]]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Spell out a command's `**options` as flags, given each one's type and meaning."""
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=Annotated[kind | None, typer.Option(help=meaning)],
            default=None,
        )
        for name, (kind, meaning) in options.items()
    ]

    def spell_out(function: Callable[..., None]) -> Callable[..., None]:
        own = list(inspect.signature(function).parameters.values())[:-1]
        function.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        return function

    return spell_out


def _refuse_repeats(command: Any, context: Any, arguments: list[str]) -> None:
    """The last value would win in silence, so that `--subject a --subject b` would act on b alone."""
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(given).items():
        if count > 1 and not option.multiple and not option.is_flag:
            message = f"{option.opts[0]} is given {count} times, but takes one value. Nothing was done."
            raise UsageError(message, "run the command once for each")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Each command's first sentence is wrapped, where Typer would cut it off."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(1000)) for name, each in self.commands.items()])


def group(parent: typer.Typer, name: str, meaning: str) -> typer.Typer:
    child = typer.Typer(cls=_Group, help=meaning, rich_markup_mode=None)
    parent.add_typer(child, name=name)
    return child


def print_json(data: object) -> None:
    import orjson

    sys.stdout.flush()
    sys.stdout.buffer.write(orjson.dumps(data, option=orjson.OPT_APPEND_NEWLINE))
    sys.stdout.flush()


def say(text: str) -> None:
    print(_CONTROL.sub("\ufffd", text), flush=True)


def warn(text: str) -> None:
    print(_CONTROL.sub("\ufffd", text), file=sys.stderr, flush=True)


app = typer.Typer(
    name="sourcekeep",
    cls=_Group,
    help="Keep agents' raw history under policy, rebuild their memory from it, and know when you no longer can.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
