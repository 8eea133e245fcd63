import csv
import io
import json
import re
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from sourcekeep.api.console import sessions, site
from sourcekeep.api.console.routing import HEADERS
from sourcekeep.api.console.spreadsheets import as_csv
from support.console import Console
from support.keep import DAY, PEOPLE, TOKEN_ROLES, event
from support.outside import ROOT, wait_for

OPEN = {"GET /sign-in", "POST /sign-in", "GET /sign-in/callback", "GET /static/{name}"}
ANYONE = set(TOKEN_ROLES)
# Who is not refused. Those that only make a link are open to anyone; the page that it leads to is not.
PAGES = {
    "GET /": ANYONE,
    "GET /stores/{name}": {"operator", "auditor"},
    "POST /stores/{name}/drill": {"operator"},
    "POST /stores/{name}/repair": {"operator"},
    "POST /stores/{name}/rollback": {"operator"},
    "GET /stores/{name}/subjects": {"operator", "auditor"},
    "POST /stores/{name}/subjects": ANYONE,
    "GET /stores/{name}/subjects/{reference}": {"operator", "auditor"},
    "GET /stores/{name}/changes": {"privacy"},
    "POST /stores/{name}/activate": {"operator"},
    "GET /stores/{name}/fidelity": {"privacy"},
    "GET /stores/{name}/copy": {"operator", "auditor"},
    "POST /stores/{name}/read": {"operator"},
    "POST /stores/{name}/restore": {"operator"},
    "GET /spending": {"operator", "auditor"},
    "GET /upkeep": {"operator", "auditor"},
    "GET /jobs/{id}/progress": {"operator"},
    "POST /jobs/{id}/cancel": {"operator"},
    "GET /subjects": {"agent", "operator", "privacy"},
    "POST /subjects": ANYONE,
    "GET /subjects/{reference}": {"agent", "operator", "privacy"},
    "POST /subjects/{reference}/holds": {"privacy"},
    "POST /subjects/{reference}/holds/{id}/release": {"privacy"},
    "POST /subjects/search": ANYONE,
    "POST /subjects/{reference}/links": {"privacy"},
    "POST /subjects/{reference}/links/remove": {"privacy"},
    "POST /subjects/{reference}/export": {"privacy"},
    "GET /subjects/{reference}/memory": {"agent", "privacy"},
    "POST /subjects/{reference}/memory": ANYONE,
    "GET /subjects/{reference}/sources": {"privacy"},
    "POST /subjects/{reference}/sources": ANYONE,
    "POST /erasures/preview": {"privacy"},
    "POST /erasures": set(),  # without a preview
    "GET /erasure-lists": {"privacy"},
    "POST /erasure-lists/preview": {"privacy"},
    "POST /erasure-lists": ANYONE,  # Without a preview it does nothing.
    "POST /erasure-lists/outcomes": ANYONE,
    "POST /erasure-requests/{id}/decline": {"privacy"},
    "GET /receipts": {"privacy", "auditor"},
    "GET /receipts/{id}": {"privacy", "auditor"},
    "GET /receipts/{id}/signed": {"privacy", "auditor"},
    "GET /migrations": {"operator", "auditor"},
    "GET /migrations/{name}": {"operator", "auditor"},
    "GET /migrations/{name}/signed": {"operator", "auditor"},
    "GET /migrations/{name}/plan": {"operator"},
    "POST /migrations/{name}/run": {"operator"},
    "POST /migrations/{name}/cutover": {"operator"},
    "POST /migrations/{name}/rollback": {"operator"},
    "POST /migrations/{name}/close": {"operator"},
    "GET /plan-migration": {"operator"},
    "POST /plan-migration": {"operator"},
    "GET /audit": {"auditor"},
    "POST /audit": ANYONE,
    "GET /audit/export": {"auditor"},
    "POST /audit/report": {"auditor"},
    "POST /audit/verify": {"auditor"},
    "GET /tokens": {"admin"},
    "POST /tokens/{id}/revoke": {"admin"},
    "POST /sign-out": ANYONE,
}
FIELDS = {"subject": "alice-s", "reason": "r", "store": "notes", "query": "q", "history": "", "event": "1"}


