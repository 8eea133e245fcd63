"""No operation runs unless policy allows it, and policy is told enough to keep a store or a class from a role."""

import inspect
import io
import pkgutil
from importlib import import_module

import pytest

import sourcekeep.api
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import appending, backups, captured, ingesting, recall, rehearsals, traces, watching
from sourcekeep.api.operations.calls import OPERATIONS, Call, Permitted, call_as_owner
from sourcekeep.errors import Denied
from sourcekeep.ledger.importers.options import Options
from sourcekeep.policy.decisions import ACTIONS
from sourcekeep.repair.recall.search import Query, SearchOptions
from support.keep import PEOPLE

MODULES = [import_module(each.name) for each in pkgutil.walk_packages(sourcekeep.api.__path__, "sourcekeep.api.")]
PASSPHRASE = b"only for tests"


def acts(keep):
    return [action for (action,) in keep.sql("SELECT action FROM acts ORDER BY seq")]


def test_every_operation_is_denied_by_a_policy_that_denies_all(built, service, tmp_path):
    built("backup", tmp_path / "backup")
    built("keys", "backup", tmp_path / "keys.backup")
    built.configure(f'[watch.people]\npath = "{built.file(PEOPLE)}"')
    service.follow_settings()
    call = call_as_owner(service)
    key = captured.capture_key(call).key
    built.force_rego({"mine.rego": 'package sourcekeep\ndeny contains "nothing is allowed" if true'})
    before = acts(built)

    def move():
        built.configure('[vault]\nurl = "http://127.0.0.1:1"')  # it is denied before it would connect
        backups.move(built.place, call.caller)

    asking_as_they_go = {
        appending.append: lambda: appending.append(call, PEOPLE),
        ingesting.ingest: lambda: ingesting.ingest(call, [io.BytesIO(b'{"subject": "a", "text": "x"}')], Options()),
        watching.look: lambda: watching.look(call, "people"),
        captured.capture_key: lambda: captured.capture_key(call),
        captured.take: lambda: captured.take(call, ["entry"], key, None),
        traces.receive: lambda: traces.receive(call, {}),
        recall.search: lambda: recall.search(call, "notes", [Query("order")], SearchOptions()),
        job_operations.start_job: lambda: job_operations.start_job(call, Jobs(service), "drill", "notes"),
        backups.restore: lambda: backups.restore(built.place, call.caller, tmp_path / "backup"),
        backups.restore_keys: lambda: backups.restore_keys(
            built.place, call.caller, tmp_path / "keys.backup", PASSPHRASE
        ),
        rehearsals.rehearse: lambda: rehearsals.rehearse(built.place, call.caller, rehearsals.Request(PASSPHRASE)),
        backups.move: move,
    }

    def with_any_arguments(operation):
        parameters = list(inspect.signature(operation).parameters.values())[1:]
        return lambda: operation(call, **{each.name: "notes" for each in parameters if each.default is each.empty})

    gated = [with_any_arguments(each) for each in OPERATIONS if each not in asking_as_they_go]
    assert len(gated) > 50
    for run in [*gated, *asking_as_they_go.values()]:
        with pytest.raises(Denied, match="nothing is allowed"):
            run()
    assert set(acts(built)[len(before) :]) == {"denied"}


def test_whatever_takes_a_call_is_a_declared_operation():
    parts_of_operations = {"prepare_append", "authorize_guesses", "authorize_schema", "carry_out_if_allowed"}
    for module in MODULES:
        for name, function in inspect.getmembers(module, inspect.isfunction):
            first = next(iter(inspect.signature(function).parameters.values()), None)
            if first and first.annotation in (Call, Permitted) and not name.startswith("_"):
                assert function in OPERATIONS or name in parts_of_operations, name
    assert set(OPERATIONS.values()) == set(ACTIONS) - {"clock.trust"}  # which the sweep asks for as well


def test_a_user_defines_a_role_in_rego_alone(built, client):
    assert "needs one or more" in built("token", "create", "--role", "support", exit=2)["error"]["message"]
    built.apply_rego('extra_grants["support"] := {"events.read", "search"}')
    support = client("support")
    assert len(support.get("/v1/events").json()["events"]) == len(PEOPLE)
    assert support.post("/v1/stores/notes/search", json={"query": "order"}).json()["hits"]
    assert support.get("/v1/histories").status_code == support.post("/v1/erasures", json={}).status_code == 403
    allowed = [
        each for each in built("policy", "explain")["decisions"] if each["roles"] == ["support"] and each["allow"]
    ]
    assert {each["action"] for each in allowed} == {"events.read", "search"}
    built("token", "create", "--role", "owner", exit=2)


def test_one_store_is_kept_from_one_role_on_every_route(built, client, console):
    built.build("secret", "notes")
    job = client("operator").post("/v1/stores/secret/drills").json()["id"]
    built.apply_rego(
        """extra_grants["contractor"] := grants.operator | grants.privacy | {"search"}
        deny contains "not that store" if {
            "contractor" in input.principal.roles
            input.store == "secret"
        }"""
    )
    http = client("contractor")
    for method, path, body in [
        ("GET", "", None),
        ("GET", "/items", None),
        ("GET", "/recoverability", None),
        ("GET", "/export?format=jsonl", None),
        ("POST", "/search", {"query": "order"}),
        ("POST", "/context", {"query": "order"}),
        ("POST", "/drills", None),
        ("PATCH", "", {"max_seconds": 99}),
    ]:
        assert http.request(method, f"/v1/stores/secret{path}", json=body).status_code == 403, path
        assert http.request(method, f"/v1/stores/notes{path}", json=body).is_success, path
    assert http.get(f"/v1/jobs/{job}").status_code == http.get("/v1/export?subject=alice-s").status_code == 403
    for listing in ("/v1/stores", "/v1/jobs", "/metrics"):
        assert "notes" in http.get(listing).text and "secret" not in http.get(listing).text
    assert "secret" not in console("contractor").open("/").text
    assert built.items("secret")


def test_a_class_is_kept_from_a_role_however_its_histories_are_reached(keep, client):
    keep.ingest(PEOPLE[:2], "--retention", "short")
    keep.ingest(PEOPLE[2:])
    keep.build("notes")
    keep.apply_rego(
        'deny contains "not that class" if {\nnot "owner" in input.principal.roles\ninput.class == "short"\n}'
    )
    http = client("privacy", "agent")
    for path in ("events", "events?subject=alice-s", "events?history=ticket-one", "stores/notes/items?subject=alice-s"):
        assert http.get(f"/v1/{path}").status_code == 403, path
    assert http.post("/v1/stores/notes/search", json={"query": "order", "subject": "alice-s"}).status_code == 403
    assert http.post("/v1/events", json={"events": PEOPLE[:1], "retention": "short"}).status_code == 403
    for path in ("events?subject=bobby-s", "events?history=ticket-two", "stores/notes/items?subject=bobby-s"):
        assert http.get(f"/v1/{path}").status_code == 200, path


def test_a_history_is_known_to_policy_by_the_hash_that_explain_shows(built):
    hashed = built("policy", "explain", "--action", "events.read", "--history", "ticket-one")["about"]["history"]
    built.apply_rego(f'deny contains "not that history" if input.history == "{hashed}"')
    built("events", "--history", " ticket-one", exit=5)
    assert built.texts("--history", "ticket-two")
