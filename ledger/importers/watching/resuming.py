"""Find the records that a log's new lines add, without reading all of it.

An importer remembers things as it goes, such as the session and the names of tools. That cannot be stored, since it
holds text. So the importer is run twice on an excerpt: on the log's opening and its last old lines, and then on those
and the new lines. What the second reading adds is new. It is trusted only if all of these hold:

1. The first reading ends with the record that the log was known to end with.
2. The new lines change none of the first reading's records, as a rewind would, and none of them is unreadable.
3. Each new record has an id and a history of its own, and each tool's result has found its call.
4. The format's rules, in log_rules.py, find that the excerpt reaches back far enough.

If not, a longer excerpt is tried. If none will do, the caller must read the whole log.
"""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import IO, NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import JsonObject, as_object
from sourcekeep.ledger.importers.files import Reader
from sourcekeep.ledger.importers.json_values import Value, parse_value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.watching import log_ends
from sourcekeep.ledger.importers.watching.log_rules import Excerpt, LogRules

_EXCERPT_BYTES = (8 << 10, 64 << 10, 512 << 10, 4 << 20)  # of old lines, in the order in which they are tried
_MOST_NEW_BYTES = 16 << 20  # An excerpt is held in memory, whereas a whole log streams.
_MOST_OPENING_BYTES = 4 << 20


class Log(NamedTuple):
    """An open log that has grown."""

    stream: IO[bytes]
    name: str
    rules: LogRules
    old_end: int
    new_end: int
    was_last: Callable[[Record], bool]  # whether a record is the one that the last reading ended with


class Resumed(NamedTuple):
    """What a log's new lines add."""

    records: list[Record]
    last: Record  # the one that the log now ends with


class _Reading(NamedTuple):
    records: list[Record]
    unreadable: int


def read_new_lines(log: Log, options: Options) -> Resumed | None:
    """Return what the new lines add, or None if that can be told only from the whole log."""
    opening = _opening_of(log)
    if opening is None or log.new_end - log.old_end > _MOST_NEW_BYTES:
        return None
    new = log_ends.read_between(log.stream, log.old_end, log.new_end)
    for size in _EXCERPT_BYTES:
        start = log_ends.start_of_last_line(log.stream, log.old_end - size)
        if start <= len(opening):
            return None
        old = log_ends.read_between(log.stream, start, log.old_end)
        if resumed := _compare_readings(log, options, opening, old, new):
            return resumed
    return None


def _opening_of(log: Log) -> bytes | None:
    """Return the log's first lines, which name its session, or None if they are too long."""
    if log.rules.ends_opening is None:
        return b""
    log.stream.seek(0)
    opening = bytearray()
    while line := log.stream.readline(_MOST_OPENING_BYTES - len(opening)):
        opening += line
        if any(map(log.rules.ends_opening, _parse(line))):
            return bytes(opening)
    return None


def _compare_readings(log: Log, options: Options, opening: bytes, old: bytes, new: bytes) -> Resumed | None:
    before = _read(opening + old, log.name, replace(options, will_read_again=lambda: True))
    if not before.records or not log.was_last(before.records[-1]):  # 1
        return None

    after = _read(opening + old + new, log.name, options)
    known = set(map(_identity, before.records))
    if after.unreadable > before.unreadable or not known.issubset(map(_identity, after.records)):  # 2
        return None

    added = [record for record in after.records if _identity(record) not in known]
    if not all(_stands_alone(record, before.records[-1], log.rules) for record in added):  # 3
        return None

    if not log.rules.is_enough(Excerpt(_parse(old), before.records, _parse(new))):  # 4
        return None

    for record in added:
        record.whole_chat = False  # The rest of the chat would otherwise seem to have been edited away.
    return Resumed(added, last=after.records[-1])


def _stands_alone(record: Record, last_known: Record, rules: LogRules) -> bool:
    if record.id is None or record.generated:
        return False
    if rules.ends_opening is None:
        return True
    lacks_call = record.role == "tool" and record.name is None
    return record.history == last_known.history and not lacks_call


def _read(lines: bytes, name: str, options: Options) -> _Reading:
    sources = Reader(options).of_stream(io.BytesIO(lines), name)
    results = [result for source in sources for result in source]
    records = [result for result in results if isinstance(result, Record)]
    return _Reading(records, unreadable=len(results) - len(records))


def _identity(record: Record) -> tuple[object, ...]:
    return record.where, record.subject, record.history, record.id, record.content, record.branch


def _parse(lines: bytes) -> list[JsonObject]:
    values = (parse_value(line, "") for line in lines.split(b"\n") if line)
    return [as_object(value.data) for value in values if isinstance(value, Value)]
