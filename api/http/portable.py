"""Routes for portable memory. Files travel in the body, as base64: a request never names a path."""

from base64 import b64decode
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Annotated, Any, cast

from fastapi import Depends, Query
from pydantic import Field

from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.downloads import FilesReply, SealedFile
from sourcekeep.api.http.fields import Body, Name, Slug, StoreName
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import portable
from sourcekeep.errors import UsageError
from sourcekeep.repair.formats.pam_tokens import TokenOptions
from sourcekeep.repair.formats.records import Files, Streams
from sourcekeep.repair.formats.trust import Trust, parse_key
from sourcekeep.repair.portable import exporting, importing

routes = router("stores")


class NewImport(Body):
    """A file of portable memory. It needs the `key` that signed it, or else `allow_unsigned`."""

    name: Slug = Field(description="For the new store.")
    data: str = Field(description="The .vmig.jsonl or .pam file, in base64.")
    signature: str | None = Field(default=None, description="Vex's .vmig.sig file, in base64.")
    meta: str | None = Field(default=None, description="Vex's .vmig.meta.json file, in base64.")
    key: Name | None = Field(default=None, description="The signer's public key.")
    subject: Name | None = None
    retention: Name | None = None
    allow_unsigned: bool = False
    audience: Name | None = Field(default=None, description="The name by which PAM's capability tokens address you.")
    tokens: list[dict[str, Any]] = Field(default=[], description="Capability tokens, in place of the file's own.")


@dataclass(frozen=True)
class Exported(exporting.ExportReport):
    """The files are in base64. Only Vex has `signature` and `meta`."""

    data: str
    signature: str | None
    meta: str | None


async def _token_options(
    expires: Annotated[str | None, Query(description="Issue a capability token with this expiry.")] = None,
    audience: Annotated[Name | None, Query(description="Whom the token is for. By default, any holder.")] = None,
    scope: Annotated[str | None, Query(description="wildcard, or component=, tag= or entry_ids= and values.")] = None,
    permissions: Annotated[str | None, Query(description="By default, read,rehydrate.")] = None,
) -> TokenOptions:
    return TokenOptions(expires=expires, audience=audience, scope=scope, permissions=permissions)


@routes.get("/stores/{name}/export", response_model=Exported)
def export_store(
    call: Authenticated,
    name: StoreName,
    format: exporting.Format,
    token: Annotated[TokenOptions, Depends(_token_options)],
    subject: Name | None = None,
) -> FilesReply:
    """Export a store in a portable format, as signed files."""
    # The files are finished before the reply begins, since an erasure starts the export again and a fault ends it.
    with ExitStack() as cleanup:
        files = {part: cleanup.enter_context(SealedFile()) for part in Streams._fields}
        streams = Streams(**cast(dict[str, IO[bytes]], files))
        report = portable.export_store(call, name, format, subject, streams, token)
        fields = dict(vars(report))
        for sidecar in ("signature", "meta"):
            if files[sidecar].is_empty():
                del files[sidecar]
                fields[sidecar] = None
        return FilesReply(fields, files, cleanup.pop_all())


@routes.post("/imports", status_code=201)
def import_store(call: Authenticated, body: NewImport) -> importing.ImportReport:
    """Make a new store from a file of portable memory."""
    files = Files(data=_decode(body.data), signature=_decode_sidecar(body.signature), meta=_decode_sidecar(body.meta))
    key = None
    if body.key:
        key = parse_key(body.key)
    trust = Trust(key, allow_unsigned=body.allow_unsigned, audience=body.audience, tokens=tuple(body.tokens))
    return portable.import_store(call, body.name, files, trust, subject=body.subject, retention=body.retention)


def _decode_sidecar(text: str | None) -> bytes | None:
    if not text:
        return None
    return _decode(text)


def _decode(text: str) -> bytes:
    unwrapped = "".join(text.split())
    try:
        return b64decode(unwrapped, validate=True)
    except ValueError:
        raise UsageError("data, signature and meta must each be a file in base64.") from None
