"""Link subjects as one person, undo that, and forget the link once the person is erased.

histories/links.py looks links up. Whoever may manage holds may manage links, since a link changes what a hold covers.
"""

from collections.abc import Collection, Sequence

from sqlmodel import col

from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.base import batching, outages
from sourcekeep.ledger.base.outages import Effect
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import CondemnedLinkKey, Deletion, HeldSubject, LinkRow
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import links, segments
from sourcekeep.results import Linked, Unlinked

MAX_SUBJECTS = 100  # of one person
_LIST_COMMAND = "sourcekeep subjects --search NAME"


def require_linkable(subjects: Sequence[str]) -> None:
    """Raise UsageError if there are too few subjects to link, or too many."""
    distinct = set(subjects)
    if len(distinct) < 2:
        raise UsageError("A link needs at least two different subjects.")
    _refuse_too_many(len(distinct))


def link(ledger: Ledger, permit: Permit, subjects: Sequence[str]) -> Linked:
    """Make one person of these subjects, and of all that are linked to any of them already.

    The caller has checked them with require_linkable.
    """
    tenant = permit.tenant
    names = {ledger.keys.subject(tenant, subject): subject for subject in subjects}
    with ledger.write() as tx:
        tenants.require(tx, tenant)
        tenants.require_open(tx, tenant)
        rows = {row.subject: row for subject in names for row in links.rows_of_person(tx, subject)}
        if any(row.erasure for row in rows.values()):
            raise Conflict("That person's erasure is under way, so nothing was linked.", "erase the other subject too")

        _refuse_too_many(len({*rows, *map(bytes.hex, names)}))

        # Each name that was given is sealed afresh, since the key of an earlier link may be lost.
        _condemn_keys(tx, [row for row in rows.values() if bytes.fromhex(row.subject) in names])
        rows |= {row.subject: row for row in links.new_rows(tx, tenant, names)}
        _save_as_one_person(tx, list(rows.values()))

        tx.record(permit, "subjects.link", subjects=sorted(rows))
        effect = tx.effect = Effect("The link", _LIST_COMMAND)
        person = links.names_in(tx, list(rows.values()))
        empty = _without_data(tx, tenant, person)
    with outages.after_commit(effect):
        shredding.finish_deletions(ledger)
    return Linked(subjects=links.listed(person), empty=links.listed(empty))


def unlink(ledger: Ledger, permit: Permit, subject: str, *, despite_holds: bool = False) -> Unlinked:
    """Take one subject out of its person. The others stay linked to each other.

    A hold on the person would then stop covering one side, so while there is one this needs `despite_holds`.
    """
    subject_hash = ledger.keys.subject(permit.tenant, subject)
    with ledger.write() as tx:
        rows = links.rows_of_person(tx, subject_hash)
        if not rows:
            raise NotFound("That subject is not linked to another.", _LIST_COMMAND)
        others = links.linked_to(tx, subject_hash)

        hold_ids = _holds_placed_on(tx, [subject_hash, *others])
        if hold_ids and not despite_holds:
            raise Conflict(
                f"Nothing was unlinked. The legal hold {', '.join(hold_ids)} covers this person through the link.",
                "add --despite-holds; the next sweep then destroys what only a hold kept on the other side",
                details={"holds": hold_ids},
            )

        _remove(tx, [row for row in rows if row.subject == subject_hash.hex()])
        _save_as_one_person(tx, [row for row in rows if row.subject != subject_hash.hex()])
        if hold_ids:
            tx.raise_epoch(permit.tenant)  # as a release does
        person = sorted(row.subject for row in rows)
        tx.record(permit, "subjects.unlink", subject=subject_hash.hex(), subjects=person, holds=hold_ids)
        effect = tx.effect = Effect("The removal of the link", _LIST_COMMAND)
    with outages.after_commit(effect):
        shredding.finish_deletions(ledger)
    return Unlinked(subject=subject, others=links.listed(others), holds=hold_ids)


def note_erasure(tx: Transaction, erased: Collection[bytes], deletion_id: str, *, deferred: bool) -> None:
    """Forget the links of subjects who are erased whole, in the transaction that commits their erasure.

    If it is `deferred`, they stay until it is finished, so that a hold goes on covering the whole person. A subject
    that is erased by itself loses its name, and stays linked so that a later erasure finds the rest of its person.
    """
    erased_keys = {subject.hex() for subject in erased}
    forgotten = []
    for row in guarded.by_keys(tx, LinkRow, erased_keys):
        if not erased_keys.issuperset(row.person):
            _condemn_keys(tx, [row])
            row.key = 0
            row.sealed = b""
            guarded.save(tx, row)
        elif deferred:
            row.erasure = deletion_id
            guarded.save(tx, row)
        else:
            forgotten.append(row)
    _remove(tx, forgotten)


def forget_erased(tx: Transaction, tenant: str) -> None:
    """Forget the links of the people whose deferred erasure has nothing left to wait for."""
    rows = guarded.rows(tx, LinkRow, col(LinkRow.erasure) > "", LinkRow.tenant == tenant)
    deletions = guarded.by_keys(tx, Deletion, {row.erasure for row in rows})
    unfinished = {deletion.id for deletion in deletions if _still_waits(tx, deletion)}

    holds = Holds(tx, with_journal=True)
    finished = [row for row in rows if row.erasure not in unfinished]
    _remove(tx, [row for row in finished if not holds.on_all_of(bytes.fromhex(row.subject))])


def _still_waits(tx: Transaction, deletion: Deletion) -> bool:
    return any(segment.awaits_erasure for segment in segments.by_id(tx, deletion.segments["deferred"]))


def _save_as_one_person(tx: Transaction, rows: list[LinkRow]) -> None:
    """Save rows as the whole of one person. A subject that is left by itself needs none."""
    person = sorted(row.subject for row in rows)
    if len(person) == 1:
        _remove(tx, rows)
        return
    for row in rows:
        row.person = person
        guarded.save(tx, row)


def _remove(tx: Transaction, rows: list[LinkRow]) -> None:
    _condemn_keys(tx, rows)
    for batch in batching.batches([row.subject for row in rows]):
        guarded.remove(tx, LinkRow, col(LinkRow.subject).in_(batch))


def _condemn_keys(tx: Transaction, rows: list[LinkRow]) -> None:
    """Have shredding.finish_deletions destroy the keys of these names, so that no backup of the rows tells them."""
    condemned = [CondemnedLinkKey(id=row.key) for row in rows if row.key]
    if condemned:
        guarded.save_all(tx, CondemnedLinkKey, condemned)
        tx.state.shred_through = tx.version


def _holds_placed_on(tx: Transaction, subjects: list[bytes]) -> list[str]:
    guarded.require_latest(tx, HeldSubject, subjects)
    return sorted(hold_id for row in guarded.by_keys(tx, HeldSubject, subjects) for hold_id in row.holds)


def _without_data(tx: Transaction, tenant: str, person: links.Names) -> links.Names:
    kept = [segment for segment in segments.about_person(tx, tenant, person) if segment.kept]
    with_data = {subject for segment in kept for subject in segment.subjects()}
    return {subject: name for subject, name in person.items() if subject not in with_data}


def _refuse_too_many(subjects: int) -> None:
    if subjects > MAX_SUBJECTS:
        raise UsageError(f"One person may have {MAX_SUBJECTS} subjects, so nothing was linked.")
