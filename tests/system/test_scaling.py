import json
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import cycle
from unittest.mock import patch

import hvac
import pytest
import requests

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import IntegrityFailure, KeyMissing, StorageFailure
from sourcekeep.ledger.admin import copies, key_rotation, moving
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.deletion import holds, shredding
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.ledger.journal.journal import Entry
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.vault import Vault
from sourcekeep.ledger.keys.vault_keys import VaultKeys
from sourcekeep.policy.decisions import owner
from support.keep import PEOPLE, event

scaled_out = pytest.mark.parametrize("keep", ["postgresql"], indirect=True)
OWNER = Caller(owner("default"), "default")


def documents(keep, vault, folder):
    """Every version that Vault's administrator can still read, with its document's name."""
    path = f"sourcekeep/{keep.sql('SELECT ledger FROM state')[0][0]}/{folder}"
    for name in vault.admin.list(f"secret/metadata/{path}")["data"]["keys"]:
        if name.endswith("/"):
            yield from documents(keep, vault, f"{folder}/{name[:-1]}")
            continue
        for version in vault.admin.read(f"secret/metadata/{path}/{name}")["data"]["versions"]:
            with suppress(hvac.exceptions.InvalidPath):
                read = vault.admin.secrets.kv.v2.read_secret_version(f"{path}/{name}", version, "secret", True)
                yield name, read["data"]["data"]


def every_version(keep, vault):
    """The wrapped keys that Vault's administrator can still read, by name."""
    found = documents(keep, vault, "keys")
    return {key for _, document in found for key, value in document.items() if value.startswith("vault:")}


@contextmanager
def answering(part, status, body):
    """As a proxy before Vault might, to each request whose URL has this part."""
    send, reply = requests.Session.send, requests.Response()
    reply.status_code, reply._content = status, json.dumps(body).encode()
    reply.headers["Content-Type"] = "text/html" if isinstance(body, str) else "application/json"

    def answer(session, request, **options):
        return reply if part in request.url else send(session, request, **options)

    with patch.object(requests.Session, "send", answer):
        yield


@pytest.mark.parametrize(
    "killed_at", [None, (KeyFile, "remove"), (copies, "to_postgresql"), (moving, "_remove_database")]
)
def test_a_move_keeps_the_log_and_leaves_no_key_behind(built, postgres, vault, killed_at):
    built("erase", "--history", "ticket-one", "--event", "2", "--yes")
    built("keys", "rotate")
    hold = built("hold", "add", "--subject", "bobby-s", "--reason", "case")["id"]
    before, checkpoint = (built.texts(), built.items(), built.verdict()), built.file([built("checkpoint")])
    with closing(Service(built.place)) as forgotten:
        built.scale_out(postgres, vault)
        assert built("init", exit=1)["error"]["next_step"] == "sourcekeep move"
        if killed_at:
            with patch.object(*killed_at, side_effect=KeyboardInterrupt):
                built("move", exit=1)
            assert built("events", exit=1)["error"]["next_step"] == "sourcekeep move"
        built("move")
        with pytest.raises(IntegrityFailure), forgotten.ledger.unchecked():
            pass
    assert (built.texts(), built.items(), built.verdict()) == before
    assert built("verify", "--checkpoint", checkpoint)["ok"] and list(built.keys.iterdir()) == []
    assert built("erase", "--subject", "bobby-s", "--yes", exit=5)["error"]["holds"] == [hold]
    assert built.ingest(PEOPLE)["events"] == 0
    built("move", exit=2)


@scaled_out
@pytest.mark.parametrize("interrupted", [False, True])
def test_no_version_in_vault_holds_an_erased_key(keep, vault, interrupted):
    keep.ingest(PEOPLE)
    keep("keys", "rotate")
    before = every_version(keep, vault)
    with (
        patch.object(Vault, "destroy_versions_before", side_effect=KeyboardInterrupt) if interrupted else nullcontext()
    ):
        keep("erase", "--subject", "alice-s", "--yes", exit=int(interrupted))
    assert (every_version(keep, vault) == before) == interrupted
    assert keep("receipt", "list")["receipts"][0]["keys_destroyed"] == len(before - every_version(keep, vault)) == 4
    assert len(keep.texts()) == 2 and not keep.keys.exists()


@scaled_out
def test_a_lost_root_key_is_never_replaced_unasked_and_a_key_backup_mends_it(built, vault, service):
    built("keys", "backup", built.folder / "keys.backup")
    built("erase", "--subject", "alice-s", "--yes")
    root = f"transit/keys/sourcekeep-{service.ledger.id}"
    vault.admin.write_data(f"{root}/config", data={"deletion_allowed": True})
    vault.admin.delete(root)
    assert built.verdict() == ("unavailable", "key_missing")
    built.ingest([event("c", "h", "1", "x")], exit=1)
    assert vault.admin.read(root) is None
    built("keys", "restore", built.folder / "keys.backup")
    assert len(built.texts()) == 2 and built("verify")["ok"]


