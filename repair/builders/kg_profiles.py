"""Work out from a predicate's name, description and examples what its values look like and which words go with them."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS
from sourcekeep.repair.builders.kg_mentions import find_mentions
from sourcekeep.repair.builders.kg_schema import USER, Example, Predicate, Schema
from sourcekeep.repair.builders.kg_stance import Stance, stance_of
from sourcekeep.repair.text.words import stem, stems, words

_PLACE_WORDS = "city town area location place region country neighborhood neighbourhood destination origin"
_WORDS_BY_KIND = {
    "name": f"name title {_PLACE_WORDS}",
    "date": "date day",
    "time": "time",
    "amount": "price amount cost fare fee total",
    "number": "number count quantity",
    "code": "id code reference",
    "phone": "phone telephone",
    "email": "email",
    "url": "url link website",
    "address": "address street",
}
_KIND_BY_STEM = {word: kind for kind, text in _WORDS_BY_KIND.items() for word in stems(text)}
_PLACE_STEMS = frozenset(stems(_PLACE_WORDS))
_VAGUE_KINDS = {"name", "number", "address"}  # In "phone number" or "email address", the other word decides.
_ALSO_TAKES = {"code": {"number", "phone"}, "amount": {"number"}, "number": {"amount"}}
# Other ways in which people say a word of a predicate's name.
_ALSO_SAID = {
    "origin": "from leave",
    "destination": "to",
    "departure": "depart leave",
    "arrival": "arrive land",
    "return": "back",
    "new": "add create another",
    "deadline": "due",
    "owner": "own",
    "employer": "work",
}
_SYNONYMS = {stem(word): set(map(stem, others.split())) for word, others in _ALSO_SAID.items()}
_ASK_FOR_NOTHING = {"number", "id", "to", "in", "at", "by", "over", "will", "like"}
_TAKE_PARTICLES = frozenset(stems("check pick drop sign log take follow start kick cut pay move clock"))
_PARTICLES = ("in", "out", "up", "off")
_CAMEL_CASE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_PHRASAL_VERB = regex.compile(rf" (?=(?:{'|'.join(_PARTICLES)}) \w)")  # the first space of "check in date"
_REACH = 3  # words on each side of a value
_AS_DETAIL = frozenset([Stance.WANTED, Stance.REQUESTED])


@dataclass
class Profile:
    """What a schema tells of one predicate. All its words are stems."""

    name: str
    predicate: Predicate
    kinds: set[str] = field(default_factory=set)  # of mention; empty if its values have no form to know them by
    kind_words: set[str] = field(default_factory=set)  # "date" in `delivery_date`
    own_words: set[str] = field(default_factory=set)  # "delivery" in `delivery_date`
    leading_words: set[str] = field(default_factory=set)  # "from" for `from_city` or `origin`
    described_by: set[str] = field(default_factory=set)
    before: set[str] = field(default_factory=set)  # the word before a value, in each example
    after: set[str] = field(default_factory=set)
    neighbours: set[str] = field(default_factory=set)  # the meaningful words near a value
    setting: dict[str, float] = field(default_factory=dict)  # the words of its examples, by how rare they are
    values: set[str] = field(default_factory=set)  # those of its examples, in lower case
    names_subject: bool = False  # Its examples are about things that they name, and not about the user.
    is_open: bool = False  # Its values can be any words.
    is_detail: bool = False  # It can be a detail of a request, as a city can and an employer cannot.

    @cached_property
    def cues(self) -> set[str]:
        """The words by which a question can ask for it."""
        declared = {stem(cue) for cue in self.predicate.cues} | self.own_words
        return (declared or self.kind_words) - _ASK_FOR_NOTHING

    @property
    def is_place(self) -> bool:
        """Whether its name says that its values are places."""
        return not self.kind_words.isdisjoint(_PLACE_STEMS)

    @property
    def is_inferred(self) -> bool:
        """Whether it is found from this profile, because the schema gives no patterns or cues for it."""
        predicate = self.predicate
        has_subject = predicate.personal or (self.names_subject and not predicate.fields and predicate.type == "text")
        return bool(self.kinds) and has_subject and not predicate.patterns and not predicate.cues

    @property
    def stands_if(self) -> frozenset[Stance]:
        """How its facts may be put forward, besides being stated."""
        return _AS_DETAIL if self.is_detail else frozenset()

    def takes(self, kind: str) -> bool:
        """Return whether a mention of this kind can be its value."""
        return any(kind == own or kind in _ALSO_TAKES.get(own, ()) for own in self.kinds)


def profiles_of(schema: Schema) -> dict[str, Profile]:
    """Return the profile of each predicate, by its name."""
    profiles = {name: _from_declaration(name, predicate) for name, predicate in schema.predicates.items()}
    spread = Counter(word for example in schema.examples for word in set(stems(example.text, FILLER_WORDS)))
    for example in schema.examples:
        setting = _without_values(example)
        for subject, name, value in example.facts:
            _learn(profiles[name], example.text, setting, subject, value)
            profiles[name].setting.update(
                {word: 1 / spread[word] for word in stems(setting, FILLER_WORDS) if spread[word]}
            )
    for profile in profiles.values():
        profile.is_open = profile.is_open or not profile.kinds
    return profiles


def finds_facts_by_words(schema: Schema) -> bool:
    """Return whether the schema's own wording decides what is found in prose, so that it can test guesses at it."""
    profiles = profiles_of(schema).values()
    return any(each.predicate.patterns or each.predicate.cues or each.is_inferred for each in profiles)


