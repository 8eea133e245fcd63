"""A store's pages in Chromium: on a phone, by keyboard alone, and without JavaScript."""

from playwright.sync_api import expect

from support.browser import chromium
from support.keep import PEOPLE, event
from support.outside import wait_for

MARKUP = "<img src=x> " + "long" * 40


def tab_to(page, name):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent.trim()") == name:
            return
    raise AssertionError(f"the keyboard does not reach {name}")


def go(page, name):
    tab_to(page, name)
    with page.expect_navigation() as arrival:
        page.keyboard.press("Enter")
    assert arrival.value.ok and page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name


def test_a_generation_is_built_reviewed_and_activated(served):
    keep = served.keep
    keep.ingest(PEOPLE)
    keep.build("notes")
    keep.ingest([event(MARKUP, "new", "1", "My order is CC-1234.")])
    with chromium() as browser:
        page = browser.new_page(base_url=served.url, java_script_enabled=False, viewport={"width": 340, "height": 640})

        def wait_for_the_job():
            wait_for(lambda: page.reload() and not page.locator("progress").count())

        page.goto("/")
        page.get_by_label("Token").fill(served.token("operator", "privacy"))
        for step in ("Sign in", "Spending", "Upkeep", "Stores", "notes", "By subject", MARKUP, "Summary"):
            go(page, step)

        page.get_by_label("Leave it waiting").press("Space")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        wait_for_the_job()
        go(page, "See what it changes")
        expect(page.locator(".rows li")).to_have_text(f"My order is CC-1234. {MARKUP}")
        assert "My order is CC-1234." not in keep.items()

        tab_to(page, "Activate")
        page.keyboard.press("Enter")
        go(page, "Activate the waiting generation")
        wait_for_the_job()
    assert "My order is CC-1234." in keep.items()