@scaled_out
def test_replicas_append_to_one_gapless_log_and_share_locks(keep):
    replicas = [Service(keep.place) for _ in range(3)]

    def append(number):
        for each in range(8):
            record = native.to_record("", event("a", "h", f"{number}-{each}", "x"), None, None)
            Ingest(replicas[number].ledger, OWNER, live=True).add([record])

    threads = [threading.Thread(target=append, args=[number]) for number in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert keep.sql("SELECT seq FROM events ORDER BY seq") == [(seq,) for seq in range(24)] and keep("verify")["ok"]
    with replicas[0].ledger.locks.hold("x"), pytest.raises(Busy), replicas[1].ledger.locks.hold("x", 0):
        pass
    [replica.close() for replica in replicas]


@scaled_out
def test_a_backup_of_postgresql_is_a_file_that_restores_into_an_empty_database(built, postgres):
    built("backup", backup := built.folder / "backup")
    with closing(sqlite3.connect(backup)) as db:
        assert db.execute("SELECT count(*) FROM events").fetchone() == (5,)
    built("erase", "--subject", "alice-s", "--yes")
    built.edit_settings(built.url, postgres.new_database())
    built("restore", backup, "--yes")
    assert len(built.texts()) == len(built.items()) == 2 and built("verify")["ok"]


@scaled_out
def test_a_journal_entry_larger_than_a_vault_document(service):
    shelf, entry = service.ledger.journals[0].shelf, Entry("deletions", "sw_1", 5, bytes(range(256)) * 6001)
    shelf.merge([entry, entry._replace(id="sw_2", sealed=b"small")])
    shelf.merge([entry._replace(version=4, sealed=b"older")])
    assert list(shelf.entries("deletions", ["sw_1"])) == [entry]


@scaled_out
def test_the_old_root_stays_until_every_key_is_rewrapped(keep, service):
    ledger = service.ledger
    faults = [
        answering("/keys?list", 404, {"errors": []}),
        answering("/rewrap/", 400, {"errors": ["refused"]}),
        answering("/rewrap/", 200, {"data": {"batch_results": [{"error": "refused"}] * 3}}),
        patch.object(VaultKeys, "_replace"),
    ]
    for fault in faults:
        with fault, pytest.raises(StorageFailure):
            key_rotation.rotate(ledger, gate.authorize(ledger, OWNER, "keys.manage"))

    def finish(store, original=VaultKeys.finish_rotation):
        with pytest.raises(Busy), ledger.locks.hold("rotation", 0):
            pass
        return original(store)

    with patch.object(VaultKeys, "finish_rotation", finish):
        rotation = keep("keys", "rotate")
    assert (rotation["rewrapped"], rotation["resumed"]) == (3, True)
    assert not ledger.keystore.rotating() and keep("verify")["ok"]


@scaled_out
def test_only_vaults_own_word_means_that_a_document_is_absent(service, vault):
    ours, path = Vault(service.ledger.config.vault, "absent"), "sourcekeep/absent/a"
    assert (ours.read("a"), ours.names("a"), ours.root()) == ({}, [], None)
    for answer in [(404, {"errors": ["no handler for route"]}), (404, "Not Found"), (404, {}), (200, "Sign in")]:
        for ask in (
            lambda: ours.read("a"),
            lambda: ours.names("a"),
            ours.root,
            lambda: ours.destroy_versions_before("a", 2),
        ):
            with answering("/v1/", *answer), pytest.raises(StorageFailure):
                ask()
    ours.update("a", lambda held: {"n": 1})
    vault.admin.delete(f"secret/data/{path}")
    with pytest.raises(StorageFailure, match="deleted"):
        ours.read("a")
    vault.admin.write_data(f"secret/destroy/{path}", data={"versions": [1]})
    ours.update("a", lambda held: held | {"m": 2})
    assert ours.read("a") == {"m": 2}


@scaled_out
def test_survivors_keys_outlast_faults_in_a_document_of_their_own(keep, vault, service):
    keep.ingest(PEOPLE)
    with patch.object(shredding, "_keep_survivors", side_effect=KeyboardInterrupt):
        keep("erase", "--history", "ticket-one", "--event", "1", "--yes", exit=1)
    service.ledger.journals[0].head()  # the ledger's own keys are read before the faults
    for fault in [answering("/decrypt/", 400, {"errors": [each]}) for each in ("refused", "encryption key not found")]:
        with fault, pytest.raises((StorageFailure, KeyMissing)):
            shredding.finish_deletions(service.ledger)
    assert keep("keys", "rotate")["rewrapped"] == 8 and len(keep.texts()) == 4
    [(segment,)] = keep.sql("SELECT id FROM segments WHERE revision = 1")
    revised = f"{segment}.source.1"
    assert {name for name, held in documents(keep, vault, "keys") if revised in held} == {f"{segment}.revised"}
    keep("erase", "--history", "ticket-one", "--yes")
    assert revised not in every_version(keep, vault)


@scaled_out
def test_journaled_rows_are_spread_over_many_documents(keep, vault, service):
    service.ledger.journals[0].shelf.merge(
        Entry(kind, str(n), 1, b"") for kind in ("tokens", "holds") for n in range(24)
    )
    for kind in ("tokens", "holds"):
        assert len(dict(documents(keep, vault, f"journal/{kind}"))) > 16


@scaled_out
def test_no_version_in_vault_holds_a_released_holds_reason(keep, vault, service):
    ledger, shelf = service.ledger, service.ledger.journals[0].shelf
    permit = gate.authorize(ledger, OWNER, "holds.manage")
    made = [holds.add(ledger, permit, "alice-s", None, reason).id for reason in ("case " * 200, "case " * 4000)]
    backed_up = list(shelf.entries("holds"))
    holds.release(ledger, permit, made[0])
    with (
        patch.object(Vault, "destroy_versions_before", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        holds.release(ledger, permit, made[1])
    for step in (ledger.update_journals, lambda: shelf.merge(backed_up)):
        step()
        left = [held for folder in ("journal/holds", "parts") for _, held in documents(keep, vault, folder)]
        assert max(len(str(value)) for held in left for value in held.values()) < 1000


@pytest.mark.parametrize("keep", ["sqlite", "postgresql"], indirect=True)
def test_keys_left_by_a_failed_write_block_no_segment_while_the_clock_is_behind(keep):
    with patch.object(segments, "time", **{"time_ns.return_value": time.time_ns() + 3600 * 10**9}):
        keep.ingest([event("a", "h", "1", "x")])
    with patch.object(segments, "save", side_effect=StorageFailure("It is down.")):
        keep.ingest(PEOPLE, exit=1)
    assert keep.ingest(PEOPLE)["events"] == 5 and keep("verify")["ok"]


def test_a_malformed_database_url_is_not_quoted(keep, monkeypatch):
    keep.database.unlink()
    keep.configure('[database]\nurl_env = "DATABASE"')
    for password in ("marmot%zz", "marmot%ff", "marmot/x", "1/marmot", "x@marmot"):
        monkeypatch.setenv("DATABASE", f"postgresql://localhost:{password}@127.0.0.1:1/db")
        with patch("psycopg.connect", side_effect=AssertionError):
            error = keep("events", exit=1)["error"]
        assert "malformed" in error["message"] and "marmot" not in str(error)


@scaled_out
@pytest.mark.parametrize("stale", ["metadata", "data"])
def test_a_stale_read_leaves_no_version_of_an_erased_key(keep, vault, stale):
    keep.ingest(PEOPLE[3:])
    before, get = every_version(keep, vault), Vault._get
    keep.ingest(PEOPLE[:3])

    def lagging(self, path, **query):
        """Every other answer about keys is of the version before."""
        found = get(self, path, **query)
        if f"/{stale}/" not in path or "/keys/" not in path or not found or not next(is_stale):
            return found
        if stale == "data":
            return get(self, path, version=version) if (version := found["metadata"]["version"] - 1) else {}
        last = found["current_version"]
        return found | {"current_version": last - 1, "versions": without(found["versions"], str(last))}

    is_stale = cycle([True, False])
    with patch.object(Vault, "_get", lagging):
        keep("erase", "--subject", "alice-s", "--yes")
    assert every_version(keep, vault) == before


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@scaled_out
@pytest.mark.parametrize("down", ["vault", "postgresql"])
def test_an_erasure_that_meets_an_outage_says_that_it_has_taken_effect(built, down):
    failure = StorageFailure(f"{down} failed.", "try again")
    step = (VaultKeys, "destroy") if down == "vault" else (shredding, "_remove_rows")
    with patch.object(*step, side_effect=failure):
        error = built("erase", "--subject", "alice-s", "--yes", exit=1)["error"]
    assert error["code"] == "unfinished" and "try again" not in str(error)
    assert built("receipt", "show", *error["receipts"])["status"] == "complete"
