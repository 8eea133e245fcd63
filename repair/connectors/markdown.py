"""Read and write notes in Markdown or plain text. markdown_lines.py has the syntax.

People edit a published file. So it lists the key of every note that was published to it, and each line has its key and
a checksum. A note that is listed but absent was deleted, one that fails its checksum was edited, and both stay that
way. A file that release 0.1.0 published has no keys. It is given them before the next publication.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sourcekeep.plugins import OutsideItem, PlaceError, Row
from sourcekeep.repair.connectors import markdown_lines
from sourcekeep.repair.connectors.markdown_lines import Document, Line
from sourcekeep.repair.connectors.text_files import TextFile

_GO_AHEAD = "<!-- publish the missing notes -->"  # the line by which a person overrules our doubts about an old file
_UNKNOWN = "0"  # stands for a key or a checksum, and matches none


@dataclass(frozen=True)
class Note:
    """A note as the store has it."""

    key: str
    text: str
    homes: frozenset[int]  # the ids of the segments that it came from


@dataclass(frozen=True)
class Recollection:
    """What the ledger can tell of a publication that left no keys in the file."""

    known: Sequence[Note]  # a line that reads like one of these was not edited
    certain: Sequence[Note]  # these were published, and no purge has taken them
    possible: Sequence[Note]  # these may be missing for another reason than that a person deleted them
    complete: bool  # whether all that was published is among the known, so that any other line was edited


class Notes(TextFile):
    """An open file of notes, in which each line is an item."""

    initial_text = markdown_lines.BANNER + "\n"

    def held(self) -> Iterator[OutsideItem]:
        """Yield the notes of an adopted file or folder, or every line of a sink.

        In a sink even a line of layout is an item, so that it goes with the subject that it stands under.
        """
        if self._mode != "read":
            return (line.item for line in self._read().lines)
        if self._path.is_dir():
            return self._notes_in_folder()
        return (line.item for line in self._read().lines if line.is_note)

    def remove(self, ids: Collection[str]) -> None:
        """Remove these lines. Their keys leave the list too, so that the notes can be published again."""
        lines, published_keys = self._read()
        kept_lines = [line for line in lines if line.item.id not in ids]
        removed_keys = {line.key for line in lines if line.item.id in ids}
        self._save(kept_lines, published_keys - removed_keys)

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Publish these rows, except those whose notes a person has deleted or edited. What people wrote stays."""
        lines, published_keys = self._read()
        present_keys = {line.key for line in lines}
        deleted_keys = published_keys - present_keys
        edited_keys = {line.key for line in lines if line.edited}
        overruled_keys = deleted_keys | edited_keys
        new_lines = [markdown_lines.new_line(row) for row in rows if row.key not in overruled_keys]

        marks_by_key = {row.key: row.item.marks for row in rows}
        for line in lines:
            if line.item.marks and not line.edited:
                continue  # it is ours, and the rows replace it
            # An edited note is erased with whatever its original now comes from.
            current_marks = marks_by_key.get(line.key or "")
            if current_marks:
                line = line.with_marks(current_marks)
            new_lines.append(line)
        self._save(new_lines, marks_by_key.keys())

    def lacks_keys(self) -> bool:
        """Tell whether release 0.1.0 made the last publication. A file that was lost or emptied is simply refilled."""
        lines, published_keys = self._read()
        if published_keys or any(line.key for line in lines):
            return False
        if any(line.item.marks for line in lines):
            return True
        return markdown_lines.has_empty_section(self._read_text())

    def add_keys(self, past: Recollection) -> None:
        """Give a file that `lacks_keys` its keys and its list of them.

        Raise PlaceError if a person's changes cannot be told from our own, unless the file says to go ahead.
        """
        all_lines = self._read().lines
        lines = [line for line in all_lines if line.text.strip() != _GO_AHEAD]
        may_go_ahead = len(lines) < len(all_lines)

        key_of_line = _match_lines(lines, past.known)
        present_keys = {key for key in key_of_line.values() if key}
        doubts = sum(note.key not in present_keys for note in past.possible)
        if not past.complete:
            doubts += sum(key is None for key in key_of_line.values())
        if doubts and not may_go_ahead:
            raise PlaceError(
                f"was published by release 0.1.0, and differs from the store in {doubts:,} of its notes. The store has"
                " changed too much since then to tell whether a person edited or deleted them",
                f"add the line {_GO_AHEAD} to the file, publish again, and then delete the notes that you do not want",
            )

        missing_notes = [note for note in past.certain if note.key not in present_keys]
        missing_keys = {note.key for note in missing_notes}
        self._save(_with_keys(lines, key_of_line, missing_notes), present_keys | missing_keys)

    def _notes_in_folder(self) -> Iterator[OutsideItem]:
        for path in self._files_in_folder():
            yield from Notes(path, "read").held()

    def _files_in_folder(self) -> list[Path]:
        return sorted([*self._path.rglob("*.md"), *self._path.rglob("*.txt")])

    def _read(self) -> Document:
        """Parse the file. A sink must be empty or ours, so that we never overwrite someone's own notes."""
        text = self._read_text()
        if self._mode != "read" and text.strip() and not markdown_lines.is_ours(text):
            raise PlaceError("is a file without Sourcekeep's comments", "name a new file, or empty this one")
        return markdown_lines.parse(text)

    def _save(self, lines: Iterable[Line], published_keys: Collection[str]) -> None:
        self._write(markdown_lines.render(lines, published_keys))


