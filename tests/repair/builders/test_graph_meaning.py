"""A graph holds what is the case: whoever proposes a fact, the conversation must bear it out."""

import json
from types import SimpleNamespace

import pytest

from sourcekeep.repair.builders.kg_conversation import ENDING, utterances_of
from sourcekeep.repair.builders.kg_grounding import Prose, Triple, ground_triple
from sourcekeep.repair.builders.kg_profiles import finds_facts_by_words, profiles_of
from sourcekeep.repair.builders.kg_rules import Rules
from sourcekeep.repair.builders.kg_schema import Schema, default_schema
from sourcekeep.repair.builders.passages import cut_into_passages
from support.keep import event

DEFAULT = Rules(default_schema())
TRAVEL = Schema(
    predicates={
        name: {"many": True}
        for name in (
            "origin_city",
            "destination_city",
            "check_in_date",
            "check_out_date",
            "hotel_name",
            "fare",
            "nights",
        )
    },
    examples=[
        {
            "text": "A train to Ghent costs $40.",
            "facts": [["user", "destination_city", "Ghent"], ["user", "fare", "$40"]],
        },
        {"text": "I am staying 3 nights.", "facts": [["user", "nights", "3"]]},
    ],
)
WORK = Schema(
    predicates={"works_at": {}, "lives_in": {}, "budget": {}, "birth_date": {}},
    examples=[
        {"text": "I work at Halden.", "facts": [["user", "works_at", "Halden"]]},
        {"text": "I live in Cork.", "facts": [["user", "lives_in", "Cork"]]},
        {"text": "Zeus has a budget of $70.", "facts": [["Zeus", "budget", "$70"]]},
    ],
)
NOT_THE_CASE = [
    "If I lived in Lisbon, I would work at Acme.",
    "If I live in Lisbon and I work at Acme, what tax do I pay?",
    "Suppose I work at Acme.",
    "Imagine that I live in Lisbon.",
    "Let's say I work at Acme.",
    "I wish I lived in Lisbon.",
    "Maybe I live in Lisbon.",
    "I might work at Acme.",
    "I want to work at Acme.",
    "I will live in Lisbon if they hire me.",
    "Once I work at Acme, I'll be rich.",
    "Do I work at Acme?",
    "do i live in Lisbon",
    "I live in Lisbon?",
    "Can you check that I work at Acme?",
    "Who says I work at Acme?",
    "I don't work at Acme.",
    "I do not live in Lisbon.",
    "I have never lived in Lisbon.",
    "It is not true that I work at Acme.",
    "I don't think I work at Acme.",
    "I no longer work at Acme.",
    "I don't live in Lisbon anymore.",
    "I used to work at Acme.",
    "I worked at Acme as a student.",
    "Bob says I work at Acme.",
    "My mother thinks that I live in Lisbon.",
    "According to the form, I live in Lisbon.",
    '"I work at Acme," she said.',
    "My sister lives in Lisbon.",
    "He works at Acme.",
    "You work at Acme.",
]


def conversation(*texts):
    """The user speaks first. An empty text passes the turn."""
    roles = ("user", "assistant")
    return [
        SimpleNamespace(
            position=n, id=str(n), seq=n, time=0, claimed_time=None, name=None, role=roles[n % 2], text=text
        )
        for n, text in enumerate(texts)
    ]


def by_rules(*texts, rules=DEFAULT):
    return [item.fact for item in rules.facts(conversation(*texts)) if item.topic != ENDING]


def by_model(fact, *texts, schema=None):
    profile = profiles_of(schema)[fact[1]] if schema else DEFAULT.profiles[fact[1]]
    shown = [Prose(utterance, {}) for utterance in utterances_of(cut_into_passages(conversation(*texts)))]
    item = ground_triple(Triple(*fact), profile, shown)
    return item is not None and item.topic != ENDING


def listed(keep):
    return [(*item["fact"].values(), item["status"]) for item in keep("store", "items", "kg")["items"]]


