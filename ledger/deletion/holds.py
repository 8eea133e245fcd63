"""Legal holds, on a subject or on one of their histories. Policy decides what a hold blocks."""

from dataclasses import replace
from typing import Any

import orjson
from sqlmodel import col

from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.base.outages import Effect
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import HoldRow
from sourcekeep.ledger.deletion import holds_in_force, linking, shredding
from sourcekeep.ledger.histories import links, selection, spellings
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp
from sourcekeep.ledger.keys.sealing import context, new_id
from sourcekeep.results import Hold

_LIST_COMMAND = "sourcekeep hold list"
_LOST_WITH_KEY = "(lost with its key)"


def add(ledger: Ledger, permit: Permit, subject: str, history: str | None, reason: str, *, exact: bool = False) -> Hold:
    """Hold one of a subject's histories or, with None, all of them.

    It is refused if data is also kept under another spelling of the subject. `exact` is the caller's word that the
    other spellings are other people. The hold also covers the subjects that are linked to this one.
    """
    if not reason.strip():
        raise UsageError("A hold needs a reason.", "pass --reason")
    keys = ledger.keys
    tenant = permit.tenant
    hold_id = new_id("ho")
    name = holds_in_force.ALL_HISTORIES
    if history:
        name = keys.name(tenant, history)

    selector = selection.whole_person(ledger, permit, subject)
    with ledger.write() as tx:
        tenants.require(tx, tenant)
        person = selector.person(tx, tenant)
        if not exact:
            _refuse_if_spelled_otherwise(tx, tenant, person, history)
        personal_data = orjson.dumps([subject, history, reason])
        hold = HoldRow(
            id=hold_id,
            tenant=tenant,
            subject=keys.subject(tenant, subject),
            name=name,
            sealed=tx.key_set.seal("hold", personal_data, context("hold", hold_id)),
            created=tx.now,
            released=0.0,
        )
        guarded.save(tx, hold)
        holds_in_force.note(tx, hold)
        tx.record(permit, "hold.add", hold=hold_id, subject=hold.subject.hex(), subjects=_covered_by(tx, hold))
        tx.effect = Effect(f"The hold {hold_id}", _LIST_COMMAND)
    del person[hold.subject]
    return replace(_unsealed(ledger, hold), linked=links.listed(person))


def release(ledger: Ledger, permit: Permit, hold_id: str) -> None:
    """Release a hold, and forget its names and its reason. Releasing it again does nothing."""
    with ledger.write() as tx:
        hold = guarded.first(tx, HoldRow, HoldRow.id == hold_id, HoldRow.tenant == permit.tenant)
        if hold is None:
            raise NotFound("There is no hold with that id.", _LIST_COMMAND)
        if hold.released:
            return
        hold.released = tx.now
        hold.sealed = b""
        guarded.save(tx, hold)
        holds_in_force.note(tx, hold)
        tx.raise_epoch(permit.tenant)  # a sink may have erased items that only this hold kept
        linking.forget_erased(tx, permit.tenant)
        tx.record(permit, "hold.release", hold=hold_id, subject=hold.subject.hex(), subjects=_covered_by(tx, hold))
        effect = tx.effect = Effect(f"The release of {hold_id}", _LIST_COMMAND)
    with outages.after_commit(effect):
        shredding.finish_deletions(ledger)  # for the keys of the links that were forgotten


def in_force(ledger: Ledger, permit: Permit, subject: str | None = None) -> list[Hold]:
    """Return the holds in force in the tenant, or on one person, oldest first."""
    conditions: list[Any] = [HoldRow.tenant == permit.tenant, HoldRow.released == 0]
    selector = selection.whole_person(ledger, permit, subject) if subject else None
    with ledger.write() as tx:  # names and reasons are personal data, so the read goes on record first
        if selector:
            conditions.append(col(HoldRow.subject).in_(list(selector.person(tx, permit.tenant))))
        rows = guarded.rows(tx, HoldRow, *conditions, order=HoldRow.created)
        reached = sorted({hold.subject.hex() for hold in rows})
        tx.record(permit, "holds.list", subject=ledger.hash_subject(permit, subject), subjects=reached)
    return [_unsealed(ledger, hold) for hold in rows]


def _covered_by(tx: Transaction, hold: HoldRow) -> list[str]:
    """Return the subjects that a hold covers, in the form that an act's `subjects` takes."""
    person = links.people_of(tx, [hold.subject])[hold.subject]
    return sorted(subject.hex() for subject in person)


def _refuse_if_spelled_otherwise(tx: Transaction, tenant: str, person: links.Names, history: str | None) -> None:
    similar = spellings.other_spellings(tx, tenant, person, history)
    if similar:
        raise Conflict(
            f"No hold was placed. Data is also kept under {', '.join(similar)}, which this hold would not cover.",
            "add --exact to hold this spelling alone; if they are one person: sourcekeep subjects link NAME NAME",
            details={"similar_subjects": similar},
        )


def _unsealed(ledger: Ledger, hold: HoldRow) -> Hold:
    try:
        personal_data = ledger.key_sets.unseal("hold", hold.sealed, context("hold", hold.id))
        subject, history, reason = orjson.loads(personal_data)
    except KeySetGivenUp:  # It still holds, since that takes only the hashes of its names.
        subject = reason = _LOST_WITH_KEY
        history = _LOST_WITH_KEY if hold.name else None
    return Hold(id=hold.id, subject=subject, history=history, reason=reason, created=iso_second(hold.created))
