"""What a client's capture sends. An entry is JSON, with `captured`, a time by the client's clock, and one of:

- `event`, in the native format, with `retention`;
- `erasure_request`;
- `amendment`, a change that the agent made to its own memory;
- `gap`, the word that some entries were lost.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.citations import Citations
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.importers.fields import name_of
from sourcekeep.repair.operations import amendments
from sourcekeep.repair.operations.amendments import Turn


def _clean_name(value: str) -> str:
    name = name_of(value, "name")
    if not name:
        raise ValueError("it is empty")
    return name


Name = Annotated[str, AfterValidator(_clean_name)]


class RequestedErasure(BaseModel):
    """Asks for the erasure of one history, or of all of a subject's."""

    subject: Name
    history: Name | None = None
    id: str
    at_once: bool = False
    deleted: bool = False  # The user deleted it in the agent, so it leaves every view at once.
    family: str | None = None  # That goes only for the histories whose name is this word, or begins with it.


class Amendment(BaseModel):
    """A change that the agent made to its own memory.

    With `fact`, that was deleted. With `message`, it now has these turns. Otherwise these turns were undone.
    """

    subject: Name
    history: Name | None = None
    id: Name
    turns: list[Turn] = []
    message: Name | None = None
    fact: str | None = None
    source_known: bool = False  # The fact's own source has been corrected, so only a full repeat of it is sought.
    request_erasure: bool = False

    def corrections(self, tx: Transaction, tenant: str, when: float) -> list[Record]:
        """Return the corrections that make the same change to the ledger, or none if it has been made before."""
        if self._was_taken(tx, tenant):
            return []
        standing = amendments.standing(tx, tenant, self.subject, self.history, when)
        if self.fact is not None:
            changes = amendments.retract(standing, self.fact, self.subject, only_in_full=self.source_known)
        elif self.message is not None:
            changes = amendments.edit(standing, self.message, self.turns)
        else:
            changes = amendments.undo(standing, self.turns)

        records = []
        for number, change in enumerate(changes):
            fields = {"subject": self.subject, "id": self._event_id(number), "time": when, **change}
            event = {key: value for key, value in fields.items() if value is not None}
            records.append(_to_record("an amendment", event))
        return records

    def _was_taken(self, tx: Transaction, tenant: str) -> bool:
        subject_hash = tx.ledger.keys.subject(tenant, self.subject)
        own_segments = segments.in_scope(tx, tenant, subject_hash)
        return bool(Citations(tx, tenant, own_segments).places(self._event_id(0)))

    def _event_id(self, number: int) -> str:
        if self.message:
            return f"{self.message}#{self.id}.{number}"
        return f"{self.id}.{number}"


class Dropped(BaseModel):
    """Says that the client has had to drop some entries."""

    id: str
    subject: str | None = None
    entries: int = Field(ge=1, le=100_000)


Content = Record | RequestedErasure | Amendment | Dropped


class Entry(BaseModel):
    """One entry, as it was sealed."""

    model_config = ConfigDict(allow_inf_nan=False)
    captured: float
    event: dict[str, Any] | None = None
    retention: str | None = None
    erasure_request: RequestedErasure | None = None
    amendment: Amendment | None = None
    gap: Dropped | None = None

    def content(self, where: str) -> Content:
        """Return what the entry carries. Raise ValueError if that is an event which cannot be recorded."""
        other_than_event = self.erasure_request or self.amendment or self.gap
        if other_than_event:
            return other_than_event
        record = _to_record(where, self.event)
        if record.id is None or record.time is None:
            raise ValueError("it needs an id and a time, so that sending it again adds nothing")
        return record

    def subject(self) -> str | None:
        """Return whom it is about, if it says so in a usable way."""
        named = None
        if self.gap:
            named = self.gap.subject
        elif self.event:
            named = self.event.get("subject")
        try:
            return name_of(named, "subject")
        except ValueError:
            return None


def _to_record(where: str, event: dict[str, Any] | None) -> Record:
    record = native.to_record(where, event, None, None)
    record.restates = event is not None and event.get("restates") is True
    return record
