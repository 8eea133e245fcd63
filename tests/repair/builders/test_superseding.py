"""Notes and graphs agree on what a later turn closes, and on what it leaves alone."""

import pytest

from sourcekeep.ledger.histories.events import Event, Label
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.kg_rules import Rules
from sourcekeep.repair.builders.kg_schema import Schema, default_schema
from sourcekeep.repair.builders.notes import ExtractiveNotes
from sourcekeep.repair.recall import notes_view
from sourcekeep.repair.recall.graph_view import Graph
from sourcekeep.repair.stores.entries import Entry
from support.keep import event

RULES = Rules(default_schema())


def turns(dialogue):
    """Return an event for each part of "Hi | assistant: Hello | Ana: Hey". The user speaks unless another is given."""
    events = []
    for at, turn in enumerate(dialogue.split(" | ")):
        speaker, _, text = turn.rpartition(": ")
        role, name = (speaker, None) if speaker == "assistant" else ("user", speaker or None)
        events.append(Event(at, at, str(at), role, name, text, 1e9 + at, 1e9 + at, None, "test", b""))
    return events


def entries(built):
    stored = items.decode(items.encode({"all": items.Part(built)}))["all"].items
    return [Entry(item, Label("a", "h"), item.text, orphan=False) for item in stored]


def notes(dialogue):
    builder = ExtractiveNotes()
    (unit,) = builder.units(turns(dialogue))
    return notes_view.merge(entries(builder.build(unit).items))


def facts(dialogue):
    return Graph(entries(RULES.facts(turns(dialogue))), default_schema()).facts


def closed(view):
    """Return the places of the entries that are not current."""
    return [at for at, entry in enumerate(view) if entry.status != "current"]


@pytest.mark.parametrize(
    "dialogue",
    [
        "I live in Porto. | I moved to Lisbon.",
        "I work at Globex. | I quit Globex last week.",
        "I work at Globex. | I got a new job at Hooli.",
        "I work at Nokia. | assistant: Do you still work at Nokia? | No, I left last month.",
        "My manager is Olga. | Sam is my new manager.",
        "I'm allergic to kiwi. | I'm allergic to nuts. | I'm no longer allergic to kiwi.",
        "My locker code is 4417. | My locker code changed to 9900.",
        "The audit is due April 4. | The audit has been pushed back to April 20.",
        "The launch is due May 3. | assistant: Shall I move the launch deadline to May 9? | Yes please",
        "Priya owns billing. | Priya no longer owns billing.",
        "Priya owns the roadmap. | I own the roadmap now.",
        "assistant: Who owns the rota? | Marek | assistant: The rota was reassigned to Ines.",
        "We decided to use Postgres for the queue. | We decided to use Varnish for the cache."
        " | We decided to use Redis for the queue instead.",
        "We chose Stripe for payments. | We're going with Adyen for payments.",
        "We decided to use Postgres. | We decided to go with SQLite instead.",
        "I need to renew my passport. | I renewed my passport yesterday.",
        "We need to rotate the certificates. | assistant: I have rotated the certificates.",
        "Omar will write the release notes. | The release notes are done.",
    ],
)
def test_a_later_turn_closes_what_it_names_and_nothing_else(dialogue):
    assert closed(notes(dialogue)) == closed(facts(dialogue)) == [0]


@pytest.mark.parametrize(
    "dialogue",
    [
        "I work at Initech. | I no longer work at Globex.",
        "I work at Globex. | I work at Initech on weekends.",
        "I work at Globex. | I'm working at Starbucks this afternoon.",
        "I live in Porto. | Maybe I now live in Braga.",
        "I live in Porto. | We moved to Slack last year.",
        "I live in Porto. | I left Porto this morning for a conference.",
        "I live in Porto. | I'm based in Berlin this week.",
        "Ana: I live in Porto. | Bo: I moved to Lisbon.",
        "Ana: My thesis is due 3 May. | Bo: My thesis is now due 9 May.",
        "My phone is 555-010-2233. | Call me at 555-010-9999 while I'm away.",
        "My locker code is 4417. | If my locker code is now 9900, I'm in trouble.",
        "My locker code is 4417. | My locker code is actually not 9900.",
        "I'm allergic to peanuts. | I'm now allergic to shellfish.",
        "The audit is due April 4. | Can we move the audit deadline to April 20? | assistant: No, sorry.",
        "The launch is due May 3. | I want to move the launch deadline to May 9.",
        "We chose a caterer for the wedding. | We chose a band for the wedding.",
        "I need to book the flights and the hotel. | I booked the flights.",
        "Omar will renew his passport. | I renewed my passport.",
    ],
)
def test_what_is_still_true_stays_current(dialogue):
    for view in (notes(dialogue), facts(dialogue)):
        assert view
        assert closed(view) == []


@pytest.mark.parametrize(
    ("dialogue", "superseded"),
    [
        ("I take metformin. | I take lisinopril. | I no longer take metformin.", [0]),
        ("I no longer smoke cigars. | I smoke cigars.", [0]),
        ("I drive a Volvo. | I no longer drive a Fiat.", []),
        ("Ana: I take metformin. | Bo: I no longer take metformin.", []),
        ("I live in Porto and teach piano. | I moved to Lisbon.", []),
        ("I have a meeting on Monday. | I have a new meeting on Friday.", []),
    ],
)
def test_notes_that_say_more_than_a_graph_holds(dialogue, superseded):
    assert closed(notes(dialogue)) == superseded


def test_a_moved_date_is_a_deadline_only_if_it_was_one():
    assert facts("The party was moved to May 12.") == []


def test_an_offer_is_one_note_and_a_decision_only_if_accepted_outright():
    offer = "assistant: I can move the delivery to Saturday. Would you like that?"
    assert [note.item.category for note in notes(f"{offer} | Sounds good")] == ["decision"]
    assert [note.item.category for note in notes(f"{offer} | Okay, no, leave it")] == [None]


def test_an_answer_is_found_behind_a_request_to_wait():
    (note,) = notes("assistant: What's the policy number? | Hang on. It's HX-55120.")
    assert note.text == "What's the policy number? It's HX-55120."


def test_a_writers_note_is_closed_from_another_history_until_that_is_erased(keep, server):
    keep.configure(server.settings())
    keep.ingest(
        [
            event("a", "one", "1", "I live in Porto.", time="2026-01-01"),
            event("a", "two", "1", "I moved to Lisbon.", time="2026-02-01"),
        ]
    )
    server.write = lambda material: "The user lives in Porto." if "Porto" in material else "The user moved to Lisbon."
    keep.build("notes", None, "--writer", "remote")

    def listed():
        return [(item["text"], item["status"]) for item in keep("store", "items", "notes")["items"]]

    assert listed() == [("The user lives in Porto.", "superseded"), ("The user moved to Lisbon.", "current")]
    keep("erase", "--history", "two", "--yes")
    assert listed() == [("The user lives in Porto.", "current")]


def test_a_schemas_patterns_can_share_parts():
    parts = {"digits": r"\d+", "code": "X<<digits>>"}
    schema = Schema(parts=parts, predicates={"seat": {"patterns": ["seat (<<code>>)"]}})
    assert schema.predicates["seat"].patterns == [r"seat (X\d+)"]
    with pytest.raises(ValueError, match="<<row>>"):
        Schema(parts=parts, predicates={"seat": {"patterns": ["(<<row>>)"]}})
    doubling = {"p0": "x" * 100} | {f"p{n + 1}": f"<<p{n}>>" * 2 for n in range(40)}
    with pytest.raises(ValueError, match="characters"):
        Schema(parts=doubling, predicates=["seat"])
