"""Running totals cannot be edited into a better verdict. tests/system/test_churn.py compares them with a survey."""

import pytest

from sourcekeep.ledger.deletion import shredding
from sourcekeep.repair.stores import stores
from sourcekeep.repair.verdict.running_totals import StoreTotals
from support.keep import DAY, event

pytestmark = pytest.mark.usefixtures("as_if_large")

MIDDLE_SEGMENT = "(SELECT id FROM segments ORDER BY id LIMIT 1 OFFSET 2)"
COPY_TABLES = [f"CREATE TABLE old_{table} AS SELECT * FROM {table}" for table in ("totals", "pages", "segments")]


def put_back(*tables):
    return [
        sql for table in tables for sql in (f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM old_{table}")
    ]


@pytest.fixture
def counted(keep):
    """Five people's notes. The third, whom no verdict opens, has a shorter retention."""
    for number in range(5):
        retention = "short" if number == 2 else "standard"
        keep.ingest([event(f"person-{number}", "chat", "1", f"My order is QX-{number}00.")], "--retention", retention)
    keep.build("notes", None, "--drill-every", "30d")
    assert keep.sql("SELECT count(*) FROM totals WHERE root != ''") == [(1,)]
    for statement in COPY_TABLES:
        keep.sql(statement)
    return keep


@pytest.mark.parametrize("seen_first", [False, True])
@pytest.mark.parametrize(
    "edits",
    [
        put_back("totals", "pages"),
        put_back("totals", "pages", "segments"),
        ["UPDATE totals SET version = version + 100"],
        [f"UPDATE segments SET changed = 1 WHERE id = {MIDDLE_SEGMENT}"],
        ["UPDATE pages SET body = CAST(replace(CAST(body AS TEXT), '{\"erased\":1}', '{}') AS BLOB)"],
        ["DELETE FROM totals"],
    ],
)
def test_no_edit_hides_an_erasure(counted, edits, seen_first):
    counted("erase", "--subject", "person-2", "--yes")
    if seen_first:
        assert counted.verdict() == ("unavailable", "erased")
    for edit in edits:
        counted.sql(edit)
    assert counted.verdict() in [("unavailable", "erased"), ("unavailable", "corrupt")]


def test_no_edit_hides_a_deadline(counted):
    counted.sql("UPDATE segments SET source_deadline = source_deadline * 2 WHERE retention = 'short'")
    counted.advance(11 * DAY)
    assert counted.verdict() == ("unavailable", "corrupt")


def test_a_forecast_is_not_kept_and_a_policy_change_is_noticed(counted):
    assert counted.verdict("notes", "--at", "11d") == ("unavailable", "expired")
    assert counted.verdict() == ("recoverable",)
    counted.edit_settings("[retention.short]", "[retention.renamed]")
    assert counted.verdict() == ("unavailable", "policy_denied")


@pytest.mark.parametrize("finder", [["verify"], ["drill", "notes"]])
def test_a_key_that_went_missing_counts_once_it_is_found(counted, service, finder):
    with service.ledger.read() as tx:
        lost = stores.find(service.runtime, tx, "default", "notes").segments(tx)[2]
    service.ledger.keystore.destroy([lost.source_key])
    counted(*finder, exit=None)
    assert counted.verdict() == ("unavailable", "key_missing")


def test_verify_finds_totals_that_are_untrue(counted, service):
    with service.ledger.write() as tx:
        totals = StoreTotals.of_active(tx, stores.find(service.runtime, tx, "default", "notes"))
        subject = service.ledger.keys.subject("default", "person-2")
        totals._put({subject: totals.of_subject(subject)._replace(retained=9)})
        totals.save(tx)
    assert counted("recoverable", "notes")["evidence"]["retained"] == 13
    assert [finding["code"] for finding in counted("verify", exit=7)["findings"]] == ["totals"]
    assert counted("recoverable", "notes")["evidence"]["retained"] == 5
    assert counted("verify")["ok"]


def test_a_deletion_that_is_under_way_is_not_taken_for_a_lost_key(counted, service, monkeypatch):
    def missing(tx):
        totals = StoreTotals.of_active(tx, stores.find(service.runtime, tx, "default", "notes"))
        totals.count_afresh()
        return totals.total.missing

    with service.ledger.read() as before:
        counted("erase", "--subject", "person-2", "--yes")
        assert missing(before) == {}

    counted.ingest([event("person-3", "chat", "2", "My code is ZZ-177.")])
    seen = []
    keep_survivors = shredding._keep_survivors

    def look_first(tx, marked):
        seen.append(missing(tx))
        keep_survivors(tx, marked)

    monkeypatch.setattr(shredding, "_keep_survivors", look_first)
    counted("erase", "--subject", "person-3", "--history", "chat", "--event", "2", "--yes")
    assert seen == [{"erased": 2}]