@pytest.mark.parametrize("text", NOT_THE_CASE)
def test_what_is_not_the_case_makes_no_fact_whoever_proposes_it(text):
    assert by_rules(text) == []
    assert by_rules(text, rules=Rules(WORK)) == []
    for fact in [("user", "lives_in", "Lisbon"), ("user", "works_at", "Acme")]:
        assert not by_model(fact, text)
        assert not by_model(fact, text, schema=WORK)


@pytest.mark.parametrize(
    "text",
    [
        "I live in Oslo.",
        "No, I live in Oslo.",
        "I don't work at Acme, but I live in Oslo.",
        "I don't drive and I live in Oslo.",
        "If I lived in Lisbon I would be warm, but I live in Oslo.",
        "I live in Oslo, not Lisbon.",
        "I live in Oslo, if that helps.",
        "I live in Oslo, what is near me?",
        "As I said, I live in Oslo.",
        "I no longer live in Lisbon; I live in Oslo.",
    ],
)
def test_a_statement_stands_beside_what_is_not_the_case(text):
    fact = ("user", "lives_in", "Oslo")
    assert by_rules(text) == by_rules(text, rules=Rules(WORK)) == [fact]
    assert by_model(fact, text)
    assert not by_model(("user", "lives_in", "Lisbon"), text)


@pytest.mark.parametrize(
    ("text", "stands"),
    [
        ("Can you cancel order KD-5521?", True),
        ("I never got order KD-5521.", True),
        ("Has order KD-5521 left?", True),
        ("Is my order KD-5521?", False),
        ("My order is not KD-5521.", False),
        ("That is not my order KD-5521.", False),
    ],
)
def test_a_code_that_is_taken_as_given_stands(text, stands):
    assert by_rules(text) == [("user", "order", "KD-5521")] * stands


@pytest.mark.parametrize(
    ("texts", "facts"),
    [
        (["What is your booking code?", "ZX81QP"], [("user", "reservation", "ZX81QP")]),
        (["Please give me your user ID.", "Sure, it's ravi_2046."], [("user", "user_id", "ravi_2046")]),
        (["Where do you live?", "In Lisbon."], [("user", "lives_in", "Lisbon")]),
        (["What is your phone number?", "415-555-0134"], [("user", "phone", "415-555-0134")]),
        (["Where do you work?", "Acme"], [("user", "works_at", "Acme")]),
        (["When is the tax return due?", "March 10."], [("tax return", "deadline", "March 10")]),
        (["Who owns Atlas?", "Mina."], [("Atlas", "owner", "Mina")]),
        (["What is the name of your hotel?", "Casa Verde"], []),
        (["Where does your sister live?", "Lisbon."], []),
        (["Where would you live if you could?", "Lisbon."], []),
        (["Where would you like to live?", "Lisbon."], []),
        (["Where did you live before?", "Lisbon."], []),
        (["Where do you live?", "Not Lisbon."], []),
        (["Do you live in Lisbon?", "Yes."], [("user", "lives_in", "Lisbon")]),
        (["Do you live in Lisbon?", "No."], []),
        (["Do you live in Lisbon?", "Right, no, I don't."], []),
        (["Do you live in Lisbon? Shall I go on?", "Yes."], []),
        (["Please confirm: your order is KD-5521.", "That's right."], [("user", "order", "KD-5521")]),
        (["Your order is KD-5521. Is that correct?", "No."], []),
    ],
)
def test_a_turn_is_read_with_what_it_answers(texts, facts):
    assert by_rules("", *texts) == facts


