"""Say which losses count against a generation.

Three kinds do not: what was gone before the store was added, what the generation or an earlier one accepted, and in a
rolling store whatever policy has deleted.
"""

from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import accepted_losses
from sourcekeep.ledger.histories.accepted_losses import BASELINE, Losses
from sourcekeep.repair.stores.evidence import Evidence, subtract_losses
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict.totals import Totals
from sourcekeep.results import Loss

_DELETED_BY_POLICY = frozenset({"erased", "restricted", "expired"})


class SortedLosses(NamedTuple):
    """The losses that a survey found. Each is in one of these, and a store's being rolling plays no part."""

    baseline: Losses
    accepted: Losses
    missing: Losses


def sort_losses(tx: Transaction, store: Store, generation: Generation | None, evidence: Evidence) -> SortedLosses:
    """Divide the losses by what is on record for a generation."""
    number = BASELINE
    if generation and generation.number:
        number = generation.number
    on_record = accepted_losses.load(tx, store.row.id, number, evidence.losses, evidence.segments)

    since_added = subtract_losses(evidence.losses, on_record.baseline)
    missing = subtract_losses(since_added, on_record.accepted)
    return SortedLosses(
        baseline=subtract_losses(evidence.losses, since_added),
        accepted=subtract_losses(since_added, missing),
        missing=missing,
    )


def accepted_as_they_happen(store: Store) -> frozenset[str]:
    """Return the kinds of loss that a store has no need to accept by a repair. There are none unless it is rolling."""
    if not store.options.rolling:
        return frozenset()
    if store.row.adopted:  # Its agent remembers what we never retained, so that is no part of what it forgets.
        return _DELETED_BY_POLICY
    return _DELETED_BY_POLICY | {"never_retained"}


def accepted_by_repairs(store: Store) -> frozenset[str]:
    """Return the kinds of loss that a store's repairs accept without asking."""
    return accepted_as_they_happen(store).union(store.options.accept or ())


def list_accepted(store: Store, counted: Totals) -> list[Loss]:
    """Return, by reason, how many events have gone since the store was added and count as accepted."""
    accepted = counted.accepting(accepted_as_they_happen(store)).accepted
    return [Loss(reason, count) for reason, count in sorted(accepted.items())]


def confirmation(tx: Transaction, store: Store, counted: Totals) -> str:
    """Return a digest of all that accepting the losses and dropping the orphans would give up.

    A repair that is handed the digest refuses to give up anything else.
    """
    return tx.ledger.keys.hash("losses", store.row.id, counted.at_stake).hex()
