"""An adopted store is recoverable only if a rebuild gives its own items back."""

import json
import subprocess
import sys

import pytest

from support.keep import DAY, PEOPLE, event
from support.outside import ROOT, shared

FACTS = ["Alice is allergic to peanuts", "Her order is QX-7F3K", "She lives in Leiden"]
SAID = ["I am allergic to peanuts.", "My order is QX-7F3K.", "I live in Leiden."]


def adopt(keep, facts, *options):
    path = keep.folder / "MEMORY.md"
    path.write_text("".join(f"- {fact}\n" for fact in facts))
    keep("store", "adopt", "theirs", path, *options)
    return path


def say(keep, *texts, subject="alice"):
    keep.ingest([event(subject, "h", text, text) for text in texts])


def fidelity(keep, *options, exit=0):
    (gate,) = (gate for gate in keep("drill", "theirs", *options, exit=exit)["gates"] if gate["name"] == "fidelity")
    return gate["value"]


def test_a_store_whose_items_do_not_come_back_is_unavailable_until_their_source_is_there(keep):
    say(keep, "hi")
    adopt(keep, FACTS, "--subject", "alice")
    keep("repair", "theirs")
    assert keep.verdict("theirs") == ("unproven", "not_compared")
    assert fidelity(keep, exit=6) == 0
    keep("repair", "theirs", "--full")
    assert keep.verdict("theirs") == ("unavailable", "drill_failed")
    say(keep, *SAID)
    assert (fidelity(keep), keep.verdict("theirs")) == (1, ("recoverable",))


def test_a_lower_threshold_counts_only_after_a_drill(keep):
    say(keep, *SAID[:2])
    adopt(keep, FACTS, "--subject", "alice")
    assert fidelity(keep, exit=6) == 0.6667
    keep("store", "set", "theirs", "--min-fidelity", 0.6)
    assert keep.verdict("theirs")[0] == "unproven"
    assert (fidelity(keep), keep.verdict("theirs")) == (0.6667, ("recoverable",))
    keep("store", "add", "ours", "--kind", "notes", "--min-fidelity", 0.6, exit=2)


@pytest.mark.parametrize(
    ("fact", "said"),
    [
        ("Her order number is QX-7F3K", "My order number is QX-9ZZZ."),
        ("She lives and works in Leiden", "I live and work in Paris."),
        ("Alice Smith likes dogs", "I like tea."),
        ("Her monthly budget is $400", "My monthly budget is $900."),
    ],
)
def test_another_value_or_the_subjects_own_name_gives_nothing_back(keep, fact, said):
    say(keep, said, subject="Alice Smith")
    adopt(keep, [fact], "--subject", "Alice Smith")
    assert fidelity(keep, exit=6) == 0


@pytest.mark.parametrize("kind", ["notes", "kg", "embeddings"])
def test_every_kind_is_compared(keep, server, kind):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    facts = ["Order QX-7F3K", "Email marmot@example.org", "Keeps wombats"]
    adopt(keep, facts, "--kind", kind, *["--embedder", "remote"] * (kind == "embeddings"))
    assert fidelity(keep, exit=6) == 0.6667


def test_an_item_comes_back_only_from_its_own_subject_also_in_a_sample(keep):
    records = []
    for name in ("a", "b", "c", "d"):
        keep.ingest([event(name, text, "1", text) for text in (SAID if name != "d" else ["hi"])])
        records += [{"id": name + fact, "text": fact, "metadata": {"user_id": name}} for fact in FACTS[1:]]
    keep("store", "adopt", "theirs", keep.file([r | {"vex_version": "1.0.0"} for r in records]), "--kind", "notes")
    assert fidelity(keep) == 0.75
    keep("store", "set", "theirs", "--min-fidelity", 0)
    assert {fidelity(keep, "--sample", 1) for _ in range(4)} <= {0, 1}


def test_a_comparison_goes_stale_unless_the_store_is_lost(keep):
    say(keep, *SAID)
    path = adopt(keep, FACTS, "--subject", "alice")
    keep("drill", "theirs")
    keep.advance(8 * DAY)
    keep("repair", "theirs")
    assert keep.verdict("theirs") == ("unproven", "not_compared")
    path.unlink()
    keep("drill", "theirs")
    assert keep.verdict("theirs") == ("recoverable",)


def test_locomos_observations_come_back_only_where_their_session_was_kept():
    files = (shared(f"benchmarks/locomo/{name}-half.json") for name in ("locomo", "observations"))
    output = subprocess.check_output([sys.executable, ROOT / "benchmarks/fidelity.py", *files], text=True)
    for shares in json.loads(output).values():
        assert shares["supported"] >= 0.75 and shares["unsupported"] <= 0.15
