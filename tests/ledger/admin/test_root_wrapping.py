"""A root key that is wrapped by a passphrase or by KMS is never at rest in plain, and a locked one loses nothing."""

import itertools
import shutil
import sys
from contextlib import closing
from unittest.mock import patch

import pytest

from sourcekeep.api.cli import terminal
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import rebuilding
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.base import files
from sourcekeep.ledger.keys.root_passphrases import NEW_VARIABLE, VARIABLE
from support.aws import refusing
from support.faults import killed
from support.keep import PEOPLE, Keep, event
from support.outside import free_port

pytestmark = pytest.mark.usefixtures("quick_passphrases")
LATER = [event("carol-s", "h", "1", "My order is CC-1.")]


@pytest.fixture(autouse=True)
def _passphrase(monkeypatch):
    monkeypatch.setenv(VARIABLE, "the first passphrase")
    monkeypatch.setenv("SOURCEKEEP_PASSPHRASE", "only for tests")


@pytest.fixture
def written():
    """All that is written through a scratch file, if only for a moment."""
    contents, write = [], files.write_private
    with patch.object(files, "write_private", lambda path, data: (contents.append(data), write(path, data))):
        yield contents


def root_file(keep):
    return keep.place.config().key_file(keep.key_folder.name).root_file


def is_in_plain(keep, *more):
    """Whether the newest root key can be read in any of the ledger's files, or in these bytes."""
    root = next(iter(root_file(keep).read().values()))
    everything = b"".join([keep.bytes_at_rest(), *more])
    return root in everything or root.hex().encode() in everything


def held(keep):
    return keep("doctor")["checks"][0]["message"]


@pytest.mark.parametrize("kind", ["passphrase", "kms"])
def test_from_init_through_rotation_erasure_and_a_bare_machine_it_is_never_plain(tmp_path, aws, written, kind):
    how, words = "passphrase", "wrapped by a passphrase"
    if kind == "kms":
        arn = aws.new_key("eu-west-1")
        how, words = f"kms:{arn}", f"wrapped by the AWS KMS key {arn}"
    keep = Keep(tmp_path / "first")
    assert keep("init", "--wrap", how)["root_key"] == words
    assert not is_in_plain(keep, *written)
    keep.configure(f'[keys]\nbackup_file = "{tmp_path / "keys.backup"}"')
    keep.ingest(PEOPLE)
    keep("keys", "rotate")
    assert keep("erase", "--subject", "alice-s", "--yes")["receipt"]["status"] == "complete"
    keep("backup", tmp_path / "backup")
    assert held(keep) == f"The root key is {words}." and not is_in_plain(keep, *written)

    bare = Keep(tmp_path / "bare")
    assert bare("keys", "restore", tmp_path / "keys.backup")["root_key"] == words
    bare("restore", tmp_path / "backup", "--yes", "--without-journal")
    assert len(bare.texts()) == 2 and not is_in_plain(bare, *written)


def test_one_command_wraps_changes_and_unwraps_and_no_earlier_file_opens_the_keys(built, aws, monkeypatch):
    root, earlier = built.key_folder / "root.key", []
    aws.client("kms").create_alias(AliasName="alias/second", TargetKeyId=(second := aws.new_key()))

    def change(how):
        earlier.append(root.read_bytes())
        return built("keys", "wrap", how)["wrapping"]

    assert held(built) == "The root key is in a plain file." and is_in_plain(built)
    built("init", "--wrap", "passphrase", exit=1)
    change("passphrase")
    assert not is_in_plain(built) and "No key backup has the keys" in str(built("doctor"))
    monkeypatch.setenv(NEW_VARIABLE, "the second passphrase")
    change("passphrase")
    monkeypatch.delenv(NEW_VARIABLE)
    built("events", exit=1)
    monkeypatch.setenv(NEW_VARIABLE, "the second passphrase")
    change(f"kms:{aws.new_key()}")
    assert change("kms:alias/second") == f"kms:{second}"
    change("none")
    assert built("verify")["ok"] and built.verdict() == ("recoverable",) and is_in_plain(built)
    assert len(built("audit", "--action", "keys.wrap")["entries"]) == 5
    for content in earlier:
        root.write_bytes(content)
        assert built.verdict() == ("unavailable", "key_missing")


def test_a_change_that_is_killed_at_any_write_loses_nothing_and_is_run_again(keep, tmp_path, monkeypatch):
    keep.ingest(PEOPLE[:1])
    monkeypatch.setenv(NEW_VARIABLE, "the second passphrase")
    old_roots = [root.hex().encode() for root in root_file(keep).read().values()]
    for step in itertools.count(1):
        copy = keep.copy(tmp_path / str(step))
        if not killed(copy, ["keys", "wrap", "passphrase"], step):
            break
        copy("keys", "wrap", "passphrase")
        with monkeypatch.context() as only_new:
            only_new.delenv(VARIABLE)
            assert copy.texts() == [PEOPLE[0]["text"]] and not is_in_plain(copy)
        assert not root_file(copy).leftovers() and not any(root in copy.bytes_at_rest() for root in old_roots)
    assert step > 6


