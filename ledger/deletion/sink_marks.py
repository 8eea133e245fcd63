"""What a sink may go on holding.

Each published item carries a mark for every segment that it came from. So a sink is judged by what it is
seen to hold and by the ledger's present state, never by a record of what was sent to it.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from sourcekeep.errors import PolicyUnavailable
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Held, Sink
from sourcekeep.ledger.db.tables import SinkRow
from sourcekeep.ledger.deletion.holds import Holds
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.citations import Citations
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.policy.decisions import FOREVER

# The segment, its key revision, the events that were restricted already, whether it goes with the source, and the
# events that it cites. A mark without the last may cite any.
_MARK = re.compile(r"([0-9a-f]{1,15})\.([0-9a-f]+)\.([0-9a-f]+)(s?)(?:\.([0-9a-f]+))?")
_CLOCKS_APART = 300  # seconds; a time further ahead than this says nothing


def mark(segment: Segment, cited: int, *, needs_source: bool) -> str:
    """`cited` are the segment's events that the item came from; 0 if that is not known."""
    state = f"{segment.id:x}.{segment.revision:x}.{segment.restricted:x}{'s' * needs_source}"
    return f"{state}.{cited:x}" if cited else state


def have_sinks_look_again(tx: Transaction, tenant: str) -> None:
    """For a write that takes events out of view: each sink is then behind, and due for a purge."""
    if guarded.first(tx, SinkRow, SinkRow.tenant == tenant, SinkRow.closed == ""):
        tx.raise_epoch(tenant)


def refused_classes(tx: Transaction, sink: Sink, tenant: str, names: Iterable[str]) -> set[str]:
    policy = tx.ledger.policy(tx)
    return {name for name in names if not policy.sink_may_hold(sink.name, sink.tenant, sink.classes, tenant, name)}


def deadlines(tx: Transaction, sink: Sink, tenant: str, held: Sequence[Held]) -> dict[str, int]:
    """By id, until when each item may stay. A time that has passed condemns it."""
    by_mark, others = _deadlines_of(tx, sink, tenant, held), _Others(tx, tenant)

    def until(item: Held) -> int:
        own = others.until(item) if item.edited or not item.marks else FOREVER
        return min([own, *map(by_mark.__getitem__, item.marks)])

    return {item.id: until(item) for item in held}


def homes(tx: Transaction, held: Sequence[Held]) -> list[Segment]:
    """The segments that the items came from, as they are now."""
    matches = (_MARK.fullmatch(each) for item in held for each in item.marks)
    return segments.by_id(tx, {int(match[1], 16) for match in matches if match})


def _deadlines_of(tx: Transaction, sink: Sink, tenant: str, held: Sequence[Held]) -> dict[str, int]:
    """By mark."""
    parsed = {each: _MARK.fullmatch(each) for item in held for each in item.marks}
    found = {segment.id: segment for segment in homes(tx, held)}
    histories = segments.of_histories(tx, {segment.history for segment in found.values()})
    hidden = segments.out_of_view([segment for history in histories.values() for segment in history])
    refused = set[str]()
    with suppress(PolicyUnavailable):  # a deletion that has begun does not wait for the policy
        refused = refused_classes(tx, sink, tenant, {segment.retention for segment in found.values()})

    def deadline(match: re.Match[str]) -> int:
        segment = found.get(int(match[1], 16))
        if segment is None or segment.retention in refused or segment.doomed or not segment.memory_kept:
            return 0
        if segment.revision != int(match[2], 16) or segment.restricted & ~int(match[3], 16):
            return 0
        if hidden.get(segment.id, 0) & (int(match[5], 16) if match[5] else -1):
            return 0
        return segment.source_deadline * segment.source_kept if match[4] else segment.memory_deadline

    return {each: deadline(match) if match else 0 for each, match in parsed.items()}


class _Others:
    """Items that the agent wrote or edited go with their subject, their history, or an event that they cite.

    The ledger has no copy of them, so they stay for as long as a hold or a deferred erasure keeps the data.
    """

    def __init__(self, tx: Transaction, tenant: str):
        self._tx, self._tenant, self._holds = tx, tenant, Holds(tx, tenant, with_journal=True)
        self._citations: dict[bytes, Citations] = {}
        self._erased_at = cache(lambda name: tombstones.latest(tx, [name]))

    def until(self, item: Held) -> int:
        return 0 if item.subject and self._gone(item, item.subject) else FOREVER

    def _gone(self, item: Held, subject: str) -> bool:
        keys = self._tx.ledger.keys
        if self._holds.on_all_of(hashed := keys.subject(self._tenant, subject)):
            return False
        if hashed not in self._citations:
            found = segments.in_scope(self._tx, self._tenant, hashed)
            self._citations[hashed] = Citations(self._tx, self._tenant, found)
        citations = self._citations[hashed]
        cited = [places for each in item.source_ids if (places := citations.places(each, item.history))]
        if any(all(_destroyed(*place) for place in places) for places in cited):
            return True
        if any(segment.kept for places in cited for segment, _ in places):
            return False
        history = keys.history(self._tenant, subject, item.history or "")
        of_history = [segment for segment in citations.segments if segment.history == history]
        return self._erased(item, hashed, citations.segments) or self._erased(item, history, of_history)

    def _erased(self, item: Held, name: bytes, found: list[Segment]) -> bool:
        """What is dated after the erasure is a returning person's. What is undated is, once they have events again."""
        erased_at = self._erased_at(name)
        if erased_at == tombstones.NEVER or any(segment.doomed for segment in found):
            return False
        if item.time is None or item.time > self._tx.now + _CLOCKS_APART:
            return not any(segment.kept for segment in found)
        return item.time <= erased_at


def _destroyed(segment: Segment, position: int) -> bool:
    return bool(segment.erased >> position & 1) or not (segment.memory_kept or segment.never_retained)
