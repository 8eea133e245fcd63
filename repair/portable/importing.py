"""Import a verified file as the first generation of a new store, all at once or not at all."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.ingest.ingest import DEFAULT_CLASS
from sourcekeep.ledger.keys.scratch import scratch
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.items import IMPORTED, Cited, Imported, Item, Part
from sourcekeep.repair.formats import detection
from sourcekeep.repair.formats.records import Files, Record, Streams, Survey
from sourcekeep.repair.formats.trust import Trust, format_key
from sourcekeep.repair.formats.waiting import WaitingRecords
from sourcekeep.repair.operations import registry
from sourcekeep.repair.portable.admission import Admission, Home
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

_WEIGHT = 2.0  # as a note that holds a fact: it cannot be derived again


@dataclass(frozen=True)
class ImportRequest:
    files: Files | Streams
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


@dataclass
class _Tally:
    """What became of a file's records."""

    items: int = 0
    without_text: int = 0
    subjects: set[str] = field(default_factory=set)
    skipped: dict[str, NotKept] = field(default_factory=dict)  # by reason

    def keep(self, home: Home) -> None:
        self.items += len(home.records)
        self.without_text += sum(not record.text for record in home.records)
        self.subjects.add(home.label.subject)

    def skip(self, where: str, reason: str, records: int = 1) -> None:
        so_far = self.skipped.get(reason, NotKept(where, reason, 0))
        self.skipped[reason] = replace(so_far, records=so_far.records + records)


def import_store(runtime: Runtime, permit: Permit, name: str, request: ImportRequest) -> ImportReport:
    """Verify the whole file, then store it in one transaction. In between, its records wait sealed on disk."""
    ledger, subject = runtime.ledger, Selector(request.subject).subject
    retention = ledger.config.retention(request.retention or DEFAULT_CLASS)
    streams = Streams.of(request.files) if isinstance(request.files, Files) else request.files
    tally = _Tally()
    with scratch() as values:
        records = WaitingRecords(values)
        file = detection.read(streams, request.file_name, request.trust, records)
        _check_subjects(file.survey, subject)
        key = format_key(request.trust.key) if file.signed and request.trust.key else None
        with ledger.write() as tx:
            admission = Admission(tx, permit.tenant, retention, subject)
            most_bytes = _admit(admission, records, subject, tally)
            store = _new_store(runtime, tx, permit, name, subject, _kind(file.survey), most_bytes)
            _first_generation(tx, store, admission.homes(records.get), tally)
            facts = {"format": file.format, "signed": file.signed, "key": key, "items": tally.items}
            tx.record(permit, "items.import", store=store.row.id, subject=ledger.hashed(permit, subject), **facts)
    return ImportReport(
        name,
        store.kind,
        1,
        file.format,
        file.signed,
        key,
        tally.items,
        tally.without_text,
        len(tally.subjects),
        str(file.space) if file.space else None,
        retention.name,
        list(tally.skipped.values()),
    )


def _check_subjects(survey: Survey, subject: str | None) -> None:
    """Memory that is filed under the wrong person would escape their erasure."""
    if subject is None and survey.first_nameless:
        message = f"Nothing was imported: {survey.first_nameless} does not say whose memory it is."
        raise UsageError(message, "pass --subject")
    if subject is not None and len(survey.subjects) > 1:
        raise UsageError(
            f"Nothing was imported: the file names {len(survey.subjects):,} subjects, "
            "and --subject would make them one.",
            "leave out --subject, or export one subject at a time",
        )


def _admit(admission: Admission, records: WaitingRecords, subject: str | None, tally: _Tally) -> int:
    """Admit or skip each record, and return the most bytes of text that one subject has."""
    sizes: Counter[str | None] = Counter()
    for place, record in enumerate(records):
        if reason := admission.refusal(record):
            tally.skip(record.where, reason)
        else:
            admission.admit(record, place)
            sizes[subject or record.subject] += len(record.text.encode()) + 1
    return max(sizes.values(), default=0)


def _kind(survey: Survey) -> Kind:
    """Never an index, so that a vector from elsewhere cannot meet a query from another space."""
    return "kg" if survey.has_facts and not survey.has_other_text else "notes"


def _new_store(
    runtime: Runtime, tx: Transaction, permit: Permit, name: str, subject: str | None, kind: Kind, most_bytes: int
) -> Store:
    tenant = permit.tenant
    if guarded.first(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.name == name):
        raise Conflict(f"The store '{name}' exists already, and an import makes a new one.", "choose another name")
    needs_room = kind == "notes" and most_bytes > stores.DEFAULT_MAX_BYTES  # the size cap must not hide any of it
    options = {"subject": subject, "max_bytes": most_bytes if needs_room else None}
    return registry.create(runtime, tx, permit, name, kind, options)


def _first_generation(tx: Transaction, store: Store, batches: Iterable[list[Home]], tally: _Tally) -> None:
    generation = generations.stage(tx, store, IMPORTED, {"kind": store.kind, "name": IMPORTED, "space": None})
    headers = []
    for batch in batches:
        homes = _in_time(batch, tx.now, tally)
        memory.save_sourceless(tx, [(home.segment, home.label) for home in homes])
        rows = []
        for home in homes:
            header = Header(generation.id, home.segment.id, store.row.id, 0, 0, len(home.records), False, True)
            headers.append(header)
            rows.append((header, _body(home, tx.now)))
            tally.keep(home)
        memory.write(tx, rows)
    generations.activate(tx, store, generation, headers)


def _in_time(homes: list[Home], now: float, tally: _Tally) -> list[Home]:
    """Return the segments whose deadline is still to come, and count the others' records as skipped."""
    kept = []
    for home in homes:
        if home.segment.remembers(now):
            kept.append(home)
        else:
            reason = f"it is already past its deadline under the retention class '{home.segment.retention}'"
            tally.skip(home.records[0].where, reason, len(home.records))
    return kept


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
