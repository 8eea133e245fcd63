import asyncio
import dataclasses
import logging
import subprocess
import sys

import pytest

import sourcekeep
from sourcekeep import AsyncClient, Client, errors, results
from sourcekeep.client import methods, replies
from support.keep import PEOPLE, event
from support.outside import wait_for

ALL = "agent", "operator", "privacy"


def test_importing_the_package_loads_nothing_heavy_and_the_sdk_none_of_the_server():
    script = """if True:
        import sys, sourcekeep
        assert not {"httpx2", "pydantic", "cryptography"} & set(sys.modules)
        [getattr(sourcekeep, name) for name in sourcekeep.__all__]
        assert not {"sqlalchemy", "numpy", "mem0", "langgraph", "agents", "sourcekeep.ledger"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(sourcekeep, "nothing")


def test_the_everyday_routes(served, monkeypatch, caplog):
    monkeypatch.setattr(methods, "_PAGE", 2)
    caplog.set_level(logging.INFO, "httpx2")
    client = served.client(*ALL)
    assert [client.append(PEOPLE).events, client.append(iter(PEOPLE)).duplicates] == [5, 5]
    assert [each.text for each in client.events()] == [each["text"] for each in PEOPLE]
    assert len(client.events(limit=3)) == 3
    served.keep("store", "add", "notes", "--kind", "notes")
    assert not client.recoverable("notes")
    assert client.wait(client.repair("notes")).result["activated"]
    assert client.wait(client.drill("notes").id).state == "succeeded"
    verdict = client.recoverable("notes")
    assert verdict and verdict.evidence == results.Evidence(5, 5) and verdict.last_drill.passed
    assert len(client.items("notes", subject="alice-s")) == 3
    hit = client.search("notes", "order", subject="alice-s", k=1)[0]
    assert hit.sources == [results.Source("alice-s", "ticket-one", "1")]
    with pytest.raises(dataclasses.FrozenInstanceError):
        hit.text = ""
    assert "QX-7F3K" in client.context("notes", "order", subject="alice-s").context
    hold = client.add_hold("alice-s", reason="case")
    assert client.holds() == [hold]
    with pytest.raises(errors.Denied) as blocked:
        client.erase(subject="alice-s")
    assert (blocked.value.code, blocked.value.details["holds"]) == ("blocked", [hold.id])
    assert client.erase(subject="alice-s", defer=True).deferred == 3
    assert client.release_hold(hold.id).erasures[0]["events"] == 3
    assert "/v1/stores/notes/items" in caplog.text and "alice" not in caplog.text


def test_the_async_client_has_the_same_methods(served):
    served.keep("store", "add", "notes", "--kind", "notes")

    async def story(token):
        async with AsyncClient(served.url, token) as client:
            await asyncio.gather(*(client.append([each]) for each in PEOPLE))
            assert (await client.wait(await client.repair("notes"))).state == "succeeded"
            with pytest.raises(errors.NotFound):
                await client.items("absent", subject="bobby-s")
            return await client.items("notes", subject="bobby-s")

    assert len(asyncio.run(story(served.token(*ALL)))) == 2


def test_a_job_can_time_out_and_be_cancelled(served, server):
    served.keep.configure(server.settings())
    served.keep.ingest(PEOPLE)
    served.keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    server.write, client = server.hang, served.client("operator")
    job = client.drill("notes")
    wait_for(lambda: server.seen)
    with pytest.raises(errors.TimedOut):
        client.wait(job, timeout=0.05)
    client.cancel(job)
    assert client.wait(job).state == "cancelled"


def test_problems_become_the_errors_that_they_were(served):
    agent = served.client("agent")
    agent.append([event("a", "h", "1", "cut \ud83d")])
    for kind, call in [
        (errors.Denied, agent.events),
        (errors.Conflict, lambda: agent.append([event("a", "h", "1", "other")])),
        (errors.BadInput, lambda: agent.append([{"text": "no subject"}])),
        (errors.BadInput, lambda: agent.append([{"text": object()}])),
        (errors.UsageError, lambda: agent.search("notes", "x", k=0)),
        (errors.UsageError, lambda: agent.items("../events")),
        (errors.UsageError, lambda: served.client("privacy").erase(subject="", history="h")),
        (errors.UsageError, lambda: Client("127.0.0.1", "token")),
        (errors.UsageError, lambda: Client(served.url, "")),
        (errors.Unauthenticated, Client(served.url, "wrong").holds),
    ]:
        with pytest.raises(kind):
            call()
    served.fault = "lost"
    with pytest.raises(errors.Unreachable):
        agent.holds()
    served.fault = 200
    with pytest.raises(errors.SourcekeepError, match="lacks fields"):
        agent.holds()


def test_fields_and_states_of_a_newer_server_are_accepted():
    job = {"id": "j", "kind": "k", "store": "s", "state": "new", "created": "", "progress": None, "result": None}
    assert replies.to_result(results.Job, job | {"later": 1}) == results.Job(**job)


def test_no_address_names_a_subject_or_a_history(served, monkeypatch):
    subject, history = "Zoë walrus+50%/\n李", "narwhal & co"
    served.keep.ingest([*PEOPLE, event(subject, history, "1", "My order is WW-1234."), event(subject, "h", "1", "Hi.")])
    served.keep.build("notes")
    client, addresses, app = served.client(*ALL), [], served._app

    async def watching(scope, receive, send):
        addresses.append(scope["raw_path"] + scope["query_string"])
        await app(scope, receive, send)

    monkeypatch.setattr(served, "_app", watching)
    client.add_hold("alice-s", reason="case")
    assert [each.text for each in client.events(subject=subject, history=history)] == ["My order is WW-1234."]
    assert {item.sources[0].subject for item in client.items("notes", subject=subject)} == {subject}
    assert client.recoverable("notes", subject=subject).evidence.required == 2
    assert client.holds(subject=subject) == client.erasure_requests(subject=subject) == []
    assert not [address for address in addresses if b"walrus" in address or b"narwhal" in address]


def test_a_reply_that_ignored_the_subject_is_refused(served, monkeypatch):
    served.keep.ingest(PEOPLE)
    client, app = served.client("privacy"), served._app

    async def dropping_headers(scope, receive, send):
        kept = [(name, value) for name, value in scope["headers"] if not name.startswith(b"sourcekeep-")]
        await app({**scope, "headers": kept}, receive, send)

    monkeypatch.setattr(served, "_app", dropping_headers)
    with pytest.raises(errors.SourcekeepError, match="Sourcekeep-Subject"):
        client.events(subject="alice-s")


def test_no_list_of_items_is_cut_in_silence(served, caplog):
    served.keep.ingest(PEOPLE)
    served.keep.build("notes", None, "--max-bytes", 30)
    client = served.client("agent")
    assert len(client.items("notes", subject="alice-s")) == 3
    assert len(client.items("notes", subject="alice-s", capped=True)) == 1
    assert "2 notes did not fit" in caplog.text
    assert "leaves out 2 notes" in served.keep.run("store", "items", "notes", "--subject", "alice-s", "--json")[2]
    assert len(served.keep.items("notes", "--all")) == 5
