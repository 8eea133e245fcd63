"""A subject's audit trail has every act that reached their data, however it was asked for."""

from support.keep import DAY, event


def actions(keep, subject):
    return [entry["action"] for entry in keep("audit", "--subject", subject)["entries"]]


def test_reads_and_erasures_by_history_are_in_the_subjects_trail_alone(built):
    built("events", "--history", "ticket-one")
    built("histories", "--history", "ticket-one")
    built("erase", "--history", "ticket-two", "--yes")
    assert (actions(built, "alice-s"), actions(built, "bobby-s")) == (["events.read", "histories.list", "erase"], [])


def test_a_deferred_erasure_is_there_when_it_is_finished(built):
    hold = built("hold", "add", "--subject", "alice-s", "--reason", "case")["id"]
    built("erase", "--subject", "alice-s", "--defer", "--yes")
    built("hold", "release", hold)
    assert actions(built, "alice-s") == ["hold.add", "erase", "hold.release", "erase"]


def test_an_act_on_a_shared_history_is_in_both_trails(keep):
    keep.ingest([event("a", "h", "1", "Hello.", also_about=["b"]), event("c", "h", "1", "Hi.")], "--retention", "short")
    keep("export", "--subject", "b")
    keep("erase", "--subject", "b", "--yes")
    keep.advance(10 * DAY)
    keep("sweep")
    assert (actions(keep, "a"), actions(keep, "c")) == (["export", "erase"], ["sweep"])


def test_lists_of_names_and_reasons_and_reads_of_everyone_are_audited(built):
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    built("hold", "list")
    built("histories")
    built("search", "notes", "order")
    built.build("own", "notes", "--subject", "alice-s")
    built("store", "items", "own")
    assert actions(built, "alice-s") == ["hold.add", "holds.list", "histories.list", "search", "items.read"]
    assert actions(built, "bobby-s") == ["histories.list", "search"]
