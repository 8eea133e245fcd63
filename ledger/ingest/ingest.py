"""Record a stream of events, in durable batches. Running it again adds nothing."""

import gc
import math
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.base.prefetch import Prefetch
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import withdrawals
from sourcekeep.ledger.histories import recalled
from sourcekeep.ledger.histories.event_records import Record, Withdrawn
from sourcekeep.ledger.ingest import appending, generated_names, masking, split_sessions
from sourcekeep.ledger.ingest.admission import Submission
from sourcekeep.ledger.ingest.authorizing import authorize_append
from sourcekeep.ledger.ingest.content_matching import ContentMatcher
from sourcekeep.ledger.ingest.copies import Copies
from sourcekeep.ledger.ingest.generated_names import UnnamedChats
from sourcekeep.ledger.ingest.history import Previewed
from sourcekeep.ledger.ingest.rereading import Rereading
from sourcekeep.ledger.ingest.tally import Tally
from sourcekeep.ledger.keys.sealing_apart import Sealer, seal_here
from sourcekeep.results import Skipped

_BATCH_EVENTS = 10_000
_BATCH_BYTES = 8 << 20


class _File(NamedTuple):
    """What all the batches of one file share."""

    chats: UnnamedChats
    matcher: ContentMatcher
    sealer: Sealer


