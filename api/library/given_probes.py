"""Read the probes that a user's program gives as dicts."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.validation import describe
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.quality.stored_probes import GivenProbes

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Fields(BaseModel):
    """The fields of one probe. `Probe.of` checks each source and tag."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    subject: _Text
    question: _Text
    answer: _Text
    sources: list[Any] = []
    tags: list[Any] = []


def parse(given: Sequence[Mapping[str, Any]]) -> GivenProbes:
    """Return each probe after its place in the list, by which later errors name it."""
    parsed = []
    for number, fields in enumerate(given):
        where = f"probes[{number}]"
        try:
            parsed.append((where, Probe.of(_Fields.model_validate(fields).model_dump())))
        except ValidationError as error:
            raise UsageError(f"{where} is not valid. {describe(error)}.") from None
        except ValueError as error:
            raise UsageError(f"{where} is not valid: {error}.") from None
    return parsed
