"""The histories that one transaction appends to in one tenant, whether for one import or for many requests."""

import math
from collections.abc import Iterator
from operator import attrgetter

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion import sink_marks
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.events import Record, is_abandoned
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.ingest.admission import History
from sourcekeep.ledger.ingest.appending import Batch, Preview

Name = tuple[str, str]
Previewed = dict[bytes, dict[bytes, int]]  # what a dry run would have stored: content hashes, by history and tag

_NAME, _ALSO_ABOUT = attrgetter("subject", "history"), attrgetter("also_about")
_BRANCH, _CORRECTS = attrgetter("branch"), attrgetter("corrects")


class Recording:
    """With `previewed`, it is a dry run."""

    def __init__(
        self, tx: Transaction, tenant: str, records: list[Record], live: bool, previewed: Previewed | None = None
    ):
        self.tx, self._tenant, self._dry_run, keys = tx, tenant, previewed is not None, tx.ledger.keys
        self._live = live
        hashes = {name: keys.history(tenant, *name) for name in dict.fromkeys(map(_NAME, records))}
        mentioned = set[str]().union(*filter(None, map(_ALSO_ABOUT, records)))
        subjects = {subject for subject, _ in hashes} | mentioned
        self._subjects = {subject: keys.subject(tenant, subject) for subject in subjects}
        self._folded = {self._subjects[subject]: keys.folded(tenant, subject) for subject in mentioned}
        stored = segments.of_histories(tx, hashes.values())
        self._tombstones = tombstones.find(tx, [*hashes.values(), *self._subjects.values()])
        self._histories = {
            name: History(tx, key, stored[key], -1.0, live, {} if previewed is None else previewed.setdefault(key, {}))
            for name, key in hashes.items()
        }
        self._accepted: list[Record] = []
        self.batch = (Preview if self._dry_run else Batch)(tx, tenant, list(self._histories.values()))

    def histories(self, records: list[Record], received: float = math.inf) -> list[History]:
        """The history of each record, as their erasures stand for these records, which must be taken in next.

        An erasure since the version `received` came while they waited, and so covers them whatever their times.
        """
        if self._tombstones:
            others = self._other_subjects(records)
            for name in set(map(_NAME, records)):
                history = self._histories[name]
                names = history.key, self._subjects[name[0]], *others.get(name, ())
                found = filter(None, map(self._tombstones.get, names))
                history.erased_at = max((self._covers_until(each, received) for each in found), default=-1.0)
        return list(map(self._histories.__getitem__, map(_NAME, records)))

    def _covers_until(self, erased: tombstones.Erased, received: float) -> float:
        """Where the erasure's time is in doubt, a file can be imported again later. A live event would be lost."""
        if erased.version > received:
            return math.inf
        return erased.time if self._live else erased.latest_time

    def share(self, accepted: list[Record]) -> None:
        """Note whom else these records' histories are about."""
        self._accepted += accepted

    def write(self) -> None:
        self.batch.write()
        if not self._dry_run:
            # A history that names nobody else, in any segment, has nothing to share.
            others = self._other_subjects(self._accepted)
            names = others.keys() | {n for n, h in self._histories.items() if any(s.also_about for s in h.segments)}
            accepted = names.intersection(map(_NAME, self._accepted)) if names else names
            shared = (self._share(self._histories[name].segments, others.get(name, set())) for name in accepted)
            segments.save(self.tx, [segment for changed in shared for segment in changed])
            segments.save(self.tx, [each for name in others for each in self._share_imports(name, others[name])])
            rebranched = [] if self._live else self._follow_branches()
            segments.save(self.tx, rebranched)
            if rebranched or any(map(_CORRECTS, self._accepted)):
                sink_marks.have_sinks_look_again(self.tx, self._tenant)

    def _follow_branches(self) -> list[Segment]:
        """Mark which events are off the current thread. Only a file that adds to a history is newer than it."""
        branching = {_NAME(record) for record in filter(_BRANCH, self._accepted)}
        branching |= {name for name, each in self._histories.items() if any(s.abandoned for s in each.segments)}
        grown = {
            name for name in branching if any(s.changed == self.tx.version for s in self._histories[name].segments)
        }
        changed = {}
        for record in self._accepted if grown else ():
            history = self._histories[_NAME(record)]
            if _NAME(record) in grown and record.id and (place := history.place(history.tag(record.id))):
                segment, position = place
                if bool(segment.abandoned >> position & 1) != is_abandoned(record.branch):
                    segment.abandoned ^= 1 << position
                    changed[segment.id] = segment
        return list(changed.values())

    def _share_imports(self, name: Name, others: set[bytes]) -> Iterator[Segment]:
        """Imported memory bears its history's name, but has a key of its own."""
        subject, hashed = self._subjects[name[0]], self.tx.ledger.keys.name(self._tenant, name[1])
        where = SegmentRow.tenant == self._tenant, SegmentRow.subject == subject, SegmentRow.name == hashed
        for segment in segments.load(self.tx, *where, SegmentRow.events == 0):
            yield from self._share([segment], others)

    def _other_subjects(self, records: list[Record]) -> dict[Name, set[bytes]]:
        others: dict[Name, set[bytes]] = {}
        for record in filter(_ALSO_ABOUT, records):
            hashes = (self._subjects[subject] for subject in record.also_about if subject != record.subject)
            others.setdefault(_NAME(record), set()).update(hashes)
        return others

    def _share(self, found: list[Segment], others: set[bytes]) -> Iterator[Segment]:
        """Make every held segment name all the other subjects that any of them names."""
        held = [segment for segment in found if segment.kept and not segment.doomed]
        also_about = segments.joined(others, *(segment.subjects()[1:] for segment in held))
        folded = segments.joined(map(self._folded.__getitem__, others), *(each.folded_others() for each in held))
        for segment in held:
            if (segment.also_about, segment.others_folded) != (also_about, folded):
                segment.also_about, segment.others_folded = also_about, folded
                yield segment
