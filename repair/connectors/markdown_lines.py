"""The syntax of one line in a file of notes. There is no I/O here. A published note is:

    - DATE: TEXT <!-- GROUP KEY.CHECKSUM --> <!-- sourcekeep MARKS -->

The key says which note it is, the checksum shows whether a person edited it, and erasure finds it by the marks.
"""

import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import regex

from sourcekeep.ledger.base.times import iso
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors.text_files import content_id

OTHER = "note"  # the group of a note that has no category
# The heading of each group, in the order in which they are written.
GROUPS = {
    "decision": "### Decisions",
    "deadline": "### Deadlines",
    "owner": "### Owners",
    "task": "### Open tasks",
    OTHER: "### Other notes",
}
UNKNOWN = "0"  # stands for a key or a checksum, and matches none
_COPY = "c"  # in place of a checksum, on a copy of a note whose own line a purge has taken
BULLET = re.compile(r"^\s*(?:[-*+]|\d+[.)])(?:\s+|$)")

_MARKS_COMMENT = re.compile(r"<!--\s*sourcekeep ([0-9a-f]+\.[^>]*?)\s*-->")
_KEY_COMMENT = re.compile(rf"<!--\s*({'|'.join(GROUPS)}) ([0-9a-f]+)\.([0-9a-f]+)\s*-->")
_SEGMENT_OF_MARK = re.compile(r"([0-9a-f]+)\.")
_LAYOUT = re.compile(r"#{1,6}\s.*|[-=*_`|:\s]*|<!--.*-->")  # a heading, a rule or fence, or a comment
_DATED = re.compile(r"(\d{4}-\d\d-\d\d):(?: |$)")

# What a terminal would obey, what reorders or hides the text around it, and what no encoding can write.
_CONTROL = r"\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}\ufeff\U000e0000-\U000e007f"
_CONTROL_CHARACTER = regex.compile(f"[{_CONTROL}]")
_MARKUP = regex.compile(rf"<|(?<=--)>|&(?=#?\w+;)|[{_CONTROL}]|^\s|\s$")
_OPENS_A_BLOCK = re.compile(r"^(?:[#>`~]|[-*+_=](?![^-*_=\s])|\d(?=\d*[.)](?:\s|$)))")
_NAMED = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_BY_NAME = {name: character for character, name in _NAMED.items()}
_REFERENCE = re.compile(r"&(?:lt|gt|amp|#(\d{1,7}));")


@dataclass(frozen=True)
class Line:
    """One line of the file."""

    item: OutsideItem  # Its text has no bullet, no comments and, if it was published, no date.
    text: str  # as the file has it
    body: str = ""  # its date and its text
    key: str | None = None
    group: str = OTHER
    edited: bool = False  # whether it is no longer the note that was published
    is_copy: bool = False  # whether it says that it stands beside its note, and not in its place
    verbatim: bool = False  # whether it is a person's heading, or part of their code, table or quotation
    is_heading: bool = False  # of a subject

    @property
    def is_note(self) -> bool:
        """Whether the line says something, and is not only layout."""
        return bool(self.item.marks) or not (self.is_heading or _LAYOUT.fullmatch(self.text.strip("\n")))

    @property
    def is_prose(self) -> bool:
        """Whether the line is a note that the ledger could keep, and not part of a heading, a table or code."""
        return self.is_note and not self.verbatim

    @property
    def is_intact(self) -> bool:
        """Whether the line is ours, and as we published it."""
        return bool(self.item.marks) and not self.edited

    @property
    def segment_ids(self) -> frozenset[int]:
        """The segments that the line came from. Each of its marks begins with one, in hex."""
        matches = map(_SEGMENT_OF_MARK.match, self.item.marks)
        return frozenset(int(match[1], 16) for match in matches if match)

    def with_marks(self, marks: Sequence[str]) -> "Line":
        """Return the line with other marks in its text."""
        text = _MARKS_COMMENT.sub(_marks_comment(marks), self.text)
        return replace(self, text=text)

    def as_edited(self) -> "Line":
        """Return the line as one that a person has changed. If they joined several notes, it is none of those."""
        is_one_note = len(_MARKS_COMMENT.findall(self.text)) == 1
        return replace(self, item=replace(self.item, reworded=is_one_note), edited=True)

    def moved_to(self, group: str) -> "Line":
        """Return the line in another group. It fails its checksum, so the move is seen wherever it is written."""
        return replace(self.as_edited(), group=group)._with_checksum(_COPY if self.is_copy else UNKNOWN)

    def as_copy(self) -> "Line":
        """Return the line as one that stands beside its note, even while that is not in the file."""
        return self._with_checksum(_COPY)

    def _with_checksum(self, checksum: str) -> "Line":
        text = _KEY_COMMENT.sub(_key_comment(self.group, str(self.key), checksum), self.text, count=1)
        return replace(self, text=text)

    def with_key(self, key: str, checksum: str) -> "Line":
        """Return the line with a key and a checksum in its text, before its marks."""
        key_comment = _key_comment(OTHER, key, checksum)
        text = _MARKS_COMMENT.sub(rf"{key_comment} \g<0>", self.text, count=1)
        return replace(self, text=text)


