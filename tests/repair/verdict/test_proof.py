"""Only a newer passing run improves a proof, and only what was shown is accepted."""

import pytest

from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.repair.models import hub
from sourcekeep.repair.models.specs import ModelSpec
from support.keep import DAY, PEOPLE, codes, event
from support.models import echo
from support.outside import wait_for

LATER = [event("carol-s", "h", "1", "My order is CC-1001.")]


def broken(said):
    return 400, {}


@pytest.fixture
def remote(keep, server):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    server.model = "first-2026"
    keep.build("notes", None, "--writer", "remote")
    return keep


@pytest.mark.parametrize("write", [broken, lambda said: "Their order is XX-0000."])
def test_a_full_repair_that_fails_outweighs_the_proof(remote, server, write):
    server.write = write
    remote("repair", "notes", "--full", exit=6)
    assert remote.verdict() == ("unavailable", "drill_failed")
    remote("repair", "notes")  # it has nothing to build, so it proves nothing
    assert remote.verdict() == ("unavailable", "drill_failed")
    server.write = echo
    remote("drill", "notes")
    assert remote.verdict() == ("recoverable",)


def test_a_refresh_that_met_an_outage_counts_until_one_gets_through(remote, server):
    remote.ingest(LATER)
    server.write = broken
    remote("repair", "notes", exit=6)
    assert remote.verdict() == ("unavailable", "drill_failed")
    server.write = echo
    remote("repair", "notes")
    assert remote.verdict() == ("recoverable",)


def test_going_back_to_earlier_limits_hides_a_limit_that_was_hit_but_not_a_writer_that_broke(remote, server):
    remote("store", "set", "notes", "--max-tokens", 10)
    remote("drill", "notes", exit=6)
    remote("store", "set", "notes", "--unset", "max-tokens")
    assert remote.verdict() == ("recoverable",)
    remote("store", "set", "notes", "--max-seconds", 99)
    server.write = broken
    remote("drill", "notes", exit=6)
    remote("store", "set", "notes", "--unset", "max-seconds")
    assert remote.verdict() == ("unavailable", "drill_failed")


@pytest.mark.parametrize(
    "change", [["--drill-every", "365d"], ["--drill-cron", "0 0 1 1 *"], ["--unset", "drill-every"]]
)
@pytest.mark.parametrize("stale_first", [True, False])
def test_a_longer_interval_lengthens_no_earlier_proof(built, change, stale_first):
    built("store", "set", "notes", "--drill-every", "1d")
    built.advance(3 * DAY * stale_first)
    built("store", "set", "notes", *change)
    built.advance(3 * DAY * (not stale_first))
    assert built.verdict() == ("unproven", "drill_stale")
    built("drill", "notes")
    built.advance(3 * DAY)
    assert built.verdict() == ("recoverable",)


def test_a_scheduled_drill_comes_early_where_the_proof_would_lapse_first(built, service, client):
    built("drill", "notes")
    assert built("store", "set", "notes", "--drill-every", "30d")["next_drill"] == built.time(7 * DAY)
    built.advance(7 * DAY + 1)
    Scheduler(service, client.jobs).start_due()
    wait_for(lambda: built.verdict() == ("recoverable",))
    assert built("store", "show", "notes")["next_drill"] == built.time(30 * DAY)


@pytest.mark.parametrize("seq", [0, 2])
def test_accepting_a_loss_takes_only_what_the_verdict_showed(built, seq):
    built.ingest(LATER)
    built("erase", "--subject", "bobby-s", "--yes")
    assert built.verdict() == ("unavailable", "erased")
    built.sql(f"UPDATE events SET sealed = substr(sealed, 2) WHERE seq = {seq}")
    assert "more_lost" in codes(built("repair", "notes", "--accept-loss", "--full", exit=4))
    assert built.verdict() == ("unavailable", "erased", "corrupt") and len(built.items()) == 3
    assert len(built("repair", "notes", "--accept-loss")["accepted_losses"]) == 2


