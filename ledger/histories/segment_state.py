"""A segment, and what has become of each of its events. No I/O.

A segment is a run of one history's events, and the unit of keys, deadlines and deletion. A set of its events is a
*mask*: an integer with one bit for each position.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import context
from sourcekeep.ledger.log.stored_log import split_blob

CORRECTION = struct.Struct(">HQH")  # the correcting position; the corrected segment and position
# Added to the corrected position if only one item of that event is overridden. Such an *item correction* has a
# CORRECTION for each of the item's events or, if it adds an item, one that names the segment 0.
ITEM_ONLY = 0x8000
TAG_BYTES = 8
_HASH_BYTES = 16
_HISTORY_ID_DIGITS = 16
_EVERY_POSITION = -1  # a mask with all its bits set


@dataclass(slots=True)
class Segment:
    """One row of the segments table, with its masks as integers. Times are seconds since the Unix epoch."""

    id: int
    tenant: str
    subject: bytes  # a keyed hash
    history: bytes  # the keyed hash of the subject and the history's name together
    name: bytes  # the keyed hash of the history's name alone
    retention: str  # the name of its class
    terms: str  # the fingerprint of the class and policy that set the deadlines
    also_about: bytes = b""  # keyed hashes of other subjects, joined
    shared: bool = False  # whether there are any, for the index
    label: bytes = b""  # the names, sealed under the source key
    memory_label: bytes = b""  # and under the memory key, for as long as orphans outlive it

    # Its events
    events: int = 0  # how many it has ever had
    size: int = 0  # bytes of text
    tags: bytes = b""  # keyed hashes of the event ids, by position
    corrections: bytes = b""  # one CORRECTION for each event that overrides another

    # Its times and deadlines
    first_time: int = 0
    last_time: int = 0
    first_recorded: int = 0
    last_recorded: int = 0
    latest_claim: float = 0.0  # the latest time that an event gave, even one in the future
    source_deadline: int = 0
    memory_deadline: int = 0
    minimum: int = 0  # the time before which no erasure may destroy it

    # What has become of it
    closed: bool = False  # whether it takes no more events
    source_kept: bool = True  # false once its source has been deleted, or if it never had any
    memory_kept: bool = True
    never_retained: bool = False  # It only counts events that were not stored.
    doomed: bool = False  # All of it awaits a deferred erasure.
    erased: int = 0  # a mask
    restricted: int = 0  # a mask of the events that await a deferred erasure
    lost: int = 0  # how many of the last events a restored backup lacked
    replaced: int = 0  # a mask of the events, lost or never retained, that have since been recorded in a later segment
    revision: int = 0  # of its keys; erasing single events raises it
    deletion: str = ""  # the id of the last erasure or sweep that touched it

    folded: bytes = b""  # the keyed hash that all spellings of its subject share; emptied with its last key
    others_folded: bytes = b""  # the same of the other subjects, joined
    withdrawn: int = 0  # a mask of the events that their user deleted in the agent, and that await a requested erasure
    abandoned: int = 0  # a mask of the events that were edited away, retried or rewound, as of the newest import
    erased_at: float = 0.0  # when an erasure last reached it, even one that was deferred

    # Its pool key, which pools.py explains
    draws_until: int = 0  # the time of the newest event that rows under this key may draw on, or 0 if there are none
    pool_revision: int = 0  # of that key
    pool_floor: int = 0  # the oldest revision of it that may still exist

    changed: int = 0  # the version of the transaction that last saved it, or 0 if it is new

    # The whole segment

    @property
    def kept(self) -> bool:
        """Whether its source or its memory has yet to be deleted."""
        return self.source_kept or self.memory_kept

    @property
    def awaits_erasure(self) -> bool:
        """Whether an erasure of any of it has been deferred."""
        return self.doomed or bool(self.restricted)

    def remembers(self, now: float) -> bool:
        """Return whether memory that was derived from it may still be read."""
        return self.memory_kept and not self.doomed and now < self.memory_deadline

    # Sets of its events, as masks

    @property
    def all_events(self) -> int:
        """Every event that it has ever had."""
        return (1 << self.events) - 1

    @property
    def stored(self) -> int:
        """The events that have a row and a key, whether or not they may be read."""
        if not self.source_kept:
            return 0
        not_lost = (1 << (self.events - self.lost)) - 1
        return not_lost & ~self.erased

    @property
    def erased_or_restricted(self) -> int:
        """The events that an erasure has reached, whether it was carried out or deferred."""
        return self.erased | self.restricted

    @property
    def item_corrections(self) -> int:
        """The events that override or add one item. A segment that has any has no other events."""
        if not self.corrections:  # as in most segments
            return 0
        listed = CORRECTION.iter_unpack(self.corrections)
        return mask_of(position for position, _, target_position in listed if target_position & ITEM_ONLY)

    def retained(self, now: float) -> int:
        """Return the events that may be used: stored, in date, and awaiting no erasure."""
        if now < self.source_deadline:
            return self.stored & ~self.restricted
        return 0

    def deleted(self, now: float) -> int:
        """Return the events that were erased, or stored and then taken away.

        Those that were lost to a restore or never retained are not among them, since they may be imported again.
        """
        if self.never_retained:
            return self.erased
        if self.source_kept and now < self.source_deadline:
            return self.erased | self.restricted
        return self.all_events

    def positions_of(self, tag: bytes) -> int:
        """Return the events whose id has this keyed hash."""
        return mask_of(position for position, event_tag in enumerate(self.tag_list()) if event_tag == tag)

    # Questions about its events

    def is_retained(self, position: int, now: float) -> bool:
        """Return whether the event at this position may be used."""
        return bool(self.retained(now) >> position & 1)

    def is_erased_or_restricted(self, position: int) -> bool:
        """Return whether an erasure has reached the event at this position, even one that is deferred."""
        return bool((self.erased | self.restricted) >> position & 1)

    def is_replaced(self, position: int) -> bool:
        """Return whether the event at this position has been recorded again in a later segment."""
        return bool(self.replaced >> position & 1)

    def retains(self, mask: int, now: float) -> bool:
        """Return whether all of these events may be used."""
        return not mask & ~self.retained(now)

    def still_retains(self, as_read: "Segment", mask: int, now: float) -> bool:
        """Return whether events that were read earlier are still retained, and in the class that let a model see them.

        `as_read` is this segment as it was then.
        """
        return self.retains(mask, now) and self.retention == as_read.retention

    def gone(self, now: float, among: int = _EVERY_POSITION) -> dict[str, int]:
        """Count the events that are neither retained nor replaced, each under the first reason that befell it."""
        uncounted = self.all_events & among & ~self.retained(now) & ~self.replaced
        not_lost = (1 << (self.events - self.lost)) - 1
        lost = self.all_events & ~not_lost
        if self.never_retained:
            reasons = {"restricted": self.restricted, "lost": lost, "never_retained": uncounted}
        else:
            reasons = {"erased": self.erased, "restricted": self.restricted, "lost": lost, "expired": uncounted}

        counts = {}
        for reason, mask in reasons.items():
            befallen = uncounted & mask
            if befallen:
                counts[reason] = befallen.bit_count()
                uncounted &= ~mask
        return counts

    # Keys and names

    @property
    def source_key(self) -> KeyId:
        """The id of the key that seals its events."""
        return KeyId(self.id, "source", self.revision)

    @property
    def memory_key(self) -> KeyId:
        """The id of the key that seals what is derived from it."""
        return KeyId(self.id, "memory", self.revision)

    def pool_key(self, revision: int) -> KeyId:
        """Return the id of a key that also seals those of its items which may draw on the subject's other segments."""
        return KeyId(self.id, "pool", revision)

    @property
    def identity(self) -> bytes:
        """The associated data of its labels, which ties them to its tenant, subject and history."""
        return context("label", self.id, self.tenant, self.subject, self.history, self.name)

    @property
    def history_id(self) -> str:
        """The id by which a user can choose its history without naming anyone."""
        return "hi_" + self.history.hex()[:_HISTORY_ID_DIGITS]

    def subjects(self) -> list[bytes]:
        """Return the keyed hashes of everyone whom it is about, with its own subject first."""
        return [self.subject, *split_blob(self.also_about, _HASH_BYTES)]

    def other_subjects(self) -> list[bytes]:
        """Return the keyed hashes of those whom it is also about."""
        return split_blob(self.also_about, _HASH_BYTES)

    def folded_others(self) -> list[bytes]:
        """Return, for those whom it is also about, the hashes that all spellings of their names share."""
        return split_blob(self.others_folded, _HASH_BYTES)

    def tag_list(self) -> list[bytes]:
        """Return the keyed hash of each event's id, in the order of their positions."""
        return split_blob(self.tags, TAG_BYTES)


def mask_of(members: Iterable[int]) -> int:
    """Return the mask that holds these positions."""
    return sum(1 << position for position in set(members))


def positions(mask: int) -> Iterator[int]:
    """Yield the positions that a mask holds, in ascending order."""
    return (position for position in range(mask.bit_length()) if mask >> position & 1)


def join_hashes(*hash_sets: Iterable[bytes]) -> bytes:
    """Return the union of several sets of keyed hashes, in the form in which a segment stores it."""
    union = set[bytes]().union(*hash_sets)
    return b"".join(sorted(union))
