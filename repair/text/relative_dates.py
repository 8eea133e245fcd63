"""Work out the dates that phrases such as "next Friday" and "two weeks ago" stand for."""

import calendar
import re
from datetime import date, timedelta
from typing import NamedTuple

from sourcekeep.repair.text.value_patterns import MONTH, NUMBER_WORDS

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SATURDAY = _WEEKDAYS.index("saturday")
_DAYS_AWAY = {
    "day before yesterday": -2,
    "yesterday": -1,
    "last night": -1,
    "today": 0,
    "tonight": 0,
    "this morning": 0,
    "this afternoon": 0,
    "this evening": 0,
    "tomorrow": 1,
    "day after tomorrow": 2,
}
_STEPS = {"last": -1, "this past": -1, "this": 0, "this coming": 1, "next": 1}
_COUNTS = {"a": "1", "an": "1", **NUMBER_WORDS}
_WEEKDAY = "|".join(_WEEKDAYS)
_STEP = "this past|this coming|last|this|next"
_DISTANCE = rf"\d{{1,3}}|{'|'.join(_COUNTS)}"
_UNIT = "day|week|month|year"
# Most sentences have none of these words, which are much quicker to look for than the phrases.
_HINT = re.compile(
    "day|week|month|year|night|morrow|this (?:morn|after|even)|(?:this|last|next) (?:mon|tue|wed|thu|fri)"
)
_PHRASE = re.compile(
    r"(?i)\b(?:"
    rf"(?P<near>{'|'.join(_DAYS_AWAY)})"
    rf"|(?P<weekday_in>{_WEEKDAY}),? (?:of )?(?P<week_after>last|this|next) week"
    rf"|(?P<week_before>last|this|next) week,? (?:on )?(?P<in_weekday>{_WEEKDAY})"
    rf"|end of (?:the|(?P<month_end>last|this|next)) month(?! of)"
    # "The last week of May" and "my last year" are not counted from today.
    rf"|(?<!\bthe )(?<!\bmy )(?<!\bour )(?<!\bhis )(?<!\bher )(?<!\btheir )(?<!\byour )"
    rf"(?P<step>{_STEP}) (?P<period>{_WEEKDAY}|(?:mon|tues?|wed|thur?s?|fri)(?![-'’])|weekend|week|month|year)(?! of\b)"
    rf"|(?P<in>in )?(?<![\d.,-])(?<!ty )(?<!half )(?P<count>{_DISTANCE}) (?P<unit>{_UNIT})s?"
    r"(?: (?P<way>ago|from now|from today))?"
    rf"|(?:(?<=\b(?:on|by|to|is) )|(?<=\bdue )|(?<=\buntil )|(?<=\bbefore ))(?P<bare>{_WEEKDAY})"
    r")\b"
)
_DATE_FOLLOWS = re.compile(rf"(?i),? \(?(?:the )?(?:\d{{4}}-|\d\d?(?:st|nd|rd|th|[./]\d| {MONTH})|{MONTH} \d)")
_FUTURE = re.compile(
    r"(?i)\b(?:will|shall|is|are|am|due|deadline|by|until|(?:going|needs?|have) to)\b|['’](?:ll|m|re)\b"
)
_PAST = re.compile(r"(?i)\b(?:was|were|had|did|went|got|took|made|met|saw|ran|came|paid|sent|\w{2,}[^e\W]ed)\b")
_HABIT = re.compile(r"(?i)\b(?:every|each|always|usually|weekly|favou?rite|(?:mon|tues)day to)\b")


class RelativeDate(NamedTuple):
    """A phrase that counts from the day on which it was said."""

    phrase: str
    date: str  # as exact as the phrase: "2026-03-13", "week of 2026-03-09", "2026-04" or "2027"


