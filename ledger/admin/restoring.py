"""Restore the ledger's database from a backup, under the journal's later knowledge.

1. Check a scratch copy of the backup: the *draft*.
2. Replay the journal into the draft.
3. Put the backup's settings back if the home has none, and then the draft in place, in one transaction.
4. Carry out every deletion again.

A restore *in place* takes the ledger's own database for the backup, to mend it from the journal.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sourcekeep.errors import BadInput, Conflict, IntegrityFailure, NotFound
from sourcekeep.ledger.admin import (
    copies,
    installing,
    key_restoring,
    key_set_losses,
    ledger_ids,
    replaying,
    saved_settings,
)
from sourcekeep.ledger.admin.journal_gaps import PARTIAL_JOURNAL_MARK, no_journal
from sourcekeep.ledger.admin.saved_settings import RestoredSettings, SavedSettings
from sourcekeep.ledger.base import files, storage
from sourcekeep.ledger.base.locks import WRITERS
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core import gate, missing_keys
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.config import IN_POSTGRESQL, Config
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.core.locating import refuse_unmoved
from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.postgres import AdvisoryLocks
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.keyring import FORMAT, FORMAT_MARK
from sourcekeep.ledger.keys.keystore import SHREDDED_MARK
from sourcekeep.ledger.verify import log_checks

_GIVE_A_BACKUP = "give a file that 'sourcekeep backup' wrote"


@dataclass(frozen=True)
class RestoreReport:
    """What a restore has done or, in a dry run, would do."""

    dry_run: bool
    lost: int  # events that were recorded, and that the backup lacks
    events_missing: int  # events that the ledger still had, and that the backup lacks or the keys do not open
    backup_age_seconds: float
    seconds: float  # how long it took
    replayed: dict[str, int]  # rows that the journal brought up to date, by table
    without_journal: bool
    previous: str | None  # where the replaced database was kept
    confirmation: str  # A restore that is given this loses what this one shows, or refuses.
    settings: RestoredSettings
    rotated_keys_lost: bool  # whether it gives up the keys of a rotation, and the records that they sealed


class _SurvivingJournal(NamedTuple):
    journal: Journal | None
    may_have_gaps: bool
    lost_key_set: int | None  # the revision of the last one used, if the key store lacks it


def restore(
    config: Config,
    caller: Caller,
    backup: PathOrUrl,
    *,
    without_journal: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> RestoreReport:
    """Put the backup in place, with every later erasure, hold and revocation.

    The policy that is asked is the one in force after the replay. `confirmation` comes from a dry run's report.
    """
    started = time.monotonic()
    refuse_unmoved(config)
    in_place = _is_own_database(config, backup)

    with _open_draft(config, backup, in_place) as (draft, scratch):
        _check_backup(draft, backup)  # 1
        lost_key_set = key_set_losses.find_lost(draft)
        if lost_key_set is not None:
            key_set_losses.give_up(draft, lost_key_set, accept_gaps=without_journal)
        saved = saved_settings.take_from_backup(draft, backup)
        ledger_survives = ledger_ids.in_use(config) is not None
        settings = saved_settings.plan(config.home, saved, ledger_survives=ledger_survives)

        journal = _surviving_journal(draft, saved, lost_key_set, accept_gaps=without_journal)
        report = _replay(draft, caller, journal, settings.report, dry_run=dry_run, confirmation=confirmation)  # 2
        if dry_run:
            return replace(report, seconds=seconds_since(started))

        draft.keystore.set_mark(FORMAT_MARK, FORMAT)
        draft.keystore.set_mark(SHREDDED_MARK, 0)  # No deletion counts as carried out until step 4 is done.
        settings.carry_out()  # 3
        previous = installing.install(config, scratch, in_place=in_place)
        draft.keystore.set_mark(PARTIAL_JOURNAL_MARK, 0)

    with closing(Ledger(config)) as ledger:
        ledger.update_journals()
        shredding.finish_deletions(ledger)  # 4
    if previous:
        report = replace(report, previous=str(previous))
    return replace(report, seconds=seconds_since(started))


def seconds_since(started: float) -> float:
    """Return the time since a reading of time.monotonic(), to the millisecond."""
    return round(time.monotonic() - started, 3)


def age(config: Config, made: float) -> float:
    """Return how old a backup is, in seconds. One that a clock dated later than now counts as new."""
    return round(max(0.0, config.clock.now() - made), 3)


def _is_own_database(config: Config, backup: PathOrUrl) -> bool:
    if config.database_url:
        return backup == IN_POSTGRESQL
    return storage.resolve(backup) == config.database.resolve()


def _require_backup_of_this_ledger(config: Config, backup: PathOrUrl, path: Path, in_place: bool) -> None:
    """Check the backup, which can be opened at `path`."""
    if in_place and config.database_url:
        if not ledger_ids.in_use(config):
            raise NotFound(f"There is no file {backup}.", _GIVE_A_BACKUP)
        return

    if not path.is_file():
        raise NotFound(f"There is no file {backup}.", _GIVE_A_BACKUP)
    backup_id = ledger_ids.in_file(path)
    if backup_id is None:
        raise BadInput(f"{backup} is not a readable backup of a ledger.", _GIVE_A_BACKUP)
    if ledger_ids.in_use(config) not in (None, backup_id):
        raise Conflict(f"{backup} is a backup of another ledger.", "restore it into an empty home or database")


@contextmanager
def _open_draft(config: Config, backup: PathOrUrl, in_place: bool) -> Iterator[tuple[Ledger, Path]]:
    """Copy the backup to a scratch file, and yield that, open and by its path. The ledger's writers are kept out."""
    with copies.on_this_machine(config.home, backup) as path:
        _require_backup_of_this_ledger(config, backup, path, in_place)
        files.private_folder(config.home)

        with copies.scratch_file(config.home) as scratch, _postgresql_writers_kept_out(config):
            if in_place:
                copies.from_ledger(config, scratch, "WAL")
            else:
                copies.between_files(path, scratch, "WAL")
            with closing(Ledger(config, scratch)) as draft, draft.exclusive():
                if in_place and not config.database_url:
                    copies.between_files(path, scratch, "WAL")  # Copy it again, now that nobody can be writing to it.
                yield draft, scratch


