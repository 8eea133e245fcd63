"""One history during one transaction, and how its events are found by their ids.

A segment lists its events' *tags*, which are keyed hashes of their ids. These lists are scanned for just the tags that
are asked for, since an index of all of them would take memory that grows with the ledger.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from hashlib import blake2b
from itertools import count, repeat
from typing import NamedTuple

from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.events import Event, open_segments
from sourcekeep.ledger.histories.segment_state import TAG_BYTES, Segment
from sourcekeep.ledger.histories.tombstones import NEVER
from sourcekeep.ledger.log.stored_log import split_blob

_MOST_SCANS = 16  # After so many, all of a history's tags are indexed.
_FEW_TAGS = 4  # A search for each is then quicker than one pass for all.
_FEWEST_IDS_SOUGHT_AHEAD = 4

# These two are made for every event, and a named tuple takes several times as long to make.
Name = tuple[str, str]  # a history's subject and its own name
Place = tuple[Segment, int]  # an event's segment and its position there

Previewed = dict[bytes, dict[bytes, int]]  # what a dry run would have stored: content hashes, by history and tag


class NewEvents(NamedTuple):
    """Records that are all new to their history, with the id and the tag of each."""

    records: list[Record]
    ids: list[str]
    tags: list[bytes]

    def slice(self, start: int, end: int) -> "NewEvents":
        """Return those from `start` up to `end`."""
        return NewEvents(self.records[start:end], self.ids[start:end], self.tags[start:end])


class History:
    """The events of a history: those that are stored, and those that this transaction adds."""

    def __init__(
        self, tx: Transaction, key: bytes, segments: list[Segment], *, live: bool, previewed: dict[bytes, int]
    ):
        self.key = key
        self.segments = segments
        self.now = tx.now
        self.added: dict[bytes, Record] = {}  # by tag, what this transaction will store
        self.previewed = previewed  # by tag, the content hashes of what a dry run would have stored
        self.erased_at = NEVER  # the last erasure that covers the records being judged
        # An undated record in a file may be of any age; one that is sent live was captured now.
        self.time_of_undated = math.inf if live else 0.0
        self.deleted_through = NEVER  # the latest time in any segment that something was deleted from
        self._event_count = 0
        for segment in segments:
            self._event_count += segment.events - segment.replaced.bit_count()
            if segment.deleted(self.now):
                self.deleted_through = max(self.deleted_through, segment.latest_claim)

        self._tx = tx
        self._tagger = blake2b(key, key=tx.ledger.keys.names, digest_size=TAG_BYTES)
        self._places: dict[bytes, Place] = {}
        self._unindexed = [(segment, segment.tags) for segment in segments]  # Not all these tags are in `_places`.
        self._sought: set[bytes] = set()
        self._scans = 0
        self._automatic_tags: dict[int, bytes] = {}  # by the number in the id
        self._opened: dict[int, dict[int, Event] | None] = {}  # by segment

    def tag(self, event_id: str) -> bytes:
        """Return the tag of an id, as Keyring.tag() does, in half the time."""
        tagger = self._tagger.copy()
        tagger.update(event_id.encode("utf-8", "surrogatepass"))
        return tagger.digest()

    def place(self, tag: bytes) -> Place | None:
        """Return where the latest event with this tag is."""
        if self._unindexed and tag not in self._sought:
            self.seek([tag])
        return self._places.get(tag)

    def has(self, tag: bytes) -> bool:
        """Return whether any event has had this tag, or would have it after a dry run."""
        return self.place(tag) is not None or tag in self.previewed

    def has_none_of(self, tags: list[bytes]) -> bool:
        """Return whether no event has had any of these tags, which must have been sought."""
        return self._places.keys().isdisjoint(tags)

    def seek(self, tags: Iterable[bytes]) -> None:
        """Find many tags in one scan, so that place() needs none for them."""
        if not self._unindexed:
            return
        wanted = set(tags) - self._sought
        if not wanted:
            return
        self._scans += 1
        if self._scans > _MOST_SCANS:
            places = dict(_places_in(self._unindexed))
            self._unindexed = []
        else:
            candidates = _likely_to_list(wanted, self._unindexed)
            places = {tag: place for tag, place in _places_in(candidates) if tag in wanted}
        self._places = places | self._places
        self._sought |= wanted

    def next_ids(self, how_many: int) -> list[str]:
        """Return the ids that the next events would be given if they had none. Some may be in use."""
        first = self._event_count + 1
        return [f"auto-{number}" for number in range(first, first + how_many)]

    def unused_id(self) -> tuple[str, bytes]:
        """Return an id for an event that has none, with its tag."""
        number = self._event_count + len(self.previewed)
        while True:
            number += 1
            tag = self._automatic_tag(number)
            if not self.has(tag):
                return f"auto-{number}", tag

    def add(self, tag: bytes, record: Record, segment: Segment) -> None:
        """Note an event that is about to end the segment."""
        if tag not in self._places:
            self._event_count += 1
        self._places[tag] = segment, segment.events
        if not segment.never_retained:
            self.added[tag] = record

    def add_all(self, events: NewEvents, segment: Segment) -> None:
        """Note events that are about to end a segment that stores them."""
        self._event_count += len(events.tags)
        places = zip(repeat(segment), count(segment.events))
        self._places.update(zip(events.tags, places, strict=False))
        self.added.update(zip(events.tags, events.records, strict=True))

    def stored_event(self, segment: Segment, position: int) -> Event | None:
        """Return the event at a place, or None if it does not open."""
        events = self._open(segment) or {}
        return events.get(position)

    def retained_events(self, changed_after: int) -> Iterator[Event]:
        """Yield the retained events of the segments that have changed since a version of the ledger."""
        wanted = []
        for segment in self.segments:
            if segment.changed > changed_after and segment.retained(self.now):
                wanted.append((segment, segment.retained(self.now)))
        for opened in open_segments(self._tx, wanted):
            yield from opened.events

    def keys_given_up(self, segment: Segment) -> bool:
        """Return whether the segment's keys are lost for good, so that its events may be imported again."""
        if self._open(segment) is not None:
            return False
        return segment.id <= self._given_up_through

    @cached_property
    def _given_up_through(self) -> int:
        return missing_keys.given_up_through(self._tx.ledger.keystore)

    def _open(self, segment: Segment) -> dict[int, Event] | None:
        """Return the segment's events that open, by position, or None if it has no key."""
        if segment.id not in self._opened:
            opened = next(open_segments(self._tx, [(segment, segment.stored)]))
            by_position = {event.position: event for event in opened.events}
            self._opened[segment.id] = by_position if opened.has_key else None
        return self._opened[segment.id]

    def _automatic_tag(self, number: int) -> bytes:
        """Return the tag of an automatic id. They are sought ahead, in growing runs, so that few scans are needed."""
        if not self._unindexed:
            return self.tag(f"auto-{number}")
        if number not in self._automatic_tags:
            run_length = max(_FEWEST_IDS_SOUGHT_AHEAD, 3 * len(self._automatic_tags))
            run = range(number, number + run_length)
            self._automatic_tags = {ahead: self.tag(f"auto-{ahead}") for ahead in run}
            self.seek(self._automatic_tags.values())
        return self._automatic_tags[number]


