"""Write docs/commands.md and docs/settings.md from the code. Run it with `make reference`.

An option's meaning is its help, and a setting's is the docstring under its field. Either may end in a sentence that
begins "Default:", which then stands in for the default value. A field whose docstring is "Not a setting." is
left out.
"""

import ast
import inspect
import json
import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer
from pydantic import BaseModel, BeforeValidator
from pydantic.fields import FieldInfo

from sourcekeep.api.cli import help_sections
from sourcekeep.api.cli.main import app
from sourcekeep.api.settings.schema import Settings
from sourcekeep.ledger.base.times import format_duration
from sourcekeep.repair.connectors import registry

DOCS = Path(__file__).parents[1] / "docs"
UNEXPLAINED = "UNEXPLAINED"

_NOTICE = "<!-- `make reference` writes this page from the code. Do not edit it. -->"
_COMMON_OPTIONS = ("as_json", "tenant", "purpose")
_PLACEHOLDERS = {"int": "N", "float": "X", "Path": "PATH"}  # for the value of an option, by its type
_COMMANDS_INTRODUCTION = """\
This page lists every command, grouped by task. `sourcekeep COMMAND --help` prints the same for one command.
[Settings](settings.md) lists what `sourcekeep.toml` may hold.

Every command takes these options, after its name:"""
_SETTINGS_INTRODUCTION = """\
This page lists every setting of `sourcekeep.toml`, which is in the ledger's home. `sourcekeep init` prints its path.
Every table is optional, and a setting is required only if its table is there.

A duration is a text with a number and `s`, `m`, `h` or `d`, such as `"90d"`. A relative path starts from the file's
folder. A setting whose name ends in `_env` names an environment variable, so that no secret need be in the file."""


class Row(NamedTuple):
    """One option or setting."""

    name: str
    meaning: str | None
    default: str
    choices: tuple[str, ...] = ()


def pages() -> dict[str, str]:
    """Return the text of each page, by the name of its file."""
    paragraphs = {"commands.md": _commands_page(), "settings.md": _settings_page()}
    return {name: "\n\n".join(page) + "\n" for name, page in paragraphs.items()}


def _table(heading: str, rows: list[Row]) -> str:
    lines = [f"| {heading} | meaning | default |", "|---|---|---|"]
    for row in rows:
        meaning, _, stated_default = " ".join((row.meaning or "").split()).partition("Default: ")
        meaning = meaning.strip() or UNEXPLAINED
        if row.choices:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in row.choices)}."
        default = stated_default.removesuffix(".") or row.default
        lines.append(f"| `{row.name}` | {_markdown(meaning)} | {_markdown(default)} |")
    return "\n".join(lines)


def _markdown(text: str) -> str:
    """Mark as code each flag and [table] that is not yet, since Markdown would take them for a dash and a link."""
    code_or_bare = r"(`[^`]*`)|((?<![\w-])--[a-z][\w-]*|\[+[\w.]+\]+)"
    return re.sub(code_or_bare, lambda found: found[1] or f"`{found[2]}`", text)


def _commands_page() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    common = [option for option in commands["init"].params if option.name in _COMMON_OPTIONS]
    yield from ("# Commands", _NOTICE, _COMMANDS_INTRODUCTION, _table("option", list(map(_option, common))))
    for title, names in help_sections.by_task(commands).items():
        yield f"## {title}"
        for name in names:
            yield from _command(name, commands[name])


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"### {name}"
    yield _markdown(inspect.cleandoc(command.help))
    if command.epilog:  # A group that only has subcommands has no example.
        arguments = [_option(each).name for each in command.params if each.param_type_name == "argument"]
        yield f"```text\nUsage:   {' '.join(['sourcekeep', name, *arguments])} [OPTIONS]\n{command.epilog}\n```"
    own = [option for option in command.params if option.name not in _COMMON_OPTIONS and not option.hidden]
    if own:
        yield _table("option", list(map(_option, own)))
    for child_name, child in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {child_name}", child)


def _option(option: Any) -> Row:
    is_flag = getattr(option, "is_flag", False)
    name = ", ".join([*option.opts, *option.secondary_opts])
    if option.param_type_name == "argument":
        name = option.metavar or option.name.upper()
        if not option.required:
            name = f"[{name.strip('[]')}]"
    elif not is_flag:
        name += f" {option.metavar or _PLACEHOLDERS.get(option.bare_type(), 'TEXT')}"

    if option.required or (option.help or "").endswith("Required."):
        default = "required"
    elif is_flag:
        default = "on" if option.default else "off"
    elif option.default is None:
        default = "not set"
    else:
        default = f"`{option.default}`"
    return Row(name, option.help, default, tuple(option.type_descriptor.choices or ()))


def _settings_page() -> Iterator[str]:
    yield from ("# Settings", _NOTICE, _SETTINGS_INTRODUCTION)
    yield from _tables_within(Settings, prefix="")

    yield "## Settings of one kind of place"
    yield "A `[sinks.NAME]` or `[adoptable.NAME]` table also takes the settings of its `kind`."
    for kind in registry.built_in_kinds():
        connector = registry.find(kind)
        if connector.settings:
            yield f"### {kind}"
            yield _table("setting", [Row(name, connector.meanings.get(name), "not set") for name in connector.settings])


def _tables_within(parent: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in parent.model_fields.items():
        model = _table_model(field)
        if model is None:
            continue
        path = prefix + name
        headings = {dict: f"[{path}.NAME]", list: f"[[{path}]]", tuple: f"[[{path}]]"}
        yield f"## `{headings.get(get_origin(field.annotation), f'[{path}]')}`"
        introduction = _docstrings(parent).get(name) or re.sub(r"^\[\S+: ", "", inspect.getdoc(model))
        yield _markdown(introduction[0].upper() + introduction[1:])
        yield _table("setting", list(_settings_of(model)))
        yield from _tables_within(model, prefix=f"{path}.")


def _table_model(field: FieldInfo) -> type[BaseModel] | None:
    """Return the model of the table, or tables, that a field holds. For a plain setting, return None."""
    for candidate in (field.annotation, *get_args(field.annotation)):
        if inspect.isclass(candidate) and issubclass(candidate, BaseModel):
            return candidate
    return None


def _settings_of(model: type[BaseModel]) -> Iterator[Row]:
    meanings = _docstrings(model)
    for name, field in model.model_fields.items():
        if _table_model(field) is None and meanings.get(name) != "Not a setting.":
            yield Row(field.alias or name, meanings.get(name), _default(field), _choices(field.annotation))


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field. Pydantic could read them, but only at a cost to every start."""
    docstrings = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        [definition] = ast.parse(inspect.getsource(owner)).body
        for statement, following in pairwise(definition.body):
            if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                docstrings[statement.target.id] = inspect.cleandoc(following.value.value)
    return docstrings


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None:
        return "not set"
    is_duration = isinstance(value, int) and any(isinstance(each, BeforeValidator) for each in field.metadata)
    if is_duration:
        value = format_duration(value)
    return f"`{json.dumps(value)}`"


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for part in get_args(annotation) for choice in _choices(part))


if __name__ == "__main__":
    unexplained = []
    for file_name, text in pages().items():
        (DOCS / file_name).write_text(text)
        unexplained += [f"{file_name}: {line}" for line in text.splitlines() if UNEXPLAINED in line]
    if unexplained:
        sys.exit("\n".join(["Give each of these its help, or a docstring under its field:", *unexplained]))
