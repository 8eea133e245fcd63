"""A deferred erasure's receipt leads to those that finished it, and is complete only once they are."""

from support.keep import DAY, PEOPLE


def hold(keep, history):
    return keep("hold", "add", "--subject", "alice-s", "--history", history, "--reason", "case")["id"]


def defer(keep):
    return keep("erase", "--subject", "alice-s", "--yes", "--defer")["receipt"]


def standing(keep):
    return [(each["status"], each.get("completed_by")) for each in keep("receipt", "list")["receipts"]]


def test_it_follows_each_part_as_that_is_erased(built):
    holds = [hold(built, history) for history in ("ticket-one", "ticket-two")]
    as_first_signed = defer(built)
    [first] = built("hold", "release", holds[0])["erasures"]
    assert standing(built) == [("deferred", [first["id"]]), ("deferred", None)]

    [second] = built("hold", "release", holds[1])["erasures"]
    released = built.time()
    built.advance(DAY)
    both = [first["id"], second["id"]]
    assert standing(built) == [("complete", both), ("complete", both[1:]), ("complete", None)]
    signed_anew = built("receipt", "show", as_first_signed["id"])
    assert signed_anew["time"] == released
    for receipt in (as_first_signed, signed_anew):
        assert built("verify", "--receipt", built.file([receipt]))["ok"]
    assert built("verify")["ok"]


def test_it_follows_an_erasure_that_was_asked_for_anew(keep):
    keep.ingest(PEOPLE, "--retention", "fixed")
    deferred = defer(keep)
    keep.advance(6 * DAY)
    assert keep("receipt", "show", deferred["id"]) == deferred
    again = keep("erase", "--subject", "alice-s", "--yes")["receipt"]
    finished = keep("receipt", "show", deferred["id"])
    assert (finished["status"], finished["completed_by"]) == ("complete", [again["id"]])


def test_it_is_incomplete_while_the_finishing_erasure_is(built):
    notes = built.folder / "notes.md"
    built.configure(f'[sinks.out]\nkind = "markdown"\npath = "{notes}"\nclasses = ["standard"]')
    built("store", "publish", "notes", "--sink", "out")
    held = hold(built, "ticket-one")
    defer(built)
    built.edit_settings("notes.md", "elsewhere.md")
    [finishing] = built("hold", "release", held, exit=1)["erasures"]
    assert standing(built) == [("incomplete", [finishing["id"]]), ("incomplete", None)]
    built.edit_settings("elsewhere.md", "notes.md")
    built("sweep")
    assert standing(built) == [("complete", [finishing["id"]]), ("complete", None)]
