"""Record and read item corrections: the events that say what a person changed in, or added to, a published file.

An ordinary correction overrides a whole event, and with it every item that came from that event. An item correction
overrides one item, and leaves its events in view. Its text, if it has any, is a note in the person's own words.

It is an event in the history that the item came from, so no rebuild can drop it. Like any restatement, it is erased
with the events that it concerns. It has none of their text: it knows the item by keyed hashes.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache

import orjson
from pydantic import TypeAdapter

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.events import Event, Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.items import Category


@dataclass(frozen=True)
class Traces:
    """Keyed hashes by which to know an item again, even in another writer's words.

    Its *neighbours* are the other items that came from its events.
    """

    wording: str
    words: frozenset[str]
    telling_words: frozenset[str]  # those that no neighbour has, and that the person did not keep
    neighbours: frozenset[str]  # their wordings
    neighbours_words: frozenset[str]  # those that the item lacks


@dataclass(frozen=True)
class Change:
    """What an item correction says, apart from its text."""

    sources: tuple[str, ...] = ()  # the ids of the item's events, which are all in one segment
    replaces: Traces | None = None  # None if the person added the note
    category: Category | None = None
    day: date | None = None  # that the person left on the line


@dataclass(frozen=True, eq=False)
class ItemCorrection:
    """An item correction that can be read."""

    event: Event
    segment: Segment
    label: Label
    change: Change


def to_record(label: Label, event_id: str, time: float, text: str, change: Change) -> Record:
    """Return the event that records a change. With no text, it deletes the item."""
    original = {
        "subject": label.subject,
        "history": label.history,
        "id": event_id,
        "time": time,
        "text": text,
        "restates": True,
        "item": _change_adapter().dump_python(change, mode="json"),
    }
    return Record(
        where="a published file",
        subject=label.subject,
        history=label.history,
        id=event_id,
        role="user",
        text=text,
        original=orjson.dumps(original),
        format="native",
        text_key="text",
        time=time,
        restates=True,
        corrects_item_of=change.sources,
    )


def read(tx: Transaction, in_scope: Iterable[Segment]) -> dict[str, list[ItemCorrection]]:
    """Return the item corrections in these segments, by subject and oldest first. The caller has asked the policy."""
    wanted = [(segment, segment.item_corrections & segment.retained(tx.now)) for segment in in_scope]
    corrections = []
    for opened in events.open_segments(tx, [(segment, mask) for segment, mask in wanted if mask]):
        for event in opened.events:
            assert opened.label is not None  # Without it, no event is given.
            change = _change_adapter().validate_python(orjson.loads(event.original)["item"])
            corrections.append(ItemCorrection(event, opened.segment, opened.label, change))

    by_subject = defaultdict(list)
    for correction in sorted(corrections, key=lambda correction: correction.event.seq):
        by_subject[correction.label.subject].append(correction)
    return by_subject


def still_worded(corrections: list[ItemCorrection]) -> list[ItemCorrection]:
    """Return those of a subject's corrections that have a text, unless a later one changed the same item again.

    That happens when a person saves twice from an editor that did not load the file in between.
    """
    worded = []
    changed_later: set[tuple[str, str, str]] = set()  # a wording, with the history and id of one of its events
    for correction in reversed(corrections):
        changed = set()
        if replaces := correction.change.replaces:
            changed = {(replaces.wording, correction.label.history, source) for source in correction.change.sources}
        if correction.event.text and changed_later.isdisjoint(changed):
            worded.append(correction)
        changed_later |= changed
    return worded[::-1]


@cache
def _change_adapter() -> TypeAdapter[Change]:
    return TypeAdapter(Change)
