"""Routes for events, histories and exports."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import Query
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetPydanticSchema, model_validator
from pydantic_core import core_schema

from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.batching import Batcher
from sourcekeep.api.http.fields import Body, Confirmation, Name, Page
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import appending, deadlines, exports, histories
from sourcekeep.api.presenters import pages
from sourcekeep.ledger.ingest import group_commit
from sourcekeep.ledger.reading.event_listing import EventPage
from sourcekeep.ledger.reading.history_listing import HistoryPage
from sourcekeep.repair.operations.exports import SubjectExport
from sourcekeep.results import Appended

routes = router("histories")
_MAX_EVENTS = 10_000
_MAX_FIELDS = 1000
_MAX_ALSO_ABOUT = 1000
_MAX_TIME_LENGTH = 200
_AS_DOWNLOAD = {"Content-Disposition": 'attachment; filename="subject.html"'}
_appends: Batcher[group_commit.Append, Appended] = Batcher(
    appending.append_together, max_delay=0.05, start_when_all_back=True
)


class NewEvent(BaseModel):
    """The native format. Other fields are kept in the event's original record."""

    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    text: str
    subject: str | int | None = None
    history: str | int | None = Field(default=None, description='Default: "default".')
    id: str | int | None = Field(default=None, description="With an id, sending the event again adds nothing.")
    role: str | None = Field(default=None, description="user (the default), assistant, system or tool.")
    name: str | None = None
    time: Annotated[str, Field(max_length=_MAX_TIME_LENGTH)] | float | None = None
    also_about: Annotated[list[str | int], Field(max_length=_MAX_ALSO_ABOUT, fail_fast=True)] | None = None
    corrects: str | int | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_many_fields(cls, data: Any) -> Any:
        if isinstance(data, dict) and len(data) > _MAX_FIELDS:
            raise ValueError(f"an event may have {_MAX_FIELDS:,} fields")
        return data


def _check_event(data: dict[str, Any], validate: Callable[[Any], NewEvent]) -> dict[str, Any]:
    """Validate an event, and put its fields back in the parsed object. A model would take four times the memory."""
    event = validate(data)
    given = event.model_fields_set
    fields = vars(event) | (event.model_extra or {})
    data.clear()
    data.update({name: value for name, value in fields.items() if name in given})
    return data


def _checked_event_schema(_: object, schema_of: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    return core_schema.no_info_wrap_validator_function(_check_event, schema_of(NewEvent))


# It is validated and documented as a NewEvent, but stays a dict.
_CheckedEvent = Annotated[dict[str, Any], GetPydanticSchema(_checked_event_schema)]


class Append(Body):
    """Events to record, in the native format."""

    events: list[_CheckedEvent] = Field(max_length=_MAX_EVENTS, fail_fast=True)
    subject: Name | None = None
    retention: Name | None = None


class NewRetention(Body):
    """The retention class to move histories to."""

    retention: Name
    subject: Name | None = None
    history: Name | None = None
    confirm: bool = Field(default=False, description="Without it, the reply is a preview and nothing changes.")
    confirmation: Confirmation = None


@routes.post("/events")
async def append_events(call: Authenticated, body: Append) -> Appended:
    """Record events, and answer once they are durable.

    If one is malformed, none is recorded. If one conflicts, the others are.
    """
    append = appending.prepare_append(call, body.events, call.received, subject=body.subject, retention=body.retention)
    return await _appends.submit(call.ledger, append)


@routes.get("/events")
def list_events(
    call: Authenticated, page: Page, subject: Name | None = None, history: Name | None = None, original: bool = False
) -> EventPage:
    """List events. A page of large events ends before `limit`, so follow `next_cursor` until it is null."""
    return histories.list_events(call, subject, history, original=original, **page)


@routes.get("/histories")
def list_histories(
    call: Authenticated, page: Page, subject: Name | None = None, history: Name | None = None
) -> HistoryPage:
    """List histories, without their events."""
    return histories.list_histories(call, subject, history, **page)


@routes.patch("/histories")
def set_retention(call: Authenticated, body: NewRetention) -> deadlines.Moved:
    """Move histories to another retention class, or preview how their deadlines would change."""
    return deadlines.set_retention(
        call,
        body.subject,
        body.history,
        body.retention,
        dry_run=not body.confirm,
        confirmation=body.confirmation,
    )


@routes.get("/export", response_model=SubjectExport, responses={200: {"content": {"text/html": {}}}})
def export_subject(
    call: Authenticated,
    subject: Name,
    include_others: bool = False,
    include: Annotated[list[str] | None, Query()] = None,
    format: Literal["json", "html"] = "json",
) -> SubjectExport | HTMLResponse:
    """Return what is held about a person. If it is not `complete`, `lacks` says what is missing.

    Other people's histories that are also about them are listed under `others`. `include` adds the content of one by
    its id, and may be repeated. `include_others` adds that of all. The format `html` is for the person to read.
    """
    export = exports.export_subject(call, subject, include_others=include_others, include=include or ())
    if format == "html":
        return HTMLResponse(pages.subject_export(export), headers=_AS_DOWNLOAD)
    return export
