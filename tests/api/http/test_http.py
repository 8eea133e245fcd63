import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from support.keep import DAY, PEOPLE, TOKEN_ROLES, event
from support.outside import wait_for

A = {"subject": "alice-s"}
READERS, OPERATOR, PRIVACY, AUDITOR = "agent privacy", "operator", "privacy", "auditor"
# For every route: the roles that may use it, and a valid body (or, for GET, parameters).
ROUTES = {
    "POST /v1/events": ("agent", {"events": [event("c", "h", "1", "x")]}),
    "GET /v1/events": (PRIVACY, A),
    "GET /v1/export": (PRIVACY, A),
    "GET /v1/histories": ("operator privacy", {}),
    "PATCH /v1/histories": (PRIVACY, {**A, "retention": "short"}),
    "POST /v1/stores": (OPERATOR, {"name": "new", "kind": "kg"}),
    "GET /v1/stores": ("operator auditor", {}),
    "GET /v1/stores/{name}": ("operator auditor", {}),
    "PATCH /v1/stores/{name}": (OPERATOR, {"max_tokens": 9}),
    "POST /v1/stores/{name}/rollback": (OPERATOR, {}),
    "POST /v1/stores/{name}/probes": (OPERATOR, {"probes": []}),
    "GET /v1/stores/{name}/tags": (PRIVACY, {}),
    "GET /v1/stores/{name}/items": (READERS, A),
    "GET /v1/stores/{name}/graph": (READERS, {**A, "entity": "alice-s"}),
    "POST /v1/stores/{name}/search": ("agent", {**A, "query": "order"}),
    "POST /v1/stores/{name}/context": ("agent", {**A, "query": "order"}),
    "POST /v1/stores/{name}/repairs": (OPERATOR, {"dry_run": True}),
    "POST /v1/stores/{name}/drills": (OPERATOR, {}),
    "GET /v1/stores/{name}/diff": (READERS, A),
    "GET /v1/recoverability": ("operator auditor", {}),
    "GET /v1/spending": ("operator auditor", {}),
    "GET /v1/stores/{name}/recoverability": ("operator auditor", {}),
    "GET /v1/stores/{name}/recoverability/subjects": ("operator auditor", {}),
    "POST /v1/adoptions": (OPERATOR, {"name": "theirs", "place": "old"}),
    "GET /v1/stores/{name}/links": (READERS, A),
    "POST /v1/stores/{name}/publications": (OPERATOR, {"sink": "facts"}),
    "POST /v1/stores/{name}/readings": (OPERATOR, {}),
    "GET /v1/stores/{name}/fidelity": (READERS, A),
    "POST /v1/stores/{name}/restorations": (OPERATOR, {"sink": "facts"}),
    "GET /v1/sinks": ("operator auditor", {}),
    "DELETE /v1/sinks/{name}": (OPERATOR, {}),
    "GET /v1/capture/key": ("agent", {}),
    "POST /v1/capture/batches": ("agent", {"entries": []}),
    "POST /v1/traces": ("agent", {}),
    "POST /v1/erasure-requests": ("agent", {"subject": "z"}),
    "GET /v1/erasure-requests": (PRIVACY, {}),
    "POST /v1/erasure-requests/{id}/carry-out": (PRIVACY, {"dry_run": True}),
    "POST /v1/erasure-requests/{id}/decline": (PRIVACY, {}),
    "GET /v1/stores/{name}/export": (PRIVACY, {**A, "format": "vmig"}),
    "POST /v1/imports": (OPERATOR, {"name": "moved", "data": "eyJwYW1fdmVyc2lvbiI6IjEuMCJ9", "allow_unsigned": True}),
    "POST /v1/migrations": (
        OPERATOR,
        {"name": "facts", "store": "facts", "old_reader": "remote", "new_reader": "remote"},
    ),
    "GET /v1/migrations": ("operator auditor", {}),
    "GET /v1/migrations/{name}": ("operator auditor", {}),
    "POST /v1/migrations/{name}/runs": (OPERATOR, {}),
    "POST /v1/migrations/{name}/cutover": (OPERATOR, {}),
    "POST /v1/migrations/{name}/rollback": (OPERATOR, {}),
    "GET /v1/migrations/{name}/report": ("operator auditor", {}),
    "GET /v1/migrations/{name}/report.html": ("operator auditor", {}),
    "DELETE /v1/migrations/{name}": (OPERATOR, {}),
    "GET /v1/jobs": (OPERATOR, {}),
    "GET /v1/jobs/{id}": (OPERATOR, {}),
    "DELETE /v1/jobs/{id}": (OPERATOR, {}),
    "POST /v1/stores/{name}/activations": (OPERATOR, {}),
    "POST /v1/erasures": (PRIVACY, {**A, "dry_run": True}),
    "POST /v1/erasure-lists": (PRIVACY, {"subjects": ["alice-s"], "dry_run": True}),
    "POST /v1/sweeps": (PRIVACY, {}),
    "GET /v1/subjects": ("operator privacy", {}),
    "POST /v1/links": (PRIVACY, {"subjects": ["x", "y"]}),
    "DELETE /v1/links": (PRIVACY, {"subject": "x"}),
    "POST /v1/holds": (PRIVACY, {"subject": "z", "reason": "case"}),
    "GET /v1/holds": ("privacy auditor", {}),
    "DELETE /v1/holds/{id}": (PRIVACY, {}),
    "GET /v1/receipts": ("privacy auditor", {}),
    "GET /v1/receipts/{id}": ("privacy auditor", {}),
    "POST /v1/verifications": (AUDITOR, {}),
    "GET /v1/checkpoint": (AUDITOR, {}),
    "GET /v1/proofs/inclusion": (AUDITOR, {"index": 0}),
    "GET /v1/proofs/consistency": (AUDITOR, {"old_size": 1}),
    "GET /v1/audit": (AUDITOR, {}),
    "GET /v1/audit/report": (AUDITOR, {"since": "30d"}),
    "GET /v1/audit/report.html": (AUDITOR, {"since": "30d"}),
    "GET /v1/policy": ("operator privacy auditor", {}),
    "GET /v1/policy/check": ("operator privacy auditor", {}),
    "GET /v1/policy/explain": ("operator privacy auditor", {}),
    "GET /v1/doctor": (OPERATOR, {}),
    "GET /metrics": ("operator auditor", {}),
    "GET /v1/tenants": ("admin", {}),
    "POST /v1/tenant-closures": ("", {"tenant": "default", "dry_run": True}),  # No single role is enough.
    "POST /v1/tokens": ("admin", {"roles": ["agent"]}),
    "GET /v1/tokens": ("admin", {}),
    "DELETE /v1/tokens/{id}": ("admin", {}),
    "DELETE /v1/stores/{name}": (OPERATOR, {}),
}


