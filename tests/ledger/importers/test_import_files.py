"""Folders, archives, pipes, tables, and files as people save them."""

import gzip
import io
import json
import os
import subprocess
import tarfile
import zipfile

import cbor2
import pytest

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.times import iso, parse_time
from sourcekeep.ledger.importers import archives, json_cutting
from sourcekeep.ledger.importers.json_values import read_values
from sourcekeep.ledger.importers.registry import load_registry
from support.histories import START, lines, node, tree
from support.importing import outcome, records, turns
from support.keep import SOURCEKEEP
from support.outside import shared


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def part(words):
    return json.dumps([tree(node("a", "root", "user", words), id=words)]).encode()


EXPORT = {
    "x/conversations-9.json": part("nine"),
    "x/conversations-10.json": part("ten"),
    "user.json": b'{"id": "u", "email": "a@example.org"}',
    "message_feedback.json": b"[]",
    "chat.html": b"<html>\n" + part("copy"),
    "photo.png": b"\x89PNG\r\n\x1a\n\0\0\xff",
    "prices.csv": b"name,value\ntea,3\n",
    "settings.json": b"{unquoted: 1}",
    "file-AbCdEfGhIjKlMnOpQrStUv-upload.csv": b"role,text\nuser,uploaded\n",
}


def test_every_importer_can_be_chosen(keep):
    for name in load_registry().names:
        assert keep.ingest(b"", "--format", name)["skipped"] == []
    assert keep.ingest(b"", "--format", "unheard-of", exit=2)["error"]
    with pytest.raises(UsageError, match="'unheard-of' is not a format"):
        outcome("", format="unheard-of")


@pytest.mark.parametrize(
    "pack",
    [zipped, tarred, lambda files: zipped({"in.zip": zipped(files)}), lambda files: gzip.compress(zipped(files))],
)
def test_archives_give_their_histories_and_nothing_else(pack):
    assert turns(pack(EXPORT)) == [("user", "nine"), ("user", "ten")]


def test_a_folder_is_walked_in_order(keep, tmp_path):
    for name, content in {**EXPORT, "y.gz": gzip.compress(part("last")), "empty.json": b""}.items():
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "in" / name).write_bytes(content)
    reply = keep("ingest", tmp_path / "in", "--subject", "ann")
    assert keep.texts() == ["nine", "ten", "last"]
    assert "chat.html" in reply["warnings"][0]
    assert "holds no events" in keep.ingest([tree()], "--subject", "ann")["warnings"][0]
    assert "holds no events" in keep.ingest(zipped({"user.json": "{}"}), "--subject", "ann")["warnings"][0]


def test_standard_input(real):
    environment = os.environ | {"SOURCEKEEP_HOME": str(real.home), "SOURCEKEEP_KEYS": str(real.keys)}
    for content in (zipped(EXPORT), gzip.compress(b"role;text\nuser;piped\n")):
        command = [SOURCEKEEP, "ingest", "-", "--subject", "ann"]
        subprocess.run(command, input=content, env=environment, check=True, capture_output=True, timeout=120)
    assert real.texts() == ["nine", "ten", "piped"]


@pytest.mark.parametrize(
    ("content", "limit", "named"),
    [
        (gzip.compress(b" " * (8 << 20)), ("RATIO_FREE_BYTES", 1 << 20), "800 times"),
        (zipped(EXPORT), ("MAX_MEMBERS", 3), "over 3 files"),
        (zipped({"a": part("a"), "b": part("b")}), ("MAX_UNPACKED_BYTES", 10), "unpacks to over"),
        (gzip.compress(zipped(EXPORT)), ("MAX_PIPED_ZIP_BYTES", 10), "a file of its own"),
        (zipped({"a": zipped({"b": zipped({"c": zipped(EXPORT)})})}), None, "3 levels"),
        (zipped(EXPORT)[:-30], None, "cut short"),
        (gzip.compress(part("a"))[:-12], None, "cut short"),
        (zipped({"[Content_Types].xml": ""}), None, "as CSV"),
    ],
    ids=range(8),
)
def test_archives_over_a_limit_or_damaged_are_named(monkeypatch, content, limit, named):
    if limit:
        monkeypatch.setattr(archives, *limit)
    texts, (skip,) = outcome(content)
    assert (texts, named in skip.reason) == ([], True)


