"""The signed report for a period as one page, which loads nothing and runs nothing.

The page carries the signed JSON in a link. So it can be checked, by writing it again from what it carries.
"""

import re
from base64 import b64decode, b64encode

import orjson

from sourcekeep.api.presenters import pages, report_text
from sourcekeep.results import PeriodReport

_LINK_TO_JSON = re.compile(r'href="data:application/json;base64,((?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/=]{4})"')


def render(report: PeriodReport) -> str:
    """Return the page's HTML."""
    values = {
        "report": report,
        "signed": b64encode(orjson.dumps(report)).decode(),
        "style": pages.own_style(),
        "statuses": report_text.STATUSES,
        "duration": report_text.duration,
        "time_and_share": report_text.time_and_share,
    }
    return pages.render("period_page.html", values)


def carried_json(text: str) -> str | None:
    """Return the signed JSON that a page carries, or None if the text is no such page."""
    link = _LINK_TO_JSON.search(text)
    if link is None:
        return None
    try:
        return b64decode(link[1]).decode()
    except ValueError:
        return None


def shows_just(page: str, signed: str) -> bool:
    """Return whether a page is exactly the one for this signed document, whose signature must have been checked."""
    report = orjson.loads(signed)
    return report.get("action") == "report" and render(report).splitlines() == page.splitlines()
