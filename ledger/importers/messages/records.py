"""Make records of a format's messages: their ids, their histories, and a skip for what cannot be read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple, ParamSpec

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object
from sourcekeep.ledger.importers.json_values import Value, to_json
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.results import Skipped

Arguments = ParamSpec("Arguments")
_REMEMBERED = 300_000  # This bounds memory. An id that is reused from further back is reported as a conflict.


class Entry(NamedTuple):
    """One of the things that a file lists, such as a conversation or a log's line."""

    where: str
    data: Json
    container: Json  # the list that it is in, or the object around that list; None if it stands alone


def list_entries(values: Iterable[Value], wrapper_key: str | None = None) -> Iterator[Entry]:
    """Yield each value, or its members if it is a list, or an object with a list under `wrapper_key`."""
    for value in values:
        members = value.data
        if isinstance(members, dict):
            members = members.get(wrapper_key)
        if not isinstance(members, list):
            yield Entry(value.where, value.data, None)
            continue
        for number, member in enumerate(members, 1):
            yield Entry(f"{value.where}, item {number}", member, value.data)


def objects_in(data: Json, wrapper_key: str | None = None) -> Iterator[JsonObject]:
    """Yield the entries of one value as objects, for a format to recognise."""
    for entry in list_entries([Value("", data, None)], wrapper_key):
        yield as_object(entry.data)


def read_or_skip(
    where: str, read: Callable[Arguments, Iterable[Record | Skipped]], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> list[Record | Skipped]:
    """Return all that `read` gives, or one skip if it fails.

    An ambiguous date is raised, since it puts the whole file in doubt.
    """
    try:
        return list(read(*args, **kwargs))
    except AmbiguousDate:
        raise
    except ValueError as error:
        return [Skipped(where, str(error))]
    except (TypeError, AttributeError, LookupError, RecursionError):  # Their messages may quote content.
        return [Skipped(where, "a field of it is missing, or of a kind that this format does not have")]


def draft_records(
    where: str,
    turns: Iterable[Turn],
    message_id: str,
    *,
    time: float | None,
    format: str,
    branch: str | None = None,
    chat_time: float | None = None,
) -> Iterator[Record]:
    """Yield the records of one message, still without subject and history.

    `time` is the message's own. `chat_time` is when its chat began, and stands in where it has none.
    """
    for turn in turns:
        event_id = message_id
        if turn.part:
            event_id = f"{message_id}.{turn.part}"
        yield Record(
            where=where,
            subject="",
            history="",
            id=event_id,
            role=turn.role,
            text=turn.text,
            original=to_json(turn.original),
            format=format,
            name=turn.name,
            time=time,
            branch=branch,
            chat_time=chat_time,
        )


def drop_empty(turns: Iterable[Turn]) -> list[Turn]:
    """Leave out the empty placeholders that a product's own files are full of. A tool's empty result is kept."""
    return [turn for turn in turns if turn.text.strip() or turn.role == "tool"]


def first_content(records: Iterable[Record | Skipped]) -> Json:
    """Return the content of the first record that was read, or None. It serves as a history's seed."""
    for record in records:
        if isinstance(record, Record):
            return record.content
    return None


def assign_history(
    records: Iterable[Record | Skipped], subject: str, history: str | None, *, seed: Json, others: tuple[str, ...] = ()
) -> Iterator[Record | Skipped]:
    """Give records their subject, their history, and the `others` whom they are also about.

    A history without a name is named for `seed`, which must not change as the history grows.
    """
    name = history or f"history-{sha256(to_json(seed)).hexdigest()}"
    for record in records:
        if isinstance(record, Record):
            record.subject = subject
            record.history = name
            record.generated = history is None
            record.also_about += others
        yield record


class Ids:
    """Keeps the ids of one file apart. What holds for the start of a file does not change as it grows."""

    def __init__(self) -> None:
        self._undated: Counter[object] = Counter()
        # Two generations of counts, by hash. When the recent one is full, the older one is forgotten.
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def generate(self, history: object, time: float | None) -> str:
        """Return an id for a message that has none: its time if it has one, or else its number in the history."""
        if time is None:
            self._undated[history] += 1
            return str(self._undated[history])
        number = self._increment(hash((history, time)))
        if number == 1:
            return iso(time)
        return f"{iso(time)}#{number}"

    def make_distinct(self, record: Record | Skipped) -> Record | Skipped:
        """Number a record's id if it came before with other content. With the same content, it is the same event."""
        if isinstance(record, Record) and record.id:
            id_hash = hash((record.subject, record.history, record.id))
            version_hash = hash((id_hash, record.content))
            number = self._get(version_hash) or self._increment(id_hash)
            self._recent[version_hash] = number
            if number > 1:
                record.id = f"{record.id}~{number}"
        return record

    def _get(self, key: int) -> int:
        return self._recent.get(key) or self._older.get(key, 0)

    def _increment(self, key: int) -> int:
        if len(self._recent) > _REMEMBERED:
            self._older = self._recent
            self._recent = {}
        number = self._get(key) + 1
        self._recent[key] = number
        return number
