"""Tell which category a note falls in, and what it gives a value for, so that a later value can supersede it."""

import re

import regex

from sourcekeep.repair.builders.analysis import CHANGE, FILLER_WORDS, Text
from sourcekeep.repair.builders.items import ENDING, REPLACES, Category
from sourcekeep.repair.builders.kg_stance import Stance, may_end_something, stance_of
from sourcekeep.repair.text.value_patterns import MONTH, WEEKDAY
from sourcekeep.repair.text.values import Value
from sourcekeep.repair.text.words import stems, words

_DAY_NUMBER = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:,? \d{4})?"
_RELATIVE_DAY = rf"{WEEKDAY}|tomorrow|tonight|today|noon|eod|eow"
_RELATIVE_PERIOD = r"end of (?:the |this |next )?\w+|next (?:week|month|year)|in \w+ (?:day|week|month)s?"
_WRITTEN_DATE = rf"{MONTH}(?: {_DAY_NUMBER})?{_YEAR}|{_DAY_NUMBER} (?:of )?{MONTH}{_YEAR}|\d\d?(?:st|nd|rd|th)"
_NUMERIC_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?/\d\d?"
_CLOCK_TIME = r"\d\d?(?::\d\d)? ?[ap]m|\d\d?:\d\d"
_WHEN = (
    r"(?:(?:next|this|the) )?"
    rf"(?:{_RELATIVE_DAY}|{_RELATIVE_PERIOD}|{_WRITTEN_DATE}|{_NUMERIC_DATE}|{_CLOCK_TIME})(?!\w)"
)
# What an owner does, and then how a thing is said to have one.
_HOLDS = (
    r"owns(?! (?:an?|\d+|two|three)\b)|(?:will|to) own|(?:i|we) own(?= the)|responsible for|in charge of"
    r"|(?:tak(?:es?|ing|en)|took) (?:over|ownership)|(?:is|am|are) (?:now )?(?:leading|handling)|will (?:lead|handle)"
    r"|leads(?= the)|(?:is|am) (?:now )?the (?:new )?(?:owner|lead|assignee)"
)
_HELD_BY = r"owned by|(?:re)?assigned to|handed (?:over )?to|owner(?:ship)?(?: of| for| is|:)|assignee|dri\b"
# A note has the category of the first of these that it matches, in lower case.
_CUES: list[tuple[Category, str]] = [
    ("deadline", rf"deadline|due(?! to| diligence)|no later than|cut-?off (?:date|is)|(?:has|have) until {_WHEN}"),
    ("owner", f"{_HOLDS}|{_HELD_BY}"),
    (
        "decision",
        (
            r"decided|decision(?::| is| was)|agreed(?::| to| on| that| we)|settled on|opted|chose"
            r"|(?:have|has|['’]ve|was) (?:chosen|approved)|(?:i|we) approved?"
            r"|(?:['’](?:ll|re|m|s)|will|are|is|am) go(?:ing)? with|let['’]s (?:use|stick|switch|keep)"
        ),
    ),
    (
        "task",
        (
            r"to-?do|action items?|next steps?(?::| is| are)|(?:open )?task(?::| is)|open (?:task|item)s?|remind me to"
            r"|(?:don['’]t|do not) forget to|(?<!you )(?:still )?(?:needs?|has|have) to(?! say| admit)"
            r"|(?:is|are|still|remains) (?:pending|outstanding)|(?:still|remains) open|(?:i|we) (?:must|promised?)"
            r"|(?:(?:i|we)['’]ll|(?:i|we|^(?!(?:you|it|this|that|they|these|there)\b)(?:\w+ )?\w+) will"
            r"|['’](?:m|re) going to)"
            r" (?!be\b|not\b|never|always|need|help|assist|have|try|do my|love|enjoy)\w+"
        ),
    ),
    ("deadline", rf"by {_WHEN}"),
]
_CUE_PATTERNS = [(category, re.compile(rf"(?:\b|(?=['’]))(?:{cue})(?:\b|(?<=:))")) for category, cue in _CUES]
# Every cue has one of these words. Most sentences have none, which is much quicker to tell.
_CUE_WORDS = frozenset(
    """deadline due later cut cutoff until by own owns owner ownership responsible charge over leading handling lead
    leads assignee assigned reassigned handed dri decided decision agreed settled opted chose chosen approve approved
    go going let todo do action step steps task tasks open remind forget need needs has have pending outstanding must
    promise promised ll will""".split()  # noqa: SIM905
)
_DATE = re.compile(rf"(?i)\b{_WHEN}")
_RESCHEDULED = re.compile(
    r"(?i)\b(?:moved?|push(?:ed)?|postponed?|rescheduled?|extend(?:ed)?|delayed|slipped|shifted|changed?|brought)\b"
    rf".*\b(?:to|until|for) {_WHEN}|\bmake that {_WHEN}"
)
_NAME = r"\p{Lu}[\p{L}-]+(?: \p{Lu}[\p{L}-]+)?"
_OWNER = regex.compile(
    rf"{_NAME}(?=(?: (?:now|is|has|will|also))* (?:{_HOLDS}))|(?<=(?:\b(?:by|to|from|is|now|not|instead of)|:) ){_NAME}"
)
_CLAUSE_END = regex.compile(r"(?i);|, (?!\d{4})| (?:because|since|so|but|as|due to) | \p{Pd} ")
_CHOICE_FOR = re.compile(r"\b(?:use|with|chose|chosen|on) .*? for ")  # as in "use Redis for the cache"
_NAMED_CHOICE = regex.compile(r"(?<=\b(?:use|go(?:ing)? with) )\p{Lu}\w+")
_NAMED_CHOICE_FOR = regex.compile(r"\b(?:use|with|chose|chosen|on) \p{Lu}.*? for ")
_ADDS = re.compile(r"(?i)\b(?:also|too|as well|another|a new (?:meeting|appointment|call|booking|order|task))\b")
# One can have any number of these at once, so "now" tells of one more.
_ACCUMULATES = re.compile(
    r"(?i)\b(?:allergic to|intolerant to|diagnosed with|(?:I|we) (?:now )?(?:speak|take|own an?))\b"
)
_IN_PLACE_OF = re.compile(r"(?i)\b(?:instead|actually|correction)\b")
_NOT_THE_CASE = (Stance.ASKED, Stance.DENIED, Stance.SUPPOSED, Stance.REPORTED)
_BEFORE_OLD_VALUE = ("from ", "not ", "instead of ")
# Words that say which category a note has, or that its value changed, and not what it is about.
_CUE_STEMS = frozenset(
    stems(
        """user customer assistant deadline due date later cutoff back forward move push postpone reschedule extend
        delay slip shift set need must done finish ready next last week month heads news reminder quick got
        owner ownership owns responsible charge take taken took lead handle assigned reassigned assignee handed
        decided decision agreed settled opted chose chosen go going use switch stick plan mind"""
    )
)


