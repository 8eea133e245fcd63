"""A file that the release of storage format 1 misread can be imported again, and brings back nothing erased."""

import shlex
import zipfile

import pytest

from support.keep import Keep
from support.outside import ROOT

pytestmark = pytest.mark.sqlite_only

SAID = ["How long do chickpeas soak?", "For twelve hours or so.", "And how long do they simmer?", "For about an hour."]
SESSION = {
    "id": "chat",
    "app_name": "kitchen",
    "user_id": "ann",
    "events": [
        {
            "id": f"e{at}",
            "author": author,
            "timestamp": 1.7e9 + at,
            "content": {"role": role, "parts": [{"text": text}]},
        }
        for at, (text, (author, role)) in enumerate(zip(SAID, [("user", "user"), ("cook", "model")] * 2, strict=True))
    ],
}


def misread(keep, name):
    """Record the session as that release did, with each message's JSON for its text."""
    messages = [{"id": event["id"], "from": "human", "value": event["content"]} for event in SESSION["events"]]
    keep.ingest([{"id": name, "conversations": messages}], "--subject", "ann", "--format", "sharegpt")
    keep.sql("UPDATE state SET upgraded_through = (SELECT max(id) FROM segments)")


def read_again(keep):
    return keep.ingest([SESSION], "--subject", "ann")


@pytest.mark.parametrize("name", ["chat", "another name"])
def test_the_advice_leaves_only_the_right_reading_without_what_was_erased(keep, name):
    misread(keep, name)
    keep("erase", "--subject", "ann", "--history", name, "--event", "e2", "--yes")
    reply = read_again(keep)
    assert (reply["events"], reply["not_kept"]) == (3, 1)

    [warning] = reply["warnings"]
    keep(*shlex.split(warning.rpartition(": sourcekeep ")[2]), "--yes")
    reply = read_again(keep)
    assert (reply["events"], reply["duplicates"], reply["warnings"]) == (0, 3, [])
    assert keep.texts() == [SAID[0], SAID[1], SAID[3]]
    assert keep("verify")["ok"]


def test_an_erased_reading_of_the_same_name_stays_gone(keep):
    misread(keep, "chat")
    keep("erase", "--subject", "ann", "--history", "chat", "--yes")
    assert read_again(keep)["events"] == 0


def test_an_erased_reading_that_cannot_be_known_gets_a_warning(keep):
    misread(keep, "another name")
    keep("erase", "--subject", "ann", "--history", "another name", "--yes")
    [warning] = read_again(keep)["warnings"]
    assert "erase it again" in warning


def test_a_chat_that_only_begins_alike_is_no_old_reading(keep):
    keep.ingest(
        [{"role": "user", "content": SAID[0]}, {"role": "assistant", "content": "All night."}], "--subject", "ann"
    )
    keep.sql("UPDATE state SET upgraded_through = (SELECT max(id) FROM segments)")
    assert read_again(keep)["warnings"] == []


def test_an_upgrade_notes_which_segments_are_old(tmp_path):
    keep = Keep(tmp_path / "keep")
    with zipfile.ZipFile(ROOT / "tests/formats/1.zip") as archive:
        archive.extractall(keep.folder)
    keep("histories")
    [(noted, last)] = keep.sql("SELECT upgraded_through, (SELECT max(id) FROM segments) FROM state")
    assert noted == last > 0
