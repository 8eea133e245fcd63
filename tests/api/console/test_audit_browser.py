"""An auditor's and a privacy officer's walk through the console in Chromium, by keyboard and without JavaScript."""

from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import expect

from support.browser import chromium
from support.keep import event


def press(page, name, role="button"):
    page.get_by_role(role, name=name).first.press("Enter")


def sign_in(page, token, purpose):
    page.get_by_label("Token").fill(token)
    page.get_by_label("Purpose").fill(purpose)
    press(page, "Sign in")


def download(page, button):
    with page.expect_download() as arrival:
        press(page, button)
    return Path(arrival.value.path())


def test_from_a_refused_purpose_to_signing_out(served):
    keep = served.keep
    served.token("agent", options=["--expires", "0s", "--label", "old bot"])
    keep.ingest([event("ada", "h", str(n), "My order is QX-7F3K.") for n in range(21)])
    keep.ingest([event("ada", "i", str(n), f"My order is QX-{n:03}7K.") for n in range(48)])
    keep.build("notes", None, "--max-bytes", "1024")
    token = served.token("auditor", "privacy", "admin")
    today = datetime.now(UTC).date()

    with chromium() as browser:
        page = browser.new_page(base_url=served.url, java_script_enabled=False)
        main = page.locator("main")
        page.goto("/")
        sign_in(page, token, "marketing")
        expect(page.get_by_role("alert")).to_contain_text("nothing for the purpose 'marketing'")
        sign_in(page, token, "audit")

        press(page, "Audit", "link")
        page.get_by_label("Until").fill(str(today))
        press(page, "Filter")
        expect(page.get_by_role("row").filter(has_text="store.add")).to_contain_text("store: notes")
        page.get_by_label("Action").fill("denied")
        _heading, denial = download(page, "Export CSV").read_text().splitlines()
        assert "marketing" in denial

        page.get_by_label("First day").fill(str(today.replace(day=1)))
        for button in ("Download the page", "Download JSON"):
            assert keep("verify", "--receipt", download(page, button))["ok"]

        press(page, "Tokens", "link")
        expect(page.get_by_role("row").filter(has_text="old bot")).to_contain_text("expired")

        press(page, "Subjects", "link")
        press(page, "ada", "link")
        press(page, "Memory", "link")
        expect(page.locator(".badge", has_text="past the size cap").first).to_be_visible()
        press(page, "and 20 more", "link")
        press(page, "Earlier sources", "link")
        expect(main).to_contain_text("Sources 1 to 1 of its 21")

        copied_cookies = page.context.cookies()
        press(page, "Sign out")
        expect(page.locator("h1")).to_have_text("Sign in")
        page.context.add_cookies(copied_cookies)
        page.goto("/audit")
        expect(page.locator("h1")).to_have_text("Sign in")
