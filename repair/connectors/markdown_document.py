"""Find our block in a person's file, and put another in its place. Every byte around it stays. There is no I/O here."""

import codecs
import re
from collections.abc import Collection, Iterator

from sourcekeep.ledger.base import decoding
from sourcekeep.plugins import PlaceError
from sourcekeep.repair.connectors import markdown_block, markdown_lines
from sourcekeep.repair.connectors.markdown_block import BEGIN, END, NOTICE, OLD_BANNER, PUBLISHED, Block
from sourcekeep.repair.connectors.markdown_lines import Line

_BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_FRONT_MATTER = re.compile(r"\A---\r?\n.*?\n---\r?\n", re.DOTALL)
_OLD_NOTE = re.compile(r"- (?!.*<!--.*<!--).* <!-- sourcekeep [0-9a-fs. ]+ -->")  # It has marks, and no key.
_OLD_LAYOUT = re.compile(r"\n*(?:## .*\n\n(?:- .*\n)+\n?)+")


class Document:
    """A parsed file of notes. Raises PlaceError if it is not text."""

    def __init__(self, data: bytes):
        self._encoding = _exact_encoding(data)
        text = _decode(data, self._encoding)
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._text = text.removeprefix(_BOM)
        # In any other file our block is plain ASCII, which reads the same whichever encoding is guessed next time.
        self._is_unicode = self._encoding.startswith("utf") and not re.search(r"[\udc80-\udcff]", text)
        self._raw_lines: list[str] = _LINE.findall(self._text)
        self._texts = [raw_line.rstrip() for raw_line in self._raw_lines]

        self._spans = _find_blocks(self._texts)  # There are several if a person or a merge has copied the block.
        self.is_old = False  # whether release 0.1.0 wrote it
        if not self._spans and (start := _start_of_old_notes(self._texts)) is not None:
            self.is_old = True
            self._spans = [range(start, len(self._texts))]
        self.block = self._read_blocks()
        self._outside = dict(self._lines_outside())

    def notes_outside(self) -> list[Line]:
        """Return the person's own notes, which are around the block."""
        return [line for line in self._outside.values() if line.is_note]

    def strays(self) -> list[Line]:
        """Return the lines of ours that are outside the block."""
        return [line for line in self._outside.values() if line.item.marks or line.is_heading]

    def has_lost_its_comments(self) -> bool:
        """Tell whether our notes are there without their comments, so that erasure can no longer find them."""
        for span in self._spans:
            texts = [self._texts[number].strip() for number in span]
            if not self.is_old and BEGIN not in texts and END not in texts and not any(map(PUBLISHED.match, texts)):
                return not any(map(markdown_lines.has_marks, texts))
        return False

    def may_be_old_without_comments(self) -> bool:
        """Tell whether the file has just the layout of release 0.1.0, though none of its comments."""
        return not self._spans and _OLD_LAYOUT.fullmatch("\n".join([*self._texts, ""])) is not None

    def rewritten(self, block_texts: list[str] | None, without: Collection[str] = ()) -> bytes:
        """Return the file with these lines as its block, and `without` the lines outside it that have these ids.

        With None, the block stays as it is. A file that has none gets it at its end.
        """
        raw_lines = list(self._raw_lines)
        for number, line in self._outside.items():
            if line.item.id in without:
                raw_lines[number] = ""
        if block_texts is not None:
            self._put_block(raw_lines, block_texts)
        return "".join([self._bom, *raw_lines]).encode(self._encoding, "surrogateescape")

    def _put_block(self, raw_lines: list[str], block_texts: list[str]) -> None:
        line_end = self._line_end()
        text = "".join(line + line_end for line in block_texts)
        if not self._is_unicode:
            text = re.sub(r"[^\x00-\x7f\udc80-\udcff]", lambda found: f"&#{ord(found[0])};", text)

        for span in self._spans:
            for number in span:
                raw_lines[number] = ""
        if self._spans:
            raw_lines[self._spans[0].start] = text
            return
        if raw_lines and not _LINE_END.search(raw_lines[-1]):
            raw_lines.append(line_end)
        if self._texts and self._texts[-1]:
            raw_lines.append(line_end)
        raw_lines.append(text)

    def _line_end(self) -> str:
        """Return the line end that the block has or, if there is none, the file's first."""
        start = self._spans[0].start if self._spans else 0
        found = _LINE_END.search("".join(self._raw_lines[start : start + 1]))
        return found[0] if found else "\n"

    def _read_blocks(self) -> Block:
        """Read all the blocks as one."""
        blocks = [markdown_block.parse(self._texts[span.start : span.stop], is_old=self.is_old) for span in self._spans]
        lines: list[Line] = []
        for block in blocks:
            in_earlier_blocks = {line.item.id for line in lines}
            lines += [line for line in block.lines if line.item.id not in in_earlier_blocks]
        published_keys = frozenset(key for block in blocks for key in block.published_keys)
        return Block(lines, published_keys, stamp=blocks[0].stamp if blocks else "")

    def _lines_outside(self) -> Iterator[tuple[int, Line]]:
        """Yield each line that is neither blank, nor front matter, nor in a block, with its number."""
        front_matter = _FRONT_MATTER.match(self._text)
        first_of_body = len(_LINE.findall(front_matter[0])) if front_matter else 0
        for number, text in enumerate(self._texts):
            if not text or any(number in span for span in self._spans):
                continue
            if markdown_block.is_ours(text):
                yield number, markdown_block.parse_stray(text)
            elif number >= first_of_body:
                yield number, markdown_lines.parse_line(text, subject=None)


