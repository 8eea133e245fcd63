"""Spread the building of one repair over several workers.

1. The worker that has the job offers its staged generation, and builds shares of it, as any helper does.
2. A share is taken by moving the offer's cursor, and is never given back.
3. When none is left, the leader waits for each helper's lock, which a killed helper no longer holds.
4. The ordinary repair then builds whatever is missing, checks everything, and activates.

So nothing depends on a helper finishing, and all of them spend from the job's one account.
"""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, astuple

from sqlmodel import col

from sourcekeep.errors import Stopped
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Offer
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.builders.protocol import Builder, Forecast
from sourcekeep.repair.engine import building
from sourcekeep.repair.engine.attempts import Attempt, Watch
from sourcekeep.repair.engine.building import Build, Built, Progress, Recall, Task
from sourcekeep.repair.engine.staging import Staging, unbuilt
from sourcekeep.repair.models.accounts import SharedBudget
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits, Spend

_SHARE_SEGMENTS = 32
_SHARE_BYTES = 128 << 10
_SAVE_SECONDS = 1.0  # all workers take turns at the ledger, so each writes less often than one alone would
_SEATS = 64
_NOTHING_MADE = {"segments": 0, "reused": 0, "fresh": {}, "tally": {}, "forecast": [0, 0, 0]}


def open_offers(ledger: Ledger) -> list[str]:
    """The ids of the jobs that can use help."""
    with ledger.unchecked() as tx:
        return [offer.job for offer in queries.rows(tx.db, Offer, col(Offer.open), order=Offer.seats)]


def lead(
    job: str, attempt: Attempt, builder: Builder, staging: Staging, found: Evidence, progress: Progress
) -> set[int]:
    """Afterwards the attempt stands as if it had made what the job has. Gives the segments that need no more work."""
    store, budget, total = attempt.store, attempt.budget, len(generations.wanted(found))
    assert isinstance(budget, SharedBudget)
    preparing = budget.spent().plus(budget.inherited or Spend(), -1)
    shares = _Shares(job, staging, budget, found, lambda: True, lambda done: progress(min(done, total), total))
    _offer(job, staging, budget.limits, several=len(shares.todo) > len(shares.after(-1)))  # 1
    try:
        try:
            shares.build(builder)
        except Stopped as error:
            if error.code not in ("max_tokens", "max_usd"):  # for those, the helpers may yet hand back enough
                raise
        finally:
            with _changing(store.runtime.ledger, job) as offer:
                offer.open = False
        for seat in range(offer.seats):  # 3
            _await_leaving(store, seat, budget)
        budget.take_stock()
    finally:
        attempt.build.spent = budget.spent().plus(preparing, -1)
        made = _take_credit(job, attempt.build, staging, found, shares.todo)
    return made


def assist(runtime: Runtime, permit: Permit, name: str, watch: Watch, go_on: Callable[[], bool]) -> None:
    """Build shares of the job's repair until none is left, or `go_on` says no."""
    ledger, job = runtime.ledger, watch.account.job if watch.account else ""
    with ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    with _seat(store) as seat:
        with _changing(ledger, job) as offer:
            if not offer.open:
                return
            offer.seats = max(offer.seats, seat + 1)
        attempt = Attempt(store, "repair", watch, Limits(**offer.limits))
        try:
            with attempt.budget.limiting_waits():
                _assist(attempt, offer, go_on)
        finally:
            attempt.budget.close()


def _assist(attempt: Attempt, offer: Offer, go_on: Callable[[], bool]) -> None:
    store, budget = attempt.store, attempt.budget
    builder, space = building.prepare(store, budget)
    with store.runtime.ledger.read() as tx:
        found = adoptions.survey(tx, store, store.spec)
        known = [generations.one(tx, store, Generation.id == each) for each in (offer.generation, offer.base) if each]
    reusable = [each for each in known if each and each.fingerprint == attempt.fingerprint]
    if reusable != known or (space and not space.same_as(Space(**reusable[0].recipe["space"]))):
        raise Stopped("recipe_changed", "This worker's settings give another recipe or space than the repair's.")
    staging = Staging(store, reusable)
    _Shares(offer.job, staging, budget, found, go_on, lambda done: None).build(builder)
    staging.check_space(budget)