def finished(http, response):
    assert response.status_code == 202, response.text
    return wait_for(lambda: (job := http.get(response.headers["location"]).json())["result"] and job)


def test_every_route_against_every_role_and_a_second_tenant(keep, client, server):
    listed = {
        f"{method.upper()} {path}" for path, methods in client.app.openapi()["paths"].items() for method in methods
    }
    assert listed == {*ROUTES, "GET /healthz", "GET /readyz"}
    keep.ingest(PEOPLE)
    keep.configure(f'[adoptable.old]\nkind = "markdown"\npath = "{keep.file(b"")}"')
    keep.configure('[sinks.facts]\nkind = "markdown"\npath = "../facts.md"\nclasses = ["standard"]')
    keep.configure(server.settings())
    keep("store", "adopt", "facts", "old", "--kind", "kg")
    keep("repair", "facts")
    clients = {role: client(role) for role in TOKEN_ROLES}
    stranger = client("agent", "operator", "privacy", "auditor", options=["--tenant", "other"])
    ids = {
        "store": keep("store", "show", "facts")["id"],
        "jobs": finished(clients["operator"], clients["operator"].post("/v1/stores/facts/repairs"))["id"],
        "holds": keep("hold", "add", "--subject", "bobby-s", "--reason", "case")["id"],
        "receipts": keep("erase", "--subject", "nobody", "--yes")["receipt"]["id"],
        "erasure-requests": keep("erasure-request", "add", "--subject", "alice-s")["id"],
        "tokens": keep("token", "create", "--role", "agent")["id"],
    }
    for route, (allowed, data) in ROUTES.items():
        method, path = route.split()
        if path.endswith("/activations"):
            keep("repair", "facts", "--no-activate")
        url = path.format(name="facts", id=ids.get([*path.split("/"), ""][2]))

        def call(http, method=method, url=url, data=data, **query):
            return http.request(
                method,
                url,
                params=query | (data if method in ("GET", "DELETE") else {}),
                json=data if method in ("POST", "PATCH") else None,
            )

        assert call(TestClient(client.app)).status_code == 401, route
        assert call(stranger, tenant="default").status_code == 403, route
        own = call(stranger)
        assert own.status_code in (403, 404) or "{" not in path, route
        assert not [word for word in ("QX-7F3K", "ticket-", "bobby", *ids.values()) if word in own.text], route
        for role, http in clients.items():
            response = call(http)
            assert response.is_success if role in allowed.split() else response.status_code == 403, (
                route,
                role,
                response.text,
            )
            assert role in READERS.split() or "QX-7F3K" not in response.text
        wait_for(lambda: all(job["result"] for job in clients["operator"].get("/v1/jobs").json()["jobs"]))


