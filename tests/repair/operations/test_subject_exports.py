"""A person's export is whole, or says what it lacks, in each of its forms."""

import pytest

from support.console import words
from support.keep import DAY, PEOPLE, event

EXPORT = ("export", "--subject", "alice-s")
MARKUP = "<script>alert(1)</script>"


def lacks(export):
    assert export["complete"] == (not export["lacks"])
    return [(lack["reason"], lack["events"], lack["items"]) for lack in export["lacks"]]


@pytest.mark.parametrize("cause", ["past its deadline", "awaiting erasure"])
def test_held_data_is_counted_where_it_is_left_out(keep, console, cause):
    keep.ingest(PEOPLE, "--retention", "short")
    keep.build("notes")
    assert lacks(keep(*EXPORT)) == []
    keep("hold", "add", "--subject", "alice-s", "--reason", "case")
    if cause == "awaiting erasure":
        keep("erase", "--subject", "alice-s", "--defer", "--yes")
    else:
        keep.advance(11 * DAY)

    assert lacks(keep(*EXPORT)) == [("held", 3, 3)]
    assert "3 events and 3 items. --purpose legal adds it." in keep.run(*EXPORT)[2]
    whole = keep(*EXPORT, "--purpose", "legal")
    assert (lacks(whole), len(whole["events"]), len(whole["stores"][0]["items"])) == ([], 3, 3)

    page = console("privacy")
    assert "It will lack 3 events" in page.subject("alice-s").text
    for format in ("csv", "html"):
        saved = page.subject("alice-s").press("Everything", format=format).reply.text
        assert "only under a legal hold" in saved and "QX-7F3K" not in saved


def test_other_peoples_histories_are_listed_in_a_preview_and_chosen_one_by_one(keep, client, console):
    keep.ingest([event(name, "chat", "1", f"Said by {name}.", also_about=["alice-s"]) for name in ("bob", "carl")])
    ids = {history["subject"]: history["id"] for history in keep(*EXPORT)["others"]}
    assert f"{ids['bob']}  bob/chat, 1 event" in keep.run(*EXPORT)[2]

    page = console("privacy").subject("alice-s")
    assert f'name="include:{ids["bob"]}"' in page.reply.text
    asked = {"subject": "alice-s", "include": [ids["bob"]]}
    for export in (
        keep(*EXPORT, "--include", ids["bob"]),
        client("privacy").get("/v1/export", params=asked).json(),
        page.press("Everything", format="json", **{f"include:{ids['bob']}": "on"}).reply.json(),
    ):
        assert [each["text"] for each in export["events"]] == ["Said by bob."]
        assert (lacks(export), export["included"]) == ([("other_people", 1, 0)], [ids["bob"]])
    assert "chosen" in keep("export", "--subject", "carl", "--include", ids["bob"], exit=None)["error"]["message"]

    assert "chat, of carl (1 event)" in page.subject("alice-s").press("Preview the erasure").text
    tied = client("privacy", options=["--subject", "alice-s"])
    assert tied.get("/v1/export", params=asked).status_code == 403
    others = tied.post("/v1/erasures", json={"subject": "alice-s", "dry_run": True}).json()["others"]
    assert [(history["subject"], history["history"]) for history in others] == [(None, None)] * 2


def test_an_adopted_store_and_outdated_items_are_named(built):
    built.ingest([event("alice-s", "ticket-one", "3", "My order is QX-0000.", corrects="1")])
    built("store", "adopt", "theirs", built.file(b"- Likes gondolas\n"), "--format", "markdown", "--subject", "alice-s")
    assert lacks(built(*EXPORT)) == [("adopted", 0, 0), ("outdated", 0, 1)]
    assert lacks(built("export", "--subject", "bobby-s")) == []


def test_the_html_copy_is_readable_and_runs_nothing(built, client, tmp_path):
    built.ingest([event("old", MARKUP, "1", MARKUP, name=MARKUP)])
    built("subjects", "link", "alice-s", "old")
    file = tmp_path / "alice.html"
    assert built(*EXPORT, "--out", file)["linked"] == ["old"]
    html = file.read_text()
    assert "<script" not in html and "Ouagadougou" not in html and file.stat().st_mode & 0o077 == 0
    for expected in (
        "This copy is complete",
        "It has 4 messages",
        "My reservation is ZZ9PLU.",
        MARKUP,
        "from ticket-one",
    ):
        assert expected in words(html)
    assert client("privacy").get("/v1/export", params={"subject": "alice-s", "format": "html"}).text == html
    built(*EXPORT, "--format", "html", exit=2)
