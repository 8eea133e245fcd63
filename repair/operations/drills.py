"""Drills: rebuild from source into memory, with the real model and limits; grade it; throw it away."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from sourcekeep import results
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.ledger.histories import events
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.adoption.linking import Link
from sourcekeep.repair.engine import building
from sourcekeep.repair.engine.attempts import Attempt, Watch, alone
from sourcekeep.repair.engine.building import Built
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.quality import gates, probes
from sourcekeep.repair.quality.fidelity import ANYONE, Comparison
from sourcekeep.repair.quality.gates import Coverage, Gate
from sourcekeep.repair.quality.grading import Grade, Sample
from sourcekeep.repair.stores import entries, generations, runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.proving import OF_SPEND
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import recoverability
from sourcekeep.repair.verdict.verdict import evidence_reasons
from sourcekeep.results import Limits, Live, Reason, Spend, Status

# Student's t, one-sided at 95%, by degrees of freedom.
_T = {1: 6.31, 2: 2.92, 3: 2.35, 4: 2.13, 5: 2.02, 7: 1.89, 10: 1.81, 20: 1.72}
_LEAST_MARGIN = 1.1
_MARGIN_OF_ONE = 2.0
_INTERRUPTED = Reason(
    "interrupted",
    "It was interrupted, and too little of its limits was left to begin again. That proves nothing, either way.",
    "sourcekeep drill STORE",
)


@dataclass(frozen=True)
class SampleSize:
    histories: int
    of: int


@dataclass(frozen=True)
class DrillReport:
    store: str
    writer: str
    passed: bool
    reasons: list[Reason]
    spent: Spend
    limits: Limits
    gates: list[Gate]
    live: Live
    coverage: Coverage | None
    sampled: bool
    sample: SampleSize | None
    estimate: Spend | None  # for a sample: the upper estimate for the whole store
    evidence: results.Evidence
    status: Status  # the verdict afterwards: passing accepts no loss
    report: dict[str, Any] | None = None  # all of the above, signed

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else 6 if self.evidence.retained else 4


def drill(
    runtime: Runtime,
    permit: Permit,
    name: str,
    sample: int | None = None,
    watch: Watch | None = None,
    afterwards: Callable[[DrillReport], DrillReport] = lambda report: report,
) -> DrillReport:
    """`afterwards` may add to the report before it is signed."""
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    with alone(store, "drill"), events.noting_unsoundness(runtime.ledger):
        job = _Drill(store, permit, watch or Watch())
        with job.budget.limiting_waits():
            report = job.run(sample, adoptions.refresh(store))
    report = afterwards(report)
    with runtime.ledger.read() as tx:
        who = {
            "tenant": permit.tenant,
            "principal": permit.principal.id,
            "purpose": permit.purpose,
            "time": iso_second(tx.clock.own),
        }
    statement = {key: value for key, value in asdict(report).items() if key != "report"}
    statement |= {"store": store.row.public_name, "reasons": [reason.code for reason in report.reasons]}
    with job.budget.limiting_waits():
        return replace(report, report=proofs.attest(runtime.ledger, {**statement, **who, "action": "drill"}))


class _Drill:
    def __init__(self, store: Store, permit: Permit, watch: Watch):
        self._store, self._permit, self._ledger = store, permit, store.runtime.ledger
        self._attempt = Attempt(store, "drill", watch)
        self.budget = self._attempt.budget
        self._grade = Grade()
        self._space: Space | None = None

    def run(self, histories: int | None, adopted_items: list[Held]) -> DrillReport:
        store, attempt = self._store, self._attempt
        with self._ledger.write() as tx:
            tx.record(self._permit, "drill.start", store=store.row.id, model=store.model_name)
            found = self._survey(tx)
            damaged, probed = set(events.known_damage(tx)), probes.subjects_probed(tx, store, found.segments)
        with self._ledger.read() as tx:
            links = adoptions.to_give_back(tx, store, adopted_items) if adopted_items else []
        wanted, size = _choose(found, histories, {link.subject for link in links})
        comparison = _comparison(found, wanted, links) if adopted_items else None

        with attempt.running():
            attempt.build.check_source((damaged & found.segments.keys()) | (found.usable.keys() - wanted.keys()))
            if wanted:
                sample = Sample(store, found, wanted, probed)
                builder, self._space = building.prepare(store, attempt.budget)
                attempt.build.run(builder, wanted, lambda tx, found: {}, partial(self._take_in, sample, comparison))
                building.check_space(store, self._space, attempt.budget)
                self._grade = sample.grade(attempt.build, thorough=True)
                if comparison:
                    self._grade.gates.append(comparison.gate(store.min_fidelity))
                attempt.budget.check_spend()
                attempt.budget.check_time()
        return self._conclude(found, size)

    def _take_in(self, sample: Sample, comparison: Comparison | None, ready: list[Built]) -> None:
        sample.keep(ready)
        if comparison is None:
            return
        whole = [built for built in ready if built.complete]
        with self._ledger.read() as tx:
            labels = events.labels(tx, [built.segment for built in whole])
            for built in whole:
                if label := labels.get(built.segment.id):
                    rebuilt = entries.from_parts(tx, [(built.segment, label, built.in_order())], {})
                    comparison.add(built.segment.subject, rebuilt)

    def _survey(self, tx: Transaction) -> Evidence:
        return adoptions.survey(tx, self._store, self._store.spec)

    def _conclude(self, found: Evidence, sample: SampleSize | None) -> DrillReport:
        store, attempt, build = self._store, self._attempt, self._attempt.build
        built = found.size(build.effort)  # less than was wanted, if some of it was erased meanwhile
        margin = _margin(found, build.effort) if sample else 1.0
        spent, whole = attempt.budget.spent(), None
        if not attempt.reasons and built:
            whole = (
                runs.scaled(store, attempt.run(built, from_scratch=True, margin=margin), found.size())
                if sample
                else None
            )
            self._grade.gates += gates.cost_gates(whole or spent, store.limits)
        attempt.reasons += map(attempt.reason, gates.failures(self._grade.gates))
        if attempt.budget.inherited and attempt.reasons and all(each.code in OF_SPEND for each in attempt.reasons):
            attempt.reasons[:] = [attempt.reason(_INTERRUPTED)]
        with self._ledger.read() as tx:
            store = replace(store, row=stores.find_again(tx, store))
            found = self._survey(tx)
            live = self._live(tx, store, found)
        with self._ledger.write() as tx:
            if not built and not attempt.reasons:  # it proves nothing, either way
                attempt.reasons += evidence_reasons(
                    replace(recoverability.evidence_facts(tx, store, None, found, tx.now), retained=0)
                )[-1:]
            elif all(reason.code not in ("cancelled", _INTERRUPTED.code) for reason in attempt.reasons):
                # A drill that stopped has no gates for its cost, which is what its record must show most.
                measured = {gate.name: gate for gate in (*gates.cost_gates(spent, store.limits), *self._grade.gates)}
                more = {"sampled": bool(sample), "live": asdict(live), "gates": list(map(asdict, measured.values()))}
                runs.record(tx, store, attempt.run(built, from_scratch=True, margin=margin, **more))
            now = stores.find(store.runtime, tx, store.row.tenant, store.name)
            verdict = recoverability.judge(tx, now, generations.active(tx, now), self._survey(tx), tx.now)
        coverage = gates.coverage(build.tally) if build.tally["facts"] else None
        return DrillReport(
            store.name, store.model_name, not attempt.reasons, attempt.reasons, spent, store.limits, self._grade.gates,
            live, coverage, bool(sample), sample, whole, verdict.evidence, verdict.status,
        )  # fmt: skip

    def _live(self, tx: Transaction, store: Store, found: Evidence) -> Live:
        """Against the rebuild, all of a generation is stale if it has another recipe or lies in another space."""
        active = generations.active(tx, store)
        if active is None and (adopted := adoptions.summary(tx, store)):
            return recoverability.adopted_live(adopted)
        live = generations.live(tx, active, found, tx.now, open_rows=True)
        answerer = self._attempt.budget.answerers.first(store.model_name)
        same_model = active is not None and (not answerer or active.recipe.get(ANSWERED_BY) in (None, answerer))
        same_recipe = active is not None and active.fingerprint == self._attempt.fingerprint and same_model
        if active and same_recipe and (self._space is None or self._space.same_as(Space(**active.recipe["space"]))):
            return live
        return replace(live, stale=found.retained)


def _choose(found: Evidence, count: int | None, compared: set[bytes]) -> tuple[dict[int, int], SampleSize | None]:
    """What to rebuild. `compared` are the subjects of an adopted store's items."""
    wanted = generations.wanted(found)
    subjects = {found.segments[each].history: found.segments[each].subject for each in wanted}  # by history
    if count is None or count >= len(subjects) or ANYONE in compared:
        return wanted, None
    chosen = _whole_subjects(subjects, count, compared) if compared else set(random.sample(sorted(subjects), count))
    if len(chosen) == len(subjects):
        return wanted, None
    sampled = {each: mask for each, mask in wanted.items() if found.segments[each].history in chosen}
    return sampled, SampleSize(len(chosen), len(subjects))


