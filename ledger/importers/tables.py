"""CSV and TSV transcripts: a row for each message, or for each prompt with its reply."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO

from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, order_shown
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import json_leaves, misreads, native, speaker_fields, table_rows, table_texts
from sourcekeep.ledger.importers.fields import JsonObject, known_role, name_of, without
from sourcekeep.ledger.importers.formats import langfuse
from sourcekeep.ledger.importers.json_values import UNDECODABLE, decode, parse_embedded, to_json
from sourcekeep.ledger.importers.messages.records import Ids, read_or_skip
from sourcekeep.ledger.importers.options import InDoubt, Options
from sourcekeep.ledger.importers.table_cells import NULLS, restore_id, time_in
from sourcekeep.ledger.importers.table_headings import normalise_heading, stands_for
from sourcekeep.ledger.importers.table_rows import Header, Row
from sourcekeep.ledger.importers.table_speakers import Speaker, Speakers
from sourcekeep.results import Skipped

NO_HEADER = "no header names a column of text: pass --column text=HEADING"
WRONG_ENCODING = f"{UNDECODABLE}: mend them, or name the file's encoding with --encoding"
_TEXT_FIELDS = ("text", "prompt", "reply")
_CHOOSE_TEXTS = "pass --column text=HEADING, or --column prompt=HEADING with --column reply=HEADING"
_AS_LANGFUSE = "pass --format langfuse, and erase what an earlier release has made of this file, if anything"
_NUMBER = re.compile(r"[\d\s.,%+-]+")

_Fields = dict[str, str]  # a row's cells that hold something, by the field that their column stands for
_Original = dict[str, str]  # all of a row's cells, by heading


def decode_head(head: bytes, encoding: str) -> str:
    """Decode the head of a file, without a last line that is cut."""
    text = decoding.marked_text(head, encoding)
    if len(head) < decoding.HEAD_BYTES:
        return text
    last_line_end = max(text.rfind("\n"), text.rfind("\r"))
    return text[: last_line_end + 1]


def read(text: IO[str], *, head: str, name: str, header: Header, options: Options) -> Iterator[Record | Skipped]:
    """Yield a table's records. `head` is the start of `text`, and a doubt that its rows leave refuses the table."""
    table = _Table(name, header, options)
    if refusal := table.check_header():
        yield refusal
        return
    first_rows = {}
    for number, cells in table.rows(io.StringIO(head, newline=None)):
        if isinstance(cells, list):
            first_rows[number] = cells
    if (
        refusal := table.check_columns(first_rows)
        or table.settle_speakers(first_rows)
        or table.settle_dates(first_rows)
    ):
        yield refusal
        return

    for number, cells in table.rows(text):
        where = f"{name}:{number}"
        if isinstance(cells, str):
            yield Skipped(where, cells)
            continue
        try:
            yield from read_or_skip(where, table.read_row, where, cells)
        except AmbiguousDate as error:
            yield Skipped(where, f"the rest of the file was not read, because {error}")
            return
    table.warn_of_assumed_roles()


def filled_rows(text: IO[str], name: str, header: Header, options: Options) -> Iterator[Row]:
    """Yield the rows that hold something, for a format that reads their cells itself."""
    return _Table(name, header, options).rows(text)


def _mostly(test: Callable[[str], object], cells: list[str]) -> bool:
    return sum(bool(test(cell)) for cell in cells) * 2 > len(cells)


