"""Say what a repair would build and spend, and whether it would be refused. No model is called."""

from dataclasses import replace

from sourcekeep.repair.builders.protocol import Forecast
from sourcekeep.repair.engine import estimates, loading
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import losses
from sourcekeep.repair.operations.repair_state import Repair
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.quality import check_costs
from sourcekeep.repair.stores import evidence
from sourcekeep.results import Limits


def preview(repair: Repair) -> RepairReport:
    """Return the report of a dry run. Even one that would be refused has an estimate, for what remains."""
    attempt = repair.attempt
    report = repair.report
    with repair.ledger.read() as tx:
        agreed = losses.agreed_losses(tx, repair)
        repair.choose_scope(tx, space=None)
        surveyed = repair.survey(tx)
        losses.refuse_if_lost(tx, repair, surveyed, agreed)
        reusable = repair.find_reusable(tx, space=None)
    if repair.request.full:
        reusable = replace(reusable, base=None)

    with attempt.running():
        builder = loading.load_builder(repair.store, Budget(Limits()), measure_space=False).builder
        if loading.must_embed_again(builder, reusable.base):
            repair.embeds_again = True
            with repair.ledger.read() as tx:
                repair.choose_scope(tx, space=None)
                surveyed = repair.survey(tx)
        divider = loading.divider_for(attempt.store, builder, reusable.best_first(), attempt.budget)

        forecast = Forecast()
        to_build: set[int] = set()
        for batch in divider.in_batches(evidence.events_to_build(surveyed)):
            for divided in divider.divide(batch):
                for task in divided.tasks:
                    forecast = forecast.plus(task.forecast)
                    to_build.update(built.segment.id for built in task.results)

        size = surveyed.size(to_build)
        with repair.ledger.read() as tx:
            checks = check_costs.estimate(tx, repair.store, surveyed, to_build)
            report.estimate = estimates.estimate(tx, repair.store, attempt.fingerprint, forecast, size, checks)
        report.segments_built = len(to_build)
        report.warnings = loading.warnings(builder)
    report.reasons = attempt.reasons
    return report
