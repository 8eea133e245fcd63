"""Import a verified file as the first generation of a new store, all at once or not at all."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories import memory, sourceless_segments
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.ingest.admission import DEFAULT_CLASS
from sourcekeep.ledger.keys.scratch import scratch
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.items import IMPORTED, Cited, Imported, Item, Part
from sourcekeep.repair.formats import detection
from sourcekeep.repair.formats.pam_tokens import Grant
from sourcekeep.repair.formats.records import Files, Record, Streams, Survey
from sourcekeep.repair.formats.trust import Trust, format_key
from sourcekeep.repair.formats.waiting import WaitingRecords
from sourcekeep.repair.operations import registry
from sourcekeep.repair.portable.admission import Admission, Home
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

_WEIGHT = 2.0  # that of a note which holds a fact, since an imported item cannot be derived again
_MAX_TOKEN_ID = 64  # characters that the audit trail keeps of an id that came from a file


@dataclass(frozen=True)
class ImportRequest:
    """A file to import, how far to trust it, and where to keep its records."""

    files: Files | Streams
    trust: Trust
    file_name: str = "data"  # for messages
    subject: str | None = None  # in place of the one that the file names
    retention: str | None = None


@dataclass(frozen=True)
class NotKept:
    """The records that were skipped for one reason."""

    where: str  # the first such record
    reason: str
    records: int


@dataclass(frozen=True)
class HonouredToken:
    """A capability token that counted for an import."""

    id: str
    audience: str | None  # None if it is for whoever holds it
    permissions: list[str]
    expires_at: str | None  # when the items that were taken under it go


@dataclass(frozen=True)
class ImportReport:
    """The store that an import made, and what it left out."""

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
    tokens: list[HonouredToken]
    out_of_scope: int  # records that none of those tokens covers


@dataclass
class _Tally:
    """What became of a file's records."""

    items: int = 0
    without_text: int = 0
    subjects: set[str] = field(default_factory=set)
    skipped: dict[str, NotKept] = field(default_factory=dict)  # by reason

    def keep(self, home: Home) -> None:
        self.items += len(home.records)
        self.without_text += sum(1 for record in home.records if not record.text)
        self.subjects.add(home.label.subject)

    def skip(self, where: str, reason: str, records: int = 1) -> None:
        so_far = self.skipped.get(reason, NotKept(where, reason, records=0))
        self.skipped[reason] = replace(so_far, records=so_far.records + records)


def import_store(runtime: Runtime, permit: Permit, name: str, request: ImportRequest) -> ImportReport:
    """Verify the whole file, then store it in one transaction. In between, its records wait sealed on disk."""
    ledger = runtime.ledger
    subject = Selector(request.subject).subject
    retention = ledger.config.retention(request.retention or DEFAULT_CLASS)
    streams = request.files
    if isinstance(streams, Files):
        streams = Streams.of(streams)

    with ledger.read() as tx:
        now = tx.now

    tally = _Tally()
    with scratch() as sealed_values:
        records = WaitingRecords(sealed_values)
        file = detection.read(streams, request.file_name, request.trust, now, records)
        tokens = list(map(_honoured, file.grants))
        _check_subjects(file.survey, subject)
        verified_key = None
        if file.signed and request.trust.key:
            verified_key = format_key(request.trust.key)

        with ledger.write() as tx:
            admission = Admission(tx, permit.tenant, retention, subject)
            most_bytes = _admit(admission, records, subject, tally)
            _check_name_is_free(tx, permit.tenant, name)
            kind = _kind(file.survey)
            options = {"subject": subject, "max_bytes": _size_cap(kind, most_bytes)}
            store = registry.create(runtime, tx, permit, name, kind, options)
            _write_first_generation(tx, store, admission.homes(records.get), tally)
            tx.record(
                permit,
                "items.import",
                store=store.row.id,
                subject=ledger.hash_subject(permit, subject),
                format=file.format,
                signed=file.signed,
                key=verified_key,
                items=tally.items,
                capabilities=[token.id for token in tokens],
            )

    return ImportReport(
        store=name,
        kind=store.kind,
        generation=1,
        format=file.format,
        signed=file.signed,
        key=verified_key,
        items=tally.items,
        without_text=tally.without_text,
        subjects=len(tally.subjects),
        space=str(file.space) if file.space else None,
        retention=retention.name,
        skipped=list(tally.skipped.values()),
        tokens=tokens,
        out_of_scope=file.out_of_scope,
    )


