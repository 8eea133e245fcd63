"""Keep track of which events are off a conversation's current thread: edited away, retried or rewound."""

from operator import attrgetter

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.event_records import Record, is_abandoned
from sourcekeep.ledger.ingest.history import History, Name
from sourcekeep.ledger.ingest.loaded_histories import LoadedHistories, name_of

_BRANCH = attrgetter("branch")


def follow(tx: Transaction, histories: LoadedHistories, accepted: list[Record]) -> bool:
    """Mark each event as abandoned or not, as a file's records say, and return whether any mark has changed."""
    outdated = _outdated_histories(tx, histories, accepted)
    if not outdated:
        return False

    changed = {}
    for record in accepted:
        history = outdated.get(name_of(record))
        if history is None or not record.id:
            continue
        place = history.place(history.tag(record.id))
        if place is None:
            continue
        segment, position = place
        event = 1 << position
        was_abandoned = bool(segment.abandoned & event)
        if was_abandoned != is_abandoned(record.branch):
            segment.abandoned ^= event
            changed[segment.id] = segment
    segments.save(tx, changed.values())
    return bool(changed)


def _outdated_histories(tx: Transaction, histories: LoadedHistories, accepted: list[Record]) -> dict[Name, History]:
    """Return the histories that have branches, and that the file is newer than. Only one that adds to them is."""
    branching_in_file = set(map(name_of, filter(_BRANCH, accepted)))
    outdated = {}
    for name, history in histories.by_name.items():
        has_branches = name in branching_in_file or any(segment.abandoned for segment in history.segments)
        if has_branches and any(segment.changed == tx.version for segment in history.segments):
            outdated[name] = history
    return outdated
