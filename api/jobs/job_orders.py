"""What a job is to do, and for whom, in a form that any replica or worker can read back."""

import hmac
from dataclasses import asdict, dataclass, field
from typing import Any

from sourcekeep.api.operations import migrations, rebuilding, sinks
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Conflict, Unauthenticated
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import JobRow, Token
from sourcekeep.policy.decisions import Principal
from sourcekeep.repair.engine.attempts import Watch
from sourcekeep.repair.operations.repairs import RepairRequest

_ACTIONS = {"repair": "repair", "drill": "drill", "publication": "sinks.manage", "migration": "migrate"}


@dataclass(frozen=True)
class Order:
    caller: Caller
    operation: str
    store: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.operation.partition(".")[0]

    @property
    def action(self) -> str:
        return _ACTIONS[self.kind]

    def carry_out(self, service: Service, watch: Watch) -> Any:
        """Run the order's operation, which asks the policy again. Return its report, which has an `exit_status`."""
        call = Call(service, self.caller)
        match self.operation:
            case "repair":
                return rebuilding.repair(call, self.store, RepairRequest(**self.arguments), watch)
            case "drill":
                return rebuilding.drill(call, self.store, watch=watch, **self.arguments)
            case "publication":
                return sinks.publish(call, self.store, watch=watch, **self.arguments)
            case "migration.run":
                return migrations.run_migration(call, watch=watch, **self.arguments)
            case "migration.cutover":
                return migrations.cut_over(call, watch=watch, **self.arguments)
            case "migration.rollback":
                return migrations.roll_back_migration(call, watch=watch, **self.arguments)
        raise Conflict("The job was started by a newer Sourcekeep.", "upgrade the workers")


def as_job(tx: Transaction, order: Order, job_id: str, schedule: str, request_id: str | None) -> JobRow:
    job = JobRow(
        id=job_id,
        tenant=order.caller.tenant,
        store=order.store,
        kind=order.kind,
        state="queued",
        created=tx.clock.own,
        request={"order": asdict(order), "request_id": request_id},
        schedule=schedule,
        progress={},
        result={},
    )
    job.digest = _digest(tx, job)
    return job


def of_job(tx: Transaction, job: JobRow) -> Order:
    if not hmac.compare_digest(job.digest, _digest(tx, job)):
        raise Conflict("The job dates from before a restore, or was changed outside Sourcekeep.", "start it again")
    order = job.request["order"]
    who = order["caller"]["principal"]
    token = guarded.first(tx, Token, Token.id == who["id"])
    if token and (token.revoked or token.expires <= tx.now):
        raise Unauthenticated("The token that started the job has expired or was revoked.", "start it again")
    caller = Caller(**order["caller"] | {"principal": Principal(**who | {"roles": tuple(who["roles"])})})
    return Order(**order | {"caller": caller})


def _digest(tx: Transaction, job: JobRow) -> bytes:
    """A worker acts as the caller, so the row is authenticated. A restore gives the log a new origin."""
    return tx.ledger.keys.hash("job", tx.state.origin, job.id, canonical(job.request))
