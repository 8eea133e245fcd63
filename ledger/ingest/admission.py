"""Decide whether a record is new to its history, a duplicate, or something that was deleted and must stay gone."""

import math
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import count, repeat
from operator import attrgetter
from typing import Literal, NamedTuple

from sourcekeep.ledger.base.compact_table import CompactTable
from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.events import Event, Record, open_segments
from sourcekeep.ledger.histories.segments import TAG_BYTES, Segment
from sourcekeep.ledger.log.stored_log import split_blob
from sourcekeep.results import Skipped

DUPLICATE: Literal["duplicate"] = "duplicate"
_ERASED = "it was erased, and what is gone stays gone"
DELETED = "it was deleted or has expired, and what is gone stays gone"
_MAYBE_DELETED = "it cannot be told from what was deleted or has expired; give new events an id, or a later time"
_MOST_SCANS = 16
_FEW_TAGS = 4  # a search for each is then quicker than one pass for all
_MARKS = struct.Struct(">qqI")
_ID, _CORRECTS = attrgetter("id"), attrgetter("corrects")

Place = tuple[Segment, int]


class Fresh(NamedTuple):
    """Records that are all new to their history, and so need not be judged one by one."""

    records: list[Record]
    ids: list[str]
    tags: list[bytes]

    def part(self, start: int, end: int) -> "Fresh":
        return Fresh(self.records[start:end], self.ids[start:end], self.tags[start:end])


@dataclass
class Unmatched:
    """For records without ids: a history's stored events that the file being read has not yet repeated."""

    version: int = -1  # of the ledger when the history was last looked at
    log_size: int = 0  # and the size of its log
    refused: int = 0  # how many of the file's records policy would not let be stored
    contents: Counter[int] = field(default_factory=Counter)

    def match(self, record: Record) -> bool:
        left = self.contents.pop(content := hash(record.content), 0)
        if left > 1:
            self.contents[content] = left - 1
        return left > 0


class UnmatchedOfFile:
    """Most histories have nothing left to match, and then take 30 bytes."""

    def __init__(self) -> None:
        self._marks = CompactTable()
        self._contents: dict[bytes, Counter[int]] = {}

    def take(self, history: "History") -> Unmatched:
        if marks := self._marks.get(history.key, _MARKS.size):
            version, log_size, refused = _MARKS.unpack(marks)
            state = Unmatched(version, log_size, refused, self._contents.pop(history.key, Counter()))
        else:
            state = Unmatched(contents=Counter(history.previewed.values()))
        history.refresh(state)
        return state

    def put_back(self, tx: Transaction, history: "History", state: Unmatched) -> None:
        """After the batch is written, so that the file is not matched against its own events."""
        self._marks.put(history.key, _MARKS.pack(tx.version, tx.log.size, state.refused))
        if state.contents:
            self._contents[history.key] = state.contents


