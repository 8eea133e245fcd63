"""What a migration must achieve, declared before any result."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from sourcekeep.repair.stores.options import Interval, Share


class Thresholds(BaseModel):
    """The limits are for one run: the rebuild and all the reading. None follows the settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    max_drop: Share = 0.05
    min_baseline: Annotated[float, Field(gt=0, le=1)] = 0.5
    min_lift: Share = 0.1
    max_misses: Share = 0.3
    min_coverage: Share = 0.7
    min_repair_success: Share = 0.5
    max_latency_ms: float = Field(default=60_000, gt=0, le=1e9)
    max_answer_usd: float | None = Field(default=None, ge=0, le=1e12)
    max_tokens: int | None = Field(default=None, ge=0, le=10**15)
    max_usd: float | None = Field(default=None, ge=0, le=1e12)
    max_seconds: float | None = Field(default=None, gt=0, le=1e9)
    observe: Interval = "7d"
