"""Tell which category a note falls in, and what it gives a value for, so that a later value can supersede it."""

import re

import regex

from sourcekeep.repair.builders.analysis import CHANGE, FILLER_WORDS, Text
from sourcekeep.repair.builders.items import Category
from sourcekeep.repair.text.scopes import find_scopes
from sourcekeep.repair.text.value_patterns import MONTH
from sourcekeep.repair.text.words import stems, words

_WHEN = (
    rf"(?:(?:next|this|the) )?(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|tomorrow|tonight|today|noon|eod|eow"
    rf"|end of (?:the |this |next )?\w+|next (?:week|month|year)|{MONTH}(?: \d\d?(?:st|nd|rd|th)?)?(?:,? \d{{4}})?"
    rf"|\d\d?(?:st|nd|rd|th)? (?:of )?{MONTH}(?:,? \d{{4}})?|\d\d?(?:st|nd|rd|th)|\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}"
    rf"|\d\d?/\d\d?|\d\d?(?::\d\d)? ?[ap]m|\d\d?:\d\d|in \w+ (?:day|week|month)s?)(?!\w)"
)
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
CHOICE_FOR = re.compile(r"\b(?:use|with|chose|chosen|on) .*? for ")  # as in "use Redis for the cache"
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


def topic_of(text: Text, category: Category | None) -> str:
    """Return what a text gives a value for. It is the same for "my code is 1" and "my new code is now 2".

    It consists of sorted stems. Those for a date, an owner and a choice follow "when:", "who:" and "what:".
    """
    line = text.text
    if line.endswith("?"):
        return ""
    if category == "owner":
        return _labelled_topic("who:", line, _OWNER.sub(" ", line))
    has_date = any(value.kind in ("date", "day") for value in text.values)
    if (category or has_date or ("to " in line and moves_a_date(line))) and _DATE.search(line):
        dated_clause = next((clause for clause in _CLAUSE_END.split(line) if _DATE.search(clause)), line)
        about = dated_clause if _subject_stems(_DATE.sub(" ", dated_clause)) else line
        return _labelled_topic("when:", dated_clause, _DATE.sub(" ", about))
    if category == "decision":
        about = line
        for value in reversed(text.contents.values):
            if not line.endswith(("for ", "for the "), 0, value.start):
                about = about[: value.start] + about[value.end :]
        return _labelled_topic("what:", line, CHOICE_FOR.sub(" ", about))
    return _words_before_value(text)


def moves_a_date(text: str) -> bool:
    """Return whether the text says that something was put off or brought forward."""
    return _RESCHEDULED.search(text) is not None


def _labelled_topic(label: str, statement: str, about: str) -> str:
    """Return the topic, or none if the statement is denied or only supposed: that must supersede nothing."""
    main_clause = _CLAUSE_END.split(statement)[0]
    if any(scope.kind != "third person" for scope in find_scopes(main_clause)):
        return ""
    return " ".join([label, *sorted(_subject_stems(about))])


def _subject_stems(text: str) -> set[str]:
    return set(stems(CHANGE.sub(" ", text), FILLER_WORDS)) - _CUE_STEMS


def _words_before_value(text: Text) -> str:
    """Return the stems that lead up to the last value, but for an old one as in "from 1111 to 2222"."""
    old_values = [value for value in text.values if text.text.endswith(_BEFORE_OLD_VALUE, 0, value.start)]
    new_values = [value for value in text.values if value not in old_values] or old_values
    if not new_values:
        return ""
    last_start = max(value.start for value in new_values)
    introduction = CHANGE.sub(" ", text.text[:last_start])
    topic_stems = set(stems(introduction, FILLER_WORDS)) - {"user", "custom"}  # "custom" stems from "customer".
    for value in old_values:
        topic_stems.difference_update(stems(text.text[value.start : value.end]))
    return " ".join(sorted(topic_stems))
