"""Bring the copy of an adopted store up to date with a reading. Only the subjects whose items changed are written."""

from collections import defaultdict
from collections.abc import Iterator

from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.deletion.erased_sources import NO_SUBJECT
from sourcekeep.ledger.histories import events, kept_totals, manifests, memory, pools, segments, sourceless_segments
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.manifests import Listing, Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import copies, linking
from sourcekeep.repair.adoption.copy_homes import Home, Homes, Lodging
from sourcekeep.repair.adoption.sightings import Sightings
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.items import Part
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.stores import Store

_PART = "copied"  # the key of the one part that each row has

# In one transaction, so that other writers wait less than a second. A subject's items are never divided.
_ITEMS_AT_ONCE = 2000
_SUBJECTS_AT_ONCE = 32

_BySubject = dict[bytes, list[OutsideItem]]


def why_not_replace(tx: Transaction, store: Store, read: list[OutsideItem]) -> str | None:
    """Return why a reading must not replace the copy, or None if it may.

    What counts is how much of the copy is still there, since an agent soon fills a store that was lost with new items.
    """
    if tenants.is_closed(tx, store.row.tenant):
        return "The tenant was closed, so nothing more is copied."

    kept = [copied.item for copied in copies.load(tx, store).items]
    ids = {item.id for item in read}
    texts = {(item.subject, item.text) for item in read}

    still_there = sum(item.id in ids or (item.subject, item.text) in texts for item in kept)
    if 2 * still_there >= len(kept):
        return None

    restore = store.command("store restore", "--sink SINK")
    begin_again = store.command("store read", "--replace-copy")
    return (
        f"The store has only {still_there:,} of the copy's {len(kept):,} items, so the copy was kept as it was. "
        f"If they were lost: {restore}. If they were meant to go: {begin_again}"
    )


def replace_copy(store: Store, read: list[OutsideItem], sightings: Sightings) -> None:
    """Make the copy hold these items, less those that an erasure or an expiry has taken."""
    ledger = store.runtime.ledger
    with ledger.read() as tx:
        changed = _changed_subjects(tx, store, read, sightings)

    for batch in _in_batches(changed):
        with ledger.write() as tx:
            current = stores.from_row(store.runtime, stores.reload_row(tx, store))
            if not current.options.keep_copy:  # It was switched off meanwhile.
                return

            generation = generations.copy(tx, store) or _new_generation(tx, store)
            homes: dict[int, Segment] = {}
            for subject, theirs in batch.items():
                homes |= _write_subject(
                    tx, store, generation, subject, Homes(tx, store, subject, sightings).lodge(theirs)
                )
            _list_rows(tx, generation, homes)
            subjects = [subject or UNKNOWN_SUBJECT for subject in batch]
            kept_totals.note_written(tx, current.row, subjects, active_before=current.row.active)


def drop(tx: Transaction, store: Store) -> None:
    """Remove the store's copy, if it has one."""
    generation = generations.copy(tx, store)
    if generation:
        generations.discard(tx, generation)
        kept_totals.forget(tx, store.row.id)


def _changed_subjects(tx: Transaction, store: Store, read: list[OutsideItem], sightings: Sightings) -> _BySubject:
    """Return the items of each subject whose part of the copy is not as it should be. That may be no items."""
    kept = _bodies_by_subject(tx, store)
    by_subject: _BySubject = {subject: [] for subject in kept}
    for subject, item in linking.with_subjects(tx, store, read):
        by_subject.setdefault(subject, []).append(item)

    changed = {}
    for subject, theirs in by_subject.items():
        lodgings = Homes(tx, store, subject, sightings).lodge(theirs)
        if kept.get(subject, {}) != {home: _encode(lodging) for home, lodging in lodgings.items()}:
            changed[subject] = theirs
    return changed


