"""What notes mean: which of a writer's notes stand, what an answer is read with, and what supersedes what."""

from datetime import UTC, datetime

import pytest

from sourcekeep.ledger.histories.events import Event, Label
from sourcekeep.repair.builders import items
from sourcekeep.repair.builders.analysis import Source, Text
from sourcekeep.repair.builders.grounding import supporting_sources
from sourcekeep.repair.builders.notes import ExtractiveNotes
from sourcekeep.repair.builders.passages import cut_into_passages
from sourcekeep.repair.recall import notes_view
from sourcekeep.repair.stores.entries import Entry
from support.keep import event

WEDNESDAY = datetime(2026, 3, 11, 12, tzinfo=UTC).timestamp()


def turns(dialogue, time=None):
    """Return an event for each part of "user: Hi | Ana: Hello". A speaker who is no role is a user with that name."""
    events = []
    for at, turn in enumerate(dialogue.split(" | ")):
        speaker, _, text = turn.partition(": ")
        role, name = (speaker, None) if speaker.islower() else ("user", speaker)
        events.append(Event(at, at, str(at), role, name, text, time, WEDNESDAY, None, "test", b""))
    return events


def quoted(dialogue, time=None):
    """Return the extractive notes as a reader gets them, after they have been stored."""
    builder = ExtractiveNotes()
    (unit,) = builder.units(turns(dialogue, time))
    stored = items.decode(items.encode({"all": builder.build(unit)}))["all"].items
    return notes_view.merge([Entry(item, Label("a", "h"), item.text, orphan=False) for item in stored])


@pytest.mark.parametrize(
    ("dialogue", "true", "false"),
    [
        ("user: I bought a red bike.", "Recently the user purchased a red bicycle.", "The user bought a red canoe."),
        ("user: I work at Acme.", "The user currently works for Acme.", "The user does not work at Acme."),
        ("user: I don't work at Acme.", "The user is not employed at Acme.", "The user works at Acme."),
        ("user: I no longer eat meat.", "The user doesn't eat meat.", "The user eats meat."),
        ("user: I don't like cilantro.", "The user dislikes cilantro.", "The user likes cilantro."),
        ("user: I love jazz.", "The user enjoys jazz.", "The user hates jazz."),
        ("user: I am allergic to peanuts.", "The user has a peanut allergy.", "The user is allergic to shellfish."),
        ("user: I eat fish but not pork.", "The user does not eat pork.", "The user does not eat fish."),
        ("user: I don't eat pork but I eat fish.", "The user eats fish.", "The user does not eat fish."),
        ("user: My code is 1234, not 5678.", "The user's code is 1234.", "The user's code is 5678."),
        ("user: I can't wait to visit Rome.", "The user is eager to visit Rome.", "The user will not visit Rome."),
        ("user: If I lived in Lisbon, I would surf.", "The user would surf in Lisbon.", "The user lives in Lisbon."),
        ("user: Is the fee $50?", "The user asks whether the fee is $50.", "The fee is $50."),
        ("user: My sister lives in Oslo.", "The user's sister lives in Oslo.", "The user lives in Oslo."),
        ("user: Priya runs billing. Tom runs support.", "Tom runs support.", "Tom runs billing."),
        ("user: I paid 1.234,50 € in rent.", "The user's rent payment was €1,234.50.", "The user paid 50 € in rent."),
        ("user: I fly next Friday.", "The user flies on 13 March 2026.", "The user flies on 20 March 2026."),
        ("user: I fly tomorrow.", "The user is flying tomorrow.", "The user flew yesterday."),
        ("assistant: Do you smoke? | user: No.", "The user does not smoke.", "The user smokes."),
        ("assistant: Do you smoke? | user: Yes.", "The user smokes.", "The user does not smoke."),
        ("user: I play chess. | assistant: I love poetry.", "The user plays chess.", "The user loves poetry."),
        ("user: I play chess. | assistant: Nice.", "The user plays chess.", "The assistant plays chess."),
        ("Ana: I adopted a dog. | Bo: Congrats on adopting a dog!", "Ana adopted a dog.", "Bo adopted a dog."),
        ("Ana: Hi. | Bo: Your mural is lovely, Ana.", "Bo admires Ana's mural.", "Ana admires Bo's mural."),
        ("Ana: Where do you teach? | Bo: In Leeds.", "Bo teaches in Leeds.", "Ana teaches in Leeds."),
    ],
)
def test_a_paraphrase_stands_and_a_false_note_does_not(dialogue, true, false):
    shown = list(map(Source, cut_into_passages(turns(dialogue, WEDNESDAY))))
    assert supporting_sources(Text(true), shown)
    assert not supporting_sources(Text(false), shown)


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ("What is your booking code?", "ZX81QP"),
        ("What is your booking code?", "I think it's ZX81QP."),
        ("Which city do you fly from?", "Lisbon"),
        ("Could you give me your booking code", "ZX81QP"),
        ("Shall I book the 9:40 flight for $120?", "Go ahead."),
        ("Window or aisle?", "aisle please"),
        ("Shall I add travel insurance?", "Yes please"),
        ("Shall I add travel insurance?", "No thanks."),
        ("I can move you to the evening flight. Would you like that?", "Sounds good"),
        ("I can send a replacement charger.", "Yes, please do."),
    ],
)
def test_an_answer_is_one_note_with_what_it_answers(asked, answer):
    (note,) = quoted(f"assistant: {asked} | user: {answer}")
    assert note.text == f"{asked} {answer}"
    assert [cited.id for cited in note.item.sources] == ["0", "1"]


