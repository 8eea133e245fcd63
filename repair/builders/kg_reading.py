"""Give each value in a conversation to the predicate whose profile fits it best, with no patterns and no model.

A value must be of the predicate's kind, and something must point to the predicate: a word near the value, the question
that it answers or, for a predicate such as `delivery_date`, what the conversation is about. In doubt there is no fact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS
from sourcekeep.repair.builders.items import Item
from sourcekeep.repair.builders.kg_conversation import Claim, Utterance
from sourcekeep.repair.builders.kg_mentions import Mention, find_mentions
from sourcekeep.repair.builders.kg_profiles import Profile, terms, with_synonyms, words_around
from sourcekeep.repair.builders.kg_schema import USER
from sourcekeep.repair.builders.kg_stance import Holder, Person, holder_of
from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.text.values import find_values
from sourcekeep.repair.text.words import stems

_REACH = 4  # words on each side of a value that count as near it
_LONGEST_ANSWER = 80  # characters
_ONLY_BEFORE_PLACES = {"in", "near", "around"}
_BEFORE_PLACES = _ONLY_BEFORE_PLACES | {"to", "from", "at", "for", "of", "about"}
_BEFORE_PEOPLE = {"by", "with"}
_BEFORE_NAMES = set(stems("called named titled labelled labeled"))
_WORD = regex.compile(r"\w[\w-]*")
_NAMES_ANOTHER = regex.compile(r"\b(?:does|is) \p{Lu}")
_OF_SOMETHING_ELSE = regex.compile(r"(?i)(?<!what|who|where|when)['’]s |\b(?:of (?:the|your|my)|his|her|their)\b")
# What each sign is worth. One that is near the value or in the question outweighs what the conversation is about.
_SAME_VALUE = 4.0
_NAMED_NEARBY = 4.0
_NAMED_IN_QUESTION = 2.0
_AS_IN_EXAMPLE = 1.0
_ON_TOPIC = 1.5


class Reading(NamedTuple):
    """A mention and the predicate that it fits."""

    mention: Mention
    predicate: str
    item: Item | None  # its fact, if the conversation bears that out


@dataclass
class _Context:
    """One mention, with the stems around it."""

    mention: Mention
    value: str
    before: list[str]  # nearest first
    after: list[str]
    question: set[str]
    is_answer: bool  # The sentence says nothing else.

    @cached_property
    def key(self) -> str:
        """The value in a form that "$200" shares with "200 dollars"."""
        values = find_values(self.value) if self.mention.kind == "amount" else []
        return values[0].key if values else self.value.casefold()

    @property
    def previous(self) -> str:
        """The word before the value, if there is one."""
        return self.before[0] if self.before else ""

    @property
    def following(self) -> str:
        """The word after the value, if there is one."""
        return self.after[0] if self.after else ""

    def nearness(self, wanted: set[str]) -> float:
        """Return 1 if one of these words is next to the value, less if it is further off, and 0 if there is none."""
        distances = [at for side in (self.before, self.after) for at, word in enumerate(side) if word in wanted]
        return _REACH / (_REACH + min(distances)) if distances else 0.0

    def has_nearby(self, wanted: set[str]) -> bool:
        """Return whether one of these words is near the value."""
        return not wanted.isdisjoint(self.before[:_REACH] + self.after[:_REACH])


class Reader:
    """Reads the utterances of one segment, in order, and remembers what they have been about."""

    def __init__(self, profiles: dict[str, Profile]):
        self._profiles = list(profiles.values())
        self._inferred = [profile for profile in self._profiles if profile.is_inferred]
        self._topic: set[str] = set()
        self._earlier: dict[str, Profile] = {}  # by the key of the value
        self._last_named: tuple[str, Passage] | None = None  # whom "he" or "she" would mean

    def read(self, utterance: Utterance) -> Iterator[Reading]:
        """Yield a reading of each mention that a predicate fits."""
        line = utterance.line
        may_be_answer = utterance.question is not None and len(line) <= _LONGEST_ANSWER
        if not self._inferred and not may_be_answer:
            return
        self._topic.update(terms(line))
        mentions = find_mentions(line)
        for mention in mentions:
            context = _context(utterance, mention, mentions)
            profile = self._best(context) or self._asked_for(context, utterance)
            if profile is None:
                continue
            self._earlier[context.key] = profile
            yield Reading(mention, profile.name, self._fact(utterance, context, profile, mentions))
            if mention.kind == "name" and not profile.is_place:
                self._last_named = (context.value, utterance.passage)

    def _best(self, context: _Context) -> Profile | None:
        """Return the inferred predicate that fits best, unless another fits as well."""
        candidates = [profile for profile in self._inferred if self._may_be(profile, context)]
        return _sole_best([(self._score(profile, context), profile) for profile in candidates])

    def _asked_for(self, context: _Context, utterance: Utterance) -> Profile | None:
        """Return the predicate with cues or patterns that the question names, if the sentence only answers that."""
        if not context.is_answer or utterance.question is None:
            return None
        question = utterance.question.line
        asked_about = holder_of(question, len(question))
        is_personal = asked_about is not None and asked_about.person in (Person.FIRST, Person.SECOND)
        scored = []
        for profile in self._profiles:
            named = len(profile.cues & context.question)
            if profile.is_inferred or not named or not profile.takes(context.mention.kind):
                continue
            if profile.predicate.personal:
                is_of_the_user = is_personal or context.mention.kind != "name"
                fits = is_of_the_user and not _OF_SOMETHING_ELSE.search(question)
            else:
                fits = bool(profile.predicate.patterns)
            if fits:
                scored.append((named + (context.mention.kind in profile.kinds) / 2, profile))
        return _sole_best(scored)

    def _may_be(self, profile: Profile, context: _Context) -> bool:
        """Return whether the value is of the predicate's kind, and something points to the predicate."""
        kind = context.mention.kind
        if not profile.takes(kind):
            return False
        if kind == "name" and set(stems(context.value)) <= profile.own_words | profile.kind_words:
            return False
        own_words = with_synonyms(profile.own_words)
        if context.is_answer and own_words & context.question:
            return True
        if not profile.kind_words:
            return _is_said_outright(profile, context) or self._follows_example(profile, context)
        if kind not in profile.kinds or kind in ("number", "code"):
            return context.has_nearby(own_words or profile.kind_words) or context.has_nearby(profile.neighbours)

        is_known = self._earlier.get(context.key) is profile
        if kind == "name" and not is_known and not _stands_as_name(profile, context):
            return False
        if not own_words or context.nearness(own_words) or own_words & context.question:
            return True
        # A wrong value would supersede the right one, so the topic is enough only where there can be many.
        return profile.predicate.many and not self._topic.isdisjoint(own_words | profile.setting.keys())

    def _follows_example(self, profile: Profile, context: _Context) -> bool:
        """Return whether a value of a predicate such as `artist` or `balance` stands where one is to be expected."""
        if context.mention.kind not in profile.kinds or profile.leading_words:
            return False
        if context.mention.kind != "name":
            return profile.own_words <= context.question
        is_placed_alike = context.previous in profile.before - _BEFORE_PLACES - {"a", "an", "the", "is"}
        is_on_topic = not self._topic.isdisjoint(profile.own_words | profile.setting.keys())
        return profile.predicate.many and is_placed_alike and is_on_topic

    def _score(self, profile: Profile, context: _Context) -> float:
        """Add up the signs that the value is this predicate's: in its sentence, in the question and before."""
        kind = context.mention.kind
        score = _AS_IN_EXAMPLE * (kind in profile.kinds)
        is_known = self._earlier.get(context.key) is profile or (kind == "name" and context.key in profile.values)
        if kind != "number" and is_known:
            score += _SAME_VALUE

        for word in profile.own_words:
            said_as = with_synonyms({word})
            # In "a therapist in Napa", the word is as near to a place as it would be to a name.
            worth = _NAMED_NEARBY / 2 if kind == "name" else _NAMED_NEARBY
            score += worth * context.nearness(said_as) / len(profile.own_words)
            score += _NAMED_IN_QUESTION * bool(said_as & context.question) / len(profile.own_words)
            score += _ON_TOPIC if said_as & self._topic else -_ON_TOPIC / 2
        score += _AS_IN_EXAMPLE * context.nearness(profile.kind_words | profile.described_by)
        score += _AS_IN_EXAMPLE * bool(context.question & profile.kind_words)

        score += _AS_IN_EXAMPLE * (context.previous in profile.before)
        score += _NAMED_NEARBY * (context.previous in profile.before & _BEFORE_PEOPLE)
        score += _AS_IN_EXAMPLE * context.nearness(profile.neighbours)
        if context.following in profile.after:
            is_unit = kind == "number" and context.following in profile.neighbours
            score += _NAMED_NEARBY if is_unit else _AS_IN_EXAMPLE
        if context.previous in profile.leading_words or (profile.is_place and context.previous in _ONLY_BEFORE_PLACES):
            score += _NAMED_NEARBY
        if context.is_answer and profile.leading_words & context.question & {"from"}:
            score += _NAMED_IN_QUESTION
        shared_setting = sum(rarity for word, rarity in profile.setting.items() if word in self._topic)
        return score + _ON_TOPIC * shared_setting / (1 + shared_setting)

    def _fact(self, utterance: Utterance, context: _Context, profile: Profile, mentions: list[Mention]) -> Item | None:
        mention = context.mention
        holder = holder_of(utterance.line, mention.start)
        if holder and holder.name and set(stems(holder.name)) <= profile.own_words | profile.kind_words:
            holder = None  # "Rent is $900" names nobody.
        is_of_a_thing = not profile.predicate.personal or (profile.names_subject and profile.is_inferred)

        cited = []
        subject = utterance.subject_for(holder)
        if utterance.question and context.is_answer:
            cited.append(utterance.question)
            if is_of_a_thing:
                subject = _thing_asked_about(utterance.question.line, profile)
            elif _asks_about_another(utterance.question.line):
                return None
        elif holder and holder.person is Person.PRONOUN and self._last_named:
            subject, passage = self._last_named
            cited.append(passage)
        elif is_of_a_thing and not (holder and holder.person is Person.FIRST and profile.predicate.personal):
            subject = _named_subject(utterance.line, mention, mentions, holder)
        if not subject or subject == context.value:
            return None

        value = context.value
        if profile.values and not any("%" in example for example in profile.values):
            value = value.rstrip("% ")
        is_code = mention.kind == "code"
        claim = Claim(subject, profile.name, value, mention.start, mention.end, profile.stands_if, is_code)
        return utterance.bears_out(claim, "extracted", *cited)


