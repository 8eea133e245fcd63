"""Back up the ledger's database, without keys, and restore it under the journal's later knowledge.

A restore: (1) checks a scratch copy of the backup; (2) replays the journal into it; (3) puts its settings
back if the home has none, and then the copy in place in one transaction; (4) carries out every deletion again.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sourcekeep.errors import BadInput, Conflict, IntegrityFailure, NotFound, OutOfStep, StorageFailure, UsageError
from sourcekeep.ledger.admin import copies, replaying, saved_settings
from sourcekeep.ledger.admin.saved_settings import RestoredSettings
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.locks import WRITERS
from sourcekeep.ledger.core import gate, missing_keys
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.config import IN_POSTGRESQL, Config
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger, refuse_unmoved, stored_id
from sourcekeep.ledger.db import database, failures
from sourcekeep.ledger.db.postgres import AdvisoryLocks
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.keyring import FORMAT, FORMAT_MARK
from sourcekeep.ledger.keys.keystore import SHREDDED_MARK
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.ledger.verify import log_checks
from sourcekeep.ledger.verify.findings import Findings

PARTIAL_JOURNAL_MARK = "journal_partial"


@dataclass(frozen=True)
class BackupReport:
    file: str
    bytes: int


@dataclass(frozen=True)
class RestoreReport:
    dry_run: bool
    lost: int  # events that were recorded, and that the backup lacks
    replayed: dict[str, int]  # rows that the journal brought up to date, by table
    without_journal: bool
    previous: str | None  # where the replaced database was kept
    confirmation: str  # a restore that is given this loses what this one shows, or refuses
    settings: RestoredSettings


def check_target(config: Config, path: Path, *beginnings: bytes) -> None:
    """A backup replaces an earlier backup, and nothing else."""
    if path.resolve() == config.database.resolve() or config.keys.resolve() in path.resolve().parents:
        raise UsageError("A backup must be kept apart from the ledger and its keys.", "choose another file")
    if not path.parent.is_dir():
        raise NotFound(f"The folder {path.parent} does not exist.", "create it, or choose another file")
    if path.exists():
        with path.open("rb") as stream:
            if (first := stream.read(max(map(len, beginnings)))) and not first.startswith(beginnings):
                raise Conflict(f"{path} exists, and is not a backup of this kind.", "choose another file")


def back_up(ledger: Ledger, permit: Permit, path: Path) -> BackupReport:
    check_target(ledger.config, path, b"SQLite format 3\0")
    if path.exists() and path.stat().st_size and ledger_id(path) != ledger.id:
        raise Conflict(f"{path} exists, and is not a backup of this ledger.", "choose another file")
    with ledger.write() as tx:
        tx.record(permit, "backup")
    with _blaming_writes_on(path), files.replacing(path) as scratch:
        copies.of_ledger(ledger.config, scratch, "DELETE")
        saved_settings.add_to_backup(ledger, scratch)
    return BackupReport(str(path), path.stat().st_size)


@contextmanager
def _blaming_writes_on(backup: Path) -> Iterator[None]:
    """Copying only reads the ledger, so a write that fails is one to the backup's disk."""
    try:
        yield
    except (failures.Unwritable, sqlite3.Error) as error:
        cause = error.cause if isinstance(error, failures.Unwritable) else error
        raise StorageFailure(
            f"The backup {backup} could not be written: {cause}. The ledger is unharmed.",
            f"make room in {backup.parent}, or choose a file on another disk",
        ) from error


