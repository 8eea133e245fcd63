import json

import pytest

from support.keep import Keep, event
from support.portable import export, lines

PARIS = event("carla-s", "winter", "1", "I live in Paris.", time="2026-01-01")
LYON = event("carla-s", "spring", "1", "I live in Lyon.", time="2026-04-01")


def as_the_sdk_shows(path):
    """What PAM's SDK puts in a prompt: it shows no tags."""
    entries = json.loads(path.read_text())["semantic"]
    return {entry["object"]: (entry["predicate"], entry["confidence"]) for entry in entries}


def statuses(keep, store):
    return {item["fact"]["object"]: item["status"] for item in keep("store", "items", store)["items"]}


def test_a_reader_of_pam_sees_what_is_no_longer_current(keep):
    keep.ingest([PARIS, LYON, LYON | {"id": "2", "text": "I live in Nice."}])
    keep.build("kg")
    path, _ = export(keep, "kg", "pam")
    assert as_the_sdk_shows(path) == {
        "Paris": ("lives_in (superseded on 2026-04-01)", 0.0),
        "Lyon": ("lives_in (contradicted)", 0.25),
        "Nice": ("lives_in (contradicted)", 0.25),
    }


@pytest.mark.parametrize(
    ("format", "imported", "built"), [("pam", PARIS, LYON), ("vmig", PARIS, LYON), ("pam", LYON, PARIS)]
)
def test_a_fact_that_was_superseded_after_an_import_leaves_marked(keep, tmp_path, format, imported, built):
    other = Keep.new(tmp_path / "other")
    other.ingest([imported])
    other.build("kg")
    path, key = export(other, "kg", format)
    keep("store", "import", "moved", path, "--key", key)
    keep.ingest([built])
    keep("repair", "moved")
    assert statuses(keep, "moved") == {"Paris": "superseded", "Lyon": "current"}

    path, key = export(keep, "moved", "pam")
    assert as_the_sdk_shows(path) == {"Paris": ("lives_in (superseded on 2026-04-01)", 0.0), "Lyon": ("lives_in", 0.5)}
    other("store", "import", "back", path, "--key", key)
    again, _ = export(other, "back", "pam")
    assert json.loads(again.read_text())["root_hash"] == json.loads(path.read_text())["root_hash"]

    records = lines(export(keep, "moved", "vmig")[0])
    marks = {record["metadata"]["fact_object"]: record["metadata"].get("status") for record in records}
    assert marks == {"Paris": "superseded", "Lyon": None}
