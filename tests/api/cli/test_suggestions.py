"""A command that we suggest can be run as it stands, in the tenant that it is about."""

import shlex

import pytest

from sourcekeep.ledger.base.suggestions import name_tenant, name_tenant_in_prose
from support.keep import PEOPLE, event

ACME = ("--tenant", "acme")
SAID = "Next: sourcekeep repair QX-7F3K"


@pytest.mark.parametrize(
    "step",
    [
        "sourcekeep repair notes --accept-loss@",
        "sourcekeep store add NAME --kind notes|kg|embeddings@",
        "sourcekeep migrate rollback v1.2@; or: sourcekeep migrate close v1.2@",
        "sourcekeep store remove a --drop-orphans@, and adopt it again",
        "run 'sourcekeep histories set --retention short@' on it first",
        "Run `sourcekeep store adopt NAME a.db@` to register it",
        "Check it with 'sourcekeep events --subject Jr. --history 'a; b'@'. Then run sourcekeep doctor@.",
        "sourcekeep erase --subject 'O'\"'\"'Hara, A.'@",
        "sourcekeep store schema@ > schema.toml",
        "keep 'sourcekeep serve' running; if it is: sourcekeep recoverable notes@",
        "sourcekeep policy explain --action erase@ (or: sourcekeep policy check)",
        "mend it, then: sourcekeep sweep@",
        "sourcekeep restore BACKUP --yes",
        "sourcekeep store list --tenant globex",
        "sourcekeep recoverable --all [--all-tenants]",
        "sourcekeep store add --help lists the options",
        "check sourcekeep.toml in /srv/sourcekeep first",
    ],
)
def test_the_tenant_goes_at_the_end_of_each_command_that_acts_in_one(step):
    plain, named = step.replace("@", ""), step.replace("@", " --tenant acme")
    assert name_tenant(plain, "acme") == name_tenant(named, "acme") == named
    assert name_tenant(plain, "default") == name_tenant(plain, "no tenant; at all") == plain


def test_a_store_that_has_our_name_is_no_command():
    assert name_tenant_in_prose("sourcekeep has no copy.", "acme") == "sourcekeep has no copy."


def test_following_the_suggestions_stays_in_the_tenant(keep):
    def suggested(*command):
        _, out, err = keep.run(*command, *ACME)
        step = (out + err).splitlines()[-1].rpartition(": sourcekeep ")[2]
        assert step.endswith(" --tenant acme") and step.count("--tenant") == 1, out + err
        return shlex.split(step)

    assert suggested("histories")[0] == "ingest"
    keep.ingest(PEOPLE, *ACME)
    assert suggested("token", "list")[:2] == ["token", "create"]
    assert suggested("hold", "release", "ho_none")[:2] == ["hold", "list"]
    assert keep(*suggested("store", "add", "notes", "--kind", "notes"))["activated"]
    assert keep(*suggested("erasure-request", "add", "--subject", "alice-s"), "--yes")["events"] == 3
    assert keep(*suggested("recoverable", "notes"), "--no-activate")["waiting"]
    assert keep(*suggested("store", "diff", "notes"))["activated"]


def test_json_http_and_the_console_name_the_tenant(keep, client, console):
    keep.ingest(PEOPLE, *ACME)
    keep("store", "add", "notes", "--kind", "notes", *ACME)
    add_a_store = "sourcekeep store add NAME --kind notes|kg|embeddings --tenant acme"
    assert keep("repair", "nope", *ACME, exit=1)["error"]["next_step"] == add_a_store
    assert keep("recoverable", "notes", *ACME, exit=3)["next_step"] == "sourcekeep repair notes --tenant acme"
    [skipped] = keep.ingest([event("alice-s", "ticket-one", "9", "Hi.")], "--retention", "short", *ACME, exit=1)[
        "skipped"
    ]
    assert "'sourcekeep histories set --retention short --tenant acme'" in skipped["reason"]

    http = client("operator", options=ACME)
    assert http.get("/v1/stores/nope").json()["next_step"] == add_a_store
    refused_unread = http.post("/v1/holds", json={"subject": "a", "reason": "b"}).json()
    assert refused_unread["next_step"] == "sourcekeep policy explain --action holds.manage --tenant acme"

    assert "sourcekeep migrate run NAME --tenant acme" in console("operator", options=ACME).open("/migrations").text


def test_a_command_that_a_user_wrote_is_shown_as_it_was_written(keep):
    keep.ingest([event("alice", "h", "1", SAID)], *ACME)
    keep("store", "add", "notes", "--kind", "notes", *ACME)
    keep("repair", "notes", *ACME)
    keep("hold", "add", "--subject", "alice", "--reason", SAID, *ACME)
    for command in ("events", "store items notes", "search notes QX-7F3K", "context notes QX-7F3K", "hold list"):
        for form in ([], ["--json"]):
            shown = keep.run(*command.split(), *ACME, *form)[1]
            assert SAID in shown and "--tenant" not in shown, command
