"""Divide work for a pipeline, which is shown one whole subject at a time. Any change redoes the subject."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.items import Part
from sourcekeep.repair.builders.protocol import Unit
from sourcekeep.repair.engine import damage, dividing, planning, reuse
from sourcekeep.repair.engine.work import Built, Divided, Made, Pool, Task, Wanted
from sourcekeep.repair.pipelines import batches
from sourcekeep.repair.pipelines.replaying import Replayer, SubjectSource
from sourcekeep.repair.stores import masking
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.text.values import find_values

_PART = "pipeline"  # the key of the one part that each segment has
_FIRM_KINDS = ("code", "email", "phone", "amount")


class SubjectDivider:
    """Divides subjects for one pipeline. `reusable` are generations of the same recipe, the best first."""

    def __init__(self, store: Store, replayer: Replayer, reusable: Sequence[Generation]):
        self.width = replayer.width
        self.damage = damage.Findings()
        self._store = store
        self._replayer = replayer
        self._reusable = [Manifest(generation) for generation in reusable]

    def in_batches(self, wanted: Wanted) -> Iterator[Wanted]:
        """Yield the wanted segments of whole subjects, about as many at a time as one transaction should read."""
        by_subject: dict[bytes, Wanted] = defaultdict(dict)
        for segment_ids in batching.batches(wanted):
            with self._store.runtime.ledger.read() as tx:
                for segment in segments.by_id(tx, segment_ids):
                    by_subject[segment.subject][segment.id] = wanted[segment.id]

        batch: Wanted = {}
        for theirs in by_subject.values():
            batch |= theirs
            if len(batch) >= dividing.SEGMENTS_AT_ONCE:
                yield batch
                batch = {}
        if batch:
            yield batch

    def divide(self, batch: Wanted) -> Iterator[Divided]:
        """Yield each subject of the batch, which must have all their wanted segments."""
        divided = []
        with self._store.runtime.ledger.read() as tx:
            usable = dividing.still_usable(tx, self._store, batch)
            for shown in _by_subject(usable):
                theirs = segments.in_scope(tx, self._store.row.tenant, shown[0].subject)
                shown_ids = {segment.id for segment in shown}
                left_out = [segment for segment in theirs if segment.id not in shown_ids]
                divided.append(self._reuse(tx, batch, shown, left_out) or self._read(tx, batch, shown, left_out))
        yield from divided

    def perform(self, task: Task) -> Made | None:
        """Replay one subject, or return None if it is withdrawn meanwhile. Several threads may call this at once."""
        replayed = self._replayer.replay(task.unit.material, task.is_withdrawn)
        if replayed is None:
            return None
        parts = [Part(replayed.items.get(built.segment.id, [])) for built in task.results]
        parts[0].tally = _tally(task.unit.material, items=sum(len(part.items) for part in parts))
        parts[0].tally += Counter(replies=replayed.replies, filtered=replayed.filtered)
        return Made(parts, replayed.tokens)

    def close(self) -> None:
        """End the pipeline's processes."""
        self._replayer.close()

    def _reuse(self, tx: Transaction, batch: Wanted, shown: list[Segment], left_out: list[Segment]) -> Divided | None:
        """Return the subject's items from a generation that was made of just these events, if there is one."""
        retained_others = {segment.id: segment for segment in left_out if segment.retained(tx.now)}

        for manifest in self._reusable:
            other_rows = manifest.rows(tx, retained_others.values())
            if any(row.readable(retained_others[row.segment], tx.now) for row in other_rows):
                continue  # It was also shown what is now out of view.

            earlier = reuse.earlier_work(tx, [manifest], shown)
            if len(earlier) < len(shown):
                continue
            if not all(planning.is_up_to_date(work.row, batch[segment_id]) for segment_id, work in earlier.items()):
                continue

            results = []
            for segment in shown:
                work = earlier[segment.id]
                results.append(Built(segment, batch[segment.id], work.parts, work.unit_keys, reused_row=work.row))
            return Divided(_pooled(results, left_out), tasks=[])
        return None

    def _read(self, tx: Transaction, batch: Wanted, shown: list[Segment], left_out: list[Segment]) -> Divided:
        to_open = [(segment, segment.retained(tx.now)) for segment in shown]
        results = []
        sources = []
        subject = ""

        for source in events.open_segments(tx, to_open):
            self.damage.note(source)
            covers = batch[source.segment.id] & ~source.unreadable
            covered = [event for event in source.events if covers >> event.position & 1]
            masked = masking.for_build(self._store, covered)
            results.append(Built(source.segment, covers, masked.parts, unit_keys=[_PART, *masked.parts]))
            if source.label:
                subject = source.label.subject
                sources.append(batches.Shown(source.segment.id, source.label.history, masked.events))

        arranged = batches.arrange(sources, subject)
        if not self._store.options.keep_secrets:
            arranged = [batch.with_options_masked() for batch in arranged]
        material = SubjectSource(subject, arranged)
        task = Task(_pooled(results, left_out), Unit(_PART, material), self._replayer.forecast(material))
        return Divided(results, [task])


def _tally(source: SubjectSource, items: int) -> Counter[str]:
    """Count what the writer's gate asks of a subject: the items or, with none, the events that state a firm value."""
    if items:
        return Counter(model_items=items)

    said = [event.text for batch in source.batches for event in batch.events if event.role == "user"]
    return Counter(firm=sum(any(value.kind in _FIRM_KINDS for value in find_values(text)) for text in said))


def _by_subject(among: Iterable[Segment]) -> Iterable[list[Segment]]:
    groups = defaultdict(list)
    for segment in among:
        groups[segment.subject].append(segment)
    return groups.values()


def _pooled(results: list[Built], left_out: list[Segment]) -> list[Built]:
    pool = Pool(results, [segment.id for segment in left_out])
    for built in results:
        built.pool = pool
    return results