def test_tokens_expire_are_revoked_and_stay_with_their_subject(built, client):
    tied = client("agent", options=["--subject", "alice-s", "--expires", "1d"])
    for subject, status in (("alice-s", 200), ("bobby-s", 403), (None, 403)):
        assert tied.post("/v1/stores/notes/search", json={"query": "order", "subject": subject}).status_code == status
    assert (
        tied.post("/v1/events", json={"events": [event("alice-s", "h", "1", "x", also_about=["bobby-s"])]}).status_code
        == 403
    )
    assert client("agent").get("/v1/stores/notes/items").status_code == 403
    assert tied.headers["authorization"][-20:].encode() not in built.bytes_at_rest()
    built.advance(DAY)
    assert tied.get("/v1/stores/notes/items", params=A).status_code == 401
    raised = client("operator")
    built.sql("""UPDATE tokens SET roles = '["privacy"]'""")
    assert raised.get("/v1/events").status_code == 401


def test_appends_are_idempotent_by_id_and_pages_cover_everything(client):
    http = client("agent", "privacy")
    body = {"events": [*PEOPLE, {"subject": "c", "text": "yes"}]}
    assert [http.post("/v1/events", json=body).json()["events"] for _ in range(2)] == [6, 1]
    assert http.post("/v1/events", json={"events": [{**PEOPLE[0], "text": "other"}]}).status_code == 409
    for listing, total in (("events", 7), ("histories", 4)):
        pages = [http.get(f"/v1/{listing}?limit=3").json()]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(http.get(f"/v1/{listing}?limit=3&cursor={cursor}").json())
        assert [each for page in pages for each in page[listing]] == http.get(f"/v1/{listing}").json()[listing]
        assert sum(len(page[listing]) for page in pages) == total


def test_refusals_are_problem_details(keep, client):
    keep.configure("[limits]\nmax_request_bytes = 20000\nmax_event_bytes = 2000\nrequests_per_second = 0.01")
    for body, status in [
        (b"x" * 30000, 413),
        (b'{"events":[{"subject":"a","text":"' + b"x" * 3000 + b'"}]}', 413),
        (b"[" * 9000, 422),
        (b'{"evnets":[]}', 422),
    ]:
        http = client("agent")
        response = http.post("/v1/events", content=body, headers={"content-type": "application/json"})
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert http.post("/v1/events", json={"events": []}).status_code == 429


