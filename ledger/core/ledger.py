"""An open ledger, and the transactions that read and write it. Ledger.write gives the order of every write."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, select
from sqlmodel import col

from sourcekeep.errors import OutOfStep, StorageFailure
from sourcekeep.ledger.base import leases, outages
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.base.locks import WRITERS, FileLocks, Locks
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, locating, missing_keys, sealed_acts, timekeeping
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.custody import Custody
from sourcekeep.ledger.core.shared_commits import SharedCommits
from sourcekeep.ledger.core.sinks import Reach
from sourcekeep.ledger.core.snapshot import Snapshot, read_state
from sourcekeep.ledger.db import database, queries, row_macs, sqlite
from sourcekeep.ledger.db.postgres import AdvisoryLocks
from sourcekeep.ledger.db.tables import AppliedPolicy, Tenant, table
from sourcekeep.ledger.keys.keyring import FORMAT
from sourcekeep.policy.bundle import assemble
from sourcekeep.policy.decisions import Policy

# Every request runs this, and building a statement takes longer than running it.
_SELECT_NEWEST_POLICY = select(table(AppliedPolicy)).order_by(col(AppliedPolicy.id).desc()).limit(1)


class Transaction(Snapshot):
    """A view of the ledger at one version and one time. Get one from Ledger.read or Ledger.write."""

    ledger: "Ledger"

    def __init__(self, ledger: "Ledger", db: Connection, *, writes: bool = False):
        super().__init__(ledger, db)
        self.effect: outages.Effect | None = None  # set by a write whose caller must be told that it took effect
        self.assumed_policy: Policy | None = None  # set by a preview, to see what a policy not yet in force would do
        self._writes = writes
        self.read_clock()

    def read_clock(self) -> None:
        """Look at the clock. The transaction's time then stands still, unless this is called again."""
        config = self.ledger.config
        self.clock = timekeeping.read(self.state, config.clock, config.clock_tolerance)

    @property
    def now(self) -> float:
        """The time. While the system clock is doubted, a write takes the ledger's own, and a read the later one."""
        if self._writes:
            return self.clock.own
        return self.clock.latest

    def tenant(self, name: str) -> Tenant:
        """Return a tenant's row, or a new and unsaved one if it has none yet."""
        stored = guarded.by_keys(self, Tenant, [name])
        if stored:
            return stored[0]
        return Tenant(name=name)

    def epoch(self, tenant: str) -> int:
        """Return the tenant's epoch. What was read under an earlier one may have been deleted since."""
        return self.tenant(tenant).epoch

    def raise_epoch(self, tenant: str) -> None:
        """Make every job, cache and sink check again what it has read from this tenant."""
        row = self.tenant(tenant)
        row.epoch = self.version
        guarded.save(self, row)

    def record(self, permit: Permit, action: str, **details: Any) -> sealed_acts.LoggedAct:
        """Put an act of the permit's holder in the audit trail and the log."""
        [logged] = self.record_all(permit, action, [details])
        return logged

    def record_all(
        self, permit: Permit, action: str, details: Iterable[Mapping[str, Any]]
    ) -> list[sealed_acts.LoggedAct]:
        """Do as `record` does for several acts of one kind, given the details of each."""
        common = {
            "tenant": permit.tenant,
            "principal": permit.principal.id,
            "purpose": permit.purpose,
            "action": action,
            "time": iso_second(self.now),
        }
        return sealed_acts.append_acts(self, [{**common, **of_one} for of_one in details])

    def reserve_versions(self, count: int) -> range:
        """Give this write `count` versions, of which its own is the last. Call it before anything is written.

        Rows that are ordered by their version can then be added together, and still each have a place.
        """
        first = self.version
        self.state.version += count - 1
        return range(first, first + count)

    def save_state(self) -> None:
        """Store the version, the log's head and the time. Ledger.write does this itself."""
        timekeeping.note_time(self.state, self.clock)
        queries.save(self.db, self.state)


