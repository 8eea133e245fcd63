"""An erasure asks each place only for what it concerns, and finds all that a full listing would."""

import json
import random
import sqlite3
import uuid
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import replace
from unittest.mock import patch

import pytest
from qdrant_client import QdrantClient
from qdrant_client.http.exceptions import UnexpectedResponse

from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.ledger.core import sinks
from sourcekeep.ledger.deletion import purging
from sourcekeep.plugins import Concern, OutsideItem, Row
from sourcekeep.repair.connectors import langgraph_items, payloads, qdrant
from sourcekeep.repair.connectors.locations import SinkSpec
from support.keep import event
from support.mem0s import DIMENSIONS
from support.pipelines import texts

pytestmark = pytest.mark.sqlite_only
CROWD = 60
CONCERN = Concern(frozenset(["ada", "7", "Zoë 100%'s", "True", "1" * 25]), frozenset(["1a."]))
NAMES = ["ada", " ada", "ada\n", "\u3000ada\x1f", "Zoë 100%'s", 7, True, int("1" * 25), "bob", "cy"]
NO_NAMES = [None, "", " ", "\t\u2003", [], ["bob"], {"name": "bob"}, 1.5]


class Outside:
    """A place of one kind, into which an agent writes."""

    def __init__(self, request, kind):
        self.kind = kind
        self._server = request.getfixturevalue("server")
        path = str(request.getfixturevalue("tmp_path") / "place")
        if kind == "pgvector":
            self.settings = {"url": request.getfixturevalue("postgres").url, "table": f"t{uuid.uuid4().hex}"}
        elif kind == "langgraph-postgres":
            self.settings = {"url": request.getfixturevalue("postgres").new_database()}
        elif kind == "langgraph":
            self.settings = {"path": path}
        else:
            self.settings = {"path": path, "collection": "mem0"}
        self.settings["kind"] = kind.removesuffix("-postgres")

    def open(self, mode, **more):
        return SinkSpec(**self.settings, **more).open(mode, "It")

    def put(self, items):
        with self.open("publish") as target:
            target.put([Row(item, vector=self._server.vector(item.text)) for item in items], DIMENSIONS)

    def held(self):
        with self.open("read") as opened:
            return list(opened.held())

    def texts(self):
        return {item.text for item in self.held()}

    def publish_from(self, keep):
        lines = "".join(f'{name} = "{value}"\n' for name, value in self.settings.items())
        keep.configure(f'{self._server.settings()}[sinks.out]\n{lines}embedder = "remote"\nclasses = ["standard"]')
        keep("store", "publish", "notes", "--sink", "out")


@pytest.fixture(autouse=True)
def _filtered_as_on_a_server(monkeypatch):
    monkeypatch.setattr(qdrant, "uses_filters", lambda place: True)


@pytest.fixture
def outside(request):
    return lambda kind: Outside(request, kind)


def memory(text, subject=None, time=None, **metadata):
    return OutsideItem(str(uuid.uuid5(uuid.NAMESPACE_OID, text)), text, subject, time=time, metadata=metadata)


def crowd():
    return [memory(f"Crowd {number}", f"person-{number}", time=1) for number in range(CROWD)]


@contextmanager
def counting():
    """Yield a function that says how many items the connectors have been given by their places."""
    with (
        patch.object(payloads, "to_item", wraps=payloads.to_item) as to_item,
        patch.object(langgraph_items, "from_row", wraps=langgraph_items.from_row) as from_row,
    ):
        yield lambda: to_item.call_count + from_row.call_count


def odd_payload(rng, depth=0):
    """Return fields that name a subject, or fail to, in any of the ways that are read."""
    fields = {}
    for name, chance in (("user_id", 0.8), ("subject", 0.2), ("agent_id", 0.3), ("run_id", 0.2)):
        if rng.random() < chance:
            fields[name] = rng.choice([*NAMES, *NO_NAMES, "bob", "bob", "bob"])
    if rng.random() < 0.3:
        marks = rng.sample(["1a.0.0", "2.0.0.1a", "1a1.0.0"], 2)
        fields["sourcekeep"] = rng.choice([marks, marks[0], json.dumps(marks), [*marks, None]])
    if depth < 2 and rng.random() < 0.3:
        nested = odd_payload(rng, depth + 1)
        fields[rng.choice(payloads.NESTING_FIELDS)] = rng.choice([nested, json.dumps(nested)])
    return fields


def odd_entry(rng, key):
    value = odd_payload(rng)
    value["sourcekeep"] = {"sourcekeep": value.get("sourcekeep")}
    namespace = rng.choices(["memories", "ada", "ada ", " ", "bob"], k=rng.randint(1, 3))
    return {"namespace": namespace, "key": key, "value": value}


