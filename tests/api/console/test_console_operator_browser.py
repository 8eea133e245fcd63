"""An operator's work in Chromium: a migration from its plan to its rollback, with a double click on each button."""

from playwright.sync_api import expect

from support.browser import chromium, wait_for_the_jobs
from support.migrations import said, system
from support.readers import FACTS, Model

expect.set_options(timeout=60_000)


def sign_in(page, http):
    page.goto("/")
    page.get_by_label("Token").fill(http.headers["Authorization"].split()[1])
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def double_click(page, name):
    """The server gets the form twice, and the browser shows the second answer, as after a slow double click."""

    def send_twice(route):
        if route.request.method == "POST":
            assert route.fetch(max_redirects=0).status == 303
        route.continue_()

    page.route("**/*", send_twice)
    with page.expect_navigation() as arrival:
        page.get_by_role("button", name=name, exact=True).press("Enter")
    page.unroute_all(behavior="wait")
    wait_for_the_jobs(page)
    assert arrival.value.ok and page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_model_is_changed_and_changed_back_by_keyboard_on_a_phone(real, request):
    model = Model("now")
    request.addfinalizer(model.server_close)
    request.addfinalizer(model.shutdown)
    prices = "usd_per_million_input = 0.001\nusd_per_million_output = 0.001"
    real.configure(model.settings("old", prices) + model.settings("new", prices))
    real.ingest(said(FACTS[:60]))
    real.build("notes", None, "--writer", "old", "--retention", "standard")

    with real.serving("operator") as http, chromium() as browser:
        options = {"base_url": str(http.base_url), "viewport": {"width": 340, "height": 640}}
        page = browser.new_page(java_script_enabled=False, **options)
        sign_in(page, http)
        page.goto("/no/such/page")
        expect(page.locator("h1")).to_have_text("Not found")
        page.get_by_role("link", name="Migrations").press("Enter")
        page.get_by_role("link", name="Plan a migration").press("Enter")
        page.get_by_label("Name").fill("m")
        for label, name in (("New writer", "new"), ("Old reader", "old"), ("New reader", "new")):
            page.get_by_label(label).select_option(name)
        page.get_by_text("Thresholds and limits").press("Enter")
        page.get_by_label("Most that a score may drop").fill("0.1")
        page.get_by_label("Mean cost of an answer").fill("0.00005")
        double_click(page, "Record the plan")
        expect(page.locator("main")).to_contain_text("Revision 1 has not been run")

        page = browser.new_page(**options)  # With its script, a page follows its job.
        sign_in(page, http)
        page.goto("/migrations/m")
        double_click(page, "Run")
        expect(page.locator("h1")).to_have_text("m passed")
        expect(page.get_by_role("row", name="answer usd")).to_contain_text("≤ 0.00005")
        for step, button, status, writer in (
            ("Cut over", "Switch notes", "observing", "new"),
            ("Roll back", "Switch notes back", "rolled back", "old"),
        ):
            page.locator("summary", has_text=step).press("Enter")
            double_click(page, button)
            expect(page.locator("h1")).to_have_text(f"m {status}")
            assert system(real)[0] == writer

        page.get_by_role("link", name="notes", exact=True).press("Enter")
        expect(page.locator("main")).to_contain_text("for the histories of the retention class 'standard'")
        expect(page.locator(".rows li b")).to_have_text(["Rollback", "Cutover", "Run"])
        expect(page.locator(".rows li").first).to_contain_text("$0.0")