def test_an_answer_is_found_behind_a_greeting_and_routine_ones_are_left_out():
    assert quoted("assistant: What is your PIN? | user: Hello! 4471")[-1].text == "What is your PIN? 4471"
    assert not quoted("assistant: Is there anything else I can help with? | user: No thanks.")


@pytest.mark.parametrize(
    ("said", "dates"),
    [
        ("I fly home next Friday.", "next Friday: 2026-03-13"),
        ("I fly home next Wednesday.", "next Wednesday: 2026-03-18"),
        ("I fly home on Friday next week.", "Friday next week: 2026-03-20"),
        ("I flew home last Friday.", "last Friday: 2026-03-06"),
        ("I visited Rome on Monday.", "Monday: 2026-03-09"),
        ("The report is due by Monday.", "Monday: 2026-03-16"),
        ("I landed yesterday and leave tomorrow.", "yesterday: 2026-03-10; tomorrow: 2026-03-12"),
        ("We met two weeks ago.", "two weeks ago: 2026-02-25"),
        ("The lease ends in 3 days.", "in 3 days: 2026-03-14"),
        ("The lease ends next month.", "next month: 2026-04"),
        ("The lease ends next week.", "next week: week of 2026-03-16"),
        ("Pay rent by the end of the month.", "end of the month: 2026-03-31"),
        ("We married last year.", "last year: 2025"),
        ("I finished the book in two days.", None),
        ("We sail in the last week of May.", None),
        ("My class is on Friday, 3 April.", None),
        ("I swim every Friday.", None),
        ("It died a million years ago.", None),
    ],
)
def test_relative_dates_are_given_as_dates_after_the_words(said, dates):
    assert [note.text for note in quoted(f"user: {said}", WEDNESDAY)] == [f"{said} ({dates})" if dates else said]


def test_an_event_with_no_time_of_its_own_gets_no_dates():
    assert [note.text for note in quoted("user: I fly home next Friday.")] == ["I fly home next Friday."]


@pytest.mark.parametrize(
    ("said", "category"),
    [
        ("I'll send the revised contract.", "task"),
        ("We still need to update the changelog.", "task"),
        ("TODO: rotate the staging certificates", "task"),
        ("Next step: migrate the database.", "task"),
        ("The audit is due at the end of the quarter.", "deadline"),
        ("Priya owns the migration.", "owner"),
        ("The platform team is responsible for backups.", "owner"),
        ("We decided to drop the legacy exporter.", "decision"),
        ("Let's go with the cheaper vendor.", "decision"),
        ("I'll be happy to help with that.", None),
        ("Delays happen due to bad weather.", None),
    ],
)
def test_what_the_assistant_states_survives_with_its_category(said, category):
    assert [note.item.category for note in quoted(f"assistant: {said}")] == ([category] if category else [])


