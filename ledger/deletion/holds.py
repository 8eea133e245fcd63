"""Legal holds, on a subject or on one of their histories."""

from collections import defaultdict

import orjson

from sourcekeep import results
from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.base.outages import Effect
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import HoldRow
from sourcekeep.ledger.histories import spellings
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.keys.sealing import context, new_id, seal, unseal


class Holds:
    """A tenant's holds in force."""

    def __init__(self, tx: Transaction, tenant: str, *, with_journal: bool = False):
        """Before a deletion the journal is asked too, so that a hold removed by hand still holds."""
        found = {hold.id: hold for hold in guarded.rows(tx, HoldRow, HoldRow.tenant == tenant, HoldRow.released == 0)}
        for journal in tx.ledger.journals if with_journal else ():
            for hold_id, row in journal.rows(HoldRow) if journal.exists() else ():
                if row and row["tenant"] == tenant and not row["released"]:
                    found[hold_id] = HoldRow(**row)
        self.count = len(found)
        self._by_subject = defaultdict(list)
        for hold in found.values():
            self._by_subject[hold.subject].append(hold)

    def on(self, segment: Segment) -> tuple[str, ...]:
        holds = (hold for subject in segment.subjects() for hold in self._by_subject.get(subject, ()))
        return tuple(sorted(hold.id for hold in holds if hold.name in (b"", segment.name)))

    def on_all_of(self, subject: bytes) -> list[str]:
        return sorted(hold.id for hold in self._by_subject.get(subject, ()) if not hold.name)


def add(
    ledger: Ledger, permit: Permit, subject: str, history: str | None, reason: str, *, exact: bool = False
) -> results.Hold:
    """`exact` is the caller's word that other spellings of the subject are other people."""
    if not reason.strip():
        raise UsageError("A hold needs a reason.", "pass --reason")
    keys, hold_id = ledger.keys, new_id("ho")
    with ledger.write() as tx:
        tenants.require(tx, permit.tenant)
        if not exact:
            _refuse_if_spelled_otherwise(tx, permit.tenant, subject, history)
        hold = HoldRow(
            id=hold_id,
            tenant=permit.tenant,
            subject=keys.subject(permit.tenant, subject),
            name=keys.name(permit.tenant, history) if history else b"",
            sealed=seal(keys.records, orjson.dumps([subject, history, reason]), context("hold", hold_id)),
            created=tx.now,
            released=0.0,
        )
        guarded.save(tx, hold)
        tx.record(permit, "hold.add", hold=hold_id, subject=hold.subject.hex())
        tx.effect = Effect(f"The hold {hold_id}", "sourcekeep hold list")
    return _view(ledger, hold)


def _refuse_if_spelled_otherwise(tx: Transaction, tenant: str, subject: str, history: str | None) -> None:
    if similar := spellings.similar_to(tx, tenant, subject, history):
        raise Conflict(
            f"No hold was placed. Data is also kept under {', '.join(similar)}, which this hold would not cover.",
            "add --exact to hold this spelling alone; if they are one person, hold each spelling that way",
            details={"similar_subjects": similar},
        )


def release(ledger: Ledger, permit: Permit, hold_id: str) -> None:
    with ledger.write() as tx:
        hold = guarded.first(tx, HoldRow, HoldRow.id == hold_id, HoldRow.tenant == permit.tenant)
        if hold is None:
            raise NotFound("There is no hold with that id.", "sourcekeep hold list")
        if not hold.released:
            hold.released, hold.sealed = tx.now, b""
            guarded.save(tx, hold)
            tx.raise_epoch(permit.tenant)  # a sink may hold erased items that only this kept
            tx.record(permit, "hold.release", hold=hold_id, subject=hold.subject.hex())
            tx.effect = Effect(f"The release of {hold_id}", "sourcekeep hold list")


def in_force(ledger: Ledger, permit: Permit, subject: str | None = None) -> list[results.Hold]:
    whose = [HoldRow.subject == ledger.keys.subject(permit.tenant, subject)] if subject else []
    with ledger.write() as tx:  # names and reasons are personal data, so the read goes on record first
        found = guarded.rows(
            tx, HoldRow, HoldRow.tenant == permit.tenant, HoldRow.released == 0, *whose, order=HoldRow.created
        )
        reached = sorted({hold.subject.hex() for hold in found})
        tx.record(permit, "holds.list", subject=ledger.hashed(permit, subject), subjects=reached)
    return [_view(ledger, hold) for hold in found]


def _view(ledger: Ledger, hold: HoldRow) -> results.Hold:
    subject, history, reason = orjson.loads(unseal(ledger.keys.records, hold.sealed, context("hold", hold.id)))
    return results.Hold(hold.id, subject, history, reason, iso_second(hold.created))
