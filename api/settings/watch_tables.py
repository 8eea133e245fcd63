"""The tables of sourcekeep.toml that name the folders which a server imports from."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.names import SLUG

_Duration = Annotated[int, BeforeValidator(lambda value: parse_duration(str(value)))]


class WatchTable(BaseModel):
    """[watch.NAME]: a folder or a file, how often to look at it, and the options of `ingest`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: Path
    every: _Duration = Field(default=30, ge=1, le=30 * 86400)
    exclude: tuple[str, ...] = ()  # patterns of paths within the folder
    tenant: str = Field(default="default", pattern=SLUG)

    subject: str | None = None
    subject_field: str | None = None
    by_project: bool = False
    retention: str | None = None
    format: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    column: dict[str, str] = {}
    role: dict[str, str] = {}
    map: dict[str, str] = {}

    @field_validator("path", mode="before")
    @classmethod
    def _resolve_path(cls, path: object, info: ValidationInfo) -> Path:
        if not isinstance(path, str) or not path.strip() or "://" in path or "\0" in path:
            raise ValueError("it must name a folder or a file on this machine")
        home: Path = info.context or Path()
        try:
            return home / Path(path).expanduser()
        except RuntimeError:
            raise ValueError("its ~ stands for no user's folder") from None
