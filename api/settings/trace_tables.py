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

    subject_field: _Name = "user.id"  # the attribute that names the subject
    subject: _Name | None = None  # for traces that lack it
    retention: str | None = None
    wait: _Duration = Field(default=300, ge=1, le=86400)
