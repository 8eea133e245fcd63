"""A span that waits for the rest of its trace is durable, sealed, and within reach of an erasure."""

from contextlib import closing, contextmanager

import pytest
from fastapi.testclient import TestClient

from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.server.server import create_app
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.deletion import key_backup_file
from sourcekeep.ledger.histories import waiting_traces
from sourcekeep.ledger.importers import live_traces
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.ledger.keys import waiting_keys
from sourcekeep.ledger.keys.key_file import KeyFile
from support.histories import otlp
from support.keep import START, event
from support.spans import AGENT, HELLO, TOOL, call, named, said, send, span

pytestmark = pytest.mark.both_backends
ANNS = {"user.id": "ann"}
GREETING = [("ann", "chat", "user", "Hi"), ("ann", "chat", "assistant", "Hello")]


@pytest.fixture
def agent(client):
    return client("agent")


@contextmanager
def another_server(keep, agent):
    """It shares nothing with the first but the ledger, as a replica does, or the same server after a crash."""
    with closing(Service(keep.place)) as service:
        yield TestClient(create_app(service, Jobs(service)), headers=agent.headers)


def orphan(trace, text, attributes=ANNS):
    return span(trace, 2, 0, call(text, "Noted") | attributes, parent=1)


def pieces_that_open(keep, service, rows):
    """Put back some rows, as from an old copy of the database, and return what today's keys open of them."""
    keep.sql("DELETE FROM waiting_pieces")
    for row in rows:
        keep.sql(f"INSERT INTO waiting_pieces VALUES ({', '.join('?' * len(row))})", *row)
    loaded = waiting_traces.load(service.ledger, "default", {row[0] for row in rows})
    return [body for trace in loaded.traces.values() for body in trace.bodies]


def test_each_span_of_a_trace_may_go_to_another_server(keep, agent):
    spans = [
        span(1, 2, 1, call("Where is parcel QX-77?", "I will look."), parent=1),
        span(1, 4, 4, call("Find it", "In Leiden"), parent=3),
        span(1, 3, 3, TOOL, parent=1),
    ]
    for each in spans:
        with another_server(keep, agent) as other:
            send(other, each)
    assert keep.texts() == []
    assert b"QX-77" not in keep.bytes_at_rest()

    keep("keys", "rotate")
    send(agent, span(1, 1, 0, AGENT | named()))
    assert [each[2:] for each in said(keep, "--subject", "ann", "--history", "chat")] == [
        ("user", "Where is parcel QX-77?"),
        ("assistant", "I will look."),
        ("system", "Find it"),
        ("assistant", "In Leiden"),
    ]
    keep("verify")


def test_an_erasure_takes_what_waits_of_its_subject_and_leaves_the_rest(keep, agent, service):
    send(agent, orphan(1, "Ann's secret"), orphan(2, "Bob's words", {"user.id": "bob"}))
    send(agent, orphan(3, "Ann's in a shared trace"), span(3, 3, 1, call("Cat's", "Yes") | {"user.id": "cat"}, 1))
    before = keep.sql("SELECT * FROM waiting_pieces")

    assert keep("erase", "--subject", "ann", "--yes")["receipt"]["status"] == "complete"
    after = keep.sql("SELECT * FROM waiting_pieces")
    assert pieces_that_open(keep, service, before) == []
    left = b" ".join(pieces_that_open(keep, service, after))
    assert b"Ann" not in left and b'"ann"' not in left

    keep.advance(301)
    keep("sweep")
    assert sorted(keep.texts()) == ["Bob's words", "Cat's", "Noted", "Yes"]
    assert keep.sql("SELECT * FROM waiting_pieces") == []


@pytest.mark.sqlite_only
@pytest.mark.parametrize("erased", [(), ("--history", "chat")])
def test_an_erasure_covers_a_nameless_span_that_waits_although_the_agents_clock_is_ahead(keep, agent, erased):
    ahead = START + 120
    keep.ingest([event("ann", "chat", "1", "Earlier")])
    send(agent, span(1, 2, 0, call("Secret", "Noted"), parent=1, start=ahead))
    keep.advance(1)
    keep("erase", "--subject", "ann", *erased, "--yes")
    keep.advance(1)
    send(agent, span(1, 1, 0, named(), start=ahead), span(2, 1, 5, HELLO | named(), start=ahead))
    assert said(keep) == GREETING


