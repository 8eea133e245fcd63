import random
import re
import threading

import pytest

from sourcekeep.repair.text.values import Contents, find_values
from support.keep import PEOPLE, codes, event, on_sqlite
from support.models import echo

SMALL_TALK = [
    "What a week it has been, honestly.",
    "Did you watch the match on Sunday?",
    "That sounds lovely, tell me more.",
    "I keep meaning to tidy the garage but never do.",
    "The weather has been all over the place lately.",
    "Ha, I know exactly what you mean!",
    "We might try that new bakery at some point.",
    "Sorry, the kettle was boiling.",
]
THINGS = ["boat", "cabin", "piano", "loft", "studio", "trailer", "archive", "greenhouse", "kiosk", "workshop"]
FACTS = [
    ("The passphrase for the {thing} is {value}.", lambda r: r.choice(["pelican", "quiet harbour"])),
    ("{value} looks after the {thing}.", lambda r: r.choice(["Priya", "Anselm"])),
    ("The gate code for the {thing} is {value}.", lambda r: f"{r.randrange(10**4, 10**5)}"),
    (
        "Put {value} down as the {thing} policy.",
        lambda r: f"{r.choice('KMRT')}{r.randrange(100, 999)}-{r.choice(['ab', 'zq'])}",
    ),
    ("We paid {value} for the {thing}, by the way.", lambda r: f"€{r.randrange(1, 9)},{r.randrange(100, 999)}.50"),
    (
        "The {thing} inspection falls on {value}.",
        lambda r: f"{r.randrange(1, 28)} {r.choice(['June', 'October'])} 2031",
    ),
    (
        "Ask {value} about the {thing} keys.",
        lambda r: f"{r.choice(['Ngozi', 'Tomasz', 'Ilse'])} {r.choice(['Vance', 'Oyelaran'])}",
    ),
    ("Send the {thing} papers to {value} please.", lambda r: f"desk{r.randrange(99)}@firm.example"),
]


def chatty(seed):
    chance, texts, facts = random.Random(seed), [], []
    for thing in THINGS:
        for template, make in chance.sample(FACTS, 4):
            facts.append((thing, make(chance)))
            texts += [template.format(thing=thing, value=facts[-1][1])]
            texts += [f"{line[:-1]}, {chance.choice(THINGS)} aside{line[-1]}" for line in chance.sample(SMALL_TALK, 4)]
    return [event("a", "h", n, text, role=["user", "assistant"][n % 5 % 2]) for n, text in enumerate(texts)], facts


@pytest.mark.parametrize("fault", ["omits half", "cut off at 60 tokens", "no model"])
def test_capped_notes_keep_the_facts_whatever_the_writer_does(keep, server, fault):
    records, facts = chatty(fault)
    cap = int(0.4 * sum(len(each["text"].encode()) for each in records))
    if fault == "omits half":
        server.write = lambda material: "\n".join(line for line in echo(material).splitlines() if len(line) % 2)
    server.cut_at = 60 if "cut" in fault else None
    keep.configure(server.settings())
    keep.ingest(records)
    reply = keep.build("notes", None, "--writer", "extractive" if fault == "no model" else "remote", "--max-bytes", cap)
    notes = keep.items()
    assert sum(len(note.encode()) for note in notes) <= cap
    assert sum(any(thing in note and value in note for note in notes) for thing, value in facts) >= 0.95 * len(facts)
    assert reply["coverage"]["by_model"] + reply["coverage"]["by_quotes"] == pytest.approx(1)
    assert (reply["coverage"]["by_quotes"] > 0.2) == (fault != "cut off at 60 tokens")
    assert reply["did_not_fit"]["items"] > 0 or fault == "omits half"


SOURCE = "My locker code is 4471. My order is QX-7F3K. I paid $40 on 3 May. My colour is teal. My bike code is 9920."


@pytest.mark.parametrize(
    "invented",
    [
        "The locker code is 4417.",
        "The order is QX-7F3.",
        "The user paid €40.",
        "The user paid $40 on 4 May.",
        "The colour is mauve.",
        "Gerald paid $40.",
        "The user lives in Oslo.",
        "The locker code is 9920.",
        "The order is seventeen.",
        "The user's email is a@b.example.",
    ],
)
def test_invented_and_misplaced_values_never_get_in(keep, server, invented):
    keep.configure(server.settings())
    keep.ingest([event("a", "h", "1", SOURCE)])
    server.write = lambda material: f"- The user's order is QX-7F3K.\n{invented}"
    assert keep.build("notes", None, "--writer", "remote")["coverage"]["rejected"]
    found = keep("store", "items", "notes")["items"]
    assert [item["text"] for item in found if item["origin"] == "model"] == ["The user's order is QX-7F3K."]
    assert len([item for item in found if item["origin"] == "quoted"]) == 4
    assert len(server.seen) == 2
    assert "QX-7F3K" not in server.seen[1]  # only what was missed is asked for again


