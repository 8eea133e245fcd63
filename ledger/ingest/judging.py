"""Decide whether a record is new to its history, a duplicate, or something that was deleted and must stay gone.

The rules, of which the first that applies decides:
1. A record whose id is in use is a duplicate if its content is the same, and is in conflict otherwise. In a whole chat
   it is a rewording instead, which is judged under the id ID@2, or ID@3, and so on.
2. A record whose id was deleted stays gone, unless it was captured later and the id is free again.
3. A file's record without an id is a duplicate if a stored event that is yet unmatched has its content.
4. A record that was captured before an erasure of its history or of its people stays gone.
5. A record without an id stays gone if it is no later than something that its history has lost to a deletion.

A chat's time may move from one export to the next. So it counts only in rule 4, to let a returning person's chat in.
"""

from dataclasses import replace
from operator import attrgetter
from typing import Final, Literal

from sourcekeep.ledger.histories.event_records import CHECKPOINTS, Record
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.tombstones import NEVER
from sourcekeep.ledger.ingest import masking
from sourcekeep.ledger.ingest.content_matching import Unmatched
from sourcekeep.ledger.ingest.history import History, NewEvents
from sourcekeep.results import Skipped

NEW: Final = "new"
DUPLICATE: Final = "duplicate"
Judgement = Literal["new", "duplicate"] | Skipped

DELETED = "it was deleted or has expired, and what is gone stays gone"
LIKE_DELETED = "it cannot be told from a turn that was deleted or has expired, and what is gone stays gone"
_ERASED = "it was erased, and what is gone stays gone"
_MAYBE_DELETED = "it cannot be told from what was deleted or has expired; give new events an id, or a later time"

_ID = attrgetter("id")
_CORRECTS = attrgetter("corrects")
_RESTATES = attrgetter("restates")


def judge(history: History, record: Record, tag: bytes | None, unmatched: Unmatched | None = None) -> Judgement:
    """Apply the rules to a record. `tag` is that of its id; `unmatched` is for a file's record that has none."""
    captured = record.time
    if captured is None:
        captured = history.time_of_undated

    if tag is not None:
        if tag in history.added:  # 1
            return _judge_repeat(record, history.added[tag].content == record.content)
        if tag in history.previewed:
            return _judge_repeat(record, history.previewed[tag] == hash(record.content))
        place = history.place(tag)
        if place:
            segment, position = place
            is_retained = segment.retained(history.now) >> position & 1
            if is_retained and not history.keys_given_up(segment):
                return _compare_with_stored(history, record, segment, position)
            if _stays_deleted(history, record, captured, segment, position):  # 2
                return Skipped(record.where, DELETED, by_policy=True)
    elif unmatched is not None and unmatched.contents and unmatched.match(record):  # 3
        return DUPLICATE

    if captured <= history.erased_at and not _chat_began_after_erasure(history, record):  # 4
        return Skipped(record.where, _ERASED, by_policy=True)
    if tag is None and captured <= history.deleted_through:  # 5
        return Skipped(record.where, _MAYBE_DELETED, by_policy=True)
    return NEW


def id_of_wording(history: History, record: Record) -> str:
    """Return the id for a record of a whole chat, if its own is held with other content or was deleted.

    That is the id of the wording that it repeats. Failing that, it is one that was deleted, or else the next free one.
    """
    deleted_id = None
    wording_id = record.id or ""
    number = 1
    while history.has(history.tag(wording_id)):
        judgement = judge(history, record, history.tag(wording_id))
        if not isinstance(judgement, Skipped):
            return wording_id
        if judgement.by_policy:
            deleted_id = wording_id
        elif judgement.reason != _conflict(record):
            return wording_id  # It does not open, and so cannot be compared.
        number += 1
        wording_id = f"{record.id}@{number}"
    return deleted_id or wording_id


def plainly_new(
    history: History, records: list[Record], tags: list[bytes | None], unmatched: Unmatched | None
) -> NewEvents | None:
    """Return the records with their ids, if it is plain that judge() would find each new, and none is a correction."""
    if history.erased_at != NEVER or set(map(_CORRECTS, records)) != {None} or any(map(_RESTATES, records)):
        return None
    ids = list(filter(None, map(_ID, records)))
    own_tags = list(filter(None, tags))
    if not own_tags:
        may_be_duplicates = unmatched is not None and unmatched.contents
        if may_be_duplicates or history.deleted_through != NEVER:
            return None
        ids = history.next_ids(len(records))
        own_tags = list(map(history.tag, ids))
        history.seek(own_tags)

    all_have_distinct_ids = len(set(own_tags)) == len(ids) == len(records)
    if all_have_distinct_ids and history.has_none_of(own_tags):
        return NewEvents(records, ids, own_tags)
    return None


def _compare_with_stored(history: History, record: Record, segment: Segment, position: int) -> Judgement:
    stored = history.stored_event(segment, position)
    if stored is None:
        return Skipped(record.where, f"the stored event '{record.id}' does not open; run: sourcekeep verify")
    content = stored.content
    if CHECKPOINTS in (stored.format, record.format):  # The other may have been captured, and so dated a moment apart.
        record = replace(record, time=stored.claimed_time)
    is_same = content == record.content or (masking.was_masked(content) and content == masking.masked_content(record))
    return _judge_repeat(record, is_same)


def _judge_repeat(record: Record, same_content: bool) -> Judgement:
    if same_content or record.recurs:
        return DUPLICATE
    return Skipped(record.where, _conflict(record))


def _conflict(record: Record) -> str:
    return f"the id '{record.id}' is already recorded in this history with other content"


def _stays_deleted(history: History, record: Record, captured: float, segment: Segment, position: int) -> bool:
    """Return whether the event at this place was deleted, and the record that has its id may be the same one."""
    event = 1 << position
    if not segment.deleted(history.now) & event:
        return False
    was_erased = (segment.erased | segment.restricted) & event
    history_goes_on = segment.last_recorded > history.erased_at
    if was_erased and history_goes_on:  # An erased event's id stays taken for that long.
        return True
    return record.recurs or captured <= segment.latest_claim


def _chat_began_after_erasure(history: History, record: Record) -> bool:
    """Return whether an undated record's chat is dated after the erasure, and the ledger did not know it before."""
    if record.occasion:  # It has the date of a call that repeats it, and may be far older.
        return False
    if record.time is not None or record.chat_time is None or record.chat_time <= history.erased_at:
        return False
    for segment in history.segments:
        if segment.first_recorded <= history.erased_at and not segment.retained(history.now):
            return False
    return True