@pytest.mark.parametrize(
    ("fact", "text", "stands"),
    [
        (("user", "works_at", "Halden"), "Ingrid works at Halden.", False),
        (("Ingrid", "works_at", "Halden"), "Ingrid works at Halden.", True),
        (("Ingrid", "works_at", "Halden"), "Ingrid is kind. She works at Halden.", True),
        (("Ingrid", "lives_in", "Oslo"), "Ingrid is kind. I live in Oslo.", False),
        (("Ingrid", "lives_in", "Oslo"), "Ingrid lives in Cork and Omar lives in Oslo.", False),
        (("Omar", "lives_in", "Oslo"), "Ingrid lives in Cork and Omar lives in Oslo.", True),
        (("user", "lives_in", "Oslo"), "My sister Anna lives in Oslo.", False),
        (("user", "related_to", "Anna"), "My sister Anna lives in Oslo.", True),
        (("user", "reports_to", "Omar"), "My manager is Omar.", True),
        (("user", "lives_in", "Oslo"), "I moved from Oslo to Lima.", False),
        (("user", "lives_in", "Lima"), "I moved from Oslo to Lima.", True),
        (("user", "allergic_to", "nuts"), "I'm not allergic to nuts.", False),
        (("user", "prefers", "coffee"), "I prefer tea rather than coffee.", False),
        (("user", "destination", "Cork"), "I want to fly to Cork.", True),
        (("ZQ417", "amount", "$212"), "Flight ZQ417 costs $221.", False),
        (("ZQ417", "date", "3 March"), "My flight ZQ417 leaves on March 3rd.", True),
    ],
)
def test_a_models_fact_must_have_the_right_person_and_value(fact, text, stands):
    assert by_model(fact, text) is stands


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("The deadline for Atlas is March 3.", ("Atlas", "deadline", "March 3")),
        ("We moved the Atlas deadline from March 3 to March 10.", ("Atlas", "deadline", "March 10")),
        ("The tax return is due on 2026-04-15.", ("tax return", "deadline", "2026-04-15")),
        ("Project Atlas's deadline has been pushed to next Friday.", ("Atlas", "deadline", "next Friday")),
        ("Mina owns the billing migration.", ("billing migration", "owner", "Mina")),
        ("Omar Haddad is now responsible for Atlas.", ("Atlas", "owner", "Omar Haddad")),
        ("The audit was assigned to Mina.", ("audit", "owner", "Mina")),
        ("The owner of Atlas is Mina.", ("Atlas", "owner", "Mina")),
        ("Decision: use Postgres 16.", ("user", "decided", "use Postgres 16")),
        ("Mina decided not to use Redis.", ("Mina", "decided", "not to use Redis")),
        ("Mina will draft the spec by Friday.", ("Mina", "task", "draft the spec by Friday")),
        ("TODO: rotate the certificates", ("user", "task", "rotate the certificates")),
    ],
)
def test_deadlines_owners_decisions_and_tasks_survive_whoever_states_them(text, fact):
    assert by_rules(text) == by_rules("", text) == [fact]


@pytest.mark.parametrize("text", ["Mina no longer owns Atlas.", "Mina doesn't own Atlas.", "Mina might own Atlas."])
def test_a_denial_may_follow_the_value(text):
    assert by_rules(text) == []
    assert not by_model(("Atlas", "owner", "Mina"), text)


def test_a_task_belongs_to_whoever_takes_it_on():
    assert by_rules("I need to renew my passport.", "I'll send the form tomorrow. I'll be glad to help.") == [
        ("user", "task", "renew my passport"),
        ("assistant", "task", "send the form tomorrow"),
    ]


def test_a_users_schema_needs_no_patterns():
    facts = by_rules(
        "Can you find me a train from Porto to Vigo?",
        "There is one whose fare is $31. When are you checking in?",
        "May 4th. I will check out on May 6th, so 2 nights.",
        "Shall I book the hotel Mar Azul?",
        "No, another one.",
        "How about Casa Verde?",
        "Yes please.",
        rules=Rules(TRAVEL),
    )
    assert [fact[1:] for fact in facts] == [
        ("origin_city", "Porto"),
        ("destination_city", "Vigo"),
        ("fare", "$31"),
        ("check_in_date", "May 4th"),
        ("check_out_date", "May 6th"),
        ("nights", "2"),
        ("hotel_name", "Casa Verde"),
    ]


