"""What a query and a text say about time, as far as ranking uses it. The cues are English, and ISO dates."""

import re
from dataclasses import dataclass
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ORDINAL = r"(?:st|nd|rd|th)?"
_WRITTEN_DATE = re.compile(
    rf"\b(?:(?P<day_before>\d\d?){_ORDINAL} (?:of )?)?(?P<month>{'|'.join(_MONTHS)})\b"
    rf"(?: (?P<day_after>\d\d?){_ORDINAL}\b)?",
    re.IGNORECASE | re.ASCII,
)
_ISO_DATE = re.compile(r"\b(\d{4})-(\d\d)-(\d\d)\b")
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_ASKS_WHEN = re.compile(r"(?i)\b(?:when|how long|(?:what|which) (?:year|month|day|date))\b")
_TELLS_WHEN = re.compile(
    r"(?i)\b(?:[a-z]+day|tonight|tomorrow|ago|recently|since|(?:19|20)\d\d"
    r"|(?:last|next|this) (?:night|morning|week|weekend|month|year|spring|summer|fall|autumn|winter))\b"
)
_TOLD_WITHIN_DAYS = range(-1, 8)  # People speak of a day from its eve until a week after.


@dataclass(frozen=True)
class NamedDate:
    """A month that a query names, perhaps with a day in it."""

    month: int
    day: int | None
    years: frozenset[int]  # empty if it may be in any

    def has_month_of(self, moment: date) -> bool:
        """Return whether a date lies in the month."""
        return moment.month == self.month and (not self.years or moment.year in self.years)

    def may_be_told_on(self, moment: date) -> bool:
        """Return whether a day is named, and what happened on it is likely to be told on this date."""
        if self.day is None:
            return False
        for year in self.years or [moment.year]:
            days_after = (moment - date(year, self.month, 1)).days + 1 - self.day
            if days_after in _TOLD_WITHIN_DAYS:
                return True
        return False


def named_dates(query: str) -> list[NamedDate]:
    """Return the months and days that a query names."""
    named = []
    for year, month, day in (map(int, parts) for parts in _ISO_DATE.findall(query)):
        if year and 1 <= month <= len(_MONTHS):
            named.append(NamedDate(month, day, frozenset([year])))

    years = frozenset(map(int, _YEAR.findall(query)))
    for match in _WRITTEN_DATE.finditer(query):
        name = match["month"].lower()
        digits = match["day_before"] or match["day_after"]
        may_be_the_verb = name == "may" and (match["month"] != "May" or match.start() == 0)
        if digits or not may_be_the_verb:
            named.append(NamedDate(_MONTHS.index(name) + 1, int(digits) if digits else None, years))
    return named


def asks_when(query: str) -> bool:
    """Return whether a query asks for a time."""
    return bool(_ASKS_WHEN.search(query))


def tells_when(text: str) -> bool:
    """Return whether a text places something in time."""
    return bool(_TELLS_WHEN.search(text))
