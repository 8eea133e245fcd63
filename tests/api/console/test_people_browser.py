"""A privacy officer finds, links, exports and erases one person in Chromium, by keyboard and without JavaScript."""

from playwright.sync_api import expect

from support.browser import chromium
from support.keep import event

expect.set_options(timeout=30_000)


def test_a_person_is_found_linked_exported_and_erased(served):
    crowd = [event(f"person-{n:02}", "h", "1", "Hello.") for n in range(60)]
    served.keep.ingest(
        [
            *crowd,
            event("Zoe.Byron", "engine", "1", "My order is QX-7F3K."),
            event("C-1815", "letters", "1", "My reservation is ZZ9PLU."),
            event("bob", "gossip", "1", "She owes me a pound.", also_about=["C-1815"]),
            event("carl", "rumour", "1", "She has a loom.", also_about=["Zoe.Byron"]),
        ]
    )
    with chromium() as browser:
        page = browser.new_page(base_url=served.url, java_script_enabled=False)
        main = page.locator("main")

        def enter(label, text):
            page.get_by_label(label).fill(text)
            page.get_by_label(label).press("Enter")

        page.goto("/")
        enter("Token", served.token("privacy"))
        page.get_by_role("link", name="Next page").press("Enter")
        expect(main).to_contain_text("51 to 64 of 64")
        enter("Any part of a name", "byRON")
        expect(main).to_contain_text("1 to 1 of 1")
        page.get_by_role("link", name="Zoe.Byron").press("Enter")

        enter("Another of their ids", "C-1851")
        expect(main).to_contain_text("Nothing is kept under C-1851")
        page.get_by_text("Unlink").press("Enter")
        page.get_by_role("button", name="Remove the link").press("Enter")
        expect(main).not_to_contain_text("C-1851")
        enter("Another of their ids", "C-1815")
        expect(main).to_contain_text("as C-1815")

        page.get_by_label("gossip").press("Space")
        with page.expect_download() as download:
            page.get_by_role("button", name="A readable copy").press("Enter")
        saved = download.value.path().read_text()
        assert "ZZ9PLU" in saved and "a pound" in saved and "What this copy lacks" in saved
        assert "loom" not in saved and "rumour" not in saved

        page.get_by_role("button", name="Preview the erasure").press("Enter")
        expect(main).to_contain_text("linked subjects: C-1815.")
        expect(main).to_contain_text("rumour, of carl")
        page.get_by_role("button", name="Erase for good").press("Enter")
        page.wait_for_url("**/receipts/er_*")
    assert served.keep.texts() == ["Hello."] * 60
