"""What surrounds every page: its security headers, the answer to a double click, and the page of a failure."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from sourcekeep.api.console import double_clicks
from sourcekeep.api.console.responses import redirect, render, root_of
from sourcekeep.api.operations import failures
from sourcekeep.errors import SourcekeepError, Unauthenticated, UsageError

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def router() -> APIRouter:
    """Return a new router for pages. Its routes are left out of the OpenAPI document."""
    return APIRouter(route_class=_PageRoute, include_in_schema=False)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> _Handler:
        handle_page = super().get_route_handler()

        async def handle(request: Request) -> Response:
            response = Response(status_code=500)  # stands if even the page of a failure fails
            try:
                response = await self._page_or_failure(handle_page, request)
            finally:
                await double_clicks.settle(request, response)
            response.headers.update(HEADERS)
            return response

        return handle

    async def _page_or_failure(self, handle_page: _Handler, request: Request) -> Response:
        failure: SourcekeepError
        try:
            return await handle_page(request)
        except double_clicks.AlreadyAnswered as answered:
            return answered.response
        except Unauthenticated:
            return redirect("/sign-in")
        except ClientDisconnect:
            return Response(status_code=400)
        except RequestValidationError:
            failure = UsageError("That address is not valid.", "check it, or follow a link of the console")
        except SourcekeepError as error:
            failure = error
        except Exception as error:
            failure = failures.explain_and_log(error, self.path)
        return await run_in_threadpool(failure_page, request, failure)


def failure_page(request: Request, error: SourcekeepError) -> Response:
    """Answer with a page that says what went wrong, and what to do next."""
    visit = getattr(request.state, "visit", None)
    page = partial(render, "failure", error.http_status, root=root_of(request), error=error)
    try:
        return page(visit=visit)
    except SourcekeepError:  # The menu asks the policy, which may be what failed.
        return page(visit=None)
