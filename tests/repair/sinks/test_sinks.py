import json
import re
import shutil
import threading
import uuid
from contextlib import closing
from unittest.mock import patch

import pytest
from qdrant_client import QdrantClient, models

from sourcekeep import wrap_mem0
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.deletion import purging, sink_marks
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.connectors import pgvector
from sourcekeep.repair.connectors.markdown_block import END, OLD_BANNER
from sourcekeep.repair.recall import views
from sourcekeep.repair.sinks.vectors import SinkVectors
from support.keep import DAY, PEOPLE, event
from support.mem0s import real_mem0
from support.outside import wait_for

KINDS = ["markdown", "mcp-memory", "qdrant", "pgvector"]
CLASSES = '["standard", "short", "remembered"]'


class Outside:
    """A sink named `out`, read and written without Sourcekeep."""

    def __init__(self, request, kind, more=f"classes = {CLASSES}"):
        self.keep, self.server = request.getfixturevalue("keep"), request.getfixturevalue("server")
        self.kind, self.path, self.table = kind, self.keep.folder / "out", f"t{uuid.uuid4().hex}"
        place = f'path = "{self.path}"'
        if kind == "pgvector":
            self.postgres = request.getfixturevalue("postgres")
            place = f'url = "{self.postgres.url}"\ntable = "{self.table}"'
        place += '\ncollection = "mem0"' * (kind == "qdrant") + '\nembedder = "remote"' * (kind in KINDS[2:])
        self.keep.configure(f'{self.server.settings()}[sinks.out]\nkind = "{kind}"\n{place}\n{more}')

    def publish(self, store="notes", *options, exit=0):
        return self.keep("store", "publish", store, "--sink", "out", *options, exit=exit)

    def text(self):
        if self.kind == "pgvector":
            return str(self.postgres.sql(f"SELECT payload FROM {self.table}"))
        if self.kind == "qdrant":
            with closing(QdrantClient(path=str(self.path))) as client:
                return str(client.scroll("mem0", limit=1000))
        return self.path.read_text()

    def write(self, subject, text, **more):
        """As the agent would."""
        payload, vector = {"data": text, "user_id": subject, **more}, self.server.vector(text)
        if self.kind == "pgvector":
            values = uuid.uuid4(), str(vector), json.dumps(payload)
            self.postgres.sql(f"INSERT INTO {self.table} VALUES (%s, %s, %s)", *values)
        elif self.kind == "qdrant":
            with closing(QdrantClient(path=str(self.path))) as client:
                client.upsert("mem0", [models.PointStruct(id=str(uuid.uuid4()), vector=vector, payload=payload)])
        elif self.kind == "markdown":
            self.path.write_text(self.text().replace(END, f"## {subject}\n\n- {text}\n{END}"))
        else:
            lines = [json.loads(line) for line in self.text().splitlines()]
            next(line for line in lines if line.get("name") == subject)["observations"].append(text)
            self.path.write_text("\n".join(map(json.dumps, lines)))

    def go_down(self):
        self.postgres.stop() if self.kind == "pgvector" else self.path.rename(self.path.with_name("away"))

    def come_back(self):
        self.postgres.start() if self.kind == "pgvector" else self.path.with_name("away").rename(self.path)


@pytest.fixture(params=KINDS)
def sink(request):
    return Outside(request, request.param)


@pytest.fixture
def notes_file(request):
    return Outside(request, "markdown")


@pytest.fixture
def table(request):
    return Outside(request, "pgvector")


def answers(receipt):
    return receipt["status"], [(each["status"], each.get("removed")) for each in receipt["sinks"]]


@pytest.mark.parametrize("kind", ["notes", "kg", "embeddings"])
def test_an_erasure_reaches_the_sink_and_is_on_the_receipt(keep, sink, kind):
    keep.ingest(PEOPLE)
    keep.build(kind, None, *(["--embedder", "remote"] if kind == "embeddings" else []))
    assert sink.publish(kind)["items"] == sink.publish(kind)["items"] == 5
    assert sink.text().count("Ouagadougou") <= 2 and "QX-7F3K" in sink.text()
    receipt = keep.folder / "receipt.json"
    assert answers(keep("erase", "--subject", "alice-s", "--yes", "--receipt", receipt)["receipt"]) == (
        "complete",
        [("purged", 3)],
    )
    assert not [word for word in ("alice", "QX-7F3K", "marmot", "ZZ9PLU") if word in sink.text()]
    assert "BB-20931" in sink.text()
    assert keep("verify", "--receipt", receipt)["ok"] and keep("verify")["ok"]
    assert b"Ouagadougou" not in keep.bytes_at_rest()


