"""Tell until which day a reader may be given each item, where the agent told mem0 that a memory is to expire.

This deletes nothing. It is not the expiry of a retention class, which is in ledger/deletion/.
"""

from collections.abc import Iterable
from datetime import date

from sourcekeep.adapters import mem0_expiration, replay_options
from sourcekeep.adapters.mem0_store import HISTORY_FAMILY
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.results import Source


class Expirations:
    """The last days of some entries, as of one transaction. `homes` must include the segments that they came from."""

    def __init__(self, tx: Transaction, entries: list[Entry], homes: Iterable[Segment]):
        self._now = tx.now
        self._days_by_source = _captured_days(tx, entries, homes)

    def last_day(self, entry: Entry) -> date | None:
        """Return the date in the entry's metadata. Without that field, it expires once all of its sources have."""
        given = entry.item.given
        if given and mem0_expiration.FIELD in given.metadata:
            return mem0_expiration.last_day(given.metadata)
        if not all(source in self._days_by_source for source in entry.sources):
            return None
        return max((self._days_by_source[source] for source in entry.sources), default=None)

    def unexpired(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return those of the entries whose last day has not passed."""
        return [entry for entry in entries if not mem0_expiration.has_passed(self.last_day(entry), self._now)]


def unexpired(tx: Transaction, entries: list[Entry], homes: Iterable[Segment]) -> list[Entry]:
    """Return those of the entries whose last day has not passed. `homes` is as for `Expirations`."""
    return Expirations(tx, entries, homes).unexpired(entries)


def _captured_days(tx: Transaction, entries: list[Entry], homes: Iterable[Segment]) -> dict[Source, date]:
    """Return the dates that were captured with events. Those are in mem0's histories, or are corrections."""
    histories_by_home = {home: entry.label.history for entry in entries for home in entry.homes}
    to_open = []
    for home in homes:
        history = histories_by_home.get(home.id)
        if history is not None and (history.startswith(HISTORY_FAMILY) or home.corrections):
            to_open.append((home, home.retained(tx.now)))

    days = {}
    for opened in events.open_segments(tx, to_open):
        for event in opened.events:
            metadata = replay_options.metadata_in_record(event.original)
            if opened.label and (day := mem0_expiration.last_day(metadata)):
                days[Source(opened.label.subject, opened.label.history, event.id)] = day
    return days
