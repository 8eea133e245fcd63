"""Load the histories that one transaction appends to, with the erasures that bear on them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest.history import History, Name, Previewed

name_of = attrgetter("subject", "history")  # Returns the Name of a record's history.
_ALSO_ABOUT = attrgetter("also_about")


class LoadedHistories:
    """All the histories of one tenant that some records name, whether of one import or of many requests."""

    def __init__(self, tx: Transaction, tenant: str, records: list[Record], *, live: bool, previewed: Previewed | None):
        keys = tx.ledger.keys
        self.tenant = tenant
        self._live = live

        names = dict.fromkeys(map(name_of, records))
        history_keys = {name: keys.history(tenant, *name) for name in names}
        mentioned = set[str]().union(*filter(None, map(_ALSO_ABOUT, records)))
        subjects = mentioned.union(subject for subject, _ in names)
        self.subject_hashes = {subject: keys.subject(tenant, subject) for subject in subjects}
        self.folded_hashes = {subject: keys.folded(tenant, subject) for subject in mentioned}

        stored = segments.for_histories(tx, history_keys.values())
        self._tombstones = tombstones.find(tx, [*history_keys.values(), *self.subject_hashes.values()])
        self.by_name: dict[Name, History] = {}
        for name, key in history_keys.items():
            own_preview = {} if previewed is None else previewed.setdefault(key, {})
            self.by_name[name] = History(tx, key, stored[key], live=live, previewed=own_preview)

    def for_records(self, records: list[Record]) -> list[History]:
        """Return the history of each record."""
        return list(map(self.by_name.__getitem__, map(name_of, records)))

    def apply_erasures(self, records: list[Record], received: float) -> None:
        """Set each history's `erased_at` as it stands for these records, which must be the next to be judged.

        `received` is the ledger's version when they came.
        """
        if not self._tombstones:
            return
        others = other_subjects(records)
        for name in set(map(name_of, records)):
            subject, _ = name
            history = self.by_name[name]
            people = [subject, *others.get(name, ())]
            hashes = [history.key, *(self.subject_hashes[person] for person in people)]
            erasures = filter(None, map(self._tombstones.get, hashes))
            times = (self._covers_until(erasure, received) for erasure in erasures)
            history.erased_at = max(times, default=tombstones.NEVER)

    def _covers_until(self, erasure: tombstones.LastErasure, received: float) -> float:
        """Return the time of capture up to which the erasure covers records."""
        if erasure.version > received:  # It came while they waited, and so covers them whatever their times.
            return math.inf
        # Where the erasure's time is in doubt, a file can be imported again later. A live event would be lost.
        if self._live:
            return erasure.time
        return erasure.latest_time


def other_subjects(records: list[Record]) -> dict[Name, set[str]]:
    """Return, by history, whom the records are also about."""
    others: dict[Name, set[str]] = {}
    for record in filter(_ALSO_ABOUT, records):
        people = others.setdefault(name_of(record), set())
        people.update(record.also_about)
        people.discard(record.subject)
    return others


def by_history(records: Iterable[Record]) -> dict[Name, list[Record]]:
    """Return the records of each history, in their order."""
    groups = defaultdict(list)
    for record in records:
        groups[name_of(record)].append(record)
    return groups
