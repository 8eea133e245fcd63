"""A file that the release of storage format 1 misread can be imported again, and brings back nothing erased.

misread.jsonl has the records that it made of some hard cases, and of the files in misread/, for --subject ann.
"""

import json
import shlex
import zipfile
from pathlib import Path

import pytest

from sourcekeep.api.operations import watching
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest import ingest as ingest_module
from support.keep import DAY, Keep
from support.outside import ROOT

pytestmark = pytest.mark.sqlite_only

HERE = Path(__file__).parent
HARD_CASES = ROOT / "tests/ledger/importers/hard-cases"
RELEASED = [json.loads(line) for line in (HERE / "misread.jsonl").read_bytes().splitlines()]
FILES = list(dict.fromkeys(record["where"] for record in RELEASED))
CURSOR, LANGFUSE, SLACK = "cursor-transcript.jsonl", "langfuse-object-inputs.json", "slack-channel-day.json"
VERCEL = "vercel-ui-tool-parts.json"


def path_of(name):
    return HARD_CASES / name if (HARD_CASES / name).exists() else HERE / "misread" / name


@pytest.fixture
def misread(keep, service):
    """Records files as that release did."""

    def record(*names, retention=None):
        call = call_as_owner(service)
        released = [fields for fields in RELEASED if fields["where"] in names]
        records = [Record(**fields | {"original": json.dumps(fields["original"]).encode()}) for fields in released]
        ingest_module.Ingest(call.ledger, call.caller, retention).add(records)
        keep.sql("UPDATE state SET upgraded_through = (SELECT max(id) FROM segments)")

    return record


def read_again(keep, *names):
    return keep("ingest", *map(path_of, names), "--subject", "ann", "--column", "subject=")


def erase_histories(keep):
    for history in keep("histories")["histories"]:
        keep("erase", "--subject", history["subject"], "--history", history["history"], "--yes")


def erase_events(keep, words):
    for event in keep("events", "--original")["events"]:
        if words in json.dumps(event["original"], ensure_ascii=False):
            keep("erase", "--subject", event["subject"], "--history", event["history"], "--event", event["id"], "--yes")


def follow_advice(keep, reply):
    advice = [warning for warning in reply["warnings"] if "erase it with" in warning]
    assert advice
    for warning in advice:
        keep(*shlex.split(warning.rpartition(": sourcekeep ")[2]), "--yes")


@pytest.mark.parametrize("loss", ["histories", "subjects", "expiry"])
def test_what_was_deleted_under_a_former_name_stays_gone(keep, misread, loss):
    files = [name for name in FILES if name != "adk-session.json"]  # That one keeps its name.
    if loss == "histories":  # Each erasure takes a while, and the other losses try every file.
        files = [LANGFUSE, SLACK, "gemini-contents.json", "topics.csv"]
    misread(*files, retention="short")
    if loss == "histories":
        erase_histories(keep)
    elif loss == "subjects":
        for subject in {record["subject"] for record in RELEASED}:
            keep("erase", "--subject", subject, "--yes")
    else:
        keep.advance(11 * DAY)
        keep("sweep")
    reply = read_again(keep, *files)
    assert keep.texts() == [] and reply["not_kept"] == sum(reply["roles"].values())
    assert read_again(keep, "librechat-flat.json")["events"] == (0 if loss == "subjects" else 4)


@pytest.mark.parametrize(
    ("name", "erased", "kept"),
    [
        ("adk-session.json", "Can we bring a dog?", "Book a table for four on Friday."),
        (CURSOR, "Now sort the list", "Add oat milk to my shopping list."),
        (SLACK, "Please book it", "Is the small meeting room free at two?"),
        ("speakers.csv", "My parcel", "How can I help you today?"),
    ],
)
def test_the_advice_leaves_only_the_right_reading_without_what_was_erased(keep, misread, name, erased, kept):
    misread(name)
    erase_events(keep, erased)
    follow_advice(keep, read_again(keep, name))
    assert read_again(keep, name)["events"] == 0
    texts = keep.texts()
    assert texts.count(kept) == 1 and erased not in " ".join(texts)


