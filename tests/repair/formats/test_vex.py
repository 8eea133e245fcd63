import io
import json
import math
import random
import struct
import subprocess
from base64 import b64decode

import pytest

from sourcekeep.errors import BadInput
from sourcekeep.ledger.log.checkpoints import Verifier
from sourcekeep.repair.formats import javascript, vex
from support.keep import PEOPLE, event
from support.outside import ROOT, missing, need
from support.portable import STAMP, export, import_unsigned, lines, refused, vex_record

FLOATS = [1.0, -0.0, 1e-7, 1e-6, 0.00001, 1.5e-5, 0.1 + 0.2, 1e16, 1e21, 123456789012345680000.0, 5e-324, -1.7e308]
TEXT = 'Zoë wohnt in Köln, 東京 😀 "quoted" \\ \u2028\x7f\x1f\ttab'
VALID = {"valid": True, "errors": [], "faults": []}


@pytest.fixture
def npm_vex():
    folder, node = ROOT / "tests" / "vex", need("node")
    if not (folder / "node_modules").is_dir():
        missing("Vex is not installed: npm install --ignore-scripts --prefix tests/vex")

    def run(verb, path):
        done = subprocess.run([node, folder / "run.mjs", verb, path], capture_output=True, check=True, timeout=120)
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_vex_accepts_our_export_of_every_kind_of_store(keep, server, npm_vex):
    keep.configure(server.settings())
    keep.ingest([*PEOPLE, event("zoë-s", "Köln", "1", TEXT)])
    for kind, options in (("notes", ()), ("kg", ()), ("embeddings", ("--embedder", "remote"))):
        keep.build(kind, kind, *options)
        path, _ = export(keep, kind, "vmig")
        assert npm_vex("verify", path) == VALID
        assert [record["text"] for record in lines(path)] == keep.items(kind) != []
    assert all(len(record["vector"]) == record["dims"] > 0 for record in lines(path))
    path.write_bytes(path.read_bytes().replace(b"QX-7F3K", b"QX-7F3L"))
    assert not npm_vex("verify", path)["valid"]


@pytest.mark.parametrize("rewritten", [True, False], ids=["as Vex writes it", "as Python writes it"])
def test_we_accept_what_vex_signed_and_give_it_back_whole(keep, npm_vex, rewritten):
    metadata = {"user_id": 42, "z": 1.0, "10": "é", "2": None, "01": True, "4294967295": 2**53 - 1}
    records = [
        {"score": 1e-7, "7": "first", **vex_record("a", TEXT, vector=FLOATS, model="m"), "metadata": metadata},
        vex_record("b", "half \ud83d a pair", vector=FLOATS[::-1], model="m", created_at=STAMP),
        vex_record("c", None, vector=[0] * len(FLOATS), model="m"),
    ]
    path = keep.file(records).rename(keep.folder / "theirs.vmig.jsonl")
    if rewritten:
        npm_vex("rewrite", path)
    report = keep("store", "import", "moved", path, "--key", npm_vex("sign", path))
    assert (report["signed"], report["items"], report["without_text"], report["kind"]) == (True, 3, 1, "notes")
    assert sorted(keep.items("moved")) == [TEXT, "half \ufffd a pair"]
    again, _ = export(keep, "moved", "vmig")
    assert npm_vex("verify", again) == VALID
    doubles = [json.loads(line, parse_int=float) for line in again.read_bytes().splitlines()]
    assert sorted(doubles, key=lambda record: record["id"]) == records


def test_numbers_are_spelt_as_node_spells_them():
    chance = random.Random(5)
    values = [struct.unpack(form, chance.randbytes(size))[0] for form, size in [("d", 8), ("f", 4)] * 5000]
    values += [float(f"{digits}e{power}") for digits in ("1", "-1.25", "9.999999999999998") for power in range(-25, 25)]
    text = json.dumps([*filter(math.isfinite, values), *FLOATS, 2**53 + 1, 10**30, 10**400])
    script = "process.stdout.write(JSON.stringify(JSON.parse(require('fs').readFileSync(0, 'utf8'))))"
    spelt = subprocess.run([need("node"), "-e", script], input=text, text=True, capture_output=True, check=True).stdout
    assert javascript.stringify(javascript.parse(text)) == spelt


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: [rows[0].replace(b"alice-s", b"mallory"), *rows[1:]],
        lambda rows: [*rows, json.dumps(vex_record("x", "added")).encode()],
        lambda rows: rows[:-1],
        lambda rows: [],
        lambda rows: rows[::-1],
        lambda rows: [rows[0][:-5], *rows[1:]],
    ],
    ids=["changed", "added", "dropped", "emptied", "reordered", "cut"],
)
def test_tampering_is_refused_even_if_the_meta_file_goes(built, spoil):
    path, key = export(built, "notes", "vmig")
    path.write_bytes(b"\n".join(spoil(path.read_bytes().splitlines())))
    assert "QX-7F3K" not in refused(built, path, "--key", key)
    vex.sidecars(path)[1].unlink()
    refused(built, path, "--key", key, "--allow-unsigned")


