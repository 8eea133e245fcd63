"""Operations that move a store's items out to a signed file, or in from one."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.formats.records import Files, Streams
from sourcekeep.repair.formats.trust import Trust
from sourcekeep.repair.portable import exporting, importing
from sourcekeep.repair.portable.exporting import ExportReport, Format
from sourcekeep.repair.portable.importing import ImportReport, ImportRequest


@operation("items.export", each_class=True)
def export_store(call: Permitted, store: str, format: Format, subject: str | None, out: Streams) -> ExportReport:
    """Write a store's items to streams that can seek. What they hold may be used only if this returns."""
    return exporting.write_store(call.runtime, call.permit, store, format, subject, out)


@operation("items.import")
def import_store(
    call: Permitted,
    store: str,
    files: Files | Streams,
    trust: Trust,
    *,
    subject: str | None = None,
    retention: str | None = None,
    file_name: str = "data",
) -> ImportReport:
    """Verify a file of memory, and keep it as a new store. `file_name` is for messages."""
    request = ImportRequest(files, trust, file_name=file_name, subject=subject, retention=retention)
    return importing.import_store(call.runtime, call.permit, store, request)
