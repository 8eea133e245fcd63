"""Tell from the wording of an English sentence whether it says that a value is the case, and of whom."""

from enum import Enum, auto
from typing import NamedTuple

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS


class Stance(Enum):
    """How a sentence puts a value forward."""

    STATED = auto()  # I live in Oslo.
    WANTED = auto()  # I want to live in Oslo.
    REQUESTED = auto()  # Can you find a flat in Oslo?
    ASKED = auto()  # Do you live in Oslo?
    DENIED = auto()  # I never lived in Oslo.
    ENDED = auto()  # I no longer live in Oslo.
    SUPPOSED = auto()  # If I lived in Oslo, ...
    REPORTED = auto()  # Bob says that I live in Oslo.


class Person(Enum):
    """Whom a clause is about, by its grammar."""

    FIRST = auto()
    SECOND = auto()
    PRONOUN = auto()  # he, she or they
    OTHER = auto()  # someone who is named, or described as in "my sister"


class Holder(NamedTuple):
    """The one of whom a value is said."""

    person: Person
    start: int
    name: str = ""


_NEW_SUBJECT = r"(?:I|we|my|our|you|your|he|she|they|it|there|the|can|could|please|\p{Lu}\p{Ll}+)\b"
# A supposition or a report reaches to the end of its part of the sentence, and a denial to the end of its clause.
_PART_BREAK = regex.compile(r";|\b(?:but|however|though|although)\b")
_CLAUSE_BREAK = regex.compile(
    rf"{_PART_BREAK.pattern}|, (?!or |nor )|: | \p{{Pd}} |\b(?:because|since|while|whereas)\b"
    r"|(?<=\w[.!?])(?=\p{Lu}\p{Ll})"  # where the space between two sentences is missing
    rf"| (?:and|so) (?={_NEW_SUBJECT}|now\b)"
)
_POLITE_IF = (
    r"(?:possible|so|not|needed|there(?:['’]s| is| are) any\w*|you (?:can|could|need|want|like|would|do)"
    r"|(?:that|it)(?:['’]s| is) (?:ok|okay|fine|possible|all right)|(?:that|it) helps)\b"
)
_IF = rf"\b(?:if(?! {_POLITE_IF})|unless|whether|in case(?! \S*\d)|provided that|as long as)\b"
_CONDITION = regex.compile(rf"(?i){_IF}")
_NOT_YET = regex.compile(r"(?i)\W*(?:when|once|after|as soon as) (?:I|we|you)\b(?!.*(?:\bwill|['’]ll)\b)")
_FUTURE = regex.compile(r"(?i)\bwill\b|['’]ll\b")
_SUPPOSING = regex.compile(
    rf"(?i){_IF}|\b(?:suppos(?:e|ing)|imagin\w+|pretend\w*|assum(?:e|ing)|hypothetical\w*|wish(?! to)|dream\w*"
    r"|let['’]?s say|role-?play\w*|for example|for instance|in (?:my|the|this) (?:story|novel|game))\b"
    r"|^\W*(?:say|were I|had I)\b"
)
_HEDGE = regex.compile(
    r"(?i)\b(?:might|maybe|perhaps|possibly|hop(?:e|es|ing)|doubt|considering|thinking (?:of|about)|almost|some ?day"
    r"|(?:I|we|he|she|they) (?:may|could)|may (?:be|have|move))\b"
    r"|(?:\bwould|['’]d)\b(?! (?:\w+ )?(?:like|love|prefer|rather)| (?:you|it|that)\b|(?<=\bit would) be\b)"
)
_REPORTS = r"(?:sa(?:ys|id)|claim(?:s|ed)|th(?:inks|ought)|believe[sd]|told|tells|wrote|insist(?:s|ed))"
_REPORTING = regex.compile(
    rf"(?i)(?<!\b(?:I|we)(?: just| already| have|['’]ve)? )\b{_REPORTS}\b|\b(?:they|people|some) (?:say|think|claim)\b"
    r"|\b(?:I thought|heard|rumou?r\w*|apparently|allegedly|reportedly|supposedly|according to)\b"
)
_REPORTING_AFTER = regex.compile(
    rf"(?i)[,\"”] ?(?:(?:or so )?(?!I |we )(?:\w+ ){{1,2}}{_REPORTS}\W*$|according to|apparently|I heard)"
)
_NOT = r"(?:\bnot\b(?! only| just)|n['’]t\b|\b(?:dont|doesnt|cannot|never|neither|nor|instead of|rather than)\b)"
_DENYING = regex.compile(
    rf"(?i){_NOT}|\b(?:nobody|no one|unable|false that|untrue|denie[sd])\b|\b(?:have|has|is|are) no\b"
    r"|(?<!(?:have|has|['’]ve) )\b(?:lived|worked)\b"
)
_DENYING_AFTER = regex.compile(
    r"(?i) (?:(?:is|was|are|does|did|has|will)(?: not|n['’]t| never| wrong| incorrect)|never|won['’]t)\b"
)
_PRESENT_DENIAL = regex.compile(
    r"(?i)(?: (?:do|does)(?: not|n['’]?t)|(?<=\b(?:am|is|are)|['’](?:m|re|s))(?: not|n['’]t))\b"
)
_DOUBTING = regex.compile(r"(?i)\b(?:think|know|sure|believe|remember|mind|say|saying|true|want|like)\b")
_ENDING_WORDS = r"no longer|used to|stopped|quit(?= \w+ing)|formerly|previously"
_ENDING = regex.compile(
    rf"(?i)(?<!\b(?:am|is|are|get|got|['’]m) (?=used))\b(?:{_ENDING_WORDS}|former|ex(?=-)|my (?:old|previous))\b"
    r"|\b(?:left|quit|resigned from|out of|away from|(?:moved|changed|switched|pushed)\b.* from) $"
)
# These follow a value that is the subject of its clause, as in "Mina no longer owns it".
_ENDING_AFTER = regex.compile(
    r"(?i)(?: is| are)? (?:no longer|used to)\b| \w+(?: not|n['’]t) .* any ?(?:more|longer)\b"
)
_HEDGE_AFTER = regex.compile(r"(?i) (?:might|may be|could|wants to|hopes to)\b")
_ANY_MORE = regex.compile(r"(?i) any ?(?:more|longer)\b")
_TURNED_ROUND = regex.compile(rf"(?i) (?:{_ENDING_WORDS})\b|{_PRESENT_DENIAL.pattern}|{_ANY_MORE.pattern}")
_WANTING = regex.compile(
    r"(?i)\b(?:(?:wants?|needs?|plan(?:s|ning)?|like|love|going|trying|wish|intends?|about) to"
    r"|looking|appl(?:y|ied)\w*)\b"
    r"|(?:\bwill|['’]ll)\b(?! have| be(?! \w+ing))"
)
_OPENING = r"(?i)^\W*(?:(?:ok|okay|so|and|well|yes|no|also|then|please|hi|hey)\W+)*"
_AUXILIARY = r"(?:do|does|did|is|are|am|was|were|has|have|can|could|would|will|shall|should|may)(?:n['’]t)?"
_QUESTION_WORD = r"(?:what|where|when|which|who|whose|why|how)"
_OPENS_QUESTION = regex.compile(rf"{_OPENING}(?:{_AUXILIARY}|{_QUESTION_WORD})\b")
_INVERTED = regex.compile(rf"{_OPENING}{_AUXILIARY} (?:I|you|we|he|she|they|there|my|your)\b")
_OPEN_QUESTION = regex.compile(rf"{_OPENING}{_QUESTION_WORD}\b(?! about| don)")
_REQUEST = regex.compile(
    rf"{_OPENING}(?:(?:can|could|would|will|may) (?:you|I|we)|(?:how|what) about|(?:is|are) there|do you have)\b"
)
_ASKS_OF_THE_PAST = regex.compile(r"(?i)\b(?:did you (?:live|work)|used? to|previous\w*|former\w*|your old)\b")
_TAG = regex.compile(r"(?i)^\W*(?:right|correct|yes|no|ok(?:ay)?|is (?:that|this) \w+|\w+n['’]t \w+)\W*$")

