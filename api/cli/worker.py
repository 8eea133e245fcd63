"""Command: worker."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command
from sourcekeep.errors import BadSetting


@command(app, "worker", "worker --jobs 2")
def worker(
    call: Invocation,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="How many jobs to run at once.")] = 2,
) -> None:
    """Run the repairs, drills and migrations that servers hand to Temporal."""
    from sourcekeep.api.jobs.temporal import Temporal

    service = call.service
    if service.settings.temporal is None:
        raise BadSetting(
            "A worker takes its jobs from Temporal, and the settings name none.",
            "add a [temporal] table with its address to sourcekeep.toml; without one, 'sourcekeep serve' runs the jobs",
        )
    temporal = Temporal(service.settings.temporal, service.ledger.id)
    from sourcekeep.api.jobs.worker import work  # This needs the extra, whose absence Temporal() has reported by now.

    def announce(queue: str) -> None:
        call.reply({"task_queue": queue}, f"Working on {queue}")

    work(service, temporal, jobs, announce)
