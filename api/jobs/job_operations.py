"""Operations that start, poll and cancel background jobs."""

from sourcekeep import results
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import Call, Permitted, asks_as_it_goes, operation
from sourcekeep.repair.operations import repairs


@asks_as_it_goes("repair")
def start_job(call: Call, jobs: Jobs, work: str, store: str, /, **arguments: object) -> results.Job:
    """Start work such as a repair or a drill. Policy is asked for that work's action, now and when it runs."""
    order = Order(caller=call.caller, operation=work, store=store, arguments=arguments)
    return jobs.start(order)


@operation("repair")
def start_activation(call: Permitted, jobs: Jobs, store: str, waiting_id: str | None = None) -> results.Job:
    """Start to activate the generation that has this id, or else the one that is waiting now, and no later one."""
    request = repairs.activating_request(call.runtime, call.permit, store, waiting_id)
    return start_job(call, jobs, "repair.activate", store, waiting_id=request.waiting_id)


@operation("jobs")
def get_job(call: Permitted, jobs: Jobs, job_id: str) -> results.Job:
    """Return a job's state, with its progress or its result."""
    job = jobs.get(call.permit, job_id)
    call.authorize("jobs", store=job.store)
    return job


@operation("jobs")
def list_jobs(call: Permitted, jobs: Jobs, store: str | None = None) -> list[results.Job]:
    """Return the latest jobs of one store, or of all that the caller may see, newest first."""
    recent = jobs.recent(call.permit, store)
    stores = {job.store for job in recent}
    visible = {name for name in stores if call.may_use_store("jobs", name)}
    return [job for job in recent if job.store in visible]


@operation("jobs")
def cancel_job(call: Permitted, jobs: Jobs, job_id: str) -> results.Job:
    """Ask a job to stop, wait a moment for it, and return its state."""
    job = jobs.get(call.permit, job_id)
    permit = call.authorize("jobs", store=job.store)
    return jobs.cancel(permit, job_id)
