"""Keep the ledger's record of damaged events in step with what a repair or a drill has read."""

from collections.abc import Iterable

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.histories import damage_records, events, segments
from sourcekeep.ledger.histories.events import OpenedSegment
from sourcekeep.repair.models.budget import Budget

_SEGMENTS_AT_ONCE = 64


class Findings:
    """Which events did not open, in each segment that has been read in full."""

    def __init__(self) -> None:
        self._unreadable: dict[int, int] = {}  # a mask of events, by segment id

    def note(self, source: OpenedSegment) -> None:
        """Note what was unreadable. A segment without its key says nothing about damage."""
        if source.has_key:
            self._unreadable[source.segment.id] = source.unreadable

    def record(self, ledger: Ledger) -> None:
        """Write the findings to the ledger, unless it has them already."""
        with ledger.read() as tx:
            on_record = damage_records.known_damage(tx)
        if all(on_record.get(segment_id, 0) == mask for segment_id, mask in self._unreadable.items()):
            return
        with ledger.write() as tx:
            damage_records.record_damage(tx, self._unreadable)


def check_source(ledger: Ledger, segment_ids: Iterable[int], budget: Budget) -> None:
    """Read segments without building from them, to find damage, or to find that it has been mended."""
    findings = Findings()
    for batch in batching.batches(segment_ids, _SEGMENTS_AT_ONCE):
        budget.check_time()
        with ledger.read() as tx:
            to_open = []
            for segment in segments.by_id(tx, batch):
                retained = segment.retained(tx.now)
                if retained:
                    to_open.append((segment, retained))
            for source in events.open_segments(tx, to_open):
                findings.note(source)
    findings.record(ledger)