def ask(http, page, reference="none", **fields):
    method, path = page.split()
    path = path.format(name="notes", id="none", reference=reference)
    return http.request(method, path, data=fields if method == "POST" else None, follow_redirects=False)


def test_the_table_of_pages_is_whole():
    routes = {f"{method} {route.path}" for each in site.ROUTERS for route in each.routes for method in route.methods}
    assert routes == PAGES.keys() | OPEN


def test_every_page_needs_a_session_and_every_form_its_token_and_origin(built, client, console):
    stranger, user, other = TestClient(client.app), console(*TOKEN_ROLES), console(*TOKEN_ROLES)
    size = built("checkpoint")["size"]
    for page in PAGES:
        reply = ask(stranger, page)
        assert (reply.status_code, reply.headers["location"]) == (303, "/sign-in"), page
        assert HEADERS.items() <= {name: reply.headers[name] for name in HEADERS}.items()
    forms = [page for page in PAGES if page.startswith("POST")]
    for page in forms:
        assert {ask(user.http, page, csrf=wrong).status_code for wrong in ("", "é", other.csrf)} == {403}, page
    for header in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:9"}):
        elsewhere = TestClient(client.app, "http://127.0.0.1", cookies=user.http.cookies, headers=header)
        assert {ask(elsewhere, page, csrf=user.csrf).status_code for page in [*forms, "POST /sign-in"]} == {403}
    assert built("checkpoint")["size"] == size


@pytest.mark.parametrize("role", TOKEN_ROLES)
def test_each_role_reaches_only_its_part(built, console, service, role):
    user = console(role)
    session = sessions.current(service, SimpleNamespace(cookies=user.http.cookies)).session
    reference, target = (session.reference(service.ledger, kind, subject="alice-s") for kind in ("subject", "target"))
    fields = {**FIELDS, "other": reference}
    for page, allowed in PAGES.items():
        reply = ask(user.http, page, reference, csrf=session.csrf, target=target, confirmation=target, **fields)
        assert "An unexpected" not in reply.text, page
        if page == "POST /erasures":
            assert reply.status_code == 404
        else:
            assert (reply.status_code != 403) == (role in allowed), page
        assert role in ("privacy", "agent") or "QX-7F3K" not in reply.text, page
    assert len(built.texts()) == 5
    assert user.menu == {
        "agent": ["Subjects"],
        "operator": ["Stores", "Subjects", "Migrations", "Spending", "Upkeep"],
        "privacy": ["Subjects", "Receipts"],
        "auditor": ["Stores", "Migrations", "Spending", "Upkeep", "Receipts", "Audit"],
        "admin": ["Tokens"],
    }[role]  # fmt: skip


def test_another_tenant_and_a_tied_token_see_nothing_of_a_subject(built, console):
    other = console(*TOKEN_ROLES, options=["--tenant", "other"])
    assert "There are no stores yet" in other.text and "sourcekeep store add" in other.text
    assert other.open("/stores/notes").reply.status_code == 404
    assert "No history is held" in other.subject("alice-s").text
    assert "Nothing has been deleted" in other.open("/receipts").text
    assert "sourcekeep migrate plan" in other.open("/migrations").text
    tied = console("privacy", options=["--subject", "bobby-s"])
    assert "alice-s" not in tied.text
    assert tied.subject("alice-s").reply.status_code == 403
    assert "ticket-three" in tied.subject("bobby-s").text