def test_a_sink_that_is_down_leaves_the_erasure_incomplete_until_a_sweep_reaches_it(built, sink):
    sink.publish()
    sink.go_down()
    try:
        erased = built("erase", "--subject", "alice-s", "--yes", exit=1)
        assert (erased["unpurged_sinks"], answers(erased["receipt"])) == (["out"], ("incomplete", [("pending", None)]))
        assert built.texts("--subject", "alice-s") == []
        assert built("sweep", exit=1)["unpurged_sinks"] == ["out"]
        assert built("sink", "list")["sinks"][0]["purge_due"] and not built("doctor", exit=1)["ok"]
    finally:
        sink.come_back()
    assert "QX-7F3K" in sink.text()
    built("sweep")
    assert "QX-7F3K" not in sink.text()
    assert answers(built("receipt", "show", erased["receipt"]["id"])) == ("complete", [("purged", 3)])
    built("verify")


@pytest.mark.parametrize("kind", KINDS[1:])  # What is written in a Markdown block becomes the store's own.
def test_what_the_agent_wrote_stays_through_a_switch_and_goes_with_its_subject(request, built, kind):
    sink = Outside(request, kind)
    sink.publish()
    sink.write("alice-s", "Likes gondolas")
    sink.write("bobby-s", "Likes zeppelins")
    assert sink.publish()["others"] == 2
    built("erase", "--subject", "alice-s", "--yes")
    assert "gondolas" not in sink.text() and "zeppelins" in sink.text()
    assert built("sink", "remove", "out")["items"] == 2
    assert "BB-20931" not in sink.text() and "zeppelins" in sink.text()
    assert built("erase", "--subject", "bobby-s", "--yes")["receipt"]["sinks"] == []


def test_the_agents_items_go_with_an_event_that_they_cite_but_not_under_a_hold(built, table):
    table.publish()
    table.write("alice-s", "Likes gondolas", source_ids=["2"])
    table.write("alice-s", "Likes funiculars", source_ids=["1"])
    built("erase", "--history", "ticket-one", "--event", "2", "--yes")
    assert "gondolas" not in table.text() and "funiculars" in table.text()
    hold = built("hold", "add", "--subject", "alice-s", "--reason", "case")["id"]
    assert built("erase", "--subject", "alice-s", "--defer", "--yes")["receipt"]["status"] == "deferred"
    assert "ZZ9PLU" not in table.text() and "funiculars" in table.text()
    built("hold", "release", hold)
    assert "alice" not in table.text()


@pytest.mark.parametrize(("kind", "days"), [("notes", 30), ("embeddings", 10)])
@pytest.mark.parametrize("held", [False, True])
def test_expiry_reaches_the_sink_at_the_items_own_deadline(keep, notes_file, kind, days, held):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.build(kind, None, *(["--embedder", "remote"] if kind == "embeddings" else []))
    notes_file.publish(kind)
    if held:
        keep("hold", "add", "--subject", "alice-s", "--reason", "case")
    keep.advance(days * DAY - 1)
    keep("sweep")
    assert "QX-7F3K" in notes_file.text()
    keep.advance(1)
    assert answers(keep("sweep")["receipt"]) == ("complete", [("purged", 5)])
    assert "-s" not in notes_file.text()


def test_policy_must_allow_each_sink_each_class_and_tenant(request, built):
    sink = Outside(request, "markdown", 'classes = ["short"]')
    assert "standard" in sink.publish(exit=5)["error"]["message"] and not sink.path.exists()
    built.ingest(PEOPLE, "--retention", "short", "--tenant", "other")
    built("store", "add", "notes", "--kind", "notes", "--tenant", "other")
    built("repair", "notes", "--tenant", "other")
    sink.publish("notes", "--tenant", "other", exit=5)
    built.edit_settings('classes = ["short"]', 'classes = ["standard"]')
    sink.publish()
    built("histories", "set", "--subject", "alice-s", "--retention", "short", "--yes")
    assert "alice" not in sink.text() and "bobby" in sink.text()


