"""What a purge takes out of a sink, and the part that policy has in it."""

from unittest.mock import patch

import pytest

from sourcekeep.errors import MissingExtra, PolicyUnavailable
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.deletion import purging
from sourcekeep.policy.decisions import Policy
from support.keep import DAY, PEOPLE

pytestmark = pytest.mark.sqlite_only

BOTH_CLASSES = '["standard", "short"]'


@pytest.fixture
def sink(keep):
    """A Markdown sink that holds Alice's notes, of the class `short`, and Bobby's, of the class `standard`."""
    path = keep.folder / "notes.md"
    keep.configure(f'[sinks.out]\nkind = "markdown"\npath = "{path}"\nclasses = {BOTH_CLASSES}')
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep.build()
    keep("store", "publish", "notes", "--sink", "out")
    return path


def purge_due(keep):
    return keep("sink", "list")["sinks"][0]["purge_due"]


def policy_fails(error):
    return patch.object(Policy, "sink_may_hold", side_effect=error)


def test_a_line_that_was_edited_by_hand_goes_with_its_event(keep, sink):
    sink.write_text(sink.read_text().replace("My order is QX-7F3K", "The order was QX-7F3K"))
    keep("store", "publish", "notes", "--sink", "out")
    assert "The order was QX-7F3K" in sink.read_text()
    keep("erase", "--history", "ticket-one", "--event", "1", "--yes")
    assert "QX-7F3K" not in sink.read_text()


def test_rego_can_refuse_a_class_that_the_settings_list(keep, sink):
    keep.force_rego({"sinks.rego": 'package sourcekeep\nsink_use := input.class == "standard"'})
    assert purge_due(keep)
    keep("sweep")
    assert "alice" not in sink.read_text() and "bobby" in sink.read_text()
    assert not purge_due(keep)


def test_rego_can_allow_a_class_that_the_settings_do_not_list(keep, sink):
    keep.force_rego({"sinks.rego": "package sourcekeep\nsink_use := true"})
    keep.edit_settings(BOTH_CLASSES, "[]")
    assert not purge_due(keep)
    keep("sweep")
    assert "alice" in sink.read_text() and "bobby" in sink.read_text()


def test_a_replaced_file_without_the_rule_allows_no_class_and_doctor_says_what_to_add(keep, sink):
    keep.force_rego({"sinks.rego": "package sourcekeep"})
    keep("sweep")
    assert "alice" not in sink.read_text() and "bobby" not in sink.read_text()
    assert any("sink_use if {" in (check["fix"] or "") for check in keep("doctor")["checks"])


@pytest.mark.parametrize("error", [PolicyUnavailable("It is down."), MissingExtra("An OPA server", "opa")])
def test_a_purge_that_has_begun_waits_for_no_policy_and_takes_only_what_was_deleted(keep, sink, error):
    with patch.object(purging, "purge_copies", side_effect=KeyboardInterrupt):
        keep("erase", "--subject", "alice-s", "--yes", exit=1)
    assert "alice" in sink.read_text()
    with policy_fails(error):
        [receipt] = keep("receipt", "list")["receipts"]
        assert purge_due(keep)
    assert receipt["status"] == "complete"
    assert "alice" not in sink.read_text() and "bobby" in sink.read_text()
    assert not purge_due(keep)


def test_a_class_that_could_not_be_judged_in_one_purge_is_judged_in_the_next(keep, sink):
    with policy_fails(PolicyUnavailable("It is down.")):
        keep("histories", "set", "--subject", "alice-s", "--retention", "remembered", "--yes")
    assert "alice" in sink.read_text()
    keep("sweep")
    assert "alice" not in sink.read_text() and "bobby" in sink.read_text()


def test_a_sweep_that_has_nothing_to_do_keeps_no_writer_out(keep, sink):
    keep("sweep")
    with patch.object(Ledger, "exclusive", side_effect=AssertionError):
        assert keep("sweep")["events"] == keep("sweep", "--dry-run")["events"] == 0


def test_a_hold_that_comes_after_a_sweep_has_found_what_is_due_keeps_it(keep, sink):
    def hold_first(ledger, exclusive=Ledger.exclusive):
        holding.stop()
        keep("hold", "add", "--subject", "alice-s", "--reason", "a case")
        return exclusive(ledger)

    keep.advance(400 * DAY)
    keep("hold", "add", "--subject", "bobby-s", "--reason", "a case")
    holding = patch.object(Ledger, "exclusive", hold_first)
    holding.start()
    swept = keep("sweep")
    assert (swept["events"], len(swept["holds"]), swept["receipt"]) == (0, 2, None)
