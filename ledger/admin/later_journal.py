"""Find out what has happened to a ledger since its backups, from whatever survives of it. This only reads.

A real restore replays the surviving journal. A rehearsal must not write to that, so it takes a copy.
"""

from contextlib import suppress
from dataclasses import replace

from sqlmodel import col

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.admin.journal_gaps import PARTIAL_JOURNAL_MARK
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion.key_backup_file import Contents
from sourcekeep.ledger.journal.journal import HEAD_KIND, Entry, Shelf
from sourcekeep.ledger.keys import key_sets
from sourcekeep.ledger.keys.keystore import KeyId, WrappedKey, root_id, wrap

_WHOLE_LEDGER = 0  # in a key's id, in place of a segment


def add_to(backup: Contents, config: Config) -> Contents | None:
    """Return a key backup with the entries of the journal that the settings name, and the keys that open those.

    It gets no segment's key, so it opens no more events than before. Return None if no journal can be read that
    vouches for what has happened since the backup.
    """
    entries = [entry for shelf in config.shelves(backup.ledger) for entry in _read(shelf)]
    if _head_version(entries) < _head_version(backup.journal) or _has_gaps(config, backup.ledger):
        return None
    rotated_keys = _rotated_keys(backup, entries, config)
    if rotated_keys is None:
        return None
    return replace(backup, journal=[*backup.journal, *entries], keys=[*backup.keys, *rotated_keys])


def erased_since(ledger: Ledger, tenant: str, version: int) -> bool:
    """Return whether an erasure has begun in the tenant after this version of the ledger, even a deferred one."""
    with ledger.unchecked() as tx:
        later = guarded.rows(tx, Deletion, col(Deletion.version) > version, Deletion.tenant == tenant)
    return any(deletion.statement["kind"] == "erasure" for deletion in later)


def _read(shelf: Shelf) -> list[Entry]:
    """Return all of a journal's entries, or none if it cannot be read."""
    with suppress(SourcekeepError):
        # The head is read again at the end, so that it is not behind an entry that was written meanwhile.
        return [*shelf.entries(), *shelf.entries(HEAD_KIND)]
    return []


def _head_version(entries: list[Entry]) -> int:
    return max((entry.version for entry in entries if entry.kind == HEAD_KIND), default=-1)


def _has_gaps(config: Config, ledger_id: str) -> bool:
    """Return whether the journal was itself made from a key backup. A mirror may survive without any key store."""
    with suppress(SourcekeepError):
        return bool(config.keystore(ledger_id).mark(PARTIAL_JOURNAL_MARK))
    return False


def _rotated_keys(backup: Contents, entries: list[Entry], config: Config) -> list[WrappedKey] | None:
    """Return the key sets that sealed these entries and that the backup lacks, or None if they cannot be had."""
    in_backup = {key.id for key in backup.keys}
    revisions = {key_sets.revision_of(entry.sealed) for entry in entries}
    needed = {key_id for revision in revisions for key_id in key_sets.key_ids(revision)}
    if needed <= in_backup:
        return []

    keystore = config.keystore(backup.ledger)
    keys: dict[KeyId, bytes] = {}
    with suppress(SourcekeepError):
        keys = keystore.get(keystore.ids([_WHOLE_LEDGER]).keys() - in_backup)
    if not keys:
        return None
    root = backup.roots[0]
    return [WrappedKey(key_id, root_id(root), wrap(key_id, key, root)) for key_id, key in keys.items()]
