"""Store what a job is to do and for whom, and read it back.

A worker acts as whoever started the job. So the request is authenticated, and counts only while their token does.
"""

import hmac
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from sourcekeep.errors import Conflict, Unauthenticated
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.json_columns import JobRequest
from sourcekeep.policy.decisions import Principal
from sourcekeep.repair.upkeep.job_rows import StoredJob


@dataclass(frozen=True)
class StoredOrder:
    """What a job is to do, and for whom. These fields are stored by name, and workers of any release read them."""

    caller: Caller
    operation: str  # such as `repair` or `migration.run`
    store: str
    arguments: dict[str, Any] = field(default_factory=dict)  # for the operation, as JSON values

    @property
    def kind(self) -> str:
        """The operation's first word. A store has one open job of a kind at a time."""
        return self.operation.partition(".")[0]

    def to_job(
        self, tx: Transaction, job_id: str, *, store_id: str, schedule: str, request_id: str | None
    ) -> StoredJob:
        """Return a queued job for this order, which the caller must then add."""
        request = JobRequest(order=asdict(self), request_id=request_id)
        return StoredJob(
            id=job_id,
            tenant=self.caller.tenant,
            store=self.store,
            store_id=store_id,
            kind=self.kind,
            state="queued",
            created=tx.clock.own,
            request=request,
            digest=_digest(tx, job_id, request),
            schedule=schedule,
            attempts=0,
            cancel=False,
            progress={},
            result={},
        )

    @classmethod
    def from_job(cls, tx: Transaction, job: StoredJob) -> Self:
        """Return a job's order. Raise if it is not authentic, or if the token that gave it no longer counts."""
        expected = _digest(tx, job.id, job.request)
        if not hmac.compare_digest(job.digest, expected):
            raise Conflict("The job dates from before a restore, or was changed outside Sourcekeep.", "start it again")
        order = job.request["order"]
        caller = _parse_caller(order["caller"])
        if tokens.has_lapsed(tx, caller.principal.id, since=job.created):
            raise Unauthenticated("The token that started the job has expired or was revoked.", "start it again")
        return cls(**order | {"caller": caller})


def _digest(tx: Transaction, job_id: str, request: JobRequest) -> bytes:
    """Hash a request together with the log's origin, which a restore renews."""
    return tx.ledger.keys.hash("job", tx.state.origin, job_id, canonical(request))


def _parse_caller(stored: dict[str, Any]) -> Caller:
    principal = Principal.from_json(stored["principal"])
    fields: dict[str, Any] = {**stored, "principal": principal}
    return Caller(**fields)