def _bodies_by_subject(tx: Transaction, store: Store) -> dict[bytes, dict[Home, bytes | None]]:
    """Return the body of each of the copy's readable rows. It is None if the row does not open."""
    generation = generations.copy(tx, store)
    if generation is None:
        return {}

    rows = memory.headers(tx, Memory.generation == generation.id)
    homes = {segment.id: segment for segment in segments.by_id(tx, [row.segment for row in rows])}
    readable = [(row, homes[row.segment]) for row in rows if row.readable(homes[row.segment], tx.now)]

    bodies: dict[bytes, dict[Home, bytes | None]] = defaultdict(dict)
    for opened in memory.read(tx, readable):
        subject = opened.segment.subject
        if subject == UNKNOWN_SUBJECT:
            subject = NO_SUBJECT
        bodies[subject][Home.of(opened.segment)] = opened.body
    return bodies


def _in_batches(changed: _BySubject) -> Iterator[_BySubject]:
    batch: _BySubject = {}
    size = 0
    for subject, theirs in changed.items():
        batch[subject] = theirs
        size += len(theirs)
        if size >= _ITEMS_AT_ONCE or len(batch) >= _SUBJECTS_AT_ONCE:
            yield batch
            batch = {}
            size = 0
    if batch:
        yield batch


def _new_generation(tx: Transaction, store: Store) -> Generation:
    return generations.stage(tx, store, generations.COPY, {"kind": "notes", "name": "copy", "space": None})


def _write_subject(
    tx: Transaction, store: Store, generation: Generation, subject: bytes, lodgings: dict[Home, Lodging]
) -> dict[int, Segment]:
    """Put these rows in place of all that the copy has for one subject, and return the subject's segments by id."""
    theirs = segments.in_scope(tx, store.row.tenant, subject or UNKNOWN_SUBJECT)
    memory.remove(tx, [(generation.id, segment.id) for segment in theirs])

    _give_shadows(tx, theirs, lodgings)
    pooled = [lodging for home, lodging in lodgings.items() if home.segment_id is None]
    pools.prepare(tx, {lodging.segment.id: lodging.draws_until for lodging in pooled})
    memory.write(tx, [(_header(generation, lodging), _encode(lodging)) for lodging in lodgings.values()])

    theirs += [lodging.segment for lodging in pooled]
    return {segment.id: segment for segment in theirs}


def _list_rows(tx: Transaction, generation: Generation, homes: dict[int, Segment]) -> None:
    """Bring the copy's manifest up to date with the rows that it has in these segments, and save it."""
    listed_before = generation.manifest
    manifest = Manifest(generation)
    manifest.replace(tx, homes, {row.segment: Listing.of(row) for row in manifest.rows(tx, homes.values())})
    generation.created = tx.now
    guarded.save(tx, generation)
    manifests.release(tx, generation.store, [listed_before])


def _give_shadows(tx: Transaction, theirs: list[Segment], lodgings: dict[Home, Lodging]) -> None:
    """Give each lodging that needs a shadow one of the subject's, or else save its own."""
    shadows = {Home.of(segment): segment for segment in theirs if not segment.events and segment.remembers(tx.now)}
    named = {segment.history: segment for segment in theirs if segment.events and segment.kept}
    lacking = {home.history for home in lodgings if home.segment_id is None and home not in shadows}
    labels = events.labels(tx, [segment for history, segment in named.items() if history in lacking])

    new_shadows = []
    for home, lodging in lodgings.items():
        if home in shadows:
            lodging.segment = shadows[home]
        elif home.segment_id is None:
            label = None
            if home.history in named:
                label = labels.get(named[home.history].id)
            new_shadows.append((lodging.segment, label or Label(_subject_name(lodging), history="")))
    sourceless_segments.save_sourceless(tx, new_shadows)


def _subject_name(lodging: Lodging) -> str:
    given = lodging.items[0].given
    assert given is not None
    assert given.outside is not None
    return given.outside["subject"] or ""


def _header(generation: Generation, lodging: Lodging) -> MemoryHeader:
    segment = lodging.segment
    return MemoryHeader(
        generation=generation.id,
        segment=segment.id,
        store=generation.store,
        revision=segment.revision,
        covers=lodging.covers,
        items=len(lodging.items),
        needs_source=False,
        complete=True,
        pool=None if segment.events else segment.pool_revision,
    )


def _encode(lodging: Lodging) -> bytes:
    return items.encode({_PART: Part(lodging.items)})
