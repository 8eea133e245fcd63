"""Tell the ledger how a file's turns may repeat those of other files. Mark records once they have their final ids.

An importer sees one file, and only the ledger knows what the others have brought. It acts on these marks in
ledger/ingest/copies.py and ledger/ingest/branches.py. A turn that the file itself shows to be rewound needs none of
them: give its record a `branch`.
"""

from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.results import Skipped

_MAX_WHOLE_LOG_BYTES = 64 << 20


def with_shared_ids(records: Iterable[Record | Skipped]) -> Iterator[Record | Skipped]:
    """Mark records whose ids and times a fork or a resumed log keeps. Each is recorded once, in any order of import.

    The ids must be unique among all of a person's chats, as UUIDs are. Mark the parent's records too. The other copy
    is found by its time, so for records that have none, use copied_from().
    """
    for record in records:
        if isinstance(record, Record):
            record.origin = shared_origin(record)
        yield record


def shared_origin(record: Record) -> Origin:
    """Return the origin of a record whose copies all have its id and its time."""
    time = record.best_time
    if time is None:
        return Origin(shared_id=record.id)
    return Origin(time, time, shared_id=record.id)


def copied_from(records: Iterable[Record | Skipped], *parents: str) -> Iterator[Record | Skipped]:
    """Mark records that a fork has taken over from the named histories, where they are known only by their text."""
    origin = Origin(histories=parents)
    for record in records:
        if isinstance(record, Record):
            record.origin = origin
        yield record


def as_whole_chat(records: Iterable[Record | Skipped]) -> list[Record | Skipped]:
    """Mark all the records of one chat, as an export gives it. What a later export lacks or rewords leaves the thread.

    This is not for a format that trims old messages, or that spreads a chat over several files.
    """
    listed = list(records)
    readable = [record for record in listed if isinstance(record, Record)]
    if len(readable) == len(listed):  # A message that could not be read would seem to have been edited away.
        for record in readable:
            record.whole_chat = True
    return listed


def as_whole_log(records: Iterator[Record | Skipped]) -> Iterator[Record | Skipped]:
    """Do as as_whole_chat() does for a log that a rewind cuts short, unless the log is too long to hold at once."""
    held = []
    size = 0
    for record in records:
        held.append(record)
        if isinstance(record, Record):
            size += 2 * len(record.original)
        # A log without a name may be any part of its chat, and a skip already leaves it unmarked.
        if isinstance(record, Skipped) or record.generated or size > _MAX_WHOLE_LOG_BYTES:
            yield from held
            yield from records
            return
    is_sub_agents_file = all(isinstance(record, Record) and record.branch for record in held)
    yield from held if is_sub_agents_file else as_whole_chat(held)
