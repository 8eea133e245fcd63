"""Check a writer's output against the passages that it was shown: what it kept, and what it made up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.text.values import COURTESIES, Contents, Value
from sourcekeep.repair.text.words import STOP_WORDS, is_long, stem, stems, words

CHANGE = regex.compile(
    r"(?i)\b(?:now|new|changed?|updated?|moved|switched|instead|actually|correction|no longer|replaced)\b"
)
_EMPTY = STOP_WORDS | COURTESIES
# Words with which a note may frame what was said.
_FRAMING = frozenset(
    stems(
        """user customer person client assistant agent tool system speaker says said states mentions asks asked
        tells told wants needs requests prefers likes wishes plans confirms provides gave gives reports notes
        offers got gets made number code name called named date time total value detail information fact"""
    )
)
_SECRET = r"(?:pass(?:word|phrase|code)|code ?(?:word|name)?|(?:safe|key) ?word|user ?name|handle|nickname)"
_NAMES_SECRET = regex.compile(rf"(?i)\b{_SECRET}\b")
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
_COMPLEMENT = regex.compile(
    r"(?i)(?:\b(?:is|are|was|were|to|in|at|on|as|for|prefers?|likes?|called|named)\s|[:=])\s*([^.,;:!?]+)"
)
_CLAUSE_END = regex.compile(r"[;]|, | (?:and|but|while|whereas) ")
_POINTS_BACK = regex.compile(
    r"(?i)^\W*(?:(?:sure|yes|yeah|ok|okay|oh|well)\W+)*(?:it|that|this|they|he|she|the new one)\b"
)
_WEIGHTS = {"name": 2.0, "day": 1.5, "stated": 1.5, "quote": 2.0, "number": 2.5}
_FIRM = 3.0
_MOST_ANCHORS = 5


@dataclass(frozen=True)
class Fact:
    value: Value
    anchors: frozenset[str]  # the stems that say what the value is about


class Text:
    """A passage or a note, taken apart."""

    def __init__(self, text: str):
        self.text = text
        self.contents = Contents(text)
        self.stems = frozenset(stems(text, _EMPTY))

    @cached_property
    def values(self) -> list[Value]:
        matches = [m for each in (_STATED, _OPENER) for m in each.finditer(self.text, concurrent=is_long(self.text))]
        stated = [Value("stated", " ".join(words(match["value"])), *match.span("value")) for match in matches]
        found = self.contents.values
        plain = [value for value in stated if not any(o.start < value.end and value.start < o.end for o in found)]
        return found + [value for value in plain if set(stems(value.key, _EMPTY)) - _FRAMING]

    def has(self, value: Value) -> bool:
        return self.contents.has_phrase(value.key) if value.kind == "stated" else self.contents.has(value)

    def around(self, value: Value) -> list[str]:
        """The stems nearest to a value in its clause or, if the clause has none, in the whole text."""
        before, after = self.text[: value.start], self.text[value.end :]
        for left, right in ((_CLAUSE_END.split(before)[-1], _CLAUSE_END.split(after)[0]), (before, after)):
            if near := list(dict.fromkeys([*reversed(stems(left, _EMPTY)), *stems(right, _EMPTY)])):
                return near[:_MOST_ANCHORS]
        return []

    @property
    def weight(self) -> float:
        """Codes, amounts and dates come before names, and those before talk with nothing to check."""
        return max(map(self._weight, self.values), default=0.0)

    def _weight(self, value: Value) -> float:
        long_number = value.kind == "number" and len(value.key) > 2
        secret = _NAMES_SECRET.search(self.text, endpos=value.start)
        return _FIRM if long_number or secret else _WEIGHTS.get(value.kind, _FIRM)

    @property
    def firm(self) -> bool:
        """Whether it is surely more than small talk."""
        return self.weight == _FIRM

    @property
    def topic(self) -> str:
        """The same for "my code is 1" and "my new code is now 2"."""
        if not self.values:
            return ""
        last = max(self.values, key=lambda value: value.start)
        about = set(stems(CHANGE.sub(" ", self.text[: last.start]), _EMPTY)) - {"user", "custom"}
        return " ".join(sorted(about))


class Source(Text):
    def __init__(self, passage: Passage):
        super().__init__(passage.line)
        self.passage = passage

    @cached_property
    def needs_lead(self) -> bool:
        """Whether it takes the passage before to know what this one is about."""
        own = self.stems - {each for value in self.values for each in stems(self.text[value.start : value.end])}
        return bool(self.values and self.passage.lead and (not own or _POINTS_BACK.match(self.text)))

    @cached_property
    def about(self) -> frozenset[str]:
        lead = self.passage.lead
        return self.stems.union(stems(lead.line, _EMPTY) if lead else (), stems(self.passage.event.name or ""))

    @cached_property
    def facts(self) -> list[Fact]:
        lead = self.passage.lead if self.needs_lead else None
        borrowed = stems(lead.line, _EMPTY)[-2:] if lead else []
        distinct = {value.key: value for value in self.values}.values()
        return [Fact(value, frozenset(borrowed or self.around(value))) for value in distinct]


def keeps(note: Text, fact: Fact) -> bool:
    """Whether the note has the value, with what it is about."""
    may_lack = len(fact.anchors) // _MOST_ANCHORS
    return note.has(fact.value) and len(fact.anchors - note.stems) <= may_lack


def support(note: Text, shown: Sequence[Source]) -> list[Source]:
    """The passages that bear the note out. Empty if it has a value that they lack, or one put to the wrong thing."""
    known = frozenset().union(*(source.about for source in shown)) | _FRAMING
    if _invents_words(note, known):
        return []
    supporting: list[Source] = []
    for value in note.values:
        holders = [source for source in shown if source.has(value) or _names_speaker(source, value)]
        if not holders:
            return []
        said = set(note.around(value))
        best = max(holders, key=lambda source: len(said & source.about))
        if _misplaced(note, value, said, best, shown):
            return []
        if best.has(value):
            supporting.append(best)
    closest = max(shown, key=lambda source: len(note.stems & source.stems))
    if not supporting and (note.stems - _FRAMING) & closest.stems:
        supporting.append(closest)
    return [source for source in shown if source in supporting]


def _invents_words(note: Text, known: frozenset[str]) -> bool:
    """A paraphrase may bring a word of its own, but not as a name, and not as what something is said to be."""
    spelled = {each for value in note.contents.values for each in stems(note.text[value.start : value.end])}
    novel = note.stems - known - spelled
    complements = {
        each for match in _COMPLEMENT.finditer(note.text, overlapped=True) for each in stems(match[1], _EMPTY)[:2]
    }
    edges = {stem(word) for word in words(note.text)[:1] + words(note.text)[-1:]}
    return len(novel) > len(note.stems) / 3 or bool(novel & (complements | edges))


def _names_speaker(source: Source, value: Value) -> bool:
    event, lead = source.passage.event, source.passage.lead
    names = {*words(event.name or ""), event.role, "user", "customer", "assistant"}
    return set(value.key.split()) <= names or bool(lead and value.kind == "name" and Contents(lead.line).has(value))


def _misplaced(note: Text, value: Value, said: set[str], best: Source, shown: Sequence[Source]) -> bool:
    """Whether the words around the value fit another value of its kind better, one that the note then lacks there."""
    if value.kind in ("name", "day", "stated") and len(note.values) > 1:
        return False  # it may be what the note is about

    def fit(fact: Fact) -> int:
        return len(said & fact.anchors)

    own = max(
        (
            fit(fact)
            for source in shown
            for fact in source.facts
            if note.has(fact.value) and fact.value.key == value.key
        ),
        default=None,
    )
    own = len(said & best.about) if own is None else own
    rivals = (f for source in shown for f in source.facts if f.value.kind == value.kind and f.value.key != value.key)
    return any(fit(rival) > own and not (said - rival.anchors) & best.stems for rival in rivals)
