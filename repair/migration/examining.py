"""Search the store of each side for a plan's probes, and put them to the reader of each side if there are readers.

Only the evidence that all sides share is searched, and only the probes that rest on it are put. If something that a
probe would show to a reader is deleted meanwhile, that probe is withdrawn and the others go on.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

from sourcekeep import results
from sourcekeep.errors import Denied
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion import disclosures
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.engine.watch import Progress
from sourcekeep.repair.migration import adopted_side
from sourcekeep.repair.migration.outcomes import SIDES, Outcome, Reading, SideName, locate_loss
from sourcekeep.repair.migration.probe_sources import ProbeSources, history_of
from sourcekeep.repair.migration.shared_evidence import SharedEvidence
from sourcekeep.repair.models import calls, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.quality import measures
from sourcekeep.repair.quality.probe import EventName, Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.recall.answering import Answer, Reader
from sourcekeep.repair.stores import entries, evidence
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

_MAX_SHOWN = 4  # of the events, or the items, that hold a probe's answer
_EXCERPT_CHARACTERS = 500


class BuiltSide(NamedTuple):
    """One side of a migration, ready to be examined."""

    store: Store  # with that side's options, which name its reader
    items: Generation | list[OutsideItem]  # the latter for an adopted store, as it was just read
    last_event: int | None = None  # a sequence number; items that draw only on later events are left out


@dataclass(frozen=True)
class _Recall:
    """What one store has for one probe."""

    hits: list[results.Item]
    right_items: list[results.Item]  # empty unless one of them holds the answer
    # A prompt has the answer if it has a hit from each of these lists: one for the answer, and one for each step to it.
    needed_hits: list[list[results.Item]]


@dataclass
class _Case:
    """One probe, with all that a reader may be shown for it and all that has been measured so far."""

    probe: Probe
    steps: tuple[EventName, ...]  # the sources that its user named, all of which the answer may take
    excerpts: list[results.Item]  # of its source events
    recalls: dict[SideName, _Recall]  # by store
    draws_on: set[int]  # the ids of the segments from which all of that comes
    outcome: Outcome
    withdrawn: bool = False


_Ask = Callable[[list[results.Item]], Answer]  # has one reader answer one probe from these items
_Round = Callable[[SideName, Reader, _Ask, _Case], None]


class Examination:
    """Measures how some probes fare on one or both sides.

    Everything is read when this is made, in the transaction that gave the probes. Once that has ended, call either
    `search` or `read`.
    """

    def __init__(
        self, tx: Transaction, sides: Mapping[SideName, BuiltSide], probes: Mapping[str, Probe], budget: Budget
    ):
        self._sides = sides
        self._budget = budget
        any_store = next(iter(sides.values())).store  # The sides differ only in their models.
        self._runtime = any_store.runtime
        self._tenant = any_store.row.tenant

        sources = ProbeSources(tx, any_store, list(probes.values()))
        self._subjects = list(sources.segments_by_subject)
        self._segments: list[Segment] = []
        for subject_segments in sources.segments_by_subject.values():
            self._segments += subject_segments

        generations = [side.items for side in sides.values() if isinstance(side.items, Generation)]
        has_adopted_side = len(generations) < len(sides)
        # An adopted item that names no subject may draw on anyone's events.
        in_scope = any_store.segments(tx) if has_adopted_side else self._segments
        self._shared = SharedEvidence(tx, generations, in_scope)
        self._entries = {name: self._load_entries(tx, side) for name, side in sides.items()}

        self._cases = []
        for probe_id, probe in probes.items():
            if sources.is_within(probe, self._shared):
                self._cases.append(_new_case(probe_id, probe, sources))
        self.last_event = sources.last_event()
        self.subject_sizes = _sizes_in_recorded_order(sources.segments_by_subject)

    def search(self) -> list[Outcome]:
        """Return the outcome of each probe, with no reader.

        Keywords can hide a poor embedder. So if both sides have vectors, they are searched by those alone as well.
        """
        if not self._cases:
            return []
        workers.run_one(self._search_stores, self._budget)
        with_vectors = [side for side in self._sides.values() if side.store.embedder]
        if len(with_vectors) == len(SIDES):
            workers.run_one(self._search_by_vectors, self._budget)
        return [case.outcome for case in self._cases]

    def read(self, progress: Progress, *, thorough: bool) -> list[Outcome]:
        """Return the outcome of each probe that was read to the end.

        `thorough` adds the control without memory, and finds where the answer to each missed probe was lost.
        """
        if not self._cases:
            return []
        workers.run_one(self._search_stores, self._budget)
        readers = self._load_readers()

        # Long prompts and short ones go in separate rounds, since a local model pads a batch to its longest.
        rounds: list[_Round] = [_answer_from_hits]
        if thorough:
            rounds.append(_explain_misses)
        total = len(readers) * len(rounds) * len(self._cases)
        done = 0
        for (side, reader), one_round in product(readers.items(), rounds):
            read = partial(self._read_case, one_round, side, reader)
            for finished in workers.run_all(read, self._cases, reader.spec.concurrency, self._budget):
                done += len(finished)
                progress(done, total)
        return [case.outcome for case in self._cases if not case.withdrawn]

    def _load_entries(self, tx: Transaction, side: BuiltSide) -> list[Entry]:
        if isinstance(side.items, list):
            return adopted_side.to_entries(tx, side.store, side.items, self._subjects)
        loaded = entries.load(tx, side.items, self._segments)
        if any(isinstance(other.items, list) for other in self._sides.values()):
            for entry in loaded.entries:  # Adopted notes have no vectors of ours, and both sides are searched alike.
                entry.item_space = None
        shared = [entry for entry in loaded.entries if all(map(self._shared.has_segment, entry.homes))]
        if side.last_event is not None:
            shared = [entry for entry in shared if entry.item.sources[0].seq <= side.last_event]
        return views.arrange(side.store, shared)

    def _search_stores(self) -> None:
        """Give each case what each store has for it."""
        probes = [case.probe for case in self._cases]
        for name, side in self._sides.items():
            arranged = self._entries[name]
            if isinstance(side.items, list) and side.store.kind == "embeddings":
                adopted_side.embed(side.store, arranged, self._budget)

            all_hits, all_milliseconds = measures.rank(side.store, probes, arranged, self._budget)
            under_cap, _ = views.capped(side.store, arranged)
            all_citing = measures.citing(probes, under_cap)
            for case, hits, citing, milliseconds in zip(
                self._cases, all_hits, all_citing, all_milliseconds, strict=True
            ):
                right_entries = _right_entries(case.probe, citing)
                for entry in (*hits, *right_entries):
                    case.draws_on |= entry.homes
                recall = _Recall(
                    hits=[views.item_view(entry) for entry in hits],
                    right_items=[views.item_view(entry) for entry in right_entries],
                    needed_hits=_needed_hits(case, hits, citing),
                )
                case.recalls[name] = recall
                case.outcome.covered[name] = measures.any_serves(citing, case.probe)
                case.outcome.retrieved[name] = measures.any_serves(hits, case.probe)
                if name == "new":
                    case.outcome.milliseconds = milliseconds

    def _search_by_vectors(self) -> None:
        probes = [case.probe for case in self._cases]
        for name, side in self._sides.items():
            all_hits, _ = measures.rank(side.store, probes, self._entries[name], self._budget, "dense")
            for case, hits in zip(self._cases, all_hits, strict=True):
                case.outcome.by_vectors[name] = measures.any_serves(hits, case.probe)

    def _load_readers(self) -> dict[SideName, Reader]:
        """Return each side's reader, once policy has let it see the evidence and any disclosure is on record."""
        specs = {}
        for name, side in self._sides.items():
            specs[name] = self._runtime.model(str(side.store.options.reader), "writer")

        with self._runtime.ledger.write() as tx:
            for name, spec in specs.items():
                check_reader(tx, self._sides[name].store, self._segments)
                if spec.remote:
                    disclosures.note_disclosure(tx, self._tenant, spec.name)

        def load() -> dict[str, Reader]:
            return {spec.name: Reader(spec, self._budget) for spec in specs.values()}

        by_model = workers.run_one(load, self._budget)
        return {name: by_model[spec.name] for name, spec in specs.items()}

    def _read_case(self, one_round: _Round, side: SideName, reader: Reader, case: _Case) -> None:
        """Take a probe through one round. No model is shown text that has been deleted or has changed its class."""

        def is_withdrawn() -> bool:
            with self._runtime.ledger.read() as tx:
                return case.withdrawn or not self._shared.is_intact(tx, case.draws_on)

        def ask(shown: list[results.Item]) -> Answer:
            if is_withdrawn():  # The reader may have the answer already, and then makes no call.
                raise calls.Withdrawn
            with calls.unless(is_withdrawn):
                return reader.ask(case.probe.question, shown)

        try:
            one_round(side, reader, ask, case)
        except calls.Withdrawn:
            case.withdrawn = True


