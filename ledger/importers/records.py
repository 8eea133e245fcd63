"""Make records of a format's messages: their ids, their histories, and a skip for what cannot be read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any, ParamSpec

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers.blocks import Turn
from sourcekeep.ledger.importers.json_values import Value, to_json

Arguments = ParamSpec("Arguments")
_REMEMBERED = 300_000  # bounds memory; an id that is reused from further back is reported as a conflict


def attempt(
    where: str, read: Callable[Arguments, Iterable[Record | Skip]], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> list[Record | Skip]:
    """All that `read` gives, or one skip. An ambiguous date passes through, since it puts the whole file in doubt."""
    try:
        return list(read(*args, **kwargs))
    except AmbiguousDate:
        raise
    except ValueError as error:
        return [Skip(where, str(error))]
    except (TypeError, AttributeError, LookupError, RecursionError):  # their messages may quote content
        return [Skip(where, "a field of it is missing, or of a kind that this format does not have")]


def drafts(
    where: str, turns: Iterable[Turn], message_id: str, time: float | None, format: str, branch: str | None = None
) -> Iterator[Record]:
    """The records of one message, still without subject and history."""
    for turn in turns:
        event_id = f"{message_id}.{turn.part}" if turn.part else message_id
        original = to_json(turn.original)
        yield Record(
            where, "", "", event_id, turn.role, turn.text, original, format, None, turn.name, time, branch=branch
        )


def with_text(turns: Iterable[Turn]) -> list[Turn]:
    """A product's own files are full of empty placeholders. A tool's empty result is still its answer."""
    return [turn for turn in turns if turn.text.strip() or turn.role == "tool"]


def members(values: Iterable[Value], *wrappers: str) -> Iterator[tuple[str, Any, Any]]:
    """The place, data and surrounding object of each value, or of each member where it is a list or wraps one."""
    for value in values:
        where, data = value.where, value.data
        inner = data if not isinstance(data, dict) else next((data[key] for key in wrappers if key in data), None)
        if isinstance(inner, list):
            yield from ((f"{where}, item {number}", each, data) for number, each in enumerate(inner, 1))
        else:
            yield where, data, None


def placed(
    found: Iterable[Record | Skip], subject: str, history: str | None, seed: Any, also_about: tuple[str, ...] = ()
) -> Iterator[Record | Skip]:
    """A history without a name is named for `seed`, which must not change as it grows."""
    name = history or f"history-{sha256(to_json(seed)).hexdigest()}"
    for record in found:
        if isinstance(record, Record):
            record.subject, record.history, record.generated = subject, name, history is None
            record.also_about += also_about
        yield record


class Ids:
    """Keeps the ids of one file apart. What holds for the start of a file does not change as it grows."""

    def __init__(self) -> None:
        self._undated: Counter[object] = Counter()
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def counted(self, history: object, time: float | None) -> str:
        """An id for a message that has none, from its time if it has one."""
        if time is None:
            self._undated[history] += 1
            return str(self._undated[history])
        number = self._use(hash((history, time)))
        return f"{iso(time)}#{number}" if number > 1 else iso(time)

    def distinct(self, record: Record | Skip) -> Record | Skip:
        """An id that comes again is the same event if it has the same content, and is numbered if not."""
        if isinstance(record, Record) and record.id:
            key = hash((record.subject, record.history, record.id))
            version = hash((key, record.content))
            self._recent[version] = number = self._get(version) or self._use(key)
            if number > 1:
                record.id = f"{record.id}~{number}"
        return record

    def _get(self, key: int) -> int:
        return self._recent.get(key) or self._older.get(key, 0)

    def _use(self, key: int) -> int:
        if len(self._recent) > _REMEMBERED:
            self._recent, self._older = {}, self._recent
        self._recent[key] = number = self._get(key) + 1
        return number
