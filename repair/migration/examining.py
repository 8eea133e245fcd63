"""Put a plan's probes to readers, on the stores of both sides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from sourcekeep import results
from sourcekeep.errors import Denied, Stopped
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import deletions
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.engine.building import Progress
from sourcekeep.repair.migration.outcomes import Outcome, Reading, SideName, locate_loss
from sourcekeep.repair.models import workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.quality import measures
from sourcekeep.repair.quality.probes import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.answering import Reader
from sourcekeep.repair.stores import entries, evidence
from sourcekeep.repair.stores.stores import Store

_GIVEN = 4  # events or items, where a probe has more
_EVENT_CHARACTERS = 500


@dataclass(frozen=True)
class _Recall:
    """What one store has for one probe."""

    hits: list[results.Item]
    right_items: list[results.Item]  # empty unless one of them holds the answer
    retrieved: bool
    milliseconds: float


_Recalls = Mapping[SideName, list[_Recall]]


class Examination:
    def __init__(self, sides: Mapping[SideName, tuple[Store, Generation]], probes: Sequence[Probe], budget: Budget):
        """Each side's store names its reader."""
        self._sides, self._budget = sides, budget
        self._store = next(iter(sides.values()))[0]
        with self._store.runtime.ledger.read() as tx:
            subjects = dict.fromkeys(probe.subject for probe in probes)
            found = {subject: views.subject_segments(tx, self._store, subject) for subject in subjects}
            self._segments = [segment for group in found.values() for segment in group]
            self._shown = {segment.id: (segment, segment.retained(tx.now)) for segment in self._segments}
            self.probes, self._events = _with_events(tx, probes, found)
            self._arranged = {
                name: views.arrange(store, entries.load(tx, generation, self._segments).entries)
                for name, (store, generation) in sides.items()
            }
        oldest_first = sorted(found, key=lambda subject: found[subject][0].id if found[subject] else 0)
        self.sizes = {subject: sum(segment.size for segment in found[subject]) for subject in oldest_first}

    def run(self, progress: Progress, *, thorough: bool) -> list[Outcome]:
        """`thorough` adds the control without memory, and reads each missed probe two more ways."""
        recalls = workers.run_one(lambda: {name: self._recall(name) for name in self._sides}, self._budget)
        outcomes = [Outcome(probe.subject, history_of(probe)) for probe in self.probes]
        for name, recalled in recalls.items():
            for outcome, recall in zip(outcomes, recalled, strict=True):
                outcome.covered[name], outcome.retrieved[name] = bool(recall.right_items), recall.retrieved
        # Long prompts and short ones go apart, since a local model pads a batch to its longest.
        readers, steps, done = self._readers(), [self._read, self._explain][: 1 + thorough], 0
        for (name, reader), step in product(readers.items(), steps):
            work = partial(step, name, reader, recalls, outcomes)
            for ready in workers.run_all(work, range(len(outcomes)), reader.spec.concurrency, self._budget):
                self._check_evidence()
                progress(done := done + len(ready), len(readers) * len(steps) * len(outcomes))
        return outcomes

    def _recall(self, name: SideName) -> list[_Recall]:
        store, arranged = self._sides[name][0], self._arranged[name]
        ranked, milliseconds = measures.rank(store, self.probes, arranged, self._budget)
        recalls = []
        for probe, hits, cited, took in zip(
            self.probes,
            ranked,
            measures.citing(self.probes, views.capped(store, arranged)[0]),
            milliseconds,
            strict=True,
        ):
            holding = [entry for entry in cited if probe.answered_by(entry.text)]
            others = [entry for entry in cited if probe.sources and entry not in holding]  # the other steps of a chain
            right = [*holding[-_GIVEN:], *others][: 2 * _GIVEN] if holding else []
            retrieved = any(probe.answered_by(entry.text) for entry in hits)
            recalls.append(
                _Recall(list(map(views.item_view, hits)), list(map(views.item_view, right)), retrieved, took)
            )
        return recalls

    def _read(self, name: SideName, reader: Reader, recalls: _Recalls, outcomes: list[Outcome], at: int) -> None:
        probe = self.probes[at]
        for store, recalled in recalls.items():
            answer = reader.ask(probe.question, recalled[at].hits)
            milliseconds = recalled[at].milliseconds + 1000 * answer.seconds
            outcomes[at].readings[name, store] = Reading(probe.accepts(answer.text), milliseconds, answer.usd)

    def _explain(self, name: SideName, reader: Reader, recalls: _Recalls, outcomes: list[Outcome], at: int) -> None:
        probe, readings = self.probes[at], outcomes[at].readings

        def right_from(given: list[results.Item]) -> bool:
            return bool(given) and probe.accepts(reader.ask(probe.question, given).text)

        outcomes[at].without_memory[name] = probe.accepts(reader.ask(probe.question, []).text)
        for store in (store for store in recalls if not readings[name, store].right):
            recall = recalls[store][at]
            loss = locate_loss(
                covered=bool(recall.right_items),
                retrieved=recall.retrieved,
                right_from_item=right_from(recall.right_items),
                right_from_event=right_from(self._events[at]),
            )
            readings[name, store] = replace(readings[name, store], loss=loss)

    def _readers(self) -> dict[SideName, Reader]:
        specs = {
            name: store.runtime.model(str(store.options.reader), "writer") for name, (store, _) in self._sides.items()
        }
        with self._store.runtime.ledger.write() as tx:
            for name in specs:
                check_reader(tx, self._sides[name][0], self._segments)
                if specs[name].remote:
                    deletions.note_disclosure(tx, self._store.row.tenant, specs[name].name)
        loaded = workers.run_one(
            lambda: {spec.name: Reader(spec, self._budget) for spec in specs.values()}, self._budget
        )
        return {name: loaded[spec.name] for name, spec in specs.items()}

    def _check_evidence(self) -> None:
        """Text that was read before an erasure, its deadline or a change of class goes to no model after it."""
        with self._store.runtime.ledger.read() as tx:
            if not all(each.still_as(*self._shown[each.id], tx.now) for each in segments.by_id(tx, self._shown)):
                message = "Evidence was deleted, or moved to another retention class, while it was being read."
                self._budget.refuse(lost := Stopped("evidence_lost", message))
                raise lost


