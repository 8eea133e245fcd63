"""The fixed, versioned schema of a knowledge graph."""

import tomllib
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, Literal, Self

import orjson
import regex
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from sourcekeep.errors import BadInput
from sourcekeep.ledger.base.decoding import unicode_text

USER = "user"  # stands for the subject whose history it is
ValueType = Literal["text", "name", "code", "number", "amount", "date", "time", "email", "phone"]
STORED = "stored"  # the context in which to validate what a store has already: a limit on input does not apply
_MAX_PATTERN_LENGTH = 2000
_PATTERN_PART = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*+\]|\{(?P<least>[0-9]+)(?:,[0-9]*)?\}|.", regex.DOTALL)


class Predicate(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    description: str = ""
    type: ValueType = "text"
    many: bool = False  # otherwise a newer value supersedes an older one
    alias: bool = False  # its object is another name for its subject
    personal: bool = True  # whether a model may say it of the user, and not only of things
    cues: list[str] = []  # if given, a model's fact is accepted only from text with one of these words
    fields: list[str] = []  # keys of tool results that give it, beside its own name
    patterns: list[str] = []  # each with a group `object`, and perhaps `subject`

    @field_validator("patterns")
    @classmethod
    def _check_patterns(cls, patterns: list[str], info: ValidationInfo) -> list[str]:
        for pattern in patterns:
            if info.context != STORED and _unrolled_length(pattern) > _MAX_PATTERN_LENGTH:
                raise ValueError(f"a pattern may have {_MAX_PATTERN_LENGTH:,} parts, with its repeats written out")
            try:
                if not regex.compile(pattern).groups:
                    raise ValueError(f"the pattern {pattern!r} needs a group (?P<object>...)")
            except regex.error as error:
                raise ValueError(f"the pattern {pattern!r} is invalid: {error}") from None
        return patterns


class Example(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    text: str
    facts: list[tuple[str, str, str]]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: str = "custom"
    version: str = "1"
    description: str = ""
    predicates: dict[str, Predicate] = Field(min_length=1, max_length=500)
    other_fields: str | None = None  # the predicate for a record's fields that no other claims
    examples: list[Example] = []

    @field_validator("predicates", mode="before")
    @classmethod
    def _from_short_forms(cls, value: Any) -> Any:
        """A list of names, a list of tables with `name`, and a table of descriptions are all accepted."""
        if isinstance(value, list):
            entries = [dict(entry) if isinstance(entry, dict) else {"name": entry} for entry in value]
            if not all(isinstance(entry.get("name"), str) for entry in entries):
                raise ValueError("each predicate needs a name")
            value = {entry.pop("name"): entry for entry in entries}
        if isinstance(value, dict):
            return {name: {"description": entry} if isinstance(entry, str) else entry for name, entry in value.items()}
        return value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        used = {fact[1] for example in self.examples for fact in example.facts} | {self.other_fields}
        if unknown := used - {None, *self.predicates}:
            raise ValueError(f"no predicate is named {', '.join(sorted(map(str, unknown)))}")
        return self

    def reply_format(self) -> dict[str, Any]:
        text = {"type": "string"}
        fact = _record(subject=text, predicate={"type": "string", "enum": list(self.predicates)}, object=text)
        return _record(facts={"type": "array", "items": fact})


def default_schema_text() -> str:
    return (resources.files("sourcekeep.repair") / "schemas" / "default.toml").read_text("utf-8")


@cache
def default_schema() -> Schema:
    return Schema(**tomllib.loads(default_schema_text()))


def read_schema_file(path: Path) -> Any:
    """TOML or JSON, whatever the file is called."""
    data = path.read_bytes()
    try:
        text = unicode_text(data)
        return orjson.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except ValueError as error:
        raise BadInput(
            f"{path} is not a schema in TOML or JSON: {error}.", "see an example with: sourcekeep store schema"
        ) from None


def _unrolled_length(pattern: str) -> int:
    """Count a pattern's parts with each `{n}` written out, as its compiler does at some 200 bytes a part."""
    groups = [0]  # the length so far of each open group
    last = 0  # the length of what a repeat would apply to
    for part in _PATTERN_PART.finditer(pattern):
        if part[0] == "(":
            groups.append(0)
        elif part["least"]:
            groups[-1] += last * max(0, int(part["least"]) - 1)
        else:
            last = groups.pop() if part[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
        if groups[-1] > _MAX_PATTERN_LENGTH:
            break
    return sum(groups)


def _record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
