"""Let a file be imported again that the release of storage format 1 has misread. For each history of a batch:

1. If its old reading has its very name and is wrong, the new one is recorded beside it, as NAME~2, now and later.
2. The user is told how to erase an old reading that is wrong, or that has another name. Nothing is erased for them.
3. A record that may be what was deleted from an old reading stays gone. It leaves a tombstone, since the old reading
   can tell no more once it is erased.

An old reading that had another name, and was erased as a whole, has left nothing to know it by. That gets a warning.

A ledger that began in a later format has no old readings, and none of this costs it anything.
"""

import shlex
from collections import Counter, defaultdict

from sqlmodel import col

from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.event_records import GENERAL_FORMATS, Record
from sourcekeep.ledger.ingest import judging
from sourcekeep.ledger.ingest.history import Name
from sourcekeep.ledger.ingest.loaded_histories import name_of
from sourcekeep.ledger.ingest.old_readings import NewReading, OldReading
from sourcekeep.ledger.ingest.tally import Tally
from sourcekeep.results import Skipped

# The release had importers of these names, so none of their files went to its general one.
_READ_AS_TODAY = frozenset(
    {"native", "csv", "tsv", "chatgpt", "claude-ai", "claude-code", "codex", "otel", "letta", "locomo", "longmemeval"}
)
_RELEASED = _READ_AS_TODAY | GENERAL_FORMATS
_BESIDE = "~2"
_LINES_INDEXED = 4  # of each old reading
_UNKNOWABLE = (
    "WARNING: a history that an earlier release imported for this subject was erased. That release gave other names to "
    "the histories of this format, so if it came from one of these files, it is not recognised: erase it again."
)


