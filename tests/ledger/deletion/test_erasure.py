import json
import random
import shutil
from contextlib import closing

import pytest

from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.histories import events, memory, segments
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import Damaged, SourceKey
from support.keep import DAY, PEOPLE, event, on_sqlite

pytestmark = pytest.mark.both_backends(vault=False)

SELECTORS = {
    "subject": (["--subject", "alice-s"], 3),
    "history": (["--history", "ticket-one"], 2),
    "event": (["--history", "ticket-one", "--event", "1"], 1),
}


@pytest.mark.parametrize(("selector", "count"), SELECTORS.values(), ids=SELECTORS)
@pytest.mark.sqlite_only
def test_the_old_database_and_the_new_keys_open_nothing_erased(built, selector, count):
    built.build("kg")
    built("repair", "notes", "--full")
    before = built.database.read_bytes()
    reply = built("erase", *selector, "--yes")
    assert (reply["events"], [store["store"] for store in reply["stores"]]) == (count, ["kg", "notes"])
    assert built.texts() == [each["text"] for each in PEOPLE[count:]]
    assert "QX-7F3K" not in str([built.items("notes"), built.items("kg"), built("export", "--subject", "alice-s")])
    built("verify")
    built.database.write_bytes(before)
    with closing(Service(built.place)) as service, service.ledger.unchecked() as tx:
        store, found = service.ledger.keystore, {segment.id: segment for segment in segments.load(tx)}
        opened = [row.body for row in memory.read(tx, [(row, found[row.segment]) for row in memory.headers(tx)])]
        for key in store.get(store.ids(found)).values():  # every key that is left, on every row
            for seq, segment, position, sealed in tx.db.exec_driver_sql("SELECT * FROM events"):
                try:
                    opened.append(SourceKey(key).unseal(sealed, events.identity(seq, segment, position)))
                except Damaged:
                    continue
    assert "BB-20931" in str(opened)
    assert "QX-7F3K" not in str(opened)


@pytest.mark.sqlite_only
def test_nothing_readable_is_at_rest(built, server):
    built.configure(server.settings())
    built.build("index", "embeddings", "--embedder", "remote", "--subject", "alice-s")
    built.build("kg")
    built(
        "store", "probes", "kg", built.file([{"subject": "alice-s", "question": "Which walrus?", "answer": "QX-7F3K"}])
    )
    built("drill", "kg")
    built("search", "index", "walrus", "--subject", "alice-s")
    built("hold", "add", "--subject", "bobby-s", "--history", "ticket-three", "--reason", "walrus case")
    built("token", "create", "--role", "agent", "--subject", "bobby-s")
    before = built.bytes_at_rest()
    built("erase", "--subject", "alice-s", "--yes")
    for marker in ("QX-7F3K", "marmot", "Ouagadougou", "alice-s", "bobby-s", "ticket-", "walrus"):
        assert marker.encode() not in before + built.bytes_at_rest()
    assert not [path for top in (built.home, built.keys) for path in top.rglob("*") if path.stat().st_mode & 0o077]


def test_destroyed_keys_leave_no_trace_in_the_key_store(tmp_path):
    store, chance = KeyFile(tmp_path / "keys"), random.Random(1)
    store.create()
    everything = {}
    for batch in range(30):
        store.put(
            {KeyId(batch * 100 + at, "source"): chance.randbytes(chance.choice([32] * 9 + [5000])) for at in range(100)}
        )
        everything |= {row.id: row.wrapped for row in store.dump()[1]}
        store.destroy(chance.sample(sorted(everything), 60))
    alive, content = {row.id for row in store.dump()[1]}, (tmp_path / "keys/keys.db").read_bytes()
    assert len(alive) < len(everything) - 1000
    assert not [
        key
        for key, wrapped in everything.items()
        if key not in alive and (wrapped[:16] in content or wrapped[-16:] in content)
    ]


@pytest.mark.parametrize(("selector", "count"), SELECTORS.values(), ids=SELECTORS)
@pytest.mark.both_backends
def test_a_second_import_is_skipped_and_reported(built, selector, count):
    built("erase", *selector, "--yes")
    built.advance(DAY)
    again = built.ingest(PEOPLE)
    assert (again["events"], again["not_kept"]) == (0, count)
    assert again["skipped"][0]["by_policy"]


def test_events_without_ids_or_dated_ahead_stay_gone(keep):
    records = [{"subject": "a", "history": "h", "text": "one"}, event("b", "h", "1", "ahead", time=keep.time(DAY))]
    keep.ingest(records)
    keep("erase", "--subject", "a", "--history", "h", "--event", keep("events")["events"][0]["id"], "--yes")
    keep("erase", "--subject", "b", "--yes")
    keep.advance(2 * DAY)
    assert keep.ingest(records)["events"] == 0


def test_a_returning_person_starts_afresh(built):
    built("erase", "--subject", "alice-s", "--yes")
    built.advance(10)
    old, new = (
        event("alice-s", "ticket-one", id, id, time=built.time(offset)) for id, offset in (("old", -20), ("1", -5))
    )
    built.ingest([old, new])
    assert built.texts("--subject", "alice-s") == ["1"]


def test_erasures_and_holds_reach_histories_that_are_also_about_someone(keep):
    keep.ingest([event("a", "h", "1", "first")])
    keep.advance(2 * DAY)
    keep.ingest([event("a", "h", "2", "about b", also_about=["b"]), event("a", "other", "1", "kept")])
    hold = keep("hold", "add", "--subject", "b", "--reason", "case")["id"]
    assert len(keep("export", "--subject", "b", "--include-others")["events"]) == 2
    keep("erase", "--subject", "a", "--yes", exit=5)
    keep("hold", "release", hold)
    keep("erase", "--subject", "b", "--yes")
    assert keep.texts() == ["kept"]