def check_reader(tx: Transaction, store: Store, found: list[Segment]) -> None:
    if denied := evidence.denied_classes(tx, {segment.retention for segment in found if segment.kept}, store.reader):
        raise Denied(f"Policy does not let '{store.options.reader}' see the retention class '{min(denied)}'.")


def history_of(probe: Probe) -> tuple[str, str]:
    return probe.subject, probe.sources[-1][0] if probe.sources else ""


def with_sources(tx: Transaction, store: Store, probes: Sequence[Probe]) -> list[Probe]:
    found = {subject: views.subject_segments(tx, store, subject) for subject in {probe.subject for probe in probes}}
    return _with_events(tx, probes, found)[0]


def _with_events(
    tx: Transaction, probes: Sequence[Probe], found: dict[str, list[Segment]]
) -> tuple[list[Probe], list[list[results.Item]]]:
    """Each probe with its sources filled in, from the events that hold its answer; and those events, to be read."""
    said: dict[str, dict[tuple[str, str], Event]] = defaultdict(dict)
    for subject, group in found.items():
        for opened in events.open_segments(tx, [(s, s.retained(tx.now)) for s in group if s.retained(tx.now)]):
            said[subject] |= {(opened.label.history, event.id): event for event in opened.events if opened.label}
    probes = [replace(probe, sources=probe.sources or _holding(probe, said[probe.subject])) for probe in probes]
    return probes, [
        [_as_item(said[probe.subject][each], probe) for each in probe.sources[-_GIVEN:] if each in said[probe.subject]]
        for probe in probes
    ]


def _holding(probe: Probe, said: dict[tuple[str, str], Event]) -> tuple[tuple[str, str], ...]:
    likely = {key: event for key, event in said.items() if probe.answer.casefold() in event.text.casefold()}
    return tuple(key for key, event in (likely or said).items() if probe.answered_by(event.text))


def _as_item(event: Event, probe: Probe) -> results.Item:
    start = max(0, event.text.casefold().find(probe.answer.casefold()) - _EVENT_CHARACTERS // 2)
    text = event.text if len(event.text) <= _EVENT_CHARACTERS else event.text[start : start + _EVENT_CHARACTERS]
    return results.Item(
        text, "quoted", False, [], None, event.name or event.role, iso(event.time), "current", None, None
    )
