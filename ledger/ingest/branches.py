"""Keep track of which events are off a conversation's current thread: edited away, retried or rewound.

Files come in any order, and only a newer one may change the thread. For each history of a batch:

1. A whole chat that lacks a stored event, and ends before it, is older. What only it has was edited away since.
2. Any other file that adds to the history is newer, and its marks hold. What a newer whole chat lacks was edited away.
3. A file that adds nothing may still take events off the thread, as a log that ends with a rollback does. But if it
   would also bring one back, it is taken to be older.
"""

from collections.abc import Collection, Iterator
from operator import attrgetter

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.event_records import GENERAL_FORMATS, Record, is_abandoned, is_sub_agents
from sourcekeep.ledger.histories.segment_state import positions
from sourcekeep.ledger.ingest.history import History, Name, Place
from sourcekeep.ledger.ingest.loaded_histories import LoadedHistories, by_history, name_of

_BRANCH = attrgetter("branch")
_EDITED = attrgetter("edited")
_WHOLE_CHAT = attrgetter("whole_chat")

_Marks = dict[bytes, bool]  # by tag, whether the event is abandoned


def follow(
    tx: Transaction,
    histories: LoadedHistories,
    accepted: list[Record],
    stand_ins: list[Record],
    refilled: Collection[History],
) -> bool:
    """Mark each event as abandoned or not, as a file's records say, and return whether any mark has changed.

    `stand_ins` are records that another file has brought. Only those of a whole chat can put an event back on the
    thread. The `refilled` histories have got back events that were lost.
    """
    records = accepted + [record for record in stand_ins if record.whole_chat or is_abandoned(record.branch)]
    changed = {}
    for name, own_records in _by_branching_history(histories, records).items():
        history = histories.by_name[name]
        marks = _new_marks(history, own_records, is_refilled=history in refilled)
        for tag, abandoned in marks.items():
            place = history.place(tag)
            if place and _is_marked(place) != abandoned:
                segment, position = place
                segment.abandoned ^= 1 << position
                changed[segment.id] = segment
    segments.save(tx, changed.values())
    return bool(changed)


def _by_branching_history(histories: LoadedHistories, records: list[Record]) -> dict[Name, list[Record]]:
    """Return the records of each history that has branches, or that may get one."""
    names = set(map(name_of, filter(_BRANCH, records)))
    names.update(map(name_of, filter(_EDITED, records)))
    whole_chats = set(map(name_of, filter(_WHOLE_CHAT, records)))
    for name, history in histories.by_name.items():
        has_grown = name in whole_chats and 0 < len(history.added) < sum(part.events for part in history.segments)
        if has_grown or any(segment.abandoned for segment in history.segments):
            names.add(name)
    if not names:
        return {}

    return by_history(record for record in records if record.id and name_of(record) in names)


def _new_marks(history: History, records: list[Record], *, is_refilled: bool) -> _Marks:
    """Return the marks that the rules give to a history's events."""
    marks = {history.tag(record.id or ""): is_abandoned(record.branch) for record in records}
    if not history.added:  # 3
        places = (history.place(tag) for tag, abandoned in marks.items() if not abandoned)
        brings_back = any(_is_marked(place) for place in places if place)
        return {} if brings_back else marks
    if not records[0].whole_chat:  # 2
        return marks | dict.fromkeys(map(history.tag, _earlier_wordings(records)), True)

    lacking = _lacking(history, marks, records[0].format)
    ends = max((record.time for record in records if record.time is not None), default=None)
    is_older = ends is not None and any(time is not None and time > ends for time in lacking.values())
    if is_older:  # 1
        return {tag: marks.get(tag, False) or not is_refilled for tag in history.added}
    return marks | dict.fromkeys(lacking, True)  # 2


def _earlier_wordings(records: list[Record]) -> Iterator[str]:
    """Yield the ids that edited records had before. For ID@3, those are ID and ID@2."""
    for record in filter(_EDITED, records):
        first_id, _, number = str(record.id).rpartition("@")
        if first_id and number.isdecimal():
            yield first_id
            yield from (f"{first_id}@{earlier}" for earlier in range(2, int(number)))


def _lacking(history: History, tags: Collection[bytes], format: str) -> dict[bytes, float | None]:
    """Return the times, by tag, of the events that an earlier export of a chat had, and this one has not."""
    times = {}
    for segment in history.segments:
        segment_tags = segment.tag_list()
        for position in positions(segment.retained(history.now)):
            tag = segment_tags[position]
            if tag in tags:
                continue
            event = history.stored_event(segment, position)
            if event is None or is_sub_agents(event.branch):  # A sub-agent may have a file of its own.
                continue
            if event.format == format or event.format in GENERAL_FORMATS:
                times[tag] = event.claimed_time
    return times


def _is_marked(place: Place) -> bool:
    segment, position = place
    return bool(segment.abandoned >> position & 1)
