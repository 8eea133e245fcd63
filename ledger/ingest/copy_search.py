"""Look for the other copy of one record, by rules 2 to 4 of copies.py."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.event_records import Origin, Record, Said
from sourcekeep.ledger.histories.segment_state import Segment, positions
from sourcekeep.ledger.ingest import judging
from sourcekeep.ledger.ingest.history import History
from sourcekeep.ledger.ingest.nearby_turns import NearbyTurns, Turn
from sourcekeep.results import Skipped

# The turn that a record repeats, or why it stays gone, or None if it is the only copy.
Finding = Turn | Skipped | None


class _Reach(NamedTuple):
    """Some segments, and the time within them in which a copy would lie."""

    segments: list[Segment]
    earliest: float
    latest: float


class Passed:
    """The turns that an import has let pass, and that no segment shows yet."""

    def __init__(self) -> None:
        self.count = 0
        self.by_id: dict[tuple[str, str | None], list[Turn]] = defaultdict(list)  # by subject and shared id
        self.by_text: dict[tuple[bytes, int], list[Turn]] = defaultdict(list)  # by history and the text's hash
        self.loosely_worded: dict[bytes, list[Turn]] = defaultdict(list)  # by history

    def add(self, record: Record, history: History) -> None:
        """Let later records be copies of this one."""
        origin = record.origin or Origin()
        turn = Turn(history.key, record.id, record.time, record.format, hash(record.text))
        self.count += 1
        self.by_id[record.subject, origin.shared_id or record.id].append(turn)
        self.by_text[history.key, turn.text_hash].append(turn)
        if origin.resembles:
            turn.said = Said(record.text, record.original)
            self.loosely_worded[history.key].append(turn)


class Claims:
    """The events that each history of one file accounts for, since a record of it has their id or their text."""

    def __init__(self) -> None:
        self._masks: Counter[tuple[bytes, int]] = Counter()  # by the claiming history and the segment
        self._unstored: set[tuple[bytes, Turn]] = set()

    def mask(self, history: History, segment_id: int) -> int:
        """Return the events of a segment that the history accounts for."""
        return self._masks[history.key, segment_id]

    def take(self, history: History, segment_id: int, position: int) -> None:
        """Note that the history accounts for the event at a place."""
        self._masks[history.key, segment_id] |= 1 << position

    def has_turn(self, history: History, turn: Turn) -> bool:
        """Return whether the history accounts for a turn."""
        if turn.segment_id:
            return bool(self.mask(history, turn.segment_id) >> turn.position & 1)
        return (history.key, turn) in self._unstored

    def take_turn(self, history: History, turn: Turn) -> None:
        """Note that the history accounts for a turn."""
        if turn.segment_id:
            self.take(history, turn.segment_id, turn.position)
        else:
            self._unstored.add((history.key, turn))


class Search:
    """Finds the copies of one subject's records, during one transaction."""

    def __init__(self, tx: Transaction, stored: NearbyTurns, passed: Passed, claims: Claims):
        self._now = tx.now
        self._keys = tx.ledger.keys
        self._stored = stored
        self._passed = passed
        self._claims = claims

    def find(self, record: Record, origin: Origin, history: History) -> Finding:
        """Return what the ledger has of a record that its own history does not know by its id."""
        finding = self._by_former_id(record, origin, history) or self._by_shared_id(record, origin, history)  # 2
        if finding is None and (origin.histories or origin.nearby is not None):
            reaches = self._reaches(record, origin)
            finding = self._by_text(record, origin, history, reaches)  # 3
            if finding is None and any(self._may_be_deleted(origin, history, reach) for reach in reaches):  # 4
                finding = Skipped(record.where, judging.LIKE_DELETED, by_policy=True)
        if isinstance(finding, Turn):
            self._claims.take_turn(history, finding)
        return finding

    def _by_former_id(self, record: Record, origin: Origin, history: History) -> Finding:
        if origin.former_id is None or not history.segments:
            return None
        place = history.place(history.tag(origin.former_id))
        if place is None:
            return None
        return self._at_place(record, history, *place)

    def _by_shared_id(self, record: Record, origin: Origin, history: History) -> Finding:
        if origin.shared_id is None:
            return None
        for turn in self._passed.by_id.get((record.subject, origin.shared_id), ()):
            if turn.history != history.key and turn.has_text_of(record):
                return turn

        latest = origin.latest
        if record.time is not None:  # A copy that keeps the id is never the later one.
            latest = min(latest, record.time)
        for segment in self._stored.between(origin.earliest, latest):
            if segment.history == history.key:
                continue
            for position in self._positions_of(origin.shared_id, segment):
                if finding := self._at_place(record, history, segment, position):
                    return finding
        return None

    def _at_place(self, record: Record, history: History, segment: Segment, position: int) -> Finding:
        """Return what has become of an event that has one of the record's ids."""
        if segment.deleted(self._now) >> position & 1:
            self._claims.take(history, segment.id, position)
            return Skipped(record.where, judging.DELETED, by_policy=True)
        for turn in self._stored.turns_in(segment):
            if turn.position == position and turn.has_text_of(record):
                return turn
        return None

    def _reaches(self, record: Record, origin: Origin) -> list[_Reach]:
        """Return where a copy that has another id may lie, the likelier place first."""
        reaches = [_Reach(self._stored.named_by(origin), origin.earliest, origin.latest)]
        if origin.nearby is not None and record.time is not None:
            earliest = record.time - origin.nearby
            latest = record.time + origin.nearby
            reaches.append(_Reach(self._stored.between(earliest, latest), earliest, latest))
        return reaches

    def _by_text(self, record: Record, origin: Origin, history: History, reaches: list[_Reach]) -> Turn | None:
        """Return a turn that has the record's words. Of several in one place, it is the nearest in time."""
        for reach, turns in self._candidates(record, origin, history, reaches):
            comparable = (turn for turn in turns if _is_comparable(turn, record, origin, history, reach))
            alike = [turn for turn in comparable if _is_alike(turn, record, origin)]
            free = [turn for turn in alike if not self._claims.has_turn(history, turn)]
            if free:
                return min(free, key=lambda turn: abs((turn.time or 0) - (record.time or 0)))
        return None

    def _candidates(
        self, record: Record, origin: Origin, history: History, reaches: list[_Reach]
    ) -> Iterator[tuple[_Reach, Iterable[Turn]]]:
        """Yield the turns within reach, a place at a time, so that no more segments are opened than are needed."""
        for reach in reaches:
            for segment in reach.segments:
                if segment.retained(self._now) & ~self._claims.mask(history, segment.id):
                    yield reach, self._stored.turns_in(segment)

        for name in origin.histories:
            key = self._stored.history_keys[name]
            yield reaches[0], self._passed.by_text.get((key, hash(record.text)), ())
            if origin.resembles:
                yield reaches[0], self._passed.loosely_worded.get(key, ())

    def _may_be_deleted(self, origin: Origin, history: History, reach: _Reach) -> bool:
        for segment in reach.segments:
            unexplained = segment.deleted(self._now) & ~self._claims.mask(history, segment.id)
            if not unexplained:
                continue
            if origin.timed_id is None:
                return True
            first = int(max(reach.earliest, segment.first_time))
            last = int(min(reach.latest, segment.latest_claim))
            for second in range(first, last + 1):
                for position in self._positions_of(f"{origin.timed_id}{second}", segment):
                    if unexplained >> position & 1:
                        self._claims.take(history, segment.id, position)
                        return True
        return False

    def _positions_of(self, event_id: str, segment: Segment) -> Iterable[int]:
        tag = self._keys.tag(segment.history, event_id)
        if tag not in segment.tags:  # This is quicker than positions_of().
            return ()
        return positions(segment.positions_of(tag))


def _is_comparable(turn: Turn, record: Record, origin: Origin, history: History, reach: _Reach) -> bool:
    if origin.format not in (None, turn.format):
        return False
    if turn.history == history.key and turn.format == record.format:  # A person may say the same thing twice.
        return False
    return turn.time is None or reach.earliest <= turn.time <= reach.latest


def _is_alike(turn: Turn, record: Record, origin: Origin) -> bool:
    if turn.has_text_of(record):
        return True
    if origin.resembles is None or turn.said is None:
        return False
    return origin.resembles(Said(record.text, record.original), turn.said)
