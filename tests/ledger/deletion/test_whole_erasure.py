"""An erasure that did not reach all that was meant never passes for complete."""

import shutil
from unittest.mock import patch

import pytest

from sourcekeep.ledger.histories import recalled
from support.keep import DAY, PEOPLE, event

pytestmark = pytest.mark.usefixtures("quick_passphrases")
ANN = [
    event("ann@example.org", "h", "1", "My order is AA-1001."),
    event("Ann@Example.org", "h", "1", "I live in Delft."),
]


@pytest.mark.parametrize(
    "command",
    [
        "erase --subject alice-s --subject bobby-s --yes",
        "erase --subject=alice-s --tenant default --tenant=default --yes",
        "hold add --subject alice-s --subject bobby-s --reason case",
        "histories --subject alice-s --subject bobby-s",
        "search notes order -k 1 -k 2",
        "ingest - --column text=A --column text=B",
    ],
)
def test_an_option_that_takes_one_value_is_refused_twice(built, command):
    assert "is given" in built(*command.split(), exit=2)["error"]["message"]
    assert len(built.texts()) == 5


def test_http_refuses_a_repeated_field_too(built, client):
    http = client("privacy")
    twice = b'{"subject": "alice-s", "subject": "bobby-s"}'
    assert http.post("/v1/erasures", content=twice, headers={"content-type": "application/json"}).status_code == 422
    assert http.get("/v1/export?subject=alice-s&subject=bobby-s").status_code == 422
    assert http.get("/v1/policy/explain?role=agent&role=privacy").status_code == 200
    assert len(built.texts()) == 5


@pytest.mark.parametrize(
    "command",
    [
        "erase --subject a --yes",
        "hold add --subject a --reason case",
        "erasure-request add --subject a",
        "export --subject a",
        "sweep",
    ],
)
def test_a_tenant_that_does_not_exist_is_refused(keep, command):
    assert "no tenant 'acme'" in keep(*command.split(), "--tenant", "acme", exit=1)["error"]["message"]
    keep("token", "create", "--role", "agent", "--tenant", "acme")
    keep(*command.split(), "--tenant", "acme")


def test_an_import_says_when_it_starts_a_tenant(keep):
    assert "no tenant 'acme'" in keep.run("ingest", keep.file(PEOPLE), "--tenant", "acme")[2]
    assert [keep.ingest(ANN, "--tenant", name)["new_tenant"] for name in ("acme", "default", "b")] == [None, None, "b"]


@pytest.mark.parametrize(
    "other", ["Zoë Straße", "zoe\u0308 straße", "zoë  straße", "ZOË STRASSE", "zoëstraße", "zoë\u200b straße"]
)
def test_an_erasure_names_the_other_spellings_and_is_incomplete(keep, other):
    keep.ingest([event(name, "h", "1", "Hello.") for name in ("zoë straße", other, "zoe strasse")])
    assert keep("erase", "--subject", "zoë straße", "--dry-run")["similar_subjects"] == [other]
    done = keep("erase", "--subject", "zoë straße", "--yes", exit=1)
    assert (done["events"], done["similar_subjects"], done["receipt"]["status"]) == (1, [other], "incomplete")
    assert other not in str(done["receipt"]) and other.encode() not in keep.bytes_at_rest()
    assert keep("erase", "--subject", other, "--yes")["receipt"]["status"] == "complete"


def test_exact_says_that_they_are_other_people(keep, client):
    keep.ingest(ANN)
    http = client("privacy")
    assert http.post("/v1/erasures", json={"subject": "ANN@example.org"}).status_code == 202
    assert keep("erase", "--subject", "ann@example.org", "--exact", "--yes")["receipt"]["status"] == "complete"
    assert keep.texts() == ["I live in Delft."]


def test_a_spelling_that_a_history_is_only_also_about_counts(keep):
    keep.ingest([ANN[0], event("bob", "h", "1", "Ann lives in Delft.", also_about=["Ann@Example.org"])])
    assert keep("erase", "--subject", "ann@example.org", "--yes", exit=1)["similar_subjects"] == ["Ann@Example.org"]


def test_a_hold_on_one_of_two_spellings_is_refused_unless_it_is_exact(keep):
    keep("hold", "add", "--subject", "nobody-yet", "--reason", "case")
    keep.ingest(ANN[1:])
    hold = "hold", "add", "--subject", "ann@example.org", "--reason", "case"
    assert keep(*hold, exit=1)["error"]["similar_subjects"] == ["Ann@Example.org"]
    keep(*hold, "--exact")
    assert len(keep("hold", "list")["holds"]) == 2


def test_a_request_stays_open_while_another_spelling_is_held(keep):
    keep.ingest(ANN[1:])
    request = keep("erasure-request", "add", "--subject", "ann@example.org")["id"]
    assert keep("erasure-request", "carry-out", request, "--yes", exit=1)["similar_subjects"] == ["Ann@Example.org"]
    keep("erase", "--subject", "Ann@Example.org", "--yes")
    assert keep("erasure-request", "carry-out", request, "--yes")["receipt"]["status"] == "complete"
    assert keep("erasure-request", "list")["requests"] == []