def restore(
    config: Config,
    caller: Caller,
    path: Path,
    *,
    without_journal: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> RestoreReport:
    refuse_unmoved(config)
    in_place = path == IN_POSTGRESQL if config.database_url else path.resolve() == config.database.resolve()
    if not (live_id(config) if in_place and config.database_url else path.is_file()):
        raise NotFound(f"There is no file {path}.", "give a file that 'sourcekeep backup' wrote")
    if (restored_id := live_id(config) if in_place else ledger_id(path)) is None:
        raise BadInput(f"{path} is not a readable backup of a ledger.", "give a file that 'sourcekeep backup' wrote")
    if live_id(config) not in (None, restored_id):
        raise Conflict(f"{path} is a backup of another ledger.", "restore it into an empty home or database")
    files.private_folder(config.home)
    with copies.scratch(config.home) as scratch, _writers_kept_out(config):
        copies.of_ledger(config, scratch, "WAL") if in_place else copies.between_files(path, scratch, "WAL")
        with closing(Ledger(config, scratch)) as draft, draft.exclusive():
            if in_place and not config.database_url:
                copies.between_files(path, scratch, "WAL")  # again, now that nobody can be writing to it
            _check_backup(draft, path)  # 1
            saved = saved_settings.take_from_backup(draft, path)
            settings = saved_settings.plan(config.home, saved, ledger_survives=live_id(config) is not None)
            journal, unvouched = _surviving_journal(draft, without_journal, saved)
            with draft.unchecked(write=True) as tx:
                replayed = replaying.replay(tx, journal)  # 2
                if unvouched:
                    replaying.void_proofs(tx)
                permit = gate.authorize_unrecorded(draft.policy(tx), caller, "restore")
                shown = draft.keys.hash("restore", replayed.lost, unvouched).hex()
                if not dry_run:
                    require_confirmed(confirmation, shown)
                    replaying.survey_damage(tx)
                missing_keys.settle(tx, dry_run=dry_run)
                tx.record(permit, "restore", lost=replayed.lost, without_journal=unvouched)
                tx.save_state()
            if dry_run:
                return RestoreReport(True, replayed.lost, replayed.rows, unvouched, None, shown, settings.report)
            draft.keystore.set_mark(FORMAT_MARK, FORMAT)
            draft.keystore.set_mark(SHREDDED_MARK, 0)
            settings.carry_out()  # 3
            previous = _install(config, scratch, in_place)
            draft.keystore.set_mark(PARTIAL_JOURNAL_MARK, 0)
    with closing(Ledger(config)) as ledger:
        ledger.update_journals()
        shredding.finish_deletions(ledger)  # 4
    kept_as = str(previous) if previous else None
    return RestoreReport(False, replayed.lost, replayed.rows, unvouched, kept_as, shown, settings.report)


def ledger_id(path: Path) -> str | None:
    try:
        with closing(files.connect(path, "ro")) as db:
            return str(db.execute("SELECT ledger FROM state").fetchone()[0])
    except (sqlite3.Error, TypeError):
        return None


def live_id(config: Config) -> str | None:
    return stored_id(config) if config.database_url else ledger_id(config.database)


@contextmanager
def _writers_kept_out(config: Config) -> Iterator[None]:
    """In SQLite the draft's own lock does that, since it is the same file."""
    if not config.database_url:
        yield
        return
    engine = database.open_engine(config.database_url)
    try:
        with AdvisoryLocks(engine).hold(WRITERS):
            yield
    finally:
        engine.dispose()


def _check_backup(draft: Ledger, path: Path) -> None:
    findings = Findings()
    with draft.unchecked() as tx:
        sound = database.is_sound(tx.db)
        log_checks.check_tree(tx, findings)
    if not sound or not findings.report().ok:
        raise IntegrityFailure(f"{path} is damaged, so nothing was restored.", "restore another backup")


def _surviving_journal(
    draft: Ledger, without_journal: bool, saved: saved_settings.Saved | None
) -> tuple[Journal | None, bool]:
    """The journal, with its mirror merged in, and whether it may have gaps."""
    surviving = [journal for journal in draft.journals if journal.exists() and journal.head()]
    unvouched = not surviving or bool(draft.keystore.mark(PARTIAL_JOURNAL_MARK))
    if unvouched and not without_journal:
        raise no_journal(saved.mirror if saved and not draft.config.journal_mirror else None)
    for mirror in surviving[1:]:
        surviving[0].shelf.merge(mirror.shelf.entries())
    return next(iter(surviving), None), unvouched


def no_journal(mirror: str | None = None) -> OutOfStep:
    """`mirror` is where the backup's settings kept one, if the settings in force name none."""
    recover = "put the journal or its mirror back"
    if mirror:
        recover = f"set journal.mirror in sourcekeep.toml (it was {mirror}), and run 'sourcekeep keys restore' again"
    return OutOfStep(
        "No journal survives, so erasures, holds and revocations made since the backups cannot be replayed.",
        f"{recover}; or add --without-journal, which is logged, and repeat those by hand",
    )


def _install(config: Config, scratch: Path, in_place: bool) -> Path | None:
    """Written through the database, so that a running server follows. What it replaces is kept in the home."""
    live, previous = config.database, config.home / f"{new_id('replaced')}.db"
    if config.database_url:
        if not in_place and stored_id(config):
            with files.replacing(previous) as kept:
                copies.of_ledger(config, kept, "DELETE")
        copies.to_postgresql(scratch, config.database_url)
        return previous if previous.exists() else None
    if in_place:
        copies.between_files(scratch, live, "WAL")
        return None
    if live.exists():
        with suppress(IntegrityFailure):
            with files.replacing(previous) as kept:
                copies.between_files(live, kept, "DELETE")
            copies.between_files(scratch, live, "WAL")
            return previous
        live.replace(previous)  # too damaged for SQLite to read
    for side_file in config.home.glob("ledger.db-*"):
        side_file.unlink()
    with files.replacing(live) as fresh:
        copies.between_files(scratch, fresh, "WAL")
    return previous if previous.exists() else None
