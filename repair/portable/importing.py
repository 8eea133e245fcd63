"""Import a verified file as the first generation of a new store, all at once or not at all."""

from collections import Counter
from dataclasses import dataclass

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger import database, guarded, memory
from sourcekeep.ledger.core import Caller, Transaction
from sourcekeep.ledger.ingest import DEFAULT_CLASS
from sourcekeep.ledger.memory import Header
from sourcekeep.ledger.selection import Selector
from sourcekeep.ledger.tables import StoreRow
from sourcekeep.repair import generations, items, registry, stores
from sourcekeep.repair.items import IMPORTED, Cited, Imported, Item, Part
from sourcekeep.repair.options import Kind
from sourcekeep.repair.portable import formats
from sourcekeep.repair.portable.admission import Admission, Home
from sourcekeep.repair.portable.records import Files, Record
from sourcekeep.repair.portable.trust import Trust, spell
from sourcekeep.repair.runtime import Runtime
from sourcekeep.repair.stores import Store

_WEIGHT = 2.0  # as a note that holds a fact: it cannot be derived again


@dataclass(frozen=True)
class ImportRequest:
    files: Files
    trust: Trust
    file_name: str = "data"  # for messages
    subject: str | None = None
    retention: str | None = None


@dataclass(frozen=True)
class NotKept:
    where: str  # the first such record
    reason: str
    records: int


@dataclass(frozen=True)
class ImportReport:
    store: str
    kind: str
    generation: int
    format: str
    signed: bool
    key: str | None  # the one that it was verified against
    items: int
    without_text: int  # of those items: kept for export, but neither listed nor searched
    subjects: int
    space: str | None
    retention: str
    skipped: list[NotKept]


def import_store(runtime: Runtime, caller: Caller, name: str, request: ImportRequest) -> ImportReport:
    ledger, subject = runtime.ledger, Selector(request.subject).subject
    ledger.authorize(caller, "items.import", subject)
    retention = ledger.config.retention(request.retention or DEFAULT_CLASS)
    file = formats.read(request.files, request.file_name, request.trust)
    _check_subjects(file.records, subject)
    key = spell(request.trust.key) if file.signed and request.trust.key else None
    with ledger.write() as tx:
        homes, skipped = _admit(tx, Admission(tx, caller.tenant, retention, subject), file.records, retention.name)
        kept = [record for home in homes for record in home.records]
        store = _new_store(runtime, tx, caller, name, subject, _kind(file.records), homes)
        _first_generation(tx, store, homes)
        facts = {"format": file.format, "signed": file.signed, "key": key, "items": len(kept)}
        tx.record(caller, "items.import", store=store.row.id, subject=ledger.hashed(caller, subject), **facts)
    return ImportReport(
        name,
        store.kind,
        1,
        file.format,
        file.signed,
        key,
        len(kept),
        sum(not record.text for record in kept),
        len({home.label.subject for home in homes}),
        str(file.space) if file.space else None,
        retention.name,
        skipped,
    )


def _check_subjects(records: list[Record], subject: str | None) -> None:
    """Memory that is filed under the wrong person would escape their erasure."""
    if subject is None and (nameless := next((each for each in records if each.subject is None), None)):
        raise UsageError(f"Nothing was imported: {nameless.where} does not say whose memory it is.", "pass --subject")
    if subject is not None and len(named := {record.subject for record in records} - {None}) > 1:
        raise UsageError(
            f"Nothing was imported: the file names {len(named):,} subjects, and --subject would make them one.",
            "leave out --subject, or export one subject at a time",
        )


def _admit(
    tx: Transaction, admission: Admission, records: list[Record], retention: str
) -> tuple[list[Home], list[NotKept]]:
    outcomes: dict[str | None, list[Record]] = {}
    for record in records:
        outcomes.setdefault(admission.refusal(record), []).append(record)
    homes = admission.place(outcomes.get(None, []))
    overdue = [record for home in homes if not home.segment.remembers(tx.now) for record in home.records]
    outcomes[f"it is already past its deadline under the retention class '{retention}'"] = overdue
    skipped = [NotKept(found[0].where, reason, len(found)) for reason, found in outcomes.items() if reason and found]
    return [home for home in homes if home.segment.remembers(tx.now)], skipped


def _kind(records: list[Record]) -> Kind:
    """Never an index, so that a vector from elsewhere cannot meet a query from another space."""
    said = [record for record in records if record.text]
    return "kg" if said and all(record.fact for record in said) else "notes"


def _new_store(
    runtime: Runtime, tx: Transaction, caller: Caller, name: str, subject: str | None, kind: Kind, homes: list[Home]
) -> Store:
    tenant = caller.tenant
    if guarded.first(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.name == name):
        raise Conflict(f"The store '{name}' exists already, and an import makes a new one.", "choose another name")
    sizes: Counter[str] = Counter()
    for home in homes if kind == "notes" else ():
        sizes[home.label.subject] += sum(len(record.text.encode()) + 1 for record in home.records)
    largest = max(sizes.values(), default=0)  # the size cap must not hide any of it
    options = {"subject": subject, "max_bytes": largest if largest > stores.DEFAULT_MAX_BYTES else None}
    return registry.create(runtime, tx, caller, name, kind, options)


def _first_generation(tx: Transaction, store: Store, homes: list[Home]) -> None:
    memory.save_sourceless(tx, [(home.segment, home.label) for home in homes])
    generation = generations.stage(tx, store, IMPORTED, {"kind": store.kind, "name": IMPORTED, "space": None})
    headers = [Header(generation.id, h.segment.id, store.row.id, 0, 0, len(h.records), False, True) for h in homes]
    for batch in database.batches(zip(headers, homes, strict=True), 64):
        memory.write(tx, [(header, _body(home, tx.now)) for header, home in batch])
    generations.activate(tx, store, generation, headers)


def _body(home: Home, now: float) -> bytes:
    return items.encode({IMPORTED: Part([_item(record, now) for record in home.records])})


def _item(record: Record, now: float) -> Item:
    """With no event of this ledger to cite, it cites the ids that its file gave, or else its own."""
    time, dated = now if record.time is None else record.time, record.time is not None
    return Item(
        IMPORTED,
        [Cited(0, each, -1, time, dated, record.speaker) for each in record.source_ids or [record.id]],
        record.text,
        fact=record.fact,
        qualifier=record.qualifier,
        weight=_WEIGHT,
        imported=Imported(record.format, record.original, record.status, record.valid_to),
    )
