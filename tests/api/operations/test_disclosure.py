"""Nobody is shown, or can find out, text that is not theirs to read."""

import json

import pytest

from support.keep import PEOPLE, event

ALICE = {"subject": "alice-s"}
GOSSIP = event("bobby-s", "gossip", "1", "My locker code is 4471.", also_about=["alice-s"])
GUESSES = [[{**ALICE, "question": "Which order?", "answer": answer}] for answer in ("QX-7F3K", "QX-0000")]


@pytest.fixture
def shared(keep):
    """Bobby has a history that is also about Alice, with a note and a probe that come from it."""
    keep.ingest([*PEOPLE, GOSSIP])
    keep.build("notes")
    keep("store", "probes", "notes", keep.file([{"subject": "bobby-s", "question": "Which code?", "answer": "4471"}]))
    return keep


def test_an_export_lists_other_peoples_histories_without_their_text(shared, client, console):
    http, page = client("privacy"), console("privacy").subject("alice-s")
    for export in (
        shared("export", "--subject", "alice-s"),
        http.get("/v1/export", params=ALICE).json(),
        page.press("Everything", format="json").reply.json(),
    ):
        assert "locker" not in json.dumps(export) and export["probes"] == []
        assert "gossip" in [history["history"] for history in export["histories"]]
        assert (len(export["events"]), export["withheld"]) == (3, 1)
    assert "locker" not in page.subject("alice-s").press("Everything", format="csv").reply.text


def test_other_peoples_text_is_exported_when_it_is_asked_for(shared, client, console):
    asked = {**ALICE, "include_others": True}
    for export in (
        shared("export", "--subject", "alice-s", "--include-others"),
        client("privacy").get("/v1/export", params=asked).json(),
        console("privacy").subject("alice-s").press("Everything", format="json", include_others="on").reply.json(),
    ):
        assert "locker" in json.dumps(export["events"]) and "locker" in json.dumps(export["stores"])
        assert (len(export["probes"]), export["withheld"]) == (1, 0)
    assert client("privacy", options=["--subject", "alice-s"]).get("/v1/export", params=asked).status_code == 403


def test_only_a_reader_of_events_can_test_guesses_at_them(built, server, client):
    built.configure(server.settings())
    operator, reader = client("operator"), client("operator", "privacy")
    plan = {"name": "m", "store": "notes", "old_reader": "remote", "new_reader": "remote"}
    schema = {"predicates": {"guess": {"patterns": ["(?P<object>QX-7F3K)"]}}}
    for method, path, body in [
        *(("POST", "stores/notes/probes", {"probes": guess}) for guess in GUESSES),
        ("POST", "migrations", {**plan, "probes": GUESSES[0]}),
        ("POST", "stores", {"name": "facts", "kind": "kg", "schema": schema}),
        ("PATCH", "stores/facts", {"schema": schema}),
    ]:
        denied = operator.request(method, f"/v1/{path}", json=body)
        assert (denied.status_code, "events.read" in denied.text) == (403, True), path
        assert reader.request(method, f"/v1/{path}", json=body).is_success, path
    assert operator.post("/v1/migrations", json=plan).is_success
    assert "probes.add" in [entry["action"] for entry in built("audit", "--subject", "alice-s")["entries"]]


def test_an_agent_searches_an_index_but_cannot_list_it(built, server, client, console):
    built.configure(server.settings())
    built.ingest([event("alice-s", "chat", "1", "Hello there, walrus.", role="assistant")])
    built.build("index", "embeddings", "--embedder", "remote")
    agent = client("agent")
    for listing in ("items", "links"):
        assert agent.get(f"/v1/stores/index/{listing}", params=ALICE).status_code == 403
    assert len(agent.get("/v1/stores/notes/items", params=ALICE).json()["items"]) == 3
    assert "walrus" in agent.post("/v1/stores/index/search", json={**ALICE, "query": "walrus"}).text
    assert "walrus" in client("privacy").get("/v1/stores/index/items", params=ALICE).text
    page = console("agent").subject("alice-s")
    assert "walrus" not in page.text
    assert "walrus" in page.press("Search index", query="hello").text
    assert "walrus" in console("privacy").subject("alice-s").follow("Memory").text
