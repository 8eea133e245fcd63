"""What surrounds every page: its security headers, and the page that is shown when it fails."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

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
            response = await self._page_or_failure(handle_page, request)
            response.headers.update(HEADERS)
            return response

        return handle

    async def _page_or_failure(self, handle_page: _Handler, request: Request) -> Response:
        failure: SourcekeepError
        try:
            return await handle_page(request)
        except Unauthenticated:
            return redirect("/sign-in")
        except ClientDisconnect:
            return Response(status_code=400)
        except RequestValidationError:
            failure = UsageError("That address is not valid.")
        except SourcekeepError as error:
            failure = error
        except Exception as error:
            failure = failures.explain_and_log(error, self.path)
        return await run_in_threadpool(_failure_page, request, failure)


def _failure_page(request: Request, error: SourcekeepError) -> Response:
    visit = getattr(request.state, "visit", None)
    try:
        return render("failure", error.http_status, root=root_of(request), visit=visit, error=error)
    except SourcekeepError:  # The menu asks the policy, which may be what failed.
        return render("failure", error.http_status, root=root_of(request), visit=None, error=error)
