"""Small invented files that are easy to misread. hard-cases/expected.json gives the right result for each.

user       the person's words on the live thread, all of them and in order
present    text that is in some event
absent     text that is not the person's
branch     text that is kept, but only off the live thread
nowhere    text that is in no event
times      how the time of the event with some text begins
refused    the import may exit 1, having named what it left out
"""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("hard-cases")
CASES = json.loads((FOLDER / "expected.json").read_bytes())

pytestmark = pytest.mark.sqlite_only


def ingest(keep, case):
    """Import the case's files in their order, and return how many events that added."""
    status = 1 if case.get("refused") else 0
    return sum(keep("ingest", FOLDER / name, "--subject", "ann", exit=status)["events"] for name in case["files"])


def containing(text, events):
    return [event for event in events if text in event["text"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["files"][-1])
def test_it_is_read_rightly_and_only_once(keep, case):
    ingest(keep, case)
    events = keep("events")["events"]
    live = [event for event in events if not event["branch"]]
    persons = [event for event in events if event["role"] == "user"]

    assert len({(event["subject"], event["history"]) for event in events}) == case["histories"]
    assert [event["text"] for event in live if event["role"] == "user"] == case["user"]
    assert [text for text in case["present"] if not containing(text, events)] == []
    assert [text for text in case["absent"] if containing(text, persons)] == []
    assert [text for text in case.get("branch", []) if containing(text, live)] == []
    assert [text for text in case.get("nowhere", []) if containing(text, events)] == []
    for text, time in case.get("times", {}).items():
        assert containing(text, events)[0]["time"].startswith(time)

    assert ingest(keep, case) == 0
