"""Give the verdict on a store, from the first check of the keys to the answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sourcekeep.errors import KeyMissing, OutOfStep, UsageError
from sourcekeep.ledger.core import guarded, missing_keys
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import damage_records
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.evidence import find_damage
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import gathering, reporting
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.verdict import decide
from sourcekeep.results import Verdict

_GRACE_SECONDS = 60  # A forecast for a moment ago is taken as one for now.


def recoverable(
    runtime: Runtime,
    permit: Permit,
    name: str,
    subject: str | None = None,
    generation: int | None = None,
    at: float | None = None,
    *,
    add_to: Callable[[Verdict, StoreTotals], Verdict] = lambda verdict, counted: verdict,
) -> Verdict:
    """Return whether a store, or one subject in it, can be rebuilt from source.

    The verdict is on the active generation, unless `generation` gives the number of another. `at` forecasts it for a
    later time. An adopted store is taken as it was last read. `add_to` may add more from the same totals.
    """
    ledger = runtime.ledger
    try:
        # 1. Check that the root key opens, and that the key store is in step with the ledger.
        if permit.fault:
            raise permit.fault
        Keyring.load(ledger.keystore)  # afresh, though a server has the keys in memory
        with ledger.read() as tx:
            _refuse_the_past(tx, at)
            missing_keys.require_newest(tx)
            store = stores.find(runtime, tx, permit.tenant, name)

        # 2. Count the evidence, and open some of it. The remaining steps run in the transaction that counted it.
        with damage_records.noting_unsoundness(ledger), _checked_totals(store, generation, subject, at) as counted:
            # 3. Gather the facts.
            snapshot = gathering.take_snapshot(counted)
            facts = gathering.gather_facts(snapshot)

            # 4. Decide.
            decision = decide(facts)

            # 5. Report.
            return add_to(reporting.report(snapshot, facts, decision), counted)
    except (KeyMissing, OutOfStep, guarded.Altered, failures.Unsound) as error:
        # The keys, the journal or the rows cannot be relied on, so the store is unavailable.
        return reporting.report_unreliable_ledger(runtime, permit.tenant, name, error)


def judge(counted: StoreTotals) -> Verdict:
    """Take steps 3 to 5 of `recoverable`, for a job that has counted the evidence in a transaction of its own."""
    snapshot = gathering.take_snapshot(counted)
    facts = gathering.gather_facts(snapshot)
    return reporting.report(snapshot, facts, decide(facts))


def _refuse_the_past(tx: Transaction, at: float | None) -> None:
    if at is not None and at < tx.now - _GRACE_SECONDS:
        raise UsageError("A verdict can be forecast, but not given for the past.", "give a later time")


@contextmanager
def _checked_totals(store: Store, number: int | None, subject: str | None, at: float | None) -> Iterator[StoreTotals]:
    """Yield the totals, with their transaction still open, once the oldest and the newest segment have been opened.

    If either is damaged, all the others are opened too and the damage is recorded, so that the counts are true.
    """
    ledger = store.runtime.ledger
    with ledger.read() as tx:
        counted = _count(tx, store, number, subject, at)
        damage = _find_damage(counted)
        if not damage:
            yield counted

    if damage:
        with ledger.write() as tx:
            damage_records.record_damage(tx, damage)
        with ledger.read() as tx:
            counted = _count(tx, store, number, subject, at)
            yield counted
    counted.keep()


def _find_damage(counted: StoreTotals) -> dict[int, int]:
    total = counted.total
    if not total.retained or not find_damage(counted.tx, counted.ends, {total.oldest, total.newest}):
        return {}
    counted.count_afresh()
    return find_damage(counted.tx, counted.ends, counted.ends.usable)


def _count(tx: Transaction, store: Store, number: int | None, subject: str | None, at: float | None) -> StoreTotals:
    store = replace(store, row=stores.reload_row(tx, store))
    generation = _find_generation(tx, store, number)

    subject_hash = None
    if subject:
        subject_hash = tx.ledger.keys.subject(store.row.tenant, subject)

    return StoreTotals(tx, store, generation, max(tx.now, at or 0), subject_hash)


def _find_generation(tx: Transaction, store: Store, number: int | None) -> Generation | None:
    if number is None:
        return generations.active(tx, store)
    return generations.find_by_number(tx, store, number)