def test_no_erasure_takes_the_waiting_spans_of_someone_who_is_held(keep, agent):
    keep("hold", "add", "--subject", "ann", "--reason", "A dispute")
    send(agent, span(1, 2, 0, HELLO | ANNS, parent=1), orphan(2, "Bob's words", {"user.id": "bob"}))
    keep("erase", "--subject", "ann", "--yes", exit=5)
    keep("erase", "--subject", "ann", "--defer", "--yes", exit=5)
    leavers = keep.folder / "leavers.txt"
    leavers.write_text("ann\nbob\n")
    keep("erase", "--subjects-from", leavers, "--defer", "--yes", exit=5)
    keep("tenant", "close", "default", "--yes", exit=5)

    send(agent, span(1, 1, 0, named()), span(2, 1, 0, named("bob")))
    assert said(keep) == GREETING
    assert keep("erase", "--subject", "ann", "--defer", "--yes")["deferred"] == 2


@pytest.mark.sqlite_only
def test_the_rest_of_an_erased_trace_is_not_filed_under_the_default_subject(keep, agent):
    keep.configure('[traces]\nsubject = "me"')
    send(agent, orphan(1, "Secret"))
    keep("erase", "--subject", "ann", "--yes")
    send(agent, span(1, 3, 2, call("Secret", "Noted", "More", "Yes"), parent=1))
    assert send(agent, span(1, 1, 0, AGENT))["partialSuccess"]["rejectedSpans"] == "1"
    assert keep.texts() == []


@pytest.mark.sqlite_only
def test_erasing_a_history_or_closing_the_tenant_takes_what_waits_for_it(keep, agent, service):
    keep.ingest([event("ann", name, "1", "Earlier") for name in ("one", "two")])
    for trace, name in enumerate(("one", "two"), 1):  # The root has come, but not the span between.
        late = span(trace, 3, 1, call(f"Waits for {name}", "Yes"), parent=2)
        send(agent, span(trace, 1, 0, named(conversation=name)), late)

    keep("erase", "--subject", "ann", "--history", "one", "--yes")
    left = b" ".join(pieces_that_open(keep, service, keep.sql("SELECT * FROM waiting_pieces")))
    assert b"Waits for one" not in left and b"Waits for two" in left

    keep("tenant", "close", "default", "--yes")
    assert keep.sql("SELECT * FROM waiting_pieces") == []


@pytest.mark.sqlite_only
def test_an_erasure_in_the_middle_of_a_request_is_not_undone_by_it(keep, agent, service, monkeypatch):
    send(agent, orphan(1, "Secret"))
    replace = waiting_traces.replace

    def erase_first(*arguments):
        monkeypatch.setattr(waiting_traces, "replace", replace)
        keep("erase", "--subject", "ann", "--yes")
        return replace(*arguments)

    monkeypatch.setattr(waiting_traces, "replace", erase_first)
    assert send(agent, span(1, 3, 2, TOOL, parent=1)) == {}
    [context] = pieces_that_open(keep, service, keep.sql("SELECT * FROM waiting_pieces"))
    assert b"Secret" not in context and b'"ann"' not in context


@pytest.mark.sqlite_only
def test_a_span_whose_root_never_comes_is_recorded_in_the_end(keep, client, agent, service, caplog):
    scheduler = Scheduler(service, client.jobs)
    send(agent, orphan(1, "Hi"), orphan(2, "Nobody's", {}))
    rows = keep.sql("SELECT * FROM waiting_pieces")
    scheduler.record_overdue_spans()
    assert keep.texts() == []

    keep.advance(301)
    scheduler.record_overdue_spans()
    assert keep.texts() == ["Hi", "Noted"] and "no span of its trace has 'user.id'" in caplog.text
    assert keep.sql("SELECT * FROM waiting_pieces") == []
    scheduler.sweep()
    assert pieces_that_open(keep, service, rows) == []


