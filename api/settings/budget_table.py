"""The table [budget] of sourcekeep.toml."""

from pydantic import BaseModel, ConfigDict, Field

from sourcekeep.repair.models.spending import Caps


class BudgetTable(BaseModel):
    """[budget]: the most that all stores of all tenants may spend on models in a calendar month, in UTC."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True)

    tokens_per_month: int | None = Field(default=None, ge=0)
    """The most tokens in a month. Default: no cap."""
    usd_per_month: float | None = Field(default=None, ge=0)
    """The most dollars in a month. Default: no cap."""

    def caps(self) -> Caps:
        """Return the caps as repairs take them."""
        return Caps(tokens=self.tokens_per_month, usd=self.usd_per_month)
