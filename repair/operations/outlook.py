"""A store over time: the drills behind it, and the evidence that retention will leave it."""

from collections import Counter
from dataclasses import dataclass

from sourcekeep.ledger.core.callers import Permit
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores import runs, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import LastDrill

_DRILLS = 30


@dataclass(frozen=True)
class PastDrill:
    run: LastDrill
    gates: list[Gate]  # with the limits, as they were then


@dataclass(frozen=True)
class Outlook:
    now: float
    retained: int
    expiries: list[tuple[int, int]]  # each deadline, and how many events it takes; soonest first
    drills: list[PastDrill]  # oldest first

    def left_at(self, time: float) -> int:
        return self.retained - sum(events for deadline, events in self.expiries if deadline <= time)


def outlook(runtime: Runtime, permit: Permit, name: str) -> Outlook:
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        found = adoptions.survey(tx, store, store.spec_if_known)
        expiries: Counter[int] = Counter()
        for segment, mask in found.usable.items():
            expiries[found.segments[segment].source_deadline] += mask.bit_count()
        drills = [
            PastDrill(runs.summary(run), [Gate(**gate) for gate in run.report["gates"]])
            for run in runs.recent_drills(tx, store, _DRILLS)
        ]
        return Outlook(tx.now, found.retained, sorted(expiries.items()), drills[::-1])