@pytest.mark.parametrize("kind", ["qdrant", "chroma", "pgvector", "langgraph", "langgraph-postgres"])
def test_a_narrowed_place_gives_every_item_of_concern_however_it_is_spelled_and_none_of_the_crowd(outside, kind):
    place, rng = outside(kind), random.Random(3)
    is_langgraph = kind.startswith("langgraph")
    fields = [odd_entry(rng, str(number)) if is_langgraph else odd_payload(rng) for number in range(300)]
    place.put([replace(memory(f"Odd {number}"), metadata=each) for number, each in enumerate(fields)] + crowd())

    for settings in [{}, {"subject_at": 1}] if is_langgraph else [{}]:
        with place.open("purge", **settings) as opened:
            expected = {item.id for item in sinks.items_of(opened, CONCERN)}
            listed = list(opened.narrowed(CONCERN).held())
        assert len(expected) > 100
        assert expected <= {item.id for item in listed}
        assert not any(item.text.startswith("Crowd") for item in listed)


def test_a_qdrant_server_that_refuses_the_filter_is_listed_whole(outside):
    place, scroll = outside("qdrant"), QdrantClient.scroll
    place.put([memory("Tea", "ada"), memory("Milk", "bob")])

    def refusing(client, collection, only, **options):
        if only:
            raise UnexpectedResponse(400, "Bad Request", b"", {})
        return scroll(client, collection, **options)

    with patch.object(QdrantClient, "scroll", refusing), place.open("purge") as opened:
        assert {item.text for item in opened.narrowed(CONCERN).held()} == {"Tea", "Milk"}


@pytest.mark.parametrize("kind", ["qdrant", "chroma", "pgvector", "langgraph"])
def test_an_erasure_lists_only_what_it_concerns_and_the_next_sweep_lists_all_once(built, outside, kind):
    place = outside(kind)
    place.put([*crowd(), memory("Likes gondolas", "alice-s", time=1)])
    place.publish_from(built)
    ours = [item for item in place.held() if item.marks and item.subject == "alice-s"]
    moved = json.loads(json.dumps(ours[0].metadata).replace("alice-s", "bobby-s"))  # The agent gives it to another.
    place.put([replace(ours[0], id=str(uuid.uuid4()), subject="bobby-s", metadata=moved)])

    with counting() as listed:
        [answer] = built("erase", "--subject", "alice-s", "--yes")["receipt"]["sinks"]
    assert (answer["status"], answer["removed"]) == ("purged", len(ours) + 2)
    assert listed() <= 2 * answer["removed"]
    left = place.texts()
    assert not built("sink", "list")["sinks"][0]["purge_due"]

    place.put([memory("Written late", "alice-s", time=1)])
    with counting() as listed:
        built("sweep")
    assert listed() > CROWD
    assert place.texts() == left
    with counting() as listed:
        built("sweep")
    assert listed() == 0


@pytest.mark.parametrize("seed", [1, 2])
def test_a_full_purge_finds_nothing_that_a_partial_one_left(keep, outside, seed):
    place, rng = outside("langgraph"), random.Random(seed)
    people = ["ada", "bob", "cy", "di"]
    records, theirs = [], []
    for person in people:
        for history in (f"{person}-1", f"{person}-2"):
            shared = {"also_about": ["di"]} if history in ("ada-2", "bob-2") else {}
            records += [event(person, history, id, f"My order is {history}-{id}.", **shared) for id in "ab"]
            for number in range(6):
                added = {"history": rng.choice([history, None]), "source_ids": rng.choice([[], ["a"], ["b"]])}
                value = {"content": f"{history} {number}", "user_id": rng.choice(["", f" {person} "])}
                entry = {"namespace": ["m", person], "key": value["content"], "value": value | {"sourcekeep": added}}
                theirs.append(memory(value["content"], time=1, **entry))
    keep.ingest(records)
    keep.build()
    place.put(theirs + crowd())
    place.publish_from(keep)

    selectors = [["--history", "ada-1", "--event", "a"], ["--history", "bob-1"], ["--subject", "di"]]
    for selector in rng.sample(selectors, 3):
        before = place.texts()
        with counting() as listed:
            keep("erase", *selector, "--yes")
        after = place.texts()
        with counting() as listed_by_sweep:
            keep("sweep")
        assert place.texts() == after < before
        assert listed_by_sweep() > CROWD
        assert listed() < 3 * (len(before) - CROWD)


@pytest.mark.parametrize("fault", ["killed", "down"])
def test_an_erasure_that_follows_an_unanswered_one_purges_for_both(built, outside, tmp_path, fault):
    place = outside("langgraph")
    place.put([memory("Likes gondolas", "alice-s", time=1), memory("Sails", "bobby-s", time=1)])
    place.publish_from(built)
    if fault == "killed":
        with patch.object(purging, "purge_copies", side_effect=KeyboardInterrupt):
            built.run("erase", "--subject", "alice-s", "--yes")
    else:
        (tmp_path / "place").rename(tmp_path / "away")
        built("erase", "--subject", "alice-s", "--yes", exit=1)
        (tmp_path / "away").rename(tmp_path / "place")
    assert "Likes gondolas" in place.texts()

    with patch.object(purging, "catch_up"):  # as in a server, which was open already
        built("erase", "--subject", "bobby-s", "--yes")

    assert place.texts() == set()
    assert [receipt["status"] for receipt in built("receipt", "list")["receipts"]] == ["complete"] * 2