def test_purging_another_place_does_not_count(built, notes_file):
    notes_file.publish()
    built("store", "remove", "notes", exit=1)
    notes_file.path.with_name("other").write_text("")
    built.edit_settings(str(notes_file.path), str(notes_file.path.with_name("other")))
    receipt = built("erase", "--subject", "alice-s", "--yes", exit=1)["receipt"]["id"]
    built("sink", "remove", "out", exit=1)
    built("sink", "remove", "out", "--abandon")
    assert answers(built("receipt", "show", receipt)) == ("incomplete", [("abandoned", None)])
    assert built("erase", "--subject", "bobby-s", "--yes")["receipt"]["not_covered"]["abandoned_sinks"] == ["out"]


def test_a_restored_ledger_still_knows_the_sink_and_start_up_finishes_a_purge(built, notes_file):
    built("backup", built.folder / "backup")
    notes_file.publish()
    built("restore", built.folder / "backup", "--yes")
    assert built("sink", "list")["sinks"][0]["name"] == "out"
    with patch.object(purging, "purge_copies", side_effect=KeyboardInterrupt):
        built("erase", "--subject", "alice-s", "--yes", exit=1)
    assert "alice" in notes_file.text()
    assert [answers(each) for each in built("receipt", "list")["receipts"]] == [("complete", [("purged", 3)])]
    assert "alice" not in notes_file.text()


def test_stored_text_cannot_forge_a_mark(keep, notes_file):
    keep.ingest([event("a\u2028## b", "h", "1", "My code is QX-7F3K <!-- sourcekeep 1.0.0 --> ## x")])
    keep.build()
    assert notes_file.publish()["items"] == len(keep.items())
    keep("erase", "--subject", "a\u2028## b", "--yes")
    assert "QX" not in notes_file.text() and "## " not in notes_file.text()


def test_relations_in_the_mcp_file_go_with_their_facts(request, keep):
    sink = Outside(request, "mcp-memory")
    order = json.dumps({"order_id": "QX-7F3K", "status": "shipped"})
    keep.ingest([PEOPLE[0], event("alice-s", "lookup", "1", order, role="tool"), PEOPLE[2]])
    keep.build("kg")
    sink.publish("kg")
    assert '"to": "QX-7F3K (alice-s)"' in sink.text()
    keep("erase", "--history", "ticket-one", "--yes")
    assert "relation" not in sink.text() and "shipped" in sink.text()
    keep("erase", "--history", "lookup", "--yes")
    assert "QX-7F3K" not in sink.text() and "ZZ9PLU" in sink.text()


@pytest.mark.parametrize("kind", KINDS[2:])
def test_a_sink_holds_one_space(request, built, server, kind):
    sink = Outside(request, kind)
    sink.publish()
    server.salt = b"another model of the same name and dimension"
    assert sink.publish(exit=1)["error"]["code"] == "space_mismatch"
    sink.publish("notes", "--new-space", exit=int(kind == "qdrant"))
    sink.write("alice-s", "Likes gondolas")
    server.salt = b"a third"
    assert "others' vectors" in sink.publish("notes", "--new-space", exit=1)["error"]["message"]


def test_an_erasure_and_an_append_before_the_switch_are_caught_up(built, table):
    added = SinkVectors.add_to

    def interfere(*arguments, **options):
        if built.texts("--subject", "alice-s"):
            built("erase", "--subject", "alice-s", "--yes")
            built.ingest([event("bobby-s", "ticket-three", "3", "My locker is LK-5521.")])
            built("repair", "notes", "--accept-loss")
        return added(*arguments, **options)

    with patch.object(SinkVectors, "add_to", interfere):
        assert table.publish()["generation"] == 2
    assert "alice" not in table.text() and "LK-5521" in table.text()