@pytest.mark.parametrize(
    "selector",
    [
        ["--history", "h"],  # Only this one takes a query to tell.
        *on_sqlite([], ["--subject", ""], ["--event", "1"], ["--subject", "a", "--history", "h", "--event", " "]),
    ],
)
def test_an_unclear_selector_is_wrong_usage(keep, selector):
    keep.ingest([event("a", "h", "1", "x"), event("b", "h", "1", "y")])
    keep("erase", *selector, "--yes", exit=2)
    assert len(keep.texts()) == 2


def test_nothing_goes_without_confirmation(built):
    built("erase", "--subject", "alice-s", exit=2)
    assert built("erase", "--subject", "alice-s", "--dry-run")["events"] == 3
    assert len(built.texts()) == 5


@pytest.mark.parametrize(("selector", "count"), SELECTORS.values(), ids=SELECTORS)
def test_a_deferred_erasure_restricts_at_once_and_ends_with_the_last_hold(built, selector, count):
    first, second = (built("hold", "add", "--subject", "alice-s", "--reason", "case")["id"] for _ in range(2))
    assert first in built("erase", *selector, "--yes", exit=5)["error"]["message"]
    request = built("erase", *selector, "--yes", "--defer")
    assert (request["events"], request["deferred"], request["receipt"]["status"]) == (0, count, "deferred")
    assert "QX-7F3K" not in str(built.texts() + built.items())
    assert len(built.texts("--purpose", "legal")) == 5
    assert built.verdict() == ("unavailable", "restricted")
    built("repair", "notes", "--accept-loss")
    assert built("hold", "release", first)["erasures"] == []
    (receipt,) = built("hold", "release", second)["erasures"]
    assert (receipt["events"], receipt["completes"], receipt["status"]) == (count, request["receipt"]["id"], "complete")
    assert len(built.texts("--purpose", "legal")) == 5 - count
    assert built.verdict() == ("recoverable",)
    built("verify")


def test_a_minimum_blocks_erasure_until_it_has_passed(keep):
    keep.ingest(PEOPLE, "--retention", "fixed")
    assert keep("erase", "--subject", "alice-s", "--yes", exit=5)["error"]["blocked_by"] == ["minimum"]
    keep("erase", "--subject", "alice-s", "--yes", "--defer")
    keep.advance(5 * DAY - 1)
    assert keep("sweep")["events"] == 0
    keep.advance(1)
    assert keep("sweep")["events"] == 3


@pytest.mark.both_backends
def test_a_hold_removed_by_hand_still_holds(built):
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    built.sql("DELETE FROM holds")
    built("erase", "--subject", "alice-s", "--yes", exit=5)


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path


@pytest.mark.sqlite_only
def test_a_receipt_verifies_alone_and_fails_if_any_field_is_changed(built, server):
    built.configure(server.settings())
    built.build("alice-s-notes", "notes", "--writer", "remote", "--subject", "alice-s")
    path, key = built.folder / "receipt.json", built("checkpoint")["verifier_key"]
    built("erase", "--subject", "alice-s", "--yes", "--receipt", path)
    text = path.read_text()
    receipt = json.loads(text)
    assert not [name for name in ("alice", "ticket", "QX-7F3K") if name in text]
    assert (receipt["keys_destroyed"], receipt["not_covered"]["remote_models"]) == (4, ["remote"])
    assert [(store["removed"], store["remaining"]) for store in receipt["stores"]] == [(3, 0), (3, 0)]
    shutil.rmtree(built.home)
    shutil.rmtree(built.keys)
    assert built("verify", "--receipt", path, "--key", key)["ok"]
    for *parents, last in [*leaves(receipt), ("added",)]:
        changed = container = json.loads(text)
        for parent in parents:
            container = container[parent]
        container[last] = "changed"
        built("verify", "--receipt", built.file([changed]), "--key", key, exit=7)


def test_an_erased_event_that_was_never_retained_is_not_imported_later(keep):
    keep.ingest(PEOPLE, "--retention", "none")
    keep("erase", "--subject", "alice-s", "--history", "ticket-one", "--event", "2", "--yes")
    assert keep.ingest(PEOPLE, "--retention", "standard")["events"] == 4
    assert "marmot" not in str(keep.texts())
    keep("verify")


@pytest.mark.both_backends
def test_a_deferred_erasure_is_not_complete_while_a_later_one_holds_a_part_of_it(built):
    one, two = (
        built("hold", "add", "--subject", "alice-s", "--history", name, "--reason", "case")["id"]
        for name in ("ticket-one", "ticket-two")
    )
    built("erase", "--subject", "alice-s", "--yes", "--defer")
    built("erase", "--subject", "alice-s", "--history", "ticket-two", "--yes", "--defer")
    statuses = [built("hold", "release", hold)["erasures"][0]["status"] for hold in (one, two)]
    assert statuses == ["deferred", "complete"]


@pytest.mark.parametrize("later", [{}, *on_sqlite({"id": "m1"}, {"id": "2"})])
def test_a_chat_that_grows_by_any_message_brings_back_no_erased_one(keep, later):
    said = [{"id": f"m{n}", "role": "user", "content": f"Line {n}."} for n in (1, 2, 3)]
    keep.ingest([{"id": "c", "messages": said}], "--subject", "alice-s")
    keep("erase", "--history", "c", "--event", "m2", "--yes")
    keep.ingest(
        [{"id": "c", "messages": [*said, {"role": "user", "content": "More.", **later}]}], "--subject", "alice-s"
    )
    assert keep.texts() == ["Line 1.", "Line 3.", "More."]
