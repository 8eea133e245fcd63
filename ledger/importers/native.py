"""Sourcekeep's own format: one JSON object for each event."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, DateOrder
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import (
    MAX_NAME_LENGTH,
    NO_SUBJECT,
    ROLES,
    Json,
    JsonObject,
    name_of,
    role_of,
    subjects_of,
    time_of,
    with_lower_keys,
)
from sourcekeep.ledger.importers.json_values import MAX_DEPTH, TOO_DEEP, Value, to_json, too_deep
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_USUAL_FIELDS = frozenset({"subject", "history", "id", "role", "text", "time"})
FIELDS = _USUAL_FIELDS | {"name", "also_about", "corrects"}
_INHERITED_FIELDS = ("subject", "history", "also_about")


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Yield a record for each event in these values, or a skip that says what is wrong with it."""
    unnamed = UnnamedHistories()
    order = options.date_order
    subject_is_as_written = not options.subject_field and not options.ignores_subjects
    for value in values:
        if subject_is_as_written:
            record = _usual(value, order)
            if record:
                yield record
                continue
        for number, event in enumerate(list_events(value.data), 1):
            if event is value.data:
                where = value.where
                raw = value.raw
            else:
                where = f"{value.where}, event {number}"
                raw = None
            subject = ""
            try:
                subject = _subject_of(event, value.data, options)
                record = to_record(where, event, raw, subject, order)
            except ValueError as error:
                if isinstance(error, AmbiguousDate) and not with_lower_keys(event).get("history"):
                    unnamed.in_doubt[subject] = str(error)
                yield Skipped(where, str(error))
                continue
            record.subject = subject
            if record.history:
                yield record
            else:
                yield unnamed.assign(record)


def list_events(data: Json) -> list[Json]:
    """Return the events in a value, which is one event, a list of them, or an object with a list of 'events'."""
    if isinstance(data, dict) and "text" not in data and isinstance(data.get("events"), list):
        inherited = {key: data[key] for key in _INHERITED_FIELDS if key in data}
        data = [_inherit(event, inherited) for event in data["events"]]
    if isinstance(data, list) and data:
        return data
    return [data]


def _inherit(event: Json, inherited: JsonObject) -> Json:
    if isinstance(event, dict):
        return inherited | event
    return event


def _subject_of(event: Json, wrapper: Json, options: Options) -> str:
    if not isinstance(event, dict):
        raise ValueError("it is not a JSON object")
    if options.subject_field:
        return options.subject_of(event, wrapper)
    # In an event that has only this format's fields, 'subject' is surely a person, whatever --subject says.
    if FIELDS.issuperset(map(str.lower, event)) and not options.ignores_subjects:
        subject = name_of(with_lower_keys(event).get("subject"), "subject")
        return subject or options.subject_of()
    return options.subject_of(event)


def _usual(value: Value, order: DateOrder | None) -> Record | None:
    """Return what to_record would for the commonest kind of line, in half the time, and None for any other."""
    data = value.data
    if value.raw is None or type(data) is not dict or not _USUAL_FIELDS.issuperset(data):
        return None
    try:
        subject = data["subject"]
        history = data["history"]
        text = data["text"]
        if len(subject) + len(history) > MAX_NAME_LENGTH or type(text) is not str:
            return None
        subject = subject.strip()
        history = history.strip()
        event_id = name_of(data.get("id"), "id")
        role = ROLES[data.get("role", "user")]
        time = time_of(data.get("time"), order)
    except (KeyError, TypeError, AttributeError, ValueError):
        return None
    if not subject or not history:
        return None
    # Keywords would slow this call, which is made for nearly every event.
    return Record(value.where, subject, history, event_id, role, text, value.raw, "native", "text", None, time)


class UnnamedHistories:
    """Names each subject's history for its first event, so that the name holds while the file grows or moves."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        # By subject: why an event was skipped that a second run may find to be the first.
        self.in_doubt: dict[str, str] = {}

    def assign(self, record: Record) -> Record | Skipped:
        """Put a record that names no history into its subject's, or skip it if that history's name is in doubt."""
        if record.subject not in self._names:
            if reason := self.in_doubt.get(record.subject):
                return Skipped(record.where, f"its history may begin with an event that was skipped: {reason}")
            digest = sha256(to_json(record.content)).hexdigest()
            self._names[record.subject] = f"history-{digest}"
        record.history = self._names[record.subject]
        record.generated = True
        return record


def to_record(where: str, data: Json, raw: bytes | None, subject: str | None, order: DateOrder | None = None) -> Record:
    """Return the record of one native event. Raises ValueError, which quotes no content, if it is malformed.

    `raw` is the line that `data` was parsed from, if there is one. `subject` is for an event that names none. The
    record's history is empty if the event names none.
    """
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    fields = data
    if not FIELDS.issuperset(data):
        may_be_deep = raw is not None and raw.count(b"[") + raw.count(b"{") > MAX_DEPTH
        if may_be_deep and too_deep(data):
            raise ValueError(TOO_DEEP)
        fields = with_lower_keys(data)

    text = fields.get("text")
    if text is None:
        raise ValueError("'text' is missing")
    if not isinstance(text, str):
        raise ValueError("'text' must be a string")
    subject = name_of(fields.get("subject"), "subject") or subject
    if subject is None:
        raise ValueError(NO_SUBJECT)
    history = name_of(fields.get("history"), "history") or ""
    event_id = name_of(fields.get("id"), "id")
    role = role_of(fields.get("role") or "user")

    record = Record(where, subject, history, event_id, role, text, raw or to_json(data), "native")
    if raw is not None and data.get("text") is text:
        record.text_key = "text"
    if "name" in fields:
        record.name = name_of(fields["name"], "name")
    record.time = time_of(fields.get("time"), order)
    if "corrects" in fields:
        record.corrects = name_of(fields["corrects"], "corrects")
    if "also_about" in fields:
        record.also_about = subjects_of(fields["also_about"])
    return record
