"""Commands: store export, store import."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import Invocation, StoreName, Subject, command, warn
from sourcekeep.api.cli.stores import store
from sourcekeep.api.presenters.rendering import block, count

if TYPE_CHECKING:
    from sourcekeep.repair.portable.importing import ImportReport


@command(store, "export", "store export notes --format vmig --out notes.vmig.jsonl")
def export_store(
    call: Invocation,
    name: StoreName,
    format: Annotated[
        Literal["vmig", "vex", "pam", "jsonl"],
        typer.Option(help="Vex (vmig or vex) and Portable Agent Memory are signed; jsonl is plain."),
    ],
    out: Annotated[Path, typer.Option(help="Write it here, in plain text. Vex's sidecars go beside it.")],
    subject: Subject = None,
) -> None:
    """Write a store's items to a file, and print the key that verifies it."""
    from sourcekeep.api.operations import portable
    from sourcekeep.ledger.base.files import replacing
    from sourcekeep.repair.formats import vex
    from sourcekeep.repair.formats.records import Streams

    paths = [inputs.writable(out)]
    if format in ("vmig", "vex"):
        paths += [inputs.writable(each) for each in vex.sidecars(out)]
        if not out.name.endswith(vex.SUFFIX):
            warn(f"WARNING: Vex's own tools find the signature only if the file's name ends in {vex.SUFFIX}.")
    with ExitStack() as placing, ExitStack() as writing:  # all are written and closed before any takes its place
        scratch_files = [placing.enter_context(replacing(path)) for path in paths]
        streams = Streams(*(writing.enter_context(file.open("wb")) for file in scratch_files))
        report = portable.export_store(call.as_owner, name, format, subject, streams)
    text = block(
        f"Wrote {count(report.items, 'item')} to {', '.join(map(str, paths))}",
        report.public_key and f"The key to pin: {report.public_key}",
        "Erasure does not reach an export.",
    )
    call.reply(vars(report) | {"files": list(map(str, paths))}, text)


@command(store, "import", "store import moved notes.vmig.jsonl --key signer.pub")
def import_store(
    call: Invocation,
    name: Annotated[str, typer.Argument(metavar="STORE", help="A name for the new store.")],
    file: Annotated[Path, typer.Argument(help="A .vmig.jsonl, with its sidecars beside it, or a .pam.")],
    key: Annotated[
        str | None,
        typer.Option(help="The signer's public key: ed25519:BASE64, hex, a verifier key, or a file that holds one."),
    ] = None,
    subject: Subject = None,
    retention: Annotated[str | None, typer.Option(metavar="CLASS", help="Default: standard.")] = None,
    allow_unsigned: Annotated[
        bool, typer.Option("--allow-unsigned", help="Accept a file that has no signature. This is logged.")
    ] = False,
) -> None:
    """Verify a file of memory, and keep it as a new store. It has no source, so it cannot be rebuilt."""
    from sourcekeep.api.operations import portable
    from sourcekeep.repair.formats import vex
    from sourcekeep.repair.formats.records import Streams
    from sourcekeep.repair.formats.trust import Trust

    trust = Trust(None if key is None else _pinned(key), allow_unsigned)
    with ExitStack() as reading:
        data = reading.enter_context(inputs.existing(file).open("rb"))
        sidecars = [reading.enter_context(each.open("rb")) if each.is_file() else None for each in vex.sidecars(file)]
        streams = Streams(data, *sidecars)
        report = portable.import_store(
            call.as_owner, name, streams, trust, subject=subject, retention=retention, file_name=str(file)
        )
    for skip in report.skipped:
        warn(f"WARNING: {count(skip.records, 'record')} NOT STORED, from {skip.where}: {skip.reason}.")
    call.reply(report, _imported)


def _pinned(key: str) -> bytes:
    from sourcekeep.repair.formats.trust import parse_key

    if not os.path.isfile(key):  # noqa: PTH113 (Path's raises for a name that is too long)
        return parse_key(key)
    data = Path(key).read_bytes()
    return data if len(data) == 32 else parse_key(inputs.text_of(Path(key)))  # no spelling of a key is that short


def _imported(report: "ImportReport") -> str:
    return block(
        f"Imported {count(report.items, 'item')} of {count(report.subjects, 'subject')} "
        f"into {report.store} ({report.kind}), under the retention class '{report.retention}'",
        f"It is signed by {report.key}." if report.signed else "It is NOT signed; the audit trail says so.",
        report.space and f"Its vectors, from {report.space}, are kept for export and are not searched.",
        report.without_text and f"With no text to list or search: {count(report.without_text, 'item')}.",
        report.items and "Imported memory has no source here, so its recovery is unavailable.",
    )