@pytest.mark.sqlite_only
def test_a_trace_that_grows_too_large_waits_no_longer_and_keeps_its_names(keep, agent, monkeypatch):
    monkeypatch.setattr(live_traces, "MAX_TRACE_BYTES", 1400)
    send(agent, orphan(1, "Hi"))
    assert keep.texts() == []
    send(agent, span(1, 3, 1, {}, parent=1), span(1, 4, 1, {}, parent=1))
    assert keep.texts() == ["Hi", "Noted"]
    send(agent, span(1, 5, 2, call("Hi", "Noted", "More", "Yes"), parent=1), span(1, 1, 0, {}))
    assert keep.texts("--subject", "ann") == ["Hi", "Noted", "More", "Yes"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("failing", [(Ingest, "add"), (waiting_traces, "replace")])
def test_what_waited_survives_a_write_that_fails(keep, agent, monkeypatch, failing):
    def fail(*arguments):
        raise StorageFailure("The disk is full.")

    root = span(1, 1, 0, AGENT | named())
    send(agent, span(1, 3, 2, HELLO, parent=2), span(1, 2, 1, AGENT, parent=1))
    with monkeypatch.context() as broken:
        broken.setattr(*failing, fail)
        assert agent.post("/v1/traces", json=otlp(root)).status_code == 503
    send(agent, root)
    assert said(keep) == GREETING


@pytest.mark.sqlite_only
@pytest.mark.parametrize("step", ["set_mark", "put", "destroy"])
def test_a_renewal_of_the_key_that_is_interrupted_loses_nothing_and_leaves_no_key(
    keep, agent, service, monkeypatch, step
):
    def fail(*arguments):
        raise StorageFailure("The disk is full.")

    send(agent, span(1, 2, 0, HELLO, parent=1))
    with monkeypatch.context() as broken, pytest.raises(StorageFailure):
        broken.setattr(KeyFile, step, fail)
        waiting_traces.renew_key(service.ledger)
    send(agent, orphan(2, "Meanwhile"))
    before = keep.sql("SELECT * FROM waiting_pieces")

    waiting_traces.renew_key(service.ledger)
    send(agent, span(1, 1, 0, named()))
    assert said(keep) == GREETING
    assert pieces_that_open(keep, service, before) == []


@pytest.mark.sqlite_only
def test_no_key_backup_opens_what_waits(keep, agent):
    send(agent, orphan(1, "Secret"))
    keep("keys", "backup", keep.folder / "keys.backup")
    backup = key_backup_file.read(keep.folder / "keys.backup", b"only for tests")
    assert backup.keys and all(key.id.kind != waiting_keys.KIND for key in backup.keys)


@pytest.mark.sqlite_only
def test_a_restore_brings_back_no_erased_span(keep, agent):
    send(agent, orphan(1, "Secret"))
    keep("backup", keep.folder / "backup.db")
    keep("erase", "--subject", "ann", "--yes")
    keep("restore", keep.folder / "backup.db", "--yes")
    keep.advance(301)
    keep("sweep")
    assert keep.texts() == [] and keep.sql("SELECT * FROM waiting_pieces") == []


@pytest.mark.sqlite_only
def test_an_erasure_is_incomplete_while_spans_wait_under_another_spelling(keep, agent):
    send(agent, orphan(1, "Secret", {"user.id": "Ann"}))
    erased = keep("erase", "--subject", "ann", "--yes", exit=1)
    assert erased["receipt"]["status"] == "incomplete"
    assert erased["similar_subjects"] == ["(another spelling, in spans that wait)"]

    keep("erase", "--subject", "Ann", "--yes")
    assert keep("erase", "--subject", "ann", "--yes")["receipt"]["status"] == "complete"


@pytest.mark.sqlite_only
def test_a_list_is_incomplete_only_for_whoever_waits_under_another_spelling(keep, agent):
    send(agent, orphan(1, "Secret", {"user.id": "Ann"}), orphan(2, "His own", {"user.id": "bob"}))
    erased = keep("erase", "--subjects-from", keep.file(b"ann\nbob\n"), "--yes", exit=1)
    assert [each["receipt"]["status"] for each in erased["subjects"]] == ["incomplete", "complete"]