_NAME = r"\p{Lu}[\p{L}-]+(?: \p{Lu}[\p{L}-]*\.?){0,3}"
_VERB = r"(?:['’]s\b| (?:(?:also|now|still|just|no longer) )?(?:is|was|has|will|may|can|\p{Ll}+(?:s|ed)|doesn)\b)"
_RELATIVE = (
    r"(?:wife|husband|partner|spouse|son|daughter|mother|father|mom|mum|dad|parents?|sister|brother|cousin|aunt|uncle"
    r"|(?:boy|girl)?friend|colleague|coworker|boss|manager|neighbou?r|roommate|landlord|doctor|client|kids?|dog|cat)"
)
_HOLDER = regex.compile(
    rf"\b(?:(?P<other>(?i:my|our|your) (?:\p{{Ll}}+ )?{_RELATIVE}\b)(?:,? (?P<name>{_NAME}),?)?(?={_VERB}| live| work)"
    r"|(?P<first>I|[Ww]e|[Mm]y|[Oo]ur)\b|(?<!\b(?i:can|could|would|will|thank) (?=you\b))(?P<second>[Yy]our?)\b"
    r"|(?P<pronoun>(?i:he|she|they|his|her|their|(?:reach|call|contact) (?:him|them)))\b"
    rf"|(?<=^\W*|, |\b(?:and|but|that|while) )(?P<name>{_NAME})(?={_VERB}))"
)
_ONLY_NAMES_THEM = regex.compile(r"(?:['’]s name)?(?: is| was)?(?: now| called| named| no longer| not)?\W*")