def test_a_root_key_that_does_not_open_is_an_error_and_never_a_loss(built, aws, monkeypatch):
    arn = aws.new_key()
    built("backup", built.folder / "backup")
    built("keys", "backup", built.folder / "keys.backup")
    verdict = ["recoverable", "notes"]
    restores = (
        ["keys", "restore", built.folder / "keys.backup", "--wrap", "none"],
        ["restore", built.folder / "backup", "--yes", "--without-journal"],
    )
    others = (["init"], ["doctor"], ["verify"], ["drill", "notes"], ["ingest", built.file(LATER)])

    def refused(cause, *commands):
        before = {path: path.read_bytes() for path in built.keys.glob("*/*")}
        for command in commands:
            status, out, err = built.run(*command)
            assert status and cause in out + err, (command, out, err)
        assert {path: path.read_bytes() for path in built.keys.glob("*/*")} == before

    built("keys", "wrap", "passphrase")
    with monkeypatch.context() as broken:
        broken.setenv(VARIABLE, "another passphrase")
        refused("passphrase does not open", verdict, *restores, *others, ["keys", "accept-loss", "--yes"])
        broken.delenv(VARIABLE)
        refused("which was not given", verdict)

    built("keys", "wrap", f"kms:{arn}")
    aws.client("kms").disable_key(KeyId=arn)
    refused("DisabledException", verdict, *restores)
    aws.client("kms").enable_key(KeyId=arn)
    with monkeypatch.context() as broken:
        broken.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        refused("cannot be reached", verdict, *restores, *others)
        broken.setitem(sys.modules, "boto3", None)
        refused("'.[aws]'", verdict)
    assert built.verdict() == ("recoverable",)


def test_a_running_server_follows_a_change_and_a_disabled_key(built, aws, service, client):
    http, arn = client("operator", "privacy"), aws.new_key()

    def status():
        return http.get("/v1/stores/notes/recoverability").json()["status"]

    built("keys", "wrap", f"kms:{arn}")
    assert status() == "recoverable"
    aws.client("kms").disable_key(KeyId=arn)
    assert status() == "unavailable" and http.get("/v1/events").json()["code"] == "key_missing"
    with pytest.raises(KeyMissing):
        rebuilding.drill(call_as_owner(service), "notes")
    with closing(Service(built.place)) as starting, pytest.raises(KeyMissing):
        Scheduler(starting, Jobs(starting))
    aws.client("kms").enable_key(KeyId=arn)
    assert status() == "recoverable"


def test_a_way_that_does_not_work_changes_nothing(keep, aws, tmp_path, monkeypatch):
    before, new = (keep.key_folder / "root.key").read_bytes(), Keep(tmp_path / "new")
    monkeypatch.setenv(VARIABLE, "short")
    assert "at least 8" in keep("keys", "wrap", "passphrase", exit=2)["error"]["message"]
    assert "my secret" not in str(keep("keys", "wrap", "my secret", exit=2))
    assert "NotFound" in keep("keys", "wrap", "kms:alias/absent", exit=1)["error"]["message"]
    with refusing("Decrypt"):
        keep("keys", "wrap", f"kms:{aws.new_key()}", exit=1)
    new("init", "--wrap", "kms:alias/absent", exit=1)
    assert (keep.key_folder / "root.key").read_bytes() == before
    assert not new.database.exists() and not list(new.keys.iterdir())


def test_a_key_backup_gets_past_a_lost_passphrase_and_wraps_an_older_plain_folder(built, tmp_path, monkeypatch):
    shutil.copytree(built.keys, tmp_path / "plain")
    built("keys", "wrap", "passphrase")
    built("keys", "backup", tmp_path / "keys.backup")

    (built.key_folder / "root.key").unlink()
    monkeypatch.delenv(VARIABLE)
    built("keys", "restore", tmp_path / "keys.backup", exit=2)
    monkeypatch.setenv(VARIABLE, "the second passphrase")
    built("keys", "restore", tmp_path / "keys.backup")
    assert len(built.texts()) == 5 and not is_in_plain(built)

    for name in ("root.key", "keys.db"):
        shutil.copy(tmp_path / "plain" / built.key_folder.name / name, built.key_folder)
    built("keys", "restore", tmp_path / "keys.backup")
    assert len(built.texts()) == 5 and not is_in_plain(built, *(p.read_bytes() for p in tmp_path.glob("plain/*/*")))


def test_a_terminal_is_asked_once_for_each_passphrase(keep, monkeypatch):
    answers = ["the first passphrase", "the first passphrase", "the second passphrase", "the second passphrase"]
    monkeypatch.delenv(VARIABLE)
    monkeypatch.setattr(terminal, "is_interactive", lambda: True)
    monkeypatch.setattr(terminal.typer, "prompt", lambda *given, **more: answers.pop(0))
    keep("keys", "wrap", "passphrase")
    keep("keys", "wrap", "passphrase")
    keep("keys", "rotate")
    assert answers == []


def test_a_wrapped_ledger_moves_to_vault_and_leaves_no_key_file(built, vault):
    built("keys", "wrap", "passphrase")
    built.configure(f'[vault]\nurl = "{vault.url}"')
    built("move")
    assert held(built) == "The root key is in Vault." and len(built.texts()) == 5 and not list(built.keys.iterdir())
    built("keys", "wrap", "passphrase", exit=2)