def check_reader(tx: Transaction, store: Store, store_segments: list[Segment]) -> None:
    """Raise Denied unless policy lets the store's reader see every one of these segments that is kept."""
    classes = {segment.retention for segment in store_segments if segment.kept}
    denied = evidence.denied_classes(tx, classes, filter(None, [store.reader]))
    if denied:
        raise Denied(f"Policy does not let '{store.options.reader}' see the retention class '{min(denied)}'.")


def _answer_from_hits(side: SideName, reader: Reader, ask: _Ask, case: _Case) -> None:
    """Have one side's reader answer the probe from the hits of each store."""
    for store, recall in case.recalls.items():
        answer = ask(recall.hits)
        case.outcome.readings[side, store] = Reading(right=case.probe.accepts(answer.text))
        if side == store == "new":
            case.outcome.milliseconds += 1000 * answer.seconds
            case.outcome.usd = answer.usd


def _explain_misses(side: SideName, reader: Reader, ask: _Ask, case: _Case) -> None:
    """Have the reader answer with no memory. Where it missed, have it answer from the right items and events too."""

    def is_right_from(shown: list[results.Item]) -> bool:
        return case.probe.accepts(ask(shown).text)

    case.outcome.without_memory[side] = is_right_from([])
    for store, recall in case.recalls.items():
        reading = case.outcome.readings[side, store]
        if reading.right:
            continue
        covered = bool(recall.right_items)
        prompt = reader.in_prompt(recall.hits)
        loss = locate_loss(
            covered=covered,
            in_prompt=all(any(hit in prompt for hit in choices) for choices in recall.needed_hits),
            right_from_item=covered and is_right_from(recall.right_items),
            right_from_event=bool(case.excerpts) and is_right_from(case.excerpts),
        )
        case.outcome.readings[side, store] = replace(reading, loss=loss)


