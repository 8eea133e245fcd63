"""Read notes in Markdown or plain text, and keep a block of published notes in a person's own file.

markdown_document.py finds the block, markdown_block.py and markdown_lines.py have its syntax, and markdown_takeover.py
is for the files of release 0.1.0.

People edit the block. A note that it lists but lacks was deleted, one that fails its checksum was edited, and a line
without marks was added. Each such change stays in the file until repair/sinks/file_changes.py has put it in the ledger.
"""

import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sourcekeep.plugins import OutsideItem, PlaceError, Row
from sourcekeep.repair.connectors import markdown_block, markdown_lines, markdown_takeover
from sourcekeep.repair.connectors.markdown_block import Block
from sourcekeep.repair.connectors.markdown_document import Document
from sourcekeep.repair.connectors.markdown_lines import Line
from sourcekeep.repair.connectors.markdown_takeover import Recollection
from sourcekeep.repair.connectors.text_files import TextFile

_STAMP_BYTES = 4


@dataclass(frozen=True)
class Changes:
    """What people have done to a block since it was written."""

    stamp: str = ""  # of that version of the block
    written: Sequence[Line] = ()  # the notes that they edited or added
    deleted_keys: frozenset[str] = frozenset()
    intact_keys: frozenset[str] = frozenset()


class Notes(TextFile):
    """An open file of notes, in which each line is an item."""

    taken = Changes()  # those that the ledger has, and that `switch` therefore need not keep

    def held(self) -> Iterator[OutsideItem]:
        """Yield the notes of an adopted file or folder, or every line of a sink's block.

        In a block even a line of layout is an item, so that it goes with the subject that it stands under.
        """
        if self._path.is_dir() and self._mode == "read":
            return (item for path in self._files_in_folder() for item in Notes(path, "read").held())
        document = self._read()
        if self._mode != "read":
            return (line.item for line in [*document.block.lines, *document.strays()])
        notes_in_block = [line for line in document.block.lines if line.is_note]
        return (line.item for line in [*document.notes_outside(), *notes_in_block])

    def remove(self, ids: Collection[str]) -> None:
        """Remove these lines, wherever they are."""
        if self._path.is_dir():
            for path in self._files_in_folder():
                Notes(path, "read").remove(ids)
        else:
            self._rewrite(lambda document: _without(document, ids))

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Make the block hold these rows. People's changes stay, unless they have been `taken`."""
        self._rewrite(lambda document: _with_block(document, _switched(document, rows, self.taken)))

    def changes(self) -> Changes:
        """Return what people have done to the block."""
        return _changes(self._read())

    def own_texts(self) -> set[str]:
        """Return the texts of the person's own notes, which are around the block."""
        return {line.item.text for line in self._read().notes_outside()}

    def lacks_keys(self) -> bool:
        """Tell whether release 0.1.0 made the last publication. A file that was lost or emptied is simply refilled."""
        document = self._read()
        return document.is_old and markdown_takeover.lacks_keys(document.block)

    def add_keys(self, past: Recollection) -> None:
        """Turn a file that `lacks_keys` into a block."""
        self._rewrite(lambda document: _with_block(document, markdown_takeover.with_keys(document.block, past)))

    def _files_in_folder(self) -> list[Path]:
        return sorted([*self._path.rglob("*.md"), *self._path.rglob("*.txt")])

    def _read(self) -> Document:
        return self._parse(self._path.read_bytes())

    def _rewrite(self, change: Callable[[Document], bytes]) -> None:
        self._update(lambda data: change(self._parse(data)))

    def _parse(self, data: bytes) -> Document:
        """Parse the file. A sink in which our notes can no longer be found must not pass for an empty one."""
        if self._mode == "read":
            self._read_text()  # This raises at bytes that do not decode, which no adopted item may have.
        document = Document(data)
        if self._mode != "read" and document.has_lost_its_comments():
            raise PlaceError("has lost Sourcekeep's comments", "delete what is left of its block, and publish again")
        if self._mode == "purge" and document.may_be_old_without_comments():
            raise PlaceError("is a file without Sourcekeep's comments", "delete our notes from it, and publish again")
        return document


def _changes(document: Document) -> Changes:
    block = document.block
    written = [line for line in block.lines if line.is_prose and not line.is_intact]
    subjects = {line.item.subject for line in block.lines} - {None}
    if len(subjects) == 1:  # Then a line above the heading can only be that subject's.
        [subject] = subjects
        written = [replace(line, item=replace(line.item, subject=subject)) for line in written]
    present_keys = {line.key for line in [*block.lines, *document.strays()]}
    intact_keys = frozenset(line.key for line in block.lines if line.key and (line.is_intact or line.is_copy))
    return Changes(block.stamp, written, block.published_keys - present_keys, intact_keys)


def _without(document: Document, ids: Collection[str]) -> bytes:
    """Return the file without some lines. Their notes can be published again, unless a person had edited them."""
    block = document.block
    removed = [line for line in block.lines if line.item.id in ids]
    if not removed:
        return document.rewritten(None, without=ids)
    kept = [line for line in block.lines if line.item.id not in ids]
    removed_keys = {line.key for line in removed if line.key and line.is_intact}
    kept = [line.as_copy() if line.edited and line.key in removed_keys else line for line in kept]
    render = markdown_block.render_old if document.is_old else markdown_block.render
    return document.rewritten(render(Block(kept, block.published_keys - removed_keys, block.stamp)), without=ids)


def _switched(document: Document, rows: Sequence[Row], taken: Changes) -> Block:
    """Return the block that has the rows, and the changes that are not yet in the ledger."""
    changes = _changes(document)
    taken_ids = {line.item.id for line in taken.written}
    kept = [line for line in document.block.lines if not line.is_intact and line.item.id not in taken_ids]
    edited_keys = {line.key for line in kept if line.key} - changes.intact_keys
    changed_keys = edited_keys | (changes.deleted_keys - taken.deleted_keys)

    lines = [markdown_lines.new_line(row) for row in rows if row.key not in changed_keys]
    marks_by_key = {row.key: row.item.marks for row in rows}
    for line in kept:
        # An edited note is erased with whatever its original now comes from.
        current_marks = marks_by_key.get(line.key or "")
        lines.append(line.with_marks(current_marks) if current_marks else line)
    return Block(lines, frozenset(marks_by_key) | (changed_keys & document.block.published_keys))


def _with_block(document: Document, block: Block) -> bytes:
    """Return the file with this block. It gets a new stamp, unless that would be the only change."""
    stamp = document.block.stamp
    as_stamped = document.rewritten(markdown_block.render(replace(block, stamp=stamp)))
    if stamp and as_stamped == document.rewritten(None):
        return as_stamped
    return document.rewritten(markdown_block.render(replace(block, stamp=secrets.token_hex(_STAMP_BYTES))))
