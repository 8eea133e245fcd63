import json

import pytest

from support.keep import event

SCHEMA = b"""
version = 3
[predicates.owner]
type = "name"
patterns = ['(?P<subject>\\w+) is owned by (?P<object>\\w+)']
[predicates.budget]
type = "amount"
"""


def facts(keep, *options):
    return [(*item["fact"].values(), item["status"]) for item in keep("store", "items", "kg", *options)["items"]]


@pytest.mark.both_backends(vault=False)
def test_newer_values_supersede_and_erasing_one_recomputes_the_view(keep):
    keep.ingest(
        [
            event("a", "one", "1", "I live in Oslo.", time="2026-01-01"),
            event("a", "two", "1", "I moved to Lima.", time="2026-02-01"),
        ]
    )
    keep.build("kg")
    assert facts(keep) == [("a", "lives_in", "Oslo", "superseded"), ("a", "lives_in", "Lima", "current")]
    assert keep("store", "items", "kg")["items"][0]["valid_to"] == "2026-02-01T00:00:00Z"
    keep("erase", "--history", "two", "--yes")
    assert facts(keep) == [("a", "lives_in", "Oslo", "current")]


def test_values_of_the_same_time_contradict(keep):
    keep.ingest(
        [event("a", "h", n, f"I live in {town}.", time="2026-01-01") for n, town in enumerate(["Oslo", "Lima"])]
    )
    keep.build("kg")
    assert [fact[3] for fact in facts(keep)] == ["contradicted"] * 2


def test_lookups_follow_aliases_over_several_hops(keep):
    texts = ["My manager is Robert Diaz.", "Robert Diaz goes by Bob.", "Bob works at Halden.", "Ingrid lives in Cork."]
    keep.ingest([event("a", "h", n, text) for n, text in enumerate(texts)])
    keep.build("kg")
    found = keep("store", "graph", "kg", "a", "--hops", 2)["items"]
    assert [(item["fact"]["object"], item["hops"]) for item in found] == [("Robert Diaz", 1), ("Bob", 2), ("Halden", 2)]
    assert keep("search", "kg", "Halden")["hits"][0]["fact"]["subject"] == "Bob"


def test_tool_results_become_facts(keep):
    call = event("a", "h", "1", 'lookup({"user_id": "u_77"})', role="assistant")
    result = {"email": "u@x.example", "tier": "gold", "orders": [{"order_id": "O-1", "status": "late"}]}
    keep.ingest([call, event("a", "h", "2", json.dumps(result), role="tool")])
    keep.build("kg")
    assert [fact[:3] for fact in facts(keep)] == [
        ("u_77", "email", "u@x.example"),
        ("u_77", "has", "gold"),
        ("u_77", "order", "O-1"),
        ("O-1", "status", "late"),
    ]


def test_a_model_is_held_to_the_users_schema_its_types_and_the_source(keep, server):
    keep.configure(server.settings())
    keep.ingest([event("a", "h", "1", "Atlas is owned by Mina. Atlas may spend $900.")])
    offered = [
        ("Atlas", "budget", "$900"),
        ("Atlas", "budget", "$950"),
        ("Atlas", "budget", "Mina"),
        ("Zeus", "owner", "Mina"),
        ("Atlas", "likes", "Mina"),
    ]
    server.write = lambda material: json.dumps(
        {"facts": [dict(zip(("subject", "predicate", "object"), f, strict=True)) for f in offered]}
    )
    reply = keep.build("kg", None, "--writer", "remote", "--schema", keep.file(SCHEMA))
    assert reply["coverage"]["rejected"] == 4
    assert [fact[:3] for fact in facts(keep)] == [("Atlas", "owner", "Mina"), ("Atlas", "budget", "$900")]
    assert '"enum":["owner","budget"]' in server.posts[0][2].decode().replace(" ", "")
    assert keep("store", "show", "kg")["generations"][0]["schema"]["version"] == "3"
    keep("store", "set", "kg", "--schema", keep.file(b'{"predicates": ["owner"]}'))
    assert keep.verdict("kg") == ("unproven", "recipe_changed")
    keep("store", "set", "kg", "--schema", keep.file(b'{"predicates": {"p": {"patterns": ["("]}}}'), exit=2)


def test_a_label_is_no_subject_and_an_airport_is_no_flight(keep, server):
    keep.configure(server.settings())
    keep.ingest([event("a", "h", "1", "My flight is HAT052 from ATL, and its date is May 21.")])
    offered = [("user", "flight", "ATL"), ("date", "date", "May 21"), ("HAT052", "date", "May 21")]
    server.write = lambda material: json.dumps(
        [dict(zip(("subject", "predicate", "object"), fact, strict=True)) for fact in offered]
    )
    assert keep.build("kg", None, "--writer", "remote")["coverage"]["rejected"] == 2


def test_a_message_that_was_edited_away_gives_no_fact(keep):
    def node(parent, text, time):
        return {
            "parent": parent,
            "message": {"author": {"role": "user"}, "content": {"parts": [text]}, "create_time": time},
        }

    mapping = {"r": {}, "a": node("r", "I live in Oslo.", 1.7e9), "b": node("r", "I live in Quito.", 1.7e9 + 9)}
    keep.ingest([{"id": "c", "current_node": "a", "mapping": mapping}], "--subject", "u")
    keep.build("kg")
    assert (len(keep.texts()), keep.items("kg")) == (2, ["u lives in Oslo"])


def test_a_stored_pattern_that_is_over_the_limit_on_input_goes_on_working(keep, monkeypatch):
    cities = "|".join(f"City{number}" for number in range(400))
    schema = keep.file(json.dumps({"predicates": {"p": {"patterns": [f"in (?P<object>{cities})\\b"]}}}).encode())
    keep.ingest([event("a", "h", "1", "I live in City17.")])
    assert "repeats written out" in keep.run("store", "add", "kg", "--kind", "kg", "--schema", schema)[2]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("sourcekeep.repair.builders.kg_schema._MAX_PATTERN_LENGTH", 10**6)
        keep("store", "add", "kg", "--kind", "kg", "--schema", schema)
    keep("store", "set", "kg", "--max-tokens", 1000)
    keep("repair", "kg")
    assert "City17" in str(keep.items("kg")) and keep.verdict("kg") == ("recoverable",)


def test_json_that_breaks_off_gives_no_fact_even_if_the_server_calls_it_finished(keep, server):
    keep.configure(server.settings())
    keep.ingest([event("a", "h", "1", "Atlas may spend $900."), event("a", "h", "2", "Zeus may spend $70.")])

    def write(material):
        subject, amount = ("Atlas", "$900") if "Atlas" in material else ("Zeus", "$70")
        reply = json.dumps({"facts": [{"subject": subject, "predicate": "budget", "object": amount}]})
        return reply.removesuffix("]}") if subject == "Atlas" else reply

    server.write = write
    keep.build("kg", None, "--writer", "remote", "--schema", keep.file(SCHEMA))
    assert [fact[:3] for fact in facts(keep)] == [("Zeus", "budget", "$70")]
