"""A real Vault as companies set it up: with timers on versions, namespaces, its own authority and short tokens."""

import os
import shlex
import subprocess
import time
from contextlib import closing

import pytest

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.ledger.keys.vault import Vault, VaultPlace
from support.gateways import gateway
from support.keep import PEOPLE, Keep, event
from support.outside import wait_for

ANOTHER = [event("carol", "h", "1", "Hello.")]


def on_vault(folder, url, *settings, exit=0):
    keep = Keep(folder)
    keep.home.mkdir()
    keep.configure("\n".join([f'[vault]\nurl = "{url}"', *settings]))
    keep.made = keep("init", exit=exit)
    return keep


def timers(vault, mount, folder="sourcekeep/"):
    """The documents whose latest version Vault will delete, or has deleted."""
    found = []
    for name in vault.admin.list(f"{mount}/metadata/{folder}")["data"]["keys"]:
        if name.endswith("/"):
            found += timers(vault, mount, folder + name)
            continue
        metadata = vault.admin.read(f"{mount}/metadata/{folder}{name}")["data"]
        if metadata["versions"][str(metadata["current_version"])]["deletion_time"]:
            found.append(folder + name)
    return found


def as_administrator(vault, advice):
    """Run the commands of Vault's own that an error gives."""
    environment = {"PATH": os.environ["PATH"], "VAULT_ADDR": vault.url, "VAULT_TOKEN": vault.admin.token}
    commands = [part for part in advice.split("; ") if part.startswith("vault ")]
    assert commands
    for command in commands:
        subprocess.run(shlex.split(command), env=environment, check=True, capture_output=True, timeout=60)


def doctors_finding(keep):
    [check] = [check for check in keep("doctor", exit=None)["checks"] if check["name"] == "vault"]
    return check


def test_no_ledger_is_made_on_a_mount_that_deletes_versions(tmp_path, vault):
    mount = vault.new_mount(delete_version_after="720h")
    keep = on_vault(tmp_path, vault.url, f'kv = "{mount}"', exit=1)
    assert "delete_version_after=720h" in keep.made["error"]["message"]
    assert vault.admin.list(f"{mount}/metadata/") is None


@pytest.mark.parametrize("document", [None, "keys/0", "journal/head/0"])
def test_a_timer_that_is_set_later_stops_writes_and_reaches_no_document(tmp_path, vault, document):
    mount = vault.new_mount()
    keep = on_vault(tmp_path, vault.url, f'kv = "{mount}"')
    keep.ingest(PEOPLE)
    folder = f"{mount}/metadata/sourcekeep/{keep.made['ledger']}"
    vault.admin.write_data(
        f"{folder}/{document}" if document else f"{mount}/config", data={"delete_version_after": "1h"}
    )
    error = keep("keys", "rotate", exit=1)["error"]
    assert "delete_version_after=1h" in error["message"] and timers(vault, mount) == []
    assert "delete_version_after=1h" in str(keep("doctor", exit=1))
    as_administrator(vault, error["next_step"])
    keep("keys", "rotate")
    assert len(keep.texts()) == 5


def test_doctor_removes_the_timers_that_documents_have_and_says_how_to_undelete(tmp_path, vault):
    mount = vault.new_mount()
    keep = on_vault(tmp_path, vault.url, f'kv = "{mount}"')
    keep.ingest(PEOPLE)
    for document, timer in [("keys/0", "1s"), ("marks", "1h"), ("journal/head/0", "1h")]:
        path = f"{mount}/data/sourcekeep/{keep.made['ledger']}/{document}"
        present = vault.admin.read(path) or {"data": {"data": {}}}
        vault.admin.write_data(f"{mount}/config", data={"delete_version_after": timer})
        vault.admin.write_data(path, data={"data": present["data"]["data"]})
    vault.admin.write_data(f"{mount}/config", data={"delete_version_after": "0s"})
    wait_for(lambda: vault.admin.read(f"{mount}/data/sourcekeep/{keep.made['ledger']}/keys/0") is None)
    assert "delete_version_after" in keep("events", exit=1)["error"]["message"]
    as_administrator(vault, doctors_finding(keep)["fix"])
    assert doctors_finding(keep)["status"] == "ok" and timers(vault, mount) == []
    assert len(keep.texts()) == 5


