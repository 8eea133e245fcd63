"""One answer for every store, and the list of stores."""

import shutil

from support.keep import PEOPLE


def statuses(answer):
    return [(line["tenant"], line["store"], line["status"]) for line in answer["stores"]]


def test_all_exits_as_the_worst_store_does(built, client):
    assert statuses(built("recoverable", "--all")) == [("default", "notes", "recoverable")]
    built("store", "add", "facts", "--kind", "kg")
    built("store", "add", "empty", "--kind", "notes", "--tenant", "acme")
    own = built("recoverable", "--all", exit=3)
    assert statuses(own) == [("default", "facts", "unproven"), ("default", "notes", "recoverable")]
    assert own["stores"][0]["reasons"][0]["cause"] == "proof"
    assert client("auditor").get("/v1/recoverability").json() == own
    assert statuses(built("recoverable", "--all", "--all-tenants", exit=4))[0] == ("acme", "empty", "unavailable")
    assert [store["status"] for store in built("store", "list")["stores"]] == ["unproven", "recoverable"]
    built("recoverable", "--all", "--at", "400d", exit=4)


def test_all_answers_when_the_keys_are_gone(built):
    shutil.rmtree(built.keys)
    [line] = built("recoverable", "--all", "--all-tenants", exit=4)["stores"]
    assert [reason["code"] for reason in line["reasons"]] == ["key_missing"]


def test_an_empty_tenant_points_to_those_that_have_stores(keep):
    assert keep("recoverable", "--all")["stores"] == [] and "There are no stores" in keep.run("store", "list")[1]
    keep.ingest(PEOPLE, "--tenant", "acme")
    keep("store", "add", "notes", "--kind", "notes", "--tenant", "acme")
    listing = keep.run("store", "list")[1]
    assert "There are no stores" not in listing and "acme (1)" in listing
    assert "--all-tenants" in keep("recoverable", "--all", exit=1)["error"]["next_step"]


def test_having_no_store_is_not_being_recoverable(keep, client):
    nothing = {"status": None, "stores": [], "hides_stores": False}
    assert keep("recoverable", "--all") == client("auditor").get("/v1/recoverability").json() == nothing


def test_one_store_or_all_of_them_must_be_asked_for(built):
    for arguments in ([], ["notes", "--all"], ["notes", "--all-tenants"], ["--all", "--subject", "alice-s"]):
        built("recoverable", *arguments, exit=2)


def test_a_store_that_policy_hides_gives_no_all_clear_and_nothing_of_it_leaks(built, client, console):
    built.apply_rego('deny contains "not that store" if {\ninput.action == "verdict.read"\ninput.store == "secret"\n}')
    auditor = client("auditor")
    built.build("secret", "notes")
    while_recoverable = built("recoverable", "--all", exit=3)
    assert (while_recoverable["status"], while_recoverable["hides_stores"]) == ("unproven", True)
    assert statuses(while_recoverable) == [("default", "notes", "recoverable")]

    built("store", "remove", "secret")
    built("store", "add", "secret", "--kind", "notes", "--subject", "nobody")  # It has no evidence.
    assert built("recoverable", "--all", "--all-tenants", exit=3) == while_recoverable
    assert auditor.get("/v1/recoverability").json() == while_recoverable
    for text in (built.run("recoverable", "--all")[1], console("auditor").open("/").text):
        assert "Policy hides at least one store" in text and "secret" not in text

    built("store", "remove", "notes")
    assert built("recoverable", "--all", exit=3)["stores"] == []
    assert "There are no stores" not in built.run("recoverable", "--all")[1] + console("auditor").open("/").text
