"""Answer a browser with a page, and not with JSON, when its address leads to no route."""

from contextlib import suppress

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.console import visits
from sourcekeep.api.console.responses import root_of
from sourcekeep.api.console.routing import HEADERS, failure_page
from sourcekeep.errors import NotFound, SourcekeepError


def is_for_console(request: Request) -> bool:
    """Tell whether a request is a browser's, for an address outside the API."""
    is_for_api = request.scope["path"].startswith(f"{root_of(request)}/v1/")
    return "text/html" in request.headers.get("accept", "") and not is_for_api


async def unknown_page(request: Request) -> Response:
    """Say that there is no such page, under the menu if the visitor has signed in."""
    if request.method == "GET":
        with suppress(SourcekeepError):
            await visits.admit(request)
    error = NotFound("There is no page at that address.", "check it, or follow a link of the console")
    response = await run_in_threadpool(failure_page, request, error)
    response.headers.update(HEADERS)
    return response
