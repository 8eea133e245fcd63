"""How the settings describe a pipeline. A request can only name one, and so can never supply code."""

import os
import sys
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

GUEST_FOLDER = Path(__file__).parents[1] / "guest"
BUILT_IN = ("mem0", "langmem", "graphiti")

_LOCALE_VARIABLES = ("LANG", "LANGUAGE", "LC_")


def _is_function(entry: str) -> bool:
    module, _, function = entry.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), function])


class PipelineSpec(BaseModel):
    """One pipeline, as a [pipelines.NAME] table of the settings describes it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str = ""
    """Not a setting."""
    entry: str
    """Your function, as `module:function`, or a built-in pipeline: "mem0", "langmem" or "graphiti"."""
    python: str = sys.executable
    """The interpreter that runs it, which need not have Sourcekeep installed. Default: Sourcekeep's own."""
    folder: Path | None = None
    """A folder that is put first on its import path. `python` and `config` start from it."""
    config: Path | None = None
    """For a built-in pipeline: the file of settings that the agent itself uses."""
    models: tuple[str, ...] = ()
    """The names of the models that it may call."""
    check: str | None = None
    """A function, as `module:function`, that raises an exception to fail a drill or a repair."""
    env: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], ...] = ()
    """The environment variables that it is given, besides `PATH` and those of the locale."""
    concurrency: int = Field(default=8, ge=1, le=256)
    """How many subjects are replayed at once."""
    timeout_seconds: float = Field(default=300, gt=0)
    """How long it may be silent, while no model is at work for it."""

    @field_validator("entry")
    @classmethod
    def _check_entry(cls, entry: str) -> str:
        if entry not in BUILT_IN and not _is_function(entry):
            raise ValueError(f"write it as module:function, or as one of {', '.join(BUILT_IN)}")
        return entry

    @field_validator("check")
    @classmethod
    def _check_check(cls, check: str) -> str:
        if not _is_function(check):
            raise ValueError("write it as module:function")
        return check

    @property
    def built_in(self) -> Path | None:
        """The file of the built-in pipeline that it names, if it names one."""
        if self.entry not in BUILT_IN:
            return None
        return GUEST_FOLDER / f"replay_{self.entry}.py"

    @property
    def advice(self) -> str:
        """What to tell a user whose pipeline cannot be started."""
        return f"check [pipelines.{self.name}] in sourcekeep.toml"

    def within(self, home: Path, name: str) -> Self:
        """Return it with its name and whole paths. `folder` is taken from `home`, and the others from `folder`."""
        folder = None
        if self.folder:
            folder = (home / self.folder.expanduser()).absolute()
        base = folder or home.absolute()

        config = None
        if self.config:
            config = base / self.config.expanduser()

        python = self.python
        if os.sep in python:  # A bare name is looked up in PATH.
            python = str(base / Path(python).expanduser())
        return self.model_copy(update={"name": name, "folder": folder, "config": config, "python": python})

    def environment(self) -> dict[str, str]:
        """Return those of our variables that it is given. Any other could hold a secret, or lead past the meter."""
        return {
            name: value
            for name, value in os.environ.items()
            if name == "PATH" or name.startswith(_LOCALE_VARIABLES) or name in self.env
        }
