"""Put together the verdict that a user is shown. Nothing here can improve its status."""

from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from sourcekeep import results
from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base.times import iso_deadline, iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.db.tables import Run
from sourcekeep.repair.adoption import adoptions, copies
from sourcekeep.repair.stores import proving, runs, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.verdict import advice, faults, loss_acceptance
from sourcekeep.repair.verdict.gathering import Snapshot
from sourcekeep.repair.verdict.verdict import Decision, Facts, with_causes
from sourcekeep.results import Adopted, Copy, Live, Verdict


def report(snapshot: Snapshot, facts: Facts, decision: Decision) -> Verdict:
    """Return the decision with the figures behind it, the state of the items, and what to do next."""
    tx = snapshot.tx
    store = snapshot.store
    generation = snapshot.generation
    counted = snapshot.totals

    last_drill = next((run for run in snapshot.past_runs if run.kind == "drill"), None)
    live = _count_items(snapshot, last_drill)
    reasons = advice.with_advice_on_lost_keys(tx, counted, decision.reasons)

    adopted = adoptions.summary(tx, store)
    if adopted and generation is None:
        live = adopted_live(adopted)
    copy = _copy(snapshot)
    next_step = advice.next_step(tx, store, generation, reasons, live, copy)

    confirmation = None
    if facts.missing or facts.orphans:
        confirmation = loss_acceptance.confirmation(tx, store, counted)

    return Verdict(
        store=store.name,
        generation=live.generation,
        status=decision.status,
        reasons=reasons,
        evidence=results.Evidence(required=facts.required, retained=facts.retained),
        accepted_losses=loss_acceptance.list_accepted(store, counted),
        estimate=facts.estimate,
        limits=facts.limits,
        last_drill=runs.summary(last_drill) if last_drill else None,
        checked_at=_last_read_in_full(snapshot),
        live=live,
        valid_until=iso_deadline(counted.next_expiry),
        as_of=iso_second(snapshot.now),
        next_step=next_step,
        adopted=adopted,
        copy=copy,
        rolling=bool(store.options.rolling),
        behind_since=iso_deadline(counted.behind_since) if live.stale else None,
        confirmation=confirmation,
    )


def report_unreliable_ledger(runtime: Runtime, tenant: str, name: str, error: SourcekeepError) -> Verdict:
    """Return `unavailable`, with nothing counted as retained, for an error that kept the facts from being gathered."""
    required = 0
    limits = runtime.limits
    # These two figures come from rows that nothing vouches for, and that may not even parse.
    with runtime.ledger.unchecked() as tx, suppress(guarded.Altered, ValidationError, TypeError):
        store = stores.find(runtime, tx, tenant, name)
        required = sum(segment.retained(tx.now).bit_count() for segment in store.segments(tx))
        limits = store.limits

    return Verdict(
        store=name,
        generation=None,
        status="unavailable",
        reasons=with_causes([faults.reason_for_error(error)]),
        evidence=results.Evidence(required=required, retained=0),
        accepted_losses=[],
        estimate=None,
        limits=limits,
        last_drill=None,
        checked_at=None,
        live=Live(generation=None),
        valid_until=None,
        as_of=iso_second(tx.now),
        next_step=error.next_step,
    )


def adopted_live(adopted: Adopted) -> Live:
    """Return the state of an adopted store's items before its first repair, when they are the ones outside."""
    if adopted.fault:
        return Live(generation=None, missing=adopted.items)
    return Live(generation=None, items=adopted.items)


def _count_items(snapshot: Snapshot, last_drill: Run | None) -> Live:
    """Count the items without opening them. Only a drill opens them, so it alone can say how many are corrupt."""
    counted = snapshot.totals
    live = Live(
        generation=snapshot.generation.number if snapshot.generation else None,
        items=counted.items,
        missing=counted.items_missing,
        stale=counted.stale,
        orphans=counted.live_orphans,
    )
    if last_drill is None or snapshot.subject:
        return live
    drilled = last_drill.report["live"]
    if drilled["generation"] != live.generation:
        return live
    return replace(live, corrupt=drilled["corrupt"])


def _last_read_in_full(snapshot: Snapshot) -> str | None:
    """Return when `verify` or a full rebuild last opened all the source."""
    last_time: float = snapshot.tx.state.verified
    rebuilds = proving.full_rebuilds(snapshot.past_runs)
    if rebuilds:
        last_time = max(last_time, rebuilds[0].finished)
    if not last_time:
        return None
    return iso_second(last_time)


def _copy(snapshot: Snapshot) -> Copy | None:
    if snapshot.subject:  # Their totals take in the copied items that name nobody.
        return copies.summary(snapshot.tx, snapshot.store, snapshot.subject)
    return copies.summary(snapshot.tx, snapshot.store, counted=snapshot.totals.copied)
