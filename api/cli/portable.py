"""Commands: store export and store import."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from sourcekeep.api.cli import inputs, outputs, terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import (
    StoreName,
    Subject,
)
from sourcekeep.api.cli.registry import command
from sourcekeep.api.cli.stores import store_group
from sourcekeep.api.presenters import (
    store_text,
)
from sourcekeep.api.presenters.layout import count, one_line
from sourcekeep.api.settings import record_files
from sourcekeep.errors import BadInput

_RAW_KEY_BYTES = 32  # No spelling of a key as text is that short.


@command(store_group, "export", "store export notes --format vmig --out notes.vmig.jsonl")
def export_store(
    call: Invocation,
    name: StoreName,
    format: Annotated[
        Literal["vmig", "vex", "pam", "jsonl"],
        typer.Option(help="Vex (vmig or vex) and Portable Agent Memory are signed; jsonl is plain."),
    ],
    out: Annotated[
        Path, typer.Option(help="Write it here, in plain text. Vex's sidecars, or PAM's key, go beside it.")
    ],
    subject: Subject = None,
    expires: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Issue a PAM capability token that expires then: a time, or such as 30d."),
    ] = None,
    audience: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whom the token is for. Default: whoever holds it.")
    ] = None,
    scope: Annotated[
        str | None,
        typer.Option(help="What the token covers: component=A,B, tag=A,B or entry_ids=A,B. Default: wildcard."),
    ] = None,
    permissions: Annotated[
        str | None, typer.Option(help="What the token allows, with commas between. Default: read,rehydrate.")
    ] = None,
) -> None:
    """Write a store's items to a file, and print the key that verifies it."""
    from sourcekeep.api.operations import portable
    from sourcekeep.repair.formats.pam_tokens import TokenOptions
    from sourcekeep.repair.formats.vex import SUFFIX
    from sourcekeep.repair.portable import export_files

    outputs.writable(out)
    sidecars = [outputs.writable(path) for path in export_files.files_beside(out, format)]
    if format in ("vmig", "vex") and not out.name.endswith(SUFFIX):
        terminal.warn(f"WARNING: Vex's own tools find the signature only if the file's name ends in {SUFFIX}.")

    token = TokenOptions(expires=expires, audience=audience, scope=scope, permissions=permissions)
    export = partial(portable.export_store, call.as_owner, name, format, subject, token=token)
    report = export_files.write(out, format, export)
    files = [out, *sidecars]
    fields = {**vars(report), "files": list(map(str, files))}
    call.reply(fields, store_text.exported(report, files))


@command(store_group, "import", "store import moved notes.vmig.jsonl --key signer.pub")
def import_store(
    call: Invocation,
    name: Annotated[str, typer.Argument(metavar="STORE", help="A name for the new store.")],
    file: Annotated[Path, typer.Argument(help="A .vmig.jsonl, with its sidecars beside it, or a .pam.")],
    key: Annotated[
        str | None,
        typer.Option(help="The signer's public key: ed25519:BASE64, hex, a verifier key, or a file that holds one."),
    ] = None,
    subject: Subject = None,
    retention: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The retention class of its items. Default: standard.")
    ] = None,
    allow_unsigned: Annotated[
        bool, typer.Option("--allow-unsigned", help="Accept a file that has no signature. This is logged.")
    ] = False,
    audience: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name by which PAM's capability tokens address you.")
    ] = None,
    token: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A capability token in JSON, or a list of them, in place of the file's own."),
    ] = None,
) -> None:
    """Verify a file of memory, and keep it as a new store. It has no source, so it cannot be rebuilt."""
    from sourcekeep.api.operations import local_stores
    from sourcekeep.repair.formats.trust import Trust

    trust = Trust(
        key=_read_public_key(key), allow_unsigned=allow_unsigned, audience=audience, tokens=_read_tokens(token)
    )
    file = record_files.existing(file)
    report = local_stores.import_from_file(call.as_owner, name, file, trust, subject=subject, retention=retention)
    for skip in report.skipped:
        warning = f"WARNING: {count(skip.records, 'record')} NOT STORED, from {skip.where}: {skip.reason}."
        terminal.warn(one_line(warning))
    call.reply(report, store_text.imported)


def _read_tokens(file: Path | None) -> tuple[object, ...]:
    if file is None:
        return ()
    try:
        content = json.loads(inputs.read_text(file))
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, dict):
        return (content,)
    if isinstance(content, list) and content:
        return tuple(content)
    raise BadInput(f"{file} holds no capability token.", "give a file with one token in JSON, or a list of them")


def _read_public_key(key_or_file: str | None) -> bytes | None:
    from sourcekeep.repair.formats.trust import parse_key

    if key_or_file is None:
        return None
    if not os.path.isfile(key_or_file):  # noqa: PTH113 (Path's raises for a name that is too long)
        return parse_key(key_or_file)
    file = Path(key_or_file)
    content = file.read_bytes()
    if len(content) == _RAW_KEY_BYTES:
        return content
    return parse_key(inputs.read_text(file))