def _new_case(probe_id: str, probe: Probe, sources: ProbeSources) -> _Case:
    draws_on = sources.segments_of(probe)
    steps = probe.sources
    probe = sources.with_sources(probe)
    excerpts = [_excerpt(event, probe.answer) for event in sources.last_events(probe, _MAX_SHOWN)]
    outcome = Outcome(probe_id, probe.subject, history_of(probe), probe.tags)
    return _Case(probe, steps, excerpts, recalls={}, draws_on=draws_on, outcome=outcome)


def _excerpt(event: Event, answer: str) -> results.Item:
    """Return an event as an item for a reader. A long one is cut down to the text around the answer."""
    text = event.text
    if len(text) > _EXCERPT_CHARACTERS:
        answer_start = text.casefold().find(answer.casefold())
        start = max(0, answer_start - _EXCERPT_CHARACTERS // 2)
        text = text[start : start + _EXCERPT_CHARACTERS]
    return results.Item(
        text=text,
        origin="quoted",
        orphan=False,
        sources=[],
        fact=None,
        speaker=event.name or event.role,
        time=iso(event.time),
        status="current",
    )


def _right_entries(probe: Probe, citing: Sequence[Entry]) -> list[Entry]:
    """Choose, from the entries that cite a probe's sources, those that a perfect search would give."""
    with_answer = [entry for entry in citing if probe.answered_by(entry.text)]
    if not with_answer:
        return []
    chosen = with_answer[-_MAX_SHOWN:]
    if probe.sources:  # The answer may take several steps, and the other entries hold the earlier ones.
        chosen += [entry for entry in citing if entry not in with_answer]
    return chosen[: 2 * _MAX_SHOWN]


def _needed_hits(case: _Case, hits: list[Entry], citing: list[Entry]) -> list[list[results.Item]]:
    """Return the hits that hold a probe's answer, and then those of each step for which the store has an item.

    `citing` are the entries that cite the probe's sources. The same words in any other are not the answer.
    """
    relevant = [entry for entry in hits if entry in citing]
    needed = [[entry for entry in relevant if case.probe.answered_by(entry.text)]]
    for step in case.steps:
        from_step = [entry for entry in citing if any((source.history, source.id) == step for source in entry.sources)]
        if from_step:
            needed.append([entry for entry in relevant if entry in from_step])
    return [list(map(views.item_view, choices)) for choices in needed]


def _sizes_in_recorded_order(segments_by_subject: Mapping[str, list[Segment]]) -> dict[str, int]:
    """Return the bytes of text of each subject, beginning with the one who was recorded first."""

    def first_segment_id(subject: str) -> int:
        return next((segment.id for segment in segments_by_subject[subject]), 0)

    sizes = {}
    for subject in sorted(segments_by_subject, key=first_segment_id):
        sizes[subject] = sum(segment.size for segment in segments_by_subject[subject])
    return sizes
