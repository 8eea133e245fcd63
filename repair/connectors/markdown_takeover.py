"""Turn a file that release 0.1.0 published into a block. There is no I/O here.

Its notes have no keys, so a person's changes are found by comparing the file with what the ledger recollects.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sourcekeep.plugins import PlaceError
from sourcekeep.repair.connectors import markdown_lines
from sourcekeep.repair.connectors.markdown_block import Block
from sourcekeep.repair.connectors.markdown_lines import UNKNOWN, Line

_GO_AHEAD = "<!-- publish the missing notes -->"  # the line by which a person overrules our doubts about an old file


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


def lacks_keys(old: Block) -> bool:
    """Tell whether an old file has notes without keys, or a heading whose notes a person has deleted."""
    if old.published_keys or any(line.key for line in old.lines):
        return False
    return any(line.item.marks or line.is_heading for line in old.lines)


def with_keys(old: Block, past: Recollection) -> Block:
    """Return the lines of an old file with their keys, and with the list of the keys that were published.

    Raise PlaceError if a person's changes cannot be told from our own, unless the file says to go ahead.
    """
    lines = [line for line in old.lines if line.text.strip() != _GO_AHEAD]
    may_go_ahead = len(lines) < len(old.lines)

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
    return Block(list(_keyed_lines(lines, key_of_line, missing_notes)), frozenset(present_keys | missing_keys))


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
        text = markdown_lines.on_one_line(line.body)
        for segment_id in line.segment_ids:
            if (segment_id, text) in keys:
                key_of_line[line] = keys[segment_id, text]
                break
    return key_of_line


def _keyed_lines(lines: Iterable[Line], key_of_line: dict[Line, str | None], missing: Iterable[Note]) -> Iterator[Line]:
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
            yield line.with_key(key, checksum=markdown_lines.checksum_of(line.body))
        elif len(candidates) == 1:
            yield line.with_key(candidates[0], checksum=UNKNOWN)
        else:
            yield line.with_key(UNKNOWN, checksum=UNKNOWN)
