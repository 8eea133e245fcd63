"""Notes and graphs are searched by vectors too, which a repair makes and which nothing else depends on."""

import pytest

from support.keep import DAY, KEYWORD_SEARCH, PEOPLE, codes, event
from support.models import ScriptedServer

ORDER = PEOPLE[3]["text"]


@pytest.fixture
def embedding_server():
    second = ScriptedServer()
    yield second
    second.shutdown()
    second.server_close()


@pytest.fixture
def embedded(keep, server, embedding_server):
    """Notes that `server` wrote, and `embedding_server` embedded."""
    keep.configure(server.settings("writer") + embedding_server.settings("embedder"))
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.built = keep.build("notes", "notes", "--writer", "writer", "--embedder", "embedder")
    return keep


def found(keep, store, query, *options):
    return [hit["text"] for hit in keep("search", store, query, *options)["hits"]]


def refuse(body):
    return 400, {"error": {"message": "no such model"}}


def test_by_default_notes_and_facts_are_found_by_their_meaning(keep):
    keep.edit_settings(KEYWORD_SEARCH, "")
    said = ["I work at Acme.", "I live in Lisbon.", "My order is QX-7F3K.", "I adopted a whippet puppy."]
    keep.ingest([event("ann", f"h{n}", "1", text) for n, text in enumerate(said)])
    report = keep.build("notes")
    assert report["estimate"]["tokens"] >= report["spent"]["tokens"] > 0
    assert found(keep, "notes", "pet dog", "-k", 1) == [said[3]]
    assert found(keep, "notes", "QX-7F3K", "-k", 1) == [said[2]]
    assert found(keep, "notes", "pet dog", "--mode", "keyword") == []

    keep.build("kg")
    assert found(keep, "kg", "home city", "-k", 1) == ["ann lives in Lisbon"]
    assert keep.verdict("kg") == ("recoverable",)


@pytest.mark.parametrize("options", [("--embedder", "none"), ("--max-tokens", 0)])
def test_a_store_can_do_without_vectors(keep, options):
    keep.edit_settings(KEYWORD_SEARCH, "")
    keep.ingest(PEOPLE)
    report = keep.build("notes", "notes", *options)
    assert (report["spent"]["tokens"], report["warnings"], report["space"]) == (0, [], None)
    assert keep("search", "notes", "nothing like it") == {"hits": [], "generation": 1, "reader": None, "warning": None}


def test_vectors_count_in_the_limits(embedded, server, embedding_server):
    assert embedded.built["spent"]["tokens"] == server.tokens + embedding_server.tokens
    embedded("store", "add", "tight", "--kind", "notes", "--embedder", "embedder", "--max-tokens", 5)
    assert codes(embedded("repair", "tight", exit=6)) == ["max_tokens"]


def test_another_embedder_does_not_pay_the_writer_again_and_proves_nothing(embedded, server, embedding_server):
    embedded.configure(server.settings("other"))
    server.salt = b"another model"
    embedded("store", "set", "notes", "--embedder", "other")
    assert found(embedded, "notes", ORDER, "--mode", "dense", "-k", 1) == [ORDER]  # in the old space, until a repair

    chats = len(server.bodies("chat/completions"))
    assert embedded("repair", "notes", "--dry-run")["estimate"]["tokens"] > 0
    report = embedded("repair", "notes")
    assert len(server.bodies("chat/completions")) == chats
    assert report["space"] != embedded.built["space"]
    assert not report["from_scratch"]
    assert embedded.verdict() == ("unproven", "recipe_changed")
    assert found(embedded, "notes", ORDER, "--mode", "dense", "-k", 1) == [ORDER]
    assert embedded("repair", "notes")["segments_built"] == 0


def test_orphans_of_an_earlier_space_are_found_by_keyword_alone(embedded, embedding_server):
    embedded.advance(11 * DAY)
    embedded.ingest([event("bobby-s", "later", "1", "My order is CC-555.")])
    embedding_server.vector = lambda text: [1.0, len(text)]
    assert embedded("repair", "notes", "--accept-loss")["orphans"] == len(PEOPLE)
    assert found(embedded, "notes", "order", "--mode", "dense") == ["My order is CC-555."]
    assert found(embedded, "notes", "BB-20931", "-k", 1) == [ORDER]