def test_a_row_that_was_erased_from_a_garbled_table_stays_gone(keep, misread):
    misread("cyrillic.csv")
    erase_events(keep, '"user"')
    assert read_again(keep, "cyrillic.csv")["events"] == 0


def test_an_erased_reading_of_the_same_name_stays_gone(keep, misread):
    misread("adk-session.json")
    erase_histories(keep)
    assert read_again(keep, "adk-session.json")["events"] == 0


def with_one_more_line(keep):
    line = {"role": "user", "message": {"content": [{"type": "text", "text": "<user_query>Add eggs.</user_query>"}]}}
    return keep.file(path_of(CURSOR).read_bytes() + json.dumps(line).encode())


def test_a_log_goes_on_once_its_old_reading_is_replaced(keep, misread):
    misread(CURSOR)
    follow_advice(keep, read_again(keep, CURSOR))
    [told_of_it] = keep("audit", "--action", "histories.list", "--subject", "ann")["entries"]
    assert told_of_it["details"]["selector"] == "import"
    reply = keep("ingest", with_one_more_line(keep), "--subject", "ann")
    assert (reply["events"], reply["duplicates"], reply["not_kept"]) == (1, 5, 0)


def test_an_erased_reading_is_known_though_its_log_has_grown(keep, misread):
    misread(CURSOR)
    erase_histories(keep)
    assert keep("ingest", with_one_more_line(keep), "--subject", "ann")["events"] == 0


def test_the_other_chats_of_the_file_are_recorded_across_batches(keep, misread, monkeypatch):
    monkeypatch.setattr(ingest_module, "_BATCH_EVENTS", 2)
    misread(VERCEL)
    erase_histories(keep)
    chat = json.loads(path_of(VERCEL).read_bytes())
    said = [("user", "Is the 17:05 ferry running?"), ("assistant", "Not in this storm."), ("user", "What a pity.")]
    begins_alike = [{"id": text, "role": role, "parts": [{"type": "text", "text": text}]} for role, text in said]
    keep.ingest([{"messages": chat}, {"messages": begins_alike}], "--subject", "ann")
    assert keep.texts() == [text for _, text in said]


def test_a_file_that_names_its_own_subjects_needs_the_former_one_only_if_its_name_did(keep, misread):
    misread(SLACK, LANGFUSE, VERCEL)
    erase_events(keep, "ferry")
    assert keep("ingest", path_of(LANGFUSE), "--dry-run")["events"] == 3

    keep("erase", "--subject", "ann", "--yes")
    assert keep("ingest", path_of(SLACK))["not_kept"] == 5
    [refusal] = keep("ingest", path_of(LANGFUSE), exit=1)["skipped"]
    assert "--subject or --subject-field that you gave then" in refusal["reason"]
    assert keep.texts() == []


def test_a_watched_folder_brings_nothing_back(keep, service, misread):
    misread(VERCEL)
    erase_histories(keep)
    keep.configure(f'[watch.chat]\npath = "{path_of(VERCEL)}"\nsubject = "ann"')
    service.follow_settings()
    assert watching.look(call_as_owner(service), "chat").files == 1
    assert keep.texts() == []


def test_an_upgrade_notes_which_segments_are_old(tmp_path):
    keep = Keep(tmp_path / "keep")
    with zipfile.ZipFile(ROOT / "tests/formats/1.zip") as archive:
        archive.extractall(keep.folder)
    keep("histories")
    [(noted, last)] = keep.sql("SELECT upgraded_through, (SELECT max(id) FROM segments) FROM state")
    assert noted == last > 0


def test_nobody_is_told_to_erase_an_old_reading_that_has_since_got_other_events(keep, misread):
    misread(VERCEL)
    [history] = keep("histories")["histories"]
    keep.advance(2 * DAY)
    keep.ingest([{"history": history["history"], "id": "later", "text": "Thanks."}], "--subject", "ann")
    assert read_again(keep, VERCEL)["warnings"] == []
