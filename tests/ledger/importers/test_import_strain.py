"""Large and hostile files, given to the real command under a cap on its memory."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.keep import event
from support.portable import export, lines, vex_record

MIB = 1 << 20
TESTS = Path(__file__).parents[2]


def capped(keep, *arguments, cap=600 * MIB):
    """Run a command whose data may take `cap` bytes, and return its exit status and its reply."""
    # Each further thread of these libraries reserves memory that counts against the cap, though it is never used.
    threads = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "support.capped_command", str(cap), *map(str, arguments), "--json"],
        env=os.environ | threads | {"SOURCEKEEP_HOME": str(keep.home), "SOURCEKEEP_KEYS": str(keep.keys)},
        cwd=TESTS,
        capture_output=True,
        timeout=120,
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def empty_objects(mebibytes):
    return b"{}," * (mebibytes * MIB // 3) + b"{}"


HOSTILE_HISTORIES = {
    "a line": (lambda: b'{"text": "a", "x": [%b]}\n' % empty_objects(120), "2,000,000 values"),
    "a member": (lambda: b'[\n{"text": "a", "x": [%b]}]' % empty_objects(30), "2,000,000 values"),
    "a line to mend": (lambda: b'{"n": NaN, "text": "\xf0\x9f\x98\x80%b"}\n' % (b"x" * (40 * MIB)), "32 MiB"),
    "a wrapper": (lambda: b'{"data": [{"text": "a"}, %b]}' % empty_objects(30), "100,000 records in a row"),
    "a row": (lambda: b"role,text\nuser,a" + b"," * (100 * MIB), "2,000,000 separators"),
    "blank lines": (lambda: b"\n" * (30 * MIB), "2,000,000 empty lines"),
    "blank rows": (lambda: b"role,text\n" + b"\n" * (30 * MIB), "2,000,000 empty lines"),
    "bad lines": (lambda: b'{"text": "a"}\n' + b"x\n" * (15 * MIB), "100,000 records in a row"),
}


@pytest.mark.parametrize("kind", HOSTILE_HISTORIES)
def test_a_history_past_a_limit_is_refused_cheaply(real, kind):
    content, limit = HOSTILE_HISTORIES[kind]
    status, reply = capped(real, "ingest", real.file(content()), "--subject", "ann")
    assert status == 1
    assert limit in str([reply["skipped"], reply["warnings"]])


def test_a_zip_that_admits_its_size_is_refused_unread(real):
    path = real.folder / "newlines.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("first.jsonl", '{"text": "a"}\n')
        archive.writestr("second.jsonl", b"\n" * (100 * MIB))
    status, reply = capped(real, "ingest", path, "--subject", "ann")
    assert (status, reply["events"], "800 times" in reply["skipped"][0]["reason"]) == (1, 0, True)


def test_punctuation_inside_a_text_is_not_counted_as_values(keep):
    assert keep.ingest([event("a", "h", "1", '{"a":[],' * MIB)])["events"] == 1


HOSTILE_MEMORY = {
    "vex": lambda: b'{"id": "1", "text": "a", "vex_version": "1", "x": [%b]}\n' % empty_objects(30),
    "pam": lambda: b'{"pam_version": "1.0", "x": [%b]}' % empty_objects(45),
    "cbor": lambda: b"\xa1\x61x\x9f" + b"\xa0" * (30 * MIB) + b"\xff",
}


@pytest.mark.parametrize("kind", HOSTILE_MEMORY)
def test_portable_memory_past_a_limit_is_refused_cheaply(real, kind):
    file = real.file(HOSTILE_MEMORY[kind]())
    _, reply = capped(real, "store", "import", "moved", file, "--allow-unsigned", "--subject", "ann")
    assert reply["error"]["code"] == "too_large"


def test_an_import_and_an_export_stream(real):
    text = "Carla keeps a capybara. " * 500
    file = real.file(vex_record(number, text) for number in range(10_000))
    cap = 250 * MIB  # the file has 115 MiB
    status, reply = capped(real, "store", "import", "moved", file, "--allow-unsigned", cap=cap)
    assert (status, reply.get("items")) == (0, 10_000)
    out = real.folder / "out.vmig.jsonl"
    status, reply = capped(real, "store", "export", "moved", "--format", "vmig", "--out", out, cap=cap)
    assert (status, reply.get("items")) == (0, 10_000)
    assert [record["text"] == text for record in lines(out)] == [True] * 10_000


def test_an_export_of_one_subjects_notes_costs_little_more_than_the_notes(real):
    real.ingest([event("a", number // 250, number, f"Order QX-{number:06}K.") for number in range(25_000)])
    real.build("notes")
    arguments = "store", "export", "notes", "--format", "vmig", "--out", real.folder / "out.vmig.jsonl"
    status, reply = capped(real, *arguments, cap=170 * MIB)
    assert (status, reply.get("items")) == (0, 25_000)


def test_a_correction_in_a_distant_segment_reaches_an_export(keep):
    filler = [event("a", "h", number, f"My ticket is TK-{number:05}.") for number in range(800)]
    keep.ingest([event("a", "h", "old", "My order is QX-7F3K."), *filler])
    keep.build("notes")
    keep.ingest([event("a", "h", "new", "My order is BB-20931.", corrects="old")])
    keep("repair", "notes")
    texts = [item["text"] for item in lines(export(keep, "notes", "jsonl")[0])]
    assert (len(texts), [text for text in texts if "order" in text]) == (801, ["My order is BB-20931."])


def test_events_are_listed_in_less_memory_than_they_take(real):
    real.ingest([event("a", number // 10, number, "x" * 50_000) for number in range(3000)])
    status, reply = capped(real, "events", cap=140 * MIB)  # their text has 143 MiB
    assert (status, len(reply["events"])) == (0, 3000)
