"""Say which drills, refreshes and publications are due. Nothing is started here."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.base.times import iso_second, parse_duration
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Run, StoreRow
from sourcekeep.ledger.histories import segments
from sourcekeep.repair.migration import observation, records
from sourcekeep.repair.sinks import sink_list
from sourcekeep.repair.sinks.file_watch import FileWatch
from sourcekeep.repair.stores import generations, recipes, runs
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.upkeep import ticks
from sourcekeep.repair.upkeep.ticks import NextJob
from sourcekeep.repair.verdict import loss_acceptance, running_totals

_EARLY_SECONDS = 0.5  # The timetable is read once a second, so a refresh is started by the nearest reading.


@dataclass(frozen=True)
class DueWork:
    """What is due for one store."""

    observation_ended: bool  # If so, its migration waits to be settled.
    drill: NextJob | None
    refresh: NextJob | None  # It is worth starting only if the store is behind.


@dataclass(frozen=True)
class DuePublication:
    """A sink that follows a store, and has fallen behind it."""

    store: str
    sink: str
    job: NextJob


def tenants(ledger: Ledger) -> list[str]:
    """Return the tenants that have a store or any history, in order."""
    with ledger.unchecked() as tx:
        with_stores = tx.db.execute(select(col(StoreRow.tenant))).scalars()
        return sorted({*with_stores, *segments.list_tenants(tx)})


class Timetable:
    """Reads schedules from the ledger. All that it remembers itself is skipped ticks, and how files last looked."""

    def __init__(self) -> None:
        self._skipped_at: dict[str, float] = {}  # by schedule
        self._files = FileWatch()

    def due_work(self, tx: Transaction, store: Store) -> DueWork:
        """Return what is due for a store now."""
        return DueWork(
            observation_ended=_observation_ended(tx, store),
            drill=self._due_drill(tx, store),
            refresh=self._due_refresh(tx, store),
        )

    def due_publications(self, tx: Transaction, runtime: Runtime, tenant: str, pause: float) -> list[DuePublication]:
        """Return the tenant's sinks that should be published to. None is tried twice within `pause` seconds.

        A person's own file is also due when they have changed it, and waits only after a failure.
        """
        due = []
        for sink in sink_list.views(tx, tenant):
            spec = runtime.sinks.get(sink.name)
            if not (sink.store and spec and spec.follow):
                continue
            is_watched = spec.is_edited_by_people and sink.generation is not None
            was_changed = is_watched and self._files.awaits_publication(spec.file, sink.published)
            if not (sink.behind or was_changed):
                continue

            job = self._next_job(tx, f"{tenant}/{sink.name}/publication", last_run=0)
            last_try_ended_well = (sink.published or "") >= iso_second(job.last_ran)
            is_new_change = was_changed and self._files.is_first_try(spec.file, job.id)
            need_not_wait = is_new_change or (is_watched and sink.behind and last_try_ended_well)
            if need_not_wait or tx.clock.own - job.last_ran >= pause:
                due.append(DuePublication(sink.store, sink.name, job))
        return due

    def skip(self, job: NextJob, now: float) -> None:
        """Count a tick as taken though it started no job, so that its schedule waits for the next."""
        self._skipped_at[job.schedule] = now

    def _due_drill(self, tx: Transaction, store: Store) -> NextJob | None:
        job = self._next_job_of_kind(tx, store, "drill")
        by_schedule = runs.next_drill(tx, store, job.last_ran)
        by_migration = observation.next_drill(tx, store, job.last_ran)
        for due_at in (by_schedule, by_migration):
            if due_at is not None and due_at <= tx.clock.own:
                return job
        return None

    def _due_refresh(self, tx: Transaction, store: Store) -> NextJob | None:
        if not store.options.refresh_every:
            return None
        job = self._next_job_of_kind(tx, store, "repair")
        due_at = job.last_ran + parse_duration(store.options.refresh_every)
        if due_at > tx.clock.own + _EARLY_SECONDS:
            return None
        return job

    def _next_job_of_kind(self, tx: Transaction, store: Store, kind: str) -> NextJob:
        schedule = f"{store.row.id}/{kind}"
        run = runs.latest(tx, store, Run.kind == kind)
        if run is None:
            return self._next_job(tx, schedule, last_run=store.row.created)
        if kind == "repair":  # Its interval runs from its start, since that is as far as it has read.
            return self._next_job(tx, schedule, last_run=run.finished - run.report["spent"]["seconds"])
        return self._next_job(tx, schedule, last_run=run.finished)

    def _next_job(self, tx: Transaction, schedule: str, last_run: float) -> NextJob:
        job = ticks.next_job(tx, schedule, last_run)
        skipped_at = ticks.zero_if_future(tx, self._skipped_at.get(schedule, 0))
        return job._replace(last_ran=max(job.last_ran, skipped_at))


def _observation_ended(tx: Transaction, store: Store) -> bool:
    migration = records.observing(tx, store)
    return migration is not None and records.state(migration.row, tx.clock.own) == "complete"


def is_behind(store: Store) -> bool:
    """Return whether a refresh would change anything. One that would not would only push out earlier generations."""
    counted = running_totals.catch_up(store)
    if not counted.retained:
        return False

    with store.runtime.ledger.read() as tx:
        if generations.awaits_new_recipe(tx, store):
            return False
        active = generations.active(tx, store)
        if active is None or active.fingerprint != recipes.recipe_fingerprint(store):
            return True
        if not generations.built_by_todays_model(tx, store, active):
            return True

    # A rolling store's losses are recorded by the next refresh that has something to build.
    to_accept = loss_acceptance.accepted_by_repairs(store) - loss_acceptance.accepted_as_they_happen(store)
    return bool(counted.refreshable or counted.missing.keys() & to_accept)