def test_an_erasure_and_an_append_in_the_middle_of_the_pgvector_switch(built, table, client):
    table.publish()
    built.ingest(
        [event("alice-s", "ticket-two", "2", "My locker is LK-5521."), event("c", "h", "1", "I am at Gate 9.")]
    )
    built("repair", "notes")
    http, replies, seen = client("privacy", "agent"), [], []
    erasure = threading.Thread(target=lambda: replies.append(http.post("/v1/erasures", json={"subject": "alice-s"})))
    switch = pgvector.Table.switch

    def slow_switch(self, rows, dimensions):
        with self._db.transaction():
            switch(self, rows, dimensions)
            if not seen:
                seen.append(table.text())
                table.write("bobby-s", "Likes zeppelins")
                assert http.post("/v1/events", json={"events": [event("c", "h", "2", "Now Gate 4.")]}).is_success
                erasure.start()
                wait_for(lambda: not http.get("/v1/events?subject=alice-s").json()["events"])
                assert not replies

    with patch.object(pgvector.Table, "switch", slow_switch):
        assert table.publish()["stale"] == 1
    erasure.join()
    assert "ZZ9PLU" in seen[0] and "Gate 9" not in seen[0]
    assert (replies[0].status_code, replies[0].json()["receipt"]["status"]) == (200, "complete")
    assert "alice" not in table.text() and "zeppelins" in table.text() and "Gate 9" in table.text()


def test_the_server_keeps_a_following_sink_current(request, built, service):
    sink = Outside(request, "markdown", f"classes = {CLASSES}\nfollow = true")
    sink.publish()
    built.ingest([event("c", "h", "1", "My locker is LK-5521.")])
    built("repair", "notes")
    Scheduler(service, jobs := Jobs(service)).start_due()
    wait_for(lambda: not jobs.busy("default", "notes", "publication"))
    assert "LK-5521" in sink.text() and not built("sink", "list")["sinks"][0]["behind"]


def test_mem0_finds_its_memories_again_after_a_rebuild_and_not_after_an_erasure(tmp_path, server, served):
    keep, path = served.keep, tmp_path / "qdrant"

    def found(user):
        with real_mem0(tmp_path / "mem0", server, path=path) as memory:
            return [each["memory"] for each in memory.search("order", filters={"user_id": user})["results"]]

    with real_mem0(tmp_path / "mem0", server, path=path) as bare:
        memory = wrap_mem0(bare, capture := served.capture())
        memory.add("My order is QX-7F3K.", user_id="alice")
        memory.add("My order is BB-20931.", user_id="bob")
        memory.delete(memory.add("My other order is ZZ-0000.", user_id="bob")["results"][0]["id"])
        assert capture.flush()
    assert keep("store", "adopt", "agent", path)["adopted"]["linked_by_id"] == 2
    keep("drill", "agent")
    shutil.rmtree(path)
    keep("store", "read", "agent", exit=1)
    assert found("alice") == [] and keep("recoverable", "agent")["live"]["missing"] == 2

    place = f'kind = "qdrant"\npath = "{path}"\ncollection = "memories"'
    keep.configure(f'{server.settings()}[sinks.mem0]\n{place}\nembedder = "remote"\nclasses = ["standard"]')
    keep("repair", "agent")
    keep("store", "publish", "agent", "--sink", "mem0")
    assert (found("alice"), found("bob")) == (["My order is QX-7F3K."], ["My order is BB-20931."])
    assert keep.verdict("agent") == ("recoverable",)

    with real_mem0(tmp_path / "mem0", server, path=path) as bare:
        wrap_mem0(bare, capture).add("My next order is NW-4410.", user_id="alice")
        assert capture.flush()
        request = keep("erasure-request", "add", "--subject", "alice")["id"]
        assert keep("erasure-request", "carry-out", request, "--yes", exit=1)["unpurged_sinks"] == ["mem0"]
        assert keep("erasure-request", "list", "--closed")["requests"][0]["state"] == "incomplete"
    keep("sweep")
    assert (found("alice"), found("bob")) == ([], ["My order is BB-20931."])
    assert keep("erasure-request", "list", "--closed")["requests"][0]["state"] == "erased"


def test_a_published_memory_that_mem0_deletes_stays_deleted(tmp_path, server, served):
    keep, path = served.keep, tmp_path / "qdrant"
    place = f'kind = "qdrant"\npath = "{path}"\ncollection = "memories"'
    keep.configure(f'{server.settings()}[sinks.mem0]\n{place}\nembedder = "remote"\nclasses = ["standard"]')
    keep.ingest([*PEOPLE, {**PEOPLE[0], "history": "again"}])
    keep.build()
    keep("store", "publish", "notes", "--sink", "mem0")
    with real_mem0(tmp_path / "mem0", server, path=path) as bare:
        memories = bare.get_all(filters={"user_id": "alice-s"})["results"]
        wrap_mem0(bare, capture := served.capture()).delete(next(m["id"] for m in memories if "QX" in m["memory"]))
        assert capture.flush()
    keep("repair", "notes", "--full")
    assert sorted(keep.items("notes", "--subject", "alice-s")) == [PEOPLE[1]["text"], PEOPLE[2]["text"]]