def test_the_cookie_is_safe_and_ends_with_its_token_or_its_time(keep, client, console):
    made = keep("token", "create", "--role", "operator")

    def sign_in(address, token=made["token"]):
        return TestClient(client.app, address).post(
            "/sign-in", data={"token": token}, headers={"Origin": address}, follow_redirects=False
        )

    local, remote = (sign_in(each).headers["set-cookie"] for each in ("http://localhost", "https://keep.example"))
    assert "HttpOnly" in local and "SameSite=strict" in local and "Secure" in remote
    assert made["token"][-64:] not in local
    assert "needs HTTPS" in sign_in("http://keep.example").text
    assert sign_in("http://localhost", "wrong").status_code == 401
    revoked, timed_out, left = Console(client.app, made["token"]), console("operator"), console("operator")
    keep("token", "revoke", made["id"])
    assert "Sign in" in revoked.open("/").text
    assert "Sign in" in left.press("Sign out").open("/").text
    keep.advance(8 * 3600 - 1)
    assert "Stores" in timed_out.open("/").text
    keep.advance(1)
    assert "Sign in" in timed_out.open("/").text


def test_the_overview_puts_the_worst_first(built, console):
    built("store", "add", "a-new", "--kind", "notes", "--subject", "alice-s")
    built.build("a-fine", "notes", "--subject", "alice-s")
    receipt = built("erase", "--subject", "bobby-s", "--yes")["receipt"]["id"]
    text = console("auditor").text
    assert re.findall(r"(\S+) notes (unavailable|unproven|recoverable)", text) == [
        ("notes", "unavailable"),
        ("a-new", "unproven"),
        ("a-fine", "recoverable"),
    ]
    assert receipt in text and "in 365 days" in text


def test_a_stores_page_charts_its_evidence_and_its_drills(keep, server, console):
    keep.configure(server.settings())
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep.build("notes", None, "--writer", "remote", "--min-coverage", "0.5")
    keep("drill", "notes")
    keep.advance(DAY)
    keep("store", "set", "notes", "--max-tokens", "10")
    keep("drill", "notes", exit=6)
    page = console("auditor").follow("notes")
    assert "In a week 5 In 30 days 2 In 90 days 2 In 180 days 2 In a year 0" in page.text
    assert 'd="M0 0H2.4V60.0H97.8V100.0H100"' in page.reply.text
    assert "Tokens 0 at most 10 " in page.text and "Coverage 100% at least 50%" in page.text
    assert page.text.index("just now 2027-01-16 08:00 failed") < page.text.index("1 day ago 2027-01-15 08:00 passed")
    assert page.form("Drill") is None


def test_an_operator_accepts_a_loss_and_rolls_back(built, console):
    def finished(page):
        wait_for(lambda: not page.open("/stores/notes").form("Cancel"))
        return page.text

    built("erase", "--subject", "bobby-s", "--yes")
    page = console("operator").follow("notes")
    assert "Repair failed" in finished(page.press("Repair"))
    assert finished(page.press("Repair", accept_loss="on")).startswith("Stores notes recoverable")
    assert page.press("Activate generation 1").text.startswith("Stores notes unavailable")
    assert built("store", "show", "notes")["generation"] == 1


def test_an_item_leads_to_its_event_or_to_the_receipt_that_took_it(keep, console):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.build("notes")
    page = console("privacy", "agent").subject("alice-s").follow("Memory")
    erased = page.link("Source: ticket-one, event 2")
    assert "retained My email is marmot@example.org." in page.open(erased).text
    page.follow("Memory").press("Search notes", query="reservation").follow("Source:")
    assert "ticket-two, event 1 retained My reservation is ZZ9PLU." in page.text
    erasure = keep("erase", "--history", "ticket-one", "--event", "2", "--yes")["receipt"]["id"]
    keep.advance(10 * DAY)
    page = console("privacy").subject("alice-s").follow("Memory")
    assert "orphan" in page.text
    assert "there is no receipt" in page.follow("Source: ticket-two").text and "ZZ9PLU" not in page.text
    keep("sweep")
    sweep = keep("receipt", "list")["receipts"][-1]["id"]
    for event_id, named, unnamed in (("2", erasure, sweep), ("1", sweep, erasure)):
        text = page.press("Follow", history="ticket-one", event=event_id).text
        assert named in text and unnamed not in text and "marmot" not in text
    assert "no such event" in page.press("Follow", history="ticket-one", event="9").text
    assert page.open(erased).reply.status_code == 404  # it is from the first sign-in


