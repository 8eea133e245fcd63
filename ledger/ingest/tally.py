"""Count what becomes of records, for the report of an append."""

from collections.abc import Iterable
from dataclasses import replace

from sourcekeep.ledger.base import credentials
from sourcekeep.ledger.base.compact_table import CompactTable
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest.history import History, Name
from sourcekeep.results import Appended, PreviewedEvent, Skipped

MOST_SKIPS_LISTED = 1000
_MOST_PREVIEWED = 5
_NO_HISTORY: Name = ("", "")


class Tally:
    """Builds the report of one import or one request, in memory that grows little with its size."""

    def __init__(self, *, dry_run: bool = False):
        self.report = Appended(histories=0, events=0, duplicates=0, skipped=[], dry_run=dry_run)
        self.preview: list[PreviewedEvent] = []  # in a dry run, the first new events
        self.shown_subjects: set[str] = set()  # those of whose stored histories it tells, which is an audited read
        self._histories = CompactTable()
        self._policy_skips: dict[tuple[Name, str], int] = {}  # by history and reason, the index in `report.skipped`

    def count_histories(self, histories: Iterable[History]) -> None:
        """Count those of the histories that have not been counted before."""
        for history in histories:
            self._histories.put(history.key)
        self.report.histories = len(self._histories)

    def note_new(self, record: Record, *, masked: bool) -> None:
        """Keep a new event of a dry run for the preview, if it is among the first."""
        if len(self.preview) >= _MOST_PREVIEWED:
            return
        text = credentials.mask(record.text) if masked else record.text
        time = None if record.best_time is None else iso(record.best_time)
        self.preview.append(PreviewedEvent(record.subject, record.history, record.role, text, time, record.name))

    def count_skip(self, skip: Skipped, history: Name = _NO_HISTORY) -> None:
        """Count and list a skip. Those by policy are listed once for each history and reason, with their number."""
        if not skip.events:
            return
        listed = self.report.skipped
        if not skip.by_policy:
            self.report.unreadable += skip.events
            if len(listed) < MOST_SKIPS_LISTED:
                listed.append(skip)
            return

        self.report.not_kept += skip.events
        index = self._policy_skips.get((history, skip.reason))
        if index is not None:
            earlier = listed[index]
            listed[index] = replace(earlier, events=earlier.events + skip.events)
        elif len(listed) < MOST_SKIPS_LISTED:
            self._policy_skips[history, skip.reason] = len(listed)
            listed.append(skip)
