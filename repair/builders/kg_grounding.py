"""Check a fact that a writer offers against the schema and the passages that it was shown."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS, Source
from sourcekeep.repair.builders.items import Cited, Item
from sourcekeep.repair.builders.kg_schema import MAX_OBJECT_LENGTH, USER, Predicate, Schema, ValueType
from sourcekeep.repair.builders.speakers import implied_subject
from sourcekeep.repair.text.values import Value, find_values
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


def ground_triple(triple: Triple, schema: Schema, shown: Sequence[Source]) -> Item | None:
    """Return the triple as an item that cites its sources, or None if it must be rejected.

    A fact stands only if one passage has its object, of the predicate's type, and its subject was shown too.
    """
    predicate = schema.predicates.get(triple.predicate)
    if predicate is None or not _has_type(triple.object, predicate.type):
        return None
    if words(triple.subject) in (words(triple.object), words(triple.predicate)):
        return None

    for index, source in enumerate(shown):
        if _mentions(source, triple.object) and _has_cue(source, predicate):
            item = _trace_subject(triple, predicate, shown[: index + 1])
            if item:
                return item
    return None


def _trace_subject(triple: Triple, predicate: Predicate, sources: Sequence[Source]) -> Item | None:
    """Return the fact as an item if its subject occurs in the sources, of which the last must have its object."""
    passage = sources[-1].passage
    cited = Cited.of(passage.event)
    subject = triple.subject.casefold()

    if subject in _WORDS_FOR_THE_USER:
        person = implied_subject(passage)
        if not person or not predicate.personal:
            return None
        return Item("model", [cited], fact=(person, triple.predicate, triple.object))

    fact = (triple.subject, triple.predicate, triple.object)  # orjson cannot serialise a named tuple.
    speaker = passage.event.name or ""
    if subject == speaker.casefold():
        return Item("model", [cited], fact=fact)
    for source in reversed(sources):
        if _mentions(source, triple.subject):
            both_events = {Cited.of(source.passage.event), cited}
            return Item("model", sorted(both_events), fact=fact)
    return None


def _mentions(source: Source, text: str) -> bool:
    """Return whether the passage has the text: a single value in any spelling, and anything else word for word."""
    values = find_values(text)
    if not all(map(source.has, values)):
        return False
    return _is_one_value(text, values) or source.contents.has_phrase(text)


def _is_one_value(text: str, values: list[Value], spare_characters: int = 0) -> bool:
    if len(values) != 1:
        return False
    value_length = values[0].end - values[0].start
    return len(text) - value_length <= spare_characters


def _has_cue(source: Source, predicate: Predicate) -> bool:
    """Return whether the passage, or a lead that it needs, has one of the words that the predicate requires."""
    if not predicate.cues:
        return True
    text = " ".join(passage.line for passage in source.with_lead())
    stemmed_text = _stemmed(text)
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
