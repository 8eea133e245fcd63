"""Publish a store's active generation to a sink."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

from sourcekeep.errors import Conflict
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import receipts, sink_marks
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors.markdown import Changes, Notes
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.recall import views
from sourcekeep.repair.sinks import file_changes
from sourcekeep.repair.sinks.destination import Destination
from sourcekeep.repair.sinks.rows import is_published, to_row
from sourcekeep.repair.sinks.vectors import Sample, SinkVectors, sample_others
from sourcekeep.repair.stores import entries, evidence, live_items, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.expirations import Expirations
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Spend

_MAX_PASSES = 3


@dataclass(frozen=True)
class Published:
    """What a sink holds after a publication."""

    store: str
    sink: str
    generation: int | None
    items: int
    others: int  # items that someone else wrote there, which stay
    stale: int  # events that the generation does not yet reflect
    embedder: str | None  # which the sink's readers must use for their queries
    space: str | None
    spent: Spend
    corrections: int = 0  # the notes that people had edited, deleted or added there, and that the ledger now has

    exit_status = 0


@dataclass(frozen=True)
class _Snapshot:
    """What was read of the store, in one transaction."""

    epoch: int
    generation: Generation
    entries: list[Entry]  # those to be published
    segments: dict[int, Segment]  # by id
    expirations: Expirations


@dataclass(frozen=True)
class _Contents:
    """What the sink held before the switch."""

    items: list[OutsideItem]
    samples: list[Sample]  # of the vectors that others wrote


def publish(
    runtime: Runtime, permit: Permit, name: str, sink: str, watch: Watch | None = None, *, new_space: bool = False
) -> Published:
    """Make a sink hold the items of the store's active generation, in place of what was published there before.

    1. Record what people have changed in a Markdown sink. Read the items, if policy lets the sink hold their classes.
    2. Read what the sink holds.
    3. If it holds vectors, check that they are of the same space, and embed what it lacks.
    4. Under the sink's lock, list it in the ledger, leave out what was deleted meanwhile, switch, and read it back.
    5. If a repair or a deletion has come since step 1, start again, and so catch up.

    `new_space` lets a sink that switches atomically change its embedding space.
    """
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    destination = Destination(store, sink)
    budget = (watch or Watch()).budget(store, store.limits)

    corrections = 0
    with only_publication(destination, budget):
        for _ in range(_MAX_PASSES):
            # 1. Take people's changes, and read the items.
            taken, recorded = file_changes.take(destination, permit)
            corrections += recorded
            read = partial(_read_store, destination)
            snapshot = read_content(runtime.ledger, permit, None, read, store=store.row.id, sink=sink)
            vectors = _vectors_for(destination, snapshot, budget)
            space = vectors.space if vectors else None
            rows = [
                to_row(store, entry, snapshot.segments, space, snapshot.expirations.last_day(entry))
                for entry in snapshot.entries
            ]

            # 2. Read the sink.
            contents = _read_sink(destination)

            # 3. Check the space, and embed.
            if vectors:
                vectors.check_space(contents.items, contents.samples, allow_new=new_space)
                rows = vectors.add_to(rows, snapshot.entries, present_ids={item.id for item in contents.items})

            # 4. Switch.
            items_after = _switch(destination, permit, snapshot, rows, space, taken)

            # 5. Stop, unless the store has changed.
            if _is_current(destination, snapshot):
                break
        return replace(_report(destination, snapshot, items_after, vectors, budget), corrections=corrections)


@contextmanager
def only_publication(destination: Destination, budget: Budget) -> Iterator[None]:
    """Keep other publications of the store out. However this one ends, sign the receipts that its purge completed."""
    with budget.limiting_waits():
        try:
            with one_at_a_time(destination.store, "publication"):
                yield
        finally:
            budget.close()
            receipts.sign_answered(destination.ledger, destination.store.row.tenant)


def _read_store(destination: Destination, tx: Transaction) -> _Snapshot:
    store = destination.current_store(tx)
    generation = views.built_generation(tx, store)
    segments = {segment.id: segment for segment in store.segments(tx)}
    destination.listed_row(tx)  # A sink that holds another store is refused before anything is spent.

    loaded = entries.load(tx, generation, list(segments.values()))
    if loaded.damaged:
        raise Conflict(f"{loaded.damaged:,} items of {store.name} do not open.", store.command("repair"))
    expirations = Expirations(tx, loaded.entries, segments.values())
    to_send = loaded.entries
    if not destination.spec.hides_expired:
        to_send = expirations.unexpired(to_send)
    arranged = views.arrange(store, to_send)  # The size cap is left out: it is for a prompt, not a search.
    destination.check_classes(tx, _classes_of(arranged, segments))
    if destination.spec.is_edited_by_people:
        arranged = [entry for entry in arranged if entry.status != "superseded"]
    return _Snapshot(
        epoch=tx.epoch(store.row.tenant),
        generation=generation,
        entries=[entry for entry in arranged if is_published(entry)],
        segments=segments,
        expirations=expirations,
    )


def _vectors_for(destination: Destination, snapshot: _Snapshot, budget: Budget) -> SinkVectors | None:
    if not destination.spec.holds_vectors:
        return None
    classes = _classes_of(snapshot.entries, snapshot.segments)
    return SinkVectors(destination, snapshot.generation, classes, budget)


def _classes_of(store_entries: list[Entry], segments: dict[int, Segment]) -> set[str]:
    """Return the retention classes of the entries' homes."""
    return {segments[home].retention for entry in store_entries for home in entry.homes}


