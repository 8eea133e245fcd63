"""The work that can be a job: the action that each kind needs, and the operation that carries it out."""

from sourcekeep.api.operations import migrations, rebuilding, sinks
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Conflict
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.operations.reports import DrillReport, RepairReport
from sourcekeep.repair.sinks.publishing import Published
from sourcekeep.repair.sinks.restoring import Restored
from sourcekeep.repair.upkeep.job_requests import StoredOrder

Report = RepairReport | DrillReport | Published | Restored | MigrationReport
_ACTION_BY_KIND = {
    "repair": "repair",
    "drill": "drill",
    "publication": "sinks.manage",
    "migration": "migrate",
}


class Order(StoredOrder):
    """What a job is to do, and for whom."""

    @property
    def action(self) -> str:
        """The action that policy must allow the caller."""
        return _ACTION_BY_KIND[self.kind]

    def carry_out(self, service: Service, watch: Watch) -> Report:
        """Run the order's operation, which asks the policy again, and return its report."""
        call = Call(service, self.caller)
        match self.operation:
            case "repair":
                return rebuilding.repair(call, self.store, RepairRequest(**self.arguments), watch)
            case "repair.activate":
                return rebuilding.activate(call, self.store, watch=watch, **self.arguments)
            case "drill":
                return rebuilding.drill(call, self.store, watch=watch, **self.arguments)
            case "publication":
                return sinks.publish(call, self.store, watch=watch, **self.arguments)
            case "publication.restore":
                return sinks.restore_copy(call, self.store, watch=watch, **self.arguments)
            case "migration.run":
                return migrations.run_migration(call, watch=watch, **self.arguments)
            case "migration.cutover":
                return migrations.cut_over(call, watch=watch, **self.arguments)
            case "migration.rollback":
                return migrations.roll_back_migration(call, watch=watch, **self.arguments)
        raise Conflict("The job was started by a newer Sourcekeep.", "upgrade the workers")