def test_a_server_leaves_a_new_erasure_to_its_own_process_for_a_while(built, outside, service, client):
    place = outside("langgraph")
    place.publish_from(built)
    before = place.texts()
    with patch.object(purging, "purge_copies", side_effect=KeyboardInterrupt):
        built.run("erase", "--subject", "alice-s", "--yes")
    with patch.object(purging, "purge_copies") as purge:
        Scheduler(service, client.jobs).purge_sinks()
        assert not purge.called
        built.advance(11)
        Scheduler(service, client.jobs).purge_sinks()
        assert purge.called
    built("sweep")
    assert place.texts() < before


def test_an_erasure_and_its_preview_read_only_its_subjects_from_an_adopted_store(built, outside):
    place = outside("langgraph")
    place.put([*crowd(), memory("Likes gondolas", "alice-s", time=1), memory("Sails", "bobby-s", time=1)])
    built("store", "adopt", "agent", place.settings["path"], "--keep-copy")

    with counting() as listed:
        preview = built("erase", "--subject", "alice-s", "--dry-run")
        erased = built("erase", "--subject", "alice-s", "--yes", exit=1)
        built("erase", "--subject", "person-3-is-not-there", "--yes")
    assert preview["adopted"] == erased["adopted"] == [{"store": "agent", "items": 1}]
    assert listed() <= 3
    assert [receipt["status"] for receipt in built("receipt", "list")["receipts"]] == ["incomplete", "complete"]


def test_what_a_partial_reading_found_counts_when_the_store_cannot_be_read(built, outside, tmp_path):
    place = outside("langgraph")
    place.put(crowd())
    built.advance(60)
    built("store", "adopt", "agent", place.settings["path"])
    place.put([memory("Likes gondolas", "alice-s", time=built.clock.now())])
    built.advance(60)
    built("erase", "--history", "ticket-one", "--yes", exit=1)

    (tmp_path / "place").unlink()

    assert built("erase", "--subject", "alice-s", "--yes", exit=1)["adopted"] == [{"store": "agent", "items": 1}]


def test_an_undated_item_from_after_a_partial_reading_is_a_returning_persons(built, outside):
    def purge_a_second_later(*arguments, purge=purging.purge_copies):
        built.advance(1)
        purge(*arguments)

    place = outside("qdrant")
    place.put([memory("Sails", "bobby-s", time=1)])
    built("store", "adopt", "agent", place.settings["path"], "--keep-copy")
    place.put([memory("From before", "alice-s")])
    built.advance(60)
    with patch.object(purging, "purge_copies", purge_a_second_later):
        built("erase", "--subject", "alice-s", "--yes", exit=1)
    built.advance(60)
    place.put([memory("From after", "alice-s")])

    built("store", "read", "agent")

    copied = texts(built, "agent")
    assert "From before" not in copied and "From after" in copied


@pytest.mark.parametrize("kind", ["qdrant", "chroma", "pgvector"])
def test_a_narrowed_purge_follows_mem0s_links_between_subjects_and_spares_others_logs(outside, tmp_path, kind):
    place = outside(kind)
    tea, milk = memory("Tea", "ada", time=9), memory("Milk", "bob", time=5)
    place.put([tea, milk])
    entities = copy(place)
    container = "table" if kind == "pgvector" else "collection"
    entities.settings = place.settings | {container: place.settings[container] + "_entities"}
    links = {"Hers": ("ada", [milk]), "Only of hers": ("bob", [tea]), "Of both": ("bob", [tea, milk])}
    entities.put(
        [memory(text, who, linked_memory_ids=[item.id for item in linked]) for text, (who, linked) in links.items()]
    )
    history_db = tmp_path / "history.db"
    with closing(sqlite3.connect(history_db, isolation_level=None)) as db:
        db.execute("CREATE TABLE history (memory_id, event)")
        db.executemany("INSERT INTO history VALUES (?, ?)", [(tea.id, "ADD"), (milk.id, "DELETE")])

        with place.open("purge", history_db=str(history_db)) as opened:
            view = opened.narrowed(CONCERN)
            items = sinks.items_of(view, CONCERN)
            assert items == sinks.items_of(opened, CONCERN)
            assert [item.time for item in items] == [9, 5]
            view.remove([item.id for item in items])

        assert db.execute("SELECT memory_id FROM history").fetchall() == [(milk.id,)]
    assert (place.texts(), entities.texts()) == ({"Milk"}, {"Of both"})
