"""Close a tenant for good. `close` lists the steps, and `finish` takes those that had to wait."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from sourcekeep.errors import IntegrityFailure, MissingExtra
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.ledger.db.tables import Deletion, HoldRow, SinkRow, StoreRow
from sourcekeep.ledger.deletion import (
    answers,
    closures,
    deferred_erasures,
    holds_in_force,
    purging,
    receipts,
    resuming,
    shredding,
    sink_rows,
)
from sourcekeep.ledger.deletion.erased_sources import NO_SUBJECT
from sourcekeep.ledger.deletion.plans import Plan, awaiting_erasure
from sourcekeep.repair.adoption import adoption_records, adoptions, leftovers, linking, own_sinks
from sourcekeep.repair.operations import registry
from sourcekeep.repair.stores import orphans, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import AdoptedLeft, Closure


@dataclass(frozen=True)
class _Reading:
    """What an adopted store holds."""

    store: str
    is_sink: bool
    items_by_subject: Counter[bytes]
    unattributed: int  # the other items, which name nobody


def close(runtime: Runtime, permit: Permit, *, dry_run: bool, confirmation: str | None = None) -> Closure:
    """Close the permit's tenant, and return a report with the receipt. For a closed one, only steps 3 and 4 are taken.

    1. Read the adopted stores, which may know subjects whom the ledger does not. Stop with a preview in a dry run.
    2. In one transaction, commit the erasure, mark the tenant, revoke its tokens, and remove the stores that can go.
    3. Take the erasure's other steps: destroy the keys, purge the sinks and sign the receipt.
    4. Remove the stores and the sinks that step 3 needed.

    From step 2 on, the tenant is closed. If the process dies then, whatever opens the ledger next takes step 3, and
    the next sweep takes step 4.
    """
    ledger = runtime.ledger
    tenant = permit.tenant
    with ledger.read() as tx:
        report = _describe_tenant(tx, tenant)

    if not report.was_closed:
        # 1. Read, before any writer is kept out.
        readings = _read_adopted(runtime, tenant)
        if dry_run:
            with ledger.read() as tx:
                return _preview(_plan(tx, tenant, readings), readings)

        # 2. Commit.
        report = _commit(runtime, permit, readings, confirmation)

    with ledger.read() as tx:
        receipt_id = tx.tenant(tenant).closed
    if not dry_run:
        with outages.after_commit(outages.effect_of_deletions([receipt_id])):
            deferred_erasures.shred_unblocked(ledger, permit)  # 3
            resuming.finish(ledger, tenant, [receipt_id])
            finish(runtime, permit)  # 4
    return _with_outcome(ledger, replace(report, dry_run=dry_run), receipt_id)


def finish(runtime: Runtime, permit: Permit) -> None:
    """Remove whichever of a closed tenant's stores and sinks are no longer needed. In an open tenant, do nothing."""
    ledger = runtime.ledger
    tenant = permit.tenant
    with ledger.read() as tx:
        if not tenants.is_closed(tx, tenant):
            return
        has_stores_to_remove = bool(_unneeded_stores(runtime, tx, tenant))

    if has_stores_to_remove:
        with ledger.write() as tx:
            _remove_unneeded_stores(runtime, tx, permit)

    with ledger.read() as tx:
        sinks = _unneeded_sinks(tx, tenant)
    for row in sinks:
        with suppress(Unanswered, MissingExtra):  # It stays on the list, and each sweep tries again.
            _empty_sink(ledger, row)
    receipts.sign_answered(ledger, tenant)


def _empty_sink(ledger: Ledger, row: SinkRow) -> None:
    """Take out all that was published to a sink, which also takes it off the list."""
    with sink_rows.locked(ledger, row.name), sink_rows.open_for_purge(ledger, row) as contents:
        purging.purge_sink(ledger, row, contents, everything=True)


def _read_adopted(runtime: Runtime, tenant: str) -> list[_Reading]:
    with runtime.ledger.read() as tx:
        adopted = [store for store in stores.list_stores(runtime, tx, tenant) if store.row.adopted]

    readings = []
    for store in adopted:
        with suppress(IntegrityFailure):  # A store whose record is damaged must not stop an erasure.
            readings.append(_read(store))
    return readings


def _read(store: Store) -> _Reading:
    """Count an adopted store's items by subject. One that cannot be read is taken as it was last read."""
    ledger = store.runtime.ledger
    with ledger.read() as tx:
        record = adoption_records.load(tx, store)

    try:
        items = adoptions.read(record.location)
    except (Unanswered, MissingExtra):
        last_counts = record.counts or {}
        counts = Counter({bytes.fromhex(subject): count for subject, count in last_counts.items()})
    else:
        with ledger.read() as tx:
            counts = Counter(subject for subject, _ in linking.with_subjects(tx, store, items))

    unattributed = counts.pop(NO_SUBJECT, 0)
    is_sink = own_sinks.sink_at(store, record.location) is not None
    return _Reading(store.row.public_name, is_sink, counts, unattributed)


def _plan(tx: Transaction, tenant: str, readings: list[_Reading]) -> Plan:
    outside_subjects = {subject for reading in readings for subject in reading.items_by_subject}
    return closures.plan_closure(tx, tenant, outside_subjects)