def test_a_token_that_may_not_read_the_mounts_settings_learns_of_a_timer_from_its_write(vault, monkeypatch):
    mount = vault.new_mount()
    vault.admin.sys.create_or_update_policy(mount, f'path "{mount}/config" {{ capabilities = ["deny"] }}')
    monkeypatch.setenv(
        "VAULT_TOKEN", vault.admin.auth.token.create(policies=["sourcekeep", mount])["auth"]["client_token"]
    )
    ours = Vault(VaultPlace(vault.url, kv=mount), new_id("test"))
    ours.update("a", lambda _: {"n": 1})
    vault.admin.write_data(f"{mount}/config", data={"delete_version_after": "1h"})
    with pytest.raises(StorageFailure, match="will delete a live document"):
        ours.update("a", lambda _: {"n": 2})
    vault.admin.write_data(f"{mount}/config", data={"delete_version_after": "0s"})
    ours.update("a", lambda _: {"n": 2})
    assert timers(vault, mount) == []


def test_a_mount_that_keeps_one_version_and_requires_check_and_set_works_over_tls(tmp_path, vault):
    mount = vault.new_mount(max_versions=1, cas_required=True)
    keep = on_vault(tmp_path, vault.tls_url, f'kv = "{mount}"', exit=1)
    assert "vault.ca_file" in keep.made["error"]["next_step"]
    keep.configure('ca_file = "ca.pem"')
    assert "ca.pem does not exist" in keep("init", exit=1)["error"]["message"]
    (keep.home / "ca.pem").write_bytes(vault.ca.ca_file.read_bytes())
    keep("init")
    keep.ingest(PEOPLE)
    assert keep("erase", "--subject", "alice-s", "--yes")["receipt"]["keys_destroyed"] == 4
    assert len(keep.texts()) == 2 and keep("verify")["ok"]


def test_every_request_names_the_namespace_of_the_settings_or_else_of_the_environment(tmp_path, vault, monkeypatch):
    """Namespaces need Vault Enterprise. As that does, the gateway denies a token outside its own namespace."""
    refused = []

    def route(path, headers):
        if headers.get("X-Vault-Namespace", "").strip("/") == "admin/agents":
            return path
        return refused.append(path)

    with gateway(vault.port, route, (403, b'{"errors": ["permission denied"]}')) as url:
        monkeypatch.setenv("VAULT_NAMESPACE", "admin/agents/")
        keep = on_vault(tmp_path, url)
        monkeypatch.setenv("VAULT_NAMESPACE", "another")
        keep.configure('namespace = "admin/agents"')
        keep.ingest(ANOTHER)
        assert doctors_finding(keep)["status"] == "ok" and refused == []
        keep.edit_settings("admin/agents", "")
        assert "vault.namespace" in keep("events", exit=1)["error"]["next_step"]


def test_an_idle_process_keeps_its_token_alive_and_doctor_warns_of_one_that_must_end(tmp_path, vault, monkeypatch):
    def use_token(**life):
        made = vault.admin.auth.token.create(policies=["sourcekeep"], no_default_policy=True, **life)
        monkeypatch.setenv("VAULT_TOKEN", made["auth"]["client_token"])

    keep = on_vault(tmp_path, vault.url)
    use_token(ttl="1h", renewable=False)
    assert "cannot be renewed" in doctors_finding(keep)["message"]
    use_token(period="3s")
    with closing(Service(keep.place)) as service:
        time.sleep(3.3)
        service.ledger.check_keys()
        assert doctors_finding(keep)["status"] == "ok"
