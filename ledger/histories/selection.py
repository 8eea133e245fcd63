"""Find the segments that a subject, a history or an event id names."""

from dataclasses import dataclass

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment


def clean_name(name: str | None, kind: str) -> str | None:
    """Trim the name of a subject, a history or an event.

    An empty one is refused: an unset shell variable must not widen a request to a whole subject or tenant.
    """
    if name is None:
        return None
    if not name.strip():
        raise UsageError(f"The {kind} is empty.", f"give the {kind} a value, or leave it out")
    return name.strip()


@dataclass(frozen=True)
class Selector:
    subject: str | None = None
    history: str | None = None
    event: str | None = None

    def __post_init__(self) -> None:
        for kind, name in vars(self).items():
            object.__setattr__(self, kind, clean_name(name, kind))
        if self.event and not self.history:
            raise UsageError("An event's id is unique only within its history.", "add --history")

    @property
    def kind(self) -> str:
        return "event" if self.event else "history" if self.history else "subject" if self.subject else "tenant"

    def require_some(self) -> None:
        if self.kind == "tenant":
            raise UsageError("Nothing is selected.", "pass --subject or --history")

    def find(self, tx: Transaction, tenant: str) -> list[Segment]:
        keys = tx.ledger.keys
        subject = keys.subject(tenant, self.subject) if self.subject else None
        found = segments.in_scope(tx, tenant, subject, keys.name(tenant, self.history) if self.history else None)
        if self.history and not self.subject:
            owners = {segment.subject for segment in found if segment.kept}
            if len(owners) > 1:
                raise UsageError(f"{len(owners)} subjects have a history of that name.", "add --subject")
            found = [segment for segment in found if not owners or segment.subject in owners]
        return found

    def find_some(self, tx: Transaction, tenant: str) -> list[Segment]:
        if found := self.find(tx, tenant):
            return found
        raise NotFound(f"There is no such {'history' if self.history else 'subject'}.", "sourcekeep histories")