def _honoured(grant: Grant) -> HonouredToken:
    expires_at = None
    if grant.expires_at is not None:
        expires_at = iso_second(grant.expires_at)
    return HonouredToken(grant.id[:_MAX_TOKEN_ID], grant.audience, list(grant.permissions), expires_at)


def _check_subjects(survey: Survey, subject: str | None) -> None:
    """Refuse a file whose memory could be filed under the wrong person, where it would escape their erasure."""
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
    bytes_by_subject: Counter[str | None] = Counter()
    for position, record in enumerate(records):
        refusal = admission.refusal(record)
        if refusal:
            tally.skip(record.where, refusal)
        else:
            admission.admit(record, position)
            bytes_by_subject[subject or record.subject] += len(record.text.encode()) + 1  # with a line break
    return max(bytes_by_subject.values(), default=0)


def _check_name_is_free(tx: Transaction, tenant: str, name: str) -> None:
    if guarded.first(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.name == name):
        raise Conflict(f"The store '{name}' exists already, and an import makes a new one.", "choose another name")


def _kind(survey: Survey) -> Kind:
    """Choose the store's kind. It is never an index, so that no foreign vector meets a query from another space."""
    if survey.has_facts and not survey.has_other_text:
        return "kg"
    return "notes"


def _size_cap(kind: Kind, most_bytes: int) -> int | None:
    """Return a size cap that hides none of the import, or None if the default one will do."""
    if kind == "notes" and most_bytes > stores.DEFAULT_MAX_BYTES:
        return most_bytes
    return None


def _write_first_generation(tx: Transaction, store: Store, batches: Iterable[list[Home]], tally: _Tally) -> None:
    """Save the segments, seal each one's records in it, and activate them as a generation."""
    recipe = {"kind": store.kind, "name": IMPORTED, "space": None}
    generation = generations.stage(tx, store, IMPORTED, recipe)
    headers = []
    saved = {}
    for batch in batches:
        homes = _skip_expired(batch, tx.now, tally)
        sourceless_segments.save_sourceless(tx, [(home.segment, home.label) for home in homes])
        rows = []
        for home in homes:
            header = MemoryHeader(
                generation=generation.id,
                segment=home.segment.id,
                store=store.row.id,
                revision=0,
                covers=0,
                items=len(home.records),
                needs_source=False,
                complete=True,
            )
            part = Part([_to_item(record, tx.now) for record in home.records])
            headers.append(header)
            saved[home.segment.id] = home.segment
            rows.append((header, items.encode({IMPORTED: part})))
            tally.keep(home)
        memory.write(tx, rows)
    generations.activate(tx, store, generation, generations.Contents(saved, headers))


def _skip_expired(homes: list[Home], now: float, tally: _Tally) -> list[Home]:
    """Return the segments whose deadline is still to come, and count the others' records as skipped."""
    kept = []
    for home in homes:
        if home.segment.remembers(now):
            kept.append(home)
        else:
            reason = f"it is already past its deadline under the retention class '{home.segment.retention}'"
            tally.skip(home.records[0].where, reason, len(home.records))
    return kept


def _to_item(record: Record, now: float) -> Item:
    """Return a record as an item. With no event of this ledger to cite, it cites the ids in its file, or its own."""
    time = now
    if record.time is not None:
        time = record.time
    citations = [
        Cited(position=0, id=source_id, seq=-1, time=time, dated=record.time is not None, speaker=record.speaker)
        for source_id in record.source_ids or [record.id]
    ]
    return Item(
        IMPORTED,
        citations,
        record.text,
        fact=record.fact,
        qualifier=record.qualifier,
        weight=_WEIGHT,
        imported=Imported(record.format, record.original, record.status, record.valid_to),
    )
