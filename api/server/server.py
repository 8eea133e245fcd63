"""The HTTP application, and the server that runs it beside the scheduler."""

import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from sourcekeep.api.console import site, unknown_pages
from sourcekeep.api.http import (
    capture,
    deletion,
    erasure_requests,
    histories,
    liveness,
    migrations,
    openapi,
    outside,
    oversight,
    portable,
    problems,
    rebuilding,
    recall,
    stores,
    subjects,
    tenants,
    traces,
)
from sourcekeep.api.http.admission import PassedRoles
from sourcekeep.api.http.public_address import PublicAddress
from sourcekeep.api.http.rates import RateLimiter
from sourcekeep.api.http.request_ids import RequestIds
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.observability import logs
from sourcekeep.api.oidc.loading import ProviderLoader
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import SourcekeepError
from sourcekeep.version import __version__

_BACKLOG = 1024  # connections
_SHUTDOWN_SECONDS = 10


def create_app(service: Service, jobs: Jobs) -> FastAPI:
    """Return the ASGI application, with the API and the console. It runs no scheduler."""
    app = FastAPI(
        title="Sourcekeep",
        version=__version__,
        docs_url=None,  # These pages load scripts from elsewhere.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    app.state.jobs = jobs
    app.state.rate_limiter = RateLimiter()
    app.state.passed_roles = PassedRoles()
    app.state.provider = ProviderLoader(service)
    app.exception_handler(HTTPException)(_answer_without_route)
    openapi.install(app)
    app.add_middleware(PublicAddress, service=service)
    app.add_middleware(RequestIds)

    # Routes are tried in order. Liveness comes first, since passing all the others takes longer than it does.
    for routes in (
        liveness.routes,
        histories.routes,
        subjects.routes,
        stores.routes,
        recall.routes,
        rebuilding.routes,
        outside.routes,
        migrations.routes,
        portable.routes,
        capture.routes,
        traces.routes,
        erasure_requests.routes,
        deletion.routes,
        tenants.routes,
        oversight.routes,
        oversight.unversioned_routes,
        *site.ROUTERS,
    ):
        app.include_router(routes)
    return app


def serve(service: Service, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Run the application and the scheduler. `announce` is given the server's URL once it listens.

    On SIGINT or SIGTERM it accepts no more connections, answers the requests that it has, and stops its jobs.
    """
    service.require_fit_to_run()
    ProviderLoader(service).current()  # A server that lacks the extra or the secret for single sign-on must not start.
    with logs.logging_to_stderr(service.settings.log), _listen(host, port) as listener, ExitStack() as shutdown:
        jobs = Jobs(service)
        shutdown.callback(jobs.stop)
        scheduler = Scheduler(service, jobs)
        app = create_app(service, jobs)
        server = _uvicorn_server(app)
        if not jobs.temporal:
            jobs.attend()  # so that no job of the last run is seen as running
        scheduler.start()
        shutdown.callback(scheduler.stop)
        announce(_url(host, listener))
        server.run([listener])
        logs.log.info("Stopping")


async def _answer_without_route(request: Request, error: HTTPException) -> Response:
    if unknown_pages.is_for_console(request):
        return await unknown_pages.unknown_page(request)
    return problems.for_no_route(error)


def _uvicorn_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        loop="asyncio",  # Otherwise uvicorn takes others if they happen to be installed.
        http="h11",
        access_log=False,  # It would hold query strings, which name subjects.
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has stopped, which must not end the process before the jobs have.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    return server


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}."
        raise SourcekeepError(message, "choose another --host or --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, listener: socket.socket) -> str:
    port = listener.getsockname()[1]  # If 0 was asked for, the system chose it.
    if listener.family == socket.AF_INET6:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"
