"""Let a request give the parameters that name people in headers, since every proxy logs addresses.

The header `Sourcekeep-Subject` stands for `?subject=`, and so on, with its value percent-encoded in the same way.
The reply's `Sourcekeep-Applied` lists the parameters that came so, which lets a client see that none was lost.
"""

from collections.abc import Collection
from typing import Any
from urllib.parse import unquote_to_bytes

from fastapi import Request

from sourcekeep.errors import UsageError

APPLIED = "Sourcekeep-Applied"
_HEADERS = {"subject": "Sourcekeep-Subject", "history": "Sourcekeep-History", "entity": "Sourcekeep-Entity"}


def from_headers(request: Request, accepted: Collection[str]) -> list[tuple[str, str]]:
    """Return the names and values of the parameters in a request's headers. `accepted` are those that its route has."""
    parameters = []
    for name, header in _HEADERS.items():
        for encoded in request.headers.getlist(header):
            if name not in accepted:  # to ignore it could widen an erasure
                raise UsageError(f"This route does not take the header {header}.", "see /openapi.json")
            try:
                parameters.append((name, unquote_to_bytes(encoded.encode("latin-1")).decode()))
            except UnicodeDecodeError:
                raise UsageError(f"The header {header} is not percent-encoded UTF-8.") from None
    return parameters


def describe(operation: dict[str, Any]) -> None:
    """Tell of each header in the OpenAPI description of the parameter that it stands for."""
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "query" and (header := _HEADERS.get(parameter["name"])):
            parameter["description"] = f"Proxies log addresses, so prefer the header `{header}`, percent-encoded."