class Rereading:
    """Compares the batches of one import with the old readings. `default_subject` is the one that the user gave."""

    def __init__(self, ledger: Ledger, tenant: str, tally: Tally, default_subject: str | None):
        self._ledger = ledger
        self._tenant = tenant
        self._tally = tally
        self._default_subject = default_subject
        self._indexed_subjects: set[str] = set()
        self._index: dict[int, set[tuple[str, bytes]]] = defaultdict(set)  # by a line's hash, subjects and histories
        self._moved: set[Name] = set()
        self._reported: set[bytes] = set()
        self._in_use: set[bytes] = set()  # the old histories that today's importers go on with
        self._unknowable_until: dict[str, int] = {}  # by subject, when the last wholly erased old history was recorded
        self._file_may_revive = False

    def prepare(self, records: list[Record]) -> None:
        """Index the old readings of a batch's subjects by their first lines. It is slow, and so takes no lock."""
        subjects = {record.subject for record in records if record.format not in _RELEASED}
        if subjects and self._default_subject:  # The release gave it what each speaker now gets for themselves.
            subjects.add(self._default_subject)
        if unindexed := subjects - self._indexed_subjects:
            with self._ledger.read() as tx:
                if tx.state.upgraded_through:
                    for subject in unindexed:
                        self._index_subject(tx, subject)
            self._indexed_subjects |= unindexed

        if untils := [self._unknowable_until[subject] for subject in subjects & self._unknowable_until.keys()]:
            oldest = min(record.best_time or 0 for record in records)
            self._file_may_revive |= oldest <= max(untils)

    def end_file(self, *, has_added: bool) -> None:
        """Warn, once in an import, if a file may have brought back an old reading that cannot be known."""
        warnings = self._tally.report.warnings
        if has_added and self._file_may_revive and _UNKNOWABLE not in warnings:
            warnings.append(_UNKNOWABLE)
        self._file_may_revive = False

    def _index_subject(self, tx: Transaction, subject: str) -> None:
        subject_hash = self._ledger.keys.subject(self._tenant, subject)
        old = segments.load(tx, SegmentRow.subject == subject_hash, col(SegmentRow.id) <= tx.state.upgraded_through)
        retained = segments.group_by_history(segment for segment in old if segment.retained(tx.now))
        for key, (first, *_) in retained.items():
            for line in OldReading.open(tx, [first]).opening_lines[:_LINES_INDEXED]:
                self._index[hash(line)].add((subject, key))

        subject_erased_at = tombstones.last_erased_at(tx, [subject_hash])  # That erasure covers every name.
        erasures = tombstones.find(tx, {segment.history for segment in old})
        erased_alone = {key for key, erasure in erasures.items() if erasure.time > subject_erased_at}
        if erased_alone:
            self._unknowable_until[subject] = max(part.last_recorded for part in old if part.history in erased_alone)

    def review(self, tx: Transaction, records: list[Record]) -> list[Record]:
        """Apply the rules to a batch, and return the records that are left."""
        if not tx.state.upgraded_through:
            return records
        by_name = defaultdict(list)
        for record in records:
            if record.format not in _READ_AS_TODAY:
                by_name[name_of(record)].append(record)
        readings = {name: NewReading(own_records) for name, own_records in by_name.items()}

        withheld = self._review_same_names(tx, readings) + self._review_other_names(tx, readings)
        return self._withhold(tx, records, withheld)

    def _review_same_names(self, tx: Transaction, readings: dict[Name, NewReading]) -> list[Record]:
        """Move each reading that clashes with its history's old one. Return the records that may have been deleted."""
        stored = segments.for_histories(tx, map(self._key, readings))
        withheld = []
        for name, new in readings.items():
            old_segments = [part for part in stored[self._key(name)] if part.id <= tx.state.upgraded_through]
            if not old_segments:
                continue
            subject, history = name
            old = OldReading.open(tx, old_segments)
            beside = self._key((subject, history + _BESIDE))
            was_moved = name in self._moved or bool(segments.for_histories(tx, [beside]))
            if was_moved or old.misreads(new):
                self._moved.add(name)
                for record in new.records:
                    record.history = history + _BESIDE
                self._report(subject, old, new)

            if name in self._moved:
                may_lose_track = bool(old.events) or not was_moved
            else:
                self._in_use.add(self._key(name))
                may_lose_track = not old.events and new.format not in _RELEASED  # It is not known how it was read.
            if may_lose_track:
                withheld += old.maybe_deleted(tx, new)
        return withheld

    def _review_other_names(self, tx: Transaction, readings: dict[Name, NewReading]) -> list[Record]:
        """Report the old readings that have other names. Return the records that may have been deleted from them."""
        if not self._index:
            return []
        hits: dict[tuple[str, bytes], Counter[Name]] = defaultdict(Counter)
        for name, new in readings.items():
            if new.format not in _RELEASED:
                for line in new.lines:
                    for old_history in self._index.get(hash(line), ()):
                        hits[old_history][name] += 1

        own_keys = set(map(self._key, readings))
        withheld = []
        for (subject, key), names in hits.items():
            if key in own_keys:
                continue
            [((_, likeliest), _)] = names.most_common(1)
            speakers = [new for (_, history), new in readings.items() if history == likeliest]
            new = NewReading([record for speaker in speakers for record in speaker.records])
            stored = segments.for_histories(tx, [key])[key]
            old = OldReading.open(tx, [part for part in stored if part.id <= tx.state.upgraded_through])
            if not old.is_found_in(new.lines, has_same_name=False):
                continue
            withheld += old.maybe_deleted(tx, new)
            has_grown = len(stored) > len(old.segments) or any(event.format not in _RELEASED for event in old.events)
            if not has_grown and key not in self._in_use:  # Erasing it would otherwise take another file's events.
                self._report(subject, old, new)
        return withheld

    def _withhold(self, tx: Transaction, records: list[Record], withheld: list[Record]) -> list[Record]:
        """Return a batch without the records that are withheld now, or that have been before."""
        gone = set(map(self._tombstone, withheld))
        names = {id(record): self._tombstone(record) for record in records if record.format not in _READ_AS_TODAY}
        gone_before = tombstones.find(tx, names.values()).keys()
        if gone - gone_before and not self._tally.report.dry_run:
            tombstones.leave(tx, gone - gone_before)
        gone.update(gone_before)

        left = []
        for record in records:
            if names.get(id(record)) in gone:
                self._tally.count_skip(Skipped(record.where, judging.LIKE_DELETED, by_policy=True), name_of(record))
            else:
                left.append(record)
        return left

    def _report(self, subject: str, old: OldReading, new: NewReading) -> None:
        key = old.segments[0].history
        if old.name is None or key in self._reported:
            return
        self._reported.add(key)
        selector = shlex.join(["--subject", subject, "--history", old.name])
        self._tally.report.warnings.append(
            f"WARNING: an earlier release read the messages of the history '{new.records[0].history}' in another way, "
            f"as '{old.name}'. That reading stays in view. Check it with 'sourcekeep events {selector}'. "
            f"Once this import is done, erase it with: sourcekeep erase {selector}"
        )

    def _key(self, name: Name) -> bytes:
        return self._ledger.keys.history(self._tenant, *name)

    def _tombstone(self, record: Record) -> bytes:
        """Return the keyed hash that stands for a record in its history. One without an id is known by its place."""
        return self._ledger.keys.hash(
            "withheld", self._tenant, record.subject, record.history, record.id or record.where
        )
