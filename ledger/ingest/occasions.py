"""Tell words that were said again from words that were only sent again, where an id is a digest of the words.

The first event with some words has the plain digest for its id. A later one also has its trace in the digest. An
importer knows which is the first only within one file or request, so the ledger has the last word. To that end, an
event's original notes the trace that brought it.
"""

import orjson

from sourcekeep.ledger.histories.event_records import Occasion, Record
from sourcekeep.ledger.ingest.history import History
from sourcekeep.ledger.ingest.loaded_histories import LoadedHistories, name_of

_TRACE = "trace_id"
_CARRIED = "carried"  # The call had it as part of its history, so it was said in some earlier trace.


def choose_ids(records: list[Record], histories: LoadedHistories) -> None:
    """Give each record that has an occasion its id in the light of what is stored, and note its trace."""
    for record in records:
        occasion = record.occasion
        if occasion is None:
            continue
        if occasion.is_newest:
            record.id = _id_for(record, occasion, histories.by_name[name_of(record)])
        note = {_TRACE: occasion.trace, _CARRIED: not occasion.is_newest}
        record.original = orjson.dumps(orjson.loads(record.original) | note)


def _id_for(record: Record, occasion: Occasion, history: History) -> str | None:
    """Return the id for one of a call's newest messages. Where the ledger cannot tell, the importer's id stands."""
    if history.has(history.tag(occasion.own_id)):
        return occasion.own_id
    place = history.place(history.tag(occasion.first_id))
    if place is None:
        return record.id
    segment, position = place
    call_began = record.chat_time or 0

    if segment.deleted(history.now) >> position & 1:
        latest = max(segment.erased_at, segment.latest_claim)
        # What was said by then may be the deleted event itself, whatever id the importer has given it.
        return occasion.own_id if call_began > latest else occasion.first_id

    is_retained = segment.retained(history.now) >> position & 1
    first = history.stored_event(segment, position) if is_retained else None
    if first is None:
        return record.id
    note = orjson.loads(first.original)
    if _TRACE not in note:  # An earlier release recorded it.
        return record.id
    if note[_TRACE] == occasion.trace:
        return occasion.first_id
    if note.get(_CARRIED) and call_began <= first.time:  # This call has come late, after one that repeats it.
        return record.id
    return occasion.own_id
