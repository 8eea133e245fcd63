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
    """The folder or the file that `sourcekeep serve` imports from."""
    every: _Duration = Field(default=30, ge=1, le=30 * 86400)
    """How often it looks for changes."""
    exclude: tuple[str, ...] = ()
    """Patterns of paths within the folder that are left out, such as `"*/scratch/*"`."""
    tenant: str = Field(default="default", pattern=SLUG)
    """The tenant in which the events are recorded."""

    subject: str | None = None
    """The subject of files that name none."""
    subject_field: str | None = None
    """The field or column that names the subject, such as `user.id`."""
    by_project: bool = False
    """Whether a coding session's subject is the folder in which it began."""
    retention: str | None = None
    """The retention class of new histories. Default: `"standard"`."""
    format: str | None = None
    """The format of the files, as for `ingest --format`. Default: told from the content."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2026 has the day or the month first."""
    encoding: str | None = None
    """The encoding of files that are not Unicode. Default: a table's is detected."""
    column: dict[str, str] = {}
    """The headings of a table's columns, such as `{ text = "Remark" }`."""
    role: dict[str, str] = {}
    """The roles of speakers in a table or under `map`, such as `{ Sam = "assistant" }`."""
    map: dict[str, str] = {}
    """For any other JSON: where each field is, in JMESPath, such as `{ text = "body.plain" }`."""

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
