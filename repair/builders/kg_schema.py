"""The schema of a knowledge graph: which predicates it has, and how each is recognised.

The fields of these models are part of a recipe's fingerprint.
"""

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

USER = "user"  # In a fact, this stands for the subject whose history it is.
MAX_OBJECT_LENGTH = 200  # characters
ValueType = Literal["text", "name", "code", "number", "amount", "date", "time", "email", "phone"]
# The validation context for a schema that a store has already, to which limits on new input do not apply.
STORED = "stored"
_MAX_PATTERN_LENGTH = 2000
# An escape, a character class, a counted repeat or any one character.
_PATTERN_PART = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*+\]|\{(?P<least>[0-9]+)(?:,[0-9]*)?\}|.", regex.DOTALL)
_PART_REFERENCE = regex.compile(r"<<(\w+)>>")
_MAX_PATTERN_CHARACTERS = 20_000  # Parts that use parts can double in length at each step.


class Predicate(BaseModel):
    """One kind of fact, with the rules that find it and the checks that a model's facts must pass."""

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
                compiled = regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"the pattern {pattern!r} is invalid: {error}") from None
            if not compiled.groups:
                raise ValueError(f"the pattern {pattern!r} needs a group (?P<object>...)")
        return patterns


class Example(BaseModel):
    """A text and the facts in it, each a subject, a predicate and an object. The writer is shown it as a guide."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    text: str
    facts: list[tuple[str, str, str]]


class Schema(BaseModel):
    """The fixed, versioned set of predicates that a knowledge graph may use."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: str = "custom"
    version: str = "1"
    description: str = ""
    predicates: dict[str, Predicate] = Field(min_length=1, max_length=500)
    other_fields: str | None = None  # the predicate for a record's fields that no other claims
    examples: list[Example] = []

    @model_validator(mode="before")
    @classmethod
    def _write_out_parts(cls, schema: Any) -> Any:
        """Replace each `<<name>>` in a pattern with that entry of the table `parts`, which is not kept."""
        if not isinstance(schema, dict) or "parts" not in schema:
            return schema
        schema = dict(schema)
        declared = schema.pop("parts")
        if not isinstance(declared, dict):
            raise ValueError("parts must be a table of regular expressions")
        parts: dict[str, str] = {}
        for name, part in declared.items():
            parts[name] = _with_parts(part, parts)

        predicates = cls._expand_short_forms(schema.get("predicates"))
        if isinstance(predicates, dict):
            for name, entry in predicates.items():
                if isinstance(entry, dict) and isinstance(entry.get("patterns"), list):
                    patterns = [_with_parts(pattern, parts) for pattern in entry["patterns"]]
                    predicates[name] = {**entry, "patterns": patterns}
            schema["predicates"] = predicates
        return schema

    @field_validator("predicates", mode="before")
    @classmethod
    def _expand_short_forms(cls, predicates: Any) -> Any:
        """Accept a list of names, a list of tables with `name`, or a table of descriptions."""
        if isinstance(predicates, list):
            predicates = _index_by_name(predicates)
        if not isinstance(predicates, dict):
            return predicates  # Pydantic reports what is wrong with it.
        expanded = dict(predicates)
        for name, entry in predicates.items():
            if isinstance(entry, str):
                expanded[name] = {"description": entry}
        return expanded

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        used: set[str] = set()
        for example in self.examples:
            used.update(predicate for _, predicate, _ in example.facts)
        if self.other_fields is not None:
            used.add(self.other_fields)
        unknown = sorted(used - self.predicates.keys())
        if unknown:
            raise ValueError(f"no predicate is named {', '.join(unknown)}")
        return self

    def reply_format(self) -> dict[str, Any]:
        """Return the JSON Schema that a writer's reply must follow."""
        text = {"type": "string"}
        predicate = {"type": "string", "enum": list(self.predicates)}
        fact = _object_with(subject=text, predicate=predicate, object=text)
        return _object_with(facts={"type": "array", "items": fact})


def default_schema_text() -> str:
    """Return the TOML of the built-in schema, with its comments."""
    file = resources.files("sourcekeep.repair") / "schemas" / "default.toml"
    return file.read_text("utf-8")


@cache
def default_schema() -> Schema:
    """Return the schema of a graph for which the user has given none."""
    return Schema(**tomllib.loads(default_schema_text()))


def read_schema_file(path: Path) -> Any:
    """Parse a file of TOML or JSON, whatever it is called. The caller must validate the result as a `Schema`."""
    data = path.read_bytes()
    try:
        text = unicode_text(data)
        if text.lstrip().startswith("{"):
            return orjson.loads(text)
        return tomllib.loads(text)
    except ValueError as error:
        message = f"{path} is not a schema in TOML or JSON: {error}."
        raise BadInput(message, "see an example with: sourcekeep store schema") from None


def _index_by_name(entries: list[Any]) -> dict[str, Any]:
    """Turn a list of names, or of tables with `name`, into a table of predicates."""
    by_name = {}
    for entry in entries:
        fields = dict(entry) if isinstance(entry, dict) else {"name": entry}
        name = fields.pop("name", None)
        if not isinstance(name, str):
            raise ValueError("each predicate needs a name")
        by_name[name] = fields
    return by_name


def _with_parts(pattern: object, parts: dict[str, str]) -> str:
    """Return the pattern with the parts that it names written out."""
    if not isinstance(pattern, str):
        raise ValueError("a pattern or a part must be text")
    length = len(pattern)
    for name in _PART_REFERENCE.findall(pattern):
        if name not in parts:
            raise ValueError(f"<<{name}>> is used before the table of parts gives it")
        length += len(parts[name])
    if length > _MAX_PATTERN_CHARACTERS:
        raise ValueError(f"a pattern may have {_MAX_PATTERN_CHARACTERS:,} characters, with its parts written out")
    return _PART_REFERENCE.sub(lambda reference: parts[reference[1]], pattern)


def _unrolled_length(pattern: str) -> int:
    """Count a pattern's parts with each `{n}` written out, as its compiler does at some 200 bytes a part."""
    open_groups = [0]  # the length of each so far
    last_length = 0  # of what a repeat would apply to
    for part in _PATTERN_PART.finditer(pattern):
        if part[0] == "(":
            open_groups.append(0)
        elif part["least"]:
            extra_copies = max(0, int(part["least"]) - 1)
            open_groups[-1] += last_length * extra_copies
        elif part[0] == ")" and len(open_groups) > 1:
            last_length = open_groups.pop()
            open_groups[-1] += last_length
        else:
            last_length = 1
            open_groups[-1] += 1
        if open_groups[-1] > _MAX_PATTERN_LENGTH:
            break
    return sum(open_groups)


def _object_with(**properties: Any) -> dict[str, Any]:
    """Return the JSON Schema of an object with exactly these properties."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
