"""The HTTP application, and the server that runs it beside the scheduler."""

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Literal

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse

from sourcekeep import __version__
from sourcekeep.api.console import site
from sourcekeep.api.health import readiness
from sourcekeep.api.http import (
    capture,
    deletion,
    erasure_requests,
    histories,
    migrations,
    outside,
    oversight,
    portable,
    problems,
    rebuilding,
    stores,
)
from sourcekeep.api.http.admission import PassedRoles
from sourcekeep.api.http.guard import Rates, describe_token
from sourcekeep.api.http.request_ids import RequestIds
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.observability import logs
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import SourcekeepError


def create_app(service: Service, jobs: Jobs) -> FastAPI:
    app = FastAPI(
        title="Sourcekeep",
        version=__version__,
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.jobs, app.state.rates = service, jobs, Rates()
    app.state.passed_roles = PassedRoles()
    problems.install(app)
    describe_token(app)
    app.add_middleware(RequestIds)

    @app.get("/healthz", tags=["health"])
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"], responses={503: problems.RESPONSES["503"]})
    async def ready(exclude: Literal["temporal"] | None = None) -> Response:
        """Whether the database, keys, journal, policy and Temporal answer, and writes work. Only jobs need Temporal."""
        # The routes' own threads may all be waiting for the very thing that is stuck.
        checks = await asyncio.to_thread(readiness.check, service.ledger, jobs, [exclude] if exclude else [])
        for code in checks.values():
            if code != "ok":
                return problems.problem(503, code, "Not ready; 'sourcekeep doctor' says why.", checks=checks)
        return JSONResponse({"status": "ready", "checks": checks})

    # Routes are tried in order, and passing them all takes longer than a probe does.
    for routes in (
        histories.routes,
        stores.routes,
        rebuilding.routes,
        outside.routes,
        migrations.routes,
        portable.routes,
        capture.routes,
        erasure_requests.routes,
        deletion.routes,
        oversight.routes,
        oversight.scraped,
        *site.ROUTERS,
    ):
        app.include_router(routes)
    return app


def serve(service: Service, host: str, port: int, announce: Callable[[str], None]) -> None:
    """On SIGINT or SIGTERM it accepts no more connections, answers the requests that it has, and stops its jobs."""
    with service.ledger.read():  # a server whose keys or journal are wrong must not start
        pass
    with logs.logging_to_stderr(service.settings.log), _listen(host, port) as listener, ExitStack() as running:
        running.callback((jobs := Jobs(service)).stop)
        scheduler = Scheduler(service, jobs)
        # Its access log would hold query strings, which name subjects.
        config = uvicorn.Config(
            create_app(service, jobs),
            access_log=False,
            log_config=None,
            server_header=False,
            timeout_graceful_shutdown=10,
        )
        server = uvicorn.Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again when it has stopped
            signal.signal(number, server.handle_exit)
        if not jobs.temporal:
            jobs.attend()  # so that no job of the last run is seen as running
        scheduler.start()
        running.callback(scheduler.stop)
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server.run([listener])
        logs.log.info("Stopping")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise SourcekeepError(
            f"Cannot listen on {host}:{port}: {error.strerror}.", "choose another --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
