"""Look up the legal holds that cover a subject or a segment. holds.py places and releases them.

A hold on a subject also covers the subjects that are linked to it, for as long as they are linked.
"""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import HeldSubject, HoldRow
from sourcekeep.ledger.histories import links
from sourcekeep.ledger.histories.segment_state import Segment

ALL_HISTORIES = b""  # in place of the keyed hash of a history's name


class Holds:
    """The holds in force, as one transaction sees them. Each subject's are read once, when they are first needed."""

    def __init__(self, tx: Transaction, *, with_journal: bool = False):
        """A deletion reads the holds `with_journal`, so that one that was removed by hand still holds."""
        self._tx = tx
        self._with_journal = with_journal
        self._by_subject: dict[bytes, dict[str, str]] = {}  # as HeldSubject.holds has them

    def read(self, subjects: Iterable[bytes]) -> "Holds":
        """Read these subjects' holds together, which is faster than one by one, and return this same object."""
        unread = set(subjects) - self._by_subject.keys()
        if not unread:
            return self

        people = links.people_of(self._tx, unread, with_journal=self._with_journal)
        subjects_of_all = set[bytes]().union(*people.values())
        rows = guarded.by_keys(self._tx, HeldSubject, subjects_of_all)
        if self._with_journal:
            rows += self._journalled(subjects_of_all)

        placed_on: dict[bytes, dict[str, str]] = defaultdict(dict)
        for row in rows:
            placed_on[row.subject] |= row.holds
        for subject, person in people.items():
            self._by_subject[subject] = {}
            for member in person:
                self._by_subject[subject] |= placed_on[member]
        return self

    def read_for(self, segments: Iterable[Segment]) -> "Holds":
        """Do as `read` does, for everyone whom these segments are about."""
        return self.read(subject for segment in segments for subject in segment.subjects())

    def on(self, segment: Segment) -> tuple[str, ...]:
        """Return the sorted ids of the holds that cover a segment, through any of the subjects that it is about."""
        hold_ids: set[str] = set()
        for subject in segment.subjects():
            hold_ids.update(self._on_histories(subject, {ALL_HISTORIES, segment.name}))
        return tuple(sorted(hold_ids))

    def on_all_of(self, subject: bytes) -> list[str]:
        """Return the sorted ids of the holds on a subject as a whole, leaving out those on single histories."""
        return sorted(self._on_histories(subject, {ALL_HISTORIES}))

    def on_any_of(self, subject: bytes) -> list[str]:
        """Return the sorted ids of the holds on a subject, or on any history of theirs."""
        self.read([subject])
        return sorted(self._by_subject[subject])

    def _on_histories(self, subject: bytes, names: set[bytes]) -> list[str]:
        self.read([subject])
        return [hold_id for hold_id, name in self._by_subject[subject].items() if bytes.fromhex(name) in names]

    def _journalled(self, subjects: set[bytes]) -> list[HeldSubject]:
        rows = []
        for journal in self._tx.ledger.journals:
            if not journal.exists():
                continue
            for keys in batching.batches(subject.hex() for subject in subjects):
                rows += [HeldSubject(**row) for _, row in journal.rows(HeldSubject, keys) if row]
        return rows


def count(tx: Transaction, tenant: str) -> int:
    """Return how many holds are in force in a tenant."""
    query = select(func.count()).where(col(HoldRow.tenant) == tenant, col(HoldRow.released) == 0)
    return tx.db.execute(query).scalar_one()


def note(tx: Transaction, hold: HoldRow) -> None:
    """Bring a subject's row up to date with a hold that has just been placed or released."""
    rows = guarded.by_keys(tx, HeldSubject, [hold.subject])
    row = rows[0] if rows else HeldSubject(subject=hold.subject, holds={})
    if hold.released:
        row.holds.pop(hold.id, None)
    else:
        row.holds[hold.id] = hold.name.hex()
    guarded.save(tx, row)
