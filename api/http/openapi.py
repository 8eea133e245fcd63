"""Add to the OpenAPI document what the guard does, since FastAPI sees only the routes.

Dependencies on each route would say the same, but would also run for every request.
"""

from typing import Any

from fastapi import FastAPI

from sourcekeep.api.http import private_parameters

_SCHEME = "HTTPBearer"
NEEDS_TOKEN: dict[str, Any] = {"security": [{_SCHEME: []}]}


def install(app: FastAPI) -> None:
    """Make the app's document tell of the bearer token, and of the headers that stand for parameters."""
    generate = app.openapi

    def generate_completed() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {_SCHEME: {"type": "http", "scheme": "bearer"}}
        for operations in document["paths"].values():
            for operation in operations.values():
                private_parameters.describe(operation)
        return document

    app.openapi = generate_completed  # type: ignore[method-assign]
