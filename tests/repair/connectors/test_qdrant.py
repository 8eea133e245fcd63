"""What is Qdrant's alone: mem0's vector of keywords, and the port of a URL."""

import uuid
from contextlib import closing
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from qdrant_client import QdrantClient, models

from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors import bm25
from sourcekeep.repair.connectors.locations import Location
from support.mem0s import DIMENSIONS

pytestmark = pytest.mark.sqlite_only

# As fastembed 0.10 gives them with Qdrant/bm25, which the tests cannot download.
FASTEMBED = {
    "university": {482863870: 1.6877435},
    "go": {108710752: 1.6877435},
    "Added QX-7F3K, added Köln's café!": {
        1271291307: 1.8927911,
        818396511: 1.660867,
        978417746: 1.660867,
        134368276: 1.660867,
        11875599: 1.660867,
        605818632: 1.660867,
    },
}


class Fastembed:
    """Takes the place of mem0's encoder, for the queries that are on record."""

    def embed(self, texts):
        for text in texts:
            weights = FASTEMBED[text]
            yield SimpleNamespace(indices=np.array(list(weights)), values=np.array(list(weights.values())))


def found_by_keyword(place, query):
    with place.mem0() as memory:
        memory.vector_store._bm25_encoder = Fastembed()
        hits = memory.search(query, filters={"user_id": "ada"}, threshold=0, explain=True)["results"]
        matches = memory.vector_store.keyword_search(query)
    boosted = [hit["memory"] for hit in hits if hit["score_details"]["bm25_score"]]
    assert set(boosted) <= {match.payload["data"] for match in matches}
    return boosted


def row(server, text, **more):
    return Row(OutsideItem(str(uuid.uuid4()), text, "ada", **more), vector=server.vector(text))


@pytest.mark.parametrize("text", FASTEMBED)
def test_the_weights_of_words_are_fastembeds(text):
    assert bm25.weights_of(text) == pytest.approx(FASTEMBED[text])


def test_mem0s_hybrid_search_finds_published_and_restored_memories_by_their_words(mem0_place, server):
    place = mem0_place("qdrant")
    published = [row(server, text, marks=("1.0.0",)) for text in ("She teaches at two universities.", "Tea", "!")]
    restored = row(server, "She went to Leiden.", metadata={"text_lemmatized": "go leiden"})
    with place.open("publish") as target:
        target.switch(published, DIMENSIONS)
        target.put([restored], DIMENSIONS)

    assert found_by_keyword(place, "university") == ["She teaches at two universities."]
    assert found_by_keyword(place, "go") == ["She went to Leiden."]


def test_a_publication_gives_its_vector_of_words_to_a_point_that_has_none(mem0_place, server):
    place = mem0_place("qdrant")
    published = row(server, "She teaches at a university", marks=("1.0.0",))
    with place.open("publish") as target:
        target.switch([published], DIMENSIONS)
    with closing(QdrantClient(path=place.settings["path"])) as client:
        [point] = client.retrieve(place.settings["collection"], [published.item.id])
        dense_only = models.PointStruct(id=point.id, vector=published.vector, payload=point.payload)
        client.upsert(place.settings["collection"], [dense_only])
    assert found_by_keyword(place, "university") == []

    with place.open("publish") as target:
        target.switch([Row(published.item)], DIMENSIONS)

    assert found_by_keyword(place, "university") == [published.item.text]


@pytest.fixture
def network(monkeypatch):
    """Stands in for the network. Qdrant is at the ports in `qdrant`, and a web site at those in `site`."""
    state = SimpleNamespace(qdrant=set(), site=set(), read_at=None)

    def answer(transport, request):
        port = request.url.port or {"http": 80, "https": 443}[request.url.scheme]
        if port in state.site:
            return httpx.Response(200, text="<html>")
        if port not in state.qdrant:
            raise httpx.ConnectError("refused")
        if request.url.path.endswith("/scroll"):
            state.read_at = (port, request.url.path)
        return httpx.Response(200, json={"result": {"collections": [], "exists": True, "points": []}})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    return state


def read(url):
    with Location(kind="qdrant", url=url, collection="m").open("read", "It") as opened:
        return list(opened.held())


@pytest.mark.parametrize(
    ("url", "qdrant", "site", "port", "prefix"),
    [
        ("https://127.0.0.1", {443, 6333}, set(), 443, ""),
        ("http://127.0.0.1/qdrant", {80}, set(), 80, "/qdrant"),
        ("http://127.0.0.1", {6333}, set(), 6333, ""),
        ("http://127.0.0.1", {6333}, {80}, 6333, ""),
        ("https://127.0.0.1:7000", {443, 6333, 7000}, set(), 7000, ""),
    ],
)
def test_a_url_without_a_port_means_its_schemes_and_then_qdrants_own(network, url, qdrant, site, port, prefix):
    network.qdrant, network.site = qdrant, site
    assert read(url) == []
    assert network.read_at == (port, f"{prefix}/collections/m/points/scroll")


def test_the_ports_that_were_tried_are_named_and_a_given_port_is_the_only_one(network):
    with pytest.raises(Unanswered, match="port 443 or 6333"):
        read("https://127.0.0.1")
    network.qdrant = {443, 6333}
    with pytest.raises(Unanswered):
        read("https://127.0.0.1:7000")
