"""Cut a segment's events into passages: sentences and list entries, each a verbatim stretch of one event."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import orjson
import regex

from sourcekeep.ledger.histories.events import Event

MAX_CHARACTERS = 400
_LONGEST_SYSTEM_TEXT = 500  # a longer one is the agent's instructions, not something to remember
_LONGEST_RESULT = 300  # a longer structured result is for the graph and the index
# A flat list with the line that introduces it, or else a line with the indented lines below it.
_ENTRY = regex.compile(
    r"(?:\S.{0,200}:\**\n\n?)?(?:[-*•] .{1,80}\n){1,7}[-*•] .{1,80}(?=\n(?![ \t])|\Z)|\S.*(?:\n[ \t]+\S.*)*"
)
_LINE = regex.compile(r"\S.*")
_MARKER = regex.compile(r"(?:[-*•]|\d{1,2}[.)]|#{1,6})[ \t]+")
_SENTENCE_END = regex.compile(
    r"(?<=[.!?][\"”')]?)(?<!\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|No|Nr|Apt|vs|approx|e\.g|i\.e|\p{Lu}|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.)"
    r"[ \t]+|(?<=[。！？])"
)
_CALL_START = regex.compile(r"(?m)^[\w.-]+\(")
_CALL = regex.compile(r"([\w.-]+)\(([{\[].*[}\]])\)$", regex.DOTALL | regex.MULTILINE)


@dataclass(frozen=True, slots=True)
class Passage:
    event: Event
    start: int
    end: int
    lead: "Passage | None" = None  # the question or sentence before it, which may say what it is about
    in_group: bool = False  # several people speak as users in its segment, so not all of them are the subject

    @property
    def text(self) -> str:
        return self.event.text[self.start : self.end]

    @property
    def line(self) -> str:
        return " ".join(self.text.replace("**", "").split())

    def halves(self) -> list["Passage"]:
        """Two overlapping halves, cut between words."""
        text, middle = self.event.text, (self.start + self.end) // 2
        end = text.find(" ", middle + 10, self.end)
        start = text.rfind(" ", self.start, middle - 10) + 1
        if end - middle > 30 or middle - start > 30 or end < 0:
            start = end = middle
        return [replace(self, end=end), replace(self, start=start, lead=None)]


def structured(text: str) -> Any:
    """The text as a JSON object or array, or None."""
    try:
        return orjson.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    except orjson.JSONDecodeError:
        return None


def call_arguments(event: Event) -> Any:
    call = _call(event)
    return structured(call[2]) if call else None


def passages(events: list[Event]) -> list[Passage]:
    found: list[Passage] = []
    in_group = len({event.name.casefold() for event in events if event.role == "user" and event.name}) > 1
    for event in events:
        lead = _question(found)
        for start, end in _stretches(event.text[: _prose_end(event)]):
            # What a lead itself follows is not needed, and a long chain would be slow to compare.
            found.append(Passage(event, start, end, lead and Passage(lead.event, lead.start, lead.end), in_group))
            lead = found[-1]
    return found


def _call(event: Event) -> "regex.Match[str] | None":
    if event.role != "assistant":
        return None
    return next(filter(None, (_CALL.match(event.text, m.start()) for m in _CALL_START.finditer(event.text))), None)


def _prose_end(event: Event) -> int:
    if event.role == "system" and len(event.text) > _LONGEST_SYSTEM_TEXT:
        return 0
    if event.role == "tool" and (
        len(event.text.split()) < 2 or (len(event.text) > _LONGEST_RESULT and structured(event.text))
    ):
        return len(event.text) if len(event.text) <= _LONGEST_RESULT and regex.search(r"\p{L}", event.text) else 0
    call = _call(event)
    return call.start() if call else len(event.text)


def _question(before: list[Passage]) -> Passage | None:
    """The previous event's question, if it ended on just one."""
    last = [passage for passage in before[-3:] if passage.event is before[-1].event]
    if not last or not any(passage.text.endswith(("?", "？")) or "please" in passage.text.lower() for passage in last):
        return None
    asking = [passage for passage in last if passage.text.endswith(("?", "？"))] or last[-1:]
    return asking[-1]


def _stretches(text: str) -> Iterator[tuple[int, int]]:
    for entry in _ENTRY.finditer(text):
        whole = len(entry[0]) <= MAX_CHARACTERS and "\n" in entry[0]
        for line in [entry] if whole else _LINE.finditer(text, *entry.span()):
            marker = _MARKER.match(text, line.start(), line.end())
            start = marker.end() if marker else line.start()
            breaks = [] if whole else [gap.span() for gap in _SENTENCE_END.finditer(text, start, line.end())]
            for end, following in [*breaks, (line.end(), line.end())]:
                yield from _bounded(text, start, start + len(text[start:end].rstrip()))
                start = following


def _bounded(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """An overlong sentence is cut between words, with some overlap so that a value keeps the words before it."""
    while end - start > MAX_CHARACTERS:
        cut = text.rfind(" ", start + MAX_CHARACTERS // 2, start + MAX_CHARACTERS)
        cut = cut if cut > 0 else start + MAX_CHARACTERS
        yield start, cut
        start = text.find(" ", cut - 60, cut + 1) + 1 or cut - 60
    if start < end:
        yield start, end
