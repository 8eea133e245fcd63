"""Keep out the turns that a file only repeats from another, as a fork or a resumed log repeats its parent's.

An importer gives such a record an `origin`. The rules, of which the first that applies decides:

1. If its own history has its id, it is judged there, as any record is.
2. If its former id or its shared id is held with its text, it is a duplicate. If that id was deleted, it stays gone.
3. If a turn at its origin has its text, it is a duplicate. Each turn stands for one record of a file.
4. If something was deleted at its origin that the file does not account for, it may be that, and so it stays gone.
5. Otherwise it is the only copy, and goes on to be recorded.

Only the histories of the record's own subject count.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.ingest import nearby_turns
from sourcekeep.ledger.ingest.copy_search import Claims, Finding, Passed, Search
from sourcekeep.ledger.ingest.history import History, look_up_ids
from sourcekeep.ledger.ingest.loaded_histories import LoadedHistories
from sourcekeep.ledger.ingest.tally import Tally
from sourcekeep.results import Skipped

_MOST_PREVIEWED = 200_000  # This bounds a dry run's memory. It counts a copy of a turn from further back as new.


class Sifted(NamedTuple):
    """What is left of a batch."""

    records: list[Record]  # those that are to be judged
    stand_ins: list[Record]  # those that their own history holds under another id, with that id


class Copies:
    """Sifts the batches of one import."""

    def __init__(self, *, dry_run: bool):
        self._dry_run = dry_run
        self._passed = Passed()
        self._claims = Claims()

    def start_file(self) -> None:
        """Let the next file's records match the turns that those of the last one have matched."""
        self._claims = Claims()

    def sift(self, tx: Transaction, histories: LoadedHistories, records: list[Record], tally: Tally) -> Sifted:
        """Take the copies out of a batch, and count them."""
        if not any(record.origin for record in records):
            return Sifted(records, [])
        own_histories = histories.for_records(records)
        is_sought = self._sort_out(records, own_histories)
        searches = self._start_searches(tx, histories.tenant, list(compress(records, is_sought)))

        findings: list[Finding] = [None] * len(records)
        for index, origin in _originals_first(records, is_sought):
            record = records[index]
            if origin.attached:
                findings[index] = findings[index - 1] if index else None
            else:
                findings[index] = searches[record.subject].find(record, origin, own_histories[index])
            if findings[index] is None:
                self._passed.add(record, own_histories[index])

        sifted = Sifted([], [])
        for record, history, finding in zip(records, own_histories, findings, strict=True):
            if finding is None:
                sifted.records.append(record)
            elif isinstance(finding, Skipped):
                tally.count_skip(finding, (record.subject, record.history))
            else:
                tally.report.duplicates += 1
                if finding.history == history.key:
                    sifted.stand_ins.append(replace(record, id=finding.id))

        tally.count_histories(set(own_histories))
        if not self._dry_run or self._passed.count > _MOST_PREVIEWED:
            self._passed = Passed()
        return sifted

    def _sort_out(self, records: list[Record], own_histories: list[History]) -> list[bool]:
        """Apply rule 1, and return for each record whether a copy of it must be sought."""
        is_sought = []
        for record, history, tag in zip(records, own_histories, look_up_ids(records, own_histories), strict=True):
            place = history.place(tag) if tag else None
            if place:
                segment, position = place
                self._claims.take(history, segment.id, position)
            is_known = place is not None or tag in history.previewed
            is_sought.append(record.origin is not None and not is_known)
            if record.origin is None and not is_known:  # A parent may come after its fork in one batch.
                self._passed.add(record, history)
        return is_sought

    def _start_searches(self, tx: Transaction, tenant: str, records: list[Record]) -> dict[str, Search]:
        """Return a search for each subject of the records."""
        origins = defaultdict(list)
        for record in records:
            if record.origin:
                origins[record.subject].append(record.origin)

        stored = nearby_turns.for_subjects(tx, tenant, origins)
        return {subject: Search(tx, turns, self._passed, self._claims) for subject, turns in stored.items()}


def _originals_first(records: list[Record], is_sought: list[bool]) -> list[tuple[int, Origin]]:
    """Return the index and the origin of each record that is sought. An export lists a branch before its source."""
    sought = [(index, record.origin) for index, record in enumerate(records) if record.origin and is_sought[index]]
    return sorted(sought, key=lambda entry: not entry[1].is_original)
