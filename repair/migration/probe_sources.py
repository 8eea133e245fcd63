"""Find the source events that hold the answers to probes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores.stores import Store

_EventsBySource = Mapping[tuple[str, str], Event]  # by the history's name and the event's id


class ProbeSources:
    """The retained events of every subject that some probes ask about."""

    def __init__(self, tx: Transaction, store: Store, probes: Sequence[Probe]):
        self.segments_by_subject: dict[str, list[Segment]] = {}
        self._events_by_subject: dict[str, _EventsBySource] = {}
        for subject in dict.fromkeys(probe.subject for probe in probes):
            subject_segments = views.subject_segments(tx, store, subject)
            self.segments_by_subject[subject] = subject_segments
            self._events_by_subject[subject] = _retained_events(tx, subject_segments)

    def with_sources(self, probe: Probe) -> Probe:
        """Return the probe with its sources. One that names none is given the events that hold its answer."""
        if probe.sources:
            return probe
        subject_events = self._events_by_subject[probe.subject]
        answer = probe.answer.casefold()
        verbatim = {source: event for source, event in subject_events.items() if answer in event.text.casefold()}
        candidates = verbatim or subject_events
        sources = tuple(source for source, event in candidates.items() if probe.answered_by(event.text))
        return replace(probe, sources=sources)

    def last_events(self, probe: Probe, count: int) -> list[Event]:
        """Return the events of the probe's last `count` sources, less any that is no longer retained."""
        subject_events = self._events_by_subject[probe.subject]
        return [subject_events[source] for source in probe.sources[-count:] if source in subject_events]


def history_of(probe: Probe) -> tuple[str, str]:
    """Return the subject and the name of the history that a probe counts towards: that of its last source."""
    if not probe.sources:
        return probe.subject, ""
    history, _ = probe.sources[-1]
    return probe.subject, history


def _retained_events(tx: Transaction, segments: list[Segment]) -> _EventsBySource:
    wanted = []
    for segment in segments:
        retained = segment.retained(tx.now)
        if retained:
            wanted.append((segment, retained))

    by_source = {}
    for opened in events.open_segments(tx, wanted):
        if opened.label:
            for event in opened.events:
                by_source[opened.label.history, event.id] = event
    return by_source