@contextmanager
def _postgresql_writers_kept_out(config: Config) -> Iterator[None]:
    """Hold the writers' lock in PostgreSQL. With SQLite the draft's own lock does that, since it is the same file."""
    if not config.database_url:
        yield
        return
    with copies.opened(config.database_url) as engine, AdvisoryLocks(engine).hold(WRITERS):
        yield


def _check_backup(draft: Ledger, backup: PathOrUrl) -> None:
    with draft.unchecked() as tx:
        database_is_sound = database.is_sound(tx.db)
        log_is_sound = log_checks.tree_is_sound(tx)
    if not database_is_sound or not log_is_sound:
        raise IntegrityFailure(f"{backup} is damaged, so nothing was restored.", "restore another backup")


def _surviving_journal(
    draft: Ledger, saved: SavedSettings | None, lost_key_set: int | None, *, accept_gaps: bool
) -> _SurvivingJournal:
    """Return the journal, with its mirror merged in."""
    surviving = [journal for journal in draft.journals if key_set_losses.sealed_heads(journal)]
    is_partial = lost_key_set is not None or bool(draft.keystore.mark(PARTIAL_JOURNAL_MARK))
    may_have_gaps = not surviving or is_partial
    if may_have_gaps and not accept_gaps:
        if saved and not draft.config.journal_mirror:
            raise no_journal(saved.mirror)
        raise no_journal()
    if not surviving:
        return _SurvivingJournal(None, may_have_gaps, lost_key_set)
    journal, *mirrors = surviving
    for mirror in mirrors:
        journal.shelf.merge(mirror.shelf.entries())
    return _SurvivingJournal(key_set_losses.readable_part(draft, journal), may_have_gaps, lost_key_set)


def _replay(
    draft: Ledger,
    caller: Caller,
    surviving: _SurvivingJournal,
    settings: RestoredSettings,
    *,
    dry_run: bool,
    confirmation: str | None,
) -> RestoreReport:
    """Bring the draft up to date in one transaction, if policy allows the restore and its losses were confirmed."""
    keys_lost = surviving.lost_key_set is not None
    with draft.unchecked(write=True) as tx:
        backup_time = tx.state.clock  # that of its last write, which put the backup in the audit trail
        replayed = replaying.replay(tx, surviving.journal)
        keyless = key_restoring.count_events_without_keys(tx)
        if surviving.may_have_gaps:
            replaying.void_proofs(tx)
        permit = gate.authorize_unrecorded(draft.policy(tx), caller, "restore")
        losses_digest = draft.keys.digest("restore", replayed.lost, surviving.may_have_gaps, keys_lost).hex()
        if not dry_run:
            require_confirmed(confirmation, losses_digest)
            replaying.survey_damage(tx)
        missing_keys.settle_loss(tx, dry_run=dry_run)
        key_set_losses.move_to_newest(tx, surviving.lost_key_set, dry_run=dry_run)
        tx.record(
            permit,
            "restore",
            lost=replayed.lost,
            without_journal=surviving.may_have_gaps,
            rotated_keys_lost=keys_lost,
            verifier_key=str(draft.signer(tx.key_set).verifier),
        )
        tx.save_state()
    return RestoreReport(
        dry_run=dry_run,
        lost=replayed.lost,
        events_missing=replayed.newly_lost + keyless,
        backup_age_seconds=age(draft.config, backup_time),
        seconds=0.0,
        replayed=replayed.rows,
        without_journal=surviving.may_have_gaps,
        previous=None,
        confirmation=losses_digest,
        settings=settings,
        rotated_keys_lost=keys_lost,
    )
