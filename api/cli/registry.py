"""Register commands with Typer, and give each the options --json, --tenant and --purpose."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from sourcekeep.api.cli import help_sections, terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import AsJson, Purpose, Tenant
from sourcekeep.api.operations import advice
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.suggestions import acts_in_one_tenant

Command = Callable[..., None]

_CONTEXT = Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)
_COMMON_OPTIONS = [
    Parameter("as_json", Parameter.KEYWORD_ONLY, annotation=AsJson, default=False),
    Parameter("tenant", Parameter.KEYWORD_ONLY, annotation=Tenant, default="default"),
    Parameter("purpose", Parameter.KEYWORD_ONLY, annotation=Purpose, default="operations"),
]


class _StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeated_options(self, ctx, args)
        return super().parse_args(ctx, args)


class _StrictGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeated_options(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List each command with its whole first sentence, which Typer would cut off. The top level goes by task."""
        sections = {"Commands": list(self.commands)}
        if ctx.parent is None:
            sections = help_sections.by_task(self.commands)
        width = max(map(len, self.commands), default=0)  # so that all the sections line up
        for title, names in sections.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(limit=1000)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    name="sourcekeep",
    cls=_StrictGroup,
    help="Keep agents' raw history under policy, rebuild their memory from it, and know when you no longer can.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def group(parent: typer.Typer, name: str, meaning: str) -> typer.Typer:
    """Add a group of subcommands, such as `hold`, and return it. `meaning` is its help."""
    child = typer.Typer(cls=_StrictGroup, help=meaning, rich_markup_mode=None)
    parent.add_typer(child, name=name)
    return child


def command(parent: typer.Typer, name: str | None, example: str) -> Callable[[Command], Command]:
    """Register a function whose first parameter is the Invocation. With no name, it is the group's own command."""
    epilog = f"Example: sourcekeep {example}"

    def register(function: Command) -> Command:
        callback = _as_callback(function, is_groups_own=name is None)
        if name is None:
            parent.callback(invoke_without_command=True, epilog=epilog)(callback)
        else:
            parent.command(name, cls=_StrictCommand, epilog=epilog)(callback)
        return function

    return register


def optional(options: dict[str, tuple[Any, str]]) -> Callable[[Command], Command]:
    """Spell out a command's `**options` as flags, given each one's type and help. One that is not given is None."""
    flags = []
    for name, (value_type, meaning) in options.items():
        annotation = Annotated[value_type | None, typer.Option(help=meaning)]  # type: ignore[valid-type]
        flags.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=None))

    def spell_out(function: Command) -> Command:
        *own_parameters, _options = signature(function).parameters.values()
        function.__signature__ = Signature([*own_parameters, *flags])  # type: ignore[attr-defined]
        return function

    return spell_out


def _as_callback(function: Command, *, is_groups_own: bool) -> Command:
    """Return what Typer calls: the function, with the common options in place of its Invocation."""

    @wraps(function)
    def callback(context: typer.Context, as_json: bool, tenant: str, purpose: str, **arguments: Any) -> None:
        if is_groups_own and context.invoked_subcommand:
            _refuse_options_before_subcommand(context)
            return
        call = Invocation(as_json, tenant, purpose)
        # A command on the whole ledger speaks of any tenant, so each of its suggestions names its own.
        advised_tenant = tenant if acts_in_one_tenant(context.command_path) else "default"
        try:
            with terminal.suggesting_for(advised_tenant), advice.errors_for_tenant(advised_tenant):
                function(call, **arguments)
        finally:
            call.close()
        raise typer.Exit(call.exit_status)

    # Typer learns a command's options from its signature and its annotations.
    _call, *own_parameters = signature(function).parameters.values()
    own_keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in own_parameters]
    parameters = [_CONTEXT, *own_keywords, *_COMMON_OPTIONS]
    callback.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return callback


def _refuse_options_before_subcommand(context: typer.Context) -> None:
    """The subcommand would not see them, and could act on more than was meant, or in another tenant."""
    subcommand = context.invoked_subcommand
    for parameter in context.command.params:
        source = context.get_parameter_source(str(parameter.name))
        if source and source.name == "COMMANDLINE":
            message = f"{parameter.opts[0]} stands before '{subcommand}', where it would be ignored."
            raise UsageError(message, f"put it after '{subcommand}'")


def _refuse_repeated_options(parsed_command: Any, context: Any, arguments: list[str]) -> None:
    """The last value would win in silence, so that `--subject a --subject b` would act on b alone."""
    parser = parsed_command.make_parser(context)
    _, _, given_options = parser.parse_args(list(arguments))
    for option, times in Counter(given_options).items():
        if times > 1 and not option.multiple and not option.is_flag:
            message = f"{option.opts[0]} is given {times} times, but takes one value. Nothing was done."
            raise UsageError(message, "run the command once for each")
