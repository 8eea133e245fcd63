"""CSV and TSV transcripts: a row for each message, or for each prompt with its reply."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO

from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, order_shown
from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import native, table_rows
from sourcekeep.ledger.importers.fields import name_of, without
from sourcekeep.ledger.importers.json_values import UNDECODABLE, embedded, to_json
from sourcekeep.ledger.importers.options import InDoubt, Options
from sourcekeep.ledger.importers.records import Ids, attempt
from sourcekeep.ledger.importers.table_rows import Header, plain
from sourcekeep.ledger.importers.table_speakers import Speaker, Speakers

NO_HEADER = "no header names a column of text: pass --column text=HEADING"
WRONG_ENCODING = f"{UNDECODABLE}: mend them, or name the file's encoding with --encoding"
_EMPTY = ("null", "NULL", "NaN", "nan", "NaT", "N/A", "n/a", "#N/A", "\\N", "None", "-")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_SERIAL_DAY = re.compile(r"[2-7]\d{4}(?:[.,]\d+)?")  # a spreadsheet's days since 1899-12-30
_DAYS_TO_1970 = 25569


def whole_lines(head: bytes, encoding: str) -> str:
    """Decode the head of a file, without a last line that is cut."""
    text = decoding.marked_text(head, encoding)
    return text if len(head) < decoding.HEAD_BYTES else text[: max(text.rfind("\n"), text.rfind("\r")) + 1]


def header_of(head: str, options: Options) -> Header | None:
    return table_rows.find_header(_stream(head[: 1 << 16]).readlines(), options.columns)


def read(text: IO[str], head: str, name: str, header: Header, options: Options) -> Iterator[Record | Skip]:
    headings = list(map(plain, header.headings))
    if absent := [each for each in options.columns.values() if each and plain(each) not in headings]:
        yield Skip(name, f"it has no column '{absent[0]}': check --column")
        return
    if decoding.UNDECODED in "".join(header.headings):
        yield Skip(f"{name}:{header.line}", WRONG_ENCODING)
        return
    table = _Table(name, header, options)
    first_rows = {number: cells for number, cells in table.rows(_stream(head)) if isinstance(cells, list)}
    if skip := table.settle_people(first_rows) or table.settle_dates(first_rows):
        yield skip
        return
    for number, cells in table.rows(text):
        where = f"{name}:{number}"
        if isinstance(cells, str):
            yield Skip(where, cells)
            continue
        try:
            yield from attempt(where, table.row, where, cells)
        except AmbiguousDate as error:
            yield Skip(where, f"the rest of the file was not read, because {error}")
            return
    for role, count in table.assumed.items():
        whose = "the person's" if role == "user" else "another party's"
        options.warn(
            f"{name}: no role is given in {count:,} row(s), which were taken as {whose}."
            " To change that, import with --role SPEAKER=ROLE or --column role=HEADING."
        )


def _stream(text: str) -> IO[str]:
    return io.StringIO(text, newline=None)


class _Table:
    def __init__(self, name: str, header: Header, options: Options):
        self._name, self._header, self._options = name, header, options
        self._ids, self._unnamed = Ids(), native.Unnamed()
        self._speakers = Speakers(options.roles)
        self._headings = list(map(plain, header.headings))
        self.assumed: Counter[str] = Counter()  # the rows that give no role, by the role that they got
        chosen = plain(options.subject_field or "")
        self._subject_at = next(
            (at for at, each in enumerate(header.headings) if chosen and plain(each) == chosen), None
        )

    def rows(self, text: IO[str]) -> Iterator[tuple[int, list[str] | str]]:
        """Each row that holds something, with its line's number: its cells, or why it cannot be read."""
        for number, cells in table_rows.rows(text, self._header):
            content = "".join(cells)
            if isinstance(cells, str):
                yield number, cells
            elif decoding.UNDECODED in content:
                yield number, WRONG_ENCODING
            elif content.strip(" \t\n\x1a") not in ("", "```") and not self._repeats_header(cells):
                yield number, cells

    def settle_people(self, first_rows: dict[int, list[str]]) -> Skip | None:
        """Learn from the first rows which speaker is the subject. If they leave a doubt, record nothing."""
        rows = [(number, self._fields(cells), self._original(cells)) for number, cells in first_rows.items()]
        for _, fields, original in rows:
            with suppress(ValueError):  # the row is named when it is read
                self._speakers.stated(self._subject(fields, original), fields.get("role"), fields.get("name"))
        for number, fields, original in rows:
            try:
                subject = self._subject(fields, original)
                if fields.get("text"):
                    self._speaker(subject, fields)
            except InDoubt as error:
                return Skip(f"{self._name}:{number}", f"nothing of the file was read, because {error}")
            except ValueError:
                continue
        self.assumed.clear()
        return None

    def settle_dates(self, first_rows: dict[int, list[str]]) -> Skip | None:
        """Take the order of day and month from the dates that show it, or record nothing."""
        if self._options.date_order:
            return None
        dates = [(number, self._when(self._fields(cells))) for number, cells in first_rows.items()]
        shown = {order for _, date in dates if isinstance(date, str) and (order := order_shown(date))}
        if len(shown) == 1:
            self._options = replace(self._options, date_order=(order := shown.pop()))
            first = "day" if order == "dmy" else "month"
            self._options.warn(f"{self._name}: dates were read with the {first} first, as some of them must be.")
            return None
        for number, date in dates:
            try:
                self._options.time(date)
            except AmbiguousDate as error:
                return Skip(f"{self._name}:{number}", f"nothing of the file was read, because {error}")
            except ValueError:
                continue
        return None

    def _repeats_header(self, cells: list[str]) -> bool:
        named = self._header.columns.values()
        return len(named) > 1 and all(
            at < len(cells) and plain(cells[at][:200]) == plain(self._header.headings[at]) for at in named
        )

    def row(self, where: str, cells: list[str]) -> Iterator[Record | Skip]:
        headings, columns = self._header.headings, self._header.columns
        if "".join(cells[len(headings) :]).strip():
            raise ValueError("it has more cells than the header: put quotes around text that holds the separator")
        fields, original = self._fields(cells), self._original(cells)
        texts = [fields.get(key) for key in ("text", "prompt", "reply")]
        if not any(texts) and (len(cells) < len(headings) or len(fields) < 2):
            raise ValueError("it has no text")
        subject = self._subject(fields, original)
        if "text" in columns:
            sides = [("", fields.get("text"), self._speaker(subject, fields), original)]
        else:
            prompt, reply = headings[columns["prompt"]], headings[columns["reply"]]
            sides = [
                ("", fields.get("prompt"), Speaker("user", fields.get("name")), without(original, reply)),
                (".reply", fields.get("reply"), Speaker("assistant", None), without(original, prompt)),
            ]
        for suffix, text, (role, name), own in sides:
            if text or "text" in columns:
                record = self._record(where, subject, fields, text or "", role, own)
                record.name, record.id = name_of(name, "name"), record.id and record.id + suffix
                yield self._ids.distinct(record if record.history else self._unnamed.place(record))

    def _record(
        self, where: str, subject: str, fields: dict[str, str], text: str, role: str, original: dict[str, str]
    ) -> Record:
        names = {key: _name(fields[key], key) for key in ("history", "id", "corrects") if key in fields}
        others = embedded(fields.get("also_about", ""))
        also_about = re.split("[;,|]", others) if isinstance(others, str) else others
        event = names | {"text": text, "role": role, "time": self._when(fields), "also_about": also_about}
        record = native.to_record(where, event, None, subject, self._options.date_order)
        record.original, record.format = to_json(original), "csv"
        return record

    def _original(self, cells: list[str]) -> dict[str, str]:
        return {heading: cell for heading, cell in zip(self._header.headings, cells, strict=False) if heading}

    def _subject(self, fields: dict[str, str], original: dict[str, str]) -> str:
        """Return whose row it is. --subject-field may lead into a cell that holds JSON."""
        if self._options.subject_field and self._subject_at is None:
            cells = {heading: embedded(cell) for heading, cell in original.items() if plain(heading) != "subject"}
            if subject := self._options.named_in(cells):
                return subject
        subject = name_of(_name(fields.get("subject", ""), "subject"), "subject")
        if not subject:
            return self._options.subject_of()
        if self._subject_at is None and self._headings[self._header.columns["subject"]] == "subject":
            self._options.require_person(subject, self._headings)
        return subject

    def _fields(self, cells: list[str]) -> dict[str, str]:
        columns = self._header.columns | ({} if self._subject_at is None else {"subject": self._subject_at})
        found = {field: cells[at].strip() for field, at in columns.items() if at < len(cells)}
        return {k: v for k, v in found.items() if v and (k in ("text", "prompt", "reply") or v not in _EMPTY)}

    def _speaker(self, subject: str, fields: dict[str, str]) -> Speaker:
        name = fields.get("name")
        if speaker := self._speakers.stated(subject, fields.get("role"), name):
            if speaker.role == "user":
                self._speakers.require_one(subject, name)
            return speaker
        if name:
            speaker = self._speakers.inferred(subject, name)
        elif self._header.columns.keys() & {"role", "name"}:
            raise ValueError("it does not say who speaks: fill in its role or speaker")
        else:
            speaker = Speaker("user", None)
        self.assumed[speaker.role] += 1
        return speaker

    def _when(self, fields: dict[str, str]) -> str | float | None:
        date, time = fields.get("date", ""), fields.get("time", "")
        text = f"{date} {time}".strip() if not time or re.match(r"\d\d?:", time) else time
        if _SERIAL_DAY.fullmatch(text):
            return round((float(text.replace(",", ".")) - _DAYS_TO_1970) * 86400)
        return text or None


def _name(cell: str, field: str) -> str:
    """Undo what a spreadsheet does to an id that looks like a number."""
    if _ROUNDED.fullmatch(cell):
        raise ValueError(f"a spreadsheet has rounded '{field}': format that column as text, and export it again")
    found = _WHOLE_NUMBER.fullmatch(cell) or re.fullmatch(r'="(.*)"', cell)
    return found[1] if found else cell
