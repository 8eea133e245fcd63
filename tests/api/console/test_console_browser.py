"""The console's main paths in Chromium, against the program itself."""

import re
import threading
from contextlib import contextmanager

from playwright.sync_api import expect

from support.browser import chromium, wait_for_the_jobs
from support.keep import event
from support.models import echo

MARKUP = '<img src=x onerror="document.title=1"></bdi><script>document.title=2</script> {{7*7}}'
CONTRAST = """() => {
  const light = c => c.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= .03928 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
  const behind = e => (c => c == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c)(getComputedStyle(e).backgroundColor);
  return Math.min(...[...document.querySelectorAll("body *:not(svg *)")].filter(e => e.textContent.trim()).map(e => {
    const a = light(getComputedStyle(e).color), b = light(behind(e));
    return Math.max(a / b, b / a);
  }));
}"""
expect.set_options(timeout=30_000)


@contextmanager
def visiting(url):
    """Fails on a script's error, a breach of the content security policy, or a request to anywhere else."""
    faults = []
    with chromium() as browser:
        page = browser.new_page(base_url=url)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        yield page
    assert not faults


def sign_in(page, http):
    page.goto("/")
    page.get_by_label("Token").fill(http.headers["Authorization"].split()[1])
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def tab_to(page, name):
    page.wait_for_load_state()
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent.trim()") == name:
            assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    raise AssertionError(f"the keyboard does not reach {name}")


def test_the_demo_opens_and_each_page_fits_a_phone_in_light_and_dark(real):
    process = real.start("demo", "--serve")
    try:
        link = next(line.split()[-1] for line in process.stdout if "#token=" in line)
        with visiting(link.partition("/sign-in")[0]) as page:
            page.set_viewport_size({"width": 340, "height": 640})
            page.goto(link)
            assert "token" not in page.url
            steps = "Sign in, graph, Subjects, ada, Memory, Source:, What is held, Preview the erasure, Receipts, er_"
            for step in [*steps.split(", "), "Migrations", "Tokens", "Audit", "Verify now"]:
                with page.expect_navigation() as arrival:
                    page.locator("a, button").filter(has_text=re.compile(f"^{step}")).first.click()
                assert arrival.value.ok and page.evaluate("document.documentElement.scrollWidth <= innerWidth"), step
                backgrounds = set()
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme=scheme)
                    backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
                    assert page.evaluate(CONTRAST) >= 4.5, (step, scheme)
                assert len(backgrounds) == 2
            page.goto("/")
            expect(page.locator("[data-label=Verdict]")).to_have_text(["unavailable", "unproven", *["recoverable"] * 2])
    finally:
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 0


def test_a_job_shows_its_progress_and_can_be_cancelled(real, server):
    turns = threading.Semaphore(0)
    server.write = lambda material: turns.acquire(timeout=60) and echo(material)
    real.configure(server.settings(more="concurrency = 1"))
    real.ingest([event("s", f"h{n}", "1", f"My order is QX-{n}7K.") for n in range(4)])
    real("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    with real.serving("operator") as http, visiting(str(http.base_url)) as page:
        sign_in(page, http)
        tab_to(page, "notes")
        tab_to(page, "Repair")
        turns.release(2)
        expect(page.locator("output")).to_have_text("50%")
        turns.release(2)
        wait_for_the_jobs(page)
        expect(page.locator("h1")).to_have_text("notes recoverable")
        tab_to(page, "Drill")
        tab_to(page, "Cancel")
        expect(page.locator(".rows li").first).to_contain_text("Drill cancelled")

        def slowly(route):
            """The job ends while a link still waits for its page, which a reload would abort."""
            turns.release(20)
            page.wait_for_timeout(3000)
            route.continue_()

        page.route("**/subjects", slowly)
        tab_to(page, "Drill")
        tab_to(page, "Subjects")
        expect(page.locator("h1")).to_have_text("Subjects")


def test_stored_markup_stays_text_and_a_subject_is_erased_by_keyboard(real):
    subject = MARKUP
    real.ingest([event(subject, MARKUP, MARKUP, f"My order is QX-7F3K {MARKUP}", name=MARKUP)])
    real.build("notes")
    real("hold", "release", real("hold", "add", "--subject", subject, "--reason", MARKUP)["id"])
    with real.serving("privacy") as http, visiting(str(http.base_url)) as page:
        sign_in(page, http)
        assert page.evaluate("document.cookie") == ""
        steps = subject, "Memory", f"Source: {MARKUP}, event {MARKUP}", "What is held", "Preview the erasure"
        for step in steps:
            tab_to(page, step)
            expect(page.locator("h1")).to_contain_text(MARKUP)
            assert page.locator("main img, main script").count() == 0
        assert len(real.texts()) == 1
        tab_to(page, "Erase for good")
        expect(page.locator("h1")).to_contain_text("complete")
    assert real.texts() == [] and "onerror" not in real.server_log
