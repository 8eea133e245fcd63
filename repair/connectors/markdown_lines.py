"""The syntax of a file of notes. There is no I/O here.

A published file has a banner, a list of the keys of all published notes, and a heading for each subject. A note is:

    - TEXT <!-- note KEY.CHECKSUM --> <!-- sourcekeep MARKS -->

The key says which note it is, the checksum shows whether a person edited it, and erasure finds it by the marks.
"""

import html
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors.text_files import content_id

BANNER = "<!-- Published by Sourcekeep. Keep the comments: erasure finds each note by them. -->"

_HEADING = "## "
_MARKS_COMMENT = re.compile(r"<!--\s*sourcekeep ([^>]*?)\s*-->")
_KEY_COMMENT = re.compile(r"\s*<!--\s*note ([0-9a-f]+)\.([0-9a-f]+)\s*-->")
_PUBLISHED_COMMENT = re.compile(r"^<!--\s*notes published:([0-9a-f\s]*)-->[ \t\r]*$", re.MULTILINE)
_SEGMENT_OF_MARK = re.compile(r"([0-9a-f]+)\.")
_BULLET = re.compile(r"^\s*(?:[-*+]|\d+[.)])\s+")
_LAYOUT = re.compile(r"#{1,6}\s.*|[-=*_`|:\s]*|<!--.*-->")  # a heading, a rule or fence, or a comment
_FRONT_MATTER = re.compile(r"\A---\r?\n.*?\n---\r?\n", re.DOTALL)
_EMPTY_SECTION = re.compile(r"^## .*\s*(?=^## |\Z)", re.MULTILINE)


@dataclass(frozen=True)
class Line:
    """One line of the file, other than the banner, the list of keys and the subjects' headings."""

    item: OutsideItem
    text: str  # as the file has it, with its bullet and comments
    key: str | None = None
    edited: bool = False  # whether the note no longer has the checksum that it was published with

    @property
    def is_note(self) -> bool:
        """Whether the line says something, and is not only layout."""
        return bool(self.item.marks) or not _LAYOUT.fullmatch(self.text)

    @property
    def segment_ids(self) -> frozenset[int]:
        """The segments that the line came from. Each of its marks begins with one, in hex."""
        matches = map(_SEGMENT_OF_MARK.match, self.item.marks)
        return frozenset(int(match[1], 16) for match in matches if match)

    def with_marks(self, marks: Sequence[str]) -> "Line":
        """Return the line with other marks in its text."""
        text = _MARKS_COMMENT.sub(_marks_comment(marks), self.text)
        return replace(self, text=text)

    def with_key(self, key: str, checksum: str) -> "Line":
        """Return the line with a key and a checksum in its text, before its marks."""
        key_comment = _key_comment(key, checksum)
        text = _MARKS_COMMENT.sub(rf"{key_comment} \g<0>", self.text, count=1)
        return replace(self, text=text)


class Document(NamedTuple):
    """A parsed file of notes."""

    lines: list[Line]
    published_keys: set[str]  # of all the notes that were published to it, whether or not they are still there


def is_ours(text: str) -> bool:
    """Tell whether Sourcekeep has published to the file that has this text."""
    return BANNER in text or _MARKS_COMMENT.search(text) is not None


def has_empty_section(text: str) -> bool:
    """Tell whether some heading has nothing under it. We never write that, so a person deleted its notes."""
    return _EMPTY_SECTION.search(text) is not None


def parse(text: str) -> Document:
    """Parse a file of notes. Only in a file of ours does a heading name a subject."""
    ours = is_ours(text)
    published_keys = set(" ".join(_PUBLISHED_COMMENT.findall(text)).split())
    preamble = _PUBLISHED_COMMENT if ours else _FRONT_MATTER
    body = preamble.sub("", text)

    lines = []
    subject = None
    for raw_line in body.split("\n"):
        line = raw_line.rstrip()
        if ours and line.startswith(_HEADING):
            subject = html.unescape(line.removeprefix(_HEADING))
        elif line and line != BANNER:
            lines.append(_parse_line(line, subject))
    return Document(lines, published_keys)


def render(lines: Iterable[Line], published_keys: Collection[str]) -> str:
    """Return the text of a published file, with the lines grouped under their subjects."""
    preamble = [BANNER]
    if published_keys:
        key_list = " ".join(sorted(published_keys))
        preamble.append(f"<!-- notes published: {key_list} -->")

    sections: dict[str | None, list[str]] = {None: preamble}
    for line in lines:
        subject = line.item.subject
        if subject is not None and subject not in sections:
            sections[subject] = [_heading(subject), ""]
        sections[subject].append(line.text)
    return "\n\n".join("\n".join(section) for section in sections.values()) + "\n"


def new_line(row: Row) -> Line:
    """Return the line that publishes a row."""
    note = on_one_line(row.item.text)
    escaped = html.escape(note, quote=False)
    key_comment = _key_comment(row.key, checksum_of(note))
    marks_comment = _marks_comment(row.item.marks)
    return Line(row.item, f"- {escaped} {key_comment} {marks_comment}")


def on_one_line(text: str) -> str:
    """Return a note's text as it is published: with each run of white space as one space."""
    return " ".join(text.split())


def checksum_of(note: str) -> str:
    """Return the checksum by which an edit of this note is noticed."""
    data = note.encode("utf-8", "backslashreplace")
    return f"{zlib.crc32(data):08x}"


def _parse_line(text: str, subject: str | None) -> Line:
    marks = tuple(" ".join(_MARKS_COMMENT.findall(text)).split())
    note = _MARKS_COMMENT.sub("", text)
    note = _KEY_COMMENT.sub("", note)
    note = _BULLET.sub("", note)
    note = html.unescape(note).strip()
    item = OutsideItem(content_id(subject, text), note, subject, marks=marks)

    key_comment = _KEY_COMMENT.search(text)
    if key_comment is None:
        return Line(item, text)
    key, checksum = key_comment.groups()
    return Line(item, text, key, edited=checksum != checksum_of(note))


def _key_comment(key: str, checksum: str) -> str:
    return f"<!-- note {key}.{checksum} -->"


def _marks_comment(marks: Sequence[str]) -> str:
    return f"<!-- sourcekeep {' '.join(marks)} -->"


def _heading(subject: str) -> str:
    escaped = html.escape(subject, quote=False)
    return _HEADING + escaped.replace("\n", "&#10;")
