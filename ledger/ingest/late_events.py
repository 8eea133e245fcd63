"""Place events that were captured some time ago: an erasure may have come since, or what they correct not yet."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments, tombstones
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.histories.segments import Segment

Standing = Literal["placed", "gone", "early", "ambiguous"]


class _Home(NamedTuple):
    """Where a corrected event is."""

    key: bytes  # of its history
    name: str | None  # None where neither the event nor any memory of it is held


class Latecomers:
    """For one batch, whose records are given in order."""

    def __init__(self, tx: Transaction, tenant: str):
        self._tx, self._tenant, self._keys = tx, tenant, tx.ledger.keys
        self._erased_at: dict[tuple[bytes, ...], float] = {}
        self._segments: dict[str, list[Segment]] = {}
        self._in_batch: dict[tuple[str, str | None], set[_Home]] = {}  # by subject and id

    def place(self, record: Record, captured: float) -> Standing:
        """Gives the record its history."""
        homes = self._homes(record) if record.corrects else set()
        standing = _follow(record, homes) if record.corrects else "placed"
        record.history = record.history or "default"
        own = self._keys.history(self._tenant, record.subject, record.history)
        if captured <= self._last_erasure(record, own, *(home.key for home in homes)):
            standing = "gone"
        if standing in ("placed", "gone"):
            home = _Home(own, record.history if standing == "placed" else None)
            self._in_batch.setdefault((record.subject, record.id), set()).add(home)
        return standing

    def _homes(self, record: Record) -> set[_Home]:
        homes = {*self._stored_homes(record), *self._in_batch.get((record.subject, record.corrects), ())}
        named = self._keys.history(self._tenant, record.subject, record.history) if record.history else None
        return {home for home in homes if named in (None, home.key)}

    def _stored_homes(self, record: Record) -> Iterator[_Home]:
        if record.subject not in self._segments:
            subject = self._keys.subject(self._tenant, record.subject)
            self._segments[record.subject] = segments.in_scope(self._tx, self._tenant, subject)
        for segment in self._segments[record.subject]:
            tag = self._keys.tag(segment.history, record.corrects or "")
            if tag in segment.tags and (mask := segment.positions_of(tag)):
                held = segment.remembers(self._tx.now) and mask & ~(segment.erased | segment.restricted)
                label = events.labels(self._tx, [segment]).get(segment.id) if held else None
                yield _Home(segment.history, label.history if label else None)

    def _last_erasure(self, record: Record, *histories: bytes) -> float:
        subjects = (self._keys.subject(self._tenant, each) for each in (record.subject, *record.also_about))
        names = (*histories, *subjects)
        if names not in self._erased_at:
            self._erased_at[names] = tombstones.latest(self._tx, names)
        return self._erased_at[names]


def _follow(record: Record, homes: set[_Home]) -> Standing:
    held = [home.name for home in homes if home.name]
    if not homes or len(held) > 1:
        return "ambiguous" if held else "early"
    if held:
        record.history = held[0]
    elif record.restates or not record.text:
        return "gone"
    else:
        record.corrects = None  # there is nothing left to override, but what it says is new
    return "placed"