def stance_of(line: str, start: int, end: int, *, by_user: bool) -> Stance:
    """Return how the sentence puts forward the value between these offsets."""
    part_before = _PART_BREAK.split(line[:start])[-1]
    part_after = _PART_BREAK.split(line[end:])[0]
    before = _CLAUSE_BREAK.split(line[:start])[-1]
    after = _CLAUSE_BREAK.split(line[end:])[0]

    if _SUPPOSING.search(part_before) or (_FUTURE.search(before) and _CONDITION.search(line[start:end] + part_after)):
        return Stance.SUPPOSED
    if _NOT_YET.match(before) and _FUTURE.search(line):
        return Stance.SUPPOSED
    if _REPORTING.search(part_before) or _REPORTING_AFTER.search(part_after):
        return Stance.REPORTED
    question = _kind_of_question(line, start, end, by_user)
    if question:
        return question
    if _HEDGE.search(before) or _HEDGE_AFTER.match(after):
        return Stance.SUPPOSED
    if _ENDING.search(before) or _ENDING_AFTER.match(after):
        return Stance.ENDED
    if _DENYING.search(before) or _DENYING_AFTER.match(after):
        return Stance.ENDED if _denies_outright(before, after) else Stance.DENIED
    if _WANTING.search(before):
        return Stance.WANTED
    return Stance.STATED


def stance_of_answer(question: str) -> Stance:
    """Return how a bare value is put forward by answering this question."""
    if _SUPPOSING.search(question):
        return Stance.SUPPOSED
    if _ASKS_OF_THE_PAST.search(question):
        return Stance.DENIED
    if _WANTING.search(question) or "would" in question:
        return Stance.WANTED
    return Stance.STATED


def affirmative(line: str) -> str:
    """Return the sentence without the words that deny or end something, so that a pattern can find what that is."""
    return _TURNED_ROUND.sub("", line)


def holder_of(line: str, start: int) -> Holder | None:
    """Return the last person before a value who can be the subject of its clause, if there is one."""
    before = line[:start]
    for match in reversed(list(_HOLDER.finditer(before))):
        name = match["name"] or ""
        if match["other"] and _ONLY_NAMES_THEM.fullmatch(before, match.end()):  # "My sister is Ann" is about me.
            return Holder(Person.SECOND if match["other"][0] in "Yy" else Person.FIRST, match.start())
        if match["other"]:
            return Holder(Person.OTHER, match.start(), name)
        if match["first"]:
            return Holder(Person.FIRST, match.start())
        if match["second"]:
            return Holder(Person.SECOND, match.start())
        if match["pronoun"]:
            return Holder(Person.PRONOUN, match.start())
        if name.split()[0].casefold() not in FILLER_WORDS:
            return Holder(Person.OTHER, match.start(), name)
    return None


def is_question(line: str) -> bool:
    """Return whether the sentence asks something, with a question mark or without."""
    if line.endswith(("?", "？")):
        return True
    return not line.endswith("!") and bool(_INVERTED.match(line) or (_OPEN_QUESTION.match(line) and line[-1].isalnum()))


def _kind_of_question(line: str, start: int, end: int, by_user: bool) -> Stance | None:
    """Return ASKED if the value is what a question is about, REQUESTED if the question takes it as given, or None."""
    if not is_question(line):
        return None
    openings = [clause for clause in _CLAUSE_BREAK.split(line[:start]) if _OPENS_QUESTION.match(clause)]
    if openings:
        takes_as_given = _OPEN_QUESTION.match(openings[0]) or (by_user and _REQUEST.match(openings[0]))
        return Stance.REQUESTED if takes_as_given else Stance.ASKED
    later_clauses = _CLAUSE_BREAK.split(line[end:])[1:]
    if any(_OPENS_QUESTION.match(clause) and not _TAG.match(clause) for clause in later_clauses):
        return None  # "I live in Oslo, what is near me?"
    return Stance.ASKED


def _denies_outright(before: str, after: str) -> bool:
    """Return whether a denial is of the present and has no reservation, as "on Fridays" would be."""
    if not _PRESENT_DENIAL.search(before) or _DOUBTING.search(before):
        return False
    rest = _ANY_MORE.sub("", after).removeprefix(" now")
    return not any(map(str.isalnum, rest))
