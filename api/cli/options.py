"""The arguments and options that several commands have."""

from pathlib import Path
from typing import Annotated

import typer


def _trimmed_name(value: str | None) -> str | None:
    if value is None:
        return None
    name = value.strip()
    if not name:  # An empty shell variable must not widen a request.
        raise typer.BadParameter("it is empty")
    return name


_SUBJECT_HELP = "The person whose data it is."

StoreName = Annotated[str, typer.Argument(metavar="STORE", help="The store's name.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="Its id, as the `list` command shows it.")]
FileOrUrl = Annotated[str, typer.Argument(metavar="FILE", help="A path, or s3://BUCKET/KEY.")]

Subject = Annotated[str | None, typer.Option("--subject", callback=_trimmed_name, help=_SUBJECT_HELP)]
RequiredSubject = Annotated[str, typer.Option("--subject", callback=_trimmed_name, help=_SUBJECT_HELP)]
History = Annotated[str | None, typer.Option("--history", callback=_trimmed_name, help="One conversation or run.")]
Exact = Annotated[
    bool, typer.Option("--exact", help="Subjects that differ only in case, spaces or Unicode form are other people.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
ReceiptFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the signed receipt here.")]
PassphraseFile = Annotated[
    Path | None,
    typer.Option(help="A file with the key backup's passphrase. Default: SOURCEKEEP_PASSPHRASE, or a prompt."),
]
WithoutJournal = Annotated[
    bool, typer.Option("--without-journal", help="Go on though no journal survives. It is logged.")
]

# Every command has these three.
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Tenant = Annotated[str, typer.Option(help="The tenant to act in.")]
Purpose = Annotated[str, typer.Option(help="Why; policy checks it, and the audit trail records it.")]
