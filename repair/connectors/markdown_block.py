"""The syntax of the block that we keep in a person's file. There is no I/O here. A block is:

    <!-- sourcekeep:begin -->
    A notice for whoever reads it.

    ## SUBJECT <!-- subject -->

    ### GROUP

    - Notes, as markdown_lines.py describes them.

    <!-- notes published STAMP: KEYS -->
    <!-- sourcekeep:end -->

A block is compared only with its own list of keys. So an older one that is put back shows no change, and neither does
one that was cut short. The stamp is new with each version, and tells a change that was taken already from a new one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.connectors import markdown_lines
from sourcekeep.repair.connectors.markdown_lines import BULLET, GROUPS, OTHER, Line
from sourcekeep.repair.connectors.text_files import content_id

BEGIN = "<!-- sourcekeep:begin -->"
END = "<!-- sourcekeep:end -->"
NOTICE = "_Sourcekeep keeps these notes. You may edit, delete and add lines, but leave the comments as they are._"
# Release 0.1.0 had no block. It began the file with this, and took all the rest for its own.
OLD_BANNER = "<!-- Published by Sourcekeep. Keep the comments: erasure finds each note by them. -->"
PUBLISHED = re.compile(r"<!--\s*notes published ?([0-9a-f]*):([0-9a-f\s]*)-->")

_HEADING = "## "
_OUR_HEADING = " <!-- subject -->"
_GROUP_BY_HEADING = {heading: group for group, heading in GROUPS.items()}
_FENCE = re.compile(r"\s*(?:```|~~~)")
_NOT_PROSE = re.compile(r"\s*[|><]|.*[\ud800-\udfff]")  # a table, a quotation, HTML, or bytes that did not decode


@dataclass(frozen=True)
class Block:
    """What a block holds."""

    lines: list[Line] = field(default_factory=list)
    published_keys: frozenset[str] = frozenset()  # of the notes that it was written with, whether or not they are there
    stamp: str = ""


def is_ours(text: str) -> bool:
    """Tell whether a line is a note or a subject's heading that we wrote."""
    return markdown_lines.has_marks(text) or (text.startswith(_HEADING) and text.endswith(_OUR_HEADING))


def is_layout(text: str) -> bool:
    """Tell whether a line is one of those that every block has, which say nothing of anyone."""
    return text.strip() in ("", BEGIN, END, NOTICE, OLD_BANNER, *_GROUP_BY_HEADING)


def parse_stray(text: str) -> Line:
    """Parse a line of ours that a person has moved out of the block."""
    if markdown_lines.has_marks(text):
        return markdown_lines.parse_line(text, subject=None)
    return _heading_line(text)


def parse(texts: Iterable[str], *, is_old: bool = False) -> Block:
    """Parse the lines of a block or, with `is_old`, those that release 0.1.0 wrote."""
    reader = _Reader(is_old)
    for text in _unwrapped(texts):
        reader.read(text)
    return reader.block()


def render(block: Block) -> list[str]:
    """Return the lines of a block, with the notes grouped under their subjects."""
    paragraphs = [[BEGIN, NOTICE]]
    for subject, lines in _by_subject(block.lines).items():
        if subject is not None:
            is_published = any(line.item.marks for line in lines)
            paragraphs.append([_heading(subject) + (_OUR_HEADING if is_published else "")])

        paragraphs += _section([line for line in lines if not line.is_heading])

    keys = "".join(f" {key}" for key in sorted(block.published_keys))
    paragraphs.append([f"<!-- notes published {block.stamp}:{keys} -->", END])
    return "\n\n".join(map("\n".join, paragraphs)).split("\n")


def render_old(block: Block) -> list[str]:
    """Return the lines as release 0.1.0 wrote them. A purge keeps that form, so that people's changes can be found."""
    texts = [OLD_BANNER]
    for subject, lines in _by_subject(block.lines).items():
        if subject is not None:
            texts += ["", _heading(subject), ""]
        texts += [line.text for line in lines if not line.is_heading]
    return "\n".join(texts).split("\n")


def _section(lines: list[Line]) -> Iterator[list[str]]:
    """Yield the paragraphs of one subject. A note that a person has added stays in the group where they put it."""
    grouped = [line for line in lines if _has_group(line)]
    ungrouped = [line for line in lines if not _has_group(line)]
    for group, heading in GROUPS.items():
        notes = [line.text.lstrip("\n") for line in grouped if line.group == group]
        if notes:
            yield from [[heading], notes]
        elif group == OTHER and grouped and any(line.is_prose for line in ungrouped):
            yield [heading]  # or they would stand under the group before
    if others := "\n".join(line.text for line in ungrouped).strip("\n"):
        yield others.split("\n")


def _has_group(line: Line) -> bool:
    return bool(line.item.marks) or (line.is_prose and line.group != OTHER)


