"""An open ledger: its locks, its transactions and the policy in force."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, select
from sqlmodel import col

from sourcekeep.errors import Conflict, IntegrityFailure, NotFound, OutOfStep, StorageFailure
from sourcekeep.ledger.base import leases, outages
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.base.locks import WRITERS, FileLocks, Locks
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, missing_keys, timekeeping
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.db import database, failures, queries, row_macs, sqlite
from sourcekeep.ledger.db.postgres import AdvisoryLocks
from sourcekeep.ledger.db.tables import Act, AppliedPolicy, State, Tenant, table
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.keyring import FORMAT, Keyring
from sourcekeep.ledger.keys.sealing import context, seal
from sourcekeep.ledger.log.checkpoints import Signer
from sourcekeep.ledger.log.stored_log import Log, act_leaf
from sourcekeep.policy.bundle import assemble
from sourcekeep.policy.decisions import Policy

SALT_BYTES = 32
# Every request runs these, and building a statement takes longer than running it.
_STATE = select(table(State))
_APPLIED = select(table(AppliedPolicy)).order_by(col(AppliedPolicy.id).desc()).limit(1)


class Transaction:
    """A view of the ledger at one version and one time."""

    def __init__(self, ledger: "Ledger", db: Connection, *, writes: bool = False):
        if (row := db.execute(_STATE).first()) is None:
            raise IntegrityFailure("The ledger's database has lost its state.", failures.RESTORE_LEDGER)
        state = State(**row._asdict())
        self.ledger, self.db, self.state, self.log = ledger, db, state, Log(db, state)
        self.checked = False  # whether it is known to be in step with the journal, and authenticates what it reads
        self.effect: outages.Effect | None = None  # set by a write whose caller must be told that it took effect
        self._writes = writes
        self.read_clock()

    def read_clock(self) -> None:
        config = self.ledger.config
        self.clock = timekeeping.read(self.state, config.clock, config.clock_tolerance)

    @property
    def now(self) -> float:
        """While the system clock is doubted, a write goes by the ledger's own time, and a read by the later one."""
        return self.clock.own if self._writes else self.clock.latest

    @property
    def version(self) -> int:
        return self.state.version

    @cached_property
    def journal(self) -> Journal:
        """The journal or, if only that survives, its mirror."""
        return self.ledger.surviving_journals()[0]

    def tenant(self, name: str) -> Tenant:
        found = guarded.by_keys(self, Tenant, [name])
        return found[0] if found else Tenant(name=name)

    def epoch(self, tenant: str) -> int:
        return self.tenant(tenant).epoch

    def raise_epoch(self, tenant: str) -> None:
        row = self.tenant(tenant)
        row.epoch = self.version
        guarded.save(self, row)

    def record(self, permit: Permit, action: str, **details: Any) -> tuple[int, bytes]:
        """Put an act in the audit trail and the log. Gives its index and salt."""
        who = {"tenant": permit.tenant, "principal": permit.principal.id, "purpose": permit.purpose}
        return self.record_body({**who, "action": action, "time": iso_second(self.now), **details})

    def record_body(self, body: Mapping[str, Any]) -> tuple[int, bytes]:
        seq, tenant, action = self.log.size, body["tenant"], body["action"]
        salted = os.urandom(SALT_BYTES) + canonical(body)
        sealed = seal(self.ledger.keys.records, salted, context("act", seq, tenant, action))
        self.log.append([act_leaf(sha256(salted).digest())])
        queries.save(self.db, Act(seq=seq, tenant=tenant, action=action, sealed=sealed))
        return seq, salted[:SALT_BYTES]

    def save_state(self) -> None:
        timekeeping.keep(self.state, self.clock)
        queries.save(self.db, self.state)


