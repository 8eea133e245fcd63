"""Export a store's active generation, signed. It holds items, and no event's text that the store does not."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import IntegrityFailure, UsageError
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.formats import pam, pam_writer, vex_writer
from sourcekeep.repair.formats.pam_tokens import Grant
from sourcekeep.repair.formats.records import Streams
from sourcekeep.repair.formats.trust import public_key
from sourcekeep.repair.portable.export_records import ExportRecords
from sourcekeep.repair.portable.store_entries import StoreEntries
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime

Format = Literal["vmig", "vex", "pam", "jsonl"]  # "vex" is another name for "vmig"


@dataclass(frozen=True)
class ExportRequest:
    """What to export of a store, and how."""

    format: Format
    subject: str | None = None
    grant: Grant | None = None  # for a capability token to issue with it


@dataclass(frozen=True)
class ExportReport:
    """What an export wrote."""

    store: str
    generation: int | None
    format: str
    items: int
    public_key: str | None  # to pin; plain JSON Lines are not signed
    token: dict[str, Any] | None  # the capability token, as the file has it
    out_of_scope: int  # items that the token's scope left out
    withheld: int  # imported items whose own token does not let them be exported


def write_store(runtime: Runtime, permit: Permit, name: str, request: ExportRequest, out: Streams) -> ExportReport:
    """Export a store into streams that can seek. What they hold may be used only if this returns."""
    if request.format == "vex":
        request = replace(request, format="vmig")
    audited: dict[str, str] = {"format": request.format}
    if request.grant:
        if request.format != pam.FORMAT:
            raise UsageError("Only Portable Agent Memory has capability tokens.", "use --format pam")
        audited["capability"] = request.grant.id

    def attempt(tx: Transaction) -> ExportReport | IntegrityFailure:
        # An erasure during the export makes it start again.
        for stream in filter(None, out):
            stream.seek(0)
            stream.truncate()
        store = stores.find(runtime, tx, permit.tenant, name)
        try:
            entries = StoreEntries(tx, store, request.subject, permit.sees_held)
            signer = tx.pinned_keys()[0].exports(permit.tenant)
            return _write(entries, request, out, signer, tx.now)
        except IntegrityFailure as failure:
            return failure  # It counts only if no erasure took the items' keys meanwhile.

    outcome = stores.read_items(runtime, permit, name, request.subject, attempt, **audited)
    if isinstance(outcome, IntegrityFailure):
        raise outcome
    return outcome


def _write(
    entries: StoreEntries, request: ExportRequest, out: Streams, signer: Ed25519PrivateKey, now: float
) -> ExportReport:
    store = entries.store
    key_to_pin: str | None = public_key(signer)
    records = ExportRecords(entries, request.format)
    written = pam_writer.Written(token=None, out_of_scope=0)

    if request.format == "jsonl":
        count = _write_json_lines(entries, out)
        key_to_pin = None
    elif request.format == pam.FORMAT:
        header = pam_writer.Header(now, entries.generation.recipe["name"], request.grant)
        written = pam_writer.write(iter(records), out.data, signer, header)
        count = records.count - written.out_of_scope
    else:
        vex_writer.write(iter(records), out, signer, now)
        count = records.count

    return ExportReport(
        store=store.name,
        generation=entries.generation.number,
        format=request.format,
        items=count,
        public_key=key_to_pin,
        token=written.token,
        out_of_scope=written.out_of_scope,
        withheld=entries.withheld,
    )


def _write_json_lines(entries: StoreEntries, out: Streams) -> int:
    """Write each item as a reader gets it, and return how many there were."""
    count = 0
    for group in entries.groups():
        for entry in views.arrange(entries.store, group):
            out.data.write(orjson.dumps(views.item_view(entry), option=orjson.OPT_APPEND_NEWLINE))
            count += 1
    return count
