"""Routes that find people, and that link their subjects."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Name
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import subjects
from sourcekeep.ledger.deletion.linking import MAX_SUBJECTS
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.ledger.reading.subject_listing import SubjectPage
from sourcekeep.results import Linked, Unlinked

routes = router("subjects")

_Search = Annotated[str | None, Query(max_length=MAX_NAME_LENGTH)]
_Cursor = Annotated[str | None, Query(max_length=8 * MAX_NAME_LENGTH, description="`next_cursor` of the page before.")]
_Limit = Annotated[int, Query(ge=1, le=10_000)]


class NewLink(Body):
    """Subjects that are one person."""

    subjects: list[Name] = Field(max_length=MAX_SUBJECTS, fail_fast=True)


@routes.get("/subjects")
def list_subjects(
    call: Authenticated, search: _Search = None, cursor: _Cursor = None, limit: _Limit = 1000
) -> SubjectPage:
    """List people in the order of their names. `search` is any part of any of a person's names, in any case."""
    return subjects.list_subjects(call, search, cursor=cursor, limit=limit)


@routes.post("/links", status_code=201)
def link_subjects(call: Authenticated, body: NewLink) -> Linked:
    """Link subjects as one person, so that finding, holding, exporting and erasing cover them all."""
    return subjects.link_subjects(call, body.subjects)


@routes.delete("/links")
def unlink_subject(call: Authenticated, subject: Name, despite_holds: bool = False) -> Unlinked:
    """Take a subject out of its person. While the person is on hold, that needs `despite_holds`."""
    return subjects.unlink_subject(call, subject, despite_holds=despite_holds)
