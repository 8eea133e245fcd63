"""Find the events on which a user's probe rests, so that it can be made to go when they do."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments, sourceless_segments
from sourcekeep.ledger.histories.events import Event, OpenedSegment
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.quality.probe_rows import Home
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.text.values import find_values


class NoHome(Exception):
    """A probe cannot be kept. The argument says why, for its user."""


class Placed(NamedTuple):
    """A probe whose sources, if it gave any, are named in full, with the segments that it must go with."""

    probe: Probe
    homes: list[Home]


class _Candidate(NamedTuple):
    segment: Segment
    history: str
    event: Event


class Placer:
    """Places probes in a store's scope within one transaction. It opens each subject's events once."""

    def __init__(self, tx: Transaction, store: Store):
        self._tx = tx
        self._store = store
        self._sources = cache(self._open_sources)
        self._had_erasure = cache(self._look_for_erasure)
        self._sourceless_segment = cache(self._add_sourceless_segment)

    def place(self, probe: Probe) -> Placed:
        """Return a probe with its homes, or raise NoHome. One that rests on no event is given a home of its own."""
        placed = self.find(probe)
        if placed.homes:
            return placed
        return Placed(probe, [Home(self._sourceless_segment(probe.subject))])

    def find(self, probe: Probe) -> Placed:
        """Find a probe's homes, or raise NoHome. One that names no sources rests on the events that hold its answer."""
        sources = self._sources(probe.subject)
        if not sources:
            raise NoHome("its subject has no events in the store's scope")
        candidates = _candidates(sources)

        if probe.sources:
            cited = _named_by(probe, candidates)
            full_names = tuple((candidate.history, candidate.event.id) for candidate in cited)
            return Placed(replace(probe, sources=full_names, inferred=_is_inferred(probe, cited)), _homes(cited))
        cited = _holding_answer(probe, candidates)
        if cited:
            return Placed(probe, _homes(cited))
        if self._had_erasure(probe.subject):
            raise NoHome("no retained event holds its answer, which may have been erased; give it sources")
        return Placed(probe, homes=[])

    def _open_sources(self, subject: str) -> list[OpenedSegment]:
        tx = self._tx
        to_open = []
        for segment in self._store.segments(tx, self._hash(subject)):
            retained = segment.retained(tx.now)
            if retained:
                to_open.append((segment, retained))
        return list(events.open_segments(tx, to_open))

    def _look_for_erasure(self, subject: str) -> bool:
        in_any_scope = segments.in_scope(self._tx, self._store.row.tenant, self._hash(subject))
        return any(segment.erased or segment.awaits_erasure for segment in in_any_scope)

    def _add_sourceless_segment(self, subject: str) -> Segment:
        newest = self._sources(subject)[-1].segment
        return sourceless_segments.create_sourceless(self._tx, newest, subject)

    def _hash(self, subject: str) -> bytes:
        return self._tx.ledger.keys.subject(self._store.row.tenant, subject)


def _candidates(sources: list[OpenedSegment]) -> list[_Candidate]:
    candidates = []
    for source in sources:
        if source.label:
            candidates += [_Candidate(source.segment, source.label.history, event) for event in source.events]
    return candidates


def _named_by(probe: Probe, candidates: list[_Candidate]) -> list[_Candidate]:
    names = set(probe.sources)
    cited = []
    for candidate in candidates:
        event_id = candidate.event.id
        if (candidate.history, event_id) in names or ("", event_id) in names:
            cited.append(candidate)
    if len(cited) != len(names):
        raise NoHome("its sources do not each name one retained event; give both history and id")
    return cited


def _holding_answer(probe: Probe, candidates: list[_Candidate]) -> list[_Candidate]:
    """Return those that have the answer as it is spelled or, if there are none, in another spelling."""
    answer = probe.answer.casefold()
    literally = [candidate for candidate in candidates if answer in candidate.event.text.casefold()]
    return literally or [candidate for candidate in candidates if probe.answered_by(candidate.event.text)]


def _is_inferred(probe: Probe, cited: list[_Candidate]) -> bool:
    """Return whether none of the cited events spells the answer out. A code or the like cannot be inferred."""
    if any(value.kind in ("code", "email", "phone") for value in find_values(probe.answer)):
        return False
    return not any(probe.answered_by(candidate.event.text) for candidate in cited)


def _homes(cited: list[_Candidate]) -> list[Home]:
    homes: dict[int, Home] = {}
    for candidate in cited:
        home = homes.setdefault(candidate.segment.id, Home(candidate.segment))
        home.positions.append(candidate.event.position)
    return list(homes.values())
