"""Find the database that holds a ledger: a SQLite file in its home, or PostgreSQL."""

from pathlib import Path

from sqlalchemy import Engine

from sourcekeep.errors import Conflict, NotFound
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.db import database


def open_database(config: Config, path: Path | None) -> Engine:
    """Return an engine for the SQLite file at `path` or, without one, for the database that the settings name.

    Raise NotFound if there is no ledger there.
    """
    if config.database_url and not path:
        refuse_unmoved(config)
        return _open_postgresql(config.database_url)
    file = path or config.database
    if not file.exists():
        raise NotFound(f"There is no ledger in {config.home}.", "sourcekeep init (or check SOURCEKEEP_HOME)")
    return database.open_engine(file)


def stored_id(config: Config) -> str | None:
    """Return the id of the ledger in the PostgreSQL database that the settings name, or None if it holds none."""
    engine = database.open_engine(str(config.database_url))
    try:
        return _read_ledger_id(engine)
    finally:
        engine.dispose()


def refuse_unmoved(config: Config) -> None:
    """Raise Conflict if the settings name PostgreSQL, and the home still has a ledger in SQLite."""
    if config.database_url and config.database.exists():
        raise Conflict(f"The settings name PostgreSQL, but there is a ledger in {config.home}.", "sourcekeep move")


def _open_postgresql(url: str) -> Engine:
    engine = database.open_engine(url)
    if _read_ledger_id(engine) is None:
        engine.dispose()
        raise NotFound("There is no ledger in the PostgreSQL database.", "sourcekeep init (or check [database])")
    return engine


def _read_ledger_id(engine: Engine) -> str | None:
    if not database.has_tables(engine):
        return None
    with database.begin(engine, write=False) as db:
        return db.exec_driver_sql("SELECT ledger FROM state").scalar()
