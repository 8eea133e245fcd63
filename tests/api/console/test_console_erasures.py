"""Erasing a list, deciding requests, and the receipts that follow."""

import csv
import io

from playwright.sync_api import expect

from support.browser import chromium
from support.keep import DAY, PEOPLE, event


def upload(page, content, **typed):
    return page.open("/subjects").follow("Erase a list").upload("Preview the erasure", content, **typed)


def test_a_list_is_previewed_again_if_it_reaches_further_and_its_outcomes_can_be_saved(built, console):
    hold = built("hold", "add", "--subject", "bobby-s", "--reason", "case")["id"]
    page = upload(console("privacy"), "alice-s\r\nbobby-s\r\n=nobody\r\n".encode("utf-16"))
    assert "3 events to destroy" in page.text and "1 would be blocked" in page.text and hold in page.text
    assert "notes goes from recoverable to unavailable" in page.text
    built("hold", "release", hold)
    assert "has changed since the last preview" in page.press("Erase for good").text and len(built.texts()) == 5

    assert "5 events destroyed" in page.press("Erase for good").text and built.texts() == []
    saved = csv.DictReader(io.StringIO(page.press("Download the outcomes").reply.content.decode("utf-8-sig")))
    receipts = [receipt["id"] for receipt in built("receipt", "list")["receipts"]]
    expected = zip(["alice-s", "bobby-s", "'=nobody"], ["erased", "erased", "unknown"], receipts, strict=True)
    assert [tuple(row.values()) for row in saved] == list(expected)


def test_a_file_that_is_no_list_is_refused(built, console):
    page = console("privacy")
    assert "Line 1 of the list has several columns" in upload(page, b"alice-s,today").text
    assert "No file was chosen" in upload(page, b"").text
    assert upload(page, b"a\n" * 600_000).reply.status_code == 413
    broken = {"content-type": "multipart/form-data; boundary=x"}
    assert page.http.post("/erasure-lists/preview", content=b"no form", headers=broken).is_client_error
    assert len(built.texts()) == 5


def test_overdue_requests_with_no_name_on_record_are_declined_and_carried_out(keep, console):
    keep.configure('[erasure_requests]\ndue_within = "10d"')
    keep.ingest(
        [event("bobby-s", "gossip", "1", "Her order is CC-1234.", also_about=["cleo"])], "--retention", "remembered"
    )
    keep.build("notes")
    for _ in range(2):
        keep("erasure-request", "add", "--subject", "cleo")
    keep.advance(11 * DAY)
    keep("sweep")  # The record that named her is gone, and a note is left.

    page = console("privacy", "operator").open("/")
    assert "2 erasure requests to decide. 2 overdue." in page.text
    assert "11 days filed 2027-01-15 08:00 overdue 2027-01-25 08:00" in page.open("/subjects").text
    assert page.press("Decline the request").text.count("No name on record") == len(keep.items()) == 1
    assert "1 item destroyed" in page.press("Preview the erasure").press("Erase for good").text
    assert "Erasure requests" not in page.open("/subjects").text and keep.items() == []


def test_the_privacy_desk_by_keyboard_and_without_a_script(real):
    notes = real.folder / "notes.md"
    real.configure(f'[sinks.out]\nkind = "markdown"\npath = "{notes}"\nclasses = ["standard"]')
    real.ingest(PEOPLE)
    real.build("notes")
    real("store", "publish", "notes", "--sink", "out")
    hold = real("hold", "add", "--subject", "bobby-s", "--reason", "case")["id"]
    real("erasure-request", "add", "--subject", "cleo")

    with real.serving("privacy") as http, chromium() as browser:
        phone = {"width": 340, "height": 640}
        page = browser.new_page(base_url=str(http.base_url), java_script_enabled=False, viewport=phone)
        main = page.locator("main")

        def press(role, name):
            with page.expect_navigation():
                main.get_by_role(role, name=name).first.press("Enter")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name

        page.goto("/")
        page.get_by_label("Token").fill(http.headers["Authorization"].split()[1])
        press("button", "Sign in")
        page.goto("/subjects")
        expect(main.get_by_role("row").filter(has_text="No name on record")).to_contain_text("in 30 days")
        press("button", "Preview the erasure")
        expect(main).to_contain_text("No name is on record for this request")
        press("button", "Erase for good")
        expect(page.locator("h1 .badge")).to_have_text("complete")

        published = notes.rename(real.folder / "away.md")
        notes.mkdir()  # The sink can no longer be read.
        page.goto("/subjects")
        press("link", "Erase a list")
        listed = {"name": "list.csv", "mimeType": "text/csv", "buffer": b"subject\r\nalice-s\r\nbobby-s\r\n"}
        page.get_by_label("The list").set_input_files(listed)
        page.get_by_label("Restrict what").press("Space")
        press("button", "Preview the erasure")
        expect(main.locator("td .badge")).to_have_text(["deferred", "erased"])
        press("button", "Erase for good")
        expect(main.locator("td .badge")).to_have_text(["incomplete"] * 2)
        deferred_id = main.locator("td code").last.inner_text()
        press("link", deferred_id)
        expect(main).to_contain_text("A sink did not answer")
        expect(main).to_contain_text("Not all of it is erased")

        notes.rmdir()
        published.rename(notes)
        [finishing] = real("hold", "release", hold)["erasures"]
        page.reload()
        expect(page.locator("h1 .badge")).to_have_text("complete")
        expect(main).not_to_contain_text("Not all of it is erased")
        press("link", finishing["id"])
        expect(main).to_contain_text("2 events destroyed")
    assert real.texts() == [] and "QX-7F3K" not in notes.read_text()
