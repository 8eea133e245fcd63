"""Closing a tenant erases all that nothing protects, keeps everything new out, and stays done."""

from dataclasses import replace
from itertools import count

import pytest

from sourcekeep.api.operations import tenants
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.errors import Denied, PreviewChanged
from sourcekeep.ledger.access import people
from sourcekeep.policy.decisions import RoleMapping
from support.adopted import Memories
from support.faults import killed
from support.keep import DAY, PEOPLE, START, event

ACME = ("--tenant", "acme")
CLOSE = ("tenant", "close", "acme", "--yes")
SINK = '[sinks.file]\nkind = "markdown"\npath = "MEMORY.md"\ntenant = "acme"\nclasses = ["standard"]'


@pytest.fixture
def acme(keep):
    keep.ingest(PEOPLE, *ACME)
    keep("store", "add", "notes", "--kind", "notes", *ACME)
    keep("repair", "notes", *ACME)
    return keep


def stores(keep):
    return [name for (name,) in keep.sql("SELECT name FROM stores WHERE tenant = 'acme' ORDER BY name")]


def stored_events(keep):
    return keep.sql("SELECT count(*) FROM events")[0][0]


def hold_alice(keep):
    return keep("hold", "add", "--subject", "alice-s", "--reason", "a dispute", *ACME)["id"]


@pytest.mark.both_backends
def test_closing_erases_removes_and_revokes_with_one_receipt(acme, client):
    acme.ingest(PEOPLE[:1])
    acme.configure(SINK)
    acme("store", "publish", "notes", "--sink", "file", *ACME)
    agent = client("agent", options=ACME)
    agent.post("/v1/erasure-requests", json={"subject": "alice-s"}).raise_for_status()

    preview = acme("tenant", "close", "acme", "--dry-run")
    assert (preview["events"], preview["tokens"], preview["stores"], preview["sinks"]) == (5, 1, ["notes"], ["file"])
    assert "QX-7F3K" in (acme.home / "MEMORY.md").read_text()

    receipt = acme(*CLOSE)["receipt"]
    assert (receipt["status"], receipt["events"], receipt["selector"]) == ("complete", 5, "tenant")
    assert acme("receipt", "list", *ACME)["receipts"] == [receipt] == [acme(*CLOSE)["receipt"]]
    assert stores(acme) == [] and acme("sink", "list", *ACME)["sinks"] == []
    assert acme("erasure-request", "list", *ACME)["requests"] == []
    assert "QX-7F3K" not in (acme.home / "MEMORY.md").read_text()
    assert agent.post("/v1/events", json={"events": PEOPLE}).status_code == 401
    assert stored_events(acme) == len(acme.texts()) == 1

    listed = {tenant["name"]: tenant["receipt"] for tenant in acme("tenant", "list")["tenants"]}
    assert listed == {"acme": receipt["id"], "default": None}
    acme("verify")


def test_nothing_enters_a_closed_tenant_even_after_a_restore(acme):
    acme.configure('[stores.notes]\nkind = "notes"\ntenant = "acme"')
    acme("backup", acme.folder / "backup")
    acme(*CLOSE)
    acme("restore", acme.folder / "backup", "--yes")

    for command in [
        ("ingest", acme.file([event("carol", "h", "1", "Hello.")])),
        ("store", "add", "notes", "--kind", "notes"),
        ("token", "create", "--role", "agent"),
    ]:
        assert "was closed" in acme(*command, *ACME, exit=5)["error"]["message"]

    applied = acme("apply", "--yes")
    assert (applied["changes"], applied["closed_tenants"]) == ([], ["acme"])
    assert stores(acme) == [] and stored_events(acme) == 0


def test_nobody_signs_in_to_a_closed_tenant(acme, service):
    identity = people.Identity("https://issuer", "ada", "Ada", issued=START, expires=START + DAY, claims={"team": "a"})
    mappings = [RoleMapping(claim=("team",), value="a", tenant="acme", roles=("operator",))]
    people.admit(service.ledger, identity, mappings, None)

    assert acme(*CLOSE)["tokens"] == 1
    with pytest.raises(Denied, match="was closed"):
        people.admit(service.ledger, replace(identity, issued=START + 3600), mappings, None)


