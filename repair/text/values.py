"""Find the checkable values in a text, and tell whether another text has them however it spells them."""

from functools import cached_property
from typing import NamedTuple

import regex

from sourcekeep.repair.text.words import LETTER, STOP_WORDS, is_long, words

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
)
_NUMBER_WORDS = {
    **{word: str(number) for number, word in enumerate(f"{_SMALL} eighteen nineteen".split())},
    **{
        word: f"{tens}0"
        for tens, word in enumerate(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], 2)
    },
    **{"hundred": "100", "thousand": "1000", "million": "1000000", "dozen": "12"},
}
_SPELLED = "|".join(word for word in _NUMBER_WORDS if word != "one")  # "one" is seldom a number
_CURRENCIES = {
    "$": "usd",
    "dollar": "usd",
    "€": "eur",
    "euro": "eur",
    "£": "gbp",
    "pound": "gbp",
    "¥": "jpy",
    "yen": "jpy",
}
_CURRENCY = r"(?i:usd|eur|gbp|chf|jpy|cad|aud|inr|dollars?|euros?|pounds?|yen)\b"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:[.,]\d+)?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?\b"
_CAPITALISED = r"\p{Lu}\p{Ll}[\p{L}\p{M}]*+(?:[-'’]\p{Lu}\p{L}+)*|\p{Lu}['’]\p{Lu}\p{Ll}+"
_END = rf"(?![-_/.:]?{LETTER})"
_KINDS = {
    "email": r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+",
    "url": r"(?:https?://|www\.)[^\s<>\"]*[^\s<>\".,;:!?)]",
    "date": (
        rf"(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)(?![-\d])"
        rf"|(?:(?P<month>{_MONTH}) (?:the )?(?P<day>{_DAY})(?![:.,]\d)|(?P<day>{_DAY}) (?:of )?(?P<month>{_MONTH}))"
        r"(?:,? (?P<year>\d{4})\b)?"
    ),
    "time": r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::\d\d)?(?: ?(?P<half>[AaPp])\.?[Mm]\b)?"
    r"| ?(?P<half>[AaPp])\.?[Mm]\b)" + _END,
    "amount": rf"(?P<unit>\p{{Sc}}|{_CURRENCY}) ?(?P<sum>{_NUMBER})(?:[kKmM]\b)?"
    rf"|(?P<sum>{_NUMBER}) ?(?P<unit>\p{{Sc}}|%|{_CURRENCY})",
    "phone": r"(?:\+\d{1,3}[ .-]?)?(?:\(\d{1,4}\)[ .-]?)?\d{1,5}(?:[ -]\d{2,5}){2,5}" + _END,
    "number": rf"{_NUMBER}(?:st|nd|rd|th)?{_END}|(?i:{_SPELLED})\b(?!-\d)",
    "code": (
        rf"(?={LETTER}{{0,64}}(?:[-./:]{LETTER}{{1,64}}){{0,8}}?[-./:]?[\d_]){LETTER}++(?:[-./:]{LETTER}++)*+"
        r"|\p{Lu}{2,}+(?:-\p{L}+)+|\p{Lu}{3,}+\b|\p{Ll}++\p{Lu}\p{L}*+|\p{Ll}{3,}+(?:-\p{Ll}{3,}+){2,}"
    ),
    "name": rf"(?:{_CAPITALISED})(?: (?:(?:de|van|von|der|la|da|bin|al) )*(?:{_CAPITALISED}))*",
    "quote": r"(?<=[\"“‘]|(?<!\w)')\w[^\"“”‘’'\n]{1,40}(?=[\"”’]|'(?!\w))",
}
# Most words are plain and in lower case. Passing over them halves the time, and changes no match.
_MAY_START = rf"(?=\S)(?:(?![a-z]++ )|(?<=[\"“‘'])|(?={_MONTH}|{_CURRENCY}|(?i:{_SPELLED})))"
_ANY_KIND = "|".join(f"(?P<is_{kind}>{pattern})" for kind, pattern in _KINDS.items())
_VALUE = regex.compile(rf"(?V1)(?<!{LETTER}){_MAY_START}(?:{_ANY_KIND})")
_SENTENCE_START = regex.compile(r"(?:^|[.!?:\n])[\s*_#>\"“(\[-]*$")
_LABEL = regex.compile(r"(?: ID)?\**:")  # "Flight Date:" names a field, not a person
_BEFORE_LABEL = regex.compile(r"(?<=(?:^|\n|- )\**)")
_DATE_WORDS = regex.compile(rf"{_MONTH}|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day")
_THOUSANDS = regex.compile(r",(?=\d{3}(?!\d))")
COURTESIES = frozenset(
    """hi hello hey dear thanks thank please sorry sure ok okay yes yeah yep oh ah well great good fine cheers
    bye goodbye lol haha hmm btw fyi wow anyway actually really right alright certainly unfortunately however
    maybe perhaps note remember let know like way
    much help""".split()  # noqa: SIM905
)