def category_of(text: str) -> Category | None:
    """Return whether a statement gives a deadline, an owner, a decision or an open task. A question gives none."""
    lowered = text.lower()
    if lowered.endswith(("?", ":")) or _CUE_WORDS.isdisjoint(words(lowered)):
        return None
    return next((category for category, pattern in _CUE_PATTERNS if pattern.search(lowered)), None)


def topic_of(text: Text, category: Category | None, own_words: Text | None = None) -> str:
    """Return the text's topic. It is ENDING if the text ends something, and empty if it is not put as being the case.

    If the text is a question with its answer, `own_words` is the answer.
    """
    said = own_words or text
    topic = _thing_given_a_value(text, category)
    if not (":" in topic or CHANGE.search(text.text) or may_end_something(said.text)):
        return topic  # It can supersede nothing, so the slower look at its stance is not needed.
    line = said.text
    end = len(line.rstrip(".!"))
    places = [(value.start, value.end) for value in _new_values(said)] or [(end, end)]
    stances = [stance_of(line, *place, by_user=True) for place in places]
    if any(stance in _NOT_THE_CASE for stance in stances):
        return ""
    if stances[-1] is Stance.ENDED:
        return ENDING
    return topic


def topic_of_fact(statement: str, category: Category | None) -> str:
    """Return the topic of a fact whose predicate has many values, after REPLACES if it supersedes the others on it."""
    topic = _thing_given_a_value(Text(statement), category)
    if topic.startswith("when:") or not topic:
        return ""
    if topic.endswith(":"):  # It does not say what the choice is for.
        return REPLACES + topic if _IN_PLACE_OF.search(statement) else topic
    if (CHANGE.search(statement) or names_a_choice(statement)) and not adds_one_more(statement):
        return REPLACES + topic
    return topic


