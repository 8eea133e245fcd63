"""The prompts, which are shipped as package data."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any


@cache
def prompt_file(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files("sourcekeep.repair") / "prompts" / f"{name}.toml").read_text("utf-8"))
