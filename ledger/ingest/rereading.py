"""Let a file be imported again that the release of storage format 1 has misread. For each history of a batch:

1. If its old reading has its very name and is wrong, the new one is recorded beside it, as NAME~2, now and later.
2. The user is told how to erase an old reading that is wrong, or that has another name. Nothing is erased for them.
3. A record that may be what was deleted from an old reading stays gone. It leaves a tombstone, since the old reading
   can tell no more once it is erased.
4. An old reading that has another name is marked as replaced, so that it can be erased and the new one go on.

former_histories.py finds the old readings that have other names, and old_readings.py compares two readings. A ledger
that began in a later format has no old readings, and none of this costs it anything.
"""

import shlex

from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.event_records import GENERAL_FORMATS, Record
from sourcekeep.ledger.ingest import judging
from sourcekeep.ledger.ingest.former_histories import FormerHistories, SubjectInDoubt
from sourcekeep.ledger.ingest.history import Name
from sourcekeep.ledger.ingest.loaded_histories import by_history, name_of
from sourcekeep.ledger.ingest.old_readings import NewReading, OldReading
from sourcekeep.ledger.ingest.tally import Tally
from sourcekeep.results import Skipped

# The release had importers of these names, so none of their files went to its general one.
_READ_AS_TODAY = frozenset(
    {"native", "csv", "tsv", "chatgpt", "claude-ai", "claude-code", "codex", "otel", "letta", "locomo", "longmemeval"}
)
_RELEASED = _READ_AS_TODAY | GENERAL_FORMATS
_BESIDE = "~2"
_SUBJECT_IN_DOUBT = (
    "an earlier release may have recorded it under another subject, in a history that has since been deleted: pass the"
    " --subject or --subject-field that you gave then or, if you have never imported it, the one that suits you"
)


class Rereading:
    """Compares the batches of one import with the old readings."""

    def __init__(self, ledger: Ledger, tenant: str, tally: Tally):
        self._ledger = ledger
        self._tenant = tenant
        self._tally = tally
        self._former = FormerHistories(tenant)
        self._moved: set[Name] = set()
        self._reported: set[bytes] = set()
        self._in_use: set[bytes] = set()  # the old histories that today's importers go on with
        self._file_is_refused = False

    def start_file(self) -> None:
        """Forget what concerned only the last file."""
        self._former.start_file()
        self._file_is_refused = False

    def review(self, tx: Transaction, records: list[Record]) -> list[Record]:
        """Apply the rules to a batch, and return the records that are left."""
        if not tx.state.upgraded_through:
            return records
        try:
            renamed = self._former.find(tx, records)
        except SubjectInDoubt:
            self._file_is_refused = True
        if self._file_is_refused:
            self._tally.count_skip(Skipped(records[0].where, _SUBJECT_IN_DOUBT, events=len(records)))
            return []

        reviewed = [record for record in records if record.format not in _READ_AS_TODAY]
        withheld = self._review_same_names(tx, reviewed)
        for key, new in renamed:
            withheld += self._review_other_name(tx, key, new)
            reviewed += new.records
        gone = self._keep_gone(tx, reviewed, withheld)

        left = []
        for record in records:
            if id(record) in gone:
                self._tally.count_skip(Skipped(record.where, judging.LIKE_DELETED, by_policy=True), name_of(record))
            else:
                left.append(record)
        return left

    def _review_same_names(self, tx: Transaction, records: list[Record]) -> list[Record]:
        """Move each reading that clashes with its history's old one. Return the records that may have been deleted."""
        readings = {name: NewReading(own_records) for name, own_records in by_history(records).items()}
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
                self._report(old, new)

            if name in self._moved:
                may_lose_track = bool(old.events) or not was_moved
            else:
                self._in_use.add(self._key(name))
                may_lose_track = not old.events and new.format not in _RELEASED  # It is not known how it was read.
            if may_lose_track:
                withheld += old.maybe_deleted(tx, new, has_same_name=True)
        return withheld

    def _review_other_name(self, tx: Transaction, key: bytes, new: NewReading) -> list[Record]:
        """Report the old reading that has this key. Return the records that may have been deleted from it."""
        stored = segments.for_histories(tx, [key])[key]
        old = OldReading.open(tx, [part for part in stored if part.id <= tx.state.upgraded_through])
        replaced = self._ledger.keys.hash("replaced", key.hex(), *name_of(new.records[0]))
        is_replaced = bool(tombstones.find(tx, [replaced]))
        if old.label is None:
            return [] if is_replaced else old.maybe_deleted(tx, new, has_same_name=False)
        is_alike = old.shares_a_message_with(new)
        if not is_alike and old.label.subject != new.records[0].subject:  # It is someone else's, of the same name.
            return []

        withheld = old.maybe_deleted(tx, new, has_same_name=False)
        has_grown = len(stored) > len(old.segments) or any(event.format not in _RELEASED for event in old.events)
        is_still_needed = has_grown or key in self._in_use or (withheld and not is_alike)
        if not is_still_needed:
            self._report(old, new)
        if not is_replaced and all(record.id for record in withheld):  # One without an id has no sure tombstone.
            self._leave_tombstones(tx, {replaced})
        return withheld

    def _keep_gone(self, tx: Transaction, reviewed: list[Record], withheld: list[Record]) -> set[int]:
        """Return the id() of each record that is withheld now, or that has been before."""
        names = {id(record): self._tombstone(record) for record in reviewed}
        gone_now = {names[id(record)] for record in withheld}
        gone_before = tombstones.find(tx, names.values()).keys()
        self._leave_tombstones(tx, gone_now - gone_before)
        return {record for record, name in names.items() if name in gone_now or name in gone_before}

    def _leave_tombstones(self, tx: Transaction, names: set[bytes]) -> None:
        if names and not self._tally.report.dry_run:
            tombstones.leave(tx, names)

    def _report(self, old: OldReading, new: NewReading) -> None:
        key = old.segments[0].history
        if old.label is None or key in self._reported:
            return
        self._reported.add(key)
        self._tally.shown_subjects.add(old.label.subject)
        selector = shlex.join(["--subject", old.label.subject, "--history", old.label.history])
        self._tally.report.warnings.append(
            f"WARNING: an earlier release read the messages of the history '{new.records[0].history}' in another way, "
            f"as '{old.label.history}'. That reading stays in view. Check it with 'sourcekeep events {selector}'. "
            f"Once this import is done, erase it with: sourcekeep erase {selector}"
        )

    def _key(self, name: Name) -> bytes:
        return self._ledger.keys.history(self._tenant, *name)

    def _tombstone(self, record: Record) -> bytes:
        """Return the keyed hash that stands for a record in its history. One without an id is known by its place."""
        return self._ledger.keys.hash(
            "withheld", self._tenant, record.subject, record.history, record.id or record.where
        )