def _is_said_outright(profile: Profile, context: _Context) -> bool:
    """Return whether the sentence has the words of a relation such as `works_at`, whose name is no kind of value."""
    signs = with_synonyms(profile.own_words) | profile.neighbours | profile.described_by
    if context.mention.kind not in profile.kinds:
        return context.has_nearby(profile.own_words) or context.following in profile.after & profile.neighbours
    if context.mention.kind != "name":
        return context.has_nearby(signs)
    if context.following in profile.after & profile.neighbours:
        return True
    if profile.leading_words:
        return context.previous in profile.leading_words and not signs.isdisjoint(context.before[:_REACH])
    if context.previous in profile.before | signs | {"is", "now"} and context.has_nearby(signs):
        return True
    return context.following in (with_synonyms(profile.own_words) | {"is"}) and not signs.isdisjoint(
        context.after[:_REACH]
    )


def _stands_as_name(profile: Profile, context: _Context) -> bool:
    """Return whether capitalised words stand where the name of a place, or of anything else, would."""
    if context.is_answer and context.question & profile.kind_words:
        return True
    if profile.is_place:
        asks_where = context.is_answer and "where" in context.question
        return context.previous in _BEFORE_PLACES or asks_where or context.has_nearby(profile.kind_words)
    if context.previous in _ONLY_BEFORE_PLACES | {"a", "an"}:
        return False
    if context.previous == "by" and "by" not in profile.before:
        return False  # It is who made the thing.
    # A single word may have its capital by accident, so it must be put forward as a name.
    introducing = _BEFORE_NAMES | profile.own_words | profile.before
    is_described = context.following == "is" and context.has_nearby(profile.own_words)
    return " " in context.value or is_described or not introducing.isdisjoint(context.before[:2])


