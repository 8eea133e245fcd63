"""Turn a store's entries into the rows that a sink is sent."""

import uuid
from collections.abc import Mapping
from datetime import date

from sourcekeep.adapters import mem0_expiration
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.deletion import sink_marks
from sourcekeep.ledger.histories.segment_state import Segment, mask_of
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.builders.items import CORRECTED, Category
from sourcekeep.repair.builders.topics import category_of
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

_NOTE_KEY_BYTES = 6
_CATEGORY_BY_PREDICATE: dict[str, Category] = {
    "decided": "decision",
    "deadline": "deadline",
    "owner": "owner",
    "task": "task",
}


def is_published(entry: Entry) -> bool:
    """Return whether an entry goes to sinks. A fact that a newer one has superseded does not."""
    return not entry.fact or entry.status != "superseded"


def to_row(
    store: Store, entry: Entry, segments: Mapping[int, Segment], space: Space | None, last_day: date | None
) -> Row:
    """Return the row for an entry, with no vector yet. `segments` must have the entry's homes, by id.

    The row's id follows from its content, so that publishing again sends only what is new. `last_day` is the date
    after which mem0 is to hide it, if there is one.
    """
    sources = list(dict.fromkeys(entry.sources))
    source_ids = tuple(source.id for source in sources)
    source_histories = tuple(source.history for source in sources)
    marks = tuple(_mark(store, entry, segments[home]) for home in sorted(entry.homes))

    space_fingerprint = space.fingerprint if space else ""
    content = (space_fingerprint, entry.text, str(entry.item.stretch), *marks, *source_ids)
    given = entry.item.given
    given_id = given.id if given else None
    metadata = dict(given.metadata) if given else {}
    if last_day:
        metadata[mem0_expiration.FIELD] = last_day.isoformat()
    if given or metadata:
        content += (given_id or "", canonical(metadata).decode())
    digest = store.runtime.ledger.keys.hash("published", *content)

    only_history = None
    if len(set(source_histories)) == 1:
        only_history = source_histories[0]
    item = OutsideItem(
        id=_as_uuid(given_id) or str(uuid.UUID(bytes=digest, version=4)),
        text=entry.text,
        subject=entry.label.subject,
        history=only_history,
        source_ids=source_ids,
        time=_time(entry),
        marks=marks,
        source_histories=source_histories,
        metadata=metadata,
    )
    return Row(item, entry.fact, key=note_key(store, entry), category=_category(entry))


def note_key(store: Store, entry: Entry) -> str:
    """Return a short keyed hash of the subject and text, which stays the same from one publication to the next."""
    digest = store.runtime.ledger.keys.hash("note", entry.label.subject, entry.text)
    return digest[:_NOTE_KEY_BYTES].hex()


def _time(entry: Entry) -> float:
    """Return when an item was last said or, for a person's own note, the date that they gave it."""
    if entry.item.origin == CORRECTED and entry.valid_from is not None:
        return entry.valid_from
    return entry.latest.time


def _category(entry: Entry) -> Category | None:
    """Return an entry's category. Unless its builder or a person has decided that, its words do."""
    if entry.fact:
        _, predicate, _ = entry.fact
        return _CATEGORY_BY_PREDICATE.get(predicate)
    if entry.item.category or entry.item.origin in ("model", CORRECTED):
        return entry.item.category
    return category_of(entry.text)


def _mark(store: Store, entry: Entry, home: Segment) -> str:
    """Return the mark by which a purge can tell which events of this segment the entry came from."""
    cited = 0
    if home.events:
        keys = store.runtime.ledger.keys
        cited_tags = {keys.tag(home.history, source.id) for source in entry.sources}
        cited = mask_of(position for position, tag in enumerate(home.tag_list()) if tag in cited_tags)
    pooled = entry.item.given is not None
    return sink_marks.make_mark(home, cited, needs_source=bool(entry.item.stretch), pooled=pooled)


def _as_uuid(given_id: str | None) -> str | None:
    """Return a pipeline's own id if it is a UUID. Any other may be refused by a sink, or be another subject's too."""
    try:
        return str(uuid.UUID(given_id or ""))
    except ValueError:
        return None