def test_held_data_goes_when_its_hold_is_released(acme):
    hold = hold_alice(acme)
    closed = acme(*CLOSE)
    assert (closed["events"], closed["deferred"], closed["holds"]) == (2, 3, [hold])
    assert closed["receipt"]["status"] == "deferred" and stores(acme) == []
    assert acme.texts(*ACME) == [] and len(acme.texts("--purpose", "legal", *ACME)) == 3

    [completion] = acme("hold", "release", hold, *ACME)["erasures"]
    assert (completion["completes"], completion["status"]) == (closed["receipt"]["id"], "complete")
    assert stored_events(acme) == 0


def test_a_store_stays_while_it_has_the_only_trace_of_held_data(keep):
    keep.ingest(PEOPLE, "--retention", "remembered", *ACME)
    keep("store", "add", "notes", "--kind", "notes", *ACME)
    keep("repair", "notes", *ACME)
    keep.advance(11 * DAY)
    keep("sweep", *ACME)
    hold = hold_alice(keep)

    assert keep(*CLOSE)["stores_left"] == ["notes"]
    assert keep.sql("SELECT sum(items) FROM memory") == [(3,)]
    keep("hold", "release", hold, *ACME)
    assert stores(keep) == [] and keep.sql("SELECT * FROM memory") == []


def test_an_adopted_store_keeps_the_receipt_incomplete_until_it_is_clear(acme, server):
    theirs = Memories(acme, server)
    theirs.add_all([("alice-s", "Her order is QX-7F3K."), ("stranger", "Has no event in the ledger.")])
    acme("store", "adopt", "theirs", theirs.path, "--keep-copy", *ACME)
    acme.advance(1)
    assert acme("tenant", "close", "acme", "--dry-run")["adopted"] == [{"store": "theirs", "items": 2}]

    closed = acme(*CLOSE, exit=1)
    assert closed["receipt"]["status"] == "incomplete" and closed["adopted"] == [{"store": "theirs", "items": 2}]
    assert stores(acme) == ["theirs"] and acme.sql("SELECT * FROM memory") == []

    acme.configure(f'[sinks.theirs]\nkind = "qdrant"\npath = "{theirs.path}"\ncollection = "mem0"\ntenant = "acme"')
    acme("sweep", *ACME)
    assert theirs.texts() == [] and stores(acme) == []
    assert acme(*CLOSE)["receipt"]["status"] == "complete"


def test_adopted_items_that_name_nobody_are_reported(keep):
    (keep.folder / "MEMORY.md").write_text("- The office is in Leiden.\n")
    keep("store", "adopt", "theirs", keep.folder / "MEMORY.md", *ACME)
    assert keep(*CLOSE)["unattributed"] == [{"store": "theirs", "items": 1}]


def test_a_misspelt_tenant_or_a_wider_reach_closes_nothing(acme, service):
    assert "no tenant" in acme("tenant", "close", "acne", "--yes", exit=1)["error"]["message"]

    call = call_as_owner(service, "acme")
    shown = tenants.close_tenant(call, dry_run=True)
    acme.ingest([event("carol", "h", "1", "Hello.")], *ACME)
    with pytest.raises(PreviewChanged):
        tenants.close_tenant(call, confirmation=shown.confirmation)
    assert stored_events(acme) == 6


def test_over_http_it_takes_every_role_that_its_steps_need(acme, client):
    everything = ("admin", "privacy", "operator")
    for caller in (client(*everything), client("privacy", "operator", options=ACME), client("admin", options=ACME)):
        assert caller.post("/v1/tenant-closures", json={"tenant": "acme"}).status_code == 403

    own = client(*everything, options=ACME)
    of_all = client("admin", options=["--all-tenants"])
    assert [tenant["name"] for tenant in own.get("/v1/tenants").json()["tenants"]] == ["acme"]
    assert [tenant["name"] for tenant in of_all.get("/v1/tenants").json()["tenants"]] == ["acme", "default"]
    assert own.post("/v1/tenant-closures", json={"tenant": "acme"}).json()["receipt"]["status"] == "complete"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_write_leaves_it_whole_or_closed(acme, tmp_path):
    for step in count(1):
        keep = acme.copy(tmp_path / str(step))
        was_killed = killed(keep, CLOSE, step)

        [tenant] = keep("tenant", "list")["tenants"]
        state = (bool(tenant["closed"]), stored_events(keep), stores(keep))
        assert state == (True, 0, []) or (was_killed and state == (False, 5, ["notes"])), step
        assert keep.sql("SELECT id FROM deletions WHERE receipt = '{}'") == []
        if not was_killed:
            break
    assert step > 3