class _Reader:
    """Reads a block line by line, and knows which headings each stands under."""

    def __init__(self, is_old: bool):
        self._is_old = is_old
        self._lines: list[Line] = []
        self._listing: re.Match[str] | None = None
        self._subject: str | None = None
        self._empty_heading: Line | None = None  # the last of our headings, while nothing has followed it
        self._group: str | None = None
        self._groups_seen: set[tuple[str | None, str]] = set()  # each with its subject
        self._stands_under: dict[str, str | None] = {}  # the group of each published line's heading, by the line's id
        self._in_fence = False
        self._blank_lines = 0

    def read(self, text: str) -> None:
        """Take the next line."""
        if not text:
            self._blank_lines += 1
            return
        listing = PUBLISHED.fullmatch(text.strip())
        if listing or is_ours(text):
            self._in_fence = False

        if listing:
            self._listing = listing
            self._group = None
        elif markdown_lines.has_marks(text):
            line = markdown_lines.parse_line(text, self._subject)
            self._stands_under[line.item.id] = self._group
            self._add(line)
        elif text.strip() in (BEGIN, END) or (is_layout(text) and not self._in_fence):
            self._enter_group(_GROUP_BY_HEADING.get(text.strip()))
        elif text.startswith(_HEADING) and not self._in_fence:
            self._enter_subject(text)
        elif self._subject is not None or not _is_piece_of_notice(text):
            self._add_persons_line(text)
        self._blank_lines = 0

    def block(self) -> Block:
        """Return what has been read."""
        self._keep_empty_heading()
        lines = list(map(self._as_moved, self._lines))
        if self._listing is None:
            return Block(lines)
        stamp, keys = self._listing.groups()
        published_keys = frozenset(keys.split())
        # A note that is not on the list was pasted back.
        lines = [line.as_edited() if line.key and line.key not in published_keys else line for line in lines]
        return Block(lines, published_keys, stamp)

    def _enter_group(self, group: str | None) -> None:
        if group:
            self._group = group
            self._groups_seen.add((self._subject, group))

    def _enter_subject(self, text: str) -> None:
        self._keep_empty_heading()
        heading = _heading_line(text)
        self._subject = heading.item.subject
        self._group = None
        if self._is_old or is_ours(text):
            self._empty_heading = heading
        else:
            self._add(replace(heading, verbatim=True))

    def _keep_empty_heading(self) -> None:
        """Make a line of a heading that has none under it, so that an erasure finds the name."""
        if self._empty_heading:
            self._add(self._empty_heading)

    def _add_persons_line(self, text: str) -> None:
        line = markdown_lines.parse_line(text, self._subject)
        is_fence = _FENCE.match(text) is not None
        verbatim = self._in_fence or is_fence or _NOT_PROSE.match(text) is not None
        self._in_fence ^= is_fence
        if text.startswith("#"):
            self._group = None
        with_gap = "\n" * self._blank_lines + text
        self._add(replace(line, text=with_gap, group=self._group or OTHER, verbatim=verbatim))

    def _add(self, line: Line) -> None:
        self._lines.append(line)
        self._empty_heading = None

    def _as_moved(self, line: Line) -> Line:
        """Give a note the group that a person has moved it to. To delete a heading moves nothing."""
        group = self._stands_under.get(line.item.id)
        if line.key and group and group != line.group and (line.item.subject, line.group) in self._groups_seen:
            return line.moved_to(group)
        return line


def _is_piece_of_notice(text: str) -> bool:
    """Tell whether a line is what a formatter has made of our notice, by wrapping it or changing its emphasis."""
    piece = text.strip("_* ")
    return piece != "" and (NOTICE.startswith(f"_{piece}") or NOTICE.endswith(f" {piece}_"))


def _unwrapped(texts: Iterable[str]) -> Iterator[str]:
    """Yield the lines, joining again each published note that an editor or a formatter has wrapped."""
    pieces: list[str] = []  # of a list item that has shown no marks yet
    for text in texts:
        continues = text.startswith(" ") and text.strip() and not BULLET.match(text)
        if not (pieces and continues):
            yield from pieces
            pieces = []
        pieces.append(text)
        joined = " ".join([pieces[0], *map(str.strip, pieces[1:])])
        if markdown_lines.has_marks(joined) or not BULLET.match(joined):
            yield joined
            pieces = []
    yield from pieces


def _by_subject(lines: Iterable[Line]) -> dict[str | None, list[Line]]:
    """Group the lines, beginning with those of no subject. A heading of ours that has none under it is left out."""
    sections: dict[str | None, list[Line]] = defaultdict(list, {None: []})
    for line in lines:
        if line.verbatim or not line.is_heading:
            sections[line.item.subject].append(line)
    return sections


def _heading_line(text: str) -> Line:
    subject = markdown_lines.unescape(text.removeprefix(_HEADING).removesuffix(_OUR_HEADING))
    return Line(OutsideItem(content_id(subject, text), "", subject), text, is_heading=True)


def _heading(subject: str) -> str:
    return _HEADING + markdown_lines.escape(subject)