def _commit(runtime: Runtime, permit: Permit, readings: list[_Reading], confirmation: str | None) -> Closure:
    """Take step 2, and return what a preview would have shown just before it."""
    ledger = runtime.ledger
    with ledger.exclusive():
        shredding.finish_deletions(ledger)
        with ledger.write() as tx:
            if tenants.is_closed(tx, permit.tenant):  # Another process came first.
                return _describe_tenant(tx, permit.tenant)

            plan = _plan(tx, permit.tenant, readings)
            preview = _preview(plan, readings)
            require_confirmed(confirmation, preview.confirmation)

            closures.commit_closure(plan, permit)
            _remove_unneeded_stores(runtime, tx, permit)
    return preview


def _describe_tenant(tx: Transaction, tenant: str) -> Closure:
    """Return a report that says only what the tenant has now."""
    holds = guarded.rows(tx, HoldRow, HoldRow.tenant == tenant, HoldRow.released == 0, order=HoldRow.id)
    return Closure(
        tenant=tenant,
        dry_run=True,
        was_closed=tenants.is_closed(tx, tenant),
        holds=[hold.id for hold in holds],
        tokens=len(tokens.unrevoked(tx, tenant)),
        stores=stores.list_names(tx, tenant),
        sinks=[row.name for row in sink_rows.open_sinks(tx, SinkRow.tenant == tenant)],
    )


def _preview(plan: Plan, readings: list[_Reading]) -> Closure:
    """Describe what closing would do.

    The confirmation covers the subjects, the stores, the sinks and the holds. Events that those subjects add meanwhile
    are erased too.
    """
    tx = plan.tx
    report = _describe_tenant(tx, plan.tenant)
    shown = canonical([plan.tenant, report.stores, report.sinks, report.holds])
    confirmation = tx.ledger.keys.digest("closure", shown, *sorted(plan.subjects()))

    beyond_reach = [reading for reading in readings if reading.items_by_subject and not reading.is_sink]
    return replace(
        report,
        events=plan.events,
        items=plan.items_by_store().total(),
        deferred=plan.deferred,
        adopted=[AdoptedLeft(reading.store, reading.items_by_subject.total()) for reading in beyond_reach],
        unattributed=[AdoptedLeft(reading.store, reading.unattributed) for reading in readings if reading.unattributed],
        confirmation=confirmation.hex(),
    )


def _with_outcome(ledger: Ledger, report: Closure, receipt_id: str) -> Closure:
    """Add the closure's receipt to its report, with all that the tenant's deletions still wait for."""
    [receipt] = receipts.load(ledger, [receipt_id])
    with ledger.read() as tx:
        awaiting = answers.awaiting(tx, Deletion.tenant == report.tenant)
        waiting = deferred_erasures.waiting_segments(tx, report.tenant)
        stores_left = stores.list_names(tx, report.tenant)

    # What was held is erased under later receipts, so those count too.
    signed = list(filter(None, [receipt, *(deletion.receipt for deletion in awaiting)]))
    return replace(
        report,
        events=receipt.get("events", 0),
        items=receipt.get("items", 0),
        deferred=sum((awaiting_erasure(segment).mask & segment.stored).bit_count() for segment in waiting),
        stores_left=stores_left,
        adopted=receipts.left_in_adopted_stores(signed),
        incomplete=receipts.explain_incomplete(ledger, signed),
        receipt=receipt or None,
        confirmation=None,
    )


def _remove_unneeded_stores(runtime: Runtime, tx: Transaction, permit: Permit) -> None:
    for store in _unneeded_stores(runtime, tx, permit.tenant):
        registry.discard(tx, permit, store)


def _unneeded_stores(runtime: Runtime, tx: Transaction, tenant: str) -> list[Store]:
    """Return the stores that neither keep anything for a hold, nor have yet to answer an erasure."""
    remaining = stores.list_stores(runtime, tx, tenant)
    if not remaining:
        return []

    waiting = {segment.id: segment for segment in deferred_erasures.waiting_segments(tx, tenant)}
    will_erase_more = _will_erase_more(tx, tenant)

    unneeded = []
    for store in remaining:
        if store.row.adopted:
            is_needed = will_erase_more or leftovers.is_awaited(tx, store) or _has_unpurged_sink(tx, store)
        else:
            is_needed = bool(orphans.irreplaceable(tx, store, waiting))
        if not is_needed:
            unneeded.append(store)
    return unneeded


def _unneeded_sinks(tx: Transaction, tenant: str) -> list[SinkRow]:
    """Return the sinks whose stores are gone, and from which no later erasure will have anything to take."""
    if _will_erase_more(tx, tenant):
        return []

    store_ids = {row.id for row in guarded.rows(tx, StoreRow, StoreRow.tenant == tenant)}
    listed = sink_rows.open_sinks(tx, SinkRow.tenant == tenant)
    return [row for row in listed if row.store not in store_ids and not row.fault]


def _will_erase_more(tx: Transaction, tenant: str) -> bool:
    """Return whether a hold or a minimum still keeps anything, which may be only what an agent wrote outside."""
    return bool(holds_in_force.count(tx, tenant) or deferred_erasures.waiting_segments(tx, tenant))


def _has_unpurged_sink(tx: Transaction, store: Store) -> bool:
    listed = sink_rows.open_sinks(tx, SinkRow.store == store.row.id)
    return any(row.purged_through < tx.epoch(row.tenant) for row in listed)
