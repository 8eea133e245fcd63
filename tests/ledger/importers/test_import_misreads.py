"""Files that could be read wrongly in silence: each is read rightly, or refused with its cause."""

import gzip
import json
from pathlib import Path

import pytest

from sourcekeep.errors import BadSetting
from sourcekeep.ledger.importers import json_cutting
from sourcekeep.ledger.keys import scratch
from sourcekeep.policy import bundle
from support.histories import lines, node, tree
from support.importing import outcome, records, turns
from support.keep import event

MAIL = "From,Subject,Body\nann@example.org,Invoice 17,Please send it again.\n"
CHAT = [{"role": "user", "content": "Please send it again."}]
TOPICS = [
    MAIL,
    "role,subject,text\nuser,Invoice 17,Please send it again.\n",
    lines([{"subject": "Invoice 17", "messages": CHAT}]),
    lines([{"from": "ann@example.org", "Subject": "Invoice 17", "text": "Please send it again."}]),
]
TWO_SPEAKERS = "speaker,text\nSam,I live in Leiden.\nAnn,I live in Oslo.\nSam,I moved to Delft.\n"


@pytest.mark.parametrize("content", TOPICS)
def test_a_subject_that_may_be_a_topic_is_refused_until_the_user_says_which(keep, content):
    refusal = keep.ingest(content.encode(), "--subject", "a", exit=1)
    assert (refusal["events"], "--column subject=" in refusal["skipped"][0]["reason"]) == (0, True)
    assert [each.subject for each in records(content, subject_field="subject")] == ["Invoice 17"]
    keep.ingest(content.encode(), "--subject", "a", "--column", "subject=")
    assert keep("erase", "--subject", "a", "--yes")["events"] == 1
    assert keep.texts() == []


def test_mail_is_not_filed_under_its_topic_when_no_subject_is_given():
    texts, (skip,) = outcome(MAIL, subject=None)
    assert (texts, "as in an e-mail" in skip.reason) == ([], True)


def test_a_subject_that_is_surely_a_person_needs_no_option():
    assert [each.subject for each in records("subject,text\nann,a\n,b\n")] == ["ann", "ann"]
    assert [each.subject for each in records("subject,text\nbob,a\n", subject=None)] == ["bob"]
    assert [each.subject for each in records("subject id,text\nbob,a\n")] == ["bob"]
    assert [each.subject for each in records(lines([{"subject": "bob", "text": "a"}, {"text": "b"}]))] == ["bob", "ann"]


def current_homes(keep):
    keep.build("kg")
    items = keep("store", "items", "kg")["items"]
    return {item["fact"]["subject"].lower(): item["fact"]["object"] for item in items if item["status"] == "current"}


def test_two_speakers_are_refused_if_neither_is_known_to_be_the_subject(keep):
    refusal = keep.ingest(TWO_SPEAKERS.encode(), "--subject", "c-17", exit=1)
    assert (refusal["events"], "--role SPEAKER=user" in refusal["skipped"][0]["reason"]) == (0, True)
    keep.ingest(TWO_SPEAKERS.encode(), "--subject", "c-17", "--role", "Ann=user")
    assert current_homes(keep) == {"c-17": "Oslo", "sam": "Delft"}


def test_the_speaker_with_the_subjects_name_is_the_subject(keep):
    keep.ingest(TWO_SPEAKERS.encode(), "--subject", "ann")
    assert current_homes(keep) == {"ann": "Oslo", "sam": "Delft"}


def test_in_a_group_each_user_speaks_for_themselves(keep):
    said = [("Ann", "I live in Oslo."), ("Sam", "I live in Leiden.")]
    keep.ingest([event("ann", "h", name, text, name=name) for name, text in said])
    assert current_homes(keep) == {"ann": "Oslo", "sam": "Leiden"}


def test_another_speakers_change_supersedes_none_of_the_subjects_notes(keep):
    keep.ingest(b"speaker,text\nAnn,My code is QX-7F3K.\nSam,My new code is now BB-20931.\n", "--subject", "ann")
    keep.build("notes")
    items = keep("store", "items", "notes")["items"]
    assert [(item["speaker"], item["status"]) for item in items] == [("Ann", "current"), ("Sam", "current")]


def test_a_second_speaker_far_down_a_table_is_not_taken_for_the_first():
    texts, (skip,) = outcome("speaker,text\n" + f"Kim,{'x' * 1000}\n" * 1100 + "Sam,I live in Leiden.\n")
    assert (len(texts), skip.where, "--role" in skip.reason) == (1100, "file:1102", True)