def _context(utterance: Utterance, mention: Mention, mentions: list[Mention]) -> _Context:
    """Return the mention's context. The words beyond another value of its kind belong to that one."""
    line = utterance.line
    rivals = [other for other in mentions if other.kind == mention.kind != "name"]
    left = max((other.end for other in rivals if other.end <= mention.start), default=0)
    right = min((other.start for other in rivals if other.start >= mention.end), default=len(line))
    before, after = words_around(line[left:right], mention.start - left, mention.end - left)
    return _Context(
        mention,
        value=line[mention.start : mention.end],
        before=before,
        after=after,
        question=set(terms(utterance.question.line)) if utterance.question else set(),
        is_answer=utterance.is_only(mention.start, mention.end),
    )


def _asks_about_another(question: str) -> bool:
    """Return whether a question is like "Where does your sister live?", and so not about whoever answers it."""
    holder = holder_of(question, len(question))
    if holder and holder.person in (Person.PRONOUN, Person.OTHER):
        return True
    return _NAMES_ANOTHER.search(question) is not None


def _thing_asked_about(question: str, profile: Profile) -> str:
    """Return "tax return" for "When is the tax return due?", or USER if the question names nothing."""
    own = profile.cues | profile.kind_words
    telling = [word for word in _WORD.findall(question) if set(stems(word, FILLER_WORDS)) - own]
    return " ".join(telling) or USER


def _named_subject(line: str, mention: Mention, mentions: list[Mention], holder: Holder | None) -> str | None:
    """Return the thing that the sentence names besides the value, if there is no doubt which."""
    if holder and holder.name:
        return holder.name
    others = [other for other in mentions if other != mention and other.kind in ("name", "code")]
    if len(others) != 1:
        return None
    return line[others[0].start : others[0].end]


def _sole_best(scored: list[tuple[float, Profile]]) -> Profile | None:
    top = max((score for score, _ in scored), default=0.0)
    best = [profile for score, profile in scored if score == top]
    return best[0] if len(best) == 1 else None
