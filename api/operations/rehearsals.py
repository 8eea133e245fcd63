"""Rehearse the loss of the ledger: restore its backups into scratch, verify them, and drill a sample.

1. Restore the two backups with nothing else, and verify the result.
2. If a journal survives, restore them again under it. That carries out later erasures, and shows what they lack.
3. Drill a sample of the stores in the last ledger that was restored.

The real ledger may be gone. If it is not, it is asked for permission, pays for the drills from its budget, and gets
an audit entry and the outcome.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import ValidationError

from sourcekeep.api.operations import failures
from sourcekeep.api.operations.calls import asks_as_it_goes
from sourcekeep.api.settings import settings as settings_file
from sourcekeep.api.settings.schema import Settings
from sourcekeep.api.settings.wiring import Place
from sourcekeep.errors import (
    BadSetting,
    Denied,
    IntegrityFailure,
    NotFound,
    SourcekeepError,
    Stopped,
    UsageError,
)
from sourcekeep.ledger.admin import later_journal, restoring, scratch_ledgers
from sourcekeep.ledger.admin.saved_settings import Tables
from sourcekeep.ledger.admin.scratch_ledgers import Scratch
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.base.validation import describe
from sourcekeep.ledger.core import backup_records, gate
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.deletion import key_backup_file
from sourcekeep.ledger.deletion.key_backup_file import Contents
from sourcekeep.ledger.verify import verify
from sourcekeep.ledger.verify.findings import Verification
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.models.spending import Caps
from sourcekeep.repair.operations import sample_drills
from sourcekeep.repair.operations.sample_drills import SampleDrill
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.verdict import totals_check
from sourcekeep.results import Failure, Limits

# All that a scratch ledger takes from any settings. No other table is read, so none can lead outside scratch.
_TABLES_TAKEN = ("retention", "models", "defaults", "budget")


@dataclass(frozen=True)
class Request:
    """What to rehearse. A backup that is not named is the last one on the ledger's record."""

    passphrase: bytes = field(repr=False)  # of the key backup
    backup: PathOrUrl | None = None
    key_backup: PathOrUrl | None = None
    sample: int = 10  # histories of each store; 0 drills nothing
    without_journal: bool = False  # whether remote models may be shown text that no journal vouches for
    cancel: threading.Event = field(default_factory=threading.Event)  # Setting it ends the drills.


@dataclass
class Rehearsal:
    """What a rehearsal found. A figure is None if it failed before that was known."""

    backup: str
    key_backup: str
    ok: bool = False  # whether the backups restored and verified, and no drill failed
    seconds: float = 0.0
    restore_seconds: float | None = None  # the part of that which a real restore would take
    backup_age_seconds: float | None = None
    key_backup_age_seconds: float | None = None
    events_missing: int | None = None  # events that the ledger had, and that the backups do not bring back
    without_journal: bool = True  # If so, it knows of no event and no erasure that is newer than the backups.
    verification: Verification | None = None
    drills: list[SampleDrill] = field(default_factory=list)
    error: Failure | None = None  # why it is not `ok`
    exit_status: int = 0


@dataclass(frozen=True)
class _Live:
    """The real ledger, and the permit that it gave."""

    ledger: Ledger
    permit: Permit
    caps: Caps  # of its budget, which pays for the drills


@asks_as_it_goes("restore")
def rehearse(place: Place, caller: Caller, request: Request) -> Rehearsal:
    """Try the backups, and report how that went. A fault in them is reported, and not raised."""
    started = time.monotonic()
    with _open_live(place, caller) as live:
        backup = _find(request.backup, live, "data", "--backup")
        key_backup = _find(request.key_backup, live, "keys", "--key-backup")
        report = Rehearsal(backup=str(backup), key_backup=str(key_backup))

        with scratch_ledgers.open_scratch(backup, place.clock) as scratch:
            is_own_home = live is None or scratch.ledger_id in (None, live.ledger.id)
            steps = _Steps(place if is_own_home else None, caller, request, live, scratch, report)
            try:
                steps.take(key_backup_file.read(key_backup, request.passphrase), started)
                report.ok = True
            except Denied:
                raise
            except Exception as error:
                failure = failures.explain(error, name_files=True)
                report.error = failures.as_json(failure)
                report.exit_status = failure.exit_status

        report.seconds = restoring.seconds_since(started)
        if live and is_own_home:
            _record(live, backup, report)
    return report


