"""Give each new event its place in a segment, and start segments where none has room. It writes nothing."""

from collections.abc import Iterable
from itertools import count, repeat
from operator import attrgetter

import orjson

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.segment_state import CORRECTION, ITEM_ONLY, Segment
from sourcekeep.ledger.ingest.class_terms import TermsByClass
from sourcekeep.ledger.ingest.history import History, NewEvents, Place
from sourcekeep.ledger.ingest.writing import Pending, Unsealed
from sourcekeep.ledger.keys.sealing import SourceKey, new_key, seal
from sourcekeep.policy.decisions import Terms

_DAY = 86400
_TIME = attrgetter("time")
_BEST_TIME = attrgetter("best_time")


class Batch:
    """The events that one transaction adds to one tenant. `pending` collects what is to be written."""

    def __init__(self, tx: Transaction, tenant: str, histories: Iterable[History]):
        self.terms = TermsByClass(tx)
        self.pending = Pending()
        self._tx = tx
        self._tenant = tenant
        self._now = tx.now
        self._second = int(tx.now)
        self._segment_ids = segments.new_ids(tx)

        # By a history's key and `never_retained`: it has one open segment that stores events, and one that counts them.
        self._open = _open_segments(histories)
        if self._open:
            stored = tx.ledger.keystore.get(segment.source_key for segment in self._open.values())
            for key_id, key in stored.items():
                self.pending.source_keys[key_id.segment] = SourceKey(key)

    def masks(self, retention: str) -> bool:
        """Return whether credentials are masked in the events of this class."""
        return self._tx.ledger.config.retention(retention).mask_secrets

    def refusal(self, record: Record, retention: str) -> str | None:
        """Return the reason, if policy lets the event be counted but not stored."""
        terms = self.terms[retention].terms
        if not terms.retain:
            return f"the retention class '{retention}' keeps nothing"
        if terms.clock == "event" and self._second_of(record) <= terms.cutoff:
            return f"it is already past its deadline under the retention class '{retention}'"
        return None

    def add(
        self, history: History, record: Record, event_id: str, tag: bytes, retention: str, *, refused: bool
    ) -> None:
        """Add a new event. If it has a refusal(), it is only counted."""
        earlier = history.place(tag)
        if earlier:
            earlier_segment, _ = earlier
            if refused and earlier_segment.never_retained:
                return  # An earlier import has counted it.
            self._mark_replaced(history, earlier)

        when = self._second_of(record)
        segment = self._choose_segment(history, record, retention, when, refused)
        if not refused:
            self.pending.events.append((segment.id, segment.events, record, event_id))
            text = record.text
            segment.size += len(text) if text.isascii() else len(text.encode())
            if record.corrects is not None:
                _note_correction(history, segment, record.corrects)
            if record.corrects_item_of is not None:
                _note_item_correction(history, segment, record.corrects_item_of)
            if earlier:
                self._keep_out_of_view(history, earlier, segment)

        history.add(tag, record, segment)
        segment.events += 1
        segment.tags += tag
        segment.last_recorded = self._second
        self.pending.grown[segment.id] = segment

        # This runs for every event, and min() and max() take several times as long as a comparison.
        if when < segment.first_time:
            segment.first_time = when
        if when > segment.last_time:
            segment.last_time = when
        # An undated event may be far later than its chat's time.
        claimed = self._now if record.time is None else record.time
        if claimed > segment.latest_claim:
            segment.latest_claim = claimed

    def add_all(self, history: History, events: NewEvents, retention: str) -> bool:
        """Do as add() would for each event, a segment at a time. If any has a refusal, add none and return False."""
        times = [self._now if time is None else time for time in map(_BEST_TIME, events.records)]
        oldest = events.records[times.index(min(times))]
        if self.refusal(oldest, retention):
            return False

        first = 0
        while first < len(times):
            # One event chooses the segment, and then as many follow as it has positions for.
            self.add(history, events.records[first], events.ids[first], events.tags[first], retention, refused=False)
            segment = self._open[history.key, False]
            start = first + 1
            end = start + segments.MAX_EVENTS - segment.events
            following = events.slice(start, end)
            if following.records and not self._extend(history, segment, following, times[start:end]):
                for record, event_id, tag in zip(*following, strict=True):
                    self.add(history, record, event_id, tag, retention, refused=False)
            first = end
        return True

    def restore_order(self, records: list[Record]) -> None:
        """Have the records that were added last logged in this order, though they were added history by history."""
        indexes = dict(zip(map(id, records), count()))

        def index_of(event: Unsealed) -> int:
            _, _, record, _ = event
            return indexes.get(id(record), -1)

        self.pending.events.sort(key=index_of)

    def _extend(self, history: History, segment: Segment, events: NewEvents, times: list[float]) -> bool:
        """Add all of the events to the segment or, if one might not fit, none."""
        terms = self.terms[segment.retention].terms
        latest_claim = max(self._now if time is None else time for time in set(map(_TIME, events.records)))
        first = int(min(self._second, *times))
        last = int(min(self._second, max(times)))
        size = _text_bytes(events.records)
        if last - first > _DAY or segment.size + size >= segments.MAX_BYTES:
            return False
        if not self._fits(segment, terms, first) or not self._fits(segment, terms, last):
            return False

        self.pending.events += zip(repeat(segment.id), count(segment.events), events.records, events.ids)
        history.add_all(events, segment)
        segment.events += len(times)
        segment.size += size
        segment.tags += b"".join(events.tags)
        segment.first_time = min(segment.first_time, first)
        segment.last_time = max(segment.last_time, last)
        segment.latest_claim = max(segment.latest_claim, latest_claim)
        return True

    def _second_of(self, record: Record) -> int:
        """Return the time that a record's deadline may count from. A missing or future one counts as now."""
        time = record.chat_time if record.time is None else record.time  # This is quicker than `best_time`.
        if time is None or time > self._second:
            return self._second
        return int(time)

    def _choose_segment(self, history: History, record: Record, retention: str, when: int, refused: bool) -> Segment:
        """Return the history's open segment if the event fits it, and otherwise a new one."""
        if record.restates and record.corrected_ids and not refused:
            restated = history.place(history.tag(record.corrected_ids[0]))
            if restated:
                original, _ = restated
                return self._segment_for_restatement(history, record, retention, when, original)

        terms, fingerprint = self.terms[retention]
        segment = self._open.get((history.key, refused))
        if segment is not None and segment.terms == fingerprint and self._fits(segment, terms, when):
            is_item_correction = record.corrects_item_of is not None
            if refused or is_item_correction == bool(segment.item_corrections):  # Those have deadlines of their own.
                return segment
        return self._start_segment(history, record, retention, when, never_retained=refused)

    def _segment_for_restatement(
        self, history: History, record: Record, retention: str, when: int, original: Segment
    ) -> Segment:
        """Return a segment that will have the deadlines of `original`, which holds the event that is restated."""
        segment = self._open.get((history.key, False))
        if segment is not None and self.pending.originals.get(segment.id) is original and not _is_full(segment):
            return segment
        segment = self._start_segment(history, record, retention, when, never_retained=False)
        segment.closed = True  # Any other event would expire too soon in it.
        self.pending.originals[segment.id] = original
        return segment

    def _fits(self, segment: Segment, terms: Terms, when: int) -> bool:
        """Return whether the segment can take an event of this time."""
        if segment.closed or _is_full(segment):
            return False
        if segment.never_retained:
            return True
        has_expired = 0 < segment.source_deadline <= self._second
        if has_expired or segment.id not in self.pending.source_keys:
            return False
        first = segment.first_time
        if terms.clock == "event":  # An older event would move the deadline.
            return first <= when <= first + terms.span
        # Event times are bounded too, in case the history is later moved to a class on their clock.
        last = segment.last_time
        within_a_day = last - _DAY <= when <= first + _DAY and last - first <= _DAY
        return within_a_day and 0 <= self._second - segment.first_recorded <= terms.span

    def _start_segment(
        self, history: History, record: Record, retention: str, when: int, *, never_retained: bool
    ) -> Segment:
        keys = self._tx.ledger.keys
        segment = Segment(
            id=next(self._segment_ids),
            tenant=self._tenant,
            subject=keys.subject(self._tenant, record.subject),
            history=history.key,
            name=keys.name(self._tenant, record.history),
            retention=retention,
            terms=self.terms[retention].fingerprint,
        )
        segment.first_time = when
        segment.first_recorded = self._second
        if never_retained:
            segment.never_retained = True
            segment.source_kept = False
            segment.memory_kept = False
        else:
            segment.folded = keys.folded(self._tenant, record.subject)
            self._make_keys_and_labels(segment, record)
        history.segments.append(segment)
        self._open[history.key, never_retained] = segment
        return segment

    def _make_keys_and_labels(self, segment: Segment, record: Record) -> None:
        source_key = new_key()
        memory_key = new_key()
        self.pending.new_keys[segment.source_key] = source_key
        self.pending.new_keys[segment.memory_key] = memory_key
        sealer = SourceKey(source_key)
        self.pending.source_keys[segment.id] = sealer

        names = orjson.dumps((record.subject, record.history))
        identity = segment.identity
        segment.label, _ = sealer.seal(names, identity)
        segment.memory_label = seal(memory_key, names, identity)

    def _mark_replaced(self, history: History, earlier: Place) -> None:
        """Note that an event which was lost or never retained is being recorded anew. A deleted one stays deleted."""
        segment, position = earlier
        event = 1 << position
        if not segment.deleted(self._now) & event:
            segment.replaced |= event
            self.pending.amended[segment.id] = segment
            self.pending.refilled.add(history)

    def _keep_out_of_view(self, history: History, earlier: Place, segment: Segment) -> None:
        """Let whatever corrected or withdrew a replaced event hide its new copy, which is about to end `segment`."""
        earlier_segment, earlier_position = earlier
        earlier_event = 1 << earlier_position
        if not earlier_segment.replaced & earlier_event:
            return
        if earlier_segment.withdrawn & earlier_event:
            segment.withdrawn |= 1 << segment.events
        for correcting in history.segments:
            for position, target_id, target_position in CORRECTION.iter_unpack(correcting.corrections):
                if target_id == earlier_segment.id and target_position & ~ITEM_ONLY == earlier_position:
                    new_position = segment.events | target_position & ITEM_ONLY
                    correcting.corrections += CORRECTION.pack(position, segment.id, new_position)
                    self.pending.amended[correcting.id] = correcting