@pytest.mark.parametrize(
    ("said", "noted"),
    [
        ("2024-05-20", "May 20th"),
        ("$1,200.00", "1200 dollars"),
        ("3 pm", "15:00"),
        ("two bags", "2 bags"),
        ("1.234,50 €", "€1,234.50"),
        ("$1.2 million", "$1,200,000"),
    ],
)
def test_another_spelling_is_the_same_value(said, noted):
    assert [Contents(said).has(value) for value in find_values(noted)] == [True]


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("1.234,50 €", "1234.5 eur"),
        ("€ 1.234,50", "1234.5 eur"),
        ("1 234,50 €", "1234.5 eur"),
        ("1\u202f234,50\u00a0€", "1234.5 eur"),
        ("1.234 EUR", "1234 eur"),
        ("1.234.567,89 €", "1234567.89 eur"),
        ("0,125 €", "0.125 eur"),
        ("12,- €", "12 eur"),
        ("2,5 Mio. €", "2500000 eur"),
        ("CHF 1'234.50", "1234.5 chf"),
        ("₹1,23,456.78", "123456.78 inr"),
        ("Rs. 2 lakh", "200000 inr"),
        ("R$ 1.234", "1234 brl"),
        ("12 500 kr", "12500 kr"),
        ("99,90 zł", "99.9 pln"),
        ("1,500円", "1500 jpy"),
        ("$3.499", "3.499 usd"),
        ("$5k", "5000 usd"),
        ("US$1,200", "1200 usd"),
        ("3 million dollars", "3000000 usd"),
        ("2,5 %", "2.5 %"),
        ("1.234,50", "1234.5"),
        ("192.168.100.200", "192 168 100 200"),
    ],
)
def test_amounts_are_read_as_people_write_them(written, key):
    assert [value.key for value in find_values(f"It came to {written}, they said.")] == [key]


def test_a_bare_answer_is_quoted_with_its_question(keep, server):
    keep.configure(server.settings())
    keep.ingest(
        [
            PEOPLE[0],
            event("a", "h", "1", "What is your locker code?", role="assistant"),
            event("a", "h", "2", "It's 4471."),
        ]
    )
    server.write = lambda material: "The code is 4471." if "4471" in material else echo(material)
    keep.build("notes", None, "--writer", "remote")
    assert keep.items("notes", "--subject", "a") == ["What is your locker code? It's 4471."]


@pytest.mark.parametrize("reply", ["", "As an AI, I cannot help.", "endless " * 500])
def test_a_writer_that_yields_nothing_valid_fails_the_gate(built, server, reply):
    built.configure(server.settings())
    server.write = lambda material: reply
    built("store", "set", "notes", "--writer", "remote")
    assert codes(built("repair", "notes", exit=6)) == ["gate_writer"]
    server.write = echo
    assert built("repair", "notes")["from_scratch"]


def test_no_notes_for_small_talk_is_valid(keep, server):
    keep.configure(server.settings())
    keep.ingest([event("a", "h", "1", "Happy Friday, Sam! My week was long. How are you two?")])
    server.write = lambda material: ""
    assert keep.build("notes", None, "--writer", "remote")["activated"]


def test_superseded_values_go_before_facts(keep):
    texts = ["My door code is 1111.", "My sister is Maria.", "My door code is now 2222."]
    keep.ingest([event("a", "h", n, text) for n, text in enumerate(texts)])
    keep.build("notes", None, "--max-bytes", 50)
    assert keep.items() == texts[1:]


@pytest.mark.both_backends(vault=False)
def test_a_correction_overrides_at_once_and_erasing_it_undoes_that(built):
    built.advance(2 * 86400)
    built.ingest([event("alice-s", "ticket-one", "3", "My order is QX-8000.", corrects="1")])
    assert "QX-7F3K" not in str(built.items())
    built("repair", "notes")
    assert re.findall(r"QX-\w+", str(built.items())) == ["QX-8000"]
    built("erase", "--history", "ticket-one", "--event", "3", "--yes")
    built("repair", "notes", "--accept-loss")
    assert re.findall(r"QX-\w+", str(built.items())) == ["QX-7F3K"]


@pytest.mark.parametrize("accept", [True, *on_sqlite(False)])
@pytest.mark.both_backends(vault=False)
def test_an_erasure_during_a_repair_wins_and_an_append_is_not_lost(keep, server, client, accept):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    http, once = client("privacy", "agent"), threading.Lock()

    def interfere(material):
        if "QX-7F3K" in material and once.acquire(blocking=False):
            http.post(
                "/v1/erasures", json={"subject": "alice-s", "history": "ticket-one", "event": "1"}
            ).raise_for_status()
            http.post("/v1/events", json={"events": [event("c", "h", "1", "My order is CC-1001.")]}).raise_for_status()
        return echo(material)

    server.write = interfere
    keep("repair", "notes", *(["--accept-loss"] if accept else []), exit=4)  # the verdict had shown no loss
    keep("repair", "notes", "--accept-loss")
    assert sorted(keep.items()) == sorted([*(each["text"] for each in PEOPLE[1:]), "My order is CC-1001."])
    keep("verify")
