"""The [stores.NAME] tables of the settings, which declare stores for `apply`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from sourcekeep.names import SLUG


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    return value


_Slug = Annotated[str, Field(pattern=SLUG)]
_Tenants = Annotated[list[_Slug], BeforeValidator(_as_list), Field(min_length=1)]


class StoreTable(BaseModel):
    """[stores.NAME]: one store, or a like one in each of several tenants.

    Any further field is an option of `store add`. Only `apply` checks those, so that a slip in one stops no erasure.
    """

    model_config = ConfigDict(extra="allow", frozen=True)

    tenant: _Tenants = ["default"]
    """The tenant that has the store, or a list of several."""
    name: _Slug | None = None
    """The store's name. Default: the table's name."""
    kind: Literal["notes", "kg", "embeddings"] | None = None
    """What the store holds. It is required, unless `adopt` or `remove` is set."""
    subject: str | None = Field(default=None, pattern=r"\S")
    """The one subject whom the store is for. Default: the whole tenant."""
    adopt: _Slug | None = None
    """The name of an [adoptable] table, whose place this store answers for."""
    schema_file: Path | None = Field(default=None, alias="schema")
    """The file of a graph's schema, in TOML or JSON. Default: the one that `store schema` prints."""
    probes: Path | None = None
    """A JSON Lines file of your own probes, for the store's drills."""
    remove: StrictBool = False
    """Whether `apply` removes the store. Deleting its table does not."""

    @model_validator(mode="after")
    def _require_kind(self) -> Self:
        if not (self.kind or self.adopt or self.remove):
            raise ValueError("it needs a kind: notes, kg or embeddings")
        return self


def refuse_repeats(tables: Mapping[str, StoreTable]) -> Mapping[str, StoreTable]:
    """Return the tables. Raise ValueError if they declare any store twice."""
    declared = Counter((tenant, table.name or key) for key, table in tables.items() for tenant in table.tenant)
    for (tenant, name), times in declared.items():
        if times > 1:
            raise ValueError(f"the store '{name}' of the tenant '{tenant}' is declared {times} times")
    return tables
