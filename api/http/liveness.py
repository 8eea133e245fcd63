"""Routes for load balancers and orchestrators. They need no token, so they tell nothing but codes."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from sourcekeep.api.health import readiness
from sourcekeep.api.http import problems

routes = APIRouter(tags=["health"])


@routes.get("/healthz")
async def alive() -> dict[str, str]:
    """Answers as long as the process runs. It checks nothing else."""
    return {"status": "ok"}


@routes.get("/readyz", responses={503: problems.RESPONSES["503"]})
async def ready(request: Request, exclude: Literal["temporal"] | None = None) -> Response:
    """Whether the database, keys, journal, policy and Temporal answer, and writes work. Only jobs need Temporal."""
    state = request.app.state
    temporal = state.jobs.temporal
    if exclude == "temporal":
        temporal = None
    # Not on the routes' own threads, which may all be waiting for the very thing that is stuck.
    checks = await asyncio.to_thread(readiness.check, state.service.ledger, temporal)
    for code in checks.values():
        if code != readiness.OK:
            return problems.problem(
                503, code, "Not ready; 'sourcekeep doctor' says why.", extensions={"checks": checks}
            )
    return JSONResponse({"status": "ready", "checks": checks})
