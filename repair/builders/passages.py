"""Cut a segment's events into passages: sentences and list entries, each a verbatim stretch of one event."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import regex

from sourcekeep.ledger.histories.events import Event
from sourcekeep.repair.builders.tool_calls import find_call, parse_json

_MAX_CHARACTERS = 400
_OVERLAP = 60  # characters that two pieces of an overlong sentence share
_QUESTION_MARKS = ("?", "？")
_LONGEST_SYSTEM_TEXT = 500  # A longer one is the agent's instructions, not something to remember.
_LONGEST_RESULT = 300  # A longer structured result is for the graph and the index.
# A flat list with the line that introduces it, or else a line with the indented lines below it.
_ENTRY = regex.compile(
    r"(?:\S.{0,200}:\**\n\n?)?(?:[-*•] .{1,80}\n){1,7}[-*•] .{1,80}(?=\n(?![ \t])|\Z)|\S.*(?:\n[ \t]+\S.*)*"
)
_LINE = regex.compile(r"\S.*")
_LIST_OR_HEADING_MARKER = regex.compile(r"(?:[-*•]|\d{1,2}[.)]|#{1,6})[ \t]+")
_SENTENCE_END = regex.compile(
    r"(?<=[.!?][\"”')]?)(?<!\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|No|Nr|Apt|vs|approx|e\.g|i\.e|\p{Lu}|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.)"
    r"[ \t]+|(?<=[。！？])"
)
_REQUEST_OR_OFFER = regex.compile(
    r"(?i)\b(?:please|(?:I|we) (?:can|could) (?!not\b|see\b|tell\b|imagine\b|relate\b|understand\b)"
    r"|if you(?:['’]d| would)? (?:like|want|wish)|let me know (?:if you['’]d|wh|your))"
    r"|^(?:(?:can|could|would) you|(?:shall|may) I|what(?:['’]s| is| are) your)\b"
)
# A question such as "Shall I go ahead?" means nothing without the sentence before it.
_ASKS_FOR_CONSENT = regex.compile(
    r"(?i)\b(?:that|it|this|them|one|so|proceed|go ahead|confirm|ok|okay|correct|right|good|interested|agree)\b"
    r"[\w ]{0,20}[?？]$"
)
_OPENING_WORDS = regex.compile(
    r"(?i)(?:(?:hi|hello|hey|sure|yes|yeah|ok|okay|oh|of course|thanks|thank you|sorry|one moment|let me (?:see|check))"
    r"\W*)+"
)
_LETTER = regex.compile(r"\p{L}")


@dataclass(frozen=True, slots=True)
class Passage:
    """A sentence or list entry, given by its offsets in the text of one event."""

    event: Event
    start: int
    end: int
    lead: "Passage | None" = None  # the question or sentence before it, which may say what it is about
    in_group: bool = False  # Several people speak as users in its segment, so not all of them are the subject.
    speakers: frozenset[str] = frozenset()  # the names of the users and assistants who speak in its segment

    @property
    def text(self) -> str:
        """The passage exactly as it was said."""
        return self.event.text[self.start : self.end]

    @property
    def line(self) -> str:
        """The passage on one line, without Markdown's bold marks."""
        return " ".join(self.text.replace("**", "").split())

    def halves(self) -> list["Passage"]:
        """Cut the passage between words into two halves that overlap.

        If there is no space near the middle, the cut falls at the middle and the halves do not overlap.
        """
        text = self.event.text
        middle = (self.start + self.end) // 2
        first_end = text.find(" ", middle + 10, self.end)
        second_start = text.rfind(" ", self.start, middle - 10) + 1
        if first_end < 0 or first_end - middle > 30 or middle - second_start > 30:
            first_end = second_start = middle
        return [replace(self, end=first_end), replace(self, start=second_start, lead=None)]


def cut_into_passages(events: list[Event]) -> list[Passage]:
    """Return the passages of one segment's events, in order.

    Tool calls, long system prompts and long structured results are left out.
    """
    user_names = {event.name.casefold() for event in events if event.role == "user" and event.name}
    in_group = len(user_names) > 1
    speakers = frozenset(event.name for event in events if event.name and event.role in ("user", "assistant"))
    result: list[Passage] = []
    for event in events:
        lead = _closing_question(result)
        prose = event.text[: _prose_length(event)]
        for start, end in _sentence_spans(prose):
            if lead:
                # A lead's own lead is not needed, and a long chain of them would be slow to compare.
                lead = Passage(lead.event, lead.start, lead.end)
            passage = Passage(event, start, end, lead, in_group, speakers)
            result.append(passage)
            # In "Sure. It's 4471.", the second sentence still answers the question.
            if not (lead and _OPENING_WORDS.fullmatch(prose, start, end)):
                lead = passage
    return result


def _prose_length(event: Event) -> int:
    """Return how many characters at the start of the event are worth cutting into passages."""
    length = len(event.text)
    if event.role == "system" and length > _LONGEST_SYSTEM_TEXT:
        return 0
    if event.role == "tool" and not _result_is_prose(event.text):
        return 0
    call = find_call(event)
    if call:
        return call.start()
    return length


def _result_is_prose(text: str) -> bool:
    is_one_word = len(text.split()) < 2
    if len(text) > _LONGEST_RESULT:
        return not is_one_word and not parse_json(text)
    return not is_one_word or _LETTER.search(text) is not None


def _closing_question(earlier: list[Passage]) -> Passage | None:
    """Return the question, request or offer on which the previous event ended, if its last three passages have one."""
    closing = [passage for passage in earlier[-3:] if passage.event is earlier[-1].event]
    for passage in reversed(closing):
        if passage.text.endswith(_QUESTION_MARKS):
            before = passage.lead
            if before and before.event is passage.event and _ASKS_FOR_CONSENT.search(passage.text):
                return replace(passage, start=before.start)
            return passage
    for passage in reversed(closing):
        if _REQUEST_OR_OFFER.search(passage.text):
            return replace(passage, end=closing[-1].end)
    return None


def _sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each sentence. A short entry of several lines counts as one sentence."""
    for entry in _ENTRY.finditer(text):
        if "\n" in entry[0] and len(entry[0]) <= _MAX_CHARACTERS:
            yield from _bounded_spans(text, _start_after_marker(text, entry), entry.end())
            continue
        for line in _LINE.finditer(text, entry.start(), entry.end()):
            start = _start_after_marker(text, line)
            for gap in _SENTENCE_END.finditer(text, start, line.end()):
                yield from _bounded_spans(text, start, gap.start())
                start = gap.end()
            yield from _bounded_spans(text, start, line.end())


def _start_after_marker(text: str, line: "regex.Match[str]") -> int:
    marker = _LIST_OR_HEADING_MARKER.match(text, line.start(), line.end())
    if marker:
        return marker.end()
    return line.start()


def _bounded_spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield a sentence without its trailing space, in pieces if it is overlong.

    Pieces are cut between words where possible. They overlap, so that a value keeps the words before it.
    """
    end = start + len(text[start:end].rstrip())
    while end - start > _MAX_CHARACTERS:
        cut = text.rfind(" ", start + _MAX_CHARACTERS // 2, start + _MAX_CHARACTERS)
        if cut < 0:
            cut = start + _MAX_CHARACTERS
        yield start, cut
        start = cut - _OVERLAP
        space = text.find(" ", start, cut + 1)
        if space >= 0:
            start = space + 1
    if start < end:
        yield start, end
