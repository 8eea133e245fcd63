"""Write one batch of admitted records: place each in a segment, seal it, and commit to it in the log."""

from collections import defaultdict
from itertools import count, repeat

import orjson

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import EventRow
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.deadlines import UNDER_DOUBT, set_deadlines, terms_fingerprint
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.ingest.admission import Fresh, History, Place
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import SourceKey, new_key, seal, seal_events
from sourcekeep.ledger.log.stored_log import event_leaf
from sourcekeep.policy.decisions import Terms

_DAY = 86400
_SEALED_AT_ONCE = 1024  # few enough to stay in the processor's cache until they are inserted

Unsealed = tuple[int, int, Record, str]  # the segment, the position, the record and its id


def _date_as(segment: Segment, original: Segment) -> None:
    """Give a segment the deadlines of another, and all that they count from, so that they also move together."""
    segment.retention, segment.terms = original.retention, original.terms
    segment.first_time, segment.last_time = original.first_time, original.last_time
    segment.first_recorded, segment.last_recorded = original.first_recorded, original.last_recorded
    segment.source_deadline, segment.memory_deadline = original.source_deadline, original.memory_deadline
    segment.minimum = original.minimum


def _is_full(segment: Segment) -> bool:
    return segment.events >= segments.MAX_EVENTS or segment.size >= segments.MAX_BYTES


