"""What a restore does about key sets: it moves to the newest, and goes on without lost ones only if it is told to.

A key backup from before a rotation lacks the keys that have sealed the journal since. The journal then has gaps, so
the restore needs `--without-journal`. What can still be opened in the journal is replayed all the same.
"""

from dataclasses import replace

from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.journal.journal import HEAD_KIND, Entry, Head, Journal
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp, KeySetMissing, revision_of


def find_lost(draft: Ledger) -> int | None:
    """Return the revision of the last key set that the backup or the journal used, if the key store lacks it."""
    heads = [head for journal in draft.journals for head in sealed_heads(journal)]
    used = [revision_of(head.sealed) for head in heads]
    with draft.unchecked() as tx:
        if all(head.version < tx.version for head in heads):  # Otherwise the journal knows better.
            used.append(tx.state.key_revision)
    try:
        draft.key_sets.get(max(used))
    except (KeySetMissing, KeySetGivenUp):
        return max(used)
    return None


def give_up(draft: Ledger, revision: int, *, accept_gaps: bool) -> None:
    """Let the draft be read without the lost sets. Nothing is stored until `move_to_newest`."""
    if not accept_gaps:
        raise KeySetMissing(draft.keystore.place)
    draft.key_sets.give_up_through(revision, dry_run=True)


def readable_part(draft: Ledger, journal: Journal) -> Journal:
    """Return a journal that can be replayed even if its head's key is lost. Merge any mirror into it first."""
    [head] = sealed_heads(journal)
    with draft.unchecked() as tx:
        stand_in = replace(Head.of(tx.log), version=head.version)
    return replace(journal, stand_in_head=stand_in)


def move_to_newest(tx: Transaction, lost: int | None, *, dry_run: bool) -> None:
    """Put the newest key set in force, so that a restore undoes no rotation. A lost one is replaced by a new one."""
    key_sets = tx.ledger.key_sets
    if lost is not None and not dry_run:
        key_sets.give_up_through(lost, dry_run=False)
        key_sets.add(tx.now)
    tx.state.key_revision = max(key_sets.stored_revisions())


def sealed_heads(journal: Journal) -> list[Entry]:
    """Return the journal's head as it is stored, or nothing if it has none. This needs no key."""
    if not journal.exists():
        return []
    return list(journal.shelf.entries(HEAD_KIND))
