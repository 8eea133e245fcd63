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

from sourcekeep.ledger.core import sealed_acts
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sealed_acts import SALT_BYTES
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Act, Generation, SinkRow, table
from sourcekeep.ledger.histories import segments, visibility
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.connectors.markdown_takeover import Note, Recollection
from sourcekeep.repair.recall import views
from sourcekeep.repair.sinks.destination import Destination
from sourcekeep.repair.sinks.rows import is_published, note_key
from sourcekeep.repair.stores import entries, generations
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

# These can change which notes fit under the cap, or which a sink may hold, and leave no trace in the generation.
_UNSETTLING_ACTIONS = ("store.set", "histories.set", "restore")


@dataclass(frozen=True)
class _LastPublication:
    """What the audit trail says of a sink's last publication."""

    sink: SinkRow
    seq: int  # its place in the log
    items: int
    unsettled: bool  # whether one of the unsettling actions has come since


@dataclass(frozen=True)
class _Replay:
    """The last publication, worked out again from its generation."""

    arranged: list[Entry]  # all of that generation's notes that are left
    published: list[Entry]  # those that it would publish
    subjects_in_doubt: set[bytes]  # for whom that may not be what the sink was given, or still holds


def recollect(destination: Destination) -> Recollection:
    """Return what the ledger can tell of the last publication to a sink."""
    with destination.ledger.read() as tx:
        store = destination.current_store(tx)
        sink = destination.listed_row(tx)
        store_segments = store.segments(tx)
        last = _last_publication(tx, sink) if sink else None
        active_entries = entries.load(tx, views.built_generation(tx, store), store_segments, as_stored=True).entries
        replay = _replay(tx, store, store_segments, last) if last else None

    today = views.arrange(store, active_entries)
    possible = _possibly_published(active_entries, today, last)
    if replay is None:
        return Recollection(known=_notes(store, today), certain=[], possible=_notes(store, possible), complete=False)

    def in_doubt(entry: Entry) -> bool:
        subject = destination.ledger.keys.subject(store.row.tenant, entry.label.subject)
        return subject in replay.subjects_in_doubt

    return Recollection(
        known=_notes(store, [*today, *replay.arranged]),
        certain=_notes(store, [entry for entry in replay.published if not in_doubt(entry)]),
        possible=_notes(store, [entry for entry in possible if in_doubt(entry)]),
        complete=True,
    )


def _last_publication(tx: Transaction, sink: SinkRow) -> _LastPublication | None:
    """Find the sink's last publication in the audit trail."""
    is_relevant = col(Act.action).in_(["sink.publish", *_UNSETTLING_ACTIONS])
    newest_first = select(table(Act)).where(col(Act.tenant) == sink.tenant, is_relevant).order_by(col(Act.seq).desc())
    unsettled = False
    with queries.stream(tx.db, newest_first) as acts:
        for act in acts:
            salted_body = sealed_acts.open_act(tx.ledger, *act)
            body = orjson.loads(salted_body[SALT_BYTES:])
            if act.action in _UNSETTLING_ACTIONS:
                if body.get("store", sink.store) == sink.store:  # An act that names no store concerns them all.
                    unsettled = True
            elif body["sink"] == sink.name:
                return _LastPublication(sink, seq=act.seq, items=body["items"], unsettled=unsettled)
    return None


def _possibly_published(loaded: list[Entry], arranged: list[Entry], last: _LastPublication | None) -> list[Entry]:
    """Return those of today's notes that have a source which was recorded before the last publication."""
    early_sources = set()
    for entry in loaded:
        for source, cited in zip(entry.sources, entry.item.sources, strict=False):
            if last is None or cited.seq < last.seq:
                early_sources.add(source)
    return [entry for entry in arranged if is_published(entry) and not early_sources.isdisjoint(entry.sources)]


def _replay(tx: Transaction, store: Store, store_segments: list[Segment], last: _LastPublication) -> _Replay | None:
    """Work the last publication out again. Return None if its generation is gone or damaged."""
    generation = _published_generation(tx, store, last.sink)
    if generation is None:
        return None
    loaded = entries.load(tx, generation, store_segments, as_stored=True)  # That release masked nothing.
    if loaded.damaged:
        return None

    in_doubt = _subjects_with_losses(tx, generation, store_segments, loaded.entries)
    arranged = views.arrange(store, loaded.entries)
    under_cap, _ = views.capped(store, arranged)
    published = [entry for entry in under_cap if is_published(entry)]

    counts_agree = len(published) == last.items
    purged_since = last.sink.purged_through > last.sink.published_at
    if counts_agree and not purged_since:
        in_doubt = set()
    elif last.unsettled or (not counts_agree and not in_doubt):  # The losses alone cannot be trusted to explain it.
        in_doubt = {segment.subject for segment in store_segments}
    return _Replay(arranged, published, in_doubt)


def _published_generation(tx: Transaction, store: Store, sink: SinkRow) -> Generation | None:
    """Return the generation that the sink was given, if its items are kept."""
    generation = generations.find_latest(tx, store, Generation.number == sink.generation)
    if generation is None or not generation.number or generation.pruned:
        return None
    if generation.created > sink.published:  # After a restore, a later generation may have its number.
        return None
    return generation


def _subjects_with_losses(
    tx: Transaction, generation: Generation, store_segments: list[Segment], readable: list[Entry]
) -> set[bytes]:
    """Return the subjects of whom the generation has lost an item, or who have an event that is out of view."""
    items_left = Counter(home for entry in readable for home in entry.homes)
    out_of_view = visibility.out_of_view(store_segments)
    changed_ids = set()
    manifest = Manifest(generation)
    for segment_id, listing in manifest.all_listings(tx).items():
        if items_left[segment_id] != listing.items or out_of_view.get(segment_id):
            changed_ids.add(segment_id)

    changed = segments.by_id(tx, changed_ids)
    if len(changed) < len(changed_ids) or manifest.has_lost_pages(tx):  # Nothing says whose those were.
        return {segment.subject for segment in store_segments}
    return {segment.subject for segment in changed}


def _notes(store: Store, store_entries: list[Entry]) -> list[Note]:
    return [Note(note_key(store, entry), entry.text, entry.homes) for entry in store_entries]
