"""Debian's Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.outside import need

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    path = need("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
        yield browser


def wait_for_the_jobs(page):
    """A page that follows a job reloads itself when that ends, which would undo a key press or abort a script."""
    expect(page.locator("progress")).to_have_count(0, timeout=60_000)
    page.wait_for_load_state()
