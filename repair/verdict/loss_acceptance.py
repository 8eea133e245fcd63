"""Say which losses count against a generation.

Two kinds do not: what was gone before the store was added, and what was accepted when the generation was built.
"""

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.stores import orphans
from sourcekeep.repair.stores.evidence import Evidence, Losses, count_by_reason, subtract_losses
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Loss


def unaccepted(store: Store, generation: Generation | None, evidence: Evidence) -> Losses:
    """Return the losses that make a generation unavailable."""
    if generation is None:
        return subtract_losses(evidence.losses, store.row.baseline)
    return subtract_losses(evidence.losses, store.row.baseline, generation.losses)


def accepted_losses(store: Store, generation: Generation | None, evidence: Evidence) -> list[Loss]:
    """Return, by reason, how many events have gone since the store was added and were accepted as lost."""
    if generation is None:
        return []
    since_added = subtract_losses(evidence.losses, store.row.baseline)
    not_accepted = subtract_losses(since_added, generation.losses)
    accepted = subtract_losses(since_added, not_accepted)
    return [Loss(reason, count) for reason, count in count_by_reason(accepted).items()]


def confirmation(tx: Transaction, store: Store, generation: Generation | None, evidence: Evidence) -> str:
    """Return a digest of all that accepting the losses and dropping the orphans would give up.

    A repair that is handed the digest refuses to give up anything else.
    """
    losses = unaccepted(store, generation, evidence)
    orphaned_segments = sorted(orphans.count_by_segment(generation, evidence, tx.now))
    given_up = canonical([losses, orphaned_segments])
    return tx.ledger.keys.digest("losses", store.row.id, given_up).hex()