class Ingest:
    """One import, of any number of files. `report` says what has become of their records so far.

    `live` records were captured as they were sent; the others come from files. An erasure after the ledger's version
    `received` covers the records, whatever their times.
    """

    def __init__(
        self,
        ledger: Ledger,
        caller: Caller,
        retention: str | None = None,
        *,
        live: bool = False,
        dry_run: bool = False,
        received: float = math.inf,
    ):
        if retention is not None:
            ledger.config.retention(retention)  # Raises if there is no such class.
        masking.prepare(ledger)
        self._ledger = ledger
        self._caller = caller
        self._retention = retention
        self._live = live
        self._received = received
        self._previewed: Previewed | None = {} if dry_run else None
        self._audited_subjects: set[str] = set()
        self._withdrawn: list[Withdrawn] = []
        self._tally = Tally(dry_run=dry_run)
        self._copies = Copies(dry_run=dry_run)
        self._rereading = Rereading(ledger, caller.tenant, self._tally)
        self.report = self._tally.report
        self.preview = self._tally.preview

    @property
    def needs_former_reading(self) -> bool:
        """Whether the ledger began in storage format 1, so that importers must say how that release read a file."""
        with self._ledger.unchecked() as tx:
            return tx.state.upgraded_through > 0

    def add(
        self,
        source: Iterable[Record | Skipped],
        progress: Callable[[], None] = lambda: None,
        *,
        ahead: bool = False,
        sealer: Sealer = seal_here,
    ) -> None:
        """Record one file, and call `progress` after each batch. Repeats within the file are kept.

        With `ahead`, a thread reads the next batch while a commit waits for the disk. A read cannot be interrupted,
        so that is not for a pipe. `sealer` may seal the events in another process.
        """
        file = _File(UnnamedChats(self._caller.tenant, self._previewed), ContentMatcher(), sealer)
        self._copies.start_file()
        self._rereading.start_file()
        ended = threading.Event()
        with Prefetch(self._batches(source, ended)) as batches:
            try:
                while self._commit_next(batches, file, ahead=ahead):
                    progress()
            finally:
                ended.set()
        while self._withdrawn:
            self._withdraw(self._withdrawn.pop())

    def _commit_next(self, batches: Prefetch[list[Record]], file: _File, *, ahead: bool) -> bool:
        """Read, authorize and commit one batch. Return False if there is none left."""
        transaction = self._ledger.read if self.report.dry_run else self._ledger.write
        with _garbage_collector_paused():
            records = batches.take()
            if records is None:
                return False
            permit = authorize_append(self._ledger, self._caller, records, self._retention)
            with transaction() as tx:
                recorded = self._append(tx, records, file)
                records.clear()  # Only one batch is in memory at a time.
                if ahead:
                    batches.begin()
            self.report.events += recorded
        self._audit_what_is_shown(permit)
        return True

    def _audit_what_is_shown(self, permit: Permit) -> None:
        """Record a read of each subject of whose stored histories the report will tell, once in an import."""
        subjects = self._tally.shown_subjects - self._audited_subjects
        if subjects:
            audited_reads.record_names_shown(self._ledger, permit, subjects, selector="import")
            self._audited_subjects |= subjects

    def _append(self, tx: Transaction, records: list[Record], file: _File) -> int:
        """Append a batch in the light of the file's earlier ones, and return how many events it adds."""
        tenant = self._caller.tenant
        if not tenants.exists(tx, tenant):
            self.report.new_tenant = tenant
        split_sessions.keep_former_subjects(tx, tenant, records)
        deleted_earlier = file.chats.trace(tx, records)
        submission = Submission(
            records=self._rereading.review(tx, records),
            tally=self._tally,
            retention=self._retention,
            # A live record without an id is always new: a person may say the same thing twice.
            matcher=None if self._live else file.matcher,
            deleted_earlier=deleted_earlier,
            copies=self._copies,
            received=self._received,
        )
        [recorded] = appending.append(
            tx, tenant, [submission], live=self._live, previewed=self._previewed, sealer=file.sealer
        )
        file.matcher.end_batch(tx)
        return recorded

    def _batches(self, source: Iterable[Record | Skipped], ended: threading.Event) -> Iterator[list[Record]]:
        """Yield the records in batches, ready to be appended, and count what is skipped on the way."""
        max_bytes = self._ledger.config.max_event_bytes
        batch: list[Record] = []
        batch_bytes = 0
        unsent: list[Record] = []  # the former readings that came with records which were too large
        for record in source:
            if isinstance(record, Skipped):
                if ended.is_set():  # Skips fill no batch, so reading ahead could go on to the end of the file.
                    return
                self._skip(record)
                continue
            record_bytes = len(record.original)
            if record_bytes > max_bytes:
                self._skip(Skipped(record.where, f"the event is over {max_bytes:,} bytes (limits.max_event_bytes)"))
                unsent += record.former
                continue
            if unsent:
                record.former = [*unsent, *record.former]
                unsent = []

            recalled.remove_frames(record)
            if record.generated or record.recurs:
                generated_names.key_digests(self._ledger.keys, self._caller.tenant, record)
            is_full = len(batch) >= _BATCH_EVENTS or batch_bytes >= _BATCH_BYTES
            if is_full and not _belongs_with(record, batch[-1]):
                yield batch
                batch = []
                batch_bytes = 0
            batch.append(record)
            batch_bytes += record_bytes
        if batch:
            yield batch

    def _skip(self, skip: Skipped) -> None:
        if isinstance(skip, Withdrawn):
            self._withdrawn.append(skip)
            skip = Skipped(where=skip.where, reason=skip.reason, by_policy=skip.by_policy, events=skip.events)
        self._tally.count_skip(skip)

    def _withdraw(self, unwanted: Withdrawn) -> None:
        """Take out of view whatever was imported earlier of a history that its user no longer wants remembered."""
        if not withdrawals.is_in_view(self._ledger, self._caller.tenant, unwanted.subject, unwanted.history):
            return
        if not self.report.dry_run:
            request_key = uuid.uuid4().hex
            withdrawals.withdraw(self._ledger, self._caller, unwanted.subject, unwanted.history, request_key, when=0.0)
        self.report.warnings.append(
            f"WARNING: {unwanted.where} was imported before, and now {unwanted.reason}. "
            "That takes it out of every view, and files an erasure request."
        )


def _belongs_with(record: Record, previous: Record) -> bool:
    """Return whether the record must share a batch with the previous one, since they are judged together."""
    if record.history != previous.history:
        return False
    is_attached = record.origin is not None and record.origin.attached
    return bool(record.name_so_far) or record.whole_chat or is_attached


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Pause the collector, which would go through a batch's objects again and again. All of them go when it ends."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
