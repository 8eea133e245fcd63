"""Open all of a store's items, holding no more of them at once than its view needs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import visibility
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.formats import detection
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import entries
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

_ITEMS_AT_ONCE = 500


class StoreEntries:
    """The entries of a store's active generation that may be exported, for everyone or for one subject."""

    def __init__(self, tx: Transaction, store: Store, subject: str | None, sees_held: bool):
        self.store = store
        self.generation = views.built_generation(tx, store)
        self._withheld: dict[int, int] = {}  # by the first segment of a batch, which may be loaded twice
        self._tx = tx
        self._sees_held = sees_held
        self._segments = views.subject_segments(tx, store, subject)
        headers = Manifest(self.generation).rows(tx, self._segments)
        self._item_counts = {header.segment: header.items for header in headers}
        self._correctors: dict[int, list[Segment]] = defaultdict(list)  # by the segment that they correct
        self._item_correctors: dict[bytes, list[Segment]] = defaultdict(list)  # by subject
        for segment in self._segments:
            if segment.item_corrections:
                self._item_correctors[segment.subject].append(segment)
            for corrected in visibility.corrected_events([segment]):
                self._correctors[corrected].append(segment)

    @property
    def withheld(self) -> int:
        """How many of the items read so far came under a capability token that does not let them be exported."""
        return sum(self._withheld.values())

    def groups(self, *, imported_apart: bool = False) -> Iterator[list[Entry]]:
        """Yield the entries in groups, each of which can be arranged without the others.

        Notes and facts merge within a subject, so those come together. An index merges nothing, and neither do
        imported items if they are wanted apart. Raise IntegrityFailure at an item that does not open.
        """
        if self.store.kind == "embeddings":
            yield from map(self._load, self._batches(self._segments))
            return
        for own_segments in self._by_subject():
            together = []
            for batch in self._batches(own_segments):
                loaded = self._load(batch)
                if imported_apart:
                    yield [entry for entry in loaded if entry.item.imported]
                    together += [entry for entry in loaded if not entry.item.imported]
                else:
                    together += map(_without_original, loaded)
            yield together

    def _by_subject(self) -> list[list[Segment]]:
        """Return each subject's segments, beginning with the subject who has the oldest event."""
        groups: dict[bytes, list[Segment]] = defaultdict(list)
        for segment in self._segments:
            groups[segment.subject].append(segment)
        return sorted(groups.values(), key=lambda group: min(segment.first_time for segment in group))

    def _batches(self, to_load: list[Segment]) -> Iterator[list[Segment]]:
        """Yield the segments in batches of about _ITEMS_AT_ONCE items."""
        batch: list[Segment] = []
        items = 0
        for segment in to_load:
            batch.append(segment)
            items += self._item_counts.get(segment.id, 0)
            if items >= _ITEMS_AT_ONCE:
                yield batch
                batch = []
                items = 0
        if batch:
            yield batch

    def _load(self, batch: list[Segment]) -> list[Entry]:
        """Open these segments' items, less those that a correction in any segment overrides."""
        ids = {segment.id for segment in batch}
        with_correctors = {segment.id: segment for segment in batch}
        for segment in batch:
            for corrector in self._correctors.get(segment.id, ()):
                with_correctors.setdefault(corrector.id, corrector)
        for subject in {segment.subject for segment in batch}:
            with_correctors.update((corrector.id, corrector) for corrector in self._item_correctors[subject])
        loaded = entries.load(self._tx, self.generation, list(with_correctors.values()), self._sees_held)
        if loaded.damaged:
            message = f"Nothing was exported: at least {loaded.damaged:,} items of {self.store.name} do not open."
            raise IntegrityFailure(message, self.store.command("repair"))
        own = [entry for entry in loaded.entries if entry.homes <= ids]
        exportable = list(filter(_may_be_exported, own))
        self._withheld[batch[0].id] = len(own) - len(exportable)
        return exportable


def _may_be_exported(entry: Entry) -> bool:
    imported = entry.item.imported
    return imported is None or detection.may_be_exported(imported)


def _without_original(entry: Entry) -> Entry:
    """Drop the record that an imported item came as. It may hold a vector, and no view reads it."""
    imported = entry.item.imported
    if imported:
        entry.item = replace(entry.item, imported=imported._replace(original=""))
    return entry
