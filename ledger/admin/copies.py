"""Copy a ledger's database, as of one moment, between SQLite files and PostgreSQL."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Engine

from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.db import database, queries, sqlite


@contextmanager
def scratch(home: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=home, prefix=".draft.") as folder:
        files.create_private(path := Path(folder, "ledger.db"))
        yield path


@contextmanager
def new_file(path: Path) -> Iterator[Engine]:
    sqlite.create_file(path)
    with _opened(path) as engine:
        database.upgrade(engine, new=True)
        yield engine


def between_files(source: Path, target: Path, journal_mode: str) -> None:
    """SQLite's backup reads one snapshot, and writes the target in one transaction."""
    try:
        with closing(files.connect(source, "ro")) as reader, closing(files.connect(target)) as writer:
            writer.execute("PRAGMA synchronous=FULL")
            reader.backup(writer)
            writer.execute(f"PRAGMA journal_mode={journal_mode}")
    except sqlite3.Error as error:
        raise sqlite.explain(error) from error


def of_ledger(config: Config, target: Path, journal_mode: str) -> None:
    if not config.database_url:
        return between_files(config.database, target, journal_mode)
    target.write_bytes(b"")
    with _opened(config.database_url) as source, new_file(target) as engine:
        database.upgrade(source)
        _copy(source, engine)
    with closing(files.connect(target)) as db:
        db.execute(f"PRAGMA journal_mode={journal_mode}")
    return None


def to_postgresql(source: Path, url: str) -> None:
    with _opened(source) as engine, _opened(url) as target:
        database.upgrade(target, new=True)
        _copy(engine, target)


def _copy(source: Engine, target: Engine) -> None:
    with database.begin(source, write=False) as reader, database.begin(target, write=True) as writer:
        queries.copy_all(reader, writer)


@contextmanager
def _opened(place: Path | str) -> Iterator[Engine]:
    engine = database.open_engine(place)
    try:
        yield engine
    finally:
        engine.dispose()