def with_synonyms(wanted: set[str]) -> set[str]:
    """Return these stems of a predicate's name, and those of the other ways to say them."""
    return wanted.union(*(_SYNONYMS.get(word, ()) for word in wanted))


def terms(text: str) -> list[str]:
    """Return the stem of each word. "Checking in" also gives "checkin", as `check_in_date` does."""
    result: list[str] = []
    for word in words(text):
        if word in _PARTICLES and result and result[-1] in _TAKE_PARTICLES:
            result.insert(-1, result[-1] + word)
        result.append(stem(word))
    return result


def _words_of_name(name: str) -> list[str]:
    spaced = " ".join(words(_CAMEL_CASE.sub(" ", name)))
    return stems(_PHRASAL_VERB.sub("", spaced))


def words_around(line: str, start: int, end: int) -> tuple[list[str], list[str]]:
    """Return the terms before a value and those after it, both nearest first."""
    after = line[end:]
    if line[start:end].endswith("%") or after.startswith("%"):
        after = f"percent {after}"
    return terms(line[:start])[::-1], terms(after)


def _from_declaration(name: str, predicate: Predicate) -> Profile:
    profile = Profile(name, predicate)
    name_words = _words_of_name(name)
    profile.leading_words = with_synonyms(set(map(stem, words(name)))) & {"from", "to", "at", "by", "in", "on", "with"}
    profile.kind_words = {word for word in name_words if word in _KIND_BY_STEM}
    profile.own_words = set(name_words) - profile.kind_words
    profile.described_by = set(stems(predicate.description, FILLER_WORDS))
    profile.is_detail = predicate.type == "code" or bool(profile.kind_words and not predicate.patterns)

    named_kinds = {_KIND_BY_STEM[word] for word in profile.kind_words}
    if predicate.type != "text":
        profile.kinds = {predicate.type}
    elif named_kinds:
        profile.kinds = named_kinds - _VAGUE_KINDS or named_kinds
    else:
        profile.kinds = {_KIND_BY_STEM[word] for word in profile.described_by if word in _KIND_BY_STEM}
    return profile


def _learn(profile: Profile, text: str, setting: str, subject: str, value: str) -> None:
    """Add what one fact of an example shows. `setting` is the example's text with its values blanked out."""
    start = text.find(value)
    if start < 0 or not value:
        return
    end = start + len(value)
    profile.values.add(value.casefold())
    profile.names_subject = subject != USER and subject in text
    if stance_of(text, start, end, by_user=True) in _AS_DETAIL:
        profile.is_detail = True

    if profile.predicate.type == "text":
        within = [mention for mention in find_mentions(text) if mention.start < end and start < mention.end]
        if len(within) == 1:
            profile.kinds.add(within[0].kind)
        elif value[0].isupper():
            profile.kinds.add("name")
        elif not profile.kind_words:
            profile.is_open = True

    before, after = words_around(setting[:start] + value + setting[end:], start, end)
    profile.before.update(before[:1])
    profile.after.update(after[:1])
    near = before[:_REACH] + after[:_REACH]
    meaningful = {"percent", *stems(setting, FILLER_WORDS)}
    profile.neighbours.update(word for word in near if word in meaningful and word.isalpha())


def _without_values(example: Example) -> str:
    """Return the example's text with zeros in place of its subjects and objects."""
    text = example.text
    for subject, _, value in example.facts:
        for term in (value, subject):
            text = text.replace(term, "0" * len(term))
    return text
