"""Check a fact that a writer offers against the schema and the passages that it was shown."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS, Source
from sourcekeep.repair.builders.items import Item
from sourcekeep.repair.builders.kg_conversation import Claim, Utterance
from sourcekeep.repair.builders.kg_mentions import Mention, find_mentions, overlap
from sourcekeep.repair.builders.kg_profiles import Profile
from sourcekeep.repair.builders.kg_schema import MAX_OBJECT_LENGTH, USER, Predicate, ValueType
from sourcekeep.repair.builders.kg_stance import Holder, Person, holder_of
from sourcekeep.repair.text.values import Contents, Value, find_values
from sourcekeep.repair.text.words import stem, stems, words

_WORDS_FOR_THE_USER = {"user", "the user", "customer", "the customer", "i", "me", "my", "you", "your", "we"}
_MIN_LETTERS_IN_CODE = 5  # Fewer letters with no digit make an airport, a currency or an acronym.
_MAX_WORDS_IN_NAME = 6
_NOT_IN_A_NAME = regex.compile(r"[\d@_]")
_VALUE_KINDS_BY_TYPE = {
    "code": {"code", "number", "phone"},
    "number": {"number", "amount"},
    "amount": {"amount", "number"},
    "date": {"date", "day"},
    "time": {"time"},
    "email": {"email"},
    "phone": {"phone", "code", "number"},
}
_RELATIVE_DATE = regex.compile(
    r"(?i)\b(?:today|tomorrow|yesterday|\w+day|next \w+|\d+(?:st|nd|rd|th)|\d+[./]\d+[./]\d+)\b"
)
_TIME_OF_DAY = regex.compile(r"(?i)\b(?:noon|midnight|morning|afternoon|evening|night|o.clock)\b")


class Triple(NamedTuple):
    """A fact as a writer offered it, not yet checked."""

    subject: str
    predicate: str
    object: str


class Prose(NamedTuple):
    """A sentence for the writer, with what the rules made of it."""

    utterance: Utterance
    taken: dict[Mention, str]  # the predicate of each value of which the rules made a fact


def ground_triple(triple: Triple, profile: Profile, shown: Sequence[Prose]) -> Item | None:
    """Return the triple as a fact or an ending that cites its sources, or None if it must be rejected.

    One sentence must have its object, of the predicate's type, say it of its subject, and say that it is the case.
    """
    if not _has_type(triple.object, profile.predicate.type):
        return None
    if words(triple.subject) in (words(triple.object), words(triple.predicate)):
        return None

    for index, (utterance, taken) in enumerate(shown):
        place = _locate(utterance.line, triple.object)
        if place is None or _disagrees_with_rules(triple, utterance.line, place, taken):
            continue
        if _has_cue(utterance, profile.predicate) and _fits_examples(utterance.line, place, profile):
            earlier = [prose.utterance for prose in shown[:index]]
            item = _trace_subject(triple, profile, utterance, place, earlier)
            if item:
                return item
    return None


def _trace_subject(
    triple: Triple, profile: Profile, utterance: Utterance, place: Mention, earlier: list[Utterance]
) -> Item | None:
    """Return the fact as an item if the utterance says it of its subject, who may be named in an earlier one."""
    holder = holder_of(utterance.line, place.start)
    context = []
    if utterance.question and utterance.is_only(place.start, place.end):
        context.append(utterance.question)

    subject: str | None = triple.subject
    if triple.subject.casefold() in _WORDS_FOR_THE_USER:
        is_of_another = holder and holder.person in (Person.OTHER, Person.PRONOUN)
        subject = None if is_of_another or not profile.predicate.personal else utterance.subject_for(holder)
    elif _is_of_someone_else(triple.subject, utterance, place, holder):
        subject = None
    elif triple.subject.casefold() != (utterance.passage.event.name or "").casefold():
        naming = [said.passage for said in [*earlier, utterance] if _locate(said.line, triple.subject)]
        if not naming:
            return None
        context.append(naming[-1])
    if not subject:
        return None
    is_code = profile.predicate.type == "code"
    claim = Claim(subject, triple.predicate, triple.object, place.start, place.end, profile.stands_if, is_code)
    return utterance.bears_out(claim, "model", *context)


def _is_of_someone_else(subject: str, utterance: Utterance, place: Mention, holder: Holder | None) -> bool:
    """Return whether the sentence says the value of another than this subject, who is not the user."""
    if holder is None or holder.person is Person.PRONOUN:
        return False
    if set(words(subject)) & set(words(holder.name)):
        return False
    if holder.person is Person.FIRST and subject.casefold() == (utterance.passage.event.name or "").casefold():
        return False
    if holder.person is Person.SECOND and subject.casefold() == (utterance.passage.event.name or "").casefold():
        return True
    # A thing may be named between the holder and the value, as in "My flight HAT052 leaves on May 21".
    named = _locate(utterance.line, subject)
    if named is None:
        return True
    if named.start > place.start:
        return holder_of(utterance.line, len(utterance.line)) != holder
    is_code = any(map(str.isdigit, subject))
    return not is_code and named.end < holder.start


def _disagrees_with_rules(triple: Triple, line: str, place: Mention, taken: dict[Mention, str]) -> bool:
    """Return whether the rules gave the object to another predicate, or took it with other bounds."""
    for mention, predicate in taken.items():
        is_same = predicate == triple.predicate and words(triple.object) == words(line[mention.start : mention.end])
        if overlap(place, mention) and not is_same:
            return True
    return False


def _locate(line: str, text: str) -> Mention | None:
    """Return where the sentence has the text: a single value in any spelling, and anything else word for word."""
    contents = Contents(line)
    values = find_values(text)
    if not all(map(contents.has, values)):
        return None
    if contents.has_phrase(text):
        phrase = r"[\W_]*".join(map(regex.escape, words(text)))
        match = regex.search(rf"(?i)\b{phrase}\b", line) or regex.search(f"(?fi){phrase}", line)
        return Mention("", *match.span()) if match else Mention("", 0, len(line))
    if _is_one_value(text, values):
        for value in contents.values:
            if Contents(line[value.start : value.end]).has(values[0]):
                return Mention("", value.start, value.end)
    return None


def _fits_examples(line: str, place: Mention, profile: Profile) -> bool:
    """Return whether the object is of the kind that the schema implies for a predicate with no declared type."""
    if profile.is_open or profile.predicate.type != "text" or not profile.is_inferred or not line.isascii():
        return True
    for mention in find_mentions(line):
        if overlap(mention, place):
            return profile.takes(mention.kind)
    return False


def _is_one_value(text: str, values: list[Value], spare_characters: int = 0) -> bool:
    if len(values) != 1:
        return False
    value_length = values[0].end - values[0].start
    return len(text) - value_length <= spare_characters


def _has_cue(utterance: Utterance, predicate: Predicate) -> bool:
    """Return whether the sentence, or what it answers or points back to, has a word that the predicate requires."""
    if not predicate.cues:
        return True
    passages = Source(utterance.passage).with_lead()
    if utterance.question:
        passages.append(utterance.question)
    stemmed_text = _stemmed(" ".join(passage.line for passage in passages))
    return any(_stemmed(cue) in stemmed_text for cue in predicate.cues)


def _stemmed(text: str) -> str:
    """Return the stems of all words, each between spaces, so that a search for a substring matches whole words."""
    return f" {' '.join(map(stem, words(text)))} "


def _has_type(text: str, value_type: ValueType) -> bool:
    """Return whether the text can be the object of a predicate of this type."""
    if len(text) > MAX_OBJECT_LENGTH or text.casefold() == USER:
        return False
    if not stems(text, FILLER_WORDS):
        return False
    if value_type == "text":
        return True
    if value_type == "name":
        return _looks_like_name(text)
    if value_type == "date" and _RELATIVE_DATE.search(text):
        return True
    if value_type == "time" and _TIME_OF_DAY.search(text):
        return True
    if value_type == "code" and text.isalpha() and len(text) < _MIN_LETTERS_IN_CODE:
        return False

    values = find_values(text)
    # The spare character allows for a sign such as the "#" of "#4471".
    if value_type in ("code", "phone", "email") and not _is_one_value(text, values, spare_characters=1):
        return False
    return any(value.kind in _VALUE_KINDS_BY_TYPE[value_type] for value in values)


def _looks_like_name(text: str) -> bool:
    if text[0].islower() or _NOT_IN_A_NAME.search(text):
        return False
    return len(text.split()) <= _MAX_WORDS_IN_NAME
