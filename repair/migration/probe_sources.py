"""Find the source events that hold the answers to probes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.migration.shared_evidence import SharedEvidence
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import masking
from sourcekeep.repair.stores.stores import Store


class _Placed(NamedTuple):
    segment: int  # its id
    event: Event


_EventsBySource = Mapping[tuple[str, str], _Placed]  # by the history's name and the event's id


class ProbeSources:
    """The retained events of every subject that some probes ask about."""

    def __init__(self, tx: Transaction, store: Store, probes: Sequence[Probe]):
        self.segments_by_subject: dict[str, list[Segment]] = {}
        self._events_by_subject: dict[str, _EventsBySource] = {}
        for subject in dict.fromkeys(probe.subject for probe in probes):
            subject_segments = views.subject_segments(tx, store, subject)
            self.segments_by_subject[subject] = subject_segments
            self._events_by_subject[subject] = _retained_events(tx, store, subject_segments)

    def with_sources(self, probe: Probe) -> Probe:
        """Return the probe with its sources. One that names none is given the events that hold its answer."""
        if probe.sources:
            return probe
        candidates = self._spelling_out(probe) or self._events_by_subject[probe.subject]
        sources = tuple(source for source, placed in candidates.items() if probe.answered_by(placed.event.text))
        return replace(probe, sources=sources)

    def is_within(self, probe: Probe, shared: SharedEvidence) -> bool:
        """Return whether every side has all the events that a probe names, or else one that holds its answer."""
        subject_events = self._events_by_subject[probe.subject]

        def is_shared(source: tuple[str, str]) -> bool:
            placed = subject_events.get(source)
            return placed is not None and shared.has_event(placed.segment, placed.event.position)

        if probe.sources:
            return all(map(is_shared, probe.sources))
        return any(map(is_shared, self.with_sources(probe).sources or subject_events))

    def segments_of(self, probe: Probe) -> set[int]:
        """Return the ids of the segments with which a probe may go. If no event holds its answer, that is any."""
        subject_events = self._events_by_subject[probe.subject]
        sources = self.with_sources(probe).sources
        if not sources:
            return {segment.id for segment in self.segments_by_subject[probe.subject]}
        if not probe.sources:
            sources += tuple(self._spelling_out(probe))
        return {subject_events[source].segment for source in sources if source in subject_events}

    def last_events(self, probe: Probe, count: int) -> list[Event]:
        """Return the events of the probe's last `count` sources, less any that is no longer retained."""
        subject_events = self._events_by_subject[probe.subject]
        return [subject_events[source].event for source in probe.sources[-count:] if source in subject_events]

    def last_event(self) -> int:
        """Return the sequence number of the newest of all these events, or 0 if there is none."""
        newest = 0
        for subject_events in self._events_by_subject.values():
            for placed in subject_events.values():
                newest = max(newest, placed.event.seq)
        return newest

    def _spelling_out(self, probe: Probe) -> _EventsBySource:
        """Return the events that have the answer as it is spelled, even within a longer word."""
        answer = probe.answer.casefold()
        subject_events = self._events_by_subject[probe.subject]
        return {source: placed for source, placed in subject_events.items() if answer in placed.event.text.casefold()}


def history_of(probe: Probe) -> tuple[str, str]:
    """Return the subject and the name of the history that a probe counts towards: that of its last source."""
    if not probe.sources:
        return probe.subject, ""
    history, _ = probe.sources[-1]
    return probe.subject, history


def _retained_events(tx: Transaction, store: Store, segments: list[Segment]) -> _EventsBySource:
    wanted = []
    for segment in segments:
        retained = segment.retained(tx.now)
        if retained:
            wanted.append((segment, retained))

    by_source = {}
    for opened in masking.open_source(tx, store, wanted):
        if opened.label:
            for event in opened.events:
                by_source[opened.label.history, event.id] = _Placed(opened.segment.id, event)
    return by_source
