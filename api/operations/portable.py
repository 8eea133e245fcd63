"""Operations that move a store's items out to a signed file, or in from one."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.formats import pam_tokens
from sourcekeep.repair.formats.pam_tokens import TokenOptions
from sourcekeep.repair.formats.records import Files, Streams
from sourcekeep.repair.formats.trust import Trust
from sourcekeep.repair.portable import exporting, importing
from sourcekeep.repair.portable.exporting import ExportReport, ExportRequest, Format
from sourcekeep.repair.portable.importing import ImportReport, ImportRequest


@operation("items.export", each_class=True)
def export_store(
    call: Permitted, store: str, format: Format, subject: str | None, out: Streams, token: TokenOptions | None = None
) -> ExportReport:
    """Write a store's items to streams that can seek. What they hold may be used only if this returns."""
    grant = None
    if token is not None:
        grant = pam_tokens.grant_from(token, call.ledger.config.clock)
    request = ExportRequest(format, subject, grant)
    return exporting.write_store(call.runtime, call.permit, store, request, out)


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