class DryRunBatch(Batch):
    """A batch that only remembers what it would have stored. It makes no segment and no key."""

    def add(
        self, history: History, record: Record, event_id: str, tag: bytes, retention: str, *, refused: bool
    ) -> None:
        if not refused:
            history.previewed[tag] = hash(record.content)

    def add_all(self, history: History, events: NewEvents, retention: str) -> bool:
        return False


def _open_segments(histories: Iterable[History]) -> dict[tuple[bytes, bool], Segment]:
    newest = {}
    for history in histories:
        for segment in history.segments:
            newest[history.key, segment.never_retained] = segment
    return {
        key: segment for key, segment in newest.items() if not segment.closed and segment.events < segments.MAX_EVENTS
    }


def _is_full(segment: Segment) -> bool:
    return segment.events >= segments.MAX_EVENTS or segment.size >= segments.MAX_BYTES


def _note_correction(history: History, segment: Segment, corrected_id: str) -> None:
    """Note which event is corrected by the one that is about to end the segment."""
    corrected = history.place(history.tag(corrected_id))
    if corrected:
        target, target_position = corrected
        segment.corrections += CORRECTION.pack(segment.events, target.id, target_position)


def _note_item_correction(history: History, segment: Segment, source_ids: tuple[str, ...]) -> None:
    """Note that the event which is about to end the segment corrects one item of these events, or adds one."""
    places = filter(None, (history.place(history.tag(source_id)) for source_id in source_ids))
    targets = [(source.id, position) for source, position in places]
    for target_id, target_position in targets or [(0, 0)]:
        segment.corrections += CORRECTION.pack(segment.events, target_id, target_position | ITEM_ONLY)


def _text_bytes(records: list[Record]) -> int:
    texts = [record.text for record in records]
    if all(map(str.isascii, texts)):
        return sum(map(len, texts))
    return len("".join(texts).encode())
