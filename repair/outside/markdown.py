"""Notes in Markdown or plain text. A published file has a heading for each subject, and a comment on each line.

People edit such a file. So it lists the key of every note that was published to it, and each line has its key and a
checksum. A note that is listed but absent was deleted, one that fails its checksum was edited, and both stay that way.
"""

import html
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from sourcekeep.ledger.sinks import Held
from sourcekeep.repair.outside.locations import Failure, Location, Mode
from sourcekeep.repair.outside.protocol import Row
from sourcekeep.repair.outside.text_files import TextFile, line_id, read_text

_BANNER = "<!-- Published by Sourcekeep. Keep the comments: erasure finds each note by them. -->"
_MARKS = re.compile(r"<!--\s*sourcekeep ([^>]*?)\s*-->")
_KEY = re.compile(r"\s*<!--\s*note ([0-9a-f]+)\.([0-9a-f]+)\s*-->")
_PUBLISHED = re.compile(r"^<!--\s*notes published:([0-9a-f\s]*)-->[ \t\r]*$", re.MULTILINE)
_BULLET = re.compile(r"^\s*(?:[-*+]|\d+[.)])\s+")
_NOT_A_NOTE = re.compile(r"#{1,6}\s.*|[-=*_`|:\s]*|<!--.*-->")
_FRONT_MATTER = re.compile(r"\A---\r?\n.*?\n---\r?\n", re.DOTALL)


def connect(location: Location, mode: Mode) -> AbstractContextManager["Notes"]:
    return nullcontext(Notes(location.file, mode))


@dataclass(frozen=True)
class _Line:
    item: Held
    text: str  # as the file has it
    key: str | None = None
    edited: bool = False


class Notes(TextFile):
    empty = _BANNER + "\n"

    def held(self) -> Iterator[Held]:
        if self._path.is_dir() and self._mode == "read":
            paths = sorted(path for pattern in ("*.md", "*.txt") for path in self._path.rglob(pattern))
            return (item for path in paths for item in Notes(path, "read").held())
        every_line = self._mode != "read"  # in a sink, even a heading goes with the subject that it stands under
        lines, _ = self._read()
        return (line.item for line in lines if every_line or line.item.marks or not _NOT_A_NOTE.fullmatch(line.text))

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        lines, published = self._read()
        present = {line.key for line in lines}
        deleted = published - present
        edited = {line.key for line in lines if line.edited}
        marks = {row.key: row.item.marks for row in rows}

        fresh = [_new_line(row) for row in rows if row.key not in deleted and row.key not in edited]
        theirs = [_with_marks(line, marks.get(line.key or "")) for line in lines if line.edited or not line.item.marks]
        self._save([*fresh, *theirs], marks.keys())

    def _rewrite(self, without: Collection[str], rows: Sequence[Row]) -> None:
        """A note that is removed here leaves the list too, so that it can be published again."""
        lines, published = self._read()
        removed = {line.key for line in lines if line.item.id in without}
        self._save([line for line in lines if line.item.id not in without], published - removed)

    def _read(self) -> tuple[list[_Line], set[str]]:
        """The lines, and the keys of the notes that have been published."""
        text = read_text(self._path)
        ours = _BANNER in text or _MARKS.search(text)
        if text.strip() and not ours and self._mode != "read":
            raise Failure("is a file without Sourcekeep's comments", "name a new file, or empty this one")
        published = set(" ".join(_PUBLISHED.findall(text)).split())
        body = _PUBLISHED.sub("", text) if ours else _FRONT_MATTER.sub("", text)

        lines, subject = [], None
        for line in map(str.rstrip, body.split("\n")):
            if ours and line.startswith("## "):
                subject = html.unescape(line[3:])
            elif line and line != _BANNER:
                lines.append(_parsed(line, subject))
        return lines, published

    def _save(self, lines: Iterable[_Line], published: Collection[str]) -> None:
        listed = [f"<!-- notes published: {' '.join(sorted(published))} -->"] if published else []
        sections: dict[str | None, list[str]] = defaultdict(list, {None: [_BANNER, *listed]})
        for line in lines:
            sections[line.item.subject].append(line.text)
        self._write("\n".join(_heading(subject) + "\n".join(texts) + "\n" for subject, texts in sections.items()))


def _parsed(text: str, subject: str | None) -> _Line:
    marks = tuple(" ".join(_MARKS.findall(text)).split())
    note = html.unescape(_BULLET.sub("", _KEY.sub("", _MARKS.sub("", text)))).strip()
    item = Held(line_id(subject, text), note, subject, marks=marks)
    if found := _KEY.search(text):
        return _Line(item, text, found[1], edited=found[2] != _checksum(note))
    return _Line(item, text)


def _new_line(row: Row) -> _Line:
    note = " ".join(row.item.text.split())
    comments = f"<!-- note {row.key}.{_checksum(note)} --> {_marks_comment(row.item.marks)}"
    return _Line(row.item, f"- {html.escape(note, quote=False)} {comments}")


def _with_marks(line: _Line, marks: Sequence[str] | None) -> _Line:
    """An edited note goes with whatever its original now comes from."""
    return replace(line, text=_MARKS.sub(_marks_comment(marks), line.text)) if marks else line


def _marks_comment(marks: Sequence[str]) -> str:
    return f"<!-- sourcekeep {' '.join(marks)} -->"


def _checksum(note: str) -> str:
    return f"{zlib.crc32(note.encode('utf-8', 'backslashreplace')):08x}"


def _heading(subject: str | None) -> str:
    return "" if subject is None else "## " + html.escape(subject, quote=False).replace("\n", "&#10;") + "\n\n"
