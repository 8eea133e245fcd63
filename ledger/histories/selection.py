"""Find the segments that a subject, a history or an event id names."""

from dataclasses import dataclass

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories import links, segments
from sourcekeep.ledger.histories.segment_state import Segment


@dataclass(frozen=True)
class Selector:
    """What a request is about, by names in plain text. One that names nothing selects the whole tenant."""

    subject: str | None = None
    history: str | None = None
    event: str | None = None
    alone: bool = False  # whether `person` leaves out the subjects that are linked to this one

    def __post_init__(self) -> None:
        for kind in ("subject", "history", "event"):
            name = clean_name(getattr(self, kind), kind)
            object.__setattr__(self, kind, name)  # The class is frozen.
        if self.event and not self.history:
            raise UsageError("An event's id is unique only within its history.", "add --history")

    @property
    def kind(self) -> str:
        """The narrowest thing that is named: "event", "history", "subject" or "tenant"."""
        if self.event:
            return "event"
        if self.history:
            return "history"
        if self.subject:
            return "subject"
        return "tenant"

    def require_not_empty(self) -> None:
        """Raise UsageError if nothing is named. This is for acts that must never reach a whole tenant."""
        if self.kind == "tenant":
            raise UsageError("Nothing is selected.", "pass --subject or --history")

    def person(self, tx: Transaction, tenant: str) -> links.Names:
        """Return the subject that is named and, if it is named whole, those that are linked to it as one person."""
        if not self.subject:
            return {}
        subject_hash = tx.ledger.keys.subject(tenant, self.subject)
        named: links.Names = {subject_hash: self.subject}
        if self.history or self.alone:
            return named
        return named | links.linked_to(tx, subject_hash)

    def links_left_out(self, tx: Transaction, tenant: str) -> int:
        """Return how many linked subjects `person` leaves out because the subject is selected alone."""
        if not self.subject or self.history or not self.alone:
            return 0
        return len(links.linked_to(tx, tx.ledger.keys.subject(tenant, self.subject)))

    def find(self, tx: Transaction, tenant: str) -> list[Segment]:
        """Return the selected segments, deleted ones included. For an event, return those of its whole history.

        Raise UsageError if a history is named without its subject, and several subjects have one of that name.
        """
        keys = tx.ledger.keys
        subject_hash = None
        if self.subject:
            subject_hash = keys.subject(tenant, self.subject)
        name_hash = None
        if self.history:
            name_hash = keys.name(tenant, self.history)

        matches = segments.in_scope(tx, tenant, subject_hash, name_hash)
        if self.history and not self.subject:
            return _narrow_to_one_subject(matches)
        return matches

    def find_or_raise(self, tx: Transaction, tenant: str) -> list[Segment]:
        """Return the selected segments as `find` does, but raise NotFound if there are none."""
        matches = self.find(tx, tenant)
        if not matches:
            missing = "history" if self.history else "subject"
            raise NotFound(f"There is no such {missing}.", "sourcekeep histories")
        return matches


def whole_person(ledger: Ledger, permit: Permit, subject: str) -> Selector:
    """Select a subject, with those that are linked to it if the permit's holder may reach them too."""
    return Selector(subject, alone=not links.may_follow(ledger, permit, subject))


def clean_name(name: str | None, kind: str) -> str | None:
    """Trim the name of a subject, a history or an event.

    An empty one is refused: an unset shell variable must not widen a request to a whole subject or tenant.
    """
    if name is None:
        return None
    if not isinstance(name, str):
        raise UsageError(f"The {kind} must be text.")
    trimmed = name.strip()
    if not trimmed:
        raise UsageError(f"The {kind} is empty.", f"give the {kind} a value, or leave it out")
    return trimmed


def _narrow_to_one_subject(same_name: list[Segment]) -> list[Segment]:
    """Return the segments of the one subject whose history of this name is still kept, or all if nobody's is."""
    owners = {segment.subject for segment in same_name if segment.kept}
    if len(owners) > 1:
        raise UsageError(f"{len(owners)} subjects have a history of that name.", "add --subject")
    if not owners:
        return same_name
    return [segment for segment in same_name if segment.subject in owners]
