"""A preview that tells of what the ledger holds is in the audit trail, as any other read is."""

import pytest

from support.keep import PEOPLE, event

pytestmark = pytest.mark.sqlite_only


def listings(keep, subject):
    entries = keep("audit", "--subject", subject, "--action", "histories.list")["entries"]
    return [entry["details"]["selector"] for entry in entries]


def test_a_dry_run_of_an_import_is_a_read_of_its_subjects_and_the_import_is_none(keep):
    keep.ingest(PEOPLE)
    keep("ingest", keep.file(PEOPLE[:1]), keep.file(PEOPLE[1:3]), "--dry-run")
    assert (listings(keep, "alice-s"), listings(keep, "bobby-s")) == (["import"], [])


def test_the_preview_of_an_erasure_is_a_read_of_those_whom_it_names(keep):
    shared = event("bobby-s", "call", "1", "Alice rang.", also_about=["alice-s"])
    keep.ingest([*PEOPLE, shared, event("Alice-S", "chat", "1", "Hello."), event("carol", "chat", "1", "Hello.")])
    keep("erase", "--subject", "alice-s", "--dry-run")
    assert [listings(keep, name) for name in ("bobby-s", "Alice-S", "carol")] == [["erasure"], ["erasure"], []]

    keep("erase", "--subjects-from", keep.file(b"alice-s\n"), "--dry-run")
    assert listings(keep, "bobby-s") == ["erasure"] * 2