class _Table:
    """Turns the rows of one table into records."""

    def __init__(self, name: str, header: Header, options: Options):
        self._name = name
        self._header = header
        self._options = options
        self._ids = Ids()
        self._unnamed = native.UnnamedHistories()
        self._speakers = Speakers(options.roles)
        self._assumed_roles: Counter[str] = Counter()  # the rows that give no role, by the role that they got
        self._headings = [normalise_heading(heading) for heading in header.headings]
        self._columns = dict(header.columns)

        subject_heading = normalise_heading(options.subject_field or "")
        self._subject_field_is_column = bool(subject_heading) and subject_heading in self._headings
        if self._subject_field_is_column:
            self._columns["subject"] = self._headings.index(subject_heading)

    def rows(self, text: IO[str]) -> Iterator[Row]:
        """Yield the rows that hold something."""
        for number, cells in table_rows.read_rows(text, self._header):
            if isinstance(cells, str):
                yield number, cells
                continue
            content = "".join(cells).strip(" \t\n\x1a")
            if decoding.UNDECODED in content:
                yield number, WRONG_ENCODING
            elif content not in ("", "```") and not self._repeats_header(cells):
                yield number, cells

    def check_header(self) -> Skipped | None:
        """Refuse the table if it lacks a column that the user chose, or if its header did not decode."""
        for heading in self._options.columns.values():
            if heading and normalise_heading(heading) not in self._headings:
                return Skipped(self._name, f"it has no column '{heading}': check --column")
        if decoding.UNDECODED in "".join(self._header.headings):
            return Skipped(f"{self._name}:{self._header.line}", WRONG_ENCODING)
        return None

    def check_columns(self, first_rows: dict[int, list[str]]) -> Skipped | None:
        """Refuse the table if its first rows show that its headings were misunderstood."""
        rows = list(first_rows.values())
        doubt = self._doubt_about_data(rows) or self._doubt_about_texts(rows) or self._doubt_about_speakers(rows)
        return self._refusal(self._header.line, doubt) if doubt else None

    def settle_speakers(self, first_rows: dict[int, list[str]]) -> Skipped | None:
        """Learn from the first rows which speaker is the subject. Refuse the table if they leave a doubt."""
        rows = [(number, self._fields_of(cells), self._original_of(cells)) for number, cells in first_rows.items()]
        for _, fields, original in rows:
            with suppress(ValueError):  # The row is named when it is read.
                subject = self._subject_of(fields, original)
                self._speakers.stated(subject, fields.get("role"), fields.get("name"))
        for number, fields, original in rows:
            try:
                subject = self._subject_of(fields, original)
                if fields.get("text"):
                    self._speaker_of(subject, fields)
            except InDoubt as error:
                return self._refusal(number, error)
            except ValueError:
                continue
        self._assumed_roles.clear()
        return None

    def settle_dates(self, first_rows: dict[int, list[str]]) -> Skipped | None:
        """Take the order of day and month from the dates that show it. Refuse the table if one stays ambiguous."""
        if self._options.date_order:
            return None
        dates = {number: time_in(self._fields_of(cells)) for number, cells in first_rows.items()}
        orders = {order_shown(date) for date in dates.values() if isinstance(date, str)} - {None}
        if len(orders) == 1:
            order = orders.pop()
            self._options = replace(self._options, date_order=order)
            first = "day" if order == "dmy" else "month"
            self._options.warn(f"{self._name}: dates were read with the {first} first, as some of them must be.")
            return None
        for number, date in dates.items():
            try:
                self._options.time(date)
            except AmbiguousDate as error:
                return self._refusal(number, error)
            except ValueError:
                continue
        return None

    def read_row(self, where: str, cells: list[str]) -> Iterator[Record | Skipped]:
        """Yield a row's one or two records. Raises ValueError if it is malformed."""
        width = len(self._header.headings)
        if "".join(cells[width:]).strip():
            raise ValueError("it has more cells than the header: put quotes around text that holds the separator")
        fields = self._fields_of(cells)
        is_fragment = len(cells) < width or len(fields) < 2
        if is_fragment and fields.keys().isdisjoint(_TEXT_FIELDS):
            raise ValueError("it has no text")
        original = self._original_of(cells)
        subject = self._subject_of(fields, original)

        if "text" in self._columns:
            speaker = self._speaker_of(subject, fields)
            yield self._to_record(where, subject, speaker, fields, original, text_field="text")
            return
        # Each of the two is erased on its own, so its original must not hold the other's text.
        if "prompt" in fields:
            speaker = Speaker("user", fields.get("name"))
            without_reply = without(original, self._heading_of("reply"))
            yield self._to_record(where, subject, speaker, fields, without_reply, text_field="prompt")
        if "reply" in fields:
            speaker = Speaker("assistant", None)
            without_prompt = without(original, self._heading_of("prompt"))
            yield self._to_record(where, subject, speaker, fields, without_prompt, text_field="reply")

    def warn_of_assumed_roles(self) -> None:
        """Tell the user how many rows gave no role, and what they were taken for."""
        for role, count in self._assumed_roles.items():
            whose = "the person's" if role == "user" else "another party's"
            self._options.warn(
                f"{self._name}: no role is given in {count:,} row(s), which were taken as {whose}."
                " To change that, import with --role SPEAKER=ROLE or --column role=HEADING."
            )

    def _doubt_about_data(self, rows: list[list[str]]) -> str | None:
        """Say which column holds data in place of words. What the user chose is not doubted."""
        if not self._options.columns.keys().isdisjoint(_TEXT_FIELDS):
            return None
        is_langfuse = not self._options.format and langfuse.has_headings(self._header.headings)
        for (field, role), cells in self._texts_by_side(rows).items():
            if is_langfuse and any(decode(cell) != cell for cell in cells):
                return f"it is Langfuse's export, and its column '{self._heading_of(field)}' holds JSON: {_AS_LANGFUSE}"
            may_be_one_paste = field == "text" and len(cells) == 1 and len(rows) > 1
            may_be_data = role == "assistant" or may_be_one_paste
            is_no_words = table_texts.is_message if may_be_data else table_texts.is_data
            if _mostly(is_no_words, cells) or table_texts.are_json_strings(cells):
                return f"its column '{self._heading_of(field)}' holds JSON, not words: {_CHOOSE_TEXTS}"
        return None

    def _texts_by_side(self, rows: list[list[str]]) -> dict[tuple[str, str], list[str]]:
        """Return the texts of the person and of the assistant, by their field and role. A tool's may be anything."""
        texts = defaultdict(list)
        for fields in map(self._fields_of, rows):
            roles = {"prompt": "user", "reply": "assistant"}
            if "text" in self._columns:
                speaker = fields.get("role") or fields.get("name") or ""
                roles = {"text": self._options.roles.get(speaker.lower()) or known_role(speaker) or "user"}
            for field, role in roles.items():
                if field in fields and role in misreads.SIDES:
                    texts[field, role].append(fields[field])
        return texts

    def _doubt_about_texts(self, rows: list[list[str]]) -> str | None:
        """Say why the columns that would be read are not the table's dialogue. What the user chose is not doubted."""
        if not self._options.columns.keys().isdisjoint(_TEXT_FIELDS):
            return None
        read_fields = ["text"] if "text" in self._columns else ["prompt", "reply"]
        read_columns = [self._columns[field] for field in read_fields]
        for index, heading in enumerate(self._header.headings):
            cells = [row[index] for row in rows if index < len(row) and row[index].strip()]
            if index == read_columns[0]:
                if "text" not in self._columns and _mostly(_NUMBER.fullmatch, cells):
                    return f"its column '{heading}' holds numbers, not words: {_CHOOSE_TEXTS}"
            elif index not in read_columns and "role" not in self._columns:
                is_dialogue = stands_for("prompt", heading) or stands_for("reply", heading)
                if is_dialogue and _mostly(json_leaves.has_phrase, cells):
                    return f"the text in its column '{heading}' would reach no event: {_CHOOSE_TEXTS}"
        return None

    def _doubt_about_speakers(self, rows: list[list[str]]) -> str | None:
        """Say why the rows of a table with no column of speakers cannot all be the person's."""
        if "text" not in self._columns or {"role", "name"} & {*self._columns, *self._options.columns}:
            return None
        known = [self._heading_of(field) for field in self._columns if field not in ("prompt", "reply")]
        other_cells = []
        for cells in rows:
            original = self._original_of(cells)
            with suppress(ValueError):  # The row is named when it is read.
                other_cells.append((self._subject_of(self._fields_of(cells), original), without(original, *known)))
        path = speaker_fields.find(other_cells, by_pattern=True)
        if path is None:
            return None
        return (
            f"all its rows would be the person's, though the column '{path[0]}' seems to say who speaks:"
            " pass --column name=HEADING if it does, --subject-field if it names subjects, or else --column name="
        )

    def _to_record(
        self, where: str, subject: str, speaker: Speaker, fields: _Fields, original: _Original, *, text_field: str
    ) -> Record | Skipped:
        event: JsonObject = {"text": fields.get(text_field, ""), "role": speaker.role, "time": time_in(fields)}
        for field in ("history", "id", "corrects"):
            if field in fields:
                event[field] = restore_id(fields[field], field)
        if "also_about" in fields:
            others = parse_embedded(fields["also_about"])
            event["also_about"] = re.split("[;,|]", others) if isinstance(others, str) else others

        record = native.to_record(where, event, None, subject, self._options.date_order)
        record.original = to_json(original)
        record.format = "csv"
        record.name = name_of(speaker.name, "name")
        if record.id and text_field == "reply":
            record.id += ".reply"
        if not record.history:
            return self._ids.make_distinct(self._unnamed.assign(record))
        return self._ids.make_distinct(record)

    def _refusal(self, line: int, cause: ValueError | str) -> Skipped:
        return Skipped(f"{self._name}:{line}", f"nothing of the file was read, because {cause}")

    def _heading_of(self, field: str) -> str:
        return self._header.headings[self._columns[field]]

    def _repeats_header(self, cells: list[str]) -> bool:
        if len(self._header.columns) < 2:
            return False
        for index in self._header.columns.values():
            if index >= len(cells) or normalise_heading(cells[index][:200]) != self._headings[index]:
                return False
        return True

    def _fields_of(self, cells: list[str]) -> _Fields:
        fields = {}
        for field, index in self._columns.items():
            if index >= len(cells):
                continue
            cell = cells[index].strip()
            if cell and (field in _TEXT_FIELDS or cell not in NULLS):
                fields[field] = cell
        return fields

    def _original_of(self, cells: list[str]) -> _Original:
        return {heading: cell for heading, cell in zip(self._header.headings, cells, strict=False) if heading}

    def _subject_of(self, fields: _Fields, original: _Original) -> str:
        """Return whose row it is. --subject-field may lead into a cell that holds JSON."""
        if self._options.subject_field and not self._subject_field_is_column:
            parsed = {}
            for heading, cell in original.items():
                if normalise_heading(heading) != "subject":
                    parsed[heading] = parse_embedded(cell)
            if subject := self._options.named_in(parsed):
                return subject
        cell = restore_id(fields.get("subject", ""), "subject")
        subject = name_of(cell, "subject")
        if not subject:
            return self._options.subject_of()
        if not self._subject_field_is_column and self._headings[self._columns["subject"]] == "subject":
            self._options.require_person(subject, self._headings)
        return subject

    def _speaker_of(self, subject: str, fields: _Fields) -> Speaker:
        name = fields.get("name")
        if speaker := self._speakers.stated(subject, fields.get("role"), name):
            if speaker.role == "user":
                self._speakers.require_one(subject, name)
            return speaker
        if name:
            speaker = self._speakers.inferred(subject, name)
        elif "role" in self._columns or "name" in self._columns:
            raise ValueError("it does not say who speaks: fill in its role or speaker")
        else:
            speaker = Speaker("user", None)
        self._assumed_roles[speaker.role] += 1
        return speaker