def test_a_value_of_the_right_kind_is_not_enough():
    texts = ["I ate at Luigi's in Rome on May 4. It cost $30.", "", "Ingrid works at Acme. Atlas has a budget of $900."]
    assert by_rules(*texts, rules=Rules(WORK)) == [("Ingrid", "works_at", "Acme"), ("Atlas", "budget", "$900")]
    for question in ("Where does your sister live?", "Where does Ingrid live?"):
        assert by_rules("", question, "Lisbon.", rules=Rules(WORK)) == []
    assert not by_model(("user", "birth_date", "Rome"), *texts, schema=WORK)


def test_a_schema_whose_names_find_facts_counts_as_reading_the_events():
    assert finds_facts_by_words(Schema(predicates=["surgery_date"]))
    assert not finds_facts_by_words(Schema(predicates=["owner"]))


def test_endings_and_later_values_close_facts_of_other_histories_until_they_are_erased(keep, tmp_path):
    earlier = "I work at Acme. I live in Oslo. I'm allergic to nuts. I'll send the report by Friday. Mina owns Atlas."
    later = "I no longer work at Acme. I left Oslo. I sent the report. I'm not allergic to cats. Omar took over Atlas."
    keep.ingest(
        [
            event("a", "one", "1", f"{earlier} The deadline for Atlas is March 3.", time="2026-01-01"),
            event("a", "two", "1", later, time="2026-02-01"),
            event("a", "two", "2", "The deadline has moved to March 10.", role="assistant", time="2026-02-02"),
        ]
    )
    keep.build("kg")
    assert listed(keep) == [
        ("a", "works_at", "Acme", "superseded"),
        ("a", "lives_in", "Oslo", "superseded"),
        ("a", "allergic_to", "nuts", "current"),
        ("a", "task", "send the report by Friday", "superseded"),
        ("Atlas", "owner", "Mina", "superseded"),
        ("Atlas", "deadline", "March 3", "superseded"),
        ("Atlas", "owner", "Omar", "current"),
        ("Atlas", "deadline", "March 10", "current"),
    ]
    assert keep.items("kg")[0] == "a works at Acme [until 2026-02-01]"
    assert "cats" not in str(keep("search", "kg", "cats")["hits"])
    keep("store", "export", "kg", "--format", "pam", "--out", tmp_path / "kg.pam")
    exported = (tmp_path / "kg.pam").read_text()
    assert "cats" not in exported and "works_at (superseded on 2026-02-01)" in exported

    keep("erase", "--history", "two", "--yes")
    assert {fact[3] for fact in listed(keep)} == {"current"}


def test_a_fact_can_begin_again_after_it_ended(keep):
    texts = ["I work at Acme.", "I don't work at Acme on Fridays.", "I quit Acme.", "I work at Acme."]
    keep.ingest([event("a", "h", n, text, time=f"2026-0{n + 1}-01") for n, text in enumerate(texts)])
    keep.build("kg")
    assert keep.items("kg") == ["a works at Acme [until 2026-03-01]", "a works at Acme"]


def test_a_writer_is_shown_only_what_the_rules_left_and_its_fact_cites_the_acceptance(keep, server):
    keep.configure(server.settings())
    turns = ["Thanks a lot for all that. I live in Cork.", "Is Acme paying your salary?", "Yes."]
    keep.ingest([event("a", "h", n, text, role=("user", "assistant")[n % 2]) for n, text in enumerate(turns)])
    shown = []

    def write(material):
        shown.append(material)
        return json.dumps([{"subject": "user", "predicate": "works_at", "object": "Acme"}])

    server.write = write
    keep.build("kg", None, "--writer", "remote", "--schema", keep.file(WORK.model_dump_json().encode()))
    assert "Cork" not in "".join(shown)
    items = keep("store", "items", "kg")["items"]
    assert [(item["text"], [source["id"] for source in item["sources"]]) for item in items] == [
        ("a lives in Cork", ["0"]),
        ("a works at Acme", ["1", "2"]),
    ]
