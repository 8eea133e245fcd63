"""The sink that a store is published to, and its row in the ledger's list of sinks."""

from contextlib import AbstractContextManager
from dataclasses import replace

from sourcekeep.errors import Conflict, Denied, NotFound
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SinkRow
from sourcekeep.ledger.deletion import purging, sink_rows
from sourcekeep.plugins import OutsideItem, Target
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.stores import Store


class Destination:
    """One store, and the sink of this name in the settings. Raises NotFound if the settings have no such sink."""

    def __init__(self, store: Store, name: str):
        if name not in store.runtime.sinks:
            raise NotFound(f"There is no sink '{name}'.", f"add a [sinks.{name}] table to sourcekeep.toml")
        self.store = store
        self.name = name
        self.ledger = store.runtime.ledger
        self.spec = store.runtime.sinks[name]  # how to write to it
        self.sink = self.ledger.config.sinks[name]  # the ledger's view: what it may hold, and how to purge it

    def locked(self) -> AbstractContextManager[None]:
        """Hold the sink's lock, which purges take too."""
        return sink_rows.locked(self.ledger, self.name)

    def connect(self) -> AbstractContextManager[Target]:
        """Open the sink to write to it. The caller holds its lock."""
        return self.spec.target(self.name, "publish")

    def purge(self, row: SinkRow) -> list[OutsideItem]:
        """Take out whatever was deleted during a write, and return what is left. The caller holds the sink's lock.

        The sink is opened afresh, since only a purge is shown what a framework keeps beside its items.
        """
        with sink_rows.open_for_purge(self.ledger, row) as contents:
            purging.purge_sink(self.ledger, row, contents)
        with self.connect() as target:
            return list(target.held())

    def current_store(self, tx: Transaction) -> Store:
        """Return the store with its row as it is in this transaction."""
        return replace(self.store, row=stores.reload_row(tx, self.store))

    def check_classes(self, tx: Transaction, classes: set[str]) -> None:
        """Raise Denied unless policy lets the sink hold these retention classes. With none, ask about the tenant."""
        asked = classes or self.sink.classes or [""]
        refused = sink_rows.refused_classes(tx, self.sink, self.store.row.tenant, asked)
        if not refused:
            return
        what = "anything of this tenant's"
        if classes:
            what = f"this tenant's class '{min(refused)}'"
        raise Denied(
            f"Sinks hold plain text, and policy does not let '{self.name}' hold {what}.",
            f"check `classes` and `tenant` in [sinks.{self.name}]",
        )

    def listed_row(self, tx: Transaction) -> SinkRow | None:
        """Return the sink's row, if it is listed. Raise Conflict if its name or its place is taken by another store.

        One place holds one store, since a switch replaces all that was published there.
        """
        matching = sink_rows.rows_at(tx, self.sink)
        if not matching:
            return None
        row = matching[0]
        is_taken = row.store != self.store.row.id and not sink_rows.is_only_adopted(row)
        if row.name != self.name or is_taken:
            raise Conflict(f"The sink '{row.name}' holds another store.", f"sourcekeep sink remove {row.name}")
        sink_rows.configured_sink(self.ledger, row)  # This raises if the settings now give the name to another place.
        return row

    def enlist(self, tx: Transaction) -> SinkRow:
        """List the sink, so that every deletion from now on awaits it, and return its row.

        It is made due for a purge at once, in case this process dies in the middle of the switch.
        """
        stores.reload_row(tx, self.store)  # This raises if the store was removed meanwhile.
        row = self.listed_row(tx) or sink_rows.new_row(self.ledger, self.sink, self.store.row)
        row.store = self.store.row.id
        row.valid_until = 0
        guarded.save(tx, row)
        return row
