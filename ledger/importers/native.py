"""Sourcekeep's own format: one JSON object for each event."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, DateOrder
from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers.fields import (
    MAX_NAME_LENGTH,
    NO_SUBJECT,
    ROLES,
    folded,
    name_of,
    role_of,
    subjects_of,
    time_of,
)
from sourcekeep.ledger.importers.json_values import MAX_DEPTH, TOO_DEEP, Value, to_json, too_deep
from sourcekeep.ledger.importers.options import Options

_USUAL_FIELDS = frozenset({"subject", "history", "id", "role", "text", "time"})
_FIELDS = _USUAL_FIELDS | {"name", "also_about", "corrects"}


def recognises(data: Any) -> bool:
    return any(isinstance(event, dict) and "text" in folded(event) for event in _events(data)[:20])


def is_certain(data: Any) -> bool:
    """Whether it has more in common with this format than a field named 'text'."""
    keys = [set(map(str.lower, event)) for event in _events(data)[:20] if isinstance(event, dict)]
    return any(each <= _FIELDS or each & {"subject", "history", "role"} for each in keys)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    unnamed = Unnamed()
    order = options.date_order
    as_given = not options.subject_field and not options.ignores_subjects
    for value in values:
        if as_given and (record := _usual(value, order)):
            yield record
            continue
        for number, event in enumerate(_events(value.data), 1):
            whole = event is value.data
            where = value.where if whole else f"{value.where}, event {number}"
            subject = ""
            try:
                subject = _subject_of(event, value.data, options)
                record = to_record(where, event, value.raw if whole else None, subject, order)
            except ValueError as error:
                if isinstance(error, AmbiguousDate) and not folded(event).get("history"):
                    unnamed.in_doubt[subject] = str(error)
                yield Skip(where, str(error))
                continue
            record.subject = subject
            yield record if record.history else unnamed.place(record)


def _subject_of(event: Any, wrapper: Any, options: Options) -> str:
    """In an event that has only this format's fields, 'subject' is surely a person, whatever --subject says."""
    if not isinstance(event, dict):
        raise ValueError("it is not a JSON object")
    if options.subject_field:
        return options.subject_of(event, wrapper)
    fields = folded(event)
    if _FIELDS.issuperset(map(str.lower, event)) and not options.ignores_subjects:
        return name_of(fields.get("subject"), "subject") or options.subject_of()
    return options.subject_of(event)


def _usual(value: Value, order: DateOrder | None) -> Record | None:
    """What to_record gives for the commonest kind of line, in half the time. None for any other."""
    data, raw = value.data, value.raw
    if raw is None or type(data) is not dict or not _USUAL_FIELDS.issuperset(data):
        return None
    try:
        subject, history, text = data["subject"], data["history"], data["text"]
        if len(subject) + len(history) > MAX_NAME_LENGTH or type(text) is not str:
            return None
        subject, history, event_id = subject.strip(), history.strip(), name_of(data.get("id"), "id")
        role, time = ROLES[data.get("role", "user")], time_of(data.get("time"), order)
    except (KeyError, TypeError, AttributeError, ValueError):
        return None
    if subject and history:
        return Record(value.where, subject, history, event_id, role, text, raw, "native", "text", None, time)
    return None


class Unnamed:
    """Names each subject's history for its first event, so that the name holds while the file grows or moves."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.in_doubt: dict[str, str] = {}  # why an event was skipped that a second run may find to be the first

    def place(self, record: Record) -> Record | Skip:
        if record.subject not in self._names:
            if reason := self.in_doubt.get(record.subject):
                return Skip(record.where, f"its history may begin with an event that was skipped: {reason}")
            self._names[record.subject] = f"history-{sha256(to_json(record.content)).hexdigest()}"
        record.history, record.generated = self._names[record.subject], True
        return record


def to_record(where: str, data: Any, raw: bytes | None, subject: str | None, order: DateOrder | None = None) -> Record:
    """The history is empty where the event names none."""
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    fields = data
    if not _FIELDS.issuperset(data):
        if raw is not None and raw.count(b"[") + raw.count(b"{") > MAX_DEPTH and too_deep(data):
            raise ValueError(TOO_DEEP)
        fields = folded(data)
    text, get = fields.get("text"), fields.get
    if not isinstance(text, str):
        raise ValueError("'text' is missing" if text is None else "'text' must be a string")
    subject = name_of(get("subject"), "subject") or subject
    if subject is None:
        raise ValueError(NO_SUBJECT)
    return Record(
        where,
        subject,
        name_of(get("history"), "history") or "",
        name_of(get("id"), "id"),
        role_of(get("role") or "user"),
        text,
        raw or to_json(data),
        "native",
        "text" if raw is not None and data.get("text") is text else None,
        name_of(get("name"), "name") if "name" in fields else None,
        time_of(get("time"), order),
        name_of(get("corrects"), "corrects") if "corrects" in fields else None,
        subjects_of(get("also_about")) if "also_about" in fields else (),
    )


def _events(data: Any) -> list[Any]:
    if isinstance(data, dict) and "text" not in data and isinstance(data.get("events"), list):
        shared = {key: data[key] for key in ("subject", "history", "also_about") if key in data}
        data = [shared | event if isinstance(event, dict) else event for event in data["events"]]
    return data if isinstance(data, list) and data else [data]
