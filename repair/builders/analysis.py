"""Take a passage or a note apart: which values it has, what each is about, and how much it matters."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import regex

from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.text.relative_dates import RelativeDate, find_relative_dates
from sourcekeep.repair.text.scopes import Scope, find_scopes
from sourcekeep.repair.text.terms import terms
from sourcekeep.repair.text.values import COURTESIES, Contents, Value
from sourcekeep.repair.text.words import STOP_WORDS, is_long, stems, words

# Words which say that a value replaces an earlier one.
CHANGE = regex.compile(
    r"(?i)\b(?:now|new|changed?|updated?|moved|switched|instead|actually|correction|no longer|replaced"
    r"|postponed|rescheduled|extended|pushed|delayed|slipped|raised|lowered|increased|reduced|reassigned"
    r"|went up|went down|make that)\b"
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
_YES = regex.compile(
    r"(?i)\W*(?:(?:oh|well|great|perfect)\W+)?(?:yes|yeah|yep|yup|sure|ok|okay|alright|absolutely|definitely|of course"
    r"|please do|go ahead|go for it|do it|let['’]s do|deal|agreed|correct|confirmed|I confirm|I['’]ll take"
    r"|(?:that |it )?(?:sounds|works|would be|['’]d be|['’]s|is) ?(?:good|great|fine|perfect|right|correct|for me)"
    r"|that works|perfect)\b"
)
_NO = regex.compile(
    r"(?i)\W*(?:(?:oh|well)\W+)?(?:no(?! problem| worries)|nope|nah|never|not (?:now|yet|really|at all))\b"
)
_PLAIN_YES_OR_NO = regex.compile(r"(?i)(?:yes|no)(?:[,.!]|$)")
_OFFER = regex.compile(
    r"(?i)\b(?:(?:shall|should|can|may) (?:I|we)|(?:I|we) (?:can|could)|would you like|want (?:me|us|to)|how about)\b"
)
_OWN_SUBJECT = regex.compile(r"(?i)\b(?:my|our)\b")
# A question with no other words, such as "Is there anything else?", says nothing of its answer.
_ROUTINE_STEMS = frozenset(stems("anything else assist today day going things question questions need"))
_MAX_STEMS_IN_FRAGMENT = 2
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

    @cached_property
    def terms(self) -> frozenset[str]:
        """The terms of its meaningful words, by which a note is compared with a passage."""
        return frozenset(terms(self.text))

    @cached_property
    def scopes(self) -> list[Scope]:
        """What it denies, supposes, or says of a third person."""
        return find_scopes(self.text)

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
        """Whether it takes the passage before to know what this one is about, as with "It's 4471" or "Yes please"."""
        return self.passage.lead is not None and (self._is_bare_value or self.is_short_answer)

    @cached_property
    def is_short_answer(self) -> bool:
        """Whether it answers another speaker with a yes, a no, or a few words that do not say what they are about."""
        event = self.passage.event
        lead = self.passage.lead
        if lead is None or (lead.event.role, lead.event.name) == (event.role, event.name):
            return False
        if self.text.endswith(("?", ":")) or event.role not in ("user", "assistant"):
            return False
        asked = set(stems(lead.line, FILLER_WORDS))
        own_stems = self.stems_outside(self.contents.values)
        if asked <= _ROUTINE_STEMS or (self.values and asked & own_stems):
            return False

        # An agent's "Sure!" and "Great choice!" only open its reply.
        if event.role == "assistant" and not _PLAIN_YES_OR_NO.match(self.text):
            return False
        if _YES.match(self.text) or _NO.match(self.text):
            return len(own_stems) <= 2 * _MAX_STEMS_IN_FRAGMENT
        is_fragment = len(own_stems) <= _MAX_STEMS_IN_FRAGMENT and not _OWN_SUBJECT.search(self.text)
        is_exclamation = self.text.endswith("!") and not self.values and len(self.text.split()) > 1
        return is_fragment and bool(self.stems) and not is_exclamation

    @property
    def accepts_offer(self) -> bool:
        """Whether a user says yes to something that another speaker offered."""
        lead = self.passage.lead
        if self.passage.event.role != "user":
            return False
        return bool(lead and self.is_short_answer and _YES.match(self.text) and _OFFER.search(lead.line))

    @cached_property
    def _is_bare_value(self) -> bool:
        if not self.values:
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
    def lead_terms(self) -> frozenset[str]:
        """The terms of the passage before, if there is one."""
        lead = self.passage.lead
        return frozenset(terms(lead.line) if lead else ())

    @cached_property
    def answer_terms(self) -> frozenset[str]:
        """Its terms, with those of its lead if it needs one."""
        return self.terms | self.lead_terms if self.needs_lead else self.terms

    @cached_property
    def scopes(self) -> list[Scope]:
        """What it denies, supposes, or says of a third person. A "no" denies what was asked."""
        scopes = find_scopes(self.text)
        lead = self.passage.lead
        if lead and lead.event is not self.passage.event and _NO.match(self.text):
            scopes.append(Scope("denied", tuple(self.lead_terms)))
        return scopes

    @cached_property
    def relative_dates(self) -> list[RelativeDate]:
        """The dates that it and a lead that it needs give by phrases such as "tomorrow", in UTC.

        An event that gave no time has none, since it may have been recorded long after it was said.
        """
        found = []
        for passage in self.with_lead():
            if passage.event.claimed_time is not None:
                today = datetime.fromtimestamp(passage.event.claimed_time, UTC).date()
                found += find_relative_dates(passage.line, today)
        return found

    @cached_property
    def facts(self) -> list[Fact]:
        """A fact for each distinct value. A bare value takes its anchors from the end of its lead."""
        lead = self.passage.lead if self._is_bare_value else None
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