@pytest.mark.parametrize(
    "dialogue",
    [
        "user: The report deadline is March 3. | assistant: The deadline for the report moved to March 10.",
        "user: The report is due Friday. | user: The report is due Monday.",
        "user: The tax report is due on 3 May. | user: We pushed the report to 9 May because Tom is ill.",
        "user: The launch deadline is 3 May. | user: The deadline has been moved from 3 May to 9 May.",
        "user: The launch deadline is 3 May. | user: Actually, it's now due 9 May, not 3 May.",
        "Ana: I'll send the report by Friday. | Bo: The report was postponed until Monday.",
        "Ana: Priya owns the migration. | Bo: Tom is taking over the migration from Priya.",
        "user: Priya is responsible for billing. | user: Billing is now assigned to Tom.",
        "user: We decided to use Postgres. | user: We decided to go with SQLite instead.",
        "user: Decision: use Postgres for the ledger. | assistant: Decision: use SQLite for the ledger.",
        "user: The deadline is 3 May. | user: The deadline is 9 May.",
        "user: The report is due 3 May. | user: Sorry, make that 9 May.",
        "user: My door code is 1111. | user: My door code changed from 1111 to 2222.",
        "assistant: What is your door code? | user: 1111 | user: My door code is now 2222.",
    ],
)
def test_a_later_value_supersedes_an_earlier_one(dialogue):
    older, newer = quoted(dialogue, WEDNESDAY)
    assert (older.status, newer.status) == ("superseded", "current")
    assert bool(newer.item.category) == bool(older.item.category)


@pytest.mark.parametrize(
    "dialogue",
    [
        "user: The report is due 3 May. | user: The invoice is now due 9 May.",
        "user: The report is due 3 May. | user: The report deadline is May 3rd.",
        "user: The report is due 3 May. | user: Has the report deadline moved to 9 May?",
        "user: The report is due 3 May. | user: The report deadline has not moved to 9 May.",
        "user: The report is due 3 May. | user: If the report moved to 9 May, we could rest.",
        "user: The report is due 3 May. | user: The audit is due 4 May. | user: The deadline moved to 9 May.",
        "user: Invoice INV-1 is due 3 May. | user: Invoice INV-2 is due 9 May.",
        "user: Priya owns billing. | user: Tom also owns billing.",
        "user: Priya owns Atlas. | user: Tom now owns Borealis.",
        "Ana: My thesis is due 3 May. | Bo: My thesis is now due 9 May.",
        "user: We decided to hire Ana. | user: We decided to hire Bo.",
    ],
)
def test_another_thing_or_a_mere_question_supersedes_nothing(dialogue):
    assert {note.status for note in quoted(dialogue, WEDNESDAY)} == {"current"}


def test_a_writer_is_checked_and_what_it_leaves_out_is_quoted(keep, server):
    said = [
        ("user", "I adopted a greyhound last Friday. The report is due 3 May."),
        ("assistant", "I'll draft the summary. Shall I add travel insurance?"),
        ("user", "Yes please"),
        ("assistant", "The report deadline moved to 9 May."),
    ]
    keep.configure(server.settings())
    now = "2024-05-01T09:00:00Z"
    keep.ingest([event("a", "h", at, text, role=role, time=now) for at, (role, text) in enumerate(said)])
    true = "Last Friday the user adopted a greyhound as a pet."
    server.write = lambda material: f"{true}\nThe user never adopted a greyhound.\nThe assistant adopted a greyhound."
    keep.build("notes", None, "--writer", "remote")

    listed = keep("store", "items", "notes")["items"]
    (written,) = (item["text"] for item in listed if item["origin"] == "model")
    assert written == f"{true} (last Friday: 2024-04-26)"
    assert {item["text"]: item["status"] for item in listed if item["origin"] == "quoted"} == {
        "The report is due 3 May.": "superseded",
        "I'll draft the summary.": "current",
        "Shall I add travel insurance? Yes please": "current",
        "The report deadline moved to 9 May.": "current",
    }