def names_a_choice(text: str) -> bool:
    """Return whether the text names what was chosen for a purpose, as "use Redis for the cache" does."""
    return _NAMED_CHOICE_FOR.search(text) is not None


def adds_one_more(text: str) -> bool:
    """Return whether the text gives a value beside the earlier ones, and not in their place."""
    if _ADDS.search(text):
        return True
    return _ACCUMULATES.search(text) is not None and not _IN_PLACE_OF.search(text)


def _thing_given_a_value(text: Text, category: Category | None) -> str:
    """Return what a text gives a value for. It is the same for "my code is 1" and "my new code is now 2".

    It consists of sorted stems. Those for a date, an owner and a choice follow "when:", "who:" and "what:".
    """
    line = text.text
    if line.endswith("?"):
        return ""
    if category == "owner":
        return _labelled_topic("who:", _OWNER.sub(" ", line))
    has_date = any(value.kind in ("date", "day") for value in text.values)
    if (category or has_date or ("to " in line and moves_a_date(line))) and _DATE.search(line):
        dated_clause = next((clause for clause in _CLAUSE_END.split(line) if _DATE.search(clause)), line)
        about = dated_clause if _subject_stems(_DATE.sub(" ", dated_clause)) else line
        return _labelled_topic("when:", _DATE.sub(" ", about))
    if category == "decision":
        about = line
        for value in reversed(text.contents.values):
            if not line.endswith(("for ", "for the "), 0, value.start):
                about = about[: value.start] + about[value.end :]
        return _labelled_topic("what:", _NAMED_CHOICE.sub(" ", _CHOICE_FOR.sub(" ", about)))
    return _words_before_value(text)


def moves_a_date(text: str) -> bool:
    """Return whether the text says that something was put off or brought forward."""
    return _RESCHEDULED.search(text) is not None


def _labelled_topic(label: str, about: str) -> str:
    return " ".join([label, *sorted(_subject_stems(about))])


def _subject_stems(text: str) -> set[str]:
    return set(stems(CHANGE.sub(" ", text), FILLER_WORDS)) - _CUE_STEMS


def _words_before_value(text: Text) -> str:
    """Return the stems that lead up to the last value, but for an old one as in "from 1111 to 2222"."""
    new_values = _new_values(text)
    old_values = [value for value in text.values if value not in new_values]
    if not new_values:
        return ""
    last_start = max(value.start for value in new_values)
    introduction = CHANGE.sub(" ", text.text[:last_start])
    topic_stems = set(stems(introduction, FILLER_WORDS)) - {"user", "custom"}  # "custom" stems from "customer".
    for value in old_values:
        topic_stems.difference_update(stems(text.text[value.start : value.end]))
    return " ".join(sorted(topic_stems))


def _new_values(text: Text) -> list[Value]:
    """Return the text's values, but for an old one beside a new one, as in "from 1111 to 2222"."""
    new_values = [value for value in text.values if not text.text.endswith(_BEFORE_OLD_VALUE, 0, value.start)]
    return new_values or text.values
