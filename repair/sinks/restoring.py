"""Put the copy of an adopted store back: write its items to a sink as they were read, with no call to a writer."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial

from sourcekeep.adapters import mem0_expiration
from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import sink_marks
from sourcekeep.plugins import OutsideItem, Row, Target
from sourcekeep.repair.adoption import adoption_records, adoptions, copies
from sourcekeep.repair.adoption.copies import Copied
from sourcekeep.repair.connectors.markdown import Notes
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.sinks import publishing
from sourcekeep.repair.sinks.destination import Destination
from sourcekeep.repair.sinks.rows import note_key
from sourcekeep.repair.sinks.vectors import SinkVectors, sample_others
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend


@dataclass(frozen=True)
class Restored:
    """What a restore wrote to a sink."""

    store: str
    sink: str
    items: int
    withheld: int  # items of the copied reading that were erased, expired, deleted or changed since
    damaged: int  # items of the copy that are missing or do not open
    taken_at: str | None  # the time of that reading
    embedder: str | None  # which the sink's readers must use for their queries
    space: str | None
    spent: Spend

    @property
    def exit_status(self) -> int:
        """The status with which the command exits."""
        return 1 if self.damaged else 0


@dataclass(frozen=True)
class _Snapshot:
    """What was read of the copy, in one transaction."""

    generation: Generation
    items: list[Copied]
    damaged: int
    read_count: int  # how many items the copied reading had
    taken_at: str | None


def restore(
    runtime: Runtime, permit: Permit, name: str, sink: str, subject: bytes | None = None, watch: Watch | None = None
) -> Restored:
    """Write a store's copy, or one subject's part of it, to a sink. `subject` is a keyed hash.

    1. Read the copy, if policy lets the sink hold each item's class.
    2. Read what the sink holds, and leave alone any item that has been changed there since it was copied.
    3. If it holds vectors, check that those which stay are of its embedder's space, and embed the items.
    4. Under the sink's lock, list it in the ledger, leave out what was deleted meanwhile, write, and read it back.
    5. If the sink is the adopted place itself, take a reading, so that the store is no longer on record as lost.
    """
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    destination = Destination(store, sink)
    if subject and not destination.spec.keeps_ids:
        raise UsageError(f"The sink '{sink}' can only be written whole.", "leave out --subject")

    budget = (watch or Watch()).budget(store, store.limits)
    with publishing.only_publication(destination, budget):
        # 1. Read the copy.
        read = partial(_read_copy, destination, subject)
        reached = (lambda tx: [subject.hex()]) if subject else None
        snapshot = read_content(runtime.ledger, permit, None, read, reached=reached, store=store.row.id, sink=sink)

        # 2. Read the sink.
        with destination.locked(), destination.connect() as target:
            held = list(target.held())
            to_write = _not_overtaken(snapshot.items, held)
            if isinstance(target, Notes):  # What the file still has around the block is not written into it again.
                own_texts = target.own_texts()
                to_write = [copied for copied in to_write if copied.item.text not in own_texts]
            staying = _staying(store, held, to_write, subject)
            samples = sample_others(target, staying) if destination.spec.holds_vectors else []

        # 3. Embed.
        rows = [_to_row(store, copied) for copied in to_write]
        vectors = None
        if destination.spec.holds_vectors:
            classes = {copied.home.retention for copied in to_write}
            vectors = SinkVectors(destination, snapshot.generation, classes, budget)
            vectors.check_space(staying, samples, allow_new=False)
            rows = vectors.add_to(rows, [copied.entry for copied in to_write], present_ids=set())

        # 4. Write.
        written = _write(destination, permit, rows, subject, vectors.space if vectors else None)
        items = written + len(snapshot.items) - len(to_write)
        spent = budget.spent()

    # 5. Take a reading.
    with runtime.ledger.read() as tx:
        is_own_place = destination.spec.is_same_place(adoption_records.load(tx, store).location)
    if is_own_place:
        adoptions.refresh(store)

    return Restored(
        store=name,
        sink=sink,
        items=items,
        withheld=max(0, snapshot.read_count - items - snapshot.damaged),
        damaged=snapshot.damaged,
        taken_at=snapshot.taken_at,
        embedder=vectors.embedder_name if vectors else None,
        space=vectors.space.fingerprint if vectors else None,
        spent=spent,
    )


def _read_copy(destination: Destination, subject: bytes | None, tx: Transaction) -> _Snapshot:
    store = destination.current_store(tx)
    if not store.row.adopted:
        raise UsageError(f"{store.name} is not an adopted store.", store.command("store publish", "--sink SINK"))
    generation = generations.copy(tx, store)
    if generation is None:
        raise Conflict(f"{store.name} has no copy.", store.command("store set", "--keep-copy"))
    destination.listed_row(tx)  # A sink that holds another store is refused before anything is spent.

    record = adoption_records.load(tx, store)
    read_count = sum(record.copied_counts.values())
    if subject:
        read_count = record.copied_counts.get(subject.hex(), 0)

    contents = copies.load(tx, store, subject)
    items = contents.items
    if not destination.spec.hides_expired:
        items = [copied for copied in items if not mem0_expiration.is_expired(copied.item.metadata, tx.now)]
    destination.check_classes(tx, {copied.home.retention for copied in items})
    return _Snapshot(generation, items, contents.damaged, read_count, copies.taken_at(record, generation))


def _not_overtaken(items: list[Copied], held: list[OutsideItem]) -> list[Copied]:
    """Return the items that the sink does not have in a newer form."""
    changed_at = {item.id: item.updated for item in held if item.updated}

    def is_overtaken(item: OutsideItem) -> bool:
        copied_at = item.updated or item.time
        return copied_at is not None and changed_at.get(item.id, copied_at) > copied_at

    return [copied for copied in items if not is_overtaken(copied.item)]


def _staying(store: Store, held: list[OutsideItem], to_write: list[Copied], subject: bytes | None) -> list[OutsideItem]:
    overwritten = {copied.item.id for copied in to_write}
    return [item for item in held if item.id not in overwritten and not _is_replaced(store, item, subject)]


def _is_replaced(store: Store, item: OutsideItem, subject: bytes | None) -> bool:
    """Return whether an item in the sink is one that we published, whose place the restored ones take."""
    if not item.marks or subject is None:
        return bool(item.marks)
    return store.runtime.ledger.keys.subject(store.row.tenant, item.subject or "") == subject


def _to_row(store: Store, copied: Copied) -> Row:
    """Return an item's row, with a mark by which to tell until the last moment whether it may still be written."""
    mark = sink_marks.make_mark(copied.home, cited=0, needs_source=False, pooled=True)
    item = replace(copied.item, marks=(mark,), edited=False)
    if not item.subject and copied.entry.label.subject:
        item = replace(item, subject=copied.entry.label.subject)
    return Row(item, key=note_key(store, copied.entry))