@pytest.mark.parametrize("fault", ["corrupt", "key_missing", "lost"])
def test_no_store_accepts_a_fault_without_asking(built, client, fault):
    assert "is a fault" in built("store", "set", "notes", "--accept", f"expired,{fault}", exit=2)["error"]["message"]
    assert client("operator").patch("/v1/stores/notes", json={"accept": [fault]}).status_code == 422


def test_another_model_under_the_same_name_is_a_changed_recipe_and_is_never_mixed_in(remote, server):
    remote.ingest(LATER)
    server.model = "second-2027"
    assert codes(remote("repair", "notes", exit=6)) == ["recipe_changed"]
    assert remote.verdict() == ("unproven", "recipe_changed") and len(remote.items()) == 5

    again = remote("repair", "notes")
    assert (again["from_scratch"], again["segments_built"], remote.verdict()) == (True, 4, ("recoverable",))
    generations = remote("store", "show", "notes")["generations"]
    assert [each["answered_by"] for each in generations] == ["first-2026", "second-2027"]


def test_a_drill_that_meets_the_new_model_makes_the_next_refresh_rebuild_everything(remote, server):
    server.model = "second-2027"
    assert remote("drill", "notes")["live"]["stale"] == 5
    assert remote("repair", "notes")["segments_built"] == 3


def test_a_model_that_changes_during_a_drill_proves_nothing(remote, server):
    def flipping(said):
        server.model = f"number-{len(server.seen)}"
        return echo(said)

    remote.edit_settings('model = "scripted"', 'model = "scripted"\nconcurrency = 1')
    remote("drill", "notes")
    server.write = flipping
    assert codes(remote("drill", "notes", exit=6)) == ["recipe_changed"]
    assert remote.verdict() == ("unproven", "recipe_changed")


def test_a_model_in_a_folder_is_known_by_its_files(tmp_path):
    spec = ModelSpec(name="own", backend="transformers", model=str(tmp_path))
    names = []
    for weights in (b"one", b"two", b"one"):
        (tmp_path / "model.safetensors").write_bytes(weights)
        names.append(hub.resolved_name(spec, hub.model_folder(spec)))
    assert names[0] == names[2] != names[1]


@pytest.fixture
def dropped(keep):
    """Generation 1 had five items that have become orphans, and generation 2 has dropped them."""
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.ingest(LATER)
    keep.build()
    keep("backup", keep.folder / "backup")
    keep.advance(11 * DAY)
    keep("repair", "notes", "--accept-loss", "--drop-orphans")
    return keep


@pytest.mark.parametrize("way_back", ["rollback", "restore"])
def test_dropped_orphans_stay_dropped(dropped, way_back):
    dropped(
        *{"rollback": ["store", "rollback", "notes"], "restore": ["restore", dropped.folder / "backup", "--yes"]}[
            way_back
        ]
    )
    assert dropped("store", "show", "notes")["generation"] == 1
    assert dropped.items() == [LATER[0]["text"]]
    assert dropped("repair", "notes")["orphans"] == 0 and dropped("verify")["ok"]


def test_a_rollback_never_returns_to_a_generation_that_one_has_left(built):
    built("repair", "notes", "--full")
    assert built("store", "rollback", "notes")["generation"] == 1
    assert built("repair", "notes", "--full")["generation"] == 3
    assert built("store", "rollback", "notes")["generation"] == 1


def test_a_rollback_says_beforehand_what_it_loses(built, console):
    built.ingest(LATER)
    built("erase", "--subject", "bobby-s", "--yes")
    built("repair", "notes", "--accept-loss")
    preview = built("store", "rollback", "notes", "--dry-run")
    assert preview["generation"] == 2 and preview["rollback"] == {
        "generation": 1,
        "writer": "extractive",
        "items_before": 4,
        "items_after": 3,
        "events_not_reflected": 1,
        "orphans_hidden": 0,
        "losses_unaccepted": {"erased": 2},
    }
    shown = console("operator").follow("notes").text
    assert "3 items in place of 4" in shown and "(2 erased), so its verdict is unavailable" in shown