@pytest.mark.parametrize("chunk", [1, 7, 1 << 20])
@pytest.mark.parametrize("indent", [None, 1])
def test_cutting_agrees_with_a_parser(monkeypatch, chunk, indent):
    monkeypatch.setattr(json_cutting, "_CHUNK", chunk)
    data = [{"a": ['}]"\\', {"b": "\\"}]}, "x],", 12.5, None, [], {"é": [[1], {}]}]
    assert [each.data for each in read_values(io.BytesIO(json.dumps(data, indent=indent).encode()), "")] == data


def test_a_bad_record_in_an_array_or_on_a_line_costs_only_itself():
    array = '// saved\n[{"text": "cut \\ud83d"}, {"text": oops}, {"text": "b", "n": NaN,}, {"text": "unfinis'
    texts, skips = outcome(array)
    assert (texts, [skip.where for skip in skips]) == (["cut \ufffd", "b"], ["file: record 2", "file: record 4"])
    assert outcome('```json\n{"text": "a"}{"text": "b"}\n{"text": "c"}\n```') == (["a", "b", "c"], [])


@pytest.mark.parametrize(
    ("content", "imports"),
    [
        (b'{"type": "entity", "name": "A", "entityType": "person", "observations": []}\n', False),
        (b"# Memory\n\n- Likes tea\n", False),
        (b'{"id": "1", "text": "Likes tea", "vex_version": "1.0.0"}\n', True),
        (b'{"pam_version": "1.0", "episodic": []}', True),
        (cbor2.dumps({"pam_version": "1.0"}), True),
        (b"PAM\x01\xa0", True),
    ],
)
def test_a_derived_store_is_refused_with_its_command(content, imports):
    for format in (None, "native"):
        texts, (skip,) = outcome(content, name="my file", format=format if b"#" not in content else None)
        assert (texts, "sourcekeep store adopt NAME 'my file'" in skip.reason) == ([], True)
        assert ("sourcekeep store import NAME 'my file' --key KEY" in skip.reason) == imports


def test_real_derived_stores_are_refused(keep):
    for name in ("mem0/navis_history.db", "mcp-memory/kg_example.jsonl"):
        assert "store adopt" in keep("ingest", shared(f"memory-stores/{name}"), exit=1)["skipped"][0]["reason"]


def test_a_subject_from_a_field(keep):
    message = {"role": "user", "content": "Hi"}
    files = [
        lines([{"text": "a", "meta": {"user": {"id": 1}}, "subject": "overruled"}, {"text": "none"}]),
        lines([{"meta": {"user.id": 2}, "messages": [message]}]),
        lines([tree(node("a", "root", "user", "b"), meta={"user": {"id": 3}})]),
        "meta.user.id,text\n4.0,c\n",
    ]
    reply = keep("ingest", *(keep.file(each.encode()) for each in files), "--subject-field", "meta.user.id", exit=1)
    assert [each["subject"] for each in keep("events")["events"]] == ["1", "2", "3", "4"]
    assert "'meta.user.id'" in reply["skipped"][0]["reason"]


@pytest.mark.parametrize(
    "table",
    [
        'history,id,time,role,text\n7,1,2026-03-01T09:30:00Z,user,"Hi, ""you"""\n',
        "Chats, all\nsep=;\n\nConversation ID;Message ID;Created At;ROLE;Message;\n"
        '7.0;1;1 Mar 2026 9:30 AM;Human;"Hi, ""you""";\n;;;;;\n',
        'Session\tID\tDate\tTime\tSpeaker\tText\r7\t1\t2026/3/1\t10:30 +01:00\tCustomer:\tHi, "you"\r',
        "chat | id | timestamp | from | body\nchat | id | timestamp | from | body\n"
        '7 | 1 | 46082.3958333 | user | "Hi, ""you""" \n',
    ],
)
def test_tables_as_people_save_them(table):
    (found,) = records(table)
    assert (found.history, found.id, found.content) == ("7", "1", ("user", None, 'Hi, "you"', START, None))