class History:
    """One history, during one transaction. `previewed` is what a dry run would have stored: content hashes, by tag."""

    def __init__(
        self,
        tx: Transaction,
        key: bytes,
        segments: list[Segment],
        erased_at: float,
        live: bool,
        previewed: dict[bytes, int],
    ):
        self.previewed = previewed
        self.key, self.segments, self.erased_at = key, segments, erased_at
        self.count = sum(segment.events - segment.replaced.bit_count() for segment in segments)
        self._tx, self._live, self._tagger = tx, live, blake2b(key, key=tx.ledger.keys.names, digest_size=TAG_BYTES)
        self._places: dict[bytes, Place] = {}
        self._unlisted = [(segment, segment.tags) for segment in segments]  # not all of their tags are in `_places`
        self._sought: set[bytes] = set()
        self._scans = 0
        self._numbered: dict[int, bytes] = {}
        self._added: dict[bytes, Record] = {}
        self._opened: dict[int, dict[int, Event] | None] = {}
        self._gone_through = max((s.latest_claim for s in segments if s.deleted(tx.now)), default=-math.inf)

    def judge(
        self, record: Record, tag: bytes | None, unmatched: Unmatched | None
    ) -> Skipped | Literal["duplicate"] | None:
        """None admits the record."""
        # An undated record in a file may be of any age; one that is sent live was captured now.
        captured = record.time if record.time is not None else math.inf if self._live else 0.0
        if tag in self._added:
            return _repeated(record, self._added[tag].content == record.content)
        if tag in self.previewed:
            return _repeated(record, self.previewed[tag] == hash(record.content))
        if tag is not None and (place := self.place(tag)):
            segment, position = place
            if segment.retained(self._tx.now) >> position & 1 and not self.keys_given_up(segment):
                return self._compare(record, segment, position)
            # An erased event's id stays taken for as long as its history goes on.
            taken = (segment.erased | segment.restricted) >> position & 1 and segment.last_recorded > self.erased_at
            old = taken or record.recurs or captured <= segment.latest_claim
            if segment.deleted(self._tx.now) >> position & 1 and old:
                return Skipped(record.where, DELETED, by_policy=True)
        elif unmatched is not None and unmatched.contents and unmatched.match(record):
            return DUPLICATE
        if captured <= self.erased_at:
            return Skipped(record.where, _ERASED, by_policy=True)
        if tag is None and captured <= self._gone_through:
            return Skipped(record.where, _MAYBE_DELETED, by_policy=True)
        return None

    def all_new(self, records: list[Record], tags: list[bytes | None], unmatched: Unmatched | None) -> Fresh | None:
        """The records with their ids, if it is plain that judge() would admit each, and that none corrects another."""
        if self.erased_at >= 0 or set(map(_CORRECTS, records)) != {None}:
            return None
        ids, own_tags = list(filter(None, map(_ID, records))), list(filter(None, tags))
        if not own_tags and self._gone_through < 0 and not (unmatched and unmatched.contents):
            ids = [f"auto-{number}" for number in range(self.count + 1, self.count + 1 + len(records))]
            self.seek(own_tags := list(map(self.tag, ids)))
        distinct = len(set(own_tags)) == len(ids) == len(records) and self._places.keys().isdisjoint(own_tags)
        return Fresh(records, ids, own_tags) if distinct else None

    def has(self, tag: bytes) -> bool:
        return self.place(tag) is not None or tag in self.previewed

    def tag(self, event_id: str) -> bytes:
        """As Keyring.tag, in half the time."""
        tagger = self._tagger.copy()
        tagger.update(event_id.encode("utf-8", "surrogatepass"))
        return tagger.digest()

    def place(self, tag: bytes) -> Place | None:
        """Where the latest event with this tag is."""
        if self._unlisted and tag not in self._sought:
            self.seek([tag])
        return self._places.get(tag)

    def seek(self, tags: Iterable[bytes]) -> None:
        """Find many tags in one scan. To list every tag instead would take memory that grows with the ledger."""
        if not self._unlisted or not (wanted := set(tags) - self._sought):
            return
        self._scans += 1
        numbers, whole = set(memoryview(b"".join(wanted)).cast("Q")), self._scans > _MOST_SCANS

        def may_hold(stored: bytes) -> bool:
            if len(wanted) <= _FEW_TAGS:
                return any(map(stored.__contains__, wanted))
            return not numbers.isdisjoint(memoryview(stored)[: len(stored) // TAG_BYTES * TAG_BYTES].cast("Q"))

        found: dict[bytes, Place] = {}
        for segment, stored in self._unlisted:
            if whole or may_hold(stored):
                listed = enumerate(split_blob(stored, TAG_BYTES))
                found |= {tag: (segment, at) for at, tag in listed if whole or tag in wanted}
        self._places = found | self._places
        self._sought |= wanted
        if whole:
            self._unlisted = []

    def unused_id(self) -> tuple[str, bytes]:
        """An id for an event that has none, with its tag."""
        number = self.count + len(self.previewed) + 1
        while self.has(tag := self._tag_of_number(number)):
            number += 1
        return f"auto-{number}", tag

    def goes_on_as(self, records: list[Record]) -> bool:
        """Whether something of the history is held, and none of these records contradicts it."""
        if not self.previewed and not any(segment.retained(self._tx.now) for segment in self.segments):
            return False
        outcomes = (self.judge(each, self.tag(each.id or ""), None) for each in records)
        return not any(isinstance(outcome, Skipped) and not outcome.by_policy for outcome in outcomes)

    def add(self, tag: bytes, record: Record, segment: Segment) -> None:
        self.count += tag not in self._places
        self._places[tag] = segment, segment.events
        if not segment.never_retained:
            self._added[tag] = record

    def add_fresh(self, fresh: Fresh, segment: Segment) -> None:
        """As add() for each. They go to the end of a segment that stores them."""
        self.count += len(fresh.tags)
        self._places.update(zip(fresh.tags, zip(repeat(segment), count(segment.events)), strict=False))
        self._added.update(zip(fresh.tags, fresh.records, strict=True))

    def refresh(self, unmatched: Unmatched) -> None:
        """Count the events that this import did not write itself and has not yet seen."""
        fresh = ((s, s.retained(self._tx.now)) for s in self.segments if s.changed > unmatched.version)
        for opened in open_segments(self._tx, [(segment, mask) for segment, mask in fresh if mask]):
            unmatched.contents.update(hash(event.content) for event in opened.events if event.seq >= unmatched.log_size)

    def _tag_of_number(self, number: int) -> bytes:
        """They are sought ahead, in growing runs, so that few scans are needed."""
        if not self._unlisted:
            return self.tag(f"auto-{number}")
        if number not in self._numbered:
            run = range(number, number + max(4, 3 * len(self._numbered)))
            self._numbered = {each: self.tag(f"auto-{each}") for each in run}
            self.seek(self._numbered.values())
        return self._numbered[number]

    def keys_given_up(self, segment: Segment) -> bool:
        """Whether the segment's keys are lost for good, so that its events may be imported again."""
        if self._stored_events(segment) is not None:
            return False
        return segment.id <= self._given_up_through

    @cached_property
    def _given_up_through(self) -> int:
        return missing_keys.given_up_through(self._tx.ledger.keystore)

    def _stored_events(self, segment: Segment) -> dict[int, Event] | None:
        """The segment's events that open, by position; or None if it has no key."""
        if segment.id not in self._opened:
            opened = next(open_segments(self._tx, [(segment, segment.stored)]))
            by_position = {event.position: event for event in opened.events}
            self._opened[segment.id] = by_position if opened.has_key else None
        return self._opened[segment.id]

    def _compare(self, record: Record, segment: Segment, position: int) -> Skipped | Literal["duplicate"]:
        stored = (self._stored_events(segment) or {}).get(position)
        if stored is None:
            return Skipped(record.where, f"the stored event '{record.id}' does not open; run: sourcekeep verify")
        return _repeated(record, stored.content == record.content)


def by_history(histories: list[History]) -> dict[History, list[int]]:
    """Where each stands in the list."""
    places = defaultdict(list)
    for at, history in enumerate(histories):
        places[history].append(at)
    return places


def tags_of(records: list[Record], histories: list[History]) -> list[bytes | None]:
    """Each history is told at once of all the tags that it will be asked for."""
    tags = [None if r.id is None else history.tag(r.id) for r, history in zip(records, histories, strict=True)]
    wanted = defaultdict(list)
    for record, history, tag in zip(records, histories, tags, strict=True):
        if history.segments and tag is not None:
            wanted[history].append(tag)
        if record.corrects is not None:
            wanted[history].append(history.tag(record.corrects))
    for history, found in wanted.items():
        history.seek(found)
    return tags


def _repeated(record: Record, same: bool) -> Skipped | Literal["duplicate"]:
    if same or record.recurs:
        return DUPLICATE
    return Skipped(record.where, f"the id '{record.id}' is already recorded in this history with other content")
