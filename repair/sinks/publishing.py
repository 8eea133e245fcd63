"""Publish a store's active generation to a sink.

1. Read the items, if policy lets the sink hold each one's class.
2. Check that the sink's vectors are of the same space, and embed what it lacks.
3. List the sink in the ledger, so that every deletion from now on awaits it.
4. Under the sink's lock, leave out what was deleted meanwhile, switch, and read it back.

If a repair or a deletion came between 1 and 4, it starts again, and so catches up.
"""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from sourcekeep.errors import Conflict, Denied, NotFound
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.ledger.db.tables import Generation, SinkRow
from sourcekeep.ledger.deletion import purging, sink_marks
from sourcekeep.ledger.histories.segments import Segment, mask_of
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.repair.connectors.locations import KINDS_WITH_VECTORS
from sourcekeep.repair.connectors.markdown import Notes, Recollection
from sourcekeep.repair.connectors.protocol import Row
from sourcekeep.repair.engine.attempts import Watch, alone
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.recall import views
from sourcekeep.repair.sinks import sink_recollection
from sourcekeep.repair.sinks.sink_vectors import SinkVectors
from sourcekeep.repair.stores import entries, evidence, generations, stores
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend

_PASSES = 3


@dataclass(frozen=True)
class Published:
    store: str
    sink: str
    generation: int | None
    items: int
    others: int  # items that someone else wrote there, which stay
    stale: int  # events that the generation does not yet reflect
    embedder: str | None  # which the sink's readers must use for their queries
    space: str | None
    spent: Spend

    exit_status = 0


@dataclass(frozen=True)
class _Snapshot:
    epoch: int
    generation: Generation
    entries: list[Entry]
    segments: dict[int, Segment]


def publish(
    runtime: Runtime, permit: Permit, name: str, sink: str, watch: Watch | None = None, *, new_space: bool = False
) -> Published:
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    if sink not in runtime.sinks:
        raise NotFound(f"There is no sink '{sink}'.", f"add a [sinks.{sink}] table to sourcekeep.toml")
    budget = (watch or Watch()).budget(store.limits)
    with budget.limiting_waits():
        try:
            with alone(store, "publication"):
                return _Publication(store, permit, sink, budget, new_space).run()
        finally:
            budget.close()
            purging.sign_receipts(runtime.ledger, permit.tenant)


