"""Find the stretches of a sentence that could be the object of a fact, each whole and as people say it."""

from typing import NamedTuple

import regex

from sourcekeep.repair.builders.analysis import FILLER_WORDS
from sourcekeep.repair.text.values import find_values

_MONTH = r"(?:january|february|march|april|(?-i:May)|june|july|august|september|october|november|december)"
_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_ORDINAL = r"\d{1,2}(?:st|nd|rd|th)"
_DATE = (
    rf"(?:{_MONTH} (?:{_ORDINAL}|\d{{1,2}}(?![:\d]))|{_ORDINAL} (?:of )?{_MONTH})(?:,? \d{{4}})?"
    rf"|{_ORDINAL} of (?:this|next) month|the {_ORDINAL}(?= ?[.,?!]|$| (?:at|and|for|to|in|please|if)\b)"
    rf"|(?:(?:next|this|last) )?{_WEEKDAY}(?: (?:this|next) week)?|day after tomorrow|(?:later )?today|tomorrow"
)
_HOUR = r"(?:\d{1,2}(?::\d\d)?|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
_PART_OF_DAY = r"(?:morning|afternoon|evening|night)"
_OF_DAY = rf"(?: in the {_PART_OF_DAY}| at night| ?[ap]\.m\.| ?[ap]m)"
_TIME = (
    rf"(?:half|quarter) (?:past|to) {_HOUR}{_OF_DAY}?|{_HOUR} o\W?clock{_OF_DAY}?|{_HOUR}{_OF_DAY}"
    rf"|{_PART_OF_DAY} {_HOUR}(?!:)|noon|midnight"
)
_WORD = r"(?:(?:Dr|Mr|Mrs|Ms|St|Mt|\p{Lu})\.(?= \p{Lu})|\p{Lu}[\p{L}\p{M}\d]*(?:[-'’&.]\p{L}+)*)"
_STREET = r"(?i:street|st|avenue|ave|road|rd|boulevard|blvd|drive|lane|way|court|place|parkway|highway|square|circle)"
_ADDRESS = (
    rf"\d{{1,6}}\p{{Lu}}? (?:(?:(?:{_WORD}|{_ORDINAL}) ){{1,4}}{_STREET}\b(?: (?:North|South|East|West)\w*)?"
    r"|\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+){1,3})"
    r"(?:,? (?:# ?|(?i:suite|apt|unit) )\w+)?"
)
_SPOKEN = regex.compile(
    rf"(?<![\w$€£:/.-])(?:(?P<date>(?i:{_DATE}))|(?P<time>(?i:{_TIME}))|(?P<address>{_ADDRESS})"
    r"|(?P<amount>(?i:\d[\d,.]* bucks)))(?![\w-])"
)
_NAME = regex.compile(rf"(?<![\w'’]){_WORD}(?: (?:(?:of|the|de|la|del|van|von|&) ){{0,2}}(?!I\b){_WORD})*")
# What something is called need not have capitals.
_CALLED = regex.compile(
    r"(?i)(?<=\b(?:called|named|titled|labell?ed|(?:call|name) it|(?:the|with) name(?: of)?) [\"“']?)"
    r"(?!(?:is|of|for|in|to|the|a|an|you|me|it|that|and|at|will|should)\b)\p{L}+(?: \p{L}+){0,3}?"
    r"(?=[\"”']?(?:[.,?!]|$| (?:at|is|and|set|that|which|with|to|on|in|please)\b| for (?:\d|the )))"
)
_OPENS_SENTENCE = regex.compile(r"(?:^|[.!?])\W*$")
_READS_AS_SUBJECT = regex.compile(r"\W*$|, (?:please|thanks)| (?:is|has|was|\p{Ll}+s)\b")
_BIDS = regex.compile(r"(?i)try|find|book|play|make|use|call|send|ask|check|visit|meet|see|get|show|search")
_CONTRACTION = regex.compile(r"(?i)['’](?:s|m|d|ll|re|ve|t)$")
_NOT_NAMES = FILLER_WORDS | {"nope", "nothing", "none", "nowhere", "anywhere", "nobody", "sounds", "correct", "perfect"}
_KINDS_OF_VALUE = {"date", "time", "amount", "number", "phone", "email", "url", "code"}


class Mention(NamedTuple):
    """A value in a sentence."""

    kind: str  # date, time, amount, number, phone, email, url, code, address or name
    start: int
    end: int


def find_mentions(line: str) -> list[Mention]:
    """Return the mentions in a sentence, in order. They do not overlap."""
    candidates = [Mention(str(match.lastgroup), *match.span()) for match in _SPOKEN.finditer(line)]
    for value in find_values(line):
        spelling = line[value.start : value.end]
        is_acronym = value.kind == "code" and spelling.isalpha() and len(spelling) < 5
        if spelling.endswith("%"):
            candidates.append(Mention("number", value.start, value.end))
        elif value.kind in _KINDS_OF_VALUE and not is_acronym:
            candidates.append(Mention(value.kind, value.start, value.end))
    candidates += [Mention("name", *match.span()) for match in _CALLED.finditer(line) if not match[0].istitle()]

    mentions: list[Mention] = []
    for candidate in candidates:
        if not any(overlap(candidate, earlier) for earlier in mentions):
            mentions.append(candidate)
    rest = line
    for mention in mentions:
        rest = rest[: mention.start] + "_" * (mention.end - mention.start) + rest[mention.end :]
    mentions += filter(None, (_name(rest, *match.span()) for match in _NAME.finditer(rest)))
    return sorted(mentions, key=lambda mention: mention.start)


def overlap(one: Mention, other: Mention) -> bool:
    """Return whether two mentions share a character."""
    return one.start < other.end and other.start < one.end


def _name(line: str, start: int, end: int) -> Mention | None:
    """Return the name in a run of capitalised words, without a word whose capital only opens the sentence."""
    first_word, _, others = line[start:end].partition(" ")
    is_filler = _CONTRACTION.sub("", first_word).casefold() in _NOT_NAMES
    if _OPENS_SENTENCE.search(line, endpos=start):
        if (is_filler or _BIDS.fullmatch(first_word)) and others:
            later = _NAME.search(line, start + len(first_word), end)
            return _name(line, *later.span()) if later else None
        if not others and not _READS_AS_SUBJECT.match(line, end):
            return None
    if is_filler and not others:
        return None
    return Mention("name", start, start + len(_CONTRACTION.sub("", line[start:end])))
