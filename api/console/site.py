"""The console as the server mounts it: the routers of all its pages, and its static files."""

from importlib import resources
from typing import Literal

from fastapi import Response

from sourcekeep.api.console import (
    adopted_stores,
    audit,
    erasure_lists,
    erasures,
    generations,
    jobs,
    memory,
    migration_plans,
    migrations,
    receipts,
    sign_in,
    stores,
    subject_verdicts,
    subjects,
    tokens,
    upkeep,
)
from sourcekeep.api.console.routing import router

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

_static_routes = router()
ROUTERS = (
    _static_routes,
    sign_in.routes,
    stores.routes,
    subject_verdicts.routes,
    generations.routes,
    adopted_stores.routes,
    upkeep.routes,
    jobs.routes,
    subjects.routes,
    memory.routes,
    erasures.routes,
    erasure_lists.routes,
    receipts.routes,
    migrations.routes,
    migration_plans.routes,
    audit.routes,
    tokens.routes,
)


@_static_routes.get("/static/{name}")
def static_file(name: Literal["base.css", "console.css", "console.js", "icon.svg"]) -> Response:
    """Serve a file of api/static, to anyone."""
    file = resources.files("sourcekeep.api") / "static" / name
    _, _, suffix = name.partition(".")
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[suffix])
