"""Export a store's active generation, signed. It holds items, and no event's text that the store does not."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain
from typing import Literal
from uuid import UUID

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep import results
from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.keys.sealing import context, keyed_hash
from sourcekeep.repair.formats import detection, pam, pam_writer, vex_writer
from sourcekeep.repair.formats.records import Record, Source, Streams, VectorSpace
from sourcekeep.repair.formats.trust import public_key
from sourcekeep.repair.portable.store_entries import StoreEntries
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

Format = Literal["vmig", "vex", "pam", "jsonl"]


@dataclass(frozen=True)
class ExportReport:
    store: str
    generation: int | None
    format: str
    items: int
    public_key: str | None  # to pin; plain JSON Lines are not signed


def write_store(
    runtime: Runtime, permit: Permit, name: str, format: Format, subject: str | None, out: Streams
) -> ExportReport:
    """Export a store into streams that can seek. What they hold may be used only if this returns."""
    format = "vmig" if format == "vex" else format

    def read(tx: Transaction) -> ExportReport | IntegrityFailure:
        # An erasure during the export makes it start again.
        for stream in filter(None, out):
            stream.seek(0)
            stream.truncate()
        store = stores.find(runtime, tx, permit.tenant, name)
        try:
            return _write(StoreEntries(tx, store, subject, permit.sees_held), format, out, tx.now)
        except IntegrityFailure as failure:
            return failure  # it counts only if no erasure took the items' keys meanwhile

    outcome = stores.read_items(runtime, permit, name, subject, read, format=format)
    if isinstance(outcome, IntegrityFailure):
        raise outcome
    return outcome


def signing_key(ledger: Ledger, tenant: str) -> Ed25519PrivateKey:
    """Not the key of checkpoints and receipts, since a bare root says nothing of its purpose; nor another tenant's."""
    seed = keyed_hash(ledger.keys.signing.private_bytes_raw(), context("exports", tenant), 32)
    return Ed25519PrivateKey.from_private_bytes(seed)


def _write(found: StoreEntries, format: str, out: Streams, now: float) -> ExportReport:
    store, generation = found.store, found.generation
    count = 0
    if format == "jsonl":
        for group in found.groups():
            for entry in views.arrange(store, group):
                out.data.write(orjson.dumps(views.item_view(entry), option=orjson.OPT_APPEND_NEWLINE))
                count += 1
        return ExportReport(store.name, generation.number, format, count, None)

    def records() -> Iterator[Record]:
        nonlocal count
        for group in found.groups(imported_apart=True):
            built = [entry for entry in group if not entry.item.imported]
            for record in chain(_imported(group, format), _built(store, generation, built)):
                count += 1
                yield record

    signer = signing_key(store.runtime.ledger, store.row.tenant)
    if format == pam.FORMAT:
        pam_writer.write(records(), out.data, signer, now, generation.recipe["name"])
    else:
        vex_writer.write(records(), out, signer, now)
    return ExportReport(store.name, generation.number, format, count, public_key(signer))


def _imported(found: Iterable[Entry], format: str) -> Iterator[Record]:
    """Each as it came, repeats included. One with no text means nothing in the other format."""
    for entry in found:
        if (imported := entry.item.imported) and (entry.text or imported.format == format):
            yield replace(detection.record_of(imported), subject=entry.label.subject)


def _built(store: Store, generation: Generation, found: list[Entry]) -> Iterator[Record]:
    """As a reader gets them, the size cap aside. An item keeps its id from one export to the next."""
    sources = {
        results.Source(*entry.label, cited.id): Source(entry.label.history, cited.id, cited.time, cited.speaker)
        for entry in found
        for cited in entry.item.sources
    }
    space, repeats = generation.recipe["space"], Counter[bytes]()
    for entry in views.arrange(store, found):
        identity = orjson.dumps([store.row.id, entry.sources[0], entry.fact or entry.text, entry.item.qualifier])
        # orjson's result keeps a buffer of some KiB, so a digest of it is what is remembered.
        key = sha256(identity).digest()
        repeats[key] += 1
        yield Record(
            str(UUID(bytes=store.runtime.ledger.keys.hash("exported", identity, repeats[key]), version=4)),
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