def test_an_erasure_is_previewed_and_a_hold_defers_it(built, console):
    built.ingest([event("bobby-s", "gossip", "1", "Alice has moved.", also_about=["alice-s"])])
    page = console("privacy").subject("alice-s")
    assert "gossip of bobby-s, and also about this subject" in page.text
    chosen = re.search(r'<option value="([^"]+)">ticket-two', page.reply.text)[1]
    page.press("Place a hold", reason="case 9", history=chosen).press("Preview the erasure")
    assert "3 events to destroy 2 items to destroy 1 event to restrict" in page.text
    assert "notes goes from recoverable to unavailable" in page.text
    assert len(built.texts()) == 6
    assert "deferred" in page.press("Restrict now").text and "Not all of it is erased" in page.text
    assert len(built.texts()) == 2
    for purpose, shown in (("operations", False), ("legal", True)):
        source = console("privacy", purpose=purpose).subject("alice-s").follow("Sources")
        assert ("ZZ9PLU" in source.press("Follow", history="ticket-two", event="1").text) == shown
    assert "complete" in page.subject("alice-s").press("Release the hold").text
    receipt = built.file(page.http.get(page.link("Download")).content)
    assert built("verify", "--receipt", receipt)["ok"]
    assert "No history is held" in page.subject("alice-s").text and page.text.count("Erasure of") == 2


def test_a_request_is_carried_out_through_the_preview_or_declined(built, client, console):
    for subject in ("alice-s", "bobby-s"):
        client("agent").post("/v1/erasure-requests", json={"subject": subject})
        built.advance(1)
    page = console("privacy").press("Preview the erasure")
    assert "Erase alice-s?" in page.text
    assert "3 events destroyed" in page.press("Erase for good").text
    assert "Erasure requests" not in page.open("/subjects").press("Decline the request").text
    assert len(built.texts()) == 2


def test_no_address_title_or_file_name_holds_a_name(built, console):
    page, seen = console("privacy", "auditor", "agent"), []
    page.http.event_hooks["response"] = [seen.append]
    page.subject("alice-s").follow("Memory").press("Search notes", query="marmot").follow("Source:")
    page.follow("What is held").press("Preview the erasure")
    page.open("/audit").press("Filter", subject="alice-s")
    assert "events.read" in page.text and "store.add" not in page.text
    assert json.loads(page.subject("alice-s").press("Everything").reply.content)["subject"] == "alice-s"
    for reply in seen:
        kept = [reply.url, reply.headers, re.findall(r'<title>.*?</title>|(?:href|action)="[^"]*"', reply.text)]
        assert not re.search("alice-s|ticket-|marmot", str(kept))