def parse_line(text: str, subject: str | None) -> Line:
    """Parse a line that stands under a subject's heading, or under none."""
    marks = tuple(" ".join(_MARKS_COMMENT.findall(text)).split())
    without_comments = _KEY_COMMENT.sub("", _MARKS_COMMENT.sub("", text))
    body = unescape(BULLET.sub("", without_comments)).strip()
    line_id = content_id(subject, text)

    key_comment = _KEY_COMMENT.search(text)
    if key_comment is None:
        return Line(OutsideItem(line_id, body, subject, marks=marks), text, body)
    group, key, checksum = key_comment.groups()
    _, note = split_date(body)
    item = OutsideItem(line_id, note, subject, marks=marks)
    line = Line(item, text, body, key, group, is_copy=checksum == _COPY)
    return line if checksum == checksum_of(body) else line.as_edited()


def new_line(row: Row) -> Line:
    """Return the line that publishes a row."""
    body = on_one_line(row.item.text)
    if row.item.time is not None:
        day, _ = iso(row.item.time).split("T")
        body = f"{day}: {body}"
    group = row.category or OTHER
    escaped = _OPENS_A_BLOCK.sub(lambda found: _reference(found[0]), escape(body))
    key_comment = _key_comment(group, row.key, checksum_of(body))
    return Line(row.item, f"- {escaped} {key_comment} {_marks_comment(row.item.marks)}", body, row.key, group)


def has_marks(text: str) -> bool:
    """Tell whether a line has the marks of a published note."""
    return _MARKS_COMMENT.search(text) is not None


def split_date(body: str) -> tuple[date | None, str]:
    """Return the date with which a note begins, if it has one, and the rest of it."""
    if dated := _DATED.match(body):
        with suppress(ValueError):
            return date.fromisoformat(dated[1]), body[dated.end() :].strip()
    return None, body


def on_one_line(text: str) -> str:
    """Return a note's text as it is published: each run of white space is one space, and nothing is a control."""
    return _CONTROL_CHARACTER.sub("\ufffd", " ".join(text.split()))


def checksum_of(body: str) -> str:
    """Return the checksum by which an edit of a note is noticed."""
    return f"{zlib.crc32(on_one_line(body).encode()):08x}"


def escape(text: str) -> str:
    """Return a text in which nothing can pass for a comment, a tag or another line."""
    return _MARKUP.sub(lambda found: _reference(found[0]), text)


def unescape(text: str) -> str:
    """Undo `escape`. Anything else stays as a person typed it, such as the "&copy=1" of a URL."""
    return _REFERENCE.sub(_character, text)


def _reference(character: str) -> str:
    return _NAMED.get(character, f"&#{ord(character)};")


def _character(reference: re.Match[str]) -> str:
    if reference[1] and int(reference[1]) <= sys.maxunicode:
        return chr(int(reference[1]))
    return _BY_NAME.get(reference[0], reference[0])


def _key_comment(group: str, key: str, checksum: str) -> str:
    return f"<!-- {group} {key}.{checksum} -->"


def _marks_comment(marks: Sequence[str]) -> str:
    return f"<!-- sourcekeep {' '.join(marks)} -->"
