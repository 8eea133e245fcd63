"""The one workflow: have some worker run a job, and another if that one dies.

Running workflows replay this code, so a change to its steps needs `workflow.patched`.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from sourcekeep.api.jobs.temporal import WORKFLOW

ACTIVITY = "sourcekeep.run"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class JobWorkflow:
    """Retries one activity until the job has ended."""

    @workflow.run
    async def run(self, job_id: str) -> str:
        """Return the job's final state."""
        state: str = await workflow.execute_activity(
            ACTIVITY,
            job_id,
            start_to_close_timeout=timedelta(days=365),  # the job's own budget limits its time, and its attempts
            heartbeat_timeout=timedelta(seconds=6),
            retry_policy=RetryPolicy(backoff_coefficient=1.5, maximum_interval=timedelta(seconds=30)),
        )
        return state
