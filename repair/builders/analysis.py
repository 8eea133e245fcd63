"""Take a passage or a note apart: which values it has, what each is about, and how much it matters."""

from dataclasses import dataclass
from functools import cached_property

import regex

from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.text.values import COURTESIES, Contents, Value
from sourcekeep.repair.text.words import STOP_WORDS, is_long, stems, words

# Words which say that a value replaces an earlier one.
CHANGE = regex.compile(
    r"(?i)\b(?:now|new|changed?|updated?|moved|switched|instead|actually|correction|no longer|replaced)\b"
)
FILLER_WORDS = STOP_WORDS | COURTESIES
# Words with which a note may frame what was said.
FRAMING_STEMS = frozenset(
    stems(
        """user customer person client assistant agent tool system speaker says said states mentions asks asked
        tells told wants needs requests prefers likes wishes plans confirms provides gave gives reports notes
        offers got gets made number code name called named date time total value detail information fact"""
    )
)
_SECRET = r"(?:pass(?:word|phrase|code)|code ?(?:word|name)?|(?:safe|key) ?word|user ?name|handle|nickname)"
_NAMES_SECRET = regex.compile(rf"(?i)\b{_SECRET}\b")
# Ordinary words that a sentence presents as a value, as in "my colour is teal".
_STATED = regex.compile(
    r"(?i)\b(?:(?:my|our|his|her|their) (?:[\w'’-]+ ){1,4}(?:is|are|was|will be)(?: now| called| named)?"
    rf"|{_SECRET}(?: (?:for|to|of|on|at)(?: [\w'’-]+){{1,3}})? (?:is|was)(?: now)?"
    r"|allergic to|intolerant to|diagnosed with|(?:I|we) (?:prefer|live in|work (?:at|for|as)"
    r"|drive|speak|study|take|own|use)"
    r"|I(?: am|'m|’m) an?|call me) (?:an? |the )?(?P<value>[\p{L}][\p{L}-]*(?: [\p{L}-]+){0,2}?)"
    r"(?=\s*(?:[.,;!)]|$| and | but | so ))"
)
# Without a dictionary, a capital that opens a sentence is only perhaps a name.
_OPENER = regex.compile(r"^(?P<value>\p{Lu}\p{Ll}{2,}) (?:is|was|has|will|and|\p{Ll}{2,}(?:s|ed)) ")
_CLAUSE_END = regex.compile(r"[;]|, | (?:and|but|while|whereas) ")
_POINTS_BACK = regex.compile(
    r"(?i)^\W*(?:(?:sure|yes|yeah|ok|okay|oh|well)\W+)*(?:it|that|this|they|he|she|the new one)\b"
)
_WEIGHT_BY_KIND = {"name": 2.0, "day": 1.5, "stated": 1.5, "quote": 2.0, "number": 2.5}
_FIRM_WEIGHT = 3.0  # of every other kind, and of long numbers and secrets
MAX_ANCHORS = 5


@dataclass(frozen=True)
class Fact:
    """A value in a passage, with the stems that say what it is about."""

    value: Value
    anchors: frozenset[str]


