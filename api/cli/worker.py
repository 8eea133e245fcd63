"""Command: worker."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation, app, command
from sourcekeep.errors import BadSetting


@command(app, "worker", "worker --jobs 2")
def worker(
    call: Invocation, jobs: Annotated[int, typer.Option(min=1, max=64, help="How many jobs to run at once.")] = 2
) -> None:
    """Run the repairs, drills and migrations that servers hand to Temporal."""
    from sourcekeep.api.jobs.temporal import Temporal

    settings = call.service.settings.temporal
    if settings is None:
        raise BadSetting(
            "A worker takes its jobs from Temporal, and the settings name none.",
            "add a [temporal] table with its address to sourcekeep.toml; without one, 'sourcekeep serve' runs the jobs",
        )
    temporal = Temporal(settings, call.ledger.id)
    from sourcekeep.api.jobs.worker import work

    work(call.service, temporal, jobs, lambda queue: call.reply({"task_queue": queue}, f"Working on {queue}"))