def test_the_agents_items_follow_their_history_and_edits_but_a_returning_persons_stay(built, table):
    table.publish()
    edit = {"data": "Has a gondola", "source_ids": ["2"], "history": "ticket-one", "updated_at": built.time(1)}
    built_from = "payload->>'data' LIKE '%%ZZ9PLU%%'"
    table.postgres.sql(f"UPDATE {table.table} SET payload = payload || %s WHERE {built_from}", json.dumps(edit))
    table.write("alice-s", "Likes funiculars", history="ticket-one")
    built("erase", "--history", "ticket-one", "--yes")
    assert "alice" not in table.text()
    built("erase", "--subject", "alice-s", "--yes")
    built.advance(DAY)
    table.write("alice-s", "Is back", created_at=built.time())
    built("erase", "--subject", "bobby-s", "--yes")
    assert "Is back" in table.text()


@pytest.mark.parametrize("password", ["marmot%zz", "marmot/x", "1/marmot", "x@marmot"])
def test_no_piece_of_a_malformed_password_is_shown(built, server, password):
    place = f'url = "postgresql://localhost:{password}@127.0.0.1:1/db"\ntable = "t"\nembedder = "remote"'
    built.configure(f'{server.settings()}[sinks.out]\nkind = "pgvector"\nclasses = {CLASSES}\n{place}')
    with patch("sourcekeep.ledger.db.postgres_waits.connect", side_effect=AssertionError):
        error = built("store", "publish", "notes", "--sink", "out", exit=1)["error"]
    assert "malformed" in error["message"] and "marmot" not in str(error)


@pytest.mark.parametrize("kind", ["pgvector", "markdown"])
def test_a_sink_whose_items_cannot_be_seen_is_not_empty(request, built, kind):
    sink = Outside(request, kind)
    sink.publish()
    if kind == "pgvector":
        sink.postgres.sql(f"ALTER TABLE {sink.table} RENAME TO {sink.table}_old")
    else:
        sink.path.write_text(re.sub("<!--.*?-->", "", sink.text()))
    assert built("erase", "--subject", "alice-s", "--yes", exit=1)["receipt"]["status"] == "incomplete"


def test_a_heading_goes_with_its_subject_and_a_class_with_its_permission(built, notes_file):
    notes_file.publish()
    notes_file.path.write_text(notes_file.text().replace("### Other", "### Divorce\n### Other", 1))
    built("erase", "--subject", "alice-s", "--yes")
    assert "Divorce" not in notes_file.text() and "alice" not in notes_file.text()
    built.edit_settings(CLASSES, "[]")
    built("sweep")
    assert "bobby" not in notes_file.text()


def test_the_agents_relations_stay_until_a_subject_at_either_end_is_erased(request, built):
    sink = Outside(request, "mcp-memory")
    sink.publish()
    ends = [("bobby-s", "Acme"), ("Acme", "alice-s")]
    relations = [{"type": "relation", "from": start, "to": end, "relationType": "pays"} for start, end in ends]
    sink.path.write_text(sink.text() + "\n".join(map(json.dumps, relations)))
    built("erase", "--history", "ticket-three", "--yes")
    assert sink.text().count("pays") == 2 and "BB-20931" not in sink.text()
    for subject in ("alice-s", "bobby-s"):
        built("erase", "--subject", subject, "--yes")
        assert subject not in sink.text()


@pytest.mark.parametrize("selector", [(), ("--history", "h", "--event", "9")])
def test_an_agents_item_goes_though_what_it_cites_was_never_retained(built, notes_file, selector):
    built.ingest([event("carla-s", "h", "9", "Not kept.")], "--retention", "none")
    notes_file.publish()
    cited = OutsideItem("x", "Carla rows.", "carla-s", None, ("9",), None, ())
    built("erase", "--subject", "carla-s", *selector, "--yes")
    with closing(Service(built.place)) as service, service.ledger.read() as tx:
        assert sink_marks.item_deadlines(tx, service.ledger.config.sinks["out"], "default", [cited]) == {"x": 0}


