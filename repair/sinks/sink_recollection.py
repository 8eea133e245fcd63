"""Work out what release 0.1.0 published to a Markdown sink, since its files do not say.

It published the current notes of one generation that fitted under the size cap. While that generation is kept, the
same view gives the same notes. The exception is a subject who has lost some since: a purge may have taken any of that
subject's lines.
"""

from collections import Counter
from dataclasses import dataclass

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.core.ledger import SALT_BYTES, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Act, Generation, SinkRow, table
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.connectors.markdown import Note, Recollection
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import entries, generations
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

# These can change which notes fit under the cap, or which a sink may hold, and leave no trace in the generation.
_UNSETTLING = ("store.set", "histories.set", "restore")


@dataclass(frozen=True)
class _LastPublication:
    seq: int  # its place in the log
    items: int
    unsettled: bool


def note_key(store: Store, entry: Entry) -> str:
    """Return a short keyed hash of the subject and text, which stays the same from one publication to the next."""
    return store.runtime.ledger.keys.hash("note", entry.label.subject, entry.text)[:6].hex()


def is_published(entry: Entry) -> bool:
    """A fact that a newer one has superseded stays out of sinks."""
    return not entry.fact or entry.status != "superseded"


def recollect(tx: Transaction, store: Store, sink: SinkRow | None) -> Recollection:
    """Return what the ledger can tell of the last publication to a sink."""
    found = store.segments(tx)
    last = _last_publication(tx, sink) if sink else None
    loaded = entries.load(tx, views.built_generation(tx, store), found).entries
    recorded_before = {
        source
        for entry in loaded
        for source, cited in zip(entry.sources, entry.item.sources, strict=True)
        if last is None or cited.seq < last.seq
    }
    today = views.arrange(store, loaded)
    possible = [entry for entry in today if is_published(entry) and not recorded_before.isdisjoint(entry.sources)]

    generation = _published_generation(tx, store, sink) if sink else None
    earlier = entries.load(tx, generation, found) if generation else None
    if not (sink and last and generation and earlier) or earlier.damaged:
        return Recollection(_notes(store, today), [], _notes(store, possible), complete=False)

    changed = _subjects_with_losses(tx, generation, found, earlier.entries)
    arranged = views.arrange(store, earlier.entries)
    fitted, _ = views.capped(store, arranged)
    published = list(filter(is_published, fitted))
    if len(published) == last.items and sink.purged_through <= sink.published_at:
        changed = set()
    elif last.unsettled or (len(published) != last.items and not changed):
        changed = {segment.subject for segment in found}

    def in_doubt(entry: Entry) -> bool:
        return tx.ledger.keys.subject(store.row.tenant, entry.label.subject) in changed

    return Recollection(
        known=_notes(store, [*today, *arranged]),
        certain=_notes(store, [entry for entry in published if not in_doubt(entry)]),
        possible=_notes(store, [entry for entry in possible if in_doubt(entry)]),
        complete=True,
    )


def _published_generation(tx: Transaction, store: Store, sink: SinkRow) -> Generation | None:
    """Return it if its items are kept. After a restore, a later generation may have its number."""
    generation = generations.one(tx, store, Generation.number == sink.generation)
    if generation and generation.number and not generation.pruned and generation.created <= sink.published:
        return generation
    return None


def _notes(store: Store, found: list[Entry]) -> list[Note]:
    return [Note(note_key(store, entry), entry.text, entry.homes) for entry in found]


def _subjects_with_losses(
    tx: Transaction, generation: Generation, found: list[Segment], readable: list[Entry]
) -> set[bytes]:
    """Return the subjects of whom the generation has lost an item, or who have an event that is out of view."""
    built = {int(segment_id): items for segment_id, (_, items) in generation.manifest.items()}
    left = Counter(home for entry in readable for home in entry.homes)
    hidden = segments.out_of_view(found)
    changed = {segment_id for segment_id, items in built.items() if left[segment_id] != items or hidden.get(segment_id)}
    homes = segments.by_id(tx, changed)
    if len(homes) < len(changed):  # nothing says whose the others were
        return {segment.subject for segment in found}
    return {segment.subject for segment in homes}


def _last_publication(tx: Transaction, sink: SinkRow) -> _LastPublication | None:
    """Find the sink's last publication in the audit trail."""
    wanted = col(Act.action).in_(["sink.publish", *_UNSETTLING])
    query = select(table(Act)).where(col(Act.tenant) == sink.tenant, wanted).order_by(col(Act.seq).desc())
    unsettled = False
    with queries.stream(tx.db, query) as acts:
        for act in acts:
            body = orjson.loads(audit.open_act(tx.ledger, *act)[SALT_BYTES:])
            if act.action in _UNSETTLING:
                unsettled |= body.get("store", sink.store) == sink.store
            elif body["sink"] == sink.name:
                return _LastPublication(act.seq, body["items"], unsettled)
    return None