def _whole_subjects(subjects: dict[bytes, bytes], count: int, compared: set[bytes]) -> set[bytes]:
    """At least `count` histories. An item may rest on any of its subject's, so each subject is taken whole."""
    histories = defaultdict(list)
    for history, subject in subjects.items():
        histories[subject].append(history)
    shuffled = random.sample(list(histories), len(histories))
    chosen: set[bytes] = set()
    for subject in sorted(shuffled, key=lambda subject: subject not in compared):
        if len(chosen) < count:
            chosen.update(histories[subject])
    return chosen


def _comparison(found: Evidence, wanted: dict[int, int], links: list[Link]) -> Comparison:
    """For the items of all subjects but those that a sample leaves out."""
    left_out = {found.segments[each].subject for each in generations.wanted(found).keys() - wanted.keys()}
    return Comparison((link.subject, link.item.text) for link in links if link.subject not in left_out)


def _margin(found: Evidence, effort: dict[int, float]) -> float:
    """The upper 95% bound of effort for each byte, over its mean: a ratio estimate, with histories as the units."""
    members: dict[bytes, list[int]] = {}
    for each in effort:
        members.setdefault(found.segments[each].history, []).append(each)
    pairs = [(sum(effort[each] for each in group), found.size(group)) for group in members.values()]
    if len(pairs) < 2:
        return _MARGIN_OF_ONE
    mean_effort, mean_size = (statistics.fmean(column) for column in zip(*pairs, strict=True))
    error = statistics.stdev(spent - mean_effort / mean_size * size for spent, size in pairs) / len(pairs) ** 0.5
    t = _T[max(freedom for freedom in _T if freedom < len(pairs))]
    return float(round(max(_LEAST_MARGIN, 1 + t * error / mean_effort), 4))