def test_only_the_pinned_key_counts(built):
    path, key = export(built, "notes", "vmig")
    built.ingest(PEOPLE[:1], "--tenant", "other")
    built("store", "add", "notes", "--kind", "notes", "--tenant", "other")
    built("repair", "notes", "--tenant", "other")
    forged, _ = export(built, "notes", "vmig", "--tenant", "other")
    assert "not signed by" in refused(built, forged, "--key", key)
    assert "not signed by" in refused(built, path, "--key", built("checkpoint")["verifier_key"])
    for options in ([], ["--allow-unsigned"], ["--key", vex.sidecars(path)[0]], ["--key", ""], ["--key", "k" * 5000]):
        refused(built, path, *options, exit=2)
    raw = b64decode(key.removeprefix("ed25519:"))
    spellings = [key, raw.hex(), Verifier("them", raw), built.file(raw), built.file(f"{key}\r\n".encode("utf-16"))]
    assert [built("store", "import", f"s{at}", path, "--key", each)["key"] for at, each in enumerate(spellings)] == [
        key
    ] * 5


@pytest.mark.parametrize(
    ("sidecar", "change"),
    [
        (0, {"signature": "!"}),
        (0, {"root_hash": "blake3:0"}),
        (0, {"record_hashes": None}),
        (0, {"record_count": 1}),
        (1, {"checksum": "sha256:0"}),
        (1, {"record_count": 1}),
    ],
)
def test_sidecars_must_agree(built, sidecar, change):
    path, key = export(built, "notes", "vmig")
    changed = vex.sidecars(path)[sidecar]
    changed.write_text(json.dumps(json.loads(changed.read_text()) | change))
    refused(built, path, "--key", key)


def test_what_the_signature_misses_is_not_kept(built):
    path, key = export(built, "notes", "vmig")
    vex.sidecars(path)[1].unlink()
    path.write_text(path.read_text().replace('{"id"', '{"constructor":"smuggled", "id"'), "utf-16", newline="\r\n")
    built("store", "import", "moved", path, "--key", key)
    assert b"smuggled" not in export(built, "moved", "vmig")[0].read_bytes()


def test_an_unsigned_file_needs_the_flag_which_is_logged(built):
    path, key = export(built, "notes", "vmig")
    vex.sidecars(path)[0].unlink()
    assert "no signature" in refused(built, path, "--key", key)
    assert not built("store", "import", "moved", path, "--allow-unsigned")["signed"]
    assert [act["details"]["signed"] for act in built("audit", "--action", "items.import")["entries"]] == [False]


@pytest.mark.parametrize("other", [{"model": "second", "vector": [1, 2]}, {"model": "first", "vector": [1, 2, 3]}])
def test_mixed_spaces_are_refused_and_both_named(keep, other):
    records = [vex_record("a", "x", model="first", vector=[1, 2]), vex_record("t", "y"), vex_record("b", "z", **other)]
    message = refused(keep, keep.file(records), "--allow-unsigned", exit=1)
    assert "first (2 dimensions)" in message and f"{other['model']} ({len(other['vector'])} dimensions)" in message


@pytest.mark.parametrize(
    "fault",
    [{"id": None}, {"id": "a"}, {"text": None}, {"vector": ["1"]}, {"vector": [1], "dims": 2}, {"metadata": [1]}],
)
def test_a_bad_record_is_named(keep, fault):
    reply = import_unsigned(keep, "moved", [vex_record("a", "x"), vex_record("b", "y") | fault], exit=1)
    assert ":2: " in reply["error"]["message"]


def test_records_stream_with_their_provenance(built):
    path, _ = export(built, "notes", "vmig", "--subject", "bobby-s")
    assert lines(path)[0]["metadata"].items() >= {"user_id": "bobby-s", "source_ids": '["1"]'}.items()
    records = vex.read_unverified(io.BytesIO(path.read_bytes() + b"[]"), "file")
    for source, record in zip(PEOPLE[3:], records, strict=False):
        assert (record.subject, record.history, record.source_ids) == ("bobby-s", "ticket-three", [source["id"]])
    with pytest.raises(BadInput, match="file:3"):
        next(records)
