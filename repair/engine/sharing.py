"""Spread the building of one repair over several workers. The one that has the job leads, and any others assist.

Nothing depends on a helper finishing, since the leader's ordinary repair afterwards builds whatever is missing, checks
everything, and activates. All of them spend from the job's one account.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace

from sourcekeep.errors import Stopped
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Offer
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.engine import loading, offers, planning, reuse
from sourcekeep.repair.engine.attempts import Attempt
from sourcekeep.repair.engine.loading import Maker
from sourcekeep.repair.engine.shares import Shares
from sourcekeep.repair.engine.staging import Staging
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.engine.work import Wanted
from sourcekeep.repair.models.accounts import SharedBudget
from sourcekeep.repair.models.allowances import OVER_BUDGET
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores import evidence, generations, live_items, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits, Spend

_SEATS = 64  # A seat is a lock that one helper holds for as long as it works.
_POLL_SECONDS = 0.25


def lead(job: str, attempt: Attempt, builder: Maker, staging: Staging, surveyed: Evidence) -> set[int]:
    """Build the staged generation together with any helpers, and return the ids of the segments that are done.

    1. Offer the generation to other workers.
    2. Build shares of it, as any helper does.
    3. When none is left, wait for each helper's seat, which a killed helper no longer holds.
    4. Take credit, so that the attempt stands as if it had built all that the job has.
    """
    store = attempt.store
    budget = attempt.budget
    assert isinstance(budget, SharedBudget)
    spent_on_loading = budget.spent().minus(budget.inherited or Spend())
    total = len(evidence.events_to_build(surveyed))

    def show_progress(finished: int) -> None:
        attempt.watch.progress(min(finished, total), total)

    # 1. Offer.
    shares = Shares(job, staging, surveyed, budget, on_saved=show_progress)
    offers.make(job, staging, budget.limits, wants_help=shares.are_several())
    try:
        # 2. Build.
        try:
            shares.build(builder)
        except Stopped as error:
            if error.code not in ("max_tokens", "max_usd", OVER_BUDGET):  # The helpers may yet hand back enough.
                raise
        finally:
            seats = offers.close(store.runtime.ledger, job)

        # 3. Wait.
        for seat in range(seats):
            _wait_until_free(store, seat, budget)
        budget.take_stock()
    finally:
        # 4. Take credit.
        attempt.build.spent = budget.spent().minus(spent_on_loading)
        done = _take_credit(job, attempt, staging, surveyed, shares.wanted)
    return done


def assist(runtime: Runtime, permit: Permit, name: str, watch: Watch, go_on: Callable[[], bool]) -> None:
    """Build shares of the repair whose account `watch` has, until none is left or `go_on` says no."""
    job = watch.account.job if watch.account else ""
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    with _take_seat(store) as seat:
        offer = offers.join(runtime.ledger, job, seat)
        if offer is None:
            return
        attempt = Attempt(store, "repair", watch, Limits(**offer.limits))
        try:
            with attempt.budget.limiting_waits():
                _build_offered(attempt, offer, go_on)
        finally:
            attempt.budget.close()


def _build_offered(attempt: Attempt, offer: Offer, go_on: Callable[[], bool]) -> None:
    store = attempt.store
    builder, space = loading.load_builder(store, attempt.budget)
    with store.runtime.ledger.read() as tx:
        surveyed = store_evidence.survey_store(tx, store, store.makers)
        staged = _require_alike(tx, attempt, offer.generation, space)
        base = None
        if offer.base:
            base = _require_alike(tx, attempt, offer.base, space=None)  # The leader has compared its space.
    if not loading.embeds_alike(builder, staged):
        raise Stopped("recipe_changed", "This worker's embedder does not give the repair's space.")
    staging = Staging(store, staged, base)
    Shares(offer.job, staging, surveyed, attempt.budget).build(builder, go_on)
    staging.check_space(attempt.budget)


def _require_alike(tx: Transaction, attempt: Attempt, generation_id: int, space: Space | None) -> Generation:
    """Return an offered generation. Raise Stopped unless it is of this worker's recipe and space."""
    generation = generations.find_latest(tx, attempt.store, Generation.id == generation_id)
    if generation and generation.fingerprint == attempt.fingerprint and reuse.lies_in(generation, space):
        return generation
    raise Stopped("recipe_changed", "This worker's settings give another recipe or space than the repair's.")


def _take_credit(job: str, attempt: Attempt, staging: Staging, surveyed: Evidence, offered: Wanted) -> set[int]:
    """Add the work of all the workers to the attempt's build, and return the ids of the segments that are done."""
    build = attempt.build
    with attempt.store.runtime.ledger.read() as tx:
        counts = offers.total_counts(tx, job)
        rows = live_items.readable_rows(tx, staging.generation, surveyed, tx.now)

    if attempt.resumed:
        # Others may have been at the generation since, so all of it is read back, and is tallied then.
        counts = replace(counts, tally=Counter())
        done = {}
    else:
        rows = {segment_id: row for segment_id, row in rows.items() if segment_id in offered}
        done = {row.segment: row for row in rows.values() if planning.is_up_to_date(row, offered[row.segment])}

    build.counts = build.counts.plus(counts)
    build.effort.update(dict.fromkeys(rows, 0.0))  # A repair asks only which segments have had effort.
    staging.vouched_for.update(done)
    return set(done)


@contextmanager
def _take_seat(store: Store) -> Iterator[int]:
    """Hold the first free seat, and yield its number."""
    for seat in range(_SEATS):
        with ExitStack() as stack:
            try:
                stack.enter_context(_hold_seat(store, seat, wait=0))
            except Busy:
                continue
            yield seat
            return
    raise Stopped("no_seat", f"{_SEATS} workers are helping already.")


def _wait_until_free(store: Store, seat: int, budget: Budget) -> None:
    while True:
        budget.check_time()
        with suppress(Busy), _hold_seat(store, seat, wait=_POLL_SECONDS):
            return


def _hold_seat(store: Store, seat: int, wait: float) -> AbstractContextManager[object]:
    return store.runtime.ledger.locks.hold(f"{store.row.id}.helper{seat}", wait)
