"""Read a form that a browser has posted, unless another site made it post."""

from urllib.parse import parse_qsl, urlsplit

from fastapi import Request

from sourcekeep.api.console import uploads
from sourcekeep.api.http.bodies import body_within
from sourcekeep.errors import Denied, TooLarge

_MAX_FORM_BYTES = 64 << 10


async def read_form(request: Request, *, may_upload: bool = False) -> dict[str, str]:
    """Return the form's fields, less those that are empty."""
    if _is_cross_origin(request):
        raise Denied("That form is from another site, so nothing was done.")
    if may_upload and uploads.is_multipart(request):
        return await uploads.read_multipart(request)

    body = await body_within(request, _MAX_FORM_BYTES)
    if body is None:
        raise TooLarge(f"A form may have {_MAX_FORM_BYTES:,} bytes.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _is_cross_origin(request: Request) -> bool:
    """Another port of this host is the same site to a cookie, but is not this origin."""
    fetch_site = request.headers.get("sec-fetch-site")
    if fetch_site:
        return fetch_site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    if origin is None:
        return False
    return urlsplit(origin).netloc != request.headers.get("host")
