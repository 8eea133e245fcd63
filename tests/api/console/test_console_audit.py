"""The audit trail's filters and names, and what the console shows of notes, sources, purposes and tokens."""

import csv
import io
import re

import pytest

from support.console import Console
from support.keep import DAY, event

TODAY = "2027-01-15"  # The tests' clock starts at eight in the morning.


def exported_actions(page):
    return {row["action"] for row in csv.DictReader(io.StringIO(page.reply.content.decode("utf-8-sig")))}


def test_until_a_date_takes_in_that_day_and_no_more(built, client, console):
    built.advance(16 * 3600 - 1)
    built("hold", "add", "--subject", "alice-s", "--reason", "in the day's last second")
    built.advance(1)
    built("hold", "add", "--subject", "bobby-s", "--reason", "at midnight")

    def holds(until):
        return len(built("audit", "--action", "hold.add", "--until", until)["entries"])

    assert [holds(day) for day in ("2027-01-14", TODAY, "15 January 2027", "2027-01-16")] == [0, 1, 1, 2]
    assert [holds(time) for time in (f"{TODAY}T00:00:00Z", f"{TODAY}T00", "1s", "2s")] == [0, 0, 1, 0]
    assert len(client("auditor").get(f"/v1/audit?action=hold.add&since={TODAY}&until={TODAY}").json()["entries"]) == 1
    assert console("auditor").open("/audit").press("Filter", until=TODAY).text.count("hold.add") == 1


def test_the_export_takes_the_filter_as_it_is_typed(built, console):
    page = console("auditor").open("/audit").press("Filter", action="repair")
    assert exported_actions(page.press("Export CSV", export="csv", action="store.add")) == {"store.add"}
    assert {"repair", "store.add"} < exported_actions(page.open("/audit").press("Export CSV", export="csv"))


def test_a_store_has_one_name_in_every_entry_even_once_it_is_gone(built, console):
    shared = built("store", "show", "notes")["id"]
    own = built("store", "add", "of-alice", "--kind", "notes", "--subject", "alice-s")["id"]
    built("repair", "of-alice")
    for store in ("notes", "of-alice"):
        built("drill", store)
        built("search", store, "order")

    def names():
        details = [entry["details"] for entry in built("audit")["entries"]]
        return {(each["store"], each["store_id"]) for each in details if "store" in each}

    assert names() == {("notes", shared), (own, own)}
    for store in ("notes", "of-alice"):
        built("store", "remove", store)
    again = built("store", "add", "notes", "--kind", "kg")["id"]
    assert names() == {("notes", shared), (own, own), ("notes", again)}
    for text in (built.run("audit")[1], console("auditor").open("/audit").text):
        assert set(re.findall(r"store(?:=|: )([\w-]+)", text)) == {"notes", own}
        assert shared not in text and "of-alice" not in text


def test_notes_past_the_size_cap_are_shown_and_marked_on_every_page(keep, console):
    keep.ingest([event("ada", "h", str(n), f"My order is QX-{n:03}7K.") for n in range(60)])
    keep("store", "add", "notes", "--kind", "notes", "--max-bytes", "1024")
    keep("repair", "notes")
    fitting = set(keep.items())
    past_cap = set(keep.items("notes", "--all")) - fitting
    assert fitting and past_cap

    page = console("privacy").subject("ada").follow("Memory")
    text = page.text + page.follow("More of notes").text
    assert all(note in text for note in fitting)
    assert set(re.findall(r"(My order is \S+) past the size cap", text)) == past_cap


def test_every_source_of_an_item_can_be_reached(keep, console):
    keep.ingest([event("ada", "h", str(n), "My order is QX-7F3K.") for n in range(45)])
    keep.build("notes")
    page = console("privacy", "agent").subject("ada").follow("Memory")
    from_listing = page.link("Source:")
    from_search = page.press("Search notes", query="order").link("Source:")
    for first_page in (from_listing, from_search):
        texts = [page.open(first_page).text, page.follow("Earlier sources").text, page.follow("Earlier sources").text]
        shown = [int(number) for text in reversed(texts) for number in re.findall(r"event (\d+) retained", text)]
        assert shown == list(range(45))
        assert "Sources 1 to 5 of its 45" in page.text and "Earlier sources" not in page.text

    keep("erase", "--subject", "ada", "--yes")
    assert page.open(from_listing).text.count("This event was erased") == 20
    assert "has left notes" in page.follow("Earlier sources").text


@pytest.mark.parametrize(("role", "purpose"), [("privacy", "marketing"), ("auditor", "legal")])
def test_a_purpose_that_policy_refuses_begins_no_session(keep, console, role, purpose):
    page = console(role, purpose=purpose)
    assert page.reply.status_code == 403 and not page.http.cookies
    assert f"nothing for the purpose '{purpose}': the purpose must be operations" in page.text
    [denial] = keep("audit", "--action", "denied")["entries"]
    assert (denial["purpose"], denial["details"]["denied"]) == (purpose, "sign_in")


def test_the_users_own_rules_decide_which_purposes_sign_in(built, client):
    built.apply_rego(
        """extra_grants["contractor"] := {"stores.read", "verdict.read"}
        deny contains "only that store" if {
            "contractor" in input.principal.roles
            input.store != "notes"
        }
        deny contains "nobody debugs here" if input.purpose == "debugging" """
    )
    token = built("token", "create", "--role", "contractor")["token"]
    assert "nobody debugs here." in Console(client.app, token, "debugging").text
    assert Console(client.app, token, "support").http.cookies


def test_an_expired_token_says_so_everywhere(keep, client, console):
    short, long, revoked = (keep("token", "create", "--role", "agent", "--expires", f"{days}d") for days in (1, 2, 1))
    keep("token", "revoke", revoked["id"])
    keep.advance(DAY)
    states = {short["id"]: "expired", long["id"]: "active", revoked["id"]: "revoked"}
    listed = client("admin").get("/v1/tokens").json()["tokens"]
    assert states.items() < {token["id"]: token["state"] for token in listed}.items()
    assert re.search(rf"{short['id']} +expired", keep.run("token", "list")[1])

    page = console("admin").open("/tokens")
    assert page.text.count("expired") == 1
    assert [f"/tokens/{id}/revoke" in page.reply.text for id in states] == [False, True, False]
