"""What a user may say about the files of one import."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, DateOrder
from sourcekeep.ledger.importers.fields import NO_SUBJECT, at_path, folded, name_of, time_of

_MAIL_FIELDS = frozenset({"from", "to", "cc"})
_SUBJECT_ADVICE = (
    "if it is a topic, as in an e-mail, pass --column subject= with --subject PERSON;"
    " if it names the person, pass --subject-field subject"
)


class InDoubt(ValueError):
    """It cannot be told whose words these are. The message names the option that would say."""


@dataclass(frozen=True)
class Options:
    subject: str | None = None
    format: str | None = None
    subject_field: str | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # a table's heading, by field
    roles: Mapping[str, str] = field(default_factory=dict)  # by speaker, in lower case
    warn: Callable[[str], None] = lambda _: None
    report_encoding: Callable[[str, str], None] = lambda _name, _encoding: None

    @property
    def ignores_subjects(self) -> bool:
        """Whether the user said that a field or column called 'subject' names no person."""
        return self.columns.get("subject") == ""

    def require_person(self, subject: str, fields: Collection[str]) -> None:
        """Raise InDoubt if the value of a record's 'subject' may be a topic. `fields` are in lower case.

        What is filed under a topic would escape its person's erasure.
        """
        if self.columns.get("subject") or (self.subject_field or "").lower() == "subject" or subject == self.subject:
            return
        if self.subject:
            raise InDoubt(f"its 'subject' is not the one in --subject: {_SUBJECT_ADVICE}")
        if not _MAIL_FIELDS.isdisjoint(fields):
            raise InDoubt(f"its 'subject' stands beside 'from', 'to' or 'cc': {_SUBJECT_ADVICE}")

    def named_in(self, *scopes: Any) -> str | None:
        """The subject that the first of these objects names, by the chosen field or else by 'subject'."""
        objects = [scope for scope in scopes if isinstance(scope, dict)]
        for scope in objects if self.subject_field else ():
            if subject := name_of(at_path(scope, self.subject_field or ""), "--subject-field"):
                return subject
        for fields in () if self.ignores_subjects else map(folded, objects):
            if subject := name_of(fields.get("subject"), "subject"):
                self.require_person(subject, fields)
                return subject
        return None

    def subject_of(self, *scopes: Any) -> str:
        if subject := self.named_in(*scopes) or self.subject:
            return subject
        if self.subject_field:
            raise ValueError(f"it has no '{self.subject_field}': check --subject-field, or add --subject as a default")
        raise ValueError(NO_SUBJECT)

    def time(self, value: Any) -> float | None:
        return time_of(value, self.date_order)

    def logged_time(self, value: Any) -> float | None:
        """Nobody can mend a time in a program's own log, so its message is kept without one."""
        try:
            return self.time(value)
        except AmbiguousDate:
            raise
        except ValueError:
            self.warn("Some times in a log are not understood, so their events are undated.")
            return None
