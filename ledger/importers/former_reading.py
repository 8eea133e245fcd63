"""Work out what the release of storage format 1 made of a file, while today's importer reads it.

That release had few importers, and its general ones gave a file's histories other names, and at times other subjects.
What it would have recorded travels in the `former` of today's records, never later than the records of the same
messages. None of it is stored: ledger/ingest/former_histories.py only looks up its names.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import orjson

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.histories.event_records import UNSTATED_SUBJECT, Record
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.importers.fields import Json, with_lower_keys
from sourcekeep.ledger.importers.format_types import ReadValues
from sourcekeep.ledger.importers.formats import langchain, native_events, openai_chat, sharegpt
from sourcekeep.ledger.importers.json_reading import Results, Sampled, Values, decode_again
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import former_turns
from sourcekeep.ledger.importers.messages.message_lists import Dialect
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_OPENAI = Dialect("openai", openai_chat.is_message, former_turns.of_openai)
_GENERAL_IMPORTERS: dict[str, ReadValues] = {
    "openai": _OPENAI.read,
    "anthropic": _OPENAI.read,
    "langchain": Dialect("langchain", langchain.is_message, former_turns.of_langchain).read,
    "sharegpt": Dialect("sharegpt", sharegpt.is_message, former_turns.of_sharegpt).read,
    "native": native.read,
}
_OWN_IMPORTERS = ("chatgpt", "claude-ai", "claude-code", "codex", "letta", "locomo", "longmemeval", "otel")
_UNDECODED = re.compile("[\udc80-\udcff]+")
_VALUES_TRIED = 200
_MOST_HELD_BACK = 5000  # values. A chat is named by its thousandth event.


class FormerReading:
    """What that release made of one JSON file. `format` is the one that reads it today, or None under --map."""

    def __init__(self, format: str | None, options: Options):
        self._format = format
        self._options = options
        self._unsent: list[Record] = []

    def read_ahead(self, file: Sampled) -> Sampled:
        """Return the same file. Each of its values is now read in the former way before it is handed on."""
        is_read_as_then = self._format == "native" and not self._options.ignores_subjects
        if not self._options.with_former_reading or is_read_as_then or self._format in _OWN_IMPORTERS:
            return file
        formats = [self._options.format or "", *(_former_format(value.data) for value in file.sample[:_VALUES_TRIED])]
        for format in formats:
            if format in _GENERAL_IMPORTERS:
                return Sampled(file.sample, self._once_read(_GENERAL_IMPORTERS[format], file.values))
        return file

    def attach_to(self, results: Results) -> Results:
        """Return today's records, each with what the former reading has found since the one before."""
        if not self._options.with_former_reading:
            return results
        return map(self._attach, results)

    def _attach(self, result: Record | Skipped) -> Record | Skipped:
        if isinstance(result, Skipped):
            return result
        if result.occasion:  # A call whose session was not recognised went to a history named for its trace.
            self._unsent.append(replace(result, history=result.occasion.trace))
        if self._unsent:
            result.former = self._unsent
            self._unsent = []
        return result

    def _once_read(self, read: ReadValues, values: Values) -> Values:
        """Yield the values, each only when `read` has given all the records that it has for it."""
        held: deque[Value | Skipped] = deque()
        answered = 0  # how many of the held values had been taken when the last record came

        def taken() -> Iterator[Value]:
            for value in values:
                held.append(value)
                yield from (inner for inner in decode_again(value) if isinstance(inner, Value))

        try:
            with suppress(AmbiguousDate):  # The release stopped there too.
                for result in read(taken(), self._former_options()):
                    if len(held) > answered:
                        for _ in range(max(answered, len(held) - _MOST_HELD_BACK)):
                            yield held.popleft()
                        answered = 0
                    if isinstance(result, Record):
                        self._unsent.append(result)
                        answered = len(held)
        except Exception:  # What was read before a file's damage is still imported.
            yield from held
            raise
        yield from held
        yield from values

    def _former_options(self) -> Options:
        """Return the options as that release took them. It never doubted a field called 'subject'."""
        subject = self._options.subject
        is_unsaid = subject is None and self._options.subject_field is None
        if is_unsaid or self._format == "slack":  # Its speakers are the subjects now, whatever the options say.
            subject = UNSTATED_SUBJECT
        return replace(self._options, subject=subject, columns={"subject": "subject"}, warn=lambda _: None)


def _former_format(data: Json) -> str:
    """Return which of its general formats that release took a value for, or an empty text."""
    has_only_text = isinstance(data, dict) and "text" in data and "content" not in data
    if not has_only_text and langchain.recognises(data):
        return "langchain"
    if not has_only_text and openai_chat.recognises(data):
        return "openai"
    if native_events.recognises(data):
        first = data[0] if isinstance(data, list) else data
        has_other_speaker = sharegpt.role_of_speaker(first) and "role" not in map(str.lower, first)
        return "sharegpt" if has_other_speaker else "native"
    return "sharegpt" if sharegpt.recognises(data) else ""


def attach_to_rows(results: Results, encoding: str, options: Options) -> Results:
    """Yield a table's records, each with what that release may have made of it.

    It took a column called 'subject' for the person, and any speaker whom it did not know for the user. Unless it was
    told otherwise, it took what was not UTF-8 for Windows-1252.
    """
    unnamed: dict[bool, native.UnnamedHistories] = defaultdict(native.UnnamedHistories)
    for result in results:
        if isinstance(result, Record):
            by_name = {}
            for knew_speaker in (True, False):  # That depended on --role.
                former = _former_row(result, encoding, options)
                if former.name and not knew_speaker:
                    former.role = "user"
                if former.generated:
                    unnamed[knew_speaker].assign(former)
                by_name[former.subject, former.history] = former
            by_name.pop((result.subject, result.history), None)
            result.former = list(by_name.values())
        yield result


def _former_row(record: Record, encoding: str, options: Options) -> Record:
    former = replace(record)
    if options.ignores_subjects and not options.subject_field:
        cells = with_lower_keys(orjson.loads(record.original))
        former.subject = cells.get("subject", "").strip() or record.subject
    if not options.encoding and not encoding.startswith("utf"):
        former.text = _garbled(record.text, encoding)
        former.history = _garbled(record.history, encoding)
        former.name = record.name and _garbled(record.name, encoding)
        if former.subject != options.subject:
            former.subject = _garbled(former.subject, encoding)
    return former


def _garbled(text: str, encoding: str) -> str:
    """Return a text as it looks if its bytes are read as UTF-8 where they can be, and otherwise as Windows-1252."""
    partly_read = text.encode(encoding, "replace").decode("utf-8", "surrogateescape")
    return _UNDECODED.sub(_as_windows_1252, partly_read).strip()


def _as_windows_1252(undecoded: re.Match[str]) -> str:
    return undecoded[0].encode("utf-8", "surrogateescape").decode("cp1252", "replace")
