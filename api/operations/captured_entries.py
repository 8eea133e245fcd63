"""What a client's capture sends. An entry is JSON, with `captured`, a time by the client's clock, and one of:

- `event`, in the native format, with `retention`;
- `erasure_request`;
- `amendment`, a change that the agent made to its own memory;
- `gap`, the word that some entries were lost.
"""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.citations import Citations
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.importers.fields import name_of
from sourcekeep.repair.operations import amendments
from sourcekeep.repair.operations.amendments import Turn


def _name(value: str) -> str:
    if name := name_of(value, "name"):
        return name
    raise ValueError("it is empty")


Name = Annotated[str, AfterValidator(_name)]


def _to_record(where: str, event: dict[str, Any] | None) -> Record:
    record = native.to_record(where, event, None, None)
    record.restates = (event or {}).get("restates") is True
    return record


class Request(BaseModel):
    subject: Name
    history: Name | None = None
    id: str
    at_once: bool = False
    deleted: bool = False  # the user deleted it in the agent, so it leaves every view at once
    family: str | None = None  # that goes only for the histories whose name is this word, or begins with it


class Amendment(BaseModel):
    """With `fact`, that was deleted. With `message`, it now has these turns. Otherwise these turns were undone."""

    subject: Name
    history: Name | None = None
    id: Name
    turns: list[Turn] = []
    message: Name | None = None
    fact: str | None = None
    source_known: bool = False  # the fact's own source has been corrected, so only a full repeat of it is sought
    request_erasure: bool = False

    def corrections(self, tx: Transaction, tenant: str, when: float) -> list[Record]:
        """There are none if it has been taken before."""
        own = segments.in_scope(tx, tenant, tx.ledger.keys.subject(tenant, self.subject))
        if Citations(tx, tenant, own).places(self._event_id(0)):
            return []
        found = amendments.standing(tx, tenant, self.subject, self.history, when)
        if self.fact is not None:
            changes = amendments.retract(found, self.fact, self.subject, only_in_full=self.source_known)
        elif self.message is not None:
            changes = amendments.edit(found, self.message, self.turns)
        else:
            changes = amendments.undo(found, self.turns)

        named = ({"subject": self.subject, "id": self._event_id(at), "time": when} | c for at, c in enumerate(changes))
        events = ({key: value for key, value in event.items() if value is not None} for event in named)
        return [_to_record("an amendment", event) for event in events]

    def _event_id(self, number: int) -> str:
        return f"{self.message}#{self.id}.{number}" if self.message else f"{self.id}.{number}"


class Gap(BaseModel):
    id: str
    subject: str | None = None
    entries: int = Field(ge=1, le=100_000)


class Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    captured: float
    event: dict[str, Any] | None = None
    retention: str | None = None
    erasure_request: Request | None = None
    amendment: Amendment | None = None
    gap: Gap | None = None

    def content(self, where: str) -> Record | Request | Amendment | Gap:
        if other := self.erasure_request or self.amendment or self.gap:
            return other
        record = _to_record(where, self.event)
        if record.id is None or record.time is None:
            raise ValueError("it needs an id and a time, so that sending it again adds nothing")
        return record

    def subject(self) -> str | None:
        """Whom it is about, if it says so in a usable way."""
        with suppress(ValueError):
            return name_of(self.gap.subject if self.gap else (self.event or {}).get("subject"), "subject")
        return None
