"""Find the checkable values in a text, and tell whether another text has them however it spells them."""

from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import regex

from sourcekeep.repair.text.value_patterns import CURRENCY_CODES, MONTH_OR_WEEKDAY, NUMBER_WORDS, POWERS_OF_TEN, VALUE
from sourcekeep.repair.text.words import STOP_WORDS, is_long, words

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ORDINAL_LETTERS = "stndrh"  # the letters of "st", "nd", "rd" and "th"
_WORD_KINDS = ("name", "day", "quote")  # Values of these kinds are ordinary words. All others are indivisible.
_SENTENCE_START = regex.compile(r"(?:^|[.!?:\n])[\s*_#>\"“(\[-]*$")
_SENTENCE_START_REACH = 12  # characters
_BEFORE_LABEL = regex.compile(r"(?<=(?:^|\n|- )\**)")
_AFTER_LABEL = regex.compile(r"(?: ID)?\**:")
_DECIMALS = regex.compile(r"[.,](\d+)$")
_POINT_IS_DECIMAL = ("usd", "gbp", "cad", "aud", "inr", "%")  # "$3.499" is a price of fuel, but "3.499 €" is thousands.
COURTESIES = frozenset(
    """hi hello hey dear thanks thank please sorry sure ok okay yes yeah yep oh ah well great good fine cheers
    bye goodbye lol haha hmm btw fyi wow anyway actually really right alright certainly unfortunately however
    maybe perhaps note remember let know like way
    much help""".split()  # noqa: SIM905
)


class Value(NamedTuple):
    """A stretch of text that can be checked, such as a code, a date, an amount or a name."""

    kind: str  # one of the kinds in value_patterns.py, or "day" for a weekday or a month that stands alone
    key: str  # the same for every spelling
    start: int
    end: int


def find_values(text: str) -> list[Value]:
    """Return the values in the text, in order. They do not overlap."""
    values = []
    for match in VALUE.finditer(text, concurrent=is_long(text)):
        kind = str(match.lastgroup).removeprefix("is_")
        start, end = match.span()
        if kind == "name":
            start = _name_start(text, start, end)
            if MONTH_OR_WEEKDAY.fullmatch(text, start, end):
                kind = "day"
            elif _AFTER_LABEL.match(text, end) and _BEFORE_LABEL.match(text, start):
                continue  # "Flight Date:" names a field, not a person.
        spelling = text[start:end]
        if not spelling or spelling.casefold() in COURTESIES:
            continue
        if text.endswith("##", 0, start):
            continue  # "###STOP###" is a marker, not something that was said.
        values.append(Value(kind, _key(kind, match, spelling), start, end))
    return values


class Contents:
    """The values and words of a text, prepared for repeated look-ups."""

    def __init__(self, text: str):
        self._text = text
        self.values = find_values(text)

    def has(self, value: Value) -> bool:
        """Return whether the text has the value, in any spelling."""
        if value.key in self._keys:
            return True
        if value.kind in _WORD_KINDS:
            return f" {value.key} " in self._all_words
        return f" {value.key} " in self._ordinary_words

    def has_phrase(self, text: str) -> bool:
        """Return whether the words of `text` occur here one after another. Case and punctuation do not matter."""
        phrase = " ".join(words(text))
        if not phrase:
            return False
        return f" {phrase} " in self._all_words

    @cached_property
    def _keys(self) -> set[str]:
        keys = set()
        for value in self.values:
            keys.add(value.key)
            keys.update(_implied_keys(value))
        return keys

    @cached_property
    def _all_words(self) -> str:
        """The words, each between spaces, so that a search for a substring matches whole words."""
        return f" {' '.join(words(self._text))} "

    @cached_property
    def _ordinary_words(self) -> str:
        """Like `_all_words`, without the indivisible values.

        A piece of a code is not that code, and a number inside one is not a number.
        """
        text = self._text
        for value in reversed(self.values):
            if value.kind not in _WORD_KINDS:
                text = f"{text[: value.start]} _ {text[value.end :]}"
        with_digits = [NUMBER_WORDS.get(word, word) for word in words(text)]
        return f" {' '.join(with_digits)} "


def _name_start(text: str, start: int, end: int) -> int:
    """Return where the name begins in a run of capitalised words, or `end` if the run has no name."""
    first_word, _, other_words = text[start:end].partition(" ")
    folded = first_word.casefold()
    if folded in STOP_WORDS or folded in COURTESIES:
        return min(end, start + len(first_word) + 1)
    if other_words or text.startswith(("'s", "’s"), end):
        return start
    # A capital that only opens a sentence makes no name.
    preceding = text[max(0, start - _SENTENCE_START_REACH) : start]
    if _SENTENCE_START.search(preceding):
        return end
    return start


def _key(kind: str, match: "regex.Match[str]", spelling: str) -> str:
    """Return the form that all spellings of a value share."""
    if kind == "date":
        return _date_key(match)
    if kind == "time":
        return _time_key(match)
    if kind == "amount":
        return _amount_key(match)
    if kind == "number":
        return NUMBER_WORDS.get(spelling.lower()) or _number_key(spelling.rstrip(_ORDINAL_LETTERS))
    if kind == "phone":
        return "".join(filter(str.isdigit, spelling))
    return " ".join(words(spelling))


def _date_key(match: "regex.Match[str]") -> str:
    year = match["year"] or ""
    month = match["month"]
    day = int(match["day"].rstrip(_ORDINAL_LETTERS))
    if month.isdigit():
        return f"{year}-{int(month)}-{day}"
    month_number = _MONTHS.index(month[:3].lower()) + 1
    return f"{year}-{month_number}-{day}"


def _time_key(match: "regex.Match[str]") -> str:
    hour = int(match["hour"])
    minute = match["minute"] or "00"
    half_of_day = match["half"]
    if half_of_day:
        hour %= 12
        if half_of_day in "Pp":
            hour += 12
    return f"{hour}:{minute}"


def _amount_key(match: "regex.Match[str]") -> str:
    unit = match["unit"].lower()
    currency = CURRENCY_CODES.get(unit, unit)
    if not match["power"]:
        number = _number_key(match["sum"], point_groups=currency not in _POINT_IS_DECIMAL)
        return f"{number} {currency}"
    scaled = Decimal(_number_key(match["sum"])).scaleb(POWERS_OF_TEN[match["power"].lower()])
    return f"{scaled.normalize():f} {currency}"


def _number_key(digits: str, *, point_groups: bool = False) -> str:
    """Return "1200.5" for "1,200.50", "1.200,50", "1 200,5" and the like.

    A lone comma before three digits groups thousands. With `point_groups`, so does a lone point.
    """
    if digits.isdigit():
        return digits
    whole, fraction = digits, ""
    last = _DECIMALS.search(digits)
    if last:
        mark, before = digits[last.start()], digits[: last.start()]
        could_group = len(last[1]) == 3 and before.isdigit() and len(before) <= 3 and before != "0"
        groups = mark in before or (could_group and (mark == "," or point_groups))
        if not groups:
            whole, fraction = before, last[1].rstrip("0")
    whole = "".join(filter(str.isdigit, whole))
    return f"{whole}.{fraction}".removesuffix(".")


def _implied_keys(value: Value) -> list[str]:
    """Return what may be said of a value without inventing anything, such as a date without its year."""
    if value.kind == "date":
        year, month, day = value.key.split("-")
        return [f"-{month}-{day}", year, day]
    if value.kind == "code":
        return [word for word in value.key.split() if word.isdigit() and len(word) > 4]
    if value.kind == "amount":
        number = value.key.split()[0]
        return [number]
    return []