def test_with_no_embedder_to_load_a_store_is_built_and_gets_its_vectors_later(keep, server):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    server.embeddings = refuse
    [warning] = keep.build("notes", "notes", "--embedder", "remote")["warnings"]
    assert "'remote' failed" in warning
    assert keep("drill", "notes")["warnings"] == [warning]
    assert keep.verdict() == ("recoverable",)
    status, out, err = keep.run("search", "notes", "BB-20931")
    assert (status, ORDER in out, "sourcekeep repair notes" in err) == (0, True, True)

    del server.embeddings
    keep("repair", "notes", "--subject", "alice-s")
    assert keep("search", "notes", "order")["warning"]
    assert keep("repair", "notes")["warnings"] == []
    reply = keep("search", "notes", "order", "--mode", "dense")
    assert (len(reply["hits"]), reply["warning"]) == (len(PEOPLE), None)


@pytest.mark.parametrize("fault", [{"embeddings": refuse}, {"salt": b"another model"}])
def test_a_search_whose_embedder_is_gone_or_changed_goes_by_keyword(embedded, embedding_server, fault):
    vars(embedding_server).update(fault)
    reply = embedded("search", "notes", "BB-20931")
    assert [hit["text"] for hit in reply["hits"]] == [ORDER]
    assert "keyword alone" in reply["warning"]
    assert embedded("context", "notes", "BB-20931")["warning"] == reply["warning"]
    assert embedded.run("search", "notes", "order", "--mode", "dense")[0] != 0


def test_a_repair_while_the_embedder_is_down_keeps_the_vectors_that_there_are(embedded, embedding_server):
    embedded.ingest([event("bobby-s", "later", "1", "My order is CC-555.")])
    embedding_server.embeddings = refuse
    assert embedded("repair", "notes")["warnings"]
    del embedding_server.embeddings
    assert len(found(embedded, "notes", "order", "--mode", "dense")) == len(PEOPLE)
    assert embedded("repair", "notes")["segments_built"] == 1


def test_a_class_that_the_embedder_may_not_see_is_written_and_never_sent(keep, server):
    keep.configure(server.settings() + '[retention.private]\nsource = "10d"\nremote_models = false')
    keep.ingest(PEOPLE[:3])
    keep.ingest(PEOPLE[3:], "--retention", "private")
    [warning] = keep.build("notes", "notes", "--embedder", "remote")["warnings"]
    assert "'private'" in warning
    assert keep("drill", "notes")["passed"]
    assert found(keep, "notes", "Ouagadougou", "--subject", "bobby-s") == [PEOPLE[4]["text"]]

    assert keep.verdict() == ("recoverable",)
    assert not [text for text in server.seen if "BB-" in text or "Ouagadougou" in text or "live" in text]
    assert "remote" in str(keep("erase", "--subject", "alice-s", "--yes"))


def test_a_drill_asks_its_probes_as_a_search_would(embedded, embedding_server):
    probe = {"subject": "bobby-s", "question": "Which parcel is mine?", "answer": "BB-20931"}
    embedded("store", "probes", "notes", embedded.file([probe]))
    embedded("drill", "notes")
    assert probe["question"] in embedding_server.seen


def test_a_large_store_gives_vectors_to_subjects_who_have_not_changed(keep, server, as_if_large):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("notes")
    keep("store", "set", "notes", "--embedder", "remote")
    keep.ingest([event("alice-s", "later", "1", "My order is CC-555.")])
    assert keep("repair", "notes", "--dry-run")["segments_built"] == 4
    keep("repair", "notes")
    assert len(found(keep, "notes", "order", "--mode", "dense")) == len(PEOPLE) + 1

    keep.ingest([event("alice-s", "last", "1", "My order is DD-666.")])
    assert keep("repair", "notes")["segments_built"] == 1