class OwnNotes(Notes):
    """An adopted file or folder of notes that is being purged. Whole lines go, and all else stays as it is."""

    def remove(self, ids: Collection[str]) -> None:
        """Remove these lines, from whichever files have them."""
        if self._path.is_dir():
            for path in self._files_in_folder():
                OwnNotes(path, "read").remove(ids)
            return

        condemned = {line.text for line in self._read().lines if line.item.id in ids}
        if condemned:
            lines = self._read_text().split("\n")
            self._write("\n".join(line for line in lines if line.rstrip() not in condemned))


def _match_lines(lines: Iterable[Line], notes: Iterable[Note]) -> dict[Line, str | None]:
    """Map each published line to the key of the note that has its text and one of its segments, or else to None."""
    keys: dict[tuple[int, str], str] = {}  # by segment and text
    for note in notes:
        text = markdown_lines.on_one_line(note.text)
        for segment_id in note.homes:
            keys[segment_id, text] = note.key

    key_of_line: dict[Line, str | None] = {}
    for line in lines:
        if not line.item.marks:
            continue
        key_of_line[line] = None
        for segment_id in line.segment_ids:
            if (segment_id, line.item.text) in keys:
                key_of_line[line] = keys[segment_id, line.item.text]
                break
    return key_of_line


def _with_keys(lines: Iterable[Line], key_of_line: dict[Line, str | None], missing: Iterable[Note]) -> Iterator[Line]:
    """Yield the lines, with a key and a checksum on each that was published.

    A published line that matches no note was edited, so it gets a checksum that fails. If exactly one of the `missing`
    notes came from the same segments, that is its original, and the line takes its key.
    """
    missing_keys_by_segments = defaultdict(list)
    for note in missing:
        missing_keys_by_segments[note.homes].append(note.key)

    for line in lines:
        if line not in key_of_line:
            yield line
            continue
        key = key_of_line[line]
        candidates = missing_keys_by_segments[line.segment_ids]
        if key:
            yield line.with_key(key, checksum=markdown_lines.checksum_of(line.item.text))
        elif len(candidates) == 1:
            yield line.with_key(candidates[0], checksum=_UNKNOWN)
        else:
            yield line.with_key(_UNKNOWN, checksum=_UNKNOWN)
