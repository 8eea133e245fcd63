"""What a migration must achieve, declared before any result."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from sourcekeep.repair.stores.options import Interval, Proportion


class Thresholds(BaseModel):
    """The bounds of a migration's gates, and its limits.

    `max_tokens`, `max_usd` and `max_seconds` limit one run: the rebuild and all the reading. One that is not given
    is taken from the settings.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    max_drop: Proportion = 0.05  # the most that a score may fall below its baseline
    max_tag_drop: Proportion | None = None  # the same for the probes of each tag; by default, max_drop
    min_baseline: Annotated[float, Field(gt=0, le=1)] = 0.5  # the score of each reader on its own store
    min_lift: Proportion = 0.1  # what each store adds to its reader's score with no memory
    max_misses: Proportion = 0.3  # probes whose answer is not among the new store's top hits
    min_coverage: Proportion = 0.7  # probes whose answer an item of the new store holds
    min_repair_success: Proportion = 0.5  # histories on which the new system reaches most of the old one's score
    max_latency_ms: float = Field(default=60_000, gt=0, le=1e9)  # at the 95th percentile
    max_answer_usd: float | None = Field(default=None, ge=0, le=1e12)  # the mean cost of an answer
    max_tokens: int | None = Field(default=None, ge=0, le=10**15)
    max_usd: float | None = Field(default=None, ge=0, le=1e12)
    max_seconds: float | None = Field(default=None, gt=0, le=1e9)
    observe: Interval = "7d"  # how long the new store is watched after the cutover

    @property
    def allowed_tag_drop(self) -> float:
        """The most that a score may fall below its baseline on the probes of one tag."""
        if self.max_tag_drop is None:
            return self.max_drop
        return self.max_tag_drop
