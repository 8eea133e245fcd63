"""A store over time: the drills behind it, and the evidence that retention will leave it."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.ledger.base.times import iso_deadline
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.db.tables import Run
from sourcekeep.policy.decisions import FOREVER
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores import runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import LastDrill

_DRILLS_SHOWN = 30


class Expiry(NamedTuple):
    """A deadline, and how many source events it takes."""

    deadline: int
    events: int


@dataclass(frozen=True)
class PastDrill:
    """How a drill ended, with what it measured."""

    run: LastDrill
    gates: list[Gate]  # with the limits, as they were then


@dataclass(frozen=True)
class Outlook:
    """What the console charts for a store."""

    now: float
    retained: int  # source events
    expiries: list[Expiry]  # soonest first
    drills: list[PastDrill]  # oldest first
    # A rolling store's recovery ends at the first of these two times, and not at the first deadline.
    first_orphans: str | None  # when items would first outlive their source
    last_expiry: str | None  # when no event is left; None if some are kept for ever

    def left_at(self, time: float) -> int:
        """Return how many of today's source events will still be retained at that time."""
        expired = sum(expiry.events for expiry in self.expiries if expiry.deadline <= time)
        return self.retained - expired


def outlook(runtime: Runtime, permit: Permit, name: str) -> Outlook:
    """Return a store's recent drills, and the deadlines of its evidence."""
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        surveyed = store_evidence.survey_store(tx, store, store.known_makers)
        newest_first = runs.recent_drills(tx, store, _DRILLS_SHOWN)
        expiries = _expiries(surveyed)
        return Outlook(
            now=tx.now,
            retained=surveyed.retained,
            expiries=expiries,
            drills=[_past_drill(run) for run in reversed(newest_first)],
            first_orphans=_first_orphans(store, surveyed),
            last_expiry=iso_deadline(expiries[-1].deadline) if expiries else None,
        )


def _expiries(surveyed: Evidence) -> list[Expiry]:
    events_by_deadline: Counter[int] = Counter()
    for segment_id, event_mask in surveyed.usable.items():
        deadline = surveyed.segments[segment_id].source_deadline
        events_by_deadline[deadline] += event_mask.bit_count()
    return sorted(Expiry(deadline, events) for deadline, events in events_by_deadline.items())


def _first_orphans(store: Store, surveyed: Evidence) -> str | None:
    if store.kind == "embeddings":  # An index's items are the events themselves, and go with them.
        return None
    segments = [surveyed.segments[segment_id] for segment_id in surveyed.usable]
    deadlines = [segment.source_deadline for segment in segments if segment.memory_deadline > segment.source_deadline]
    return iso_deadline(min(deadlines, default=FOREVER))


def _past_drill(run: Run) -> PastDrill:
    gates = [Gate.from_stored(gate) for gate in run.report["gates"]]
    return PastDrill(runs.summary(run), gates)
