"""Find earlier work that a build can use again: what the same recipe has made of the same events."""

from collections.abc import Sequence
from dataclasses import dataclass

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.items import Parts
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.stores import Store


@dataclass(frozen=True)
class Reusable:
    """The generations whose parts a repair may use again."""

    staged: Generation | None  # the work of a repair that was stopped
    base: Generation | None  # a finished one, which is usually the active one

    def best_first(self) -> list[Generation]:
        """Return those that there are. The staged one comes first, as it is the newer."""
        return [generation for generation in (self.staged, self.base) if generation]


@dataclass(frozen=True)
class EarlierWork:
    """What some generations hold for one segment."""

    row: MemoryHeader  # of the best generation that has one
    unit_keys: list[str]  # of that row's parts, in order
    parts: Parts  # of all the generations


def is_reusable(tx: Transaction, store: Store, generation: Generation, fingerprint: str, space: Space | None) -> bool:
    """Return whether the generation was built with this recipe, by the model that answers today, and in this space."""
    return (
        generation.fingerprint == fingerprint
        and generations.built_by_todays_model(tx, store, generation)
        and lies_in(generation, space)
    )


def lies_in(generation: Generation, space: Space | None) -> bool:
    """Return whether the generation's vectors lie in this space. With no space to compare, they do."""
    return space is None or space.same_as(Space(**generation.recipe["space"]))


def earlier_work(tx: Transaction, best_first: Sequence[Manifest], segments: list[Segment]) -> dict[int, EarlierWork]:
    """Return what the generations hold for the segments, by segment id. Rows that do not open are passed over."""
    segments_by_id = {segment.id: segment for segment in segments}
    work: dict[int, EarlierWork] = {}
    for manifest in reversed(best_first):
        readable = []
        for header in manifest.rows(tx, segments):
            segment = segments_by_id[header.segment]
            if header.readable(segment, tx.now):
                readable.append((header, segment))

        for row in memory.read(tx, readable):
            if row.body is None:
                continue
            parts = items.decode(row.body)
            unit_keys = list(parts)
            if row.segment.id in work:
                parts = work[row.segment.id].parts | parts
            work[row.segment.id] = EarlierWork(row.header, unit_keys, parts)
    return work
