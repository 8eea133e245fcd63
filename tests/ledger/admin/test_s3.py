"""Imports, backups, the audit trail and receipts in S3, as they are with files."""

import gzip
import io
import json
import os
import random
import sys
import tempfile
import zipfile
from unittest.mock import patch

import pytest

import sourcekeep
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.base.s3 import S3Url
from support import histories
from support.aws import refusing
from support.keep import PEOPLE, Keep
from support.outside import free_port

pytestmark = pytest.mark.usefixtures("quick_passphrases")
SAID = [("user", "My order is QX-7F3K."), ("assistant", "It ships on 14 March.")]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def message(keep, *command):
    return keep(*command, exit=None)["error"]["message"]


def test_a_prefix_is_read_as_the_same_folder_is_and_nothing_goes_to_a_temporary_file(keep, bucket, tmp_path):
    export = io.BytesIO()
    with zipfile.ZipFile(export, "w") as archive:
        archive.writestr("image.png", random.Random(1).randbytes(600_000))
        archive.writestr("conversations.json", histories.chatgpt(SAID))
    contents = {
        "part10.jsonl": lines(PEOPLE[1:2]),
        "part9.jsonl": lines(PEOPLE[:1]),
        "a b/?#%20.jsonl.gz": gzip.compress(lines(PEOPLE[2:])),
        "chats.jsonl": histories.openai(SAID).encode(),
        "export.zip": export.getvalue(),
        "empty.jsonl": b"",
        ".git/config": b"{",
    }
    for name, content in contents.items():
        (tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "logs" / name).write_bytes(content)
        bucket.put(f"logs/{name}", content)
    bucket.put("logs/a b/", b"")
    bucket.put("logs-of-others.jsonl", b'{"subject": "x", "text": "not under the prefix"}')

    local = keep.copy(tmp_path / "local")
    expected = local("ingest", tmp_path / "logs", "--subject", "ada")
    with patch.object(tempfile, "_get_candidate_names", side_effect=AssertionError):
        report = keep("ingest", f"{bucket.url}/logs", "--subject", "ada")
    assert json.dumps(report).replace(bucket.url, str(tmp_path)) == json.dumps(expected) and not report["skipped"]
    assert keep("events") == local("events") and report["events"] > len(PEOPLE)
    with sourcekeep.open(home=keep.home, keys=keep.keys) as ledger:
        again = ledger.ingest(f"{bucket.url}/logs/export.zip", subject="ada", dry_run=True)
    assert again.duplicates and not again.events


def test_a_download_resumes_after_a_broken_connection_and_never_joins_two_versions(bucket):
    content = random.Random(1).randbytes(1 << 20)
    with S3Url.parse(bucket.put("large", content)).open() as stream:
        beginning = stream.read(10)
        stream.raw._body._raw_stream.close()
        assert beginning + stream.read() == content
        bucket.put("large", content[::-1])
        stream.seek(0)
        with pytest.raises(StorageFailure, match="replaced while it was being read"):
            stream.read(10)


def test_a_bare_machine_is_restored_from_s3_and_an_auditor_reads_from_it(built, bucket, tmp_path):
    receipt = bucket.put("receipt.json", lines([built("erase", "--subject", "alice-s", "--yes")["receipt"]]))
    checkpoint = bucket.put("checkpoint.json", lines([built("checkpoint")]))
    report = built("backup", f"{bucket.url}/ledger.backup")
    built("keys", "backup", f"{bucket.url}/keys.backup")
    entries = built("audit", "--out", f"{bucket.url}/audit.jsonl")["entries"]
    assert len(bucket.get("ledger.backup")) == report["bytes"] and b"BB-20931" not in bucket.get("ledger.backup")
    assert len(bucket.get("audit.jsonl").splitlines()) == entries > 0
    assert f"of the data is {bucket.url}/ledger.backup" in str(built("doctor"))
    built("verify", "--checkpoint", checkpoint)

    bare = Keep(tmp_path / "bare")
    bare("verify", "--receipt", receipt, "--key", checkpoint)
    bare("keys", "restore", f"{bucket.url}/keys.backup")
    bare("restore", f"{bucket.url}/ledger.backup", "--yes", "--without-journal")
    assert len(bare.texts()) == 2 and bare("verify")["ok"]
    assert not [*built.home.glob(".*"), *bare.home.glob(".*")]


