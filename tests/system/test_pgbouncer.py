"""The ledger behind a real PgBouncer that pools transactions. test_stalls.py has the frozen writer."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.admin import copies
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.base.locks import WRITERS, Busy
from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.postgres import AdvisoryLocks
from support.keep import PEOPLE, event
from support.outside import wait_for
from support.pgbouncer import PgBouncer

SETTINGS = "SELECT current_setting('synchronous_commit'), current_setting('lock_timeout')"
OF_LOCK_HOLDERS = "FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database()"


def test_a_server_and_another_process_write_one_gapless_log(real, pgbouncer, vault):
    real.ingest(PEOPLE)
    real.scale_out(pgbouncer, vault)
    real("move")  # It runs the migrations and COPY.
    with real.serving("agent", VAULT_TOKEN=os.environ["VAULT_TOKEN"]) as http, ThreadPoolExecutor(2) as pool:

        def post(number):
            return http.post("/v1/events", json={"events": [event("carol", "h", f"http-{number}", "x")]}).status_code

        posted = pool.map(post, range(12))
        for number in range(3):
            real.ingest([event("carol", "h", f"file-{number}", "x")])
        assert list(posted) == [200] * 12
        assert http.get("/readyz").status_code == 200
    assert real.sql("SELECT count(*), count(DISTINCT seq) FROM events") == [(20, 20)]
    assert real("erase", "--subject", "alice-s", "--yes")["receipt"]["status"] == "complete"
    real("backup", real.folder / "backup")
    assert real("verify")["ok"]


def test_a_lock_excludes_others_whichever_session_they_are_given_and_outlasts_a_lease(pgbouncer, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.0)
    url = pgbouncer.new_database()
    with copies.opened(url) as ours, copies.opened(url) as theirs:
        with AdvisoryLocks(ours).hold(WRITERS):
            time.sleep(1.3 * leases.LEASE_SECONDS)
            for _ in range(6):
                with pytest.raises(Busy), AdvisoryLocks(theirs).hold(WRITERS, 0):
                    pass
            leases.require_held()
        with AdvisoryLocks(theirs).hold(WRITERS, 0):
            leases.require_held()


@pytest.mark.parametrize("keep", ["pgbouncer"], indirect=True)
def test_a_writer_whose_pooler_restarts_is_told_that_it_lost_the_lock(keep, pgbouncer):
    with closing(Service(keep.place)) as service:
        ledger = service.ledger
        with ledger.exclusive():
            pgbouncer.stop()
            pgbouncer.start()
            with pytest.raises(leases.LockLost), ledger.write() as tx:
                tx.raise_epoch("late")
            with pytest.raises(leases.LockLost):
                ledger.keystore.set_mark("late", 1)
        assert keep.sql("SELECT name FROM tenants WHERE name = 'late'") == []
        with ledger.write():
            pass


def test_settings_hold_in_each_transaction_and_reach_no_other_client(pgbouncer):
    url = pgbouncer.new_database()
    with ExitStack() as stack:  # Another program leaves its own setting on three sessions.
        for other in [stack.enter_context(psycopg.connect(url)) for _ in range(3)]:
            other.execute("SET synchronous_commit = off")
    with copies.opened(url) as engine:
        for _ in range(9):  # The driver would prepare a statement that it has run five times.
            with database.begin(engine, write=True) as db:
                assert db.exec_driver_sql(SETTINGS).one() == ("on", "10min")
    assert [pgbouncer.sql(SETTINGS, url=url) for _ in range(3)] == [[("off", "0")]] * 3


def test_a_held_lock_outlasts_the_servers_timeouts_and_holds_up_no_vacuum(postgres):
    url = postgres.new_database()
    for limit in ("idle_in_transaction_session_timeout", "transaction_timeout"):
        postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET {limit} = 300")
    with copies.opened(url) as engine:
        for _ in range(7):
            with AdvisoryLocks(engine).hold(WRITERS):
                leases.require_held()
        with AdvisoryLocks(engine).hold(WRITERS):
            time.sleep(0.4)
            holders = f"SELECT backend_xmin {OF_LOCK_HOLDERS} AND locktype = 'advisory'"
            assert wait_for(lambda: postgres.sql(holders, url=url)) == [(None,)]
            leases.require_held()


def test_what_the_pooler_refuses_is_named(postgres):
    pooler = PgBouncer(postgres, "default_pool_size = 1\nquery_wait_timeout = 0.1")
    try:
        url = pooler.new_database()
        with copies.opened(url + "?options=-csearch_path%3Dours") as engine, pytest.raises(StorageFailure) as refused:
            database.has_tables(engine)
        assert "unsupported startup parameter" in refused.value.message
        with copies.opened(url) as engine, psycopg.connect(url) as other, pytest.raises(StorageFailure) as refused:
            other.execute("SELECT 1")
            database.has_tables(engine)
        assert "pool_size" in refused.value.next_step
    finally:
        pooler.remove()