class Batch:
    def __init__(self, tx: Transaction, tenant: str, histories: list[History]):
        self._tx, self._tenant, self._second = tx, tenant, int(tx.now)
        self._policy = tx.ledger.policy(tx)
        self._terms: dict[str, tuple[Terms, str]] = {}
        self._new_keys: dict[KeyId, bytes] = {}
        self._unsealed: list[Unsealed] = []
        self._grown: dict[int, Segment] = {}
        self._amended: dict[int, Segment] = {}
        self._originals: dict[int, Segment] = {}  # for each new segment of restatements, the one that they restate
        self._refilled: set[History] = set()  # those in which an event was recorded anew
        self._ids = segments.new_ids(tx)
        last = {(h.key, s.never_retained): s for h in histories for s in h.segments}
        self._open = {key: s for key, s in last.items() if not s.closed and s.events < segments.MAX_EVENTS}
        stored = tx.ledger.keystore.get(s.source_key for s in self._open.values()) if self._open else {}
        self._keys = {key_id.segment: SourceKey(key) for key_id, key in stored.items()}

    def refusal(self, record: Record, retention: str) -> str | None:
        """The reason, if policy lets the event be counted but not stored."""
        terms, _ = self._terms.get(retention) or self._ask_terms(retention)
        if not terms.retain:
            return f"the retention class '{retention}' keeps nothing"
        if terms.clock == "event" and self._when(record) <= terms.cutoff:
            return f"it is already past its deadline under the retention class '{retention}'"
        return None

    def add(self, history: History, record: Record, event_id: str, tag: bytes, retention: str, refused: bool) -> None:
        """`refused` is whether there was a refusal()."""
        when, now = self._when(record), self._tx.now
        terms, fingerprint = self._terms[retention]
        if place := history.place(tag):
            earlier, position = place
            if refused and earlier.never_retained:
                return  # counted by an earlier import
            if not earlier.deleted(now) >> position & 1:
                earlier.replaced |= 1 << position
                self._amended[earlier.id] = earlier
                self._refilled.add(history)
        segment = self._open.get((history.key, refused))
        if record.restates and not refused and (original := history.place(history.tag(record.corrects or ""))):
            if segment is None or self._originals.get(segment.id) is not original[0] or _is_full(segment):
                segment = self._start(history, record, retention, when, never_retained=False)
                segment.closed = True  # any other event would expire too soon in it
                self._originals[segment.id] = original[0]
        elif segment is None or segment.terms != fingerprint or not self._fits(segment, terms, when):
            segment = self._start(history, record, retention, when, never_retained=refused)
        if not refused:
            self._store(history, segment, record, event_id)
            if place and place[0].replaced >> place[1] & 1:
                self._keep_out_of_view(history, place, segment)
        history.add(tag, record, segment)
        segment.events += 1
        segment.tags += tag
        segment.last_recorded = self._second
        # This runs for every event, and min() and max() take several times as long as a comparison.
        if when < segment.first_time:
            segment.first_time = when
        if when > segment.last_time:
            segment.last_time = when
        if (claim := now if record.time is None else record.time) > segment.latest_claim:
            segment.latest_claim = claim
        self._grown[segment.id] = segment

    def _keep_out_of_view(self, history: History, replaced: Place, segment: Segment) -> None:
        """Let whatever corrected or withdrew an event also hide its new copy, which is about to end `segment`."""
        earlier, earlier_position = replaced
        segment.withdrawn |= (earlier.withdrawn >> earlier_position & 1) << segment.events
        for correcting in history.segments:
            for position, *target in segments.CORRECTION.iter_unpack(correcting.corrections):
                if target == [earlier.id, earlier_position]:
                    correcting.corrections += segments.CORRECTION.pack(position, segment.id, segment.events)
                    self._amended[correcting.id] = correcting

    def _write_off_keyless(self, history: History) -> None:
        """Count as lost each segment whose keys were given up, once any of its events has been recorded anew.

        Its rows go, so that no event is held twice if the keys turn up after all.
        """
        for segment in history.segments:
            if segment.replaced & segment.stored and history.keys_given_up(segment):
                segment.lost, segment.closed = segment.events, True
                queries.remove(self._tx.db, EventRow, EventRow.segment == segment.id)
                self._amended[segment.id] = segment

    def add_fresh(self, history: History, fresh: Fresh, retention: str) -> bool:
        """As add() for each, but a segment at a time. If any would be refused, it does nothing."""
        times = [self._tx.now if record.time is None else record.time for record in fresh.records]
        if self.refusal(fresh.records[times.index(min(times))], retention):
            return False
        at = 0
        while at < len(times):
            self.add(history, fresh.records[at], fresh.ids[at], fresh.tags[at], retention, False)
            segment = self._open[history.key, False]
            start, at = at + 1, at + 1 + segments.MAX_EVENTS - segment.events
            rest = fresh.part(start, at)
            if rest.records and not self._extend(history, segment, rest, times[start:at]):
                for record, event_id, tag in zip(*rest, strict=True):
                    self.add(history, record, event_id, tag, retention, False)
        return True

    def _extend(self, history: History, segment: Segment, fresh: Fresh, times: list[float]) -> bool:
        """Add all of the records to the segment or, if one might not fit, none."""
        terms, _ = self._terms[segment.retention]
        first, last = int(min(self._second, *times)), int(min(self._second, latest := max(times)))
        texts = [record.text for record in fresh.records]
        size = sum(map(len, texts)) if all(map(str.isascii, texts)) else len("".join(texts).encode())
        fit = self._fits(segment, terms, first) and self._fits(segment, terms, last) and last - first <= _DAY
        if not fit or segment.size + size >= segments.MAX_BYTES:
            return False
        self._unsealed += zip(repeat(segment.id), count(segment.events), fresh.records, fresh.ids)
        history.add_fresh(fresh, segment)
        segment.events += len(times)
        segment.size += size
        segment.tags += b"".join(fresh.tags)
        segment.first_time, segment.last_time = min(first, segment.first_time), max(last, segment.last_time)
        segment.latest_claim = max(segment.latest_claim, latest)
        return True

    def keep_order(self, records: list[Record]) -> None:
        """These were the last to be taken in. Log them in this order, though they were added history by history."""
        places = dict(zip(map(id, records), count()))
        self._unsealed.sort(key=lambda unsealed: places.get(id(unsealed[2]), -1))

    def _when(self, record: Record) -> int:
        return self._second if record.time is None or record.time > self._second else int(record.time)

    def write(self) -> None:
        by_class = defaultdict(list)
        for segment in self._grown.values():
            if segment.source_kept:
                by_class[segment.retention].append(segment)
        for name, found in by_class.items():
            set_deadlines(self._policy, self._tx.ledger.config.retention(name), self._terms[name][0].clock, found)
        for segment_id, original in self._originals.items():  # oldest first, since one may restate another
            _date_as(self._grown[segment_id], original)
        if self._new_keys:
            self._tx.ledger.keystore.put(self._new_keys)  # a key is durable before its rows
        for history in self._refilled:
            self._write_off_keyless(history)
        segments.save(self._tx, (self._amended | self._grown).values())
        leaves: list[bytes] = []
        for some in batching.batches(self._unsealed, _SEALED_AT_ONCE):
            leaves += self._insert(some, self._tx.log.size + len(leaves))
        self._tx.log.append(leaves)

    def _insert(self, unsealed: list[Unsealed], first_seq: int) -> list[bytes]:
        """Seal and store events. Gives their leaves."""
        ids, positions, records, event_ids = zip(*unsealed, strict=True)
        seqs = range(first_seq, first_seq + len(ids))
        plains = list(map(events.encode, records, event_ids, repeat(self._tx.now)))
        identities = list(map(events.identity, seqs, ids, positions))
        sealed, commitments = seal_events([self._keys[each] for each in ids], plains, identities)
        queries.insert_many(self._tx.db, EventRow, list(zip(seqs, ids, positions, sealed, strict=True)))
        return list(map(event_leaf, ids, positions, commitments))

    def _ask_terms(self, name: str) -> tuple[Terms, str]:
        retention = self._tx.ledger.config.retention(name)
        fingerprint = terms_fingerprint(self._policy, retention) + (UNDER_DOUBT if self._tx.clock.doubted else "")
        self._terms[name] = self._policy.terms(retention, self._tx.now), fingerprint
        return self._terms[name]

    def _fits(self, segment: Segment, terms: Terms, when: int) -> bool:
        if segment.closed or _is_full(segment):
            return False
        if segment.never_retained:
            return True
        if segment.id not in self._keys or 0 < segment.source_deadline <= self._second:
            return False
        if terms.clock == "event":  # an older event would move the deadline
            return segment.first_time <= when <= segment.first_time + terms.span
        # Event times are bounded too, in case the history is later moved to a class on their clock.
        first, last = segment.first_time, segment.last_time
        within_a_day = last - _DAY <= when <= first + _DAY and last - first <= _DAY
        return within_a_day and 0 <= self._second - segment.first_recorded <= terms.span

    def _start(self, history: History, record: Record, retention: str, when: int, never_retained: bool) -> Segment:
        keys = self._tx.ledger.keys
        subject, name = keys.subject(self._tenant, record.subject), keys.name(self._tenant, record.history)
        segment = Segment(
            next(self._ids), self._tenant, subject, history.key, name, retention, self._terms[retention][1]
        )
        segment.first_time, segment.first_recorded = when, self._second
        if never_retained:
            segment.never_retained, segment.source_kept, segment.memory_kept = True, False, False
        else:
            segment.folded = keys.folded(self._tenant, record.subject)
            source, memory, label = new_key(), new_key(), orjson.dumps((record.subject, record.history))
            self._new_keys |= {segment.source_key: source, segment.memory_key: memory}
            self._keys[segment.id] = SourceKey(source)
            segment.label, _ = self._keys[segment.id].seal(label, identity := segment.identity)
            segment.memory_label = seal(memory, label, identity)
        history.segments.append(segment)
        self._open[history.key, never_retained] = segment
        return segment

    def _store(self, history: History, segment: Segment, record: Record, event_id: str) -> None:
        text = record.text
        self._unsealed.append((segment.id, segment.events, record, event_id))
        segment.size += len(text) if text.isascii() else len(text.encode())
        if record.corrects is not None and (corrected := history.place(history.tag(record.corrects))):
            segment.corrections += segments.CORRECTION.pack(segment.events, corrected[0].id, corrected[1])


class Preview(Batch):
    """A batch of a dry run. It makes no key and writes no row."""

    def add(self, history: History, record: Record, event_id: str, tag: bytes, retention: str, refused: bool) -> None:
        if not refused:
            history.previewed[tag] = hash(record.content)

    def add_fresh(self, history: History, fresh: Fresh, retention: str) -> bool:
        return False

    def write(self) -> None:
        pass