def _read_sink(destination: Destination) -> _Contents:
    with destination.locked(), destination.connect() as target:
        items = list(target.held())
        samples = []
        if destination.spec.holds_vectors:
            samples = sample_others(target, items)
    return _Contents(items, samples)


def _switch(
    destination: Destination,
    permit: Permit,
    snapshot: _Snapshot,
    rows: Sequence[Row],
    space: Space | None,
    taken: Changes,
) -> list[OutsideItem]:
    """Put the rows in place of what was published before, and return all that the sink then holds."""
    ledger = destination.ledger
    with destination.locked():
        # The sink is listed before it holds anything, so that no deletion can miss it.
        with ledger.write() as tx:
            destination.enlist(tx)
            deadlines = sink_marks.item_deadlines(tx, destination.sink, permit.tenant, [row.item for row in rows])
        alive_by_id = {row.item.id: row for row in rows if deadlines[row.item.id] > tx.now}

        dimensions = space.dimensions if space else 0
        with destination.connect() as target:
            if isinstance(target, Notes):
                target.taken = taken
            target.switch(list(alive_by_id.values()), dimensions)

        with ledger.write() as tx:
            listed = destination.enlist(tx)
            listed.generation = snapshot.generation.number
            listed.space = asdict(space) if space else {}
            listed.published = tx.now
            listed.published_at = snapshot.epoch
            guarded.save(tx, listed)
            tx.record(permit, "sink.publish", store=listed.store, sink=listed.name, items=len(alive_by_id))

        return destination.purge(listed)


def _is_current(destination: Destination, snapshot: _Snapshot) -> bool:
    """Return whether no repair and no deletion has come since the snapshot."""
    with destination.ledger.read() as tx:
        row = destination.current_store(tx).row
        return row.active == snapshot.generation.id and tx.epoch(row.tenant) == snapshot.epoch


def _report(
    destination: Destination, snapshot: _Snapshot, items: list[OutsideItem], vectors: SinkVectors | None, budget: Budget
) -> Published:
    with destination.ledger.read() as tx:
        survey = evidence.survey(tx, destination.current_store(tx).segments(tx), models=())
        live = live_items.count_items(tx, snapshot.generation, survey, tx.now)
    ours = [item for item in items if item.marks]
    others = [item for item in items if item.text and not item.marks]
    embedder = None
    space = None
    if vectors:
        embedder = vectors.embedder_name
        space = vectors.space.fingerprint
    return Published(
        store=destination.store.name,
        sink=destination.name,
        generation=snapshot.generation.number,
        items=len(ours),
        others=len(others),
        stale=live.stale,
        embedder=embedder,
        space=space,
        spent=budget.spent(),
    )