class Ledger:
    def __init__(self, config: Config, path: Path | None = None):
        """`path` opens a SQLite file in place of the ledger's own database."""
        self.config, self.engine = config, _open_engine(config, path)
        try:
            database.upgrade(self.engine)
            with self.unchecked() as tx:
                self.id = tx.state.ledger
            if config.vault and config.key_file(self.id).exists():  # which no erasure would reach
                raise Conflict(f"The settings name a Vault, but the keys are in {config.keys}.", "sourcekeep move")
            self.keystore = config.keystore(self.id)
        except BaseException:
            self.close()
            raise
        self._threads = threading.RLock()
        self._writing = False  # whether the thread that holds `_threads` keeps other processes out too
        self.locks: Locks = (
            FileLocks(config.home / "locks") if sqlite.is_sqlite(self.engine) else AdvisoryLocks(self.engine)
        )
        self._policies: dict[bytes, Policy] = {}
        self._write_failed = False

    def reconfigure(self, config: Config) -> None:
        """Where the data and the keys are changes only with a restart."""
        with self._turn():
            self.config = replace(config, database_url=self.config.database_url, vault=self.config.vault)
            self._policies = {}
            vars(self).pop("journals", None)

    def close(self) -> None:
        self.engine.dispose()

    @cached_property
    def keys(self) -> Keyring:
        return Keyring.load(self.keystore)

    @cached_property
    def signer(self) -> Signer:
        return Signer(f"sourcekeep/{self.id}", self.keys.signing)

    @cached_property
    def journals(self) -> list[Journal]:
        """The journal, then its mirror if there is one."""
        return [Journal(shelf, self.keys) for shelf in self.config.shelves(self.id)]

    def surviving_journals(self) -> list[Journal]:
        """If none survives, it gives the journal all the same, which then says that it is missing."""
        return [journal for journal in self.journals if journal.exists()] or self.journals[:1]

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep every other writer out, in this process and in others."""
        with self._turn(), nullcontext() if self._writing else self.locks.hold(WRITERS):
            outer, self._writing = self._writing, True
            try:
                yield
            finally:
                self._writing = outer

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep this process's other writers out."""
        wait = leases.plan_wait()
        if not self._threads.acquire(timeout=wait.seconds):
            raise wait.ran_out(leases.WaitedTooLong())
        try:
            yield
        finally:
            self._threads.release()

    @contextmanager
    def unchecked(self, *, write: bool = False) -> Iterator[Transaction]:
        """A transaction that needs neither keys nor journal, for explaining or mending their loss."""
        with database.begin(self.engine, write=write) as db:
            yield Transaction(self, db, writes=write)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.in_step(write=False) as tx:
            _require_upgraded(tx)
            yield tx

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """On return the work is durable in the database and in the journal."""
        with self._noting_failure(), self.exclusive():
            committing: outages.Effect | None = None
            try:
                with self.in_step(write=True) as tx:
                    _require_upgraded(tx)
                    missing_keys.require_newest(tx)
                    tx.state.version += 1
                    yield tx
                    tx.save_state()
                    committing = tx.effect
            except StorageFailure as error:
                if committing and not sqlite.is_sqlite(self.engine):  # a server can commit, and fail to say so
                    raise outages.in_doubt(committing, error) from error
                raise
            with outages.after_commit(tx.effect):
                self.update_journals()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (StorageFailure, OSError):
            self._write_failed = True
            raise

    def retry_failed_write(self) -> None:
        """If a write has failed since the last call that passed, make a trial write, which raises if it fails too."""
        if self._write_failed:
            with self.write() as tx:
                database.check_room(tx.db)
            self._write_failed = False

    def update_journals(self) -> None:
        with self.exclusive(), self.unchecked() as tx:
            _require_upgraded(tx)
            for journal in self.journals:
                if not journal.exists():
                    journal.shelf.create()
                journal.catch_up(tx.log)

    @contextmanager
    def in_step(self, *, write: bool) -> Iterator[Transaction]:
        """A transaction on a database that is known not to be older than its journal."""
        # Heads are read first: a healthy database can only have moved on since.
        heads = [journal.head() for journal in self.surviving_journals()]
        with self.unchecked(write=write) as tx:
            if not any(heads) or not all(head.reached_by(tx.log) for head in heads if head):
                raise OutOfStep(
                    "The ledger's database is older than its journal, so it may lack events, holds and erasures.",
                    f"{self.config.restore_in_place}; or put the newest database back",
                )
            tx.checked = True
            yield tx

    def policy(self, tx: Transaction, *, authenticated: bool = True) -> Policy:
        """The policy in force."""
        try:
            applied = tx.db.execute(_APPLIED).mappings().first()
        except (TypeError, ValueError):  # SQLite lets a column hold any value
            raise guarded.Altered(tx, AppliedPolicy) from None
        if applied and authenticated and not row_macs.is_authentic(self.keys.rows, AppliedPolicy, applied):
            raise guarded.Altered(tx, AppliedPolicy)
        custom = applied["files"] if applied else {}
        name = canonical(custom)
        policies = self._policies
        if name not in policies:
            policies[name] = Policy(self.config.start_engine(assemble(custom)))
        return policies[name]

    def hashed(self, caller: Caller, subject: str | None) -> str | None:
        """How a subject appears to the policy and in the audit trail."""
        return None if subject is None else self.keys.subject(caller.tenant, subject).hex()


def _require_upgraded(tx: Transaction) -> None:
    """Opening a ledger upgrades it, unless its keys were missing at the time."""
    if tx.state.format != FORMAT:
        raise OutOfStep("The ledger's upgrade to this release is unfinished.", "sourcekeep doctor, which finishes it")


def stored_id(config: Config) -> str | None:
    """The id of the ledger in PostgreSQL, if there is one."""
    engine = database.open_engine(str(config.database_url))
    try:
        return _id_in(engine)
    finally:
        engine.dispose()


def _id_in(engine: Engine) -> str | None:
    if not database.has_tables(engine):
        return None
    with database.begin(engine, write=False) as db:
        return db.exec_driver_sql("SELECT ledger FROM state").scalar()


def _open_engine(config: Config, path: Path | None) -> Engine:
    if path or not config.database_url:
        if not (path or config.database).exists():
            raise NotFound(f"There is no ledger in {config.home}.", "sourcekeep init (or check SOURCEKEEP_HOME)")
        return database.open_engine(path or config.database)
    refuse_unmoved(config)
    if _id_in(engine := database.open_engine(config.database_url)) is None:
        engine.dispose()
        raise NotFound("There is no ledger in the PostgreSQL database.", "sourcekeep init (or check [database])")
    return engine


def refuse_unmoved(config: Config) -> None:
    if config.database_url and config.database.exists():
        raise Conflict(f"The settings name PostgreSQL, but there is a ledger in {config.home}.", "sourcekeep move")