class Ledger(Custody):
    """An open ledger, which threads may share. `path` opens a SQLite file in place of the ledger's own database."""

    def __init__(self, config: Config, path: Path | None = None):
        # Given a tenant and a store's id, this reads that adopted store and answers the erasures that await it.
        # Only repair/ can do that, so whoever wires the parts together sets it. Until then they go on waiting.
        self.read_adopted: Callable[[str, str, Reach | None], None] = lambda tenant, store_id, reach: None

        self.engine = locating.open_database(config, path)
        try:
            database.upgrade(self.engine)
            with database.begin(self.engine, write=False) as db:
                ledger_id = read_state(db).ledger
            super().__init__(config, ledger_id)
        except BaseException:
            self.close()
            raise
        self.locks = _locks_between_processes(config, self.engine)
        self._thread_lock = threading.RLock()
        self._writer: threading.Thread | None = None  # has `_thread_lock`, and keeps other processes out too
        self._shared_commits = SharedCommits(lambda: self.write())
        self._policies: dict[bytes, Policy] = {}  # by the user's own files, as canonical JSON
        self._write_failed = False

    def reconfigure(self, config: Config) -> None:
        """Go on with new settings. The places of the database and of Vault change only with a restart."""
        with self._excluding_threads():
            self._replace_config(replace(config, database_url=self.config.database_url, vault=self.config.vault))
            self._policies = {}

    def close(self) -> None:
        """Close the connections to the database."""
        self.engine.dispose()

    # Transactions

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Run the block in a write transaction. On return its work is durable in the database and in the journal.

        1. Keep every other writer out.
        2. Check that the database is not older than the journal, nor the key store older than the database.
        3. Run the block. A key that it makes is durable in the key store at once, and so before its rows.
        4. Commit the rows, with the new version and the log's new head.
        5. Copy the changed rows to the journal, which is thus never ahead of a healthy database.
        """
        with self._noting_write_failure(), self.exclusive():  # 1
            being_committed: outages.Effect | None = None
            try:
                with self.in_step(write=True) as tx:  # 2
                    _require_upgraded(tx)
                    missing_keys.require_newest(tx)

                    tx.state.version += 1
                    yield tx  # 3

                    tx.save_state()  # 4: leaving this block commits
                    being_committed = tx.effect
            except StorageFailure as error:
                if being_committed and not sqlite.is_sqlite(self.engine):  # A server can commit, and fail to say so.
                    raise outages.in_doubt(being_committed, error) from error
                raise
            with outages.after_commit(tx.effect):
                self.update_journals()  # 5

    def write_shared(self, work: Callable[[Transaction], None]) -> None:
        """Do the work as `write` would, in one transaction with that of any other threads that are waiting.

        It may be run on another thread. If someone else's work fails before the commit, it is run again.
        """
        if self._writer is threading.current_thread():  # Whoever else led a commit would wait for this thread.
            with self.write() as tx:
                work(tx)
        else:
            self._shared_commits.run(work)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Run the block in a read transaction, which waits for no writer and authenticates the rows that it loads."""
        with self.in_step(write=False) as tx:
            _require_upgraded(tx)
            yield tx

    @contextmanager
    def in_step(self, *, write: bool) -> Iterator[Transaction]:
        """Run the block in a transaction, or raise OutOfStep if the database is older than a journal."""
        # The heads are read first: a healthy database can only have moved on since.
        heads = [journal.head() for journal in self.surviving_journals()]
        known_heads = [head for head in heads if head]
        with self.unchecked(write=write) as tx:
            if not known_heads or not all(head.reached_by(tx.log) for head in known_heads):
                raise OutOfStep(
                    "The ledger's database is older than its journal, so it may lack events, holds and erasures.",
                    f"put the newest database back; only if it is lost: {self.config.restore_in_place}",
                )
            self.key_sets.in_force(tx.state.key_revision)  # Raises if the key store is from before a rotation.
            tx.checked = True
            yield tx

    @contextmanager
    def unchecked(self, *, write: bool = False) -> Iterator[Transaction]:
        """Run the block in a transaction that needs neither keys nor journal, to explain or mend their loss."""
        with database.begin(self.engine, write=write) as db:
            yield Transaction(self, db, writes=write)

    def update_journals(self) -> None:
        """Copy all that has been committed to the journal and its mirror. One that is missing is made again."""
        with self.exclusive(), self.unchecked() as tx:
            _require_upgraded(tx)
            for journal in self.journals:
                if not journal.exists():
                    journal.shelf.create()
                journal.catch_up(tx.log)

    def retry_failed_write(self) -> None:
        """Make a trial write if any write has failed since the last trial that passed. Raise if it fails too."""
        if self._write_failed:
            with self.write() as tx:
                database.check_room(tx.db)
            self._write_failed = False

    @contextmanager
    def _noting_write_failure(self) -> Iterator[None]:
        try:
            yield
        except (StorageFailure, OSError):
            self._write_failed = True
            raise

    # The writers' lock

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep every other writer out, in this process and in others. The same thread may enter again."""
        with self._excluding_threads():
            if self._writer is not None:
                yield
                return
            with self.locks.hold(WRITERS):
                self._writer = threading.current_thread()
                try:
                    yield
                finally:
                    self._writer = None

    @contextmanager
    def _excluding_threads(self) -> Iterator[None]:
        wait = leases.plan_wait()
        if not self._thread_lock.acquire(timeout=wait.seconds):
            raise wait.ran_out(leases.WaitedTooLong())
        try:
            yield
        finally:
            self._thread_lock.release()

    # Policy

    def policy(self, tx: Transaction, *, authenticated: bool = True) -> Policy:
        """Return the policy in force. Without `authenticated` this needs no keys, and trusts the stored files."""
        if tx.assumed_policy:
            return tx.assumed_policy

        custom_files = _applied_policy_files(tx, authenticated=authenticated)
        cache_key = canonical(custom_files)
        policies = self._policies  # Another thread may replace it meanwhile.
        if cache_key not in policies:
            engine = self.config.start_engine(assemble(custom_files))
            policies[cache_key] = Policy(engine)
        return policies[cache_key]

    def hash_subject(self, caller: Caller, subject: str | None) -> str | None:
        """Return a subject as the policy and the audit trail see it: as a keyed hash. None stays None."""
        if subject is None:
            return None
        return self.keys.subject(caller.tenant, subject).hex()


def _locks_between_processes(config: Config, engine: Engine) -> Locks:
    if sqlite.is_sqlite(engine):
        return FileLocks(config.home / "locks")
    return AdvisoryLocks(engine)


def _require_upgraded(tx: Transaction) -> None:
    """Raise if the ledger is in an older format. Opening it upgrades it, unless its keys were missing at the time."""
    if tx.state.format != FORMAT:
        raise OutOfStep("The ledger's upgrade to this release is unfinished.", "sourcekeep doctor, which finishes it")


def _applied_policy_files(tx: Transaction, *, authenticated: bool) -> dict[str, str]:
    try:
        applied = tx.db.execute(_SELECT_NEWEST_POLICY).mappings().first()
    except guarded.UNDECODABLE:
        raise guarded.Altered(tx, AppliedPolicy) from None
    if applied is None:
        return {}
    if authenticated and not row_macs.is_authentic(tx.ledger.keys.rows, AppliedPolicy, applied):
        raise guarded.Altered(tx, AppliedPolicy)
    files: dict[str, str] = applied["files"]
    return files
