import inspect
import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import sourcekeep
from sourcekeep import Client, errors, results
from sourcekeep.api.library import local_ledger
from support import histories
from support.keep import PEOPLE, event
from support.outside import ROOT, wait_for


@pytest.fixture
def ledger(served):
    with sourcekeep.open(served.keep.home, served.keep.keys) as opened:
        yield opened


@pytest.fixture(params=["library", "client"])
def front(request, served):
    if request.param == "library":
        return request.getfixturevalue("ledger")
    return served.client("agent", "operator", "privacy", "auditor")


def parameters(method):
    return {name: (each.kind, each.default) for name, each in inspect.signature(method).parameters.items()}


def test_it_has_every_method_of_the_client_with_the_same_arguments():
    names = [name for name in dir(Client) if not name.startswith("_")]
    assert len(names) > 25
    for name in names:
        assert parameters(getattr(Client, name)).items() <= parameters(getattr(local_ledger.LocalLedger, name)).items()


def test_tokens_are_managed_alike_on_both_fronts(ledger, served):
    for front in (ledger, served.client("admin")):
        made = front.create_token(["agent"], label=" support-bot ")
        assert front.tokens()[-1].label == made.label == "support-bot" and made.token not in repr(made)
        assert front.revoke_token(made.id).revoked


def test_the_three_main_jobs_give_the_same_results_on_both_fronts(front, served):
    assert front.append(iter(PEOPLE), retention="standard") == results.Appended(3, 5, 0, [])
    assert sorted(each.events for each in front.histories(subject="alice-s")) == [1, 2]
    assert front.add_store("notes", "notes", drill_every="1d", max_tokens=5000).limits.max_tokens == 5000
    assert front.set_store("notes", max_tokens=None).options == {"writer": "extractive", "drill_every": "1d"}
    assert front.stores() == [front.store("notes")] and not front.recoverable("notes")

    assert front.wait(front.repair("notes")).result["activated"]
    assert front.wait(front.drill("notes").id).state == "succeeded"
    assert front.recoverable("notes").evidence == results.Evidence(5, 5) and front.recoverable("notes")
    assert front.search("notes", "order", subject="alice-s", k=1)[0].sources[0].id == "1"
    assert "QX-7F3K" in front.context("notes", "order", subject="alice-s").context
    assert [len(front.items("notes", limit=limit)) for limit in (None, 2, 0)] == [5, 2, 0]
    front.append([event("bobby-s", "ticket-three", "3", "My seat is 14C.")])
    assert front.wait(front.repair("notes", activate=False)).result["waiting"] and front.store("notes").waiting
    assert [item.text for item in front.diff("notes", subject="bobby-s", old=1).added] == ["My seat is 14C."]
    assert front.wait(front.activate("notes")).result["generation"] == 2 and front.recoverable_all()
    assert [len(front.events(limit=limit)) for limit in (None, 2, 0)] == [6, 2, 0]

    hold = front.add_hold("alice-s", reason="case")
    request = front.request_erasure("alice-s", id="mine")
    assert front.holds() == [hold] and [each.id for each in front.erasure_requests()] == [request.id]
    assert front.carry_out_request(request.id, defer=True).deferred == 3
    blocked, unknown = front.erase_subjects(["alice-s", "nobody"]).subjects
    assert (blocked.outcome, unknown.outcome, unknown.receipt["status"]) == ("blocked", "unknown", "complete")
    [receipt] = front.release_hold(hold.id).erasures
    assert front.receipt(receipt["id"]) == receipt
    (served.keep.folder / "receipt.json").write_text(json.dumps(receipt))
    served.keep("verify", "--receipt", served.keep.folder / "receipt.json")
    assert front.recoverable("notes").status == "unavailable"
    assert front.decline_request(front.request_erasure("bobby-s").id).state == "declined"
    assert front.erase(subject="bobby-s").events == 3 and front.sweep() == results.Swept(dry_run=False)
    assert front.remove_store("notes") is None and front.stores() == []


def test_both_fronts_adopt_and_publish(front, served):
    (served.keep.home / "theirs.md").write_text("- My order is QX-7F3K.\n")
    served.keep.configure(
        '[adoptable.theirs]\nkind = "markdown"\npath = "theirs.md"\n'
        '[sinks.ours]\nkind = "markdown"\npath = "ours.md"\nclasses = ["standard"]'
    )
    front.append(PEOPLE)
    assert front.adopt_store("agent", "theirs", subject="alice-s").adopted.items == 1
    front.add_store("notes", "notes")
    front.wait(front.repair("notes"))
    assert front.wait(front.publish("notes", "ours")).state == "succeeded"
    assert "QX-7F3K" in (served.keep.home / "ours.md").read_text()