def test_bad_rows_are_named_and_swallow_no_others():
    texts, skips = outcome('role,text\nuser,"open\nuser,a\nuser,b,c\nwizard,d\nuser,"e\nf"\n')
    assert (texts, [skip.where for skip in skips]) == (["a", "e\nf"], ["file:2", "file:4", "file:5"])


def test_a_prompt_and_its_reply_on_one_row_keep_their_originals_apart():
    found = records("id,question,answer\n1,Where?,Here.\n")
    assert [(each.id, each.role, json.loads(each.original)) for each in found] == [
        ("1", "user", {"id": "1", "question": "Where?"}),
        ("1.reply", "assistant", {"id": "1", "answer": "Here."}),
    ]


def test_flags_say_what_a_table_does_not(keep):
    table = "Кто,Фраза\nЮля,Привет\nSam,Hello\n".encode("cp1251")
    assert "--column" in keep.ingest(table, "--subject", "ann", exit=1)["skipped"][0]["reason"]
    flags = "--encoding", "cp1251", "--column", "text=Фраза", "--column", "name=Кто", "--role", "sam=assistant"
    assert "1 row" in keep.ingest(table, "--subject", "ann", *flags)["warnings"][0]
    assert [(e["role"], e["text"]) for e in keep("events")["events"]] == [("user", "Привет"), ("assistant", "Hello")]
    for wrong in (("--encoding", "hex"), ("--column", "txt=A"), ("--role", "Sam=wizard"), ("--subject-field", " ")):
        assert keep.ingest(table, *wrong, exit=2)["error"]["next_step"]


@pytest.mark.parametrize(
    "content",
    [
        "date,text\n01/02/2026,a\n2026-03-03,b\n",
        lines([{"time": "01/02/2026", "text": "a"}, {"time": "2026-03-03", "text": "b"}]),
        lines([[{"role": "user", "time": "01/02/2026", "content": "a"}, {"role": "user", "content": "b"}]]),
    ],
)
def test_an_ambiguous_date_names_its_flag_and_the_second_run_is_clean(keep, content):
    assert "--date-order" in keep.ingest(content.encode(), "--subject", "ann", exit=1)["skipped"][0]["reason"]
    keep.ingest(content.encode(), "--subject", "ann", "--date-order", "dmy")
    assert [each["text"] for each in keep("events")["events"]] == ["a", "b"]
    assert keep("events")["events"][0]["time"] == "2026-02-01T00:00:00Z"


def test_a_table_that_shows_its_date_order_says_so():
    warnings = []
    found = records("date,text\n01.02.2026,a\n25.02.2026,b\n", warn=warnings.append)
    assert (iso(found[0].time), "day first" in warnings[0]) == ("2026-02-01T00:00:00Z", True)


@pytest.mark.parametrize(
    "time",
    [
        "1:30 pm on 14 March, 2026",
        "2026/03/14 (Sat) 13:30",
        "March 14th, 2026 at 1:30 PM",
        "14.03.2026 14:30 CET",
        "3/14/26 13:30",
        "14-Mar-26 08:30:00 -0500",
        "Sat, 14 Mar 2026 08:30:00 -0500 (EST)",
        "Sat Mar 14 13:30:00 UTC 2026",
        "Sat Mar 14 2026 14:30:00 GMT+0100 (Central European Standard Time)",
        "2026-03-14 01:30:00 PM UTC+0000",
        "2026-3-14T13:30:00.000Z",
        "Sat Mar 14 2026 14:30:00 GMT+0100",
        "2026年3月14日 13:30",
    ],
)
def test_spelled_times(time):
    assert iso(parse_time(time)) == "2026-03-14T13:30:00Z"


@pytest.mark.parametrize("time", ["13:30", "March 2026", "14 March 2026 13:30 IST", "14/14/2026", "3/14/2026 13:30 pm"])
def test_a_time_is_never_completed_by_guessing(time):
    with pytest.raises(ValueError, match="not understood"):
        parse_time(time)
