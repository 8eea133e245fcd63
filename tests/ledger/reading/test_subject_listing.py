"""People are found by any part of any of their names, with the first and the last of their deadlines."""

import pytest

import sourcekeep
from support.keep import DAY, event


def names(page):
    return [person["subject"] for person in page["subjects"]]


@pytest.mark.both_backends
def test_a_search_ignores_case_and_finds_linked_subjects_and_those_only_spoken_of(keep):
    keep.ingest([event("Åsa Straße", "h", "1", "Hi.", also_about=["Zoe@example.org"]), event("bob", "h", "1", "Hi.")])
    keep("subjects", "link", "bob", "C-1815")
    for search, found in {"STRASSE": ["Åsa Straße"], "a\u030asas": ["Åsa Straße"], "c-18": ["bob"], "%": []}.items():
        assert names(keep("subjects", "--search", search)) == found
    [zoe] = keep("subjects", "--search", "zoe")["subjects"]
    assert (zoe["subject"], zoe["histories"], zoe["others_histories"]) == ("Zoe@example.org", 0, 1)

    keep.advance(4000 * DAY)
    assert [(person["linked"], person["kept"]) for person in keep("subjects")["subjects"]] == [(["C-1815"], False)]


def test_pages_skip_nobody_when_someone_is_erased_between_them(keep):
    keep.ingest([event(name, "h", "1", "Hi.") for name in ("dora", "Bob", "ada", "carl", "bob")])
    first = keep("subjects", "--limit", 2)
    assert (names(first), first["total"]) == (["ada", "Bob"], 5)
    keep("erase", "--subject", "Bob", "--exact", "--yes")
    assert names(keep("subjects", "--cursor", first["next_cursor"])) == ["bob", "carl", "dora"]
    assert "1 to 2 of 4. For more, add: --cursor" in keep.run("subjects", "--limit", 2)[1]
    for cursor in ("x", "é", first["next_cursor"][:-8]):
        assert "cursor" in keep("subjects", "--cursor", cursor, exit=2)["error"]["message"]


def test_the_client_and_the_library_find_link_and_unlink_alike(served, monkeypatch):
    monkeypatch.setattr("sourcekeep.client.methods._PAGE", 1)
    served.keep.ingest([event(name, "h", "1", "Hi.") for name in ("ada é", "Adam", "bob")])
    with sourcekeep.open(served.keep.home, served.keep.keys) as ledger:
        for front in (ledger, served.client("privacy")):
            assert [person.subject for person in front.subjects(search="ADA")] == ["ada é", "Adam"]
            assert front.link_subjects(["bob", "ada é"]).empty == []
            assert [(person.linked, person.events) for person in front.subjects(search="É")] == [(["bob"], 2)]
            assert front.unlink_subject("bob").others == ["ada é"]


def test_the_console_reaches_people_past_the_five_hundredth(keep, console):
    keep.ingest([event(f"Person-{n:03}", "h", "1", "Hi.") for n in range(520)])
    page = console("privacy").open("/subjects")
    assert "1 to 50 of 520" in page.text
    assert "Person-050" in page.follow("Next page").text and "Person-049" not in page.text
    found = page.http.post("/subjects/search", data={"csrf": page.csrf, "subject": "SON-519"})
    assert "Person-519" in found.text and "1 to 1" in found.text and "SON-519" not in str(found.url)


def test_both_the_first_and_the_last_deadline_are_shown(keep, console):
    first, last = keep.time(10 * DAY), keep.time(13 * DAY)
    last_of_memory = keep.time(33 * DAY)
    keep.ingest([event("ada", "long", "1", "Hi.")], "--retention", "remembered")
    keep.advance(3 * DAY)
    keep.ingest([event("ada", "long", "2", "Again.")], "--retention", "remembered")

    [history] = keep("histories")["histories"]
    assert (history["source_deadline"], history["last_source_deadline"]) == (first, last)
    assert keep.run("histories")[1].split()[-4:-1] == [first, last, last_of_memory]
    [person] = keep("subjects")["subjects"]
    assert (person["first_deadline"], person["last_deadline"]) == (first, last_of_memory)

    first, last, last_of_memory = (time[:16].replace("T", " ") for time in (first, last, last_of_memory))
    text = console("privacy").subject("ada").text
    assert f"The first of it expires on {first}, and the last on {last_of_memory}." in text
    assert f"{last} the oldest part until {first}" in text
