"""What one request can cost a real server, whose memory is capped."""

import gc
import json
import re
import resource
import socket
import tracemalloc
import urllib.error
import urllib.request
from base64 import b64decode, b64encode
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sourcekeep.capture import envelopes
from sourcekeep.ledger.importers.limits import too_many_values
from support.keep import event

MIB = 1 << 20
ROOM = 700 * MIB  # of data that the server may add to what it has once it is running
JSON = {"content-type": "application/json"}


def memory_of(process, field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@contextmanager
def capped(real, *roles):
    with real.serving(*roles) as http:
        assert http.post("/v1/events", json={"events": [event("first", "h", "1", "Hello.")]}).status_code == 200
        limit = memory_of(real.server, "VmData") + ROOM
        resource.prlimit(real.server.pid, resource.RLIMIT_DATA, (limit, limit))
        yield http


def cost_of(real, request):
    """Return the reply to a request, and how far the server's memory rose meanwhile."""
    Path(f"/proc/{real.server.pid}/clear_refs").write_text("5")  # which starts the peak afresh
    before = memory_of(real.server, "VmRSS")
    reply = request()
    return reply, memory_of(real.server, "VmHWM") - before


def repeated(piece, size):
    return (piece + b",") * (size // (len(piece) + 1)) + piece


def fields(count, width=24):
    return b",".join(b'"%0*d":0' % (width, number) for number in range(count))


def costly_bodies():
    """Each is within limits.max_request_bytes. Some have too many values, and the others a fault in every value."""
    one_event = b'{"events":[{"subject":"a","text":"x",%b}]}'
    yield "events", b'{"events":[%b]}' % repeated(b"{}", 60 * MIB), 413
    yield "events", b"{%b}" % fields(1_000_000, 8), 413
    yield "events", b'{"events":[],%b}' % fields(300_000), 422
    yield "events", one_event % fields(300_000), 422
    yield "events", one_event % (b'"also_about":[%b]' % repeated(b"0.12345678901234", 8 * MIB)), 422
    yield "events", one_event % (b'"more":[%b]' % repeated(b"[[]]", 8 * MIB)), 413
    yield "events", one_event % (b'"more":"\\ud83d%b' % (b"x" * 8 * MIB)), 422
    yield "events", b'{"%b":1}' % (b"x" * 8 * MIB), 422
    yield "events", b"[" * 8 * MIB, 413
    yield "capture/batches", b'{"entries":[%b]}' % repeated(b"0.12345678901234", 8 * MIB), 422
    yield "stores/notes/search", b'{"queries":[{%b}]}' % fields(300_000), 422
    yield "stores/notes/probes", b'{"probes":[{"sources":[{%b}]}]}' % fields(300_000), 422
    yield "migrations", b"{%b}" % fields(300_000), 422
    yield "stores", b"{%b}" % fields(300_000), 413


def test_a_refusal_costs_at_most_ten_times_the_request_and_large_requests_still_work(real):
    with capped(real, "agent", "operator") as http:
        for number, (route, body, status) in enumerate(costly_bodies()):
            reply, cost = cost_of(real, lambda: http.post(f"/v1/{route}", content=body, headers=JSON))  # noqa: B023
            assert (number, reply.status_code, cost <= 10 * len(body)) == (number, status, True), cost
            assert len(reply.content) < 2000
        no_subject = json.dumps({"events": [{"text": "x" * 20 * MIB + "\U0001f600"}]})
        for _ in range(10):  # together they would pass the cap, if refused bodies were kept
            assert http.post("/v1/events", content=no_subject, headers=JSON).status_code == 422
        events = [
            event("a", f"h{n % 20}", n, 'He said "{[1,2]}".', role="user", time=1.7e9, more={"tags": ["x", "y"]})
            for n in range(10_000)
        ]
        assert http.post("/v1/events", json={"events": events}).json()["events"] == 10_000
        entries = [b64encode(bytes(6000)).decode()] * 1000
        assert http.post("/v1/capture/batches", json={"entries": entries}).json()["entries"] == 1000


def traced(request):
    """Return the reply to a request that is served in this process, and the most memory that it took."""
    gc.collect()
    tracemalloc.start()
    try:
        return request(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_refusal_costs_at_most_ten_times_the_request_and_a_fixed_sum(client):
    http = client("agent")
    no_subject = b'{"events":[{"text":"x","more":[%b]}]}'
    pieces = (b"{}", b'{"a":0}', b"[0]", b'"ab"', '"\u0100"'.encode(), b"-6", b'{"":' * 50 + b"0" + b"}" * 50)
    bodies = [no_subject % repeated(piece, size) for piece in pieces for size in (90_000, 370_000)]
    bodies.append(no_subject % repeated(b'"ab"', 1_900_000))
    bodies.append(no_subject % (b"{%b}" % fields(100_000, 6)))
    for last in (b"{}", b'{"text":"x","time":"never"}'):
        bodies.append(b'{"subject":"a","events":[%b%b]}' % (b'{"text":"xy"},' * 9999, last))
    for body in bodies:
        reply, cost = traced(lambda: http.post("/v1/events", content=body, headers=JSON))  # noqa: B023
        assert reply.status_code in (413, 422)
        assert cost <= 8 * MIB + 10 * len(body), body[:60]


def test_honest_requests_that_are_dense_with_values_still_work(client):
    http = client("agent")
    tiny = [
        {"subject": "a", "history": "h", "id": n, "role": "user", "text": "ok", "time": 1.7e9} for n in range(10_000)
    ]
    token_ids = [{"text": "x", "tokens": list(range(10_000, 14_000))}] * 100
    ratings = [{"text": "x", "ratings": [1, 2, 3] * 1000}] * 100
    vectors = [{"text": "x", "vector": [-0.0123, 0.4567] * 768}] * 300
    for events in (tiny, token_ids, ratings, vectors):
        body = json.dumps({"subject": "a", "events": events}, separators=(",", ":"))
        assert http.post("/v1/events", content=body, headers=JSON).json()["events"] == len(events)


def test_a_file_is_sent_whole_without_being_held_and_can_be_started_again():
    from sourcekeep.api.http.downloads import SealedFile

    line = b"0123456789" * 1000 + b"\n"

    def send():
        with SealedFile() as file:
            file.write(b"erased meanwhile" * 100_000)
            file.seek(0)
            file.truncate()
            for _ in range(4000):
                file.write(line)
            received = sha256()
            for piece in file.in_base64():
                received.update(b64decode(piece))
            return received.digest()

    digest, cost = traced(send)
    assert digest == sha256(line * 4000).digest()
    assert cost < 16 * MIB


def test_the_role_is_checked_before_the_body_is_read_and_a_search_is_bounded(real):
    real.ingest([event("a", "h", n, f"My order number {n} is QX-{n:04}.") for n in range(80)])
    real.build("notes")
    auditor = real("token", "create", "--role", "auditor")["token"]
    with capped(real, "agent") as http:
        head = f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {auditor}\r\n"
        for size in (100, 60 * MIB):
            with socket.create_connection((http.base_url.host, http.base_url.port), timeout=20) as connection:
                connection.sendall(f"{head}Content-Length: {size}\r\n\r\n".encode())
                assert connection.recv(12) == b"HTTP/1.1 403"

        # This client sends the whole body before it looks for a reply, and asks for the connection to be closed.
        request = urllib.request.Request(
            str(http.base_url.join("/v1/events")), bytes(30 * MIB), {"Authorization": f"Bearer {auditor}", **JSON}
        )
        with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=20)
        refusal.value.close()

        search = {"subject": "a", "queries": [{"query": "order"}] * 1000}
        results = http.post("/v1/stores/notes/search", json={**search, "k": 50}).json()["results"]
        assert [len(result["hits"]) for result in results] == [50] * 1000
        refused = http.post("/v1/stores/notes/search", json={**search, "k": 1000})
        assert (refused.status_code, "100,000 hits" in refused.text) == (413, True)
    assert [entry["details"]["denied"] for entry in real("audit", "--action", "denied")["entries"]] == [
        "events.append"
    ] * 3


def test_a_caller_without_the_role_is_denied_whatever_the_body_holds(client):
    http = client("auditor")
    for body in (b"{", b'{"evnets":[]}', b" " * MIB):
        assert http.post("/v1/events", content=body, headers=JSON).status_code == 403


def test_a_caller_who_has_lost_the_role_is_denied_whatever_the_body_holds(keep, client):
    keep.apply_rego('extra_grants["recorder"] := {"events.append", "search"}')
    http = client("recorder")
    assert http.post("/v1/events", content=b"{", headers=JSON).status_code == 422
    (keep.home / "rules" / "mine.rego").write_text('package sourcekeep\nextra_grants["recorder"] := {"search"}')
    keep("policy", "apply", "--yes")
    assert http.post("/v1/events", content=b"{", headers=JSON).status_code == 403


def test_a_tied_token_may_send_a_large_body(client):
    http = client("agent", options=["--subject", "a"])
    assert http.post("/v1/events", json={"events": [event("a", "h", "1", "x" * MIB)]}).status_code == 200
    assert http.post("/v1/events", json={"events": [event("b", "h", "1", "x" * MIB)]}).status_code == 403


def test_hits_are_bounded_by_their_size_too(built, client, monkeypatch):
    monkeypatch.setattr("sourcekeep.api.http.recall._MAX_REPLY_BYTES", 2000)
    http = client("agent")
    for count, status in ((2, 200), (10, 413)):
        queries = [{"query": "order", "subject": subject} for subject in ("alice-s", "bobby-s")] * count
        assert http.post("/v1/stores/notes/search", json={"queries": queries}).status_code == status


def test_a_page_of_large_events_ends_early(keep, client):
    keep.ingest([event("a", "h", n, "x" * 5 * MIB) for n in range(3)])
    http = client("privacy")
    first = http.get("/v1/events").json()
    second = http.get("/v1/events", params={"cursor": first["next_cursor"]}).json()
    assert (len(first["events"]), len(second["events"]), second["next_cursor"]) == (2, 1, None)


def test_a_field_given_twice_is_refused_however_it_is_spelt(client):
    http = client("privacy")
    for second in (b'"subject"', b'"subj\\u0065ct"'):
        body = b'{"subject":"a\\\\\\":[","dry_run":true,%b:"b"}' % second
        assert "'subject' is given 2 times" in http.post("/v1/erasures", content=body, headers=JSON).text


def test_half_a_character_is_mended_and_all_else_is_kept(keep, client):
    texts = ["cut \ud83d", "\ude00 whole \U0001f600", "a backslash \\ud83d"]
    body = json.dumps({"events": [event("a", "h", n, text) for n, text in enumerate(texts)]})
    assert client("agent").post("/v1/events", content=body, headers=JSON).status_code == 200
    assert keep.texts() == ["cut \ufffd", "\ufffd whole \U0001f600", texts[2]]


@given(st.text('"\\,:[{x'), st.integers(0, 70_000) | st.integers(32_740, 32_770))
def test_punctuation_in_strings_is_not_counted_as_values(text, padding):
    body = json.dumps({text: ["," * padding + text, text, 1]}).encode()
    assert not too_many_values(body, 4)
    assert too_many_values(body, 3)


def test_values_are_counted_inside_sealed_entries_too(client):
    http = client("agent")
    key = envelopes.parse_key(http.get("/v1/capture/key").json()["key"])
    entry = envelopes.seal(key, b'{"captured":1,"event":{"more":[%b]}}' % repeated(b"{}", MIB))
    assert http.post("/v1/capture/batches", json={"entries": [entry]}).status_code == 413


def test_a_pattern_that_would_fill_the_memory_is_not_compiled(client):
    schema = {"predicates": {"p": {"patterns": ["(a{300}){300}"]}}}
    refused = client("operator", "privacy").post("/v1/stores", json={"name": "s", "kind": "kg", "schema": schema})
    assert (refused.status_code, "repeats written out" in refused.text) == (422, True)