def find_relative_dates(text: str, today: date) -> list[RelativeDate]:
    """Return the text's relative dates, in order. A phrase that could point either way is left out.

    "Next Friday" is the first Friday after today, and "last Friday" the last one before it. Weeks begin on Monday.
    """
    if not _HINT.search(text.lower()):
        return []
    found = []
    for match in _PHRASE.finditer(text):
        if _DATE_FOLLOWS.match(text, match.end()):
            continue
        try:
            resolved = _resolve(match, today)
        except (OverflowError, ValueError):  # "A million years ago" is in no calendar.
            continue
        if resolved:
            found.append(RelativeDate(match[0], str(resolved)))
    return found


def _resolve(match: re.Match[str], today: date) -> date | str | None:
    parts = {name: text.lower() for name, text in match.groupdict().items() if text}
    if "near" in parts:
        return today + timedelta(_DAYS_AWAY[parts["near"]])
    if week := parts.get("week_after") or parts.get("week_before"):
        weekday = parts.get("weekday_in") or parts["in_weekday"]
        return _monday(today, _STEPS[week]) + timedelta(_WEEKDAYS.index(weekday))
    if "step" in parts:
        return _stepped(parts["period"], _STEPS[parts["step"]], today, _tense(match))
    if "count" in parts:
        count = int(_COUNTS.get(parts["count"], parts["count"]))
        if parts.get("way") == "ago":
            return _counted(parts["unit"], -count, today)
        # "I read it in two days" says how long it took.
        if "way" in parts or ("in" in parts and _tense(match) >= 0):
            return _counted(parts["unit"], count, today)
        return None
    if "bare" in parts:
        tense = _tense(match)
        if not tense or _HABIT.search(match.string):
            return None
        return _nearest(_WEEKDAYS.index(parts["bare"]), today, tense)
    month = _first_of_month(today, _STEPS[parts.get("month_end", "this")])
    return month.replace(day=calendar.monthrange(month.year, month.month)[1])


def _tense(match: re.Match[str]) -> int:
    """Return 1 if the words before the phrase look ahead, -1 if they look back, and 0 if that cannot be told."""
    before = match.string[: match.start()]
    if before.endswith(" to "):  # as in "moved to Friday"
        return 1
    looks_ahead = _FUTURE.search(before) is not None
    if re.search(r"(?i)\b(?:was|were)\b", before):  # "It was due on Friday."
        return 0 if re.search(r"(?i)\bwill\b|['’]ll\b", before) else -1
    if looks_ahead:
        return 1
    return -1 if _PAST.search(before) else 0


def _stepped(period: str, step: int, today: date, tense: int) -> date | str:
    """Return the last, this or the next period, for a step of -1, 0 or 1."""
    if period == "week":
        return f"week of {_monday(today, step)}"
    if period == "weekend":
        if step == 0 and tense < 0 and today.weekday() < _SATURDAY:
            step = -1
        return f"weekend of {_monday(today, step) + timedelta(_SATURDAY)}"
    for weekday, name in enumerate(_WEEKDAYS):
        if name.startswith(period):
            return _nearest(weekday, today + timedelta(step), step or tense or 1)
    return _counted(period, step, today)


def _counted(unit: str, count: int, today: date) -> date | str:
    if unit == "year":
        return str(today.replace(year=today.year + count, day=1).year)
    if unit == "month":
        return _first_of_month(today, count).isoformat().removesuffix("-01")
    if unit == "week":
        return today + timedelta(weeks=count)
    return today + timedelta(count)


def _nearest(weekday: int, start: date, direction: int) -> date:
    """Return the first such weekday from `start` on, going forwards (1) or backwards (-1)."""
    distance = (weekday - start.weekday()) * direction % 7
    return start + timedelta(distance * direction)


def _monday(today: date, weeks_away: int) -> date:
    return today + timedelta(days=-today.weekday(), weeks=weeks_away)


def _first_of_month(today: date, months_away: int) -> date:
    years, month = divmod(today.month - 1 + months_away, 12)
    return date(today.year + years, month + 1, 1)
