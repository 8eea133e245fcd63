"""HTML from the templates. Everything put into one is escaped."""

import calendar
from functools import cache
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sourcekeep.api.presenters import migration_text, rendering
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.results import Spend


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("sourcekeep.api"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "brief": migration_text.brief,
        "spend": lambda spent: rendering.spend(Spend(**spent) if isinstance(spent, dict) else spent),
        "percent": lambda share: "-" if share is None else f"{share:.0%}",
        "points": lambda difference: f"{100 * difference:+.1f}",
        "count": rendering.count,
        "limits": rendering.limits,
        "number": lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}",
        "day": lambda time: f"{int(time[8:10])} {calendar.month_abbr[int(time[5:7])]}",
        "distance": _distance,
        "words": lambda name: name.replace("_", " "),
    }
    environment.tests["ahead_of"] = lambda time, now: parse_time(time) > now
    return environment


def _distance(time: str, now: float) -> str:
    seconds = parse_time(time) - now
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if abs(seconds) >= length:
            span = rendering.count(round(abs(seconds) / length), unit)
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "within a minute" if seconds > 1 else "just now"


def migration_report(signed: dict[str, Any]) -> str:
    """One page that loads nothing and runs nothing."""
    style = (resources.files("sourcekeep.api") / "static" / "base.css").read_text("utf-8")
    return templates().get_template("migration_page.html").render(report=signed, style=Markup(style))
