"""How the Vault client retries, against a real Vault."""

from threading import Event
from unittest.mock import patch

import pytest

from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.ledger.keys.vault import Vault, VaultPlace


@pytest.fixture
def ours(vault):
    return Vault(VaultPlace(vault.url), new_id("test"))


def count_up(document):
    return document | {"count": document.get("count", 0) + 1}


def test_a_change_made_meanwhile_is_kept(ours):
    def overtaken_once(document):
        if not document:
            ours.update("a", count_up)
        return document | {"ours": True}

    assert ours.update("a", overtaken_once) == 2
    assert ours.read("a") == {"count": 1, "ours": True}


def test_a_document_that_was_just_read_is_read_again_only_if_it_has_changed(ours):
    ours.update("a", count_up)
    just_read = ours.read_versioned("a")
    with patch.object(ours, "read_versioned", wraps=ours.read_versioned) as read:
        assert (ours.update("a", count_up, just_read), read.call_count) == (2, 0)
        assert (ours.update("a", count_up, just_read), read.call_count) == (3, 1)
    assert ours.read("a") == {"count": 3}


def test_a_writer_that_is_always_overtaken_gives_up(ours):
    def overtaken(document):
        ours.update("a", count_up)
        return document | {"ours": True}

    with pytest.raises(StorageFailure, match="changing faster"):
        ours.update("a", overtaken)
    assert ours.read("a") == {"count": 20}


def test_a_lock_lost_between_attempts_ends_them(ours):
    lost = Event()

    def overtaken_then_cut_off(document):
        if document:
            lost.set()
        else:
            ours.update("a", count_up)
        return document | {"ours": True}

    with leases.holding(lambda: not lost.is_set()), pytest.raises(leases.LockLost):
        ours.update("a", overtaken_then_cut_off)
    assert ours.read("a") == {"count": 1}


def test_a_destruction_that_is_never_confirmed_fails(ours, monkeypatch):
    monkeypatch.setattr("sourcekeep.ledger.keys.vault._REPLICA_LAG_SECONDS", 0)
    ours.update("a", count_up)
    version = ours.update("a", count_up)
    with patch("hvac.Client.write_data"), pytest.raises(StorageFailure, match="did not confirm"):
        ours.destroy_versions_before("a", version)
    ours.destroy_versions_before("a", version)
    assert ours.read("a") == {"count": 2}