class Text:
    """A passage or a note, with its values and the stems of its meaningful words."""

    def __init__(self, text: str):
        self.text = text
        self.contents = Contents(text)
        self.stems = frozenset(stems(text, FILLER_WORDS))

    @cached_property
    def values(self) -> list[Value]:
        """The values that their form gives away, then those of kind "stated", which only their sentence does."""
        by_form = self.contents.values
        stated = []
        for pattern in (_STATED, _OPENER):
            for match in pattern.finditer(self.text, concurrent=is_long(self.text)):
                start, end = match.span("value")
                if any(other.start < end and start < other.end for other in by_form):
                    continue
                key = " ".join(words(match["value"]))
                if not FRAMING_STEMS.issuperset(stems(key, FILLER_WORDS)):
                    stated.append(Value("stated", key, start, end))
        return by_form + stated

    def has(self, value: Value) -> bool:
        """Return whether this text has the value, in any spelling."""
        if value.kind == "stated":
            return self.contents.has_phrase(value.key)
        return self.contents.has(value)

    def anchors_of(self, value: Value) -> list[str]:
        """Return the stems nearest to a value in its clause or, if the clause has none, in the whole text."""
        before = self.text[: value.start]
        after = self.text[value.end :]
        clause_before = _CLAUSE_END.split(before)[-1]
        clause_after = _CLAUSE_END.split(after)[0]
        return _nearest_stems(clause_before, clause_after) or _nearest_stems(before, after)

    def stems_outside(self, values: list[Value]) -> frozenset[str]:
        """Return the stems of this text, less those that occur in the given values of it."""
        inside: set[str] = set()
        for value in values:
            inside.update(stems(self.text[value.start : value.end]))
        return self.stems - inside

    @property
    def weight(self) -> float:
        """How much the text matters: codes, amounts and dates most, then names, then talk with nothing to check."""
        return max(map(self._weight_of, self.values), default=0.0)

    @property
    def is_firm(self) -> bool:
        """Whether the text is surely more than small talk."""
        return self.weight == _FIRM_WEIGHT

    @property
    def topic(self) -> str:
        """What the last value is about. It is the same for "my code is 1" and "my new code is now 2"."""
        if not self.values:
            return ""
        last_start = max(value.start for value in self.values)
        introduction = CHANGE.sub(" ", self.text[:last_start])
        topic_stems = set(stems(introduction, FILLER_WORDS)) - {"user", "custom"}  # "custom" stems from "customer".
        return " ".join(sorted(topic_stems))

    def _weight_of(self, value: Value) -> float:
        if value.kind == "number" and len(value.key) > 2:
            return _FIRM_WEIGHT
        if _NAMES_SECRET.search(self.text, endpos=value.start):
            return _FIRM_WEIGHT
        return _WEIGHT_BY_KIND.get(value.kind, _FIRM_WEIGHT)


class Source(Text):
    """A passage that a writer is shown, and against which its output is checked."""

    def __init__(self, passage: Passage):
        super().__init__(passage.line)
        self.passage = passage

    @cached_property
    def needs_lead(self) -> bool:
        """Whether it takes the passage before to know what this one is about, as with "It's 4471"."""
        if not self.values or not self.passage.lead:
            return False
        has_only_values = not self.stems_outside(self.values)
        return has_only_values or _POINTS_BACK.match(self.text) is not None

    @property
    def needed_lead(self) -> Passage | None:
        """The passage before, if this one cannot be understood without it."""
        if self.needs_lead:
            return self.passage.lead
        return None

    def with_lead(self) -> list[Passage]:
        """Return the passage, after its lead if it needs one."""
        lead = self.needed_lead
        if lead:
            return [lead, self.passage]
        return [self.passage]

    @cached_property
    def context_stems(self) -> frozenset[str]:
        """The stems of the passage, of its speaker's name and of its lead."""
        context = stems(self.passage.event.name or "")
        if self.passage.lead:
            context += stems(self.passage.lead.line, FILLER_WORDS)
        return self.stems.union(context)

    @cached_property
    def facts(self) -> list[Fact]:
        """A fact for each distinct value. A passage that needs its lead takes its anchors from the lead's end."""
        lead = self.needed_lead
        lead_anchors = stems(lead.line, FILLER_WORDS)[-2:] if lead else []
        value_by_key = {value.key: value for value in self.values}
        facts = []
        for value in value_by_key.values():
            anchors = lead_anchors or self.anchors_of(value)
            facts.append(Fact(value, frozenset(anchors)))
        return facts


def _nearest_stems(before: str, after: str) -> list[str]:
    """Return the first few distinct stems, reading `before` backwards and then `after` forwards."""
    outwards = stems(before, FILLER_WORDS)[::-1] + stems(after, FILLER_WORDS)
    distinct = list(dict.fromkeys(outwards))
    return distinct[:MAX_ANCHORS]
