"""Move a ledger from its files to the PostgreSQL and the Vault that the settings now name.

Each half copies, reads the copy back, and only then removes the original. Until both are done the ledger does not
open, so an interrupted move is simply run again.
"""

from contextlib import closing
from dataclasses import dataclass, replace

from sourcekeep.errors import Conflict, IntegrityFailure, UsageError
from sourcekeep.ledger.admin import backups, copies, upgrading
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger, Transaction, stored_id
from sourcekeep.ledger.core.missing_keys import LOST_MARK
from sourcekeep.ledger.db import database, queries
from sourcekeep.ledger.db.tables import State
from sourcekeep.ledger.deletion import key_backup_file, shredding
from sourcekeep.ledger.keys.keyring import FORMAT_MARK
from sourcekeep.ledger.keys.keystore import root_id, unwrap
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.ledger.verify import log_checks
from sourcekeep.ledger.verify.findings import Findings


@dataclass(frozen=True)
class Moved:
    log_size: int
    backup: str | None  # the SQLite database as it was moved; None if that was not moved
    keys: int | None  # None if they were not moved


def move(config: Config, caller: Caller) -> Moved:
    in_file = config.database.exists()
    ledger_id = backups.ledger_id(config.database) if in_file else stored_id(config) if config.database_url else None
    if in_file and ledger_id is None and config.database_url and stored_id(config):  # it was retired, but not removed
        config.database.replace(config.home / f"{new_id('retired')}.db")
        return Moved(0, None, None)
    to_vault = bool(config.vault and ledger_id and config.key_file(ledger_id).exists())
    to_postgresql = bool(config.database_url and in_file)
    if not to_vault and not to_postgresql:
        raise UsageError("There is nothing to move.", "add [database] or [vault] to sourcekeep.toml")
    source = replace(
        config, database_url=None if in_file else config.database_url, vault=None if to_vault else config.vault
    )
    with closing(Ledger(source)) as ledger, ledger.exclusive():
        upgrading.finish(ledger)
        permit = gate.authorize(ledger, caller, "restore")
        if to_postgresql and stored_id(config) not in (None, ledger.id):
            raise Conflict("The PostgreSQL database holds another ledger.", "name an empty database under [database]")
        shredding.finish_deletions(ledger)
        with ledger.write() as tx:
            tx.record(permit, "move", postgresql=to_postgresql, vault=to_vault)
        keys = _move_keys(ledger, config) if to_vault else None
        backup = _move_database(ledger, config, tx.log.root()) if to_postgresql else None
    return Moved(tx.log.size, backup, keys)


def _move_keys(ledger: Ledger, config: Config) -> int:
    vault, (roots, rows) = config.keystore(ledger.id), ledger.keystore.dump()
    vault.merge(roots, rows)
    for name in (FORMAT_MARK, LOST_MARK, key_backup_file.TIME_MARK, key_backup_file.NEWEST_SEGMENT_MARK):
        vault.set_mark(name, ledger.keystore.mark(name))
    shelf, entries = config.shelves(ledger.id)[0], set(ledger.journals[0].shelf.entries())
    shelf.merge(entries)
    by_id = {root_id(root): root for root in roots}
    keys = {row.id: key for row in rows if (key := unwrap(row, by_id))}
    if vault.get(keys) != keys or not entries <= set(shelf.entries()):
        raise IntegrityFailure(
            "Vault did not give back all that was put in it. Nothing was removed.", "sourcekeep move"
        )
    config.key_file(ledger.id).remove()
    return len(keys)


def _move_database(ledger: Ledger, config: Config, root: bytes) -> str:
    backup = config.home / f"{new_id('moved')}.db"
    with files.replacing(backup) as scratch:
        copies.between_files(config.database, scratch, "DELETE")
    copies.to_postgresql(config.database, str(config.database_url))
    engine, findings = database.open_engine(str(config.database_url)), Findings()
    try:
        with database.begin(engine, write=False) as db:
            log_checks.check_tree(tx := Transaction(ledger, db), findings)
    finally:
        engine.dispose()
    if tx.log.root() != root or not findings.report().ok:
        raise IntegrityFailure("The log in PostgreSQL is not the ledger's. Nothing was removed.", "sourcekeep verify")
    with ledger.unchecked(write=True) as tx:
        queries.remove(tx.db, State)  # so that a server which still has the file open can write no more to it
    ledger.close()
    _remove_database(config)
    return str(backup)


def _remove_database(config: Config) -> None:
    for path in [*config.home.glob("ledger.db-*"), config.database]:
        path.unlink(missing_ok=True)