def _write(
    destination: Destination, permit: Permit, rows: list[Row], subject: bytes | None, space: Space | None
) -> int:
    """Write the rows, and return how many of them the sink then holds."""
    ledger = destination.ledger
    keeps_ids = destination.spec.keeps_ids
    dimensions = space.dimensions if space else 0

    with destination.locked():
        # The sink is listed before it holds anything, so that no deletion can miss it.
        with ledger.write() as tx:
            listed = destination.enlist(tx)
            if keeps_ids and not listed.holds:
                listed.holds = "restored"
            listed.generation = None
            listed.space = asdict(space) if space else {}
            listed.published = tx.now
            guarded.save(tx, listed)

            deadlines = sink_marks.item_deadlines(tx, destination.sink, permit.tenant, [row.item for row in rows])
            alive = [row for row in rows if deadlines[row.item.id] > tx.now]
            tx.record(permit, "sink.restore", store=listed.store, sink=listed.name, items=len(alive))

        with destination.connect() as target:
            if keeps_ids:
                _put(destination.store, target, alive, subject, dimensions)
            else:
                target.switch(alive, dimensions)
        held = destination.purge(listed)

    if keeps_ids:
        return len(_ids(held) & _ids(row.item for row in alive))
    return sum(1 for item in held if item.marks)


def _put(store: Store, target: Target, rows: list[Row], subject: bytes | None, dimensions: int) -> None:
    """Write the rows as the agent's own items. One that names no subject keeps its mark, for erasure to find it by."""
    own_rows = [replace(row, item=replace(row.item, marks=())) for row in rows if row.item.subject]
    nameless_rows = [row for row in rows if not row.item.subject]

    if nameless_rows:
        target.switch(nameless_rows, dimensions)
    target.put(own_rows, dimensions)

    written = _ids(row.item for row in rows)
    ours = [item for item in target.held() if _is_replaced(store, item, subject)]
    replaced = {item.id for item in ours if not _ids([item]) <= written}
    if replaced:
        target.remove(replaced)


def _ids(items: Iterable[OutsideItem]) -> set[str]:
    """Return the items' ids without hyphens, which a sink may add to one that it takes for a UUID."""
    return {item.id.replace("-", "") for item in items}
