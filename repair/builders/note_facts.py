"""Read a note's passages with the default schema's rules, so that it is superseded when the graph's facts would be."""

from collections.abc import Sequence
from functools import cache

import regex

from sourcekeep.repair.builders.analysis import Source
from sourcekeep.repair.builders.items import Stated
from sourcekeep.repair.builders.kg_conversation import Utterance, utterances_of
from sourcekeep.repair.builders.kg_reading import Reader
from sourcekeep.repair.builders.kg_rules import Rules
from sourcekeep.repair.builders.kg_schema import USER, Schema, default_schema
from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.builders.topics import category_of

# The predicates that can end or have one value, with words of which a sentence must have one to be worth reading.
# Topics (topics.py) serve the other dates, decisions and codes.
_HINT_BY_PREDICATE = {
    "lives_in": r"liv(?:es?|ing)|moved|relocated|based|left",
    "address": r"address|lives?|moved",
    "works_at": r"work(?:s|ing)?|job|joined|left|quit|resigned|laid|fired|employer",
    "reports_to": r"manager|boss|reports?",
    "email": r"e-?mail|reach",
    "phone": r"phone|mobile|cell",
    "allergic_to": r"allergic",
    "deadline": r"deadline|due",
    "owner": r"own(?:s|ed|er)?|responsible|charge|over|(?:re)?assigned",
    "task": r"ll|will|(?:needs?|has|have) to|must|to-?do|item|task|step|remind"
    r"|done|finished|completed|sent|paid|wrote|bought|(?:ed|written) (?:the|my|your|our)",
}
_HINTS = {name: regex.compile(rf"(?i)(?:{hint})\b") for name, hint in _HINT_BY_PREDICATE.items()}
_ANY_HINT = regex.compile("(?i)(?:{})\\b".format("|".join(_HINT_BY_PREDICATE.values())))
_LONGEST_SENTENCE = 200  # characters; a longer one says more than its facts
_SPEAKS_OF_SOMEONE = regex.compile(r"(?i)\b(?:I|we)\b|\b(?:is|are) (?:now )?(?:done|finished)")


class NoteFacts:
    """The facts in the passages of one unit."""

    def __init__(self, passages: list[Passage]):
        self._utterances = {_place(utterance.passage): utterance for utterance in utterances_of(passages)}

    def of(self, sources: Sequence[Source]) -> tuple[Stated, ...]:
        """Return the facts and endings in the passages, and in the questions that they answer."""
        stated: list[Stated] = []
        for source in sources:
            if not _may_state(source):
                continue
            for passage in source.with_lead():
                if utterance := self._utterances.get(_place(passage)):
                    stated += _read(utterance, is_answer=source.needs_lead)
        return tuple(dict.fromkeys(stated))


def _may_state(source: Source) -> bool:
    """Return False for most of an agent's advice, which is the bulk of a history and slow to read."""
    if len(source.text) > _LONGEST_SENTENCE:
        return False
    if source.passage.event.role == "user":
        return True
    return _SPEAKS_OF_SOMEONE.search(source.text) is not None or category_of(source.text) is not None


def _read(utterance: Utterance, *, is_answer: bool) -> list[Stated]:
    text = utterance.line
    if is_answer and utterance.question:
        text = f"{utterance.question.line} {text}"
    if not _ANY_HINT.search(text):
        return []
    stated = []
    for predicate, hint in _HINTS.items():
        if hint.search(text):
            rules = _rules_for(predicate)
            items = rules.facts_in(utterance, Reader(rules.profiles))
            facts = [Stated(*item.fact, item.topic) for item in items if item.fact]
            # "The deadline has moved" names no thing. Topics decide that case, and with more caution.
            is_personal = rules.profiles[predicate].predicate.personal
            stated += [fact for fact in facts if is_personal or fact.subject != USER]
    return stated


@cache
def _rules_for(predicate: str) -> Rules:
    return Rules(Schema(predicates={predicate: default_schema().predicates[predicate]}))


def _place(passage: Passage) -> tuple[int, int]:
    return passage.event.position, passage.end