class _Shares(Build):
    """Takes the next share while the last is still being built, so that the model is never idle."""

    def __init__(
        self,
        job: str,
        staging: Staging,
        budget: Budget,
        found: Evidence,
        go_on: Callable[[], bool],
        counted: Callable[[int], None],
    ):
        super().__init__(staging.store, budget, lambda done, total: self._save(_SAVE_SECONDS))
        self._job, self._staging, self._found, self._go_on, self._counted = job, staging, found, go_on, counted
        self._ledger = staging.store.runtime.ledger
        with self._ledger.read() as tx:
            lacking = [unbuilt(tx, generation, found) for generation in staging.reusable]
        self.todo = {each: mask for each, mask in lacking[0].items() if each in lacking[-1]}
        self._ids, self._saved = sorted(self.todo), time.monotonic()
        self._unsaved: set[Built] = set()

    def build(self, builder: Builder) -> None:
        try:
            self.run(builder, self.todo, self._staging.recall, self._unsaved.update)
        finally:
            self._save(0)

    def tasks(self, builder: Builder, wanted: dict[int, int], recall: Recall) -> Iterator[Task | None]:
        while self._go_on() and (share := self._take()):
            yield from super().tasks(builder, {each: wanted[each] for each in share}, recall)

    def after(self, cursor: int) -> list[int]:
        start, share, size = bisect_right(self._ids, cursor), [], 0
        for each in self._ids[start : start + _SHARE_SEGMENTS]:
            if size < _SHARE_BYTES:
                share.append(each)
                size += self._found.segments[each].size
        return share

    def _take(self) -> list[int]:  # 2
        with _changing(self._ledger, self._job) as offer:
            share = self.after(offer.taken_through) if offer.generation == self._staging.reusable[0].id else []
            offer.taken_through = max(share, default=offer.taken_through)
        return share

    def _save(self, every: float) -> None:
        if time.monotonic() - self._saved >= every:
            ready = [built for built in self._unsaved if not built.withdrawn]
            self._unsaved.clear()
            self._staging.write(ready, lambda tx: self._count(tx, ready))
            self._saved = time.monotonic()

    def _count(self, tx: Transaction, ready: list[Built]) -> None:
        """Counted with the rows, so that each part counts once whoever is killed."""
        offer = _find(tx, self._job)
        offer.made = {
            "segments": offer.made["segments"] + sum(built.complete for built in ready),
            "reused": offer.made["reused"] + self.reused,
            "fresh": dict(Counter(offer.made["fresh"]) + self.fresh),
            "tally": dict(Counter(offer.made["tally"]) + self.tally),
            "forecast": astuple(Forecast(*offer.made["forecast"]).plus(self.forecast)),
        }
        queries.save(tx.db, offer)
        self.reused, self.fresh, self.tally, self.forecast = 0, Counter(), Counter(), Forecast()
        self._counted(offer.made["segments"])


def _offer(job: str, staging: Staging, limits: Limits, *, several: bool) -> None:
    ledger, (staged, *base) = staging.store.runtime.ledger, staging.reusable
    with ledger.unchecked(write=True) as tx:
        offer = queries.first(tx.db, Offer, Offer.job == job)
        if offer is None or offer.generation != staged.id:
            offer = Offer(job=job, generation=staged.id, seats=offer.seats if offer else 0, made=_NOTHING_MADE)
        offer.base, offer.limits, offer.open = base[0].id if base else None, asdict(limits), several
        queries.save(tx.db, offer)


def _take_credit(job: str, build: Build, staging: Staging, found: Evidence, todo: dict[int, int]) -> set[int]:
    staged = staging.reusable[0]
    with staging.store.runtime.ledger.read() as tx:
        made, rows = _find(tx, job).made, generations.readable_rows(tx, staged, found, tx.now)
    build.reused += made["reused"]
    build.fresh.update(made["fresh"])
    build.forecast = build.forecast.plus(Forecast(*made["forecast"]))
    ours = rows if build.budget.inherited else {each: row for each, row in rows.items() if each in todo}
    build.effort.update(dict.fromkeys(ours, 0.0))  # a repair asks only which segments have had effort
    if build.budget.inherited:  # others may have been at the generation since, so all of it is read back
        return set()
    whole = {each: row for each, row in ours.items() if (row.covers, row.complete) == (todo[each], True)}
    build.tally.update(made["tally"])
    staging.written |= whole
    return set(whole)


@contextmanager
def _seat(store: Store) -> Iterator[int]:
    for seat in range(_SEATS):
        with ExitStack() as held:
            try:
                held.enter_context(store.runtime.ledger.locks.hold(f"{store.row.id}.helper{seat}", 0))
            except Busy:
                continue
            yield seat
            return
    raise Stopped("no_seat", f"{_SEATS} workers are helping already.")


def _await_leaving(store: Store, seat: int, budget: Budget) -> None:
    while True:
        budget.check_time()
        with suppress(Busy), store.runtime.ledger.locks.hold(f"{store.row.id}.helper{seat}", 0.25):
            return


@contextmanager
def _changing(ledger: Ledger, job: str) -> Iterator[Offer]:
    with ledger.unchecked(write=True) as tx:
        yield (offer := _find(tx, job))
        queries.save(tx.db, offer)


def _find(tx: Transaction, job: str) -> Offer:
    if offer := queries.first(tx.db, Offer, Offer.job == job):
        return offer
    raise Stopped("cancelled", "The job has ended.")
