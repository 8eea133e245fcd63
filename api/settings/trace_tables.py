"""The table of sourcekeep.toml that says how live traces are recorded."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH)]
_Duration = Annotated[int, BeforeValidator(lambda value: parse_duration(str(value)))]


class TracesTable(BaseModel):
    """[traces]: whose the spans are that come to /v1/traces, their class, and how long they wait for the rest."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    subject_field: _Name = "user.id"
    """The attribute of a span that names the subject."""
    subject: _Name | None = None
    """The subject of traces that lack that attribute. Default: such traces are rejected."""
    retention: str | None = None
    """The retention class of new histories. Default: `"standard"`."""
    wait: _Duration = Field(default=300, ge=1, le=86400)
    """How long a span waits for the spans above it."""