@dataclass
class _Steps:
    """The steps of one rehearsal. Each adds to the report what it finds, and raises if that fails the rehearsal."""

    place: Place | None  # None if the home holds another ledger, and so says nothing of this one
    caller: Caller
    request: Request
    live: _Live | None
    scratch: Scratch
    report: Rehearsal
    _journal_read_at: int | None = None  # the real ledger's version, once its journal has been copied

    def take(self, keys: Contents, started: float) -> None:
        """Take the steps that the top of this file lists. `started` is when the rehearsal began."""
        report = self.report

        # 1. Restore the backups alone, and verify.
        with self.scratch.restored(keys, self.caller) as alone:
            report.restore_seconds = restoring.seconds_since(started)
            report.backup_age_seconds = alone.report.backup_age_seconds
            report.key_backup_age_seconds = restoring.age(alone.ledger.config, alone.key_backup_time)
            report.events_missing = alone.report.events_missing
            settings = _settings_of_backup(self.scratch.settings)
            runtime = _runtime(alone.ledger, settings)
            report.verification = self._verify(runtime)

            later_keys = self._with_later_journal(keys)
            if later_keys is None:
                self._drill(runtime)  # 3
                return

        # 2. Restore them under the journal that survives.
        with self.scratch.restored(later_keys, self.caller) as up_to_date:
            report.events_missing = up_to_date.report.events_missing
            report.without_journal = False
            self._drill(_runtime(up_to_date.ledger, self._todays_settings(settings)))  # 3

    def _verify(self, runtime: Runtime) -> Verification:
        permit = gate.authorize(runtime.ledger, self.caller, "verify")
        scope = verify.Scope(partial(totals_check.check_totals, runtime))
        return verify.verify(runtime.ledger, permit, scope)

    def _with_later_journal(self, keys: Contents) -> Contents | None:
        """Return the key backup with the surviving journal's entries, or None if no journal can be read."""
        if self.place is None:
            return None
        try:
            config = self.place.config()
        except BadSetting:  # They may name a database's variable, which only the servers have.
            return None
        if self.live is None:
            return later_journal.add_to(keys, config)

        ledger = self.live.ledger
        with ledger.exclusive():  # as for a key backup, so that the copy is of one moment
            ledger.update_journals()
            with ledger.read() as tx:
                self._journal_read_at = tx.version
            return later_journal.add_to(keys, config)

    def _todays_settings(self, of_backup: Settings) -> Settings:
        """Return the home's settings, since they may have kept a class from a model since the backup."""
        if self.place is None:
            return of_backup
        own = settings_file.load(self.place.home)
        if self.live or not own.model_fields_set.isdisjoint(_TABLES_TAKEN):
            return own
        return of_backup

    def _erased_meanwhile(self, tenant: str) -> bool:
        if self.live is None or self._journal_read_at is None:
            return False
        return later_journal.erased_since(self.live.ledger, tenant, self._journal_read_at)

    def _drill(self, runtime: Runtime) -> None:
        """Drill a sample, if the backups have verified."""
        report = self.report
        _require_verified(report.verification)
        if not self.request.sample:
            return

        terms = sample_drills.Terms(
            histories=self.request.sample,
            remote_models=self.request.without_journal or not report.without_journal,
            erased_meanwhile=self._erased_meanwhile,
            cancel=self.request.cancel,
        )
        if self.live:
            runtime = replace(runtime, payer=self.live.ledger, caps=self.live.caps)
        report.drills = sample_drills.drill_some(runtime, self.caller, terms)
        failed = [drill.store for drill in report.drills if drill.outcome == "failed"]
        if failed:
            message = f"The backups restore and verify, but these stores did not rebuild: {', '.join(failed)}."
            raise Stopped("drill_failed", message, "see whether 'sourcekeep drill STORE' fails too")


@contextmanager
def _open_live(place: Place, caller: Caller) -> Iterator[_Live | None]:
    """Yield the home's ledger if it works, once its policy has allowed the rehearsal. Otherwise yield None.

    It is not opened as a Service, which would purge its sinks.
    """
    live = None
    with ExitStack() as stack:
        try:
            ledger = stack.enter_context(closing(Ledger(place.config())))
            permit = gate.authorize(ledger, caller, "restore")
            with ledger.write() as tx:
                tx.record(permit, "rehearse.start")
            live = _Live(ledger, permit, settings_file.load(place.home).budget.caps())
        except Denied:
            raise
        except SourcekeepError:
            pass  # The scratch ledger asks the policy that it finds, as a real restore does.
        yield live


def _find(named: PathOrUrl | None, live: _Live | None, kind: backup_records.Kind, flag: str) -> PathOrUrl:
    """Return the backup that was named, or else the last one on record. Raise if there is no such file."""
    file = named
    if file is None and live:
        with live.ledger.unchecked() as tx:
            last = backup_records.last_backup(tx, kind)
        if last:
            file = storage.parse(last.file)
    if file is None:
        raise UsageError(f"No backup of the {kind} is on record here.", f"name one with {flag} FILE")
    if not storage.is_file(file):
        raise NotFound(f"There is no file {file}.", f"name a backup of the {kind} with {flag} FILE")
    return file


def _settings_of_backup(tables: Tables) -> Settings:
    taken = {name: tables[name] for name in _TABLES_TAKEN if name in tables}
    try:
        return Settings.model_validate(taken)
    except ValidationError as error:
        raise BadSetting(f"The backup has a bad setting. {describe(error)}.", "correct it, and back up again") from None


def _runtime(ledger: Ledger, settings: Settings) -> Runtime:
    """Give a scratch ledger the classes, models, limits and budget of these settings, and nothing else of them."""
    ledger.reconfigure(replace(ledger.config, classes=settings.classes()))
    defaults = settings.defaults
    limits = Limits(max_tokens=defaults.max_tokens, max_usd=defaults.max_usd, max_seconds=defaults.max_seconds)
    return Runtime(
        ledger, models=BUILT_IN | settings.models, limits=limits, reads_adopted=False, caps=settings.budget.caps()
    )


def _require_verified(verification: Verification | None) -> None:
    if verification is None or verification.ok:
        return
    faults = " ".join(f"{finding.message} ({finding.count:,})" for finding in verification.findings)
    raise IntegrityFailure(
        f"The backups restore, but do not verify. {faults}",
        "sourcekeep verify; then back up the data again, and the keys after it",
    )


def _record(live: _Live, backup: PathOrUrl, report: Rehearsal) -> None:
    """Put the outcome where `doctor` and the alerts find it, and in the audit trail."""
    ledger = live.ledger
    with ledger.write() as tx:
        tx.record(live.permit, "rehearse", ok=report.ok, events_missing=report.events_missing)
    backup_records.record_backup(ledger, "rehearsal", backup, tx.clock.own)
    backup_records.record_schedule(ledger, "rehearsal", report.error["message"] if report.error else None)
