import pytest

from support.keep import DAY, PEOPLE, event


@pytest.mark.both_backends(vault=False)
def test_deadlines_hold_to_the_second_before_and_after_the_sweep(keep, server, client):
    keep.configure(server.settings())
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep.build("notes", None, "--drill-every", "30d")
    keep.build("index", "embeddings", "--embedder", "remote")
    http, alice = client("agent", "privacy", "operator"), {"subject": "alice-s"}

    def seen():
        return [
            len(http.get("/v1/events", params=alice).json()["events"]),
            len(http.get("/v1/export", params=alice).json()["events"]),
            len(http.get("/v1/stores/notes/items", params=alice).json()["items"]),
            len(http.post("/v1/stores/index/search", json={"query": "my", **alice}).json()["hits"]),
            len(http.get("/v1/histories", params=alice).json()["histories"]),
            http.get("/v1/stores/notes/recoverability").json()["status"],
        ]

    assert keep("recoverable", "notes")["valid_until"] == keep.time(10 * DAY)
    assert keep.verdict("notes", "--at", "10d") == ("unavailable", "expired")
    keep.advance(10 * DAY - 1)
    assert seen() == [3, 3, 3, 3, 2, "recoverable"]
    keep.advance(1)
    assert seen() == [0, 0, 0, 0, 0, "unavailable"]
    assert keep.ingest(PEOPLE)["events"] == 0
    assert keep("sweep", "--dry-run")["items"] == 6
    assert keep("sweep")["receipt"]["events"] == 3
    assert seen() == [0, 0, 0, 0, 0, "unavailable"]
    assert keep.ingest(PEOPLE)["events"] == 0


def test_the_event_clock_refuses_loudly_what_is_already_past(keep):
    records = [event("a", "h", n, "x", time=keep.time(days * DAY)) for n, days in enumerate([-11, -9, 400])]
    status, _, warnings = keep.run("ingest", keep.file(records), "--retention", "dated")
    assert (status, "1 event NOT STORED" in warnings) == (0, True)
    keep.advance(DAY)
    assert len(keep.texts()) == 1
    keep.advance(9 * DAY)  # a time in the future counts as the time of recording
    assert keep.texts() == []


def test_the_class_none_only_counts(built):
    keys = built.key_folder.joinpath("keys.db").read_bytes()
    records = [event("c", "h", "1", "secret"), {"subject": "c", "history": "h", "text": "secret"}]
    for _ in range(2):
        assert built.ingest(records, "--retention", "none")["not_kept"] == 2
    assert built.key_folder.joinpath("keys.db").read_bytes() == keys
    assert built("histories")["never_retained"] == 2
    assert built.verdict() == ("unavailable", "never_retained")


def orphaned(keep):
    keep.ingest(PEOPLE[3:])
    keep.build("notes", None, "--drill-every", "30d")
    keep.ingest(PEOPLE[:3], "--retention", "remembered")
    keep("repair", "notes")
    keep.advance(10 * DAY)
    keep("sweep")


def test_orphans_are_marked_carried_and_dropped_only_on_request(keep):
    orphaned(keep)
    assert keep.verdict() == ("unavailable", "expired", "orphans")
    keep("store", "rollback", "notes")
    assert keep("repair", "notes", "--accept-loss", "--full")["orphans"] == 3
    assert [item["orphan"] for item in keep("store", "items", "notes", "--subject", "alice-s")["items"]] == [True] * 3
    assert keep.verdict() == ("unavailable", "orphans")
    keep("store", "remove", "notes", exit=1)
    keep("repair", "notes", "--drop-orphans")
    assert (keep.verdict(), len(keep.items())) == (("recoverable",), 2)


@pytest.mark.both_backends(vault=False)
def test_vectors_go_with_their_source_and_erasure_takes_orphans(keep, server):
    keep.configure(server.settings())
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.build("notes")
    keep.build("index", "embeddings", "--embedder", "remote")
    keep.advance(10 * DAY)
    assert keep.items("index") == []
    assert keep("sweep")["items"] == 5
    assert keep("erase", "--subject", "alice-s", "--yes")["items"] == 3
    keep.advance(20 * DAY)
    assert (keep.items(), keep("sweep")["items"]) == ([], 2)


def test_what_only_a_hold_keeps_is_for_legal_alone_and_outlasts_repairs(keep):
    orphaned(keep)
    hold = keep("hold", "add", "--subject", "alice-s", "--reason", "case")["id"]
    keep("repair", "notes", "--accept-loss", "--drop-orphans", exit=5)
    keep.advance(20 * DAY)
    assert keep("sweep")["holds"] == [hold]
    for _ in range(4):
        keep("repair", "notes", "--accept-loss")
    keep("store", "remove", "notes", "--drop-orphans", exit=5)
    assert (len(keep.items()), len(keep.items("notes", "--purpose", "legal"))) == (2, 5)
    keep("hold", "release", hold)
    assert len(keep.items("notes", "--purpose", "legal")) == 2


def test_a_hold_blocks_expiry_of_what_is_recorded_later(keep):
    keep("hold", "add", "--subject", "alice-s", "--history", "ticket-one", "--reason", "case")
    keep.ingest(PEOPLE, "--retention", "short")
    keep.advance(10 * DAY)
    assert keep("sweep")["events"] == 3
    assert (len(keep.texts()), len(keep.texts("--purpose", "legal"))) == (0, 2)


@pytest.mark.both_backends(vault=False)
def test_only_a_confirmed_command_moves_a_deadline(built):
    built.advance(11 * DAY)
    built("drill", "notes")
    built.configure('[retention.standard]\nsource = "7d"')
    assert (built("sweep")["events"], len(built.texts())) == (0, 5)
    preview = built("policy", "apply", "--dry-run")
    assert (preview["events"], preview["items"], preview["stores"][0]["after"]) == (5, 5, "unavailable")
    built("policy", "apply", exit=2)
    built("histories", "set", "--subject", "alice-s", "--retention", "short", exit=2)
    assert len(built.texts()) == 5
    assert built("histories", "set", "--subject", "alice-s", "--retention", "fixed", "--yes")["shortened"] == 3
    built("policy", "apply", "--yes")
    assert built.sql("SELECT count(*) FROM events") == [(3,)]


def test_a_deadline_that_has_passed_never_moves(keep):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.advance(10 * DAY)
    keep("histories", "set", "--subject", "alice-s", "--retention", "standard", "--yes")
    assert keep.texts() == []


@pytest.mark.both_backends(vault=False)
def test_a_jump_of_the_clock_shreds_nothing(built):
    built.clock.error = 400 * DAY
    assert built.texts() == []
    assert built("sweep", exit=5)["error"]["code"] == "clock_jump"
    assert built("erase", "--history", "ticket-one", "--event", "1", "--yes")["events"] == 1
    built.clock.error = 0
    assert len(built.texts()) == 4
    built.clock.error = 400 * DAY
    assert built("sweep", "--trust-clock")["events"] == 4


def test_a_clock_set_back_revives_nothing(keep):
    keep.ingest(PEOPLE, "--retention", "short")
    keep.advance(10 * DAY)
    assert keep.texts() == []
    keep.clock.error = -5 * DAY
    assert keep.texts() == []


def test_orphans_outside_a_narrowed_scope_are_not_dropped(keep):
    keep.ingest(PEOPLE[:3], "--retention", "remembered")
    keep.ingest(PEOPLE[3:])
    keep.build()
    keep.advance(11 * DAY)
    keep("store", "set", "notes", "--subject", "bobby-s")
    keep("repair", "notes")
    keep("store", "set", "notes", "--unset", "subject")
    assert len(keep.items()) == 5
