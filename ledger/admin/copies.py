"""Copy a ledger's database, as of one moment, between SQLite files and PostgreSQL."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from sqlalchemy import Engine

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.db import database, queries, sqlite

# SQLite's own setting: WAL is for a database that will be used, and DELETE for one that must stay a single file.
JournalMode = Literal["WAL", "DELETE"]


def from_ledger(config: Config, target: Path, journal_mode: JournalMode) -> None:
    """Copy the ledger's database, of either kind, to a SQLite file."""
    if not config.database_url:
        between_files(config.database, target, journal_mode)
        return
    target.write_bytes(b"")
    with opened(config.database_url) as source_engine, new_database(target) as target_engine:
        database.upgrade(source_engine)
        _copy_rows(source_engine, target_engine)
    with closing(files.connect(target)) as db:
        db.execute(f"PRAGMA journal_mode={journal_mode}")


def between_files(source: Path, target: Path, journal_mode: JournalMode) -> None:
    """Copy one SQLite file to another. It reads one snapshot, and writes the target in one transaction."""
    try:
        with closing(files.connect(source, "ro")) as reader, closing(files.connect(target)) as writer:
            writer.execute("PRAGMA synchronous=FULL")
            reader.backup(writer)
            writer.execute(f"PRAGMA journal_mode={journal_mode}")
    except sqlite3.Error as error:
        raise sqlite.explain(error) from error


def to_postgresql(source: Path, url: str) -> None:
    """Replace the rows in PostgreSQL by those of a SQLite file, in one transaction."""
    with opened(source) as source_engine, opened(url) as target_engine:
        database.upgrade(target_engine, new=True)
        _copy_rows(source_engine, target_engine)


@contextmanager
def scratch_file(home: Path, job: str = "draft") -> Iterator[Path]:
    """Yield an empty, private file in the home, and remove it afterwards with all that SQLite put beside it."""
    with tempfile.TemporaryDirectory(dir=home, prefix=f".{job}.") as folder:
        path = Path(folder, "ledger.db")
        files.create_private(path)
        yield path


def remove_scratch_files(home: Path, job: str) -> None:
    """Remove every scratch file of a job. The caller must be the only one who is doing that job."""
    for folder in home.glob(f".{job}.*"):
        shutil.rmtree(folder)


@contextmanager
def on_this_machine(home: Path, backup: PathOrUrl) -> Iterator[Path]:
    """Yield a path at which SQLite can open a backup. One in S3 is downloaded to a scratch file, still sealed."""
    if isinstance(backup, Path):
        yield backup
        return
    if not backup.exists():
        raise NotFound(f"There is no object {backup}.", "give one that 'sourcekeep backup' wrote")
    files.private_folder(home)
    with scratch_file(home) as scratch:
        with backup.open() as download, scratch.open("wb") as copy:
            shutil.copyfileobj(download, copy)
        yield scratch


@contextmanager
def new_database(path: Path) -> Iterator[Engine]:
    """Make a SQLite file with the ledger's tables and no rows, and yield its engine."""
    sqlite.create_file(path)
    with opened(path) as engine:
        database.upgrade(engine, new=True)
        yield engine


@contextmanager
def opened(file_or_url: Path | str) -> Iterator[Engine]:
    """Yield an engine for a database, and close its connections afterwards."""
    engine = database.open_engine(file_or_url)
    try:
        yield engine
    finally:
        engine.dispose()


def _copy_rows(source: Engine, target: Engine) -> None:
    with database.begin(source, write=False) as reader, database.begin(target, write=True) as writer:
        queries.copy_all(reader, writer)