def test_only_a_backup_of_the_same_kind_and_ledger_is_replaced(keep, bucket, tmp_path):
    other = Keep.new(tmp_path / "other")
    other("backup", f"{bucket.url}/theirs")
    other("keys", "backup", f"{bucket.url}/their.keys")
    bucket.put("theirs, copied", bucket.get("theirs"))
    bucket.put("precious", b"precious")
    before = {name: bucket.get(name) for name in bucket.names()}
    for name in before:
        assert "is not a backup of this" in message(keep, "backup", f"{bucket.url}/{name}")
        assert "is not a backup of this" in message(keep, "keys", "backup", f"{bucket.url}/{name}")
    assert {name: bucket.get(name) for name in bucket.names()} == before
    assert message(keep, "restore", f"{bucket.url}/theirs", "--yes").startswith(f"{bucket.url}/theirs is a backup of")
    other("backup", f"{bucket.url}/theirs")
    other("backup", f"{bucket.url}/theirs, copied")


def test_an_interrupted_upload_leaves_the_earlier_backup_and_no_other(keep, bucket):
    keep("backup", f"{bucket.url}/backup")
    earlier = bucket.get("backup")
    keep.sql("CREATE TABLE ballast AS SELECT zeroblob(9000000)")  # so that it goes up in parts
    (keep.home / ".upload.k1lled").mkdir()
    with refusing("CompleteMultipartUpload", "InternalError", 500):
        assert "InternalError" in message(keep, "backup", f"{bucket.url}/backup")
    assert (bucket.names(), bucket.get("backup")) == (["backup"], earlier)
    assert "Uploads" not in bucket.s3.list_multipart_uploads(Bucket=bucket.name) and not list(keep.home.glob(".*"))


def test_what_is_missing_is_named(keep, bucket, monkeypatch):
    readers = (["ingest"], ["restore", "--yes"], ["keys", "restore"], ["verify", "--receipt"])
    writers = (["backup"], ["keys", "backup"], ["audit", "--out"])
    for command in (*readers, *writers):
        assert message(keep, *command, "s3://no-such-bucket/x") == "There is no bucket s3://no-such-bucket."
    for command in readers:
        assert message(keep, *command, f"{bucket.url}/x").startswith("There is no ")
    for command in writers:
        assert message(keep, *command, f"{bucket.url}/x/") == f"{bucket.url}/x/ is a folder."
    assert "hunter2" not in str(keep("ingest", "s3://id:hunter2@bucket/x", exit=2))

    url = bucket.put("logs/1.jsonl", lines(PEOPLE))
    with refusing("GetObject"):
        assert "AccessDenied" in str(keep("ingest", f"{bucket.url}/logs/", exit=1)["skipped"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached" in message(keep, "ingest", url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "")
    assert "no AWS credentials" in message(keep, "ingest", url)
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "'.[aws]'" in keep("ingest", url, exit=1)["error"]["next_step"]
    assert keep.texts() == [] and not os.path.lexists("s3:")


def test_no_receipt_is_complete_while_any_version_of_our_key_backup_has_the_key(keep, bucket):
    def versions():
        listed = bucket.s3.list_object_versions(Bucket=bucket.name)["Versions"]
        return {version["VersionId"] for version in listed}

    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    for name, content in (("keys", b"what was there before"), ("keys", b""), ("keys.txt", b"1"), ("keys.txt", b"2")):
        bucket.put(name, content)
    not_ours = versions()
    keep.configure(f'[keys]\nbackup_file = "{bucket.url}/keys"')
    keep.ingest(PEOPLE)
    keep("keys", "backup", f"{bucket.url}/keys")
    [with_the_key] = versions() - not_ours

    with refusing("PutObject"):
        done = keep("erase", "--subject", "alice-s", "--yes", exit=1)
    assert done["receipt"]["status"] == "incomplete" and "earlier versions" in done["incomplete"][0]
    for operation in ("ListObjectVersions", "DeleteObject"):
        with refusing(operation):
            keep("sweep", exit=1)
    keep("sweep")
    assert [receipt["status"] for receipt in keep("receipt", "list")["receipts"]] == ["complete"]
    assert with_the_key not in versions() and len(versions() - not_ours) == 1 and not_ours < versions()