def test_a_row_that_names_no_speaker_is_not_given_to_the_subject():
    texts, (skip,) = outcome("speaker,text\nAnn,Hi\nAgent,Hello\n,I live in Leiden.\n")
    assert (texts, skip.where) == (["Hi", "Hello"], "file:4")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat.csv", "Wer,Aussage\nAnn,Ich wohne in Bonn\n"),
        ("chat.csv", "id,text\n1,Where?\n"),
        ("chat.txt", "[09:30] Ann: I live in Oslo.\n"),
        ("chat.md", "# Chat\n\n**User:** Hi\n\n**Assistant:** Hello\n"),
        ("chat.json", '{"turns": [{"by": "Ann", "said": "I live in Oslo."}]}'),
        ("chat.jsonl", '{"user": "U1", "ts": "1", "text": "Hi"}\n'),
    ],
)
def test_a_transcript_in_a_folder_is_never_passed_over(keep, tmp_path, name, content):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / name).write_text(content)
    (folder / "README.txt").write_text("These are the chats of March.")
    (folder / "MEMORY.md").write_text("- Ann likes her tea strong.")
    reply = keep("ingest", folder, "--subject", "ann", exit=1)
    assert [Path(skip["where"]).name for skip in reply["skipped"]] == [name]


def test_subjects_after_a_large_array_count_even_in_a_stream(keep):
    chats = [{"id": number, "messages": [{"role": "user", "content": "x" * (1 << 20)}]} for number in range(17)]
    packed = gzip.compress(json.dumps({"conversations": chats, "also_about": ["bob"]}).encode(), 1)
    keep.ingest(packed, "--subject", "ann")
    assert keep("erase", "--subject", "bob", "--yes")["events"] == 17


@pytest.mark.parametrize("whole_bytes", [100, 16 << 20])
@pytest.mark.parametrize("member", [CHAT, {"messages": CHAT}, tree(node("a", "root", "user", "Hi"))])
def test_a_wrapper_means_the_same_whatever_its_size(monkeypatch, whole_bytes, member):
    monkeypatch.setattr(json_cutting, "MAX_WHOLE_BYTES", whole_bytes)
    monkeypatch.setattr(json_cutting, "_CHUNK", 50)
    content = json.dumps({"conversations": [member], "user": {"id": "cy"}, "also_about": "bob"}, indent=1)
    (found,) = records(content, subject_field="user.id")
    assert (found.subject, found.also_about) == ("cy", ("bob",))


def test_what_waits_on_disk_is_sealed(tmp_path):
    with (tmp_path / "file").open("w+b") as file:
        waiting = scratch.Scratch(file)
        waiting.append(b"I live in Oslo.")
        assert list(waiting) == [b"I live in Oslo."]
    assert b"Oslo" not in (tmp_path / "file").read_bytes()


@pytest.mark.parametrize("plain_rows", [0, 5000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Я живу в Москве и работаю врачом."),
        ("cp932", "私は東京に住んでいます。"),
        ("cp1250", "Mieszkam w Łodzi i pracuję w księgarni."),
        ("cp1252", "The café’s crème brûlée costs €5."),
        ("utf-8", "Zoë"),
    ],
)
def test_a_table_is_read_in_its_encoding_which_the_summary_names(keep, encoding, text, plain_rows):
    table = ("role,text\n" + "user,Hello there.\n" * plain_rows + f"user,{text}\n").encode(encoding)
    assert turns(table)[-1] == ("user", text)
    status, summary, _ = keep.run("ingest", keep.file(table), "--subject", "ann", "--dry-run")
    assert (status, f"as {encoding}." in summary) == (0, True)


def test_adopted_notes_are_read_in_their_encoding(keep):
    note = "Она живёт в Москве и работает врачом"
    keep("store", "adopt", "theirs", keep.file(f"- {note}\n".encode("cp1251")))
    assert [each["text"] for each in keep("store", "links", "theirs")["items"]] == [note]


@pytest.mark.parametrize(
    ("content", "options", "where"),
    [
        (b'{"text": "caf\xc3\xa9"}\n{"text": "cr\xc3\xaape \xff"}\n{"text": "end"}\n', {}, "file:2"),
        (b'[{"text": "caf\xc3\xa9"}, {"text": "cr\xc3\xaape \xff"}, {"text": "end"}]', {}, "file: record 2"),
        (b"text\ncaf\xc3\xa9\ncr\xc3\xaape \xff\nend\n", {}, "file:3"),
        (b'{"text": "caf\xe9"}\n{"text": "\x81"}\n{"text": "end"}\n', {"encoding": "cp1252"}, "file:2"),
    ],
)
def test_a_record_that_does_not_decode_is_named_and_skipped(content, options, where):
    texts, (skip,) = outcome(content, **options)
    assert (texts, skip.where, "--encoding" in skip.reason) == (["café", "end"], where, True)


def test_a_vex_record_or_a_policy_that_does_not_decode_is_refused(keep, tmp_path):
    file = keep.file(b'{"id": "1", "text": "tea", "vex_version": "1"}\n{"id": "2", "text": "caf\xe9"}\n')
    error = keep("store", "import", "moved", file, "--allow-unsigned", "--subject", "ann", exit=1)["error"]
    assert ":2 is not a JSON object in UTF-8" in error["message"]
    (tmp_path / "own.rego").write_bytes('package sourcekeep\nbarred := "zoë"'.encode("cp1252"))
    with pytest.raises(BadSetting, match="not UTF-8"):
        bundle.read_folder(tmp_path)