class _Publication:
    def __init__(self, store: Store, permit: Permit, name: str, budget: Budget, new_space: bool):
        self._store, self._permit, self._name, self._budget, self._new_space = store, permit, name, budget, new_space
        self._ledger = store.runtime.ledger
        self._spec, self._sink = store.runtime.sinks[name], self._ledger.config.sinks[name]

    def run(self) -> Published:
        for _ in range(_PASSES):
            read = read_content(  # 1
                self._ledger, self._permit, None, self._read, store=self._store.row.id, sink=self._name
            )
            vectors = self._vectors(read)
            space = vectors.space if vectors else None
            rows = [self._row(entry, read.segments, space) for entry in read.entries]
            with purging.locked(self._ledger, self._name), self._spec.target(self._name, "publish") as target:
                if isinstance(target, Notes) and target.lacks_keys():
                    target.add_keys(self._recollect())
                held = list(target.held())
                samples = vectors.samples(target, held) if vectors else []
            if vectors:
                vectors.check_space(self._published_space(held), samples, allow_new=self._new_space)  # 2
                rows = vectors.added(rows, read.entries, {item.id for item in held})
            held = self._switch(read, rows, space)
            with self._ledger.read() as tx:
                store = replace(self._store, row=stores.find_again(tx, self._store))
                if (store.row.active, tx.epoch(store.row.tenant)) == (read.generation.id, read.epoch):
                    break
        with self._ledger.read() as tx:
            live = generations.live(tx, read.generation, evidence.survey(tx, store.segments(tx), None), tx.now)
        ours, others = sum(bool(item.marks) for item in held), sum(bool(item.text) and not item.marks for item in held)
        return Published(
            store.name, self._name, read.generation.number, ours, others, live.stale,
            vectors.name if vectors else None, space.fingerprint if space else None, self._budget.spent(),
        )  # fmt: skip

    def _read(self, tx: Transaction) -> _Snapshot:
        store = replace(self._store, row=stores.find_again(tx, self._store))
        generation, found = views.built_generation(tx, store), {s.id: s for s in store.segments(tx)}
        self._listed(tx)
        loaded = entries.load(tx, generation, list(found.values()))
        if loaded.damaged:
            raise Conflict(f"{loaded.damaged:,} items of {store.name} do not open.", store.command("repair"))
        kept = views.arrange(store, loaded.entries)  # the size cap is for a prompt, and a sink is searched
        classes = {found[home].retention for entry in kept for home in entry.homes}
        if refused := sink_marks.refused_classes(
            tx, self._sink, store.row.tenant, classes or self._sink.classes or [""]
        ):
            raise Denied(
                f"Sinks hold plain text, and policy does not let '{self._name}' hold "
                + (f"this tenant's class '{min(refused)}'." if classes else "anything of this tenant's."),
                f"check `classes` and `tenant` in [sinks.{self._name}]",
            )
        current = list(filter(sink_recollection.is_published, kept))
        return _Snapshot(tx.epoch(store.row.tenant), generation, current, found)

    def _recollect(self) -> Recollection:
        with self._ledger.read() as tx:
            store = replace(self._store, row=stores.find_again(tx, self._store))
            return sink_recollection.recollect(tx, store, self._listed(tx))

    def _vectors(self, read: _Snapshot) -> SinkVectors | None:
        if self._spec.kind not in KINDS_WITH_VECTORS:
            return None
        classes = {read.segments[home].retention for entry in read.entries for home in entry.homes}
        return SinkVectors(self._store, self._name, read.generation, classes, self._budget)

    def _published_space(self, held: list[Held]) -> Space | None:
        with self._ledger.read() as tx:
            row = self._listed(tx)
        return Space(**row.space) if row and row.space and any(item.marks for item in held) else None

    def _row(self, entry: Entry, found: dict[int, Segment], space: Space | None) -> Row:
        """The id follows from the content, so that publishing again sends only what is new."""
        sources = list(dict.fromkeys(entry.sources))
        its_marks = [self._mark(entry, found[home]) for home in sorted(entry.homes)]
        ids, histories = tuple(each.id for each in sources), tuple(each.history for each in sources)
        parts = space.fingerprint if space else "", entry.text, str(entry.item.stretch), *its_marks, *ids
        item_id = str(uuid.UUID(bytes=self._ledger.keys.hash("published", *parts), version=4))
        history = histories[0] if len(set(histories)) == 1 else None
        item = Held(item_id, entry.text, entry.label.subject, history, ids, entry.latest.time, tuple(its_marks))
        key = sink_recollection.note_key(self._store, entry)
        return Row(replace(item, source_histories=histories), entry.fact, key=key)

    def _mark(self, entry: Entry, home: Segment) -> str:
        tags = {self._ledger.keys.tag(home.history, source.id) for source in entry.sources}
        cited = mask_of(at for at, tag in enumerate(home.tag_list()) if tag in tags) if home.events else 0
        return sink_marks.mark(home, cited, needs_source=bool(entry.item.stretch))

    def _switch(self, read: _Snapshot, rows: Sequence[Row], space: Space | None) -> list[Held]:
        ledger, tenant = self._ledger, self._permit.tenant
        with purging.locked(ledger, self._name), self._spec.target(self._name, "publish") as target:
            with ledger.write() as tx:
                listed = self._list(tx)  # 3
                until = sink_marks.deadlines(tx, self._sink, tenant, [row.item for row in rows])
            alive = {row.item.id: row for row in rows if until[row.item.id] > tx.now}
            target.switch(list(alive.values()), space.dimensions if space else 0)  # 4
            with ledger.write() as tx:
                listed = self._list(tx)
                listed.generation, listed.space = read.generation.number, asdict(space) if space else {}
                listed.published, listed.published_at = tx.now, read.epoch
                guarded.save(tx, listed)
                tx.record(self._permit, "sink.publish", store=listed.store, sink=listed.name, items=len(alive))
            purging.purge(ledger, listed, target)
            return list(target.held())

    def _list(self, tx: Transaction) -> SinkRow:
        """Due for a purge at once, in case this process dies in the middle of the switch."""
        stores.find_again(tx, self._store)
        row = self._listed(tx) or SinkRow(
            id=new_id("sk"), tenant=self._permit.tenant, name=self._name, kind=self._sink.kind,
            place=purging.place_of(self._ledger, self._sink), store=self._store.row.id, published=0.0, space={},
            published_at=0, purged_through=-1, tried_through=-1, classes=[], fault="", closed="",
        )  # fmt: skip
        row.valid_until = 0
        guarded.save(tx, row)
        return row

    def _listed(self, tx: Transaction) -> SinkRow | None:
        """One place holds one store, since a switch replaces all that was published there."""
        place = purging.place_of(self._ledger, self._sink)
        for row in purging.listed(tx, (SinkRow.name == self._name) | (SinkRow.place == place)):
            if (row.name, row.store) != (self._name, self._store.row.id):
                raise Conflict(f"The sink '{row.name}' holds another store.", f"sourcekeep sink remove {row.name}")
            purging.find(self._ledger, row)
            return row
        return None