class Value(NamedTuple):
    kind: str
    key: str  # the same for every spelling
    start: int
    end: int


def find_values(text: str) -> list[Value]:
    found = []
    for match in _VALUE.finditer(text, concurrent=is_long(text)):
        kind = str(match.lastgroup).removeprefix("is_")
        start, end = match.span()
        if kind == "name":
            start = _name_start(text, start, end)
            kind = "day" if _DATE_WORDS.fullmatch(text, start, end) else kind
        label = kind == "name" and _LABEL.match(text, end) and _BEFORE_LABEL.match(text, start)
        marker = text[max(0, start - 2) : start] == "##"
        if start < end and not label and not marker and text[start:end].casefold() not in COURTESIES:
            found.append(Value(kind, _key(kind, match, text[start:end]), start, end))
    return found


class Contents:
    """The values and words of a text."""

    def __init__(self, text: str):
        self._text, self.values = text, find_values(text)

    @cached_property
    def _keys(self) -> set[str]:
        return {key for value in self.values for key in (value.key, *_implied(value))}

    @cached_property
    def _phrase(self) -> str:
        return f" {' '.join(words(self._text))} "

    @cached_property
    def _plain(self) -> str:
        """A piece of a code is not that code, and a number inside one is not a number."""
        plain = self._text
        for value in reversed(self.values):
            if value.kind in ("code", "email", "url", "phone", "number", "amount", "time", "date"):
                plain = f"{plain[: value.start]} _ {plain[value.end :]}"
        return f" {' '.join(_NUMBER_WORDS.get(word, word) for word in words(plain))} "

    def has(self, value: Value) -> bool:
        if value.key in self._keys:
            return True
        return f" {value.key} " in (self._phrase if value.kind in ("name", "day", "quote") else self._plain)

    def has_phrase(self, text: str) -> bool:
        return bool(parts := words(text)) and f" {' '.join(parts)} " in self._phrase


def _name_start(text: str, start: int, end: int) -> int:
    """A capital that only opens a sentence makes no name."""
    first, _, rest = text[start:end].partition(" ")
    common = first.casefold() in STOP_WORDS or first.casefold() in COURTESIES
    opens = (
        _SENTENCE_START.search(text[max(0, start - 12) : start])
        and not rest
        and text[end : end + 2] not in ("'s", "’s")
    )
    return min(end, start + len(first) + 1) if common or opens else start


def _key(kind: str, match: "regex.Match[str]", text: str) -> str:
    if kind == "date":
        month = match["month"]
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        return f"{match['year'] or ''}-{number}-{int(match['day'].rstrip('stndrh'))}"
    if kind == "time":
        hour, half = int(match["hour"]), (match["half"] or "").lower()
        return f"{hour % 12 + 12 * (half == 'p') if half else hour}:{match['minute'] or '00'}"
    if kind == "amount":
        unit = match["unit"].lower().removesuffix("s")
        scale = text[-1].lower() if text[-1] in "kKmM" else ""
        return f"{_plain_number(match['sum'])}{scale} {_CURRENCIES.get(unit, unit)}"
    if kind == "number":
        return _NUMBER_WORDS.get(text.lower()) or _plain_number(text.rstrip("stndrh"))
    if kind == "phone":
        return "".join(filter(str.isdigit, text))
    return " ".join(words(text))


def _plain_number(text: str) -> str:
    digits = _THOUSANDS.sub("", text).replace(",", ".") if "," in text else text
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _implied(value: Value) -> list[str]:
    """What may be said of a value without inventing anything: a date without its year, an amount's number."""
    if value.kind == "date":
        year, month, day = value.key.split("-")
        return [f"-{month}-{day}", year, day]
    if value.kind == "code":
        return [word for word in value.key.split() if word.isdigit() and len(word) > 4]
    return value.key.split()[:1] if value.kind == "amount" else []
