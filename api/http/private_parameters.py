"""Let a request give the parameters that name people in headers, since every proxy logs addresses.

The header `Sourcekeep-Subject` stands for `?subject=`, and so on, with its value percent-encoded in the same way.
The reply's `Sourcekeep-Applied` lists the parameters that came so, which lets a client see that none was lost.
"""

from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from fastapi import Request, Response

from sourcekeep.errors import UsageError

_APPLIED_HEADER = "Sourcekeep-Applied"
_HEADER_BY_PARAMETER = {
    "subject": "Sourcekeep-Subject",
    "history": "Sourcekeep-History",
    "search": "Sourcekeep-Search",
    "entity": "Sourcekeep-Entity",
}


class Parameter(NamedTuple):
    """One query parameter, decoded."""

    name: str
    value: str


def from_headers(request: Request, accepted: Collection[str]) -> list[Parameter]:
    """Return the parameters in a request's headers. `accepted` names those that its route has."""
    parameters = []
    for name, header in _HEADER_BY_PARAMETER.items():
        for encoded in request.headers.getlist(header):
            if name not in accepted:  # To ignore it could widen an erasure.
                raise UsageError(f"This route does not take the header {header}.", "see /openapi.json")
            parameters.append(Parameter(name, _decode(header, encoded)))
    return parameters


def acknowledge(response: Response, parameters: list[Parameter]) -> None:
    """List in a reply the parameters that came in headers."""
    response.headers[_APPLIED_HEADER] = ", ".join(parameter.name for parameter in parameters)


def describe(operation: dict[str, Any]) -> None:
    """Tell of each header in the OpenAPI description of the parameter that it stands for."""
    for parameter in operation.get("parameters", ()):
        header = _HEADER_BY_PARAMETER.get(parameter["name"])
        if header and parameter["in"] == "query":
            parameter["description"] = f"Proxies log addresses, so prefer the header `{header}`, percent-encoded."


def _decode(header: str, encoded: str) -> str:
    as_sent = encoded.encode("latin-1")  # which is how Starlette decoded it
    try:
        return unquote_to_bytes(as_sent).decode()
    except UnicodeDecodeError:
        raise UsageError(f"The header {header} is not percent-encoded UTF-8.") from None