def look_up_ids(records: list[Record], histories: list[History]) -> list[bytes | None]:
    """Return the tag of each record's id. Each history seeks, in one scan, all the tags that it will be asked for."""
    tags: list[bytes | None] = []
    wanted = defaultdict(list)
    for record, history in zip(records, histories, strict=True):
        tag = None
        if record.id is not None:
            tag = history.tag(record.id)
            if history.segments:
                wanted[history].append(tag)
        tags.append(tag)
        if record.corrects is not None or record.corrects_item_of:
            wanted[history] += map(history.tag, record.corrected_ids)
    for history, own_tags in wanted.items():
        history.seek(own_tags)
    return tags


def _likely_to_list(wanted: set[bytes], tag_lists: list[tuple[Segment, bytes]]) -> Iterator[tuple[Segment, bytes]]:
    """Yield the segments whose joined tags may include a wanted one, without splitting them."""
    wanted_numbers = set(_as_numbers(b"".join(wanted)))
    for segment, joined_tags in tag_lists:
        if len(wanted) <= _FEW_TAGS:
            is_likely = any(map(joined_tags.__contains__, wanted))
        else:
            is_likely = not wanted_numbers.isdisjoint(_as_numbers(joined_tags))
        if is_likely:
            yield segment, joined_tags


def _as_numbers(joined_tags: bytes) -> memoryview:
    """View each tag as a 64-bit number."""
    whole_bytes = len(joined_tags) // TAG_BYTES * TAG_BYTES
    return memoryview(joined_tags)[:whole_bytes].cast("Q")


def _places_in(tag_lists: Iterable[tuple[Segment, bytes]]) -> Iterator[tuple[bytes, Place]]:
    """Yield every tag of the segments with its place, oldest first."""
    for segment, joined_tags in tag_lists:
        places = zip(repeat(segment), count())
        yield from zip(split_blob(joined_tags, TAG_BYTES), places, strict=False)
