"""The prompts, which are shipped as package data."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any


@cache
def prompt_file(name: str) -> dict[str, Any]:
    """Return the content of repair/prompts/NAME.toml. All callers share the result, so none may change it."""
    path = resources.files("sourcekeep.repair") / "prompts" / f"{name}.toml"
    return tomllib.loads(path.read_text("utf-8"))
