"""Fill the HTML templates of api/templates. Everything that is put into one is escaped."""

import calendar
import html
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sourcekeep.amounts import plain_number
from sourcekeep.api.presenters import cost_text, migration_text, store_text, subject_text
from sourcekeep.api.presenters.layout import count, noun_for
from sourcekeep.ledger.base.suggestions import name_tenant
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.results import Spend

if TYPE_CHECKING:
    from sourcekeep.repair.operations.exports import SubjectExport

_SECONDS_IN = {"day": 86400, "hour": 3600, "minute": 60}
_SUGGESTED_COMMAND = re.compile(r'(?:(?<=<code>)|(?<=<pre class="command">))sourcekeep [^<]*')


def render(template: str, values: Mapping[str, object]) -> str:
    """Return the HTML of a template, which is named by its path within api/templates."""
    return _environment().get_template(template).render(values)


def name_tenant_in_commands(page: str, tenant: str) -> str:
    """Return a page in which each suggested command names the tenant."""

    def named(match: re.Match[str]) -> str:
        return str(escape(name_tenant(html.unescape(match[0]), tenant)))

    return _SUGGESTED_COMMAND.sub(named, page)


def migration_report(signed: Mapping[str, Any]) -> str:
    """Return a migration's signed report as one page, which loads nothing and runs nothing."""
    return render("migration_page.html", {"report": signed, "style": own_style()})


def subject_export(export: "SubjectExport") -> str:
    """Return a person's export as one page for them to read, which loads nothing and runs nothing."""
    events_by_history = defaultdict(list)
    for event in export.events:
        events_by_history[event.subject, event.history].append(event)
    values = {"export": export, "events_by_history": dict(events_by_history), "style": own_style()}
    return render("subject_export.html", values)


def own_style() -> Markup:
    """Return the style sheet for a page that stands alone, and so has it inside."""
    stylesheet = resources.files("sourcekeep.api") / "static" / "base.css"
    return Markup(stylesheet.read_text("utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sourcekeep.api"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "brief": migration_text.brief,
        "comparison_title": migration_text.comparison_title,
        "count": count,
        "day": _day,
        "distance": _distance,
        "limits": cost_text.limits,
        "noun": noun_for,
        "number": _number,
        "omitted": subject_text.omitted,
        "percent": _percent,
        "plain": plain_number,
        "points": _percentage_points,
        "scope": store_text.scope,
        "price": cost_text.price,
        "spend": _spend,
        "thousands": "{:,}".format,
        "words": _words,
    }
    environment.tests["ahead_of"] = _is_ahead_of
    environment.tests["command"] = _is_command
    return environment


def _day(time: str) -> str:
    """Return the day of an ISO 8601 time, such as "4 Mar"."""
    _, month, day = time[:10].split("-")
    return f"{int(day)} {calendar.month_abbr[int(month)]}"


def _distance(time: str, now: float) -> str:
    """Return how far off a time is, such as "in 3 days" or "1 hour ago"."""
    seconds_ahead = parse_time(time) - now
    for unit, length in _SECONDS_IN.items():
        if abs(seconds_ahead) < length:
            continue
        span = count(round(abs(seconds_ahead) / length), unit)
        if seconds_ahead > 0:
            return f"in {span}"
        return f"{span} ago"
    if seconds_ahead > 1:
        return "within a minute"
    return "just now"


def _number(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return plain_number(value, digits=3)


def _percent(fraction: float | None) -> str:
    if fraction is None:
        return "-"
    return f"{fraction:.0%}"


def _percentage_points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def _spend(spent: Spend | dict[str, Any]) -> str:
    if isinstance(spent, dict):  # A job's result and a signed report are plain JSON.
        spent = Spend(**spent)
    return cost_text.spend(spent)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _is_ahead_of(time: str, now: float) -> bool:
    return parse_time(time) > now


def _is_command(next_step: str) -> bool:
    """Tell whether a next step is one command, and not a sentence that begins with one."""
    return next_step.startswith("sourcekeep ") and not any(mark in next_step for mark in (", ", "; ", " ("))