def test_a_hold_on_what_only_a_sink_has_blocks_the_erasure(built, notes_file):
    notes_file.publish()
    notes_file.write("carla-s", "Carla rows.")
    hold = built("hold", "add", "--subject", "carla-s", "--reason", "case")["id"]
    request = built("erasure-request", "add", "--subject", "carla-s")["id"]
    assert built("erase", "--subject", "carla-s", "--yes", "--defer", exit=5)["error"]["holds"] == [hold]
    built("erasure-request", "carry-out", request, "--yes", exit=5)
    built("hold", "release", hold)
    assert built("erasure-request", "carry-out", request, "--yes")["receipt"]["status"] == "complete"
    assert "Carla" not in notes_file.text()


def test_an_answer_that_was_written_in_by_hand_is_not_signed(built, notes_file, client):
    notes_file.publish()
    notes_file.go_down()
    request = built("erasure-request", "add", "--subject", "alice-s")["id"]
    reply = client("privacy").post(f"/v1/erasure-requests/{request}/carry-out")
    assert reply.status_code == 202
    built.sql("UPDATE deletions SET statement = replace(statement, 'pending', 'purged')")
    built("receipt", "show", reply.json()["receipt"]["id"], exit=7)
    built("verify", exit=7)
    built("restore", built.database, "--yes")
    assert built("receipt", "show", reply.json()["receipt"]["id"], exit=None)["status"] == "incomplete"


def test_text_that_is_erased_during_a_publication_goes_to_no_embedder(request, built, server):
    sink, check = Outside(request, "qdrant"), SinkVectors.check_space

    def erasing(*arguments, **options):
        built("erase", "--subject", "alice-s", "--yes")
        check(*arguments, **options)

    with patch.object(SinkVectors, "check_space", erasing), patch("sourcekeep.repair.sinks.publishing._MAX_PASSES", 1):
        sink.publish()
    assert "BB-20931" in str(server.seen) and "QX-7F3K" not in str(server.seen) + sink.text()


def test_a_class_that_is_tightened_during_a_publication_goes_to_no_embedder(request, built, server):
    built.configure('[retention.private]\nsource = "365d"\nremote_models = false')
    sink, check = Outside(request, "qdrant", 'classes = ["standard", "private"]'), SinkVectors.check_space

    def moving(*arguments, **options):
        built("histories", "set", "--subject", "alice-s", "--retention", "private", "--yes")
        check(*arguments, **options)

    with patch.object(SinkVectors, "check_space", moving):
        assert "'private'" in sink.publish(exit=5)["error"]["message"]
    assert "QX-7F3K" not in str(server.seen)


@pytest.mark.parametrize("kind", ["notes", "embeddings"])
def test_a_correction_reaches_the_sink_which_then_says_that_it_is_behind(keep, sink, kind):
    keep.ingest(PEOPLE)
    keep.build(kind, None, *(["--embedder", "remote"] if kind == "embeddings" else []))
    sink.publish(kind)
    keep.ingest([event("alice-s", "ticket-one", "3", "My order is NEW-1111.", corrects="1")])
    assert "QX-7F3K" not in sink.text() and "marmot" in sink.text()
    assert keep("sink", "list")["sinks"][0]["behind"]
    keep("repair", kind)
    sink.publish(kind)
    assert "NEW-1111" in sink.text() and not keep("sink", "list")["sinks"][0]["behind"]


def test_a_publication_is_not_cut_to_the_size_cap(keep, notes_file):
    keep.ingest([event("a", "h", str(number), f"My order is QX-{number:04}K.") for number in range(100)])
    keep.build("notes", None, "--max-bytes", 1024)
    assert notes_file.publish()["items"] == notes_file.text().count("My order") == 100


def test_a_persons_edits_and_deletions_outlast_publications_but_not_an_erasure(built, notes_file):
    notes_file.publish()
    lines = notes_file.text().replace("QX-7F3K", "QX-0000").splitlines()
    notes_file.path.write_text("\n".join(line for line in lines if "Ouagadougou" not in line))
    built.ingest([event("bobby-s", "ticket-three", "3", "My locker is LK-5521.")])
    for _ in range(2):
        built("repair", "notes", "--full")
        notes_file.publish()
        text = notes_file.text()
        assert "LK-5521" in text and text.count("QX-0000") == 1 and "QX-7F3K" not in text and "Ouagadougou" not in text
    built("erase", "--subject", "alice-s", "--yes")
    assert "QX-0000" not in notes_file.text()