def test_both_fronts_raise_the_same_errors(front):
    front.append([event("a", "h", "1", "cut \ud83d") | {"time": datetime.now(UTC)}])
    front.add_store("notes", "notes")
    for kind, call in [
        (errors.Conflict, lambda: front.append([event("a", "h", "1", "other")])),
        (errors.BadInput, lambda: front.append([{"text": "no subject"}])),
        (errors.BadInput, lambda: front.append([{"text": object()}])),
        (errors.UsageError, lambda: front.append({"subject": "a", "text": "not in a list"})),
        (errors.UsageError, lambda: front.search("notes", "x", k=0)),
        (errors.UsageError, lambda: front.search("notes", "x", mode="psychic")),
        (errors.UsageError, lambda: front.erase(subject=" ", history="h")),
        (errors.UsageError, lambda: front.erase(subject=17)),
        (errors.UsageError, lambda: front.erase()),
        (errors.UsageError, lambda: front.add_store("other", "diary")),
        (errors.UsageError, lambda: front.add_store("other", "notes", dril_every="1d")),
        (errors.UsageError, lambda: front.add_store("other", "notes", subject=17)),
        (errors.UsageError, lambda: front.add_store("other", "notes", subject=" ")),
        (errors.UsageError, lambda: front.wait(None)),
        (errors.Conflict, lambda: front.add_store("notes", "notes")),
        (errors.NotFound, lambda: front.repair("absent")),
        (errors.NotFound, lambda: front.wait("jb_absent")),
    ]:
        with pytest.raises(kind):
            call()
    assert len(front.events()) == 1


def test_it_reads_files_and_streams_and_adopts_a_file(ledger, tmp_path, monkeypatch):
    (table := tmp_path / "chat.csv").write_bytes("Who,Remark\nSam,Grüße\nAda,Hello\n".encode("cp1252"))
    options = {
        "subject": " ada ",
        "columns": {"text": "Remark", "name": "Who"},
        "roles": {"Sam": "assistant", "Ada": "user"},
    }
    assert ledger.ingest(str(table), **options, encoding="cp1252", dry_run=True).events == 2 and not ledger.events()
    assert ledger.ingest(table, **options, encoding="cp1252").events == 2
    assert ledger.ingest(io.BytesIO(b'{"text": "Bye"}\n{"text": 5}\n'), subject="ada").unreadable == 1
    monkeypatch.setattr(local_ledger, "_EVENTS_PER_PAGE", 2)
    said = [(each.role, each.text) for each in ledger.events(subject="ada")]
    assert said == [("assistant", "Grüße"), ("user", "Hello"), ("user", "Bye")]
    for files, options in [((), {}), (("",), {}), ((io.StringIO("x"),), {}), ((table,), {"encoding": "rot13"})]:
        with pytest.raises(errors.UsageError):
            ledger.ingest(*files, **options)
    with pytest.raises(errors.NotFound):
        ledger.ingest(tmp_path / "absent")
    (tmp_path / "MEMORY.md").write_text("- Ada says hello.\n")
    assert ledger.adopt_store("mine", tmp_path / "MEMORY.md", subject="ada").adopted.format == "markdown"


def test_it_is_bound_by_policy_and_by_its_tenant(ledger, served):
    ledger.append(PEOPLE)
    with sourcekeep.open(served.keep.home, served.keep.keys, tenant="other") as other:
        other.append([event("zed", "h", "1", "Hello")])
        assert [each.subject for each in other.events()] == ["zed"]
    served.keep.apply_rego('deny contains "not today" if input.action == "events.read"')
    with pytest.raises(errors.Denied, match="not today"):
        ledger.events()


def test_threads_share_it(ledger):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ledger.append([event("a", f"h{n % 3}", str(n), "Hello")]), range(12)))
    assert len(ledger.events()) == 12


def test_a_job_that_was_left_running_ends_for_the_next_program(served, server):
    served.keep.configure(server.settings())
    server.write = server.hang
    with sourcekeep.open(served.keep.home, served.keep.keys) as first:
        first.append(PEOPLE)
        first.add_store("notes", "notes", writer="remote")
        job = first.repair("notes")
        wait_for(lambda: server.seen)
        with pytest.raises(errors.TimedOut):
            first.wait(job, timeout=0.05)
    with pytest.raises(errors.UsageError, match="closed"):
        first.job(job)
    with sourcekeep.open(served.keep.home, served.keep.keys) as second:
        assert second.wait(job, timeout=60).state == "interrupted"
        assert second.store("notes").generation is None


def test_a_ledger_is_made_only_when_that_is_asked_for(tmp_path):
    home, keys = tmp_path / "home", tmp_path / "keys"
    with pytest.raises(errors.SourcekeepError, match="no ledger"):
        sourcekeep.open(home, keys)
    assert not home.exists()
    for expected in (1, 0):
        with sourcekeep.open(str(home), str(keys), create=True) as ledger:
            assert ledger.append(PEOPLE[:1]).events == expected
    for arguments in ({"home": ""}, {"home": home, "keys": keys, "tenant": "a b"}):
        with pytest.raises(errors.UsageError):
            sourcekeep.open(**arguments)


def test_the_manuals_example_runs_and_leaves_the_host_program_alone(tmp_path):
    [example] = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "docs/library.md").read_text())
    (tmp_path / "chats.jsonl").write_text(histories.openai([("user", "I live in Leiden.")]))
    program = f"""
import gc, logging, os, signal, threading
from sqlmodel import Field, SQLModel

class Mine(SQLModel, table=True):
    __tablename__ = "events"
    id: int = Field(primary_key=True)

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    variables = {{name for name in os.environ if "TELEMETRY" not in name and "USAGE_STATS" not in name}}
    waited_for = [thread for thread in threading.enumerate() if not thread.daemon]
    return list(SQLModel.metadata.tables), list(logging.root.handlers), handlers, variables, gc.isenabled(), waited_for

os.environ.update(SOURCEKEEP_HOME="home", SOURCEKEEP_KEYS="keys")
before = state()
{example}
assert state() == before, state()
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
