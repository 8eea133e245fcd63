"""Go through the records of a file's batch or of a request, and add the new ones to the transaction's batch.

A record is normally judged and added by itself. Where all of a history's records are plainly new, as in a first
import, they are added at once. That gives the same result in much less time.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest import judging
from sourcekeep.ledger.ingest.batch import Batch
from sourcekeep.ledger.ingest.content_matching import ContentMatcher, Unmatched
from sourcekeep.ledger.ingest.copies import Copies
from sourcekeep.ledger.ingest.generated_names import EventName
from sourcekeep.ledger.ingest.history import History, look_up_ids
from sourcekeep.ledger.ingest.judging import NEW, Judgement
from sourcekeep.ledger.ingest.tally import Tally
from sourcekeep.results import Skipped

DEFAULT_CLASS = "standard"
_FEWEST_AT_ONCE = 6  # events of one history; fewer are quicker one by one


@dataclass(frozen=True, kw_only=True)
class Submission:
    """Records that policy has allowed together: a batch of a file, or a request."""

    records: list[Record]
    tally: Tally  # counts what becomes of them
    retention: str | None  # the class that the caller asked for
    received: float = math.inf  # the ledger's version when a request came
    matcher: ContentMatcher | None = None  # Without one, a record that has no id is never a duplicate.
    deleted_earlier: Collection[EventName] = frozenset()  # from shorter versions of unnamed chats
    copies: Copies | None = None  # Without it, no record is looked for in another history.


class Admitted(NamedTuple):
    """The records of a submission that were not skipped."""

    accepted: list[Record]  # the new ones and the duplicates
    recorded: int  # how many of them are new
    to_mask: list[Record]  # those new ones whose class masks credentials


@dataclass(slots=True)
class _Part:
    """The part of a submission that goes to one history."""

    history: History
    indexes: list[int]  # of its records in the submission
    retention: str
    unmatched: Unmatched | None = None
    new: list[Record] = field(default_factory=list)  # those that have been added

    @property
    def is_interleaved(self) -> bool:
        return self.indexes[-1] - self.indexes[0] >= len(self.indexes)


def admit(batch: Batch, submission: Submission, histories: list[History]) -> Admitted:
    """Add the submission's new records to the batch, and tally the others. `histories` has each record's history."""
    records = submission.records
    parts = _split_by_history(submission, histories)
    tags = look_up_ids(records, histories)
    to_try_at_once = {history for history, part in parts.items() if _may_add_at_once(submission, part)}
    added_at_once: set[History] = set()
    accepted: list[Record] = []
    duplicates = 0

    for record, history, tag in zip(records, histories, tags, strict=True):
        if history in added_at_once:
            continue
        part = parts[history]
        if history in to_try_at_once:
            to_try_at_once.remove(history)
            added = _add_at_once(batch, part, records, tags)
            if added:
                added_at_once.add(history)
                accepted += added
                part.new = added
                continue

        judgement = _add_one(batch, submission, part, record, tag)
        if isinstance(judgement, Skipped):
            submission.tally.count_skip(judgement, (record.subject, record.history))
            continue
        accepted.append(record)
        if judgement == NEW:
            part.new.append(record)
            if submission.tally.report.dry_run:
                submission.tally.note_new(record, masked=batch.masks(part.retention))
        else:
            duplicates += 1

    if any(parts[history].is_interleaved for history in added_at_once):
        batch.restore_order(records)
    submission.tally.count_histories(parts)
    submission.tally.report.duplicates += duplicates
    to_mask = []
    for part in parts.values():
        if part.new and batch.masks(part.retention):
            to_mask += part.new
    return Admitted(accepted, recorded=len(accepted) - duplicates, to_mask=to_mask)


def _split_by_history(submission: Submission, histories: list[History]) -> dict[History, _Part]:
    indexes = defaultdict(list)
    for index, history in enumerate(histories):
        indexes[history].append(index)

    parts = {}
    for history, own_indexes in indexes.items():
        retention = _retention_of(history, submission.retention)
        parts[history] = _Part(history, own_indexes, retention)

    if submission.matcher is not None:
        pairs = zip(submission.records, histories, strict=True)
        lacking_ids = {history for record, history in pairs if record.id is None}
        for history in lacking_ids:
            parts[history].unmatched = submission.matcher.unmatched_in(history)
    return parts


def _retention_of(history: History, requested: str | None) -> str:
    """Return the class for a history's new events. It keeps its class while anything of it is kept."""
    for segment in reversed(history.segments):
        if segment.kept and not segment.doomed:
            return segment.retention
    if requested:
        return requested
    if history.segments:
        return history.segments[-1].retention
    return DEFAULT_CLASS


def _may_add_at_once(submission: Submission, part: _Part) -> bool:
    if len(part.indexes) < _FEWEST_AT_ONCE or submission.deleted_earlier:
        return False
    return submission.retention in (None, part.retention)


def _add_at_once(batch: Batch, part: _Part, records: list[Record], tags: list[bytes | None]) -> list[Record]:
    """Add all of a part's records and return them or, if any needs a closer look, add and return none."""
    own_records = [records[index] for index in part.indexes]
    own_tags = [tags[index] for index in part.indexes]
    new_events = judging.plainly_new(part.history, own_records, own_tags, part.unmatched)
    if new_events and batch.add_all(part.history, new_events, part.retention):
        return own_records
    return []


def _add_one(batch: Batch, submission: Submission, part: _Part, record: Record, tag: bytes | None) -> Judgement:
    """Judge a record, and add it if it is new. `tag` is that of its id, if it has one."""
    history = part.history
    unmatched = part.unmatched if tag is None else None
    judgement = judging.judge(history, record, tag, unmatched)
    if isinstance(judgement, Skipped) and (record.whole_chat or record.edited or record.first_wording) and record.id:
        record.id = judging.id_of_wording(history, record)
        if record.first_wording:
            record.branch = record.branch or record.id
        tag = history.tag(record.id)
        judgement = judging.judge(history, record, tag)
    if judgement != NEW:
        return judgement
    if record.generated and (record.subject, record.history, record.id) in submission.deleted_earlier:
        return Skipped(record.where, judging.DELETED, by_policy=True)
    if submission.retention and submission.retention != part.retention:
        advice = f"run 'sourcekeep histories set --retention {submission.retention}' on it first"
        return Skipped(record.where, f"its history has the retention class '{part.retention}'; {advice}")
    if record.corrects is not None and not history.has(history.tag(record.corrects)):
        return Skipped(record.where, f"it corrects '{record.corrects}', which is not an earlier event of its history")

    refusal = batch.refusal(record, part.retention)
    if record.id and tag:
        event_id = record.id
    elif refusal and unmatched is not None:
        # What is not stored cannot be compared, so a file's refused records are counted once by their place in it.
        unmatched.refused += 1
        event_id = ""
        tag = history.tag(f" {unmatched.refused}")
    else:
        event_id, tag = history.unused_id()
    batch.add(history, record, event_id, tag, part.retention, refused=refusal is not None)
    if refusal:
        return Skipped(record.where, refusal, by_policy=True)
    return NEW
