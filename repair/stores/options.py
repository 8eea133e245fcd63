"""What a user declares about a store."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.policy.decisions import FOREVER
from sourcekeep.repair.builders.kg_schema import STORED, Schema

Kind = Literal["notes", "kg", "embeddings"]
Loss = Literal["erased", "expired", "never_retained", "restricted", "policy_denied"]  # those that policy causes
_FAULTS = ("corrupt", "key_missing", "lost")
Share = Annotated[float, Field(ge=0, le=1)]


def _interval(text: str) -> str:
    if not 1 <= parse_duration(text) <= 3650 * 86400 < FOREVER:
        raise ValueError("an interval must be from 1s to 3650d")
    return text


def _cron(text: str) -> str:
    from sourcekeep.repair.stores.schedules import cron_trigger

    cron_trigger(text)
    return text


Interval = Annotated[str, AfterValidator(_interval)]


class StoreOptions(BaseModel):
    """A limit that is None follows the settings; a gate that is None is reported and not enforced."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, populate_by_name=True)

    writer: str | None = None
    embedder: str | None = None
    reader: str | None = None  # answers probes in drills
    kg_schema: Schema | None = Field(default=None, alias="schema")
    retention: str | None = None
    max_tokens: int | None = Field(default=None, ge=0, le=10**15)
    max_usd: float | None = Field(default=None, ge=0, le=1e12)
    max_seconds: float | None = Field(default=None, gt=0, le=1e9)
    max_bytes: int | None = Field(default=None, ge=1, le=10**12)
    drill_every: Interval | None = None
    drill_cron: Annotated[str, AfterValidator(_cron)] | None = None
    drill_sample: int | None = Field(default=None, ge=1, le=10**9)
    refresh_every: Interval | None = None
    accept: list[Loss] | None = None
    min_coverage: Share | None = None
    min_retrieval: Share | None = None
    min_answers: Share | None = None
    min_fidelity: Share | None = None  # of an adopted store, where None stands for a default
    max_latency_ms: float | None = Field(default=None, gt=0, le=1e9)

    @classmethod
    def of_stored(cls, options: dict[str, Any]) -> Self:
        return cls.model_validate(options, context=STORED)

    @field_validator("accept", mode="before")
    @classmethod
    def _refuse_faults(cls, losses: Any) -> Any:
        for fault in _FAULTS:
            if isinstance(losses, list) and fault in losses:
                raise ValueError(f"{fault} is a fault, which only a person may accept, with repair --accept-loss")
        return losses

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.drill_every and self.drill_cron:
            raise ValueError("give drill_every or drill_cron, not both")
        return self

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)
