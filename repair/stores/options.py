"""What a user declares about a store."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.repair.builders.kg_schema import STORED, Schema
from sourcekeep.repair.stores import cron

_FAULTS = ("corrupt", "key_missing", "lost")
_LONGEST_INTERVAL = 3650 * 86400


def _validate_interval(text: str) -> str:
    if not 1 <= parse_duration(text) <= _LONGEST_INTERVAL:
        raise ValueError("an interval must be from 1s to 3650d")
    return text


Kind = Literal["notes", "kg", "embeddings"]
Loss = Literal["erased", "expired", "never_retained", "restricted", "policy_denied"]  # those that policy causes
Proportion = Annotated[float, Field(ge=0, le=1)]
Interval = Annotated[str, AfterValidator(_validate_interval)]
CronExpression = Annotated[str, AfterValidator(cron.validate)]


class StoreOptions(BaseModel):
    """A store's models, scope, limits, schedules and gates.

    A limit that is None follows the settings. A gate that is None is reported and not enforced.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, populate_by_name=True)

    writer: str | None = None
    embedder: str | None = None
    pipeline: str | None = None  # in the writer's place
    reader: str | None = None  # answers probes in drills
    kg_schema: Schema | None = Field(default=None, alias="schema")
    retention: str | None = None
    max_tokens: int | None = Field(default=None, ge=0, le=10**15)
    max_usd: float | None = Field(default=None, ge=0, le=1e12)
    max_seconds: float | None = Field(default=None, gt=0, le=1e9)
    max_bytes: int | None = Field(default=None, ge=1, le=10**12)
    drill_every: Interval | None = None
    drill_cron: CronExpression | None = None
    drill_sample: int | None = Field(default=None, ge=1, le=10**9)
    refresh_every: Interval | None = None
    accept: list[Loss] | None = None
    rolling: bool | None = None  # whether it forgets what policy deletes
    keep_secrets: bool | None = None  # whether credentials are left unmasked
    min_coverage: Proportion | None = None
    min_retrieval: Proportion | None = None
    min_answers: Proportion | None = None
    min_fidelity: Proportion | None = None  # of an adopted store, where None stands for a default
    keep_copy: bool | None = None  # of an adopted store's items
    max_latency_ms: float | None = Field(default=None, gt=0, le=1e9)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Read the options in a store's row. What an earlier release accepted is accepted still."""
        options = dict(stored)
        if isinstance(options.get("drill_cron"), str):
            options["drill_cron"] = cron.upgrade(options["drill_cron"])
        return cls.model_validate(options, context=STORED)

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """Return these options with some replaced, or unset by None. Raise ValidationError if the result is invalid."""
        # A schema that the store has already is spared the limits on new ones.
        context = None if changes.get("schema") else STORED
        return self.model_validate({**self.stored(), **changes}, context=context)

    def stored(self) -> dict[str, Any]:
        """Return the options that are set, as JSON for the store's row."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @field_validator("accept", mode="before")
    @classmethod
    def _refuse_faults(cls, losses: Any) -> Any:
        if not isinstance(losses, list):
            return losses  # The field's own type refuses it.
        for fault in _FAULTS:
            if fault in losses:
                raise ValueError(f"{fault} is a fault, which only a person may accept, with repair --accept-loss")
        return losses

    @model_validator(mode="after")
    def _refuse_two_schedules(self) -> Self:
        if self.drill_every and self.drill_cron:
            raise ValueError("give drill_every or drill_cron, not both")
        return self
