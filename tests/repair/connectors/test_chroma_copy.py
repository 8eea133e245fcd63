"""A real mem0 loses its collection on a real Chroma server, and gets it back from the copy."""

import pytest

from sourcekeep import wrap_mem0
from sourcekeep.plugins import OutsideItem, Row
from support.chroma import running_chroma

ORDER, NEW_ORDER, EMAIL = "My order is QX-7F3K.", "My order is NEW-1111.", "My email is marmot@example.org."
TEA = "I really like green tea."


@pytest.fixture(scope="module")
def chroma(tmp_path_factory):
    """A server of their own, since Chroma would pass what these tests delete on to others' records."""
    with running_chroma(tmp_path_factory.mktemp("chroma")) as server:
        yield server


def search(place, user):
    with place.mem0() as memory:
        hits = memory.search("order tea", filters={"user_id": user, "agent_id": "shop"}, threshold=0)["results"]
    return {hit["memory"]: (hit["id"], hit["created_at"], hit["updated_at"], hit["metadata"]) for hit in hits}


def test_the_same_memories_come_back_and_an_erased_users_do_not(served, server, chroma, mem0_place):
    keep, capture, place = served.keep, served.capture(), mem0_place("chroma")
    collection = place.settings["collection"]
    with place.mem0() as bare:
        memory = wrap_mem0(bare, capture)
        added = memory.add(f"{ORDER} {EMAIL} {TEA}", user_id="alice", agent_id="shop", metadata={"topic": "orders"})
        order, email, _ = (result["id"] for result in added["results"])
        memory.add(ORDER, user_id="bobby", agent_id="shop")
        memory.update(order, NEW_ORDER)
        memory.delete(email)
    assert capture.flush()
    alices, bobbys = search(place, "alice"), search(place, "bobby")
    assert (alices.keys(), bobbys.keys()) == ({NEW_ORDER, TEA}, {ORDER})

    keep("store", "adopt", "agent", chroma.url, "--format", "chroma", "--collection", collection, "--keep-copy")
    assert keep("drill", "agent")["passed"]
    keep.configure(f'{server.settings()}[sinks.own]\n{place.as_toml()}embedder = "remote"\nclasses = ["standard"]')

    def lose_and_restore():
        with chroma.client() as client:
            client.delete_collection(collection)
        return keep("store", "restore", "agent", "--sink", "own")["items"]

    assert lose_and_restore() == 3
    assert (search(place, "alice"), search(place, "bobby")) == (alices, bobbys)

    assert keep("erase", "--subject", "bobby", "--yes")["receipt"]["status"] == "complete"
    assert search(place, "bobby") == {}
    assert lose_and_restore() == 2
    assert (search(place, "alice"), search(place, "bobby")) == (alices, {})


def test_a_record_does_not_inherit_the_lists_of_a_deleted_collection(chroma, mem0_place):
    with chroma.client() as client:
        lost = client.create_collection("lost")
        lost.add(["old"], embeddings=[[1.0, 0.0]], metadatas=[{"source_ids": ["another's event"]}])
        client.delete_collection("lost")

    place = mem0_place("chroma")
    with place.open("publish") as target:
        target.put([Row(OutsideItem("new", "Likes tea", "ada"), vector=[1.0, 0.0])], 2)
    assert [item.source_ids for item in place.held()] == [()]