def test_a_job_can_be_cancelled(built, server, client):
    built.configure(server.settings())
    built("store", "set", "notes", "--writer", "remote")
    server.write, http = server.hang, client("operator")
    started = http.post("/v1/stores/notes/drills")
    wait_for(lambda: server.seen)
    assert http.post("/v1/stores/notes/drills").status_code == 409
    http.delete(started.headers["location"])
    assert finished(http, started)["state"] == "cancelled"
    assert "drill_failed" not in built.verdict()


def test_the_server_drills_sweeps_backs_up_and_follows_other_processes(real):
    real.configure('[retention.brief]\nsource = "1s"\n[sweep]\nevery = "1s"\n[keys]\nbackup_file = "../keys.backup"')
    real.ingest([event("c", "h", "1", "x")], "--retention", "brief", "--tenant", "t")
    real.ingest(PEOPLE)
    real.build("notes", None, "--drill-every", "1s")

    def drills():
        return real.sql("SELECT count(*) FROM runs WHERE kind = 'drill'")[0][0]

    with real.serving("privacy") as http:
        wait_for(
            lambda: (
                drills()
                and real("receipt", "list", "--tenant", "t")["receipts"]
                and (real.folder / "keys.backup").exists()
            )
        )
        assert http.get("/readyz").status_code == 200
        assert len(http.get("/v1/stores/notes/items", params=A).json()["items"]) == 3
        real("erase", "--subject", "alice-s", "--yes")
        assert http.get("/v1/stores/notes/items", params=A).json()["items"] == []
    assert "alice" not in real.server_log
    before = drills()
    with real.serving("privacy"):
        wait_for(lambda: drills() > before)
    real("verify")


@pytest.fixture
def api(built, client):
    built.configure("[limits]\nrequests_per_second = 100000")
    schema = schemathesis.openapi.from_asgi("/openapi.json", client.app)
    return schema, dict(client(*TOKEN_ROLES).headers)["authorization"]


def test_schemathesis_finds_no_server_error(api):
    schema, authorization = api
    modes = schemathesis.GenerationMode
    for operation in (result.ok() for result in schema.get_all_operations()):

        @settings(max_examples=8)
        @given(operation.as_strategy(modes.POSITIVE) | operation.as_strategy(modes.NEGATIVE), st.booleans())
        def answers(case, real_store):
            if real_store and "{name}" in case.path and case.method != "DELETE":
                case.path_parameters = {"name": "notes"}
            response = case.call(headers={"Authorization": authorization})
            assert response.status_code < 500, (case.method, case.path, response.text)

        answers()


def test_an_admin_stays_in_its_tenant_unless_it_was_made_for_all(keep, client):
    def made_by(admin, tenant):
        return admin.post("/v1/tokens", params={"tenant": tenant}, json={"roles": ["admin"]})

    own, everywhere = client("admin"), client("admin", options=["--all-tenants"])
    assert made_by(own, "default").is_success and made_by(own, "other").status_code == 403
    assert own.get("/v1/tokens", params={"tenant": "other"}).status_code == 403
    made = made_by(everywhere, "other").json()
    offspring = TestClient(client.app, headers={"Authorization": f"Bearer {made['token']}"})
    assert made_by(offspring, "default").status_code == 403
    assert "--role admin" in keep.run("token", "create", "--role", "agent", "--all-tenants")[2]


def test_a_subject_in_a_header_is_never_ignored(built, client):
    http, header = client("privacy"), {"Sourcekeep-Subject": "bobby-s"}
    assert http.get("/v1/export", headers=header).json()["subject"] == "bobby-s"
    assert http.get("/v1/events", headers=header, params=A).status_code == 422
    assert http.post("/v1/erasures", headers=header, json={"history": "ticket-one"}).status_code == 422
    for unusable in ("", "%ff"):
        assert http.get("/v1/events", headers={"Sourcekeep-Subject": unusable}).status_code == 422