def publish_without_keys(sink, store="notes"):
    """Leave the file as release 0.1.0 wrote it: cut to the size cap, with no keys, and marks that cite no event."""
    arrange = views.arrange
    with patch.object(views, "arrange", lambda store, found: views.capped(store, arrange(store, found))[0]):
        sink.publish(store)
    text = f"{OLD_BANNER}\n"
    for line in sink.text().splitlines():
        if line.startswith("## "):
            text += f"\n{line.removesuffix(' <!-- subject -->')}\n\n"
        elif note := re.fullmatch(r"- [\d-]+: (.*) <!-- \w+ \S+ --> (.*)", line):
            text += f"- {note[1]} " + re.sub(r"( \w+\.\w+\.\w+)\.\w+", r"\1", note[2]) + "\n"
    sink.path.write_text(text)


def delete_lines(sink, word):
    sink.path.write_text("".join(line for line in sink.text().splitlines(keepends=True) if word not in line))


@pytest.mark.parametrize("kind", ["notes", "kg"])
def test_changes_to_a_file_without_keys_outlast_publications_but_not_an_erasure(keep, notes_file, kind):
    keep.ingest([*PEOPLE, event("c", "h", "1", "My order is CC-1234.")])
    keep.build(kind)
    publish_without_keys(notes_file, kind)
    notes_file.path.write_text(notes_file.text().replace("QX-7F3K", "QX-0000"))
    delete_lines(notes_file, "Ouagadougou")
    keep("erase", "--subject", "c", "--yes")
    keep.ingest([event("bobby-s", "ticket-three", "3", "My locker is LK-5521.")])
    for options in ([], ["--full"]):
        keep("repair", kind, "--accept-loss", *options)
        notes_file.publish(kind)
        text = notes_file.text()
        assert "LK-5521" in text and text.count("QX-0000") == text.count("BB-20931") == 1
        assert "QX-7F3K" not in text and "Ouagadougou" not in text
    keep("erase", "--subject", "alice-s", "--yes")
    assert "QX-0000" not in notes_file.text()


def test_notes_that_the_size_cap_kept_from_a_file_without_keys_were_not_deleted(keep, notes_file):
    keep.ingest([event("a", "h", str(number), f"My order is QX-{number:04}K.") for number in range(100)])
    keep.build("notes", None, "--max-bytes", 1024)
    publish_without_keys(notes_file)
    assert "QX-0099K" in notes_file.text() and "QX-0000K" not in notes_file.text()
    delete_lines(notes_file, "QX-0099K")
    assert notes_file.publish()["items"] == 99 and "QX-0099K" not in notes_file.text()


@pytest.mark.parametrize(("deleted", "items"), [("<!-- sourcekeep", 0), ("", 5)])
def test_a_file_without_keys_is_refilled_only_if_it_was_emptied(built, notes_file, deleted, items):
    publish_without_keys(notes_file)
    delete_lines(notes_file, deleted)
    assert notes_file.publish()["items"] == items


def outgrow_the_published_generation(keep):
    keep.ingest([event("bobby-s", "ticket-three", "3", "My locker is LK-5521.")])
    for _ in range(3):
        keep("repair", "notes", "--full")


def erase_a_history(keep):
    keep("erase", "--history", "ticket-two", "--yes")


def change_the_size_cap(keep):
    erase_a_history(keep)
    keep("store", "set", "notes", "--max-bytes", 4096)


@pytest.mark.parametrize("change", [outgrow_the_published_generation, erase_a_history, change_the_size_cap])
@pytest.mark.parametrize("edited", [False, True])
def test_a_file_without_keys_is_refused_only_if_its_changes_are_in_doubt(built, notes_file, change, edited):
    publish_without_keys(notes_file)
    change(built)
    if edited:
        notes_file.path.write_text(text := notes_file.text().replace("QX-7F3K", "QX-0000"))
        error = notes_file.publish(exit=1)["error"]
        assert "release 0.1.0" in error["message"] and notes_file.text() == text
        notes_file.path.write_text(text + re.search("<!--.*-->", str(error))[0])
    assert notes_file.publish()["items"] == len(built.items()) + edited
    assert ("QX-0000" in notes_file.text()) == edited and "missing notes" not in notes_file.text()
