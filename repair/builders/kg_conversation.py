"""Read each sentence with the question before it and the reply after it, and decide what it bears out.

Every fact from prose passes through `Utterance.bears_out`, whether a rule or a model proposed it.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import regex

from sourcekeep.repair.builders.items import Cited, Item
from sourcekeep.repair.builders.kg_schema import USER
from sourcekeep.repair.builders.kg_stance import Holder, Person, Stance, is_question, stance_of, stance_of_answer
from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.builders.speakers import implied_subject

# The `topic` of an item which says that its fact has stopped being true. Views apply it, and never show it.
ENDING = "ending"
_ACCEPTS = regex.compile(
    r"(?i)^\W*(?:(?:oh|ah|well|thanks|thank you)\W+)?(?:yes|yeah|yea|yep|yup|sure|ok|okay|correct|right|exactly|perfect"
    r"|great|fine|good|agreed|confirmed|absolutely|please do|go ahead|do it|I do\W*$|I am\W*$"
    r"|(?:(?:that|this|it)(?:['’]s| is| will| would)?(?: be| all)? )?"
    r"(?:sounds?|works?|suits|right|correct|fine|good|great|perfect))\b"
)
_OBJECTS = regex.compile(r"(?i)\b(?:but|no|not|instead|actually|change|rather|wrong|bad|else|other|another)\b|n['’]t\b")
_OPENS_READING_BACK = regex.compile(
    r"(?i)(?:\b(?:please|(?:can|could) you|let['’]?s|let me)|^\W*(?:just |so )?to) (?:confirm|verify)\b"
)
_CLOSES_READING_BACK = regex.compile(r"(?i)\b(?:correct|right)\?")
_ASKS_FOR = regex.compile(r"(?i)\b(?:please|tell me|let me know|I need your)\b")
_ONLY_INTRODUCES = regex.compile(
    r"(?i)^\W*(?:(?:sure|yes|yeah|ok|okay|oh|well|um|of course|it|that|is|s|would|be|in|at|on|for|by|to)\b\W*)*$"
)
_ONLY_CLOSES = regex.compile(r"(?i)^\W*(?:(?:please|thanks|thank you|now|these days)\W*)*$")
_NAMED_NOT_STATED = regex.compile(r"(?i)(?<!\b(?:is|was|be|now|not(?: \w+){0,2}))[ :#]+$(?<=\w[ :#]+)")


class Claim(NamedTuple):
    """A fact that has been proposed, with the place of its object in the sentence."""

    subject: str
    predicate: str
    object: str
    start: int
    end: int
    stands_if: frozenset[Stance] = frozenset()  # how it may be put forward, besides being stated
    is_code: bool = False


@dataclass(frozen=True, slots=True)
class Utterance:
    """A sentence in its place in a conversation."""

    passage: Passage
    line: str
    question: Passage | None  # what the turn before asked
    reply: Passage | None  # the first sentence of the next turn, if someone else speaks it
    awaits_confirmation: bool  # It reads details back for the listener to confirm.

    def bears_out(self, claim: Claim, origin: str, *context: Passage) -> Item | None:
        """Return the claim as a fact or as an ending, or None if the conversation does not make it the case.

        The item cites this sentence, the passages in `context`, and the reply if it took that to accept it.
        """
        stance = self._stance(claim)
        cited = [self.passage, *context]
        is_put_to_listener = stance is Stance.ASKED or (self.awaits_confirmation and stance is not Stance.ENDED)
        if stance in (Stance.DENIED, Stance.SUPPOSED, Stance.REPORTED):
            return None
        if is_put_to_listener:
            if not self.reply or not self.is_accepted:
                return None
            cited.append(self.reply)
        if stance in (Stance.WANTED, Stance.REQUESTED) and stance not in claim.stands_if:
            return None
        sources = sorted({Cited.of(passage.event) for passage in cited})
        topic = ENDING if stance is Stance.ENDED else ""
        return Item(origin, sources, fact=(claim.subject, claim.predicate, claim.object), topic=topic)

    def may_bear_out(self, start: int, end: int) -> bool:
        """Return whether any fact or ending could be made of the value between these offsets."""
        most_lenient = Claim(USER, "", "", start, end, stands_if=frozenset(Stance), is_code=True)
        return self.bears_out(most_lenient, "") is not None

    @property
    def is_accepted(self) -> bool:
        """Whether the reply agrees, and without reservation."""
        if self.reply is None:
            return False
        return bool(_ACCEPTS.match(self.reply.line)) and not _OBJECTS.search(self.reply.line)

    @property
    def speaker(self) -> str:
        """The subject of a fact about whoever says this sentence."""
        event = self.passage.event
        if event.role == "user" and not (self.passage.in_group and event.name):
            return USER
        return event.name or event.role

    def is_only(self, start: int, end: int) -> bool:
        """Return whether the sentence answers a question with nothing but the value between these offsets."""
        if self.question is None:
            return False
        return bool(_ONLY_INTRODUCES.match(self.line[:start]) and _ONLY_CLOSES.match(self.line[end:]))

    def subject_for(self, holder: Holder | None) -> str | None:
        """Return whom a clause with this holder is about, or None if the sentence does not say."""
        if holder is None:
            return implied_subject(self.passage)
        event = self.passage.event
        if holder.person is Person.FIRST and event.role == "user":
            return self.speaker
        if holder.person is Person.SECOND:
            return None if event.role == "user" else USER
        if holder.person is Person.FIRST:
            return implied_subject(self.passage)
        return holder.name or None

    def _stance(self, claim: Claim) -> Stance:
        if self.question and self.is_only(claim.start, claim.end) and not is_question(self.line):
            return stance_of_answer(self.question.line)
        by_user = self.passage.event.role == "user"
        stance = stance_of(self.line, claim.start, claim.end, by_user=by_user)
        if claim.is_code and stance in (Stance.DENIED, Stance.ASKED):
            # "I never got order 4471" and "Has order 4471 left?" take it as given that there is such an order.
            is_in_doubt = self.line.startswith(("?", " is not", " isn"), claim.end)
            if _NAMED_NOT_STATED.search(self.line[: claim.start]) and not is_in_doubt:
                return Stance.STATED
        return stance


def utterances_of(passages: list[Passage]) -> list[Utterance]:
    """Return an utterance for each of a segment's passages, in order."""
    turns = [list(turn) for _, turn in groupby(passages, key=lambda passage: passage.event.position)]
    utterances = []
    for number, turn in enumerate(turns):
        question = None
        if number and _are_in_dialogue(turns[number - 1], turn):
            question = _last_question(turns[number - 1])
        reply = None
        if number + 1 < len(turns) and _are_in_dialogue(turn, turns[number + 1]):
            reply = turns[number + 1][0]

        read_back = _read_back(turn)
        last_question = _last_question(turn) if reply else None
        for at, passage in enumerate(turn):
            awaits_confirmation = at in read_back
            # A "yes" answers the last of several questions.
            is_passed_over = passage is not last_question and passage.text.endswith("?") and not awaits_confirmation
            own_reply = None if is_passed_over else reply
            utterances.append(Utterance(passage, passage.line, question, own_reply, awaits_confirmation))
    return utterances


def _read_back(turn: list[Passage]) -> range:
    """Return the places in an assistant's turn of the sentences that it asks the listener to confirm."""
    if turn[0].event.role == "assistant":
        for at, passage in enumerate(turn):
            if _OPENS_READING_BACK.search(passage.text):
                return range(at, len(turn))
            if _CLOSES_READING_BACK.search(passage.text):
                return range(max(0, at - 1), at + 1)
    return range(0)


def _are_in_dialogue(first: list[Passage], second: list[Passage]) -> bool:
    one, other = first[0].event, second[0].event
    return {one.role, other.role} <= {"user", "assistant"} and (one.role, one.name) != (other.role, other.name)


def _last_question(turn: list[Passage]) -> Passage | None:
    for passage in reversed(turn[-3:]):
        if is_question(passage.text) or _ASKS_FOR.search(passage.text):
            return passage
    return None
