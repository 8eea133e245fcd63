"""Find the stored turns that a batch's records may be copies of.

No index leads from an id or a text to a history. But a copy is dated about as its record is, and a segment keeps its
times and its tags even once it is erased. So only the segments of that time are loaded, and few of them are opened.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.event_records import Origin, Record, Said
from sourcekeep.ledger.histories.events import open_segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.ingest import masking

_DAY = 86400
_SEGMENTS_KEPT_OPEN = 32


@dataclass(slots=True, eq=False)
class Turn:
    """An event that a record may be a copy of. It is stored, or this import has let it pass."""

    history: bytes  # the keyed hash
    id: str | None
    time: float | None
    format: str
    text_hash: int
    was_masked: bool = False
    said: Said | None = None  # None if only its very text can match it
    segment_id: int = 0  # 0 if it is not stored
    position: int = 0

    def has_text_of(self, record: Record) -> bool:
        """Return whether its text is the record's, or is that with its credentials masked."""
        if self.text_hash == hash(record.text):
            return True
        if not self.was_masked:
            return False
        _, _, masked_text, _, _ = masking.masked_content(record)
        return self.text_hash == hash(masked_text)


class _Period(NamedTuple):
    earliest: float
    latest: float


class NearbyTurns:
    """The segments in which the origins of one subject's records may lie, during one transaction."""

    def __init__(self, tx: Transaction, tenant: str, subject: str, origins: list[Origin], of_that_time: list[Segment]):
        self._tx = tx
        keys = tx.ledger.keys
        names = {name for origin in origins for name in origin.histories}
        self.history_keys = {name: keys.history(tenant, subject, name) for name in names}
        self._by_history = segments.for_histories(tx, self.history_keys.values())

        self._by_day: dict[int, list[Segment]] = defaultdict(list)
        for segment in of_that_time:
            for day in {*_days(segment.first_time, segment.last_time), int(segment.latest_claim // _DAY)}:
                self._by_day[day].append(segment)

        self._by_id: dict[int, Segment] = {}
        self._open = lru_cache(_SEGMENTS_KEPT_OPEN)(self._read_turns)

    def named_by(self, origin: Origin) -> list[Segment]:
        """Return the segments of an origin's histories that reach into its time, the earliest first."""
        named = (segment for name in origin.histories for segment in self._by_history[self.history_keys[name]])
        return sorted(_overlapping(named, origin.earliest, origin.latest), key=attrgetter("first_time"))

    def between(self, earliest: float, latest: float) -> list[Segment]:
        """Return the subject's segments that reach into a time. That must lie within the bounds of an origin."""
        if not self._by_day or math.isinf(latest - earliest):
            return []
        by_id = {segment.id: segment for day in _days(earliest, latest) for segment in self._by_day.get(day, ())}
        return list(_overlapping(by_id.values(), earliest, latest))

    def turns_in(self, segment: Segment) -> list[Turn]:
        """Return the retained events of a segment, as far as they open."""
        if not segment.retained(self._tx.now):
            return []
        self._by_id[segment.id] = segment
        return self._open(segment.id)

    def _read_turns(self, segment_id: int) -> list[Turn]:
        segment = self._by_id[segment_id]
        opened = next(open_segments(self._tx, [(segment, segment.retained(self._tx.now))]))
        turns = []
        for event in opened.events:
            _, _, text, _, _ = event.content
            turns.append(
                Turn(
                    history=segment.history,
                    id=event.id,
                    time=event.claimed_time,
                    format=event.format,
                    text_hash=hash(text),
                    was_masked=masking.was_masked(event.content),
                    said=Said(text, event.original) if event.role in ("user", "system") else None,
                    segment_id=segment.id,
                    position=event.position,
                )
            )
        return turns


def for_subjects(tx: Transaction, tenant: str, origins: Mapping[str, list[Origin]]) -> dict[str, NearbyTurns]:
    """Return the nearby turns of each subject, given the origins of each one's records.

    The subjects whose origins reach into the same days share a query. A day of a channel has many speakers.
    """
    subject_hashes = {subject: tx.ledger.keys.subject(tenant, subject) for subject in origins}
    by_days: dict[range, dict[bytes, _Period]] = defaultdict(dict)
    for subject, own_origins in origins.items():
        if period := _period_of(own_origins):
            by_days[_days(*period)][subject_hashes[subject]] = period

    of_that_time = defaultdict(list)
    for periods in by_days.values():
        for segment in _load_by_time(tx, periods):
            of_that_time[segment.subject].append(segment)
    return {
        subject: NearbyTurns(tx, tenant, subject, own_origins, of_that_time[subject_hashes[subject]])
        for subject, own_origins in origins.items()
    }


def _period_of(origins: list[Origin]) -> _Period | None:
    """Return the time of those origins that may lie in any history, or None if there are none."""
    anywhere = [origin for origin in origins if origin.shared_id or origin.nearby is not None]
    dated = [origin for origin in anywhere if math.isfinite(origin.latest - origin.earliest)]
    if not dated:
        return None
    margin = max(origin.nearby or 0 for origin in dated)
    earliest = min(origin.earliest for origin in dated) - margin
    latest = max(origin.latest for origin in dated) + margin
    return _Period(earliest, latest)


def _load_by_time(tx: Transaction, periods: Mapping[bytes, _Period]) -> Iterator[Segment]:
    """Yield the segments that reach into their subject's period. The subjects are given by their keyed hashes."""
    earliest = min(period.earliest for period in periods.values())
    latest = max(period.latest for period in periods.values())
    for subjects in batching.batches(periods):
        loaded = segments.load(
            tx,
            col(SegmentRow.subject).in_(subjects),
            col(SegmentRow.first_time) <= int(latest),
            col(SegmentRow.latest_claim) >= earliest,
        )
        for segment in loaded:
            yield from _overlapping([segment], *periods[segment.subject])


def _overlapping(candidates: Iterable[Segment], earliest: float, latest: float) -> Iterator[Segment]:
    return (segment for segment in candidates if segment.first_time <= latest and earliest <= segment.latest_claim)


def _days(earliest: float, latest: float) -> range:
    return range(int(earliest // _DAY), int(latest // _DAY) + 1)
