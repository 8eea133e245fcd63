"""POST /v1/traces takes OTLP, and records what an import of the same spans would."""

import gzip
import json
import random
import zlib

import pytest
from fastapi.testclient import TestClient
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from support.histories import otlp
from support.keep import DAY, event
from support.spans import AGENT, HELLO, TOOL, as_protobuf, call, named, said, send, span

pytestmark = pytest.mark.sqlite_only
PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def agent(client):
    return client("agent")


def chat(user, first_trace):
    """Return spans in the order in which they end. Only the roots say whose they are."""
    one, two, three, four = range(first_trace, first_trace + 4)
    root = AGENT | named(user)
    return [
        span(one, 2, 1, call("Where is it?", "I will look."), parent=1),
        span(one, 4, 4, call("Find the parcel", "In Leiden"), parent=3),
        span(one, 3, 3, TOOL, parent=1),
        span(one, 1, 0, root),
        span(two, 3, 12, call("Where is it?", "I will look.", "Thanks", "Welcome"), parent=2),
        span(two, 2, 11, {}, parent=1),
        span(two, 1, 10, root),
        span(three, 1, 20, call("Again", "Done") | root),
        span(four, 1, 30, call("Again", "Done") | root),
    ]


def test_the_official_exporter_feeds_a_real_server(served):
    exporter = OTLPSpanExporter(
        f"{served.url}/v1/traces", headers={"Authorization": f"Bearer {served.agent}"}, compression=Compression.Gzip
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("agent")
    for texts in (("Hi", "Hello"), ("Hi", "Hello", "Grüße 👋", "Bye")):
        with tracer.start_as_current_span("invoke_agent", attributes={"user.id": 17, "session.id": "chat"}):
            tracer.start_span("chat", attributes=call(*texts)).end()
    provider.shutdown()

    assert served.answered["/v1/traces"] == 4
    assert served.said("--subject", "17", "--history", "chat") == [
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("user", "Grüße 👋"),
        ("assistant", "Bye"),
    ]


def test_spans_that_come_one_by_one_give_what_their_file_gives(keep, agent):
    for each in chat("ann", 1):
        assert send(agent, each) == {}
    file = keep.file(json.dumps(otlp(*chat("ann", 1))).encode())
    assert keep("ingest", file)["events"] == 0

    keep("ingest", file, "--tenant", "other")
    live, imported = (keep("events", "--tenant", tenant)["events"] for tenant in ("default", "other"))
    fields = ("subject", "history", "role", "text", "time")
    assert [[each[field] for field in fields] for each in live] == [
        [each[field] for field in fields] for each in imported
    ]
    assert [each["text"] for each in live if each["role"] == "user"] == ["Where is it?", "Thanks", "Again", "Again"]


def test_late_repeated_and_split_spans_give_each_message_once(keep, agent):
    keep("ingest", keep.file(json.dumps(otlp(*chat("filed", 1))).encode()))
    expected = sorted(event[1:] for event in said(keep))
    everything = []
    for seed in range(1, 7):
        chance = random.Random(seed)
        spans = chat(f"user-{seed}", 10 * seed)
        everything += spans
        spans += chance.sample(spans, 3)
        chance.shuffle(spans)
        while spans:
            size = chance.randint(1, 3)
            assert send(agent, *spans[:size]) == {}
            del spans[:size]
        assert sorted(event[1:] for event in said(keep, "--subject", f"user-{seed}")) == expected, seed
    assert keep("ingest", keep.file(json.dumps(otlp(*everything)).encode()))["events"] == 0


def test_a_span_that_names_its_subject_and_conversation_is_durable_at_once(keep, agent):
    send(agent, span(1, 2, 0, HELLO | named(), parent=1))
    assert keep.texts() == ["Hi", "Hello"]

    send(agent, span(1, 4, 3, call("Look it up", "Found") | named(), parent=3))
    send(agent, span(1, 3, 2, TOOL, parent=1))
    assert [event[2:] for event in said(keep)[2:]] == [("system", "Look it up"), ("assistant", "Found")]


def test_the_subject_is_the_traces_the_requests_or_the_settings(keep, agent, service):
    rejected = send(agent, span(1, 1, 0, HELLO), span(2, 1, 0, HELLO | named("ann")), span(3, 1, 0, {}))
    assert rejected["partialSuccess"]["rejectedSpans"] == "1"
    assert "'user.id'" in rejected["partialSuccess"]["errorMessage"]

    keep.configure('[traces]\nsubject = "me"\nsubject_field = "enduser.id"\nretention = "short"')
    send(agent, span(4, 1, 0, HELLO | {"subject": "Invoice"}), span(5, 1, 0, HELLO | {"enduser.id": "bob"}))
    send(agent, span(6, 1, 0, HELLO), headers={"Sourcekeep-Subject": "cat"})
    classes = {each["subject"]: each["retention"] for each in keep("histories")["histories"]}
    assert classes == {"ann": "standard", "me": "short", "bob": "short", "cat": "short"}


def test_a_conversation_keeps_its_subject_in_a_later_trace(keep, agent):
    keep.configure('[traces]\nsubject = "me"')
    chat = {"session.id": "chat"}
    send(agent, span(1, 1, 0, HELLO | named("ann")))
    keep.advance(3600)
    send(agent, span(2, 1, 5, call("More", "Sure") | chat))
    assert keep.texts("--subject", "ann") == ["Hi", "Hello", "More", "Sure"]

    keep("erase", "--subject", "ann", "--yes")
    assert send(agent, span(3, 1, 9, call("Hi", "Hello", "Next", "Yes") | chat))["partialSuccess"]
    send(agent, span(4, 1, 9, call("Mine", "Yes") | chat), params={"subject": "bob"})
    assert said(keep) == [("bob", "chat", "user", "Mine"), ("bob", "chat", "assistant", "Yes")]


def test_a_conversation_that_has_expired_lends_no_subject_even_before_the_sweep(keep, agent):
    keep.configure('[traces]\nretention = "short"')
    send(agent, span(1, 1, 0, HELLO | named("ann"), start=keep.clock.now()))
    keep.advance(10 * DAY)
    later = span(2, 1, 0, call("More", "Sure") | {"session.id": "chat"}, start=keep.clock.now())
    assert send(agent, later)["partialSuccess"]["rejectedSpans"] == "1"
    assert keep.texts() == []


def test_an_imported_history_of_the_same_name_lends_no_subject(keep, agent):
    keep.configure('[traces]\nsubject = "me"')
    keep.ingest([event("ann", "chat", "1", "Hers")])
    send(agent, span(1, 1, 0, HELLO | {"session.id": "chat"}))
    assert keep.texts("--subject", "me") == ["Hi", "Hello"]


def test_no_span_brings_back_what_was_erased(keep, agent):
    first = span(1, 1, 0, call("Hi", "Secret") | named())
    send(agent, first, span(2, 2, 5, call("Waiting", "Secret"), parent=1))
    keep("erase", "--subject", "ann", "--yes")
    keep.advance(100)
    now = keep.clock.now() - 50

    assert send(agent, first, span(2, 1, 4, named())) == {}
    send(agent, span(3, 1, 0, call("Hi", "Secret", "New chat", "Sure") | named(conversation="other"), start=now))
    send(agent, span(4, 1, 5, call("Hi", "Welcome back") | named(), start=now))
    assert keep.texts() == ["New chat", "Sure", "Hi", "Welcome back"]


def test_an_erased_event_stays_gone_when_its_trace_comes_again(keep, agent):
    first, second = (span(trace, 1, 10 * trace, call("Secret", f"Reply {trace}") | named()) for trace in (1, 2))
    send(agent, second)
    [secret, _] = keep("events")["events"]
    keep("erase", "--subject", "ann", "--history", "chat", "--event", secret["id"], "--yes")
    send(agent, first, second)
    assert sorted(keep.texts()) == ["Reply 1", "Reply 2"]


def test_tenants_and_tied_tokens_keep_to_their_own(keep, client, agent):
    send(agent, span(1, 2, 0, call("Private", "Yes"), parent=1))
    send(client("agent", options=["--tenant", "other"]), span(1, 1, 0, named("eve")))
    tied = client("agent", options=["--subject", "bob"])
    send(tied, span(1, 1, 0, named("bob")))
    assert keep.texts() == keep.texts("--tenant", "other") == []

    others = span(2, 1, 0, HELLO | named("ann"))
    assert tied.post("/v1/traces", json=otlp(others)).status_code == 403
    assert send(tied, others, span(3, 1, 0, HELLO | named("bob")))["partialSuccess"]["rejectedSpans"] == "1"
    assert {event[0] for event in said(keep)} == {"bob"}


def test_each_encoding_is_answered_in_kind(keep, agent):
    spans = span(1, 1, 0, HELLO | named()), span(2, 1, 0, HELLO)
    for encoding, compress in (("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)):
        compressed = {"Content-Encoding": encoding}
        reply = agent.post("/v1/traces", content=compress(as_protobuf(*spans)), headers=PROTOBUF | compressed)
        assert reply.headers["content-type"] == PROTOBUF["Content-Type"]
        assert ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans == 1
        body = json.dumps(otlp(spans[0]) | {"newField": 1}).encode()
        reply = agent.post("/v1/traces", content=compress(body), headers=JSON | compressed)
        assert (reply.headers["content-type"], reply.json()) == (JSON["Content-Type"], {})
    assert keep.texts() == ["Hi", "Hello"]
    empty = agent.post("/v1/traces", headers=PROTOBUF)
    assert (empty.status_code, empty.content) == (200, b"")


def test_a_refusal_is_a_status_with_the_code_that_otlp_asks_for(keep, client, agent, monkeypatch):
    keep.configure("[limits]\nmax_request_bytes = 4096")
    monkeypatch.setattr("sourcekeep.api.http.otlp._MAX_MESSAGES", 100)
    good = as_protobuf(span(1, 1, 0, HELLO | named()))
    zipped = {"Content-Encoding": "gzip"}
    for http, body, headers, status, words in [
        (TestClient(client.app), good, PROTOBUF, 401, "token"),
        (client("auditor"), good, PROTOBUF, 403, "roles"),
        (agent, good[:-3], PROTOBUF, 400, "protobuf"),
        (agent, b"\xff" * 20, PROTOBUF, 400, "protobuf"),
        (agent, b"\n\x00" * 101, PROTOBUF, 413, "100 protobuf messages"),
        (agent, good, PROTOBUF | zipped, 400, "gzip"),
        (agent, gzip.compress(good)[:-3], PROTOBUF | zipped, 400, "gzip"),
        (agent, gzip.compress(bytes(5000)), PROTOBUF | zipped, 413, "decompressed"),
        (agent, bytes(5000), PROTOBUF, 413, "max_request_bytes"),
        (agent, good, PROTOBUF | {"Content-Encoding": "br"}, 415, "Content-Encoding"),
        (agent, b"{", JSON, 400, "JSON"),
        (agent, b"[]", JSON, 400, "object"),
        (agent, b'{"resourceSpans": [{"scopeSpans": 1}]}', JSON, 400, "scopeSpans"),
        (agent, b"{}", {"Content-Type": "text/plain"}, 415, "Content-Type"),
    ]:
        reply = http.post("/v1/traces", content=body, headers=headers)
        if headers["Content-Type"] == PROTOBUF["Content-Type"]:
            message = Status.FromString(reply.content).message
        else:
            message = reply.json()["message"]
        assert reply.status_code == status and words in message, (body[:20], message)
    assert keep.texts() == []
