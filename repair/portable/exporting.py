"""Export a store's active generation, signed. It holds items, and no event's text that the store does not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal
from uuid import UUID

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.core import Caller, Ledger, Transaction
from sourcekeep.ledger.sealing import context, keyed_hash
from sourcekeep.ledger.tables import Generation
from sourcekeep.repair import entries, stores, views
from sourcekeep.repair.entries import Entry, SourceRef
from sourcekeep.repair.portable import formats, pam, pam_writer, vex
from sourcekeep.repair.portable.records import Files, Record, Source, VectorSpace
from sourcekeep.repair.portable.trust import public_key
from sourcekeep.repair.runtime import Runtime
from sourcekeep.repair.stores import Store

Format = Literal["vmig", "vex", "pam", "jsonl"]


@dataclass(frozen=True)
class ExportReport:
    store: str
    generation: int | None
    format: str
    items: int
    public_key: str | None  # to pin; plain JSON Lines are not signed


def export_store(
    runtime: Runtime, caller: Caller, name: str, format: Format, subject: str | None = None
) -> tuple[ExportReport, Files]:
    format = "vmig" if format == "vex" else format

    def read(tx: Transaction, sees_held: bool) -> tuple[ExportReport, Files]:
        store = stores.find(runtime, tx, caller.tenant, name)
        generation = views.built_generation(tx, store)
        loaded = entries.load(tx, generation, views.subject_segments(tx, store, subject), sees_held)
        if loaded.damaged:
            message = f"Nothing was exported: {loaded.damaged:,} items of {name} do not open."
            raise IntegrityFailure(message, store.command("repair"))
        return _write(store, generation, loaded.entries, format, tx.now)

    return stores.read_items(runtime, caller, "items.export", name, subject, read, format=format)


def signing_key(ledger: Ledger, tenant: str) -> Ed25519PrivateKey:
    """Not the key of checkpoints and receipts, since a bare root says nothing of its purpose; nor another tenant's."""
    seed = keyed_hash(ledger.keys.signing.private_bytes_raw(), context("exports", tenant), 32)
    return Ed25519PrivateKey.from_private_bytes(seed)


def _write(
    store: Store, generation: Generation, found: list[Entry], format: str, now: float
) -> tuple[ExportReport, Files]:
    if format == "jsonl":
        listed = map(views.item_view, views.arrange(store, found))
        lines = [orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in listed]
        return ExportReport(store.name, generation.number, format, len(lines), None), Files(b"".join(lines))
    signer = signing_key(store.runtime.ledger, store.row.tenant)
    records = [*_imported(found, format), *_built(store, generation, [e for e in found if not e.item.imported])]
    if format == pam.FORMAT:
        files = pam_writer.write(records, signer, now, generation.recipe["name"])
    else:
        files = vex.write(records, signer, now)
    return ExportReport(store.name, generation.number, format, len(records), public_key(signer)), files


def _imported(found: list[Entry], format: str) -> Iterator[Record]:
    """Each as it came, repeats included. One with no text means nothing in the other format."""
    for entry in found:
        if (imported := entry.item.imported) and (entry.text or imported.format == format):
            yield replace(formats.record_of(imported), subject=entry.label.subject)


def _built(store: Store, generation: Generation, found: list[Entry]) -> Iterator[Record]:
    """As a reader gets them, the size cap aside. An item keeps its id from one export to the next."""
    sources = {
        SourceRef(*entry.label, cited.id): Source(entry.label.history, cited.id, cited.time, cited.speaker)
        for entry in found
        for cited in entry.item.sources
    }
    space, repeats = generation.recipe["space"], Counter[bytes]()
    for entry in views.arrange(store, found):
        identity = orjson.dumps([store.row.id, entry.sources[0], entry.fact or entry.text, entry.item.qualifier])
        repeats[identity] += 1
        yield Record(
            str(UUID(bytes=store.runtime.ledger.keys.hash("exported", identity, repeats[identity]), version=4)),
            entry.text,
            subject=entry.label.subject,
            history=entry.label.history,
            sources=tuple(sources[each] for each in dict.fromkeys(entry.sources)),
            time=entry.latest.time,
            speaker=entry.latest.speaker,
            origin=entry.item.origin,
            fact=entry.fact,
            qualifier=entry.item.qualifier,
            status=entry.status,
            valid_to=entry.valid_to,
            space=VectorSpace(space["model"], space["dimensions"], space["fingerprint"]) if entry.vector else None,
            vector=entry.vector,
        )
