"""Three tenants and one settings file, from `apply` to the closing of a tenant."""

import threading
from contextlib import closing

from fastapi.testclient import TestClient

from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.scheduler import scheduled_backups
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.server.server import create_app
from sourcekeep.api.settings.wiring import Service
from support.keep import DAY, PEOPLE
from support.outside import wait_for

TENANTS = ["acme", "globex", "initech"]
SETTINGS = """
[stores.notes]
tenant = ["acme", "globex", "initech"]
kind = "notes"
writer = "remote"
drill_every = "1d"

[budget]
tokens_per_month = 1_000_000

[backup]
folder = "{folder}/backups"
rehearse_every = "7d"

[keys]
backup_file = "{folder}/keys.backup"
"""


def run_due_drills(keep):
    """Let a day pass, and return each tenant's drill as a server that starts then would run it."""
    keep.advance(DAY)
    with closing(Service(keep.place)) as service:
        jobs = Jobs(service)
        Scheduler(service, jobs).start_due()
        wait_for(lambda: not any(jobs.busy(tenant, "notes", "drill") for tenant in TENANTS))
        jobs.stop()
    return [keep("store", "show", "notes", "--tenant", tenant)["last_drill"] for tenant in TENANTS]


def verdicts(keep, exit=0):
    return {
        line["tenant"]: line["status"] for line in keep("recoverable", "--all", "--all-tenants", exit=exit)["stores"]
    }


def test_three_tenants_are_set_up_once_and_left_alone(keep, server):
    (keep.folder / "backups").mkdir()
    keep.configure(server.settings())
    keep.configure(SETTINGS.format(folder=keep.folder))
    assert [change["tenant"] for change in keep("apply", "--yes")["changes"]] == TENANTS
    assert keep("apply", "--check")["changes"] == []
    for tenant in TENANTS:
        keep.ingest(PEOPLE, "--tenant", tenant)
    token = keep("token", "create", "--role", "agent", "--tenant", "acme")["token"]
    assert verdicts(keep, exit=3) == dict.fromkeys(TENANTS, "unproven")

    # The schedules prove every store, and each pays for its own drill.
    proofs = run_due_drills(keep)
    assert all(drill["passed"] for drill in proofs) and verdicts(keep) == dict.fromkeys(TENANTS, "recoverable")
    spent = keep("spending", "--all-tenants")
    assert [line["tokens"] for line in spent["stores"]] == [drill["spent"]["tokens"] for drill in proofs]

    # With the budget used up, the next day's drills spend nothing and fail nothing.
    keep.edit_settings("1_000_000", str(spent["tokens"]))
    assert run_due_drills(keep) == proofs and set(verdicts(keep).values()) == {"recoverable"}
    assert keep("drill", "notes", "--tenant", "acme", exit=6)["reasons"][0]["code"] == "over_budget"
    assert keep("spending", "--all-tenants")["tokens"] == spent["tokens"]
    keep.edit_settings(f"tokens_per_month = {spent['tokens']}", "tokens_per_month = 1_000_000")

    # The server's own backups restore, and the live ledger pays for the rehearsal's drills.
    with closing(Service(keep.place)) as service:
        scheduled_backups.back_up_data(service)
        scheduled_backups.back_up_keys(service)
        scheduled_backups.rehearse(service, threading.Event())
    [rehearsal] = [check for check in keep("doctor", exit=None)["checks"] if check["name"] == "rehearsal"]
    assert rehearsal["status"] == "ok" and keep("spending", "--all-tenants")["tokens"] > spent["tokens"]

    # One tenant leaves. Neither its token, the settings nor the backup from before brings it back.
    closed = keep("tenant", "close", "acme", "--yes")
    assert closed["receipt"]["status"] == "complete" and keep("apply", "--check")["changes"] == []
    with closing(Service(keep.place)) as service:
        agent = TestClient(create_app(service, Jobs(service)), headers={"Authorization": f"Bearer {token}"})
        assert agent.post("/v1/events", json={"events": PEOPLE}).status_code == 401
    [backup] = (keep.folder / "backups").iterdir()
    rehearsed = keep("rehearse", "--backup", backup, "--key-backup", keep.folder / "keys.backup")
    assert rehearsed["ok"] and [drill["tenant"] for drill in rehearsed["drills"]] == TENANTS[1:]
    assert keep.texts("--tenant", "acme") == [] and verdicts(keep) == dict.fromkeys(TENANTS[1:], "recoverable")
