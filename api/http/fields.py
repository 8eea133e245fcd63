"""The types of the parameters, fields and bodies that routes share."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, TypedDict

from fastapi import Depends, Path, Query
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from sourcekeep.errors import UsageError
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.names import SLUG

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH)]
Slug = Annotated[str, StringConstraints(pattern=SLUG)]
Text = Annotated[str, Field(min_length=1, max_length=20_000)]
StoreName = Annotated[str, Path(pattern=SLUG)]
Id = Annotated[str, Path(pattern=r"^\w+$", max_length=64)]
Count = Annotated[int, Query(ge=0, le=2**53)]
WaitingId = Annotated[str, StringConstraints(min_length=1, max_length=64)]
Confirmation = Annotated[
    str | None,
    Field(pattern=r"^[0-9a-f]{1,64}$", description="From the preview or the verdict. The act then reaches no further."),
]
Exact = Annotated[
    bool, Field(description="Subjects that differ only in case, spaces or Unicode form are other people.")
]
_Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next_cursor` of the page before.")]
_Limit = Annotated[int, Query(ge=1, le=10_000)]


class PageArguments(TypedDict):
    """The keyword arguments with which an operation lists one page."""

    after: int  # -1 for the first page
    limit: int


async def _page(cursor: _Cursor = None, limit: _Limit = 1000) -> PageArguments:
    if cursor is None:
        return PageArguments(after=-1, limit=limit)
    return PageArguments(after=int(cursor), limit=limit)


Page = Annotated[PageArguments, Depends(_page)]


class Body(BaseModel):
    """The base of every request body. A misspelt field is an error, since ignoring one could widen an erasure."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_first_unknown_field(cls, data: Any) -> Any:
        """Stop at the first, where pydantic would build an error for each of a million."""
        if isinstance(data, dict):
            known = _field_names(cls)
            for name in data:
                if name not in known:
                    raise ValueError(f"there is no field '{name[:64]}'")
        return data


def refuse_repeats(names: Iterable[str]) -> None:
    """Refuse a name that comes twice. The last would win in silence, so `subject=a&subject=b` would act on b alone."""
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"'{name[:64]}' is given {count} times, but takes one value.", "send a request for each")


@cache
def _field_names(model: type[BaseModel]) -> frozenset[str]:
    aliases = {field.alias for field in model.model_fields.values() if field.alias}
    return frozenset(aliases | model.model_fields.keys())
