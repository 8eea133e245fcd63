import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sourcekeep.repair.verdict import verdict
from sourcekeep.repair.verdict.verdict import Facts, Proof, decide
from sourcekeep.results import Limits, Spend
from support.keep import DAY, PEOPLE, codes, event

pytestmark = pytest.mark.both_backends(vault=False)

small = st.integers(0, 2)


@given(
    small,
    st.dictionaries(st.sampled_from(["erased", "lost", "unheard-of"]), st.just(1)),
    small,
    st.none() | st.builds(Proof, st.booleans(), st.just("t"), small),
    small,
)
def test_recoverable_needs_everything(retained, missing, orphans, proof, tokens):
    facts = Facts(1, retained, Limits(max_tokens=1), missing, orphans=orphans, proof=proof, estimate=Spend(tokens))
    sound = retained and not missing and not orphans and tokens <= 1
    expected = (
        "unavailable"
        if not sound or (proof and not proof.passed)
        else "recoverable"
        if proof and proof.fresh_until >= 1
        else "unproven"
    )
    assert decide(facts)[0] == expected


def test_proof_comes_goes_stale_and_is_for_one_recipe_and_limits(keep):
    keep("store", "add", "notes", "--kind", "notes")
    assert keep.verdict() == ("unavailable", "no_evidence", "never_drilled")
    keep("drill", "notes", exit=4)
    keep.ingest(PEOPLE)
    assert keep.verdict() == ("unproven", "never_drilled")
    keep("drill", "notes")
    keep.advance(7 * DAY)
    assert keep.verdict() == ("recoverable",)
    keep.advance(1)
    assert keep.verdict() == ("unproven", "drill_stale")
    keep("repair", "notes")
    assert keep.verdict() == ("recoverable",)
    keep("store", "set", "notes", "--max-seconds", 100)
    keep("repair", "notes")  # not from scratch, so it proves nothing
    assert keep.verdict() == ("unproven", "recipe_changed")


def test_accepting_a_loss_mends_only_the_new_generation(built):
    built("erase", "--subject", "alice-s", "--yes")
    assert built("recoverable", "notes", exit=4)["evidence"] == {"required": 5, "retained": 2}
    assert built.verdict("notes", "--subject", "bobby-s") == ("recoverable",)
    assert built("drill", "notes")["status"] == "unavailable"
    assert codes(built("repair", "notes", exit=4)) == ["erased"]
    built("repair", "notes", "--accept-loss")
    built("repair", "notes")
    assert built("recoverable", "notes")["accepted_losses"] == [{"reason": "erased", "events": 3}]
    assert built.verdict("notes", "--generation", 1) == ("unavailable", "erased")
    assert built.verdict("notes", "--subject", "alice-s") == ("unavailable", "erased", "no_evidence")
    built("erase", "--history", "ticket-three", "--event", "1", "--yes")
    assert built("recoverable", "notes", exit=4)["evidence"] == {"required": 2, "retained": 1}
    built("store", "set", "notes", "--accept", "expired,erased")
    built("repair", "notes")
    assert len(built("audit", "--action", "loss.accept")["entries"]) == 2


def test_what_was_gone_before_the_store_is_not_required(built):
    built("erase", "--subject", "alice-s", "--yes")
    built.build("kg")
    assert built("recoverable", "kg")["evidence"] == {"required": 2, "retained": 2}


def test_damaged_items_never_fail_a_verdict_or_a_drill(built):
    built.sql("DELETE FROM memory WHERE segment = (SELECT min(segment) FROM memory)")
    built.sql("UPDATE memory SET sealed = substr(sealed, 2) WHERE segment = (SELECT max(segment) FROM memory)")
    built.ingest([event("c", "h", "1", "My order is CC-1001.")])
    live = built("drill", "notes")["live"]
    assert (live["missing"], live["corrupt"], live["stale"]) == (2, 2, 1)
    assert built("recoverable", "notes")["next_step"] == "sourcekeep repair notes"
    assert built("repair", "notes")["segments_built"] == 3
    assert len(built.items()) == 6


def test_a_failed_drill_and_growth_past_the_limits_make_it_unavailable(keep, server):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("notes", None, "--writer", "remote", "--max-tokens", 9000)
    write, server.write = server.write, lambda material: (500, {})
    keep("drill", "notes", exit=6)
    assert keep.verdict() == ("unavailable", "drill_failed")
    server.write = write
    keep("drill", "notes")
    assert keep.verdict() == ("recoverable",)
    keep.ingest([event("c", str(n), "1", "My order is CC-1001.") for n in range(100)])
    assert keep.verdict() == ("unavailable", "over_limit")


def test_the_rules_name_every_reason_code_that_the_manual_does():
    manual = (Path(__file__).parents[3] / "docs" / "verdict.md").read_text()
    rows = re.findall(r"^\| `(?:unavailable|unproven)` \|.*\|(.*)\|$", manual, re.MULTILINE)
    documented = set(re.findall(r"`(\w+)`", " ".join(rows)))
    assert len(documented) == 16
    assert documented <= set(re.findall(r"\w+", verdict.__doc__))
