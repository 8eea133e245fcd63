"""Make a new ledger: its keys first, so that a database never exists without them."""

import secrets
from contextlib import closing
from pathlib import Path

from sourcekeep.ledger.admin import copies, root_wrapping
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.locks import FileLocks
from sourcekeep.ledger.core import timekeeping
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.core.locating import refuse_unmoved, stored_id
from sourcekeep.ledger.db import database, queries
from sourcekeep.ledger.db.postgres import AdvisoryLocks
from sourcekeep.ledger.db.tables import State
from sourcekeep.ledger.keys import key_sets
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keyring import FORMAT, Keyring
from sourcekeep.ledger.keys.wrapping import PLAIN, Wrapping

_INIT_LOCK = "init"


def create_ledger(config: Config, wrapping: Wrapping = PLAIN) -> bool:
    """Make a ledger where the settings say. Return False if there is one already, which is left as it is."""
    root_wrapping.require_key_file(config, wrapping)
    files.private_folder(config.home)
    refuse_unmoved(config)
    if config.database_url:
        return _create_in_postgresql(config, config.database_url, wrapping)
    return _create_in_file(config, wrapping)


def new_origin(ledger_id: str) -> str:
    """Return a new name for a log. A restore forks the log and takes one, so an origin's checkpoints never disagree."""
    return f"sourcekeep/{ledger_id}/{secrets.token_hex(4)}"


def _create_in_file(config: Config, wrapping: Wrapping) -> bool:
    with FileLocks(config.home / "locks").hold(_INIT_LOCK):
        if config.database.exists():
            return False
        with files.replacing(config.database) as scratch:
            _draft(config, scratch, wrapping)
    return True


def _create_in_postgresql(config: Config, url: str, wrapping: Wrapping) -> bool:
    """Draft it in SQLite and copy it in one transaction, so that a killed `init` leaves no half-made ledger."""
    with copies.opened(url) as engine, AdvisoryLocks(engine).hold(_INIT_LOCK):
        if stored_id(config):
            return False
        with copies.scratch_file(config.home) as scratch:
            _draft(config, scratch, wrapping)
            copies.to_postgresql(scratch, url)
    return True


def _draft(config: Config, scratch: Path, wrapping: Wrapping) -> None:
    """Make the keys, then a database in the SQLite file `scratch`, and then the journal."""
    ledger_id = secrets.token_hex(8)
    keystore = config.keystore(ledger_id)
    if isinstance(keystore, KeyFile):
        files.private_folder(config.keys)
        keystore.create(wrapping)
    else:
        keystore.create()
    Keyring.create(keystore)
    with copies.new_database(scratch) as engine, database.begin(engine, write=True) as db:
        queries.save(db, _first_state(config, ledger_id))
    with closing(Ledger(config, scratch)) as ledger:
        ledger.update_journals()


def _first_state(config: Config, ledger_id: str) -> State:
    state = State(
        ledger=ledger_id,
        version=0,
        origin=new_origin(ledger_id),
        log_size=0,
        frontier=b"",
        shred_through=0,
        clock=config.clock.now(),
        clock_version=0,
        boots={},
        verified=0.0,
        format=FORMAT,
        key_revision=key_sets.FIRST,
    )
    reading = timekeeping.read(state, config.clock, None)
    timekeeping.note_time(state, reading)
    return state