def _find_blocks(texts: list[str]) -> list[range]:
    """Return the numbers of each block's lines. A block that has lost a marker still counts, as far as it is ours."""
    starts = [number for number, text in enumerate(texts) if text.strip() in (BEGIN, NOTICE)]
    starts = [number for number in starts if not _is_notice_after_begin(texts, number)]
    limits = [*starts[1:], len(texts)]
    return [range(start, _end_of_block(texts, start, limit)) for start, limit in zip(starts, limits, strict=False)]


def _is_notice_after_begin(texts: list[str], number: int) -> bool:
    if texts[number].strip() != NOTICE:
        return False
    markers = (text.strip() for text in reversed(texts[:number]) if text.strip() in (BEGIN, END, NOTICE))
    return next(markers, None) == BEGIN


def _end_of_block(texts: list[str], start: int, limit: int) -> int:
    """Return the number of the first line after a block."""
    following = range(start, limit)
    ends = [number for number in following if texts[number].strip() == END]
    ends += [number for number in following if PUBLISHED.fullmatch(texts[number].strip())]
    if ends:
        return ends[0] + 1

    last = start
    for number in following:
        if not (markdown_block.is_ours(texts[number]) or markdown_block.is_layout(texts[number])):
            break
        if texts[number]:
            last = number
    return last + 1


def _start_of_old_notes(texts: list[str]) -> int | None:
    """Return where the part that release 0.1.0 wrote begins: at its banner, or else at its first note's heading."""
    heading = None
    for number, text in enumerate(texts):
        if text == OLD_BANNER:
            return number
        if text.startswith("## "):
            heading = number
        elif _OLD_NOTE.fullmatch(text):
            return number if heading is None else heading
    return None


def _exact_encoding(data: bytes) -> str:
    """Return the file's encoding, under a name that keeps its byte order and its byte-order mark."""
    encoding = decoding.encoding_of(data)
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be")
    return encoding.removesuffix("-sig")


def _decode(data: bytes, encoding: str) -> str:
    """Decode a file so that encoding it again gives the same bytes, even if some of them are no characters."""
    try:
        text = data.decode(encoding, "surrogateescape")
        if "\x00" not in text and text.encode(encoding, "surrogateescape") == data:
            return text
    except UnicodeError:
        pass
    raise PlaceError("is not text", "save it as UTF-8")