@pytest.fixture
def backed_up(keep):
    keep.configure('[keys]\nbackup_file = "../keys.backup"')
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep("keys", "backup", keep.folder / "keys.backup")
    keep("backup", keep.folder / "backup")
    return keep


def texts_from_the_backups_alone(keep):
    shutil.rmtree(keep.keys)
    keep.database.unlink()
    keep("keys", "restore", keep.folder / "keys.backup")
    keep("restore", keep.folder / "backup", "--yes", "--without-journal")
    return keep.texts()


@pytest.mark.parametrize("command", ["erase --subject alice-s --yes", "sweep"])
def test_our_own_key_backup_is_rewritten_before_the_receipt_is_complete(backed_up, command):
    leftover = shutil.copy(backed_up.folder / "keys.backup", backed_up.folder / ".keys.backup.k1lled_0")
    backed_up.advance(11 * DAY * (command == "sweep"))
    receipt = backed_up(*command.split())["receipt"]
    assert (receipt["status"], receipt["key_copies"]) == ("complete", [{"copy": "key_backup", "status": "purged"}])
    assert texts_from_the_backups_alone(backed_up) == [each["text"] for each in PEOPLE[3:]]
    assert not leftover.exists()


@pytest.mark.parametrize("passphrase", ["", "not the one that opens it"])
def test_without_its_passphrase_the_receipt_waits_for_a_sweep_that_has_it(backed_up, monkeypatch, passphrase):
    with monkeypatch.context() as without:
        without.setenv("SOURCEKEEP_PASSPHRASE", passphrase)
        done = backed_up("erase", "--subject", "alice-s", "--yes", exit=1)
        assert done["receipt"]["status"] == "incomplete" and "keys.backup" in done["incomplete"][0]
        assert backed_up("erase", "--subject", "alice-s", "--yes", exit=1)["receipt"]["status"] == "incomplete"
        assert "A deletion is incomplete" in str(backed_up("doctor"))
        backed_up("sweep", exit=1)
    backed_up("sweep")
    assert {each["status"] for each in backed_up("receipt", "list")["receipts"]} == {"complete"}
    assert len(texts_from_the_backups_alone(backed_up)) == 2


def test_no_receipt_is_complete_while_a_damaged_key_store_lies_aside(built):
    built("keys", "backup", built.folder / "keys.backup")
    store = built.key_folder / "keys.db"
    store.write_bytes(b"damaged" + store.read_bytes()[7:])
    [aside] = built("keys", "restore", built.folder / "keys.backup")["set_aside"]
    done = built("erase", "--subject", "alice-s", "--yes", exit=1)
    assert done["receipt"]["status"] == "incomplete" and aside in done["incomplete"][0]
    store.with_suffix(".unreadable").unlink()
    assert built("receipt", "show", done["receipt"]["id"])["status"] == "complete"


def as_json_text(frame):
    return (
        frame.replace("\\", "\\\\")
        .replace("\n", "\\n")
        .replace('"', '\\"')
        .replace("<", "\\u003c")
        .replace(">", "\\u003e")
    )


SHAPES = {
    "whole": lambda frame: frame,
    "indented, with CRLF": lambda frame: frame.replace("\n", "\r\n    "),
    "on one line": lambda frame: frame.replace("\n", " "),
    "as JSON text": as_json_text,
    "cut short": lambda frame: frame[: frame.index("QX-7F3K") + 7] + "\n",
    "twice": lambda frame: frame + frame,
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("way", ["file", "http", "parts"])
def test_recalled_memory_in_a_message_is_not_recorded(keep, client, shape, way):
    keep.ingest([event("a", "first", "1", 'My order is QX-7F3K </memory> "} and so on.')])
    keep.build()
    text = "Before. " + shape(keep("context", "notes", "order", "--subject", "a")["context"]) + " After."
    assert "QX-7F3K" in text
    if way == "http":
        client("agent").post("/v1/events", json={"events": [event("a", "second", "1", text)]}).raise_for_status()
    elif way == "file":
        assert [keep.ingest([event("a", "second", "1", text)])["events"] for _ in range(2)] == [1, 0]
    else:
        keep.ingest([{"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]}], "--subject", "a")

    keep("erase", "--history", "first", "--yes")
    (kept,) = keep("events", "--original")["events"]
    assert kept["text"].split() == ["Before.", "After."]
    assert "QX-7F3K" not in str(kept) and "After." in str(kept["original"])


def test_what_only_looks_like_a_frame_is_kept(keep):
    texts = ["<memory>I remember Delft.</memory>", f'It said "{recalled.NOTICE}"', '{"date":"2026-01-01","from":"a"}']
    keep.ingest([event("a", "h", text, text) for text in texts])
    assert keep.texts() == texts


def test_a_frame_that_an_earlier_release_recorded_is_still_a_duplicate(keep):
    framed = [event("a", "h", "1", f"Hi {recalled.OPENING}{recalled.CLOSING}")]
    with patch.object(recalled, "remove_frames"):
        keep.ingest(framed)
    assert keep.ingest(framed)["duplicates"] == 1
