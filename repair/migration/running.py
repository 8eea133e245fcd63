"""Run a plan. The store's active generation, recipe and reader stay as they are.

1. Check that the evidence is there, and that both sides and the probes are as planned.
2. Build the new store from source, beside the active one; and bring a copy of the old one up to date.
3. Put every probe to both readers on both stores.
4. Rehearse the cutover and the rollback, in a transaction that is thrown away.
5. Judge, check the evidence again, and sign the report, whatever it says.
"""

from dataclasses import asdict, replace

from sourcekeep.errors import Conflict, MissingExtra, Stopped
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine.attempts import Watch, alone
from sourcekeep.repair.migration import judging, preconditions, records, summaries, switching
from sourcekeep.repair.migration.examining import Examination
from sourcekeep.repair.migration.judging import Gate, Judge
from sourcekeep.repair.migration.outcomes import SideName
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import repairs
from sourcekeep.repair.operations.repairs import Side
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.evidence import Losses
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import recoverability
from sourcekeep.results import Reason, Spend

_MEANINGS = {
    "forward": "The new reader on the old store, less its own baseline,",
    "backward": "The old reader on the new store, less its own baseline,",
    "old_lift": "The old baseline, less the same reader's score with no memory,",
    "new_lift": "The new baseline, less the same reader's score with no memory,",
    "latency_ms": "The 95th percentile of an answer's time, in ms,",
    "answer_usd": "The mean cost of an answer, in dollars,",
    "quality": "The new baseline, less the old,",
}


def run(runtime: Runtime, permit: Permit, name: str, watch: Watch | None = None) -> MigrationReport:
    record = switching.find(runtime, permit, name)
    with alone(record.store, "migration"), Budget(record.limits).limiting_waits():
        adoptions.refresh(record.store)
        return _Run(record, permit, watch or Watch()).run()


