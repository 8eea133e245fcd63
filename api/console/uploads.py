"""Read a form that carries a file, or more than an ordinary form may. All of it stays in memory."""

from collections.abc import AsyncGenerator
from hashlib import sha256

from fastapi import Request
from starlette.formparsers import MultiPartException, MultiPartParser

from sourcekeep.api.http.bodies import body_within
from sourcekeep.errors import BadInput, TooLarge, UsageError

_MAX_FILE_BYTES = 1 << 20
_MAX_FORM_BYTES = 4 << 20  # A later form may carry what the file held, sealed.


def is_multipart(request: Request) -> bool:
    """Return whether the form was sent in the encoding that can carry a file."""
    return request.headers.get("content-type", "").startswith("multipart/form-data")


async def read_multipart(request: Request) -> dict[str, str]:
    """Return the form's fields, less those that are empty.

    Its one file is kept for `uploaded_file`. That field has the file's hash, so that forms with different files differ.
    """
    body = await body_within(request, _MAX_FORM_BYTES)
    if body is None:
        raise _too_large()

    async def chunks() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, chunks(), max_files=1, max_fields=20, max_part_size=_MAX_FORM_BYTES)
    parser.spool_max_size = _MAX_FORM_BYTES  # A larger file would be written to a temporary one.
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError):
        raise BadInput("That form could not be read, so nothing was done.", "reload the page, and try again") from None

    fields = {}
    for name, value in form.items():
        if not isinstance(value, str):
            request.state.upload = await value.read()
            fields[name] = sha256(request.state.upload).hexdigest()
        elif value:
            fields[name] = value
    await form.close()
    return fields


def uploaded_file(request: Request) -> bytes:
    """Return the content of the form's file. Raise if there is none, or if it is too large."""
    content: bytes = getattr(request.state, "upload", b"")
    if not content:
        raise UsageError("No file was chosen, or it is empty.", "go back, and choose one")
    if len(content) > _MAX_FILE_BYTES:
        raise _too_large()
    return content


def _too_large() -> TooLarge:
    return TooLarge(f"A file may have {_MAX_FILE_BYTES:,} bytes.", "split it")