@pytest.mark.parametrize(
    ("stored", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+31 71", "'+31 71"),
        ("-2", "'-2"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("\t=1", "'\t'=1"),
        ("\uff1d1", "'\uff1d1"),
        ("a;=1\n=2", "a;'=1\n'=2"),
        ('say "a - b", é', 'say "a - b", é'),
    ],
)
def test_a_spreadsheet_gets_no_formula(stored, cell):
    assert list(csv.reader(io.StringIO(as_csv(["text"], [[stored]]).decode("utf-8-sig")))) == [["text"], [cell]]


def test_both_spreadsheets_go_through_that(keep, console):
    keep.ingest([event("=s", "=h", "=i", "=t")])
    keep("events", "--purpose", "=p", exit=5)
    page = console("privacy", "auditor")
    assert '"\'=p"' in page.open("/audit").press("Export CSV", export="csv").reply.text
    assert '"\'=s","\'=h","\'=i","user","\'=t"' in page.subject("=s").press("Events", format="csv").reply.text


def test_the_audit_page_never_shows_an_old_pass_as_the_state(built, console):
    page = console("auditor").open("/audit")
    assert "Verification unknown" in page.text and "never been verified" in page.text
    assert "Verification passed" in page.press("Verify now").open("/audit").text
    built.advance(5)
    built.sql("UPDATE events SET sealed = ? WHERE seq = (SELECT min(seq) FROM events)", bytes(1))
    assert "Verification failed" in page.press("Verify now").text and "sourcekeep restore" in page.text
    assert "Verification failed" in page.open("/audit").text
    built.advance(5)
    built("verify", "--tenant", "other", exit=7)
    assert "Verification unknown" in page.open("/audit").text
    built.sql("UPDATE acts SET sealed = ? WHERE action = 'store.add'", bytes(1))
    assert "Verification failed" in page.open("/audit").text


def test_the_audit_trail_is_paged_from_the_newest(built, client, console):
    reader = client("privacy")
    for _ in range(50):
        reader.get("/v1/events")
    page, indices = console("auditor").open("/audit"), []
    for _ in range(2):
        indices += map(int, re.findall(r'"Index">(\d+)', page.reply.text))
        page = page.follow("Older") if "Older" in page.text else page
    assert indices == [entry["index"] for entry in reversed(built("audit")["entries"])]


def test_an_erasure_takes_no_more_than_its_preview_showed(built, console):
    page = console("privacy").subject("alice-s").press("Preview the erasure")
    built.ingest([event("bobby-s", "gossip", "1", "Alice has moved.", also_about=["alice-s"])])
    assert page.press("Erase for good").reply.status_code == 409 and len(built.texts()) == 6


def test_a_token_for_one_subject_sees_no_other_name_and_gets_its_receipt(built, console):
    built.ingest([event("bobby-s", "gossip", "1", "Alice has moved.", also_about=["alice-s"])])
    tied = ("--subject", "alice-s")
    assert not re.search("bobby|gossip", console("operator", options=tied).subject("alice-s").text)
    page = console("privacy", options=tied).subject("alice-s").press("Preview the erasure").press("Erase for good")
    assert "4 events destroyed" in page.text


def test_a_second_press_does_not_roll_back_further(built, console):
    for _ in range(2):
        built("repair", "notes", "--full")
    page = console("operator").follow("notes")
    action, hidden = page.form("Activate generation 2")
    assert [page.http.post(action, data=hidden).status_code for _ in range(2)] == [200, 200]
    built.advance(10)  # By now it is no double click, but a page that is out of date.
    assert page.http.post(action, data=hidden).status_code == 409
    assert built("store", "show", "notes")["generation"] == 2


def test_a_csv_that_would_lack_events_is_refused(built, console):
    built.sql("UPDATE events SET sealed = ? WHERE position = 1", bytes(60))
    assert "do not open" in console("privacy").subject("alice-s").press("Events", format="csv").text


def test_signing_out_ends_a_copy_of_the_cookie_but_not_the_token(keep, client):
    token = keep("token", "create", "--role", "operator")["token"]
    browser, thief = Console(client.app, token), Console(client.app, "none")
    thief.http.cookies.update(browser.http.cookies)
    assert thief.http.get("/").url.path == "/"
    browser.press("Sign out")
    assert thief.http.get("/").url.path == "/sign-in"
    assert Console(client.app, token).http.get("/").url.path == "/"


def test_no_template_has_an_address_that_lacks_the_prefix():
    templates = "".join(file.read_text() for file in (ROOT / "api/templates/console").iterdir())
    addresses = re.findall(r'\b(?:href|src|action|data-follow)="([^"]*)', templates)
    assert len(addresses) > 30
    others = {address for address in addresses if not address.startswith(("{{ root }}", "#", "?"))}
    assert others == {"{{ url }}"}  # onward.html is given a whole address