class _Run:
    def __init__(self, record: Record, permit: Permit, watch: Watch):
        self._record, self._permit, self._watch, self._ledger = record, permit, watch, record.store.runtime.ledger
        self._report, self._spent = MigrationReport.of(record), Spend()
        self._losses: Losses = {}

    def run(self) -> MigrationReport:
        with self._ledger.write() as tx:
            self._record = record = self._record.again(tx)
            if (state := records.state(record.row, tx.now)) not in records.TESTING:
                raise Conflict(f"'{record.row.name}' is {state.replace('_', ' ')}.", "make a new plan")
            record.save(tx, "failed")  # so that a run that is killed cannot leave an earlier pass standing
            tx.record(self._permit, "migration.start", migration=record.row.id, plan=record.row.work["fingerprint"])
            self._losses = preconditions.losses(tx, record)
        try:
            if self._as_planned() and self._build("new") and self._build("old"):  # 1, 2
                self._examine()  # 3, 4
        except (Stopped, MissingExtra) as error:
            step = "make a plan with a higher limit" if error.code.startswith("max_") else error.next_step
            self._report.reasons.append(Reason(error.code, error.message, step))
        return self._conclude()  # 5

    def _as_planned(self) -> bool:
        record, report = self._record, self._report
        with self._ledger.read() as tx:
            report.reasons = preconditions.missing_evidence(tx, record)
            if not report.reasons and records.commitment(record.probes(tx)) != record.row.plan["probes"]["commitment"]:
                message = preconditions.NO_PATH + "some of the plan's probes have gone with their evidence."
                report.reasons.append(Reason("probes_lost", message, "make a new plan"))
            active, found = generations.active(tx, record.store), adoptions.survey(tx, record.store, None)
            report.accepted_losses = recoverability.accepted_losses(record.store, active, found)
        report.repair_path_exists = not report.reasons
        if not report.reasons:
            budget = self._budget()
            spaces = preconditions.measure_spaces(record, budget)
            self._spent = self._spent.plus(budget.spent())
            with self._ledger.read() as tx:
                report.reasons = preconditions.changed(tx, record, spaces)
        return not report.reasons

    def _build(self, name: SideName) -> bool:
        """The new side uses nothing again but its own earlier work, so it is a whole new store or index."""
        record, store = self._record, self._record.side(name)
        base = record.store.row.active if name == "old" else None
        side = Side(record.owner(name), base, store.limits.within(record.limits.less(self._spent)), despite_loss=True)
        built = repairs.build_side(store, self._permit, side, self._watch)
        self._spent = self._spent.plus(built.spent)
        self._report.reasons += [
            replace(r, message=f"The {name} store was not built. {r.message}")
            for r in switching.resumable(built.reasons)
        ]
        if name == "new":
            earlier = Spend() if built.from_scratch else Spend(**record.row.work.get("rebuild", {}))
            self._report.rebuild = earlier.plus(built.spent)
            self._report.gates.append(judging.yes_no_gate("rebuild", not built.reasons))
        return not built.reasons

    def _examine(self) -> None:
        record, report, budget = self._record, self._report, self._budget()
        with self._ledger.read() as tx:
            old, new, probes = record.staged(tx, "old"), record.staged(tx, "new"), record.probes(tx)
        if old is None or new is None:
            raise Stopped("cancelled", "The plan was replaced meanwhile.")
        if not probes:
            return
        try:
            sides: dict[SideName, tuple[Store, Generation]] = {
                "old": (record.side("old"), old),
                "new": (record.side("new"), new),
            }
            examination = Examination(sides, list(probes.values()), budget)
            judge = Judge(examination.run(self._watch.progress, thorough=True), record.thresholds)
            budget.check_spend()
            spaces = preconditions.measure_spaces(record, budget)
        finally:
            budget.close()
            self._spent = self._spent.plus(budget.spent())
        report.forward, report.backward = judge.direction("new", "old"), judge.direction("old", "new")
        report.findings = judge.findings(report.rebuild, dict(examination.sizes.items()))
        report.gates += [*judge.gates(), judging.yes_no_gate("rollback", switching.rehearse(record))]
        with self._ledger.read() as tx:
            report.reasons += preconditions.changed(tx, record.again(tx), spaces)

    def _conclude(self) -> MigrationReport:
        report = self._report
        with self._ledger.exclusive():
            with self._ledger.read() as tx:
                record = self._record.again(tx)
                if lost := preconditions.lost_since(tx, record, self._losses, "the run began"):
                    report.reasons, report.repair_path_exists = lost, False
                self._decide(record)
                active, now = generations.active(tx, record.store), iso_second(tx.clock.own)
            report.generation, report.reader = active.number if active else None, record.store.options.reader
            report.report = proofs.attest(self._ledger, self._statement(record, now))
            with self._ledger.write() as tx:
                record.row.runs = [*record.row.runs, report.report]
                if old := record.staged(tx, "old"):
                    generations.discard(tx, old)
                tested = new.id if (new := record.staged(tx, "new")) else None
                rebuild = asdict(report.rebuild) if report.rebuild.seconds else record.row.work.get("rebuild", {})
                record.save(tx, report.state, losses=self._losses, tested=tested, rebuild=rebuild)
        return report

    def _decide(self, record: Record) -> None:
        report = self._report
        report.gates.insert(0, judging.yes_no_gate("verdict", report.repair_path_exists))
        failed = bool(report.reasons) or any(gate.status == "failed" for gate in report.gates)
        if not report.reasons and (problem := summaries.too_little(record.row.plan)):
            report.reasons.append(Reason("inconclusive", problem, "make a plan with more probes"))
        if report.findings:
            few = any(reason.code == "inconclusive" for reason in report.reasons)
            report.reasons += [
                _reason(g, failed) for g in report.gates[1:] if g.status == "failed" or not (g.passed or few)
            ]
        report.passed, report.spent = not report.reasons, self._spent
        report.status = "passed" if report.passed else "failed" if failed else "inconclusive"
        report.state = record.row.state if record.row.state == "closed" else "passed" if report.passed else "failed"

    def _statement(self, record: Record, now: str) -> dict[str, object]:
        row, permit = record.row, self._permit
        with self._ledger.read() as tx:
            view = summaries.view(tx, records.revisions(tx, row.tenant, row.name)[: row.revision])
        plan = {name: getattr(view, name) for name in _OF_THE_PLAN}
        statement = {name: value for name, value in asdict(self._report).items() if name != "report"}
        named = {"store": record.store.row.public_name, "earlier_runs": list(map(asdict, view.runs))}
        reasons = [{"code": reason.code, "message": reason.message} for reason in self._report.reasons]
        who = {"tenant": permit.tenant, "principal": permit.principal.id, "purpose": permit.purpose}
        return {**statement, **named, **who, "reasons": reasons, "plan": plan, "action": "migration.run", "time": now}

    def _budget(self) -> Budget:
        unpriced = self._record.side("old").unpriced() + self._record.side("new").unpriced()
        if unpriced and self._record.limits.max_usd is not None:
            raise Stopped("no_price", f"There is a cost limit, but '{unpriced[0]}' has no declared price.")
        return self._watch.budget(self._record.limits.less(self._spent), priced=not unpriced)


_OF_THE_PLAN = ("fingerprint", "log_index", "created", "old", "new", "differs", "evidence", "thresholds", "probes")


def _reason(gate: Gate, any_failed: bool) -> Reason:
    if gate.value is None:
        return Reason(f"gate_{gate.name}", f"The {gate.name} gate failed.")
    what = _MEANINGS.get(gate.name, gate.name.replace("_", " ").capitalize())
    interval = f" ({gate.low:g} to {gate.high:g})" if gate.low is not None else ""
    bound = f"at least {gate.at_least:g}" if gate.at_least is not None else f"at most {gate.at_most:g}"
    unsettled = gate.status == "inconclusive"
    message = f"{what} is {gate.value:g}{interval}, and must be {bound}{': inconclusive' * unsettled}."
    return Reason(
        f"gate_{gate.name}", message, "make a plan with more probes" if unsettled and not any_failed else None
    )
