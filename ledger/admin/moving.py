"""Move a ledger from its files to the PostgreSQL and the Vault that the settings now name.

Each half copies, reads the copy back, and only then removes the original. Until both are done the ledger does not
open, so an interrupted move is simply run again.
"""

from contextlib import closing
from dataclasses import dataclass, replace

from sourcekeep.errors import Conflict, IntegrityFailure, UsageError
from sourcekeep.ledger.admin import copies, ledger_ids, upgrading
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.locating import stored_id
from sourcekeep.ledger.core.missing_keys import LOST_MARK
from sourcekeep.ledger.db import database, queries
from sourcekeep.ledger.db.tables import State
from sourcekeep.ledger.deletion import key_backup_file, shredding
from sourcekeep.ledger.keys import waiting_keys
from sourcekeep.ledger.keys.key_sets import GIVEN_UP_MARK
from sourcekeep.ledger.keys.keyring import FORMAT_MARK
from sourcekeep.ledger.keys.keystore import root_id, unwrap
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.ledger.verify import log_checks

_MARKS_TO_MOVE = (
    FORMAT_MARK,
    LOST_MARK,
    key_backup_file.TIME_MARK,
    key_backup_file.NEWEST_SEGMENT_MARK,
    key_backup_file.KEY_REVISION_MARK,
    GIVEN_UP_MARK,
    waiting_keys.RETIRED_MARK,
)


@dataclass(frozen=True)
class Moved:
    """What a move has moved."""

    log_size: int
    backup: str | None  # the SQLite database as it was moved; None if that was not moved
    keys: int | None  # None if they were not moved


def move(config: Config, caller: Caller) -> Moved:
    """Move whatever is still in a file, of the database and the keys, to where the settings say that it is."""
    # 1. See what is left to move.
    if _only_retired_file_is_left(config):
        config.database.replace(config.home / f"{new_id('retired')}.db")
        return Moved(log_size=0, backup=None, keys=None)
    source = _where_it_is(config)
    to_postgresql = bool(config.database_url) and not source.database_url
    to_vault = bool(config.vault) and not source.vault
    if not to_vault and not to_postgresql:
        raise UsageError("There is nothing to move.", "add [database] or [vault] to sourcekeep.toml")

    with closing(Ledger(source)) as ledger, ledger.exclusive():
        # 2. Ask the policy, finish what was interrupted, and put the move in the audit trail.
        upgrading.finish(ledger)
        permit = gate.authorize(ledger, caller, "restore")
        if to_postgresql and stored_id(config) not in (None, ledger.id):
            raise Conflict("The PostgreSQL database holds another ledger.", "name an empty database under [database]")
        shredding.finish_deletions(ledger)
        with ledger.write() as tx:
            tx.record(permit, "move", postgresql=to_postgresql, vault=to_vault)

        # 3. Move the keys and the journal.
        moved_keys = None
        if to_vault:
            moved_keys = _move_keys(ledger, config)

        # 4. Move the database.
        backup = None
        if to_postgresql:
            backup = _move_database(ledger, config, tx.log.root())
    return Moved(log_size=tx.log.size, backup=backup, keys=moved_keys)


def _only_retired_file_is_left(config: Config) -> bool:
    """Return whether an earlier move retired the SQLite file, and was interrupted before it had removed it."""
    if not config.database_url or not config.database.exists():
        return False
    return ledger_ids.in_file(config.database) is None and bool(stored_id(config))


def _where_it_is(config: Config) -> Config:
    """Return the settings without the PostgreSQL and the Vault that the ledger has yet to move to."""
    source = config
    if config.database.exists():
        source = replace(source, database_url=None)
    ledger_id = ledger_ids.in_use(source)
    if config.vault and ledger_id and config.key_file(ledger_id).exists():
        source = replace(source, vault=None)
    return source


def _move_keys(ledger: Ledger, config: Config) -> int:
    """Move the keys and the journal to Vault, and return how many keys there are."""
    vault = config.keystore(ledger.id)
    roots, wrapped_keys = ledger.keystore.dump()
    vault.merge(roots, wrapped_keys)
    for name in _MARKS_TO_MOVE:
        vault.set_mark(name, ledger.keystore.mark(name))
    vault_shelf = config.shelves(ledger.id)[0]
    entries = set(ledger.journals[0].shelf.entries())
    vault_shelf.merge(entries)

    roots_by_id = {root_id(root): root for root in roots}
    keys = {}
    for wrapped in wrapped_keys:
        key = unwrap(wrapped, roots_by_id)
        if key:
            keys[wrapped.id] = key
    if vault.get(keys) != keys or not entries.issubset(vault_shelf.entries()):
        raise IntegrityFailure(
            "Vault did not give back all that was put in it. Nothing was removed.", "sourcekeep move"
        )

    config.key_file(ledger.id).remove()
    return len(keys)


def _move_database(ledger: Ledger, config: Config, log_root: bytes) -> str:
    """Move the rows to PostgreSQL, and return the path of a backup of the SQLite file."""
    url = str(config.database_url)
    backup = config.home / f"{new_id('moved')}.db"
    with files.replacing(backup) as scratch:
        copies.between_files(config.database, scratch, "DELETE")
    copies.to_postgresql(config.database, url)

    with copies.opened(url) as engine, database.begin(engine, write=False) as db:
        copy = Transaction(ledger, db)
        is_same_log = log_checks.tree_is_sound(copy) and copy.log.root() == log_root
    if not is_same_log:
        raise IntegrityFailure("The log in PostgreSQL is not the ledger's. Nothing was removed.", "sourcekeep verify")

    with ledger.unchecked(write=True) as tx:
        queries.remove(tx.db, State)  # This retires the file: a server that still has it open can write no more to it.
    ledger.close()
    _remove_database(config)
    return str(backup)


def _remove_database(config: Config) -> None:
    for path in [*config.home.glob("ledger.db-*"), config.database]:
        path.unlink(missing_ok=True)
