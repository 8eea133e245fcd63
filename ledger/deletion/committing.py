"""Step 1 of every deletion: save a plan's marks, with the statement that will become its receipt."""

from typing import Literal, TypedDict

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.db.json_columns import DeletionScope
from sourcekeep.ledger.db.tables import Deletion, SinkRow, StoreRow
from sourcekeep.ledger.deletion import (
    disclosures,
    holds_in_force,
    key_backup_file,
    key_copies,
    key_destruction,
    linking,
    sink_rows,
)
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.results import (
    AdoptedAnswer,
    DeletionStatement,
    HoldsChecked,
    NotCovered,
    PolicyDecision,
    SinkAnswer,
    StoreRemoval,
)

Kind = Literal["erasure", "sweep"]
_ID_PREFIXES = {"erasure": "er", "sweep": "sw"}
_AUDITED_ACTIONS = {"erasure": "erase", "sweep": "sweep"}


class Origin(TypedDict, total=False):
    """The fields of an erasure's statement that say how it was asked for. DeletionStatement explains them."""

    completes: str
    selector: str | None
    similar_subjects: int
    links_left: int


def commit(
    plan: Plan, permit: Permit, kind: Kind, subject_hash: str | None = None, origin: Origin | None = None
) -> str:
    """Write the plan in its own transaction, and return the id of the receipt to come.

    Once that transaction commits, the data is unreadable. The caller must then run shredding.finish_deletions.
    """
    tx = plan.tx
    stores = guarded.rows(tx, StoreRow, StoreRow.tenant == plan.tenant, order=StoreRow.name)
    statement = _statement(plan, permit, kind, stores)
    if origin:
        statement = {**statement, **origin}
    deletion_id = statement["id"]

    marked = plan.after.values()
    for segment in marked:
        segment.deletion = deletion_id
    segments.save(tx, [*marked, *plan.pooled.values()])

    scope = DeletionScope(
        ids=sorted(plan.losing_keys),
        deferred=sorted(segment.id for segment in marked if segment.awaits_erasure),
        stores=[store.id for store in stores],
    )
    if statement.get("adopted"):
        scope["subjects"] = sorted(subject.hex() for subject in plan.subjects())
        scope["recorded"] = max((segment.last_recorded for segment in marked if segment.events), default=0)

    deletion = Deletion(
        id=deletion_id,
        tenant=plan.tenant,
        version=tx.version,
        statement=statement,
        segments=scope,
        awaiting=bool(statement["sinks"] or statement["key_copies"] or statement["adopted"]),
    )
    tx.state.shred_through = tx.version
    guarded.save(tx, deletion)
    tx.raise_epoch(plan.tenant)
    linking.forget_erased(tx, plan.tenant)
    linking.note_erasure(tx, plan.person, deletion_id, deferred=plan.waiting)

    tx.record(
        permit,
        _AUDITED_ACTIONS[kind],
        receipt=deletion_id,
        subject=subject_hash,
        subjects=sorted({*audit.subjects_of(marked), *(subject.hex() for subject in plan.person)}),
        events=plan.events,
    )
    tx.effect = outages.effect_of_deletions([deletion_id])
    return deletion_id


def _statement(plan: Plan, permit: Permit, kind: Kind, stores: list[StoreRow]) -> DeletionStatement:
    tx = plan.tx
    items = plan.items_by_store()
    sinks = sink_rows.open_sinks(tx, SinkRow.tenant == plan.tenant)
    condemned_keys = key_destruction.condemned_keys(tx.ledger, plan.segments_losing_keys())
    return DeletionStatement(
        id=new_id(_ID_PREFIXES[kind]),
        kind=kind,
        status="deferred" if plan.waiting else "complete",
        ledger=tx.state.ledger,
        tenant=plan.tenant,
        principal=permit.principal.id,
        purpose=permit.purpose,
        requested=iso_second(tx.now),
        policy=PolicyDecision(hash=tx.ledger.policy(tx).hash, decision="allow", withheld_for=sorted(plan.blockers)),
        holds=HoldsChecked(checked=holds_in_force.count(tx, plan.tenant), blocking=sorted(plan.blocking_holds)),
        events=plan.events,
        events_deferred=plan.deferred,
        items=items.total(),
        keys_destroyed=len(condemned_keys),
        stores=[StoreRemoval(store=store.public_name, removed=items[store.id]) for store in stores],
        sinks=[SinkAnswer(id=sink.id, sink=sink.name, kind=sink.kind, status="pending") for sink in sinks],
        key_copies=key_copies.existing(tx.ledger),
        adopted=_adopted_stores(plan, stores) if kind == "erasure" else [],
        similar_subjects=len(plan.similar_subjects),
        links_left=plan.links_left,
        not_covered=_not_covered(plan),
    )


def _adopted_stores(plan: Plan, stores: list[StoreRow]) -> list[AdoptedAnswer]:
    """List the adopted stores that may hold something of the erased subjects'. Only a reading can clear one."""
    subjects = plan.subjects()
    return [
        AdoptedAnswer(id=store.id, store=store.public_name, status="pending", items=None)
        for store in stores
        if store.adopted and (not store.subject or store.subject in subjects)
    ]


def _not_covered(plan: Plan) -> NotCovered:
    tx = plan.tx
    first_recorded = min((segment.first_recorded for segment in plan.after.values()), default=tx.now)
    abandoned = guarded.rows(tx, SinkRow, SinkRow.tenant == plan.tenant, SinkRow.closed == "abandoned")

    last_key_backup = None
    backup_time = tx.ledger.keystore.mark(key_backup_file.TIME_MARK)
    if backup_time:
        last_key_backup = iso_second(backup_time)

    return NotCovered(
        key_backups="Older copies of the keys still open older copies of the ledger, until they are destroyed.",
        last_key_backup=last_key_backup,
        exports="Exports, and whatever callers kept of what they read.",
        adopted_stores="Stores that were not adopted, adopted items that name no subject, and the imported files.",
        sinks="A sink's own backups, logs and freed pages.",
        abandoned_sinks=sorted({sink.name for sink in abandoned}),
        remote_models=disclosures.models_since(tx, plan.tenant, first_recorded),
    )
