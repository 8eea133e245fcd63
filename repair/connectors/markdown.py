"""Notes in Markdown or plain text. A published file has a heading for each subject, and a comment on each line.

People edit such a file. So it lists the key of every note that was published to it, and each line has its key and a
checksum. A note that is listed but absent was deleted, one that fails its checksum was edited, and both stay that way.
A file that release 0.1.0 published has no keys. It is given them before the next publication.
"""

import html
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from sourcekeep.ledger.core.sinks import Held
from sourcekeep.repair.connectors.locations import Failure, Location, Mode
from sourcekeep.repair.connectors.protocol import Row
from sourcekeep.repair.connectors.text_files import TextFile, line_id, read_text

_BANNER = "<!-- Published by Sourcekeep. Keep the comments: erasure finds each note by them. -->"
_MARKS = re.compile(r"<!--\s*sourcekeep ([^>]*?)\s*-->")
_SEGMENT = re.compile(r"([0-9a-f]+)\.")
_KEY = re.compile(r"\s*<!--\s*note ([0-9a-f]+)\.([0-9a-f]+)\s*-->")
_PUBLISHED = re.compile(r"^<!--\s*notes published:([0-9a-f\s]*)-->[ \t\r]*$", re.MULTILINE)
_EMPTY_SECTION = re.compile(r"^## .*\s*(?=^## |\Z)", re.MULTILINE)  # which only a person leaves behind
_GO_AHEAD = "<!-- publish the missing notes -->"
_UNKNOWN = "0"  # stands for a key or a checksum, and matches none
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


@dataclass(frozen=True)
class Note:
    """A note as the store has it."""

    key: str
    text: str
    homes: frozenset[int]  # the segments that it came from


@dataclass(frozen=True)
class Recollection:
    """What the ledger can tell of a publication that left no keys in the file."""

    known: Sequence[Note]  # a line that reads like one of these was not edited
    certain: Sequence[Note]  # these were published, and no purge has taken them
    possible: Sequence[Note]  # these may be missing for another reason than that a person deleted them
    complete: bool  # whether all that was published is among the known, so that any other line was edited


class Notes(TextFile):
    empty = _BANNER + "\n"

    def held(self) -> Iterator[Held]:
        if self._path.is_dir() and self._mode == "read":
            paths = sorted(path for pattern in ("*.md", "*.txt") for path in self._path.rglob(pattern))
            return (item for path in paths for item in Notes(path, "read").held())
        every_line = self._mode != "read"  # in a sink, even a heading goes with the subject that it stands under
        lines, _ = self._read()
        return (line.item for line in lines if every_line or line.item.marks or not _NOT_A_NOTE.fullmatch(line.text))

    def lacks_keys(self) -> bool:
        """Whether release 0.1.0 made the last publication. A file that was lost or emptied is simply refilled."""
        lines, published = self._read()
        if published or any(line.key for line in lines):
            return False
        return any(line.item.marks for line in lines) or bool(_EMPTY_SECTION.search(read_text(self._path)))

    def add_keys(self, past: Recollection) -> None:
        """Give the file its keys and its list. Refuse if a person's changes cannot be told from our own."""
        lines, _ = self._read()
        known = {(home, _one_line(note.text)): note.key for note in past.known for home in note.homes}
        keys = {line: _known_key(line, known) for line in lines if line.item.marks}
        present = {key for key in keys.values() if key}

        doubts = sum(note.key not in present for note in past.possible)
        if not past.complete:
            doubts += sum(key is None for key in keys.values())
        if doubts and not any(line.text.strip() == _GO_AHEAD for line in lines):
            raise Failure(
                f"was published by release 0.1.0, and differs from the store in {doubts:,} of its notes. The store has"
                " changed too much since then to tell whether a person edited or deleted them",
                f"add the line {_GO_AHEAD} to the file, publish again, and then delete the notes that you do not want",
            )

        missing = defaultdict(list)
        for note in past.certain:
            if note.key not in present:
                missing[note.homes].append(note.key)

        def keyed(line: _Line) -> _Line:
            if not line.item.marks:
                return line
            if key := keys[line]:
                return _with_key(line, key, _checksum(line.item.text))
            originals = missing[_homes(line)]
            return _with_key(line, originals[0] if len(originals) == 1 else _UNKNOWN, _UNKNOWN)

        kept = [keyed(line) for line in lines if line.text.strip() != _GO_AHEAD]
        self._save(kept, present | {note.key for note in past.certain})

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
    note = _one_line(row.item.text)
    comments = f"{_key_comment(row.key, _checksum(note))} {_marks_comment(row.item.marks)}"
    return _Line(row.item, f"- {html.escape(note, quote=False)} {comments}")


def _with_marks(line: _Line, marks: Sequence[str] | None) -> _Line:
    """An edited note goes with whatever its original now comes from."""
    return replace(line, text=_MARKS.sub(_marks_comment(marks), line.text)) if marks else line


def _with_key(line: _Line, key: str, checksum: str) -> _Line:
    return replace(line, text=_MARKS.sub(rf"{_key_comment(key, checksum)} \g<0>", line.text, count=1))


def _known_key(line: _Line, known: Mapping[tuple[int, str], str]) -> str | None:
    """Return the key of the note that has this line's text and one of its segments."""
    places = ((home, line.item.text) for home in _homes(line))
    return next((known[place] for place in places if place in known), None)


def _homes(line: _Line) -> frozenset[int]:
    """Return the segments that a line's marks name. Each mark begins with one."""
    matches = map(_SEGMENT.match, line.item.marks)
    return frozenset(int(match[1], 16) for match in matches if match)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _key_comment(key: str, checksum: str) -> str:
    return f"<!-- note {key}.{checksum} -->"


def _marks_comment(marks: Sequence[str]) -> str:
    return f"<!-- sourcekeep {' '.join(marks)} -->"


def _checksum(note: str) -> str:
    return f"{zlib.crc32(note.encode('utf-8', 'backslashreplace')):08x}"


def _heading(subject: str | None) -> str:
    return "" if subject is None else "## " + html.escape(subject, quote=False).replace("\n", "&#10;") + "\n\n"
