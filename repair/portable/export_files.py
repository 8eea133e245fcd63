"""Put an export on disk: its own file, and those that its format has beside it."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from sourcekeep.ledger.base.files import replacing
from sourcekeep.repair.formats import pam, vex
from sourcekeep.repair.formats.records import Streams
from sourcekeep.repair.formats.trust import parse_key
from sourcekeep.repair.portable.exporting import ExportReport, Format


def files_beside(file: Path, format: Format) -> list[Path]:
    """Return the other files that an export in this format writes."""
    if format in ("vmig", "vex"):
        return list(vex.sidecars(file))
    if format == pam.FORMAT:
        return [file.with_name(f"{file.name}.pub")]
    return []


def write(file: Path, format: Format, export: Callable[[Streams], ExportReport]) -> ExportReport:
    """Run the export into a file and those beside it. A failure leaves what was there before."""
    paths = [file, *files_beside(file, format)]
    with ExitStack() as placing, ExitStack() as writing:  # All are written and closed before any takes its place.
        scratch_files = [placing.enter_context(replacing(path)) for path in paths]
        streams = [writing.enter_context(scratch.open("wb")) for scratch in scratch_files]
        if format != pam.FORMAT:
            return export(Streams(*streams))

        data, key_file = streams
        report = export(Streams(data))
        assert report.public_key
        key_file.write(parse_key(report.public_key))  # PAM's SDK reads a key only as its 32 bytes.
        return report
