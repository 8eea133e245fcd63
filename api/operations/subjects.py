"""Operations that find people, and that link their subjects."""

from collections.abc import Sequence

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.deletion import linking
from sourcekeep.ledger.histories.selection import clean_name
from sourcekeep.ledger.reading import people, subject_listing
from sourcekeep.ledger.reading.people import PersonDetails
from sourcekeep.ledger.reading.subject_listing import SubjectPage
from sourcekeep.results import Linked, Unlinked


@operation("histories.list", each_class=True)
def list_subjects(
    call: Permitted, search: str | None = None, *, cursor: str | None = None, limit: int | None = None
) -> SubjectPage:
    """Return one page of people in the order of their names, or of those with `search` in any of their names."""
    return subject_listing.list_subjects(call.ledger, call.permit, search or "", cursor=cursor, limit=limit)


@operation("histories.list", each_class=True)
def describe_person(call: Permitted, subject: str, *, limit: int | None = None) -> PersonDetails:
    """Return the histories of a subject and of those linked to it, and other people's that are also about them."""
    return people.describe(call.ledger, call.permit, subject, limit=limit)


@operation("holds.manage")
def link_subjects(call: Permitted, subjects: Sequence[str]) -> Linked:
    """Link subjects as one person. The request names no single subject, so a token that is tied to one is denied."""
    names = [name for subject in subjects if (name := clean_name(subject, "subject"))]
    linking.require_linkable(names)
    for name in names:
        call.authorize("holds.manage", subject=name)
    return linking.link(call.ledger, call.permit, names)


@operation("holds.manage")
def unlink_subject(call: Permitted, subject: str, *, despite_holds: bool = False) -> Unlinked:
    """Take a subject out of its person. `despite_holds` does so although a hold then stops covering one side."""
    call.authorize("holds.manage")  # It names no subject, since it changes what covers the others.
    return linking.unlink(call.ledger, call.permit, subject, despite_holds=despite_holds)
