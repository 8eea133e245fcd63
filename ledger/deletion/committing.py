"""Step 1 of every deletion: save a plan's marks, with the statement that will become its receipt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.json_columns import DeletionScope
from sourcekeep.ledger.db.tables import Deletion, SinkRow, StoreRow
from sourcekeep.ledger.deletion import (
    condemned_rows,
    disclosures,
    erasure_requests,
    holds_in_force,
    key_backup_file,
    key_copies,
    key_destruction,
    linking,
    sink_rows,
)
from sourcekeep.ledger.deletion.plans import Plan, as_left_by
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.results import (
    AdoptedAnswer,
    DeletionStatement,
    HoldsChecked,
    KeyCopyAnswer,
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


class Commitment(NamedTuple):
    """A plan, with what its statement and the audit trail say of how it was asked for."""

    plan: Plan
    subject_hash: str | None = None
    origin: Origin | None = None


@dataclass
class _Destroyed:
    """How much one plan destroys, besides events."""

    keys: int = 0
    items: Counter[str] = field(default_factory=Counter)  # by the id of their store


@dataclass(frozen=True)
class _Surroundings:
    """What a statement says that does not depend on its plan."""

    policy_hash: str
    holds_in_force: int
    stores: list[StoreRow]
    sinks: list[SinkRow]
    abandoned_sinks: list[str]
    key_copies: list[KeyCopyAnswer]
    last_key_backup: str | None
    last_shown: dict[str, float]  # to each remote model


def commit(
    plan: Plan, permit: Permit, kind: Kind, subject_hash: str | None = None, origin: Origin | None = None
) -> str:
    """Write the plan in its own transaction, and return the id of the receipt to come.

    Once that transaction commits, the data is unreadable. The caller must then run shredding.finish_deletions.
    """
    [deletion_id] = commit_all([Commitment(plan, subject_hash, origin)], permit, kind)
    return deletion_id


def commit_all(commitments: Sequence[Commitment], permit: Permit, kind: Kind) -> list[str]:
    """Do as `commit` does for plans that follow one another in one transaction. Each gets a receipt of its own.

    If there are several, the transaction must have written nothing yet.
    """
    plans = [commitment.plan for commitment in commitments]
    tx = plans[0].tx
    tenant = plans[0].tenant
    versions = tx.reserve_versions(len(plans))
    surroundings = _look_around(tx, tenant)

    deletions = []
    acts = []
    for commitment, destroyed, version in zip(commitments, _count_destroyed(plans), versions, strict=True):
        plan = commitment.plan
        statement = _statement(plan, permit, kind, destroyed, surroundings)
        if commitment.origin:
            statement = {**statement, **commitment.origin}
        deletions.append(_deletion(plan, statement, version, surroundings.stores))
        acts.append(
            {
                "receipt": statement["id"],
                "subject": commitment.subject_hash,
                "subjects": sorted({*audit.subjects_of(plan.after.values()), *map(bytes.hex, plan.person)}),
                "events": plan.events,
            }
        )
    deletion_ids = [deletion.id for deletion in deletions]

    met_requests = []
    if all((commitment.origin or {}).get("selector") in ("subject", "history") for commitment in commitments):
        met_requests = erasure_requests.met_by(plans)

    _save_segments(plans, deletion_ids)
    tx.state.shred_through = tx.version
    guarded.save_all(tx, Deletion, deletions)
    tx.raise_epoch(tenant)
    linking.forget_erased(tx, tenant)
    for plan, deletion_id in zip(plans, deletion_ids, strict=True):
        linking.note_erasure(tx, plan.person, deletion_id, deferred=plan.waiting)

    tx.record_all(permit, _AUDITED_ACTIONS[kind], acts)
    for requests, deletion_id in zip(met_requests, deletion_ids, strict=False):
        for request in requests:
            erasure_requests.close_with_receipt(tx, permit, request, deletion_id)
    tx.effect = outages.effect_of_deletions(deletion_ids)
    return deletion_ids


def _save_segments(plans: list[Plan], deletion_ids: list[str]) -> None:
    """Save the segments as the last plan leaves them. Each names the last deletion that marked it."""
    changed = as_left_by(plans)
    for plan, deletion_id in zip(plans, deletion_ids, strict=True):
        for segment_id in plan.after:
            changed[segment_id].deletion = deletion_id
    segments.save(plans[0].tx, changed.values())


def _count_destroyed(plans: list[Plan]) -> list[_Destroyed]:
    """Count what each plan destroys. What several take from one segment is counted once, for the last of them."""
    tx = plans[0].tx
    counts = [_Destroyed() for _ in plans]
    count_for_segment: dict[int, _Destroyed] = {}
    for plan, count in zip(plans, counts, strict=True):
        count_for_segment |= dict.fromkeys(plan.losing_keys, count)

    changed = as_left_by(plans)
    losing_keys = [changed[segment_id] for segment_id in count_for_segment]
    for key in key_destruction.condemned_keys(tx.ledger, losing_keys):
        count_for_segment[key.segment].keys += 1
    for header in condemned_rows.memory_of(tx, losing_keys):
        count_for_segment[header.segment].items[header.store] += header.items
    return counts


def _look_around(tx: Transaction, tenant: str) -> _Surroundings:
    abandoned = guarded.rows(tx, SinkRow, SinkRow.tenant == tenant, SinkRow.closed == "abandoned")
    last_key_backup = None
    backup_time = tx.ledger.keystore.mark(key_backup_file.TIME_MARK)
    if backup_time:
        last_key_backup = iso_second(backup_time)

    return _Surroundings(
        policy_hash=tx.ledger.policy(tx).hash,
        holds_in_force=holds_in_force.count(tx, tenant),
        stores=guarded.rows(tx, StoreRow, StoreRow.tenant == tenant, order=StoreRow.name),
        sinks=sink_rows.open_sinks(tx, SinkRow.tenant == tenant),
        abandoned_sinks=sorted({sink.name for sink in abandoned}),
        key_copies=key_copies.existing(tx.ledger),
        last_key_backup=last_key_backup,
        last_shown=disclosures.last_shown(tx, tenant),
    )


def _deletion(plan: Plan, statement: DeletionStatement, version: int, stores: list[StoreRow]) -> Deletion:
    marked = plan.after.values()
    scope = DeletionScope(
        ids=sorted(plan.losing_keys),
        deferred=sorted(segment.id for segment in marked if segment.awaits_erasure),
        stores=[store.id for store in stores],
    )
    if statement.get("adopted"):
        scope["subjects"] = sorted(subject.hex() for subject in plan.subjects())
        scope["recorded"] = max((segment.last_recorded for segment in marked if segment.events), default=0)

    return Deletion(
        id=statement["id"],
        tenant=plan.tenant,
        version=version,
        statement=statement,
        segments=scope,
        awaiting=bool(statement["sinks"] or statement["key_copies"] or statement["adopted"]),
    )


def _statement(
    plan: Plan, permit: Permit, kind: Kind, destroyed: _Destroyed, surroundings: _Surroundings
) -> DeletionStatement:
    tx = plan.tx
    stores = surroundings.stores
    return DeletionStatement(
        id=new_id(_ID_PREFIXES[kind]),
        kind=kind,
        status="deferred" if plan.waiting else "complete",
        ledger=tx.state.ledger,
        tenant=plan.tenant,
        principal=permit.principal.id,
        purpose=permit.purpose,
        requested=iso_second(tx.now),
        policy=PolicyDecision(hash=surroundings.policy_hash, decision="allow", withheld_for=sorted(plan.blockers)),
        holds=HoldsChecked(checked=surroundings.holds_in_force, blocking=sorted(plan.blocking_holds)),
        events=plan.events,
        events_deferred=plan.deferred,
        items=destroyed.items.total(),
        keys_destroyed=destroyed.keys,
        stores=[StoreRemoval(store=store.public_name, removed=destroyed.items[store.id]) for store in stores],
        sinks=[SinkAnswer(id=sink.id, sink=sink.name, kind=sink.kind, status="pending") for sink in surroundings.sinks],
        key_copies=surroundings.key_copies,
        adopted=_adopted_stores(plan, stores) if kind == "erasure" else [],
        similar_subjects=len(plan.similar_subjects),
        links_left=plan.links_left,
        not_covered=_not_covered(plan, surroundings),
    )


def _adopted_stores(plan: Plan, stores: list[StoreRow]) -> list[AdoptedAnswer]:
    """List the adopted stores that may hold something of the erased subjects'. Only a reading can clear one."""
    subjects = plan.subjects()
    return [
        AdoptedAnswer(id=store.id, store=store.public_name, status="pending", items=None)
        for store in stores
        if store.adopted and (not store.subject or store.subject in subjects)
    ]


def _not_covered(plan: Plan, surroundings: _Surroundings) -> NotCovered:
    first_recorded = min((segment.first_recorded for segment in plan.after.values()), default=plan.tx.now)
    remote_models = [model for model, time in surroundings.last_shown.items() if time >= first_recorded]
    return NotCovered(
        key_backups="Older copies of the keys still open older copies of the ledger, until they are destroyed.",
        last_key_backup=surroundings.last_key_backup,
        exports="Exports, and whatever callers kept of what they read.",
        adopted_stores="Stores that were not adopted, adopted items that name no subject, and the imported files.",
        sinks="A sink's own backups, logs and freed pages.",
        abandoned_sinks=surroundings.abandoned_sinks,
        remote_models=sorted(remote_models),
    )
