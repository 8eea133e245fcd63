"""What a user may say about the files of one import."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, DateOrder
from sourcekeep.ledger.importers.fields import NO_SUBJECT, Json, JsonObject, at_path, name_of, time_of, with_lower_keys

PROJECT_FIELD = "cwd"  # As the subject's field, it means the folder in which a session began, in any agent's log.
_MAIL_FIELDS = frozenset({"from", "to", "cc"})
_SUBJECT_ADVICE = (
    "if it is a topic, as in an e-mail, pass --column subject= with --subject PERSON;"
    " if it names the person, pass --subject-field subject"
)


class InDoubt(ValueError):
    """It cannot be told whose words these are. The message names the option that would say."""


def _never() -> bool:
    return False


@dataclass(frozen=True)
class Options:
    """The options of one import, and the functions through which importers report back."""

    subject: str | None = None
    format: str | None = None
    subject_field: str | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # a table's heading, by field
    roles: Mapping[str, str] = field(default_factory=dict)  # by speaker, in lower case
    mapping: Mapping[str, str] = field(default_factory=dict)  # a JMESPath expression, by field
    with_former_reading: bool = False  # The ledger began in storage format 1; see former_reading.py.
    warn: Callable[[str], None] = lambda _: None
    report_encoding: Callable[[str, str], None] = lambda _name, _encoding: None
    # An importer asks this before it gives records that a log's next lines could change. If so, it leaves them out.
    will_read_again: Callable[[], bool] = _never
    folder: Path | None = None  # that of the file being read, if it lies on this machine and in no archive

    @property
    def ignores_subjects(self) -> bool:
        """Return whether the user said that a field or column called 'subject' names no person."""
        return self.columns.get("subject") == ""

    @property
    def by_project(self) -> bool:
        """Return whether a session's subject is the folder in which it began."""
        return self.subject_field == PROJECT_FIELD

    def project(self, folder: Json) -> JsonObject:
        """Return a scope for `subject_of` that names a session's folder, for a log that calls it something else."""
        return {PROJECT_FIELD: folder} if self.by_project else {}

    def require_person(self, subject: str, fields: Collection[str]) -> None:
        """Raise InDoubt if the value of a record's 'subject' may be a topic. `fields` are in lower case.

        What is filed under a topic would escape its person's erasure.
        """
        field_is_chosen = self.columns.get("subject") or (self.subject_field or "").lower() == "subject"
        if field_is_chosen or subject == self.subject:
            return
        if self.subject:
            raise InDoubt(f"its 'subject' is not the one in --subject: {_SUBJECT_ADVICE}")
        if not _MAIL_FIELDS.isdisjoint(fields):
            raise InDoubt(f"its 'subject' stands beside 'from', 'to' or 'cc': {_SUBJECT_ADVICE}")

    def named_in(self, *scopes: Json) -> str | None:
        """Return the subject that the first of these objects names, by the chosen field or else by 'subject'."""
        objects = [scope for scope in scopes if isinstance(scope, dict)]
        if self.subject_field:
            for scope in objects:
                value = at_path(scope, self.subject_field)
                if subject := name_of(value, self.subject_field):
                    return subject
        if self.ignores_subjects:
            return None
        for scope in objects:
            fields = with_lower_keys(scope)
            if subject := name_of(fields.get("subject"), "subject"):
                self.require_person(subject, fields)
                return subject
        return None

    def subject_of(self, *scopes: Json) -> str:
        """Return the subject that these objects name, or else the default. Raises ValueError if there is neither."""
        if subject := self.named_in(*scopes) or self.subject:
            return subject
        if self.by_project:
            raise ValueError(f"it names no project's folder (it has no '{PROJECT_FIELD}'): add --subject as a default")
        if self.subject_field:
            raise ValueError(f"it has no '{self.subject_field}': check --subject-field, or add --subject as a default")
        raise ValueError(NO_SUBJECT)

    def time(self, value: Json) -> float | None:
        """Return a time as seconds since 1970, reading its date in the order that the user chose."""
        return time_of(value, self.date_order)

    def logged_time(self, value: Json) -> float | None:
        """Return a time from a program's own log. Nobody can mend a bad one, so that gives None and a warning."""
        try:
            return self.time(value)
        except AmbiguousDate:
            raise
        except ValueError:
            self.warn("Some times in a log are not understood, so their events are undated.")
            return None
