"""What was confirmed is what is done."""

from unittest.mock import patch

import pytest

from support.keep import DAY, PEOPLE, event
from support.outside import wait_for

OWN = [event("alice-s", "ticket-nine", "1", "My order is NN-9009.")]
ANOTHERS = [event("carol-s", "h", "1", "Alice moved to Delft.", also_about=["alice-s"])]


def at_a_terminal(keep, *command, meanwhile):
    """Says yes to the first question, after `meanwhile`, and no to any other. Gives the status and what was shown."""
    answers = iter([lambda: meanwhile() or True])
    with patch("sys.stdin"), patch("typer.confirm", lambda *_, **__: next(answers, lambda: False)()):
        status, _, shown = keep.run(*command)
    return status, shown


def test_an_erasure_takes_what_the_same_subject_added_meanwhile(built):
    status, _ = at_a_terminal(built, "erase", "--subject", "alice-s", meanwhile=lambda: built.ingest(OWN))
    assert (status, len(built.texts())) == (0, 2)


@pytest.mark.parametrize("through_a_request", [False, True])
def test_an_erasure_that_would_now_reach_another_person_is_shown_again(built, through_a_request):
    request = built("erasure-request", "add", "--subject", "alice-s")["id"]
    command = ["erasure-request", "carry-out", request] if through_a_request else ["erase", "--subject", "alice-s"]
    status, shown = at_a_terminal(built, *command, meanwhile=lambda: built.ingest(ANOTHERS))
    assert (status, len(built.texts())) == (1, 6)
    assert shown.index("3 events") < shown.index("4 events") < shown.index("1 history of other people")


def test_a_policy_that_changed_since_its_preview_is_shown_again(keep):
    keep.ingest(PEOPLE, "--retention", "fixed")
    keep.advance(6 * DAY)
    keep.edit_settings('source = "30d"', 'source = "20d"')
    keep.ingest([event("carol-s", "h", "1", "Hello.", time=keep.time(-19 * DAY))], "--retention", "fixed")
    status, shown = at_a_terminal(keep, "policy", "apply", meanwhile=lambda: keep.advance(15 * DAY))
    assert status == 1 and shown.count("DESTROYED") == 1 and len(keep.texts()) == 6


def test_a_restore_that_would_now_lose_more_is_shown_again(built):
    built("backup", built.folder / "backup")
    status, shown = at_a_terminal(built, "restore", built.folder / "backup", meanwhile=lambda: built.ingest(OWN))
    assert status == 1 and "LOST: 1 event" in shown and len(built.texts()) == 6


def test_over_http_a_previews_confirmation_binds_the_erasure(built, client):
    http, alice = client("privacy"), {"subject": "alice-s"}
    shown = alice | {"confirmation": http.post("/v1/erasures", json=alice | {"dry_run": True}).json()["confirmation"]}
    assert http.post("/v1/erasures", json=shown | {"subject": "bobby-s"}).json()["code"] == "preview_changed"
    built.ingest(ANOTHERS)
    assert http.post("/v1/erasures", json=shown).json()["code"] == "preview_changed"
    assert len(built.texts()) == 6


def test_the_console_shows_an_erasure_again_only_if_it_reaches_further(built, console):
    page = console("privacy").subject("alice-s").press("Preview the erasure")
    built.ingest(ANOTHERS)
    assert "1 history of other people" in page.press("Erase for good").text and len(built.texts()) == 6
    built.ingest(OWN)
    assert "5 events destroyed" in page.press("Erase for good").text


def test_the_console_accepts_only_the_loss_that_its_page_showed(built, console):
    built("erase", "--history", "ticket-two", "--yes")
    page = console("operator").follow("notes")
    built("erase", "--subject", "bobby-s", "--yes")
    page.press("Repair", accept_loss="on")
    wait_for(lambda: not page.open("/stores/notes").form("Cancel"))
    assert "has changed since it was shown" in page.text and built.verdict() == ("unavailable", "erased")
