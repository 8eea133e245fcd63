"""A Markdown sink as its user keeps it: what they change in the block corrects the store."""

import os
import re
from itertools import pairwise
from unittest.mock import patch

import pytest

from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.repair.connectors.markdown import Notes
from sourcekeep.repair.connectors.markdown_block import BEGIN, END
from support.keep import DAY, Keep, event
from support.models import echo
from support.outside import wait_for

OWN_TEXT = "# My notes\n\nKeep this.\n"
PROJECT = [
    event("me", "monday", "1", "We decided to use Postgres for billing. My locker is LK-5521. My gate is GT-9044."),
    event("me", "monday", "2", "The report is due on 5 March."),
    event("me", "monday", "3", "Priya owns the billing service. I need to book the venue."),
    event("me", "tuesday", "1", "The report is now due on 9 March."),
    event("me", "tuesday", "2", "I live in Leiden and my order is QX-7F3K."),
]


class Memory:
    """The user's MEMORY.md, to which the store `notes` is published."""

    def __init__(self, keep):
        self.keep = keep
        self.path = keep.folder / "MEMORY.md"
        self.path.write_text(OWN_TEXT)
        classes = '["standard", "remembered"]'
        keep.configure(f'[sinks.out]\nkind = "markdown"\npath = "{self.path}"\nclasses = {classes}\nfollow = true')

    def publish(self):
        return self.keep("store", "publish", "notes", "--sink", "out")

    def text(self):
        return self.path.read_text()

    def notes(self):
        return re.findall(r"(?m)^- [\d-]+: (.*?) <!--", self.text())

    def replace(self, old, new):
        assert old in self.text()
        self.path.write_text(self.text().replace(old, new))

    def delete(self, word):
        [line] = [line for line in self.text().splitlines(keepends=True) if word in line]
        self.replace(line, "")
        return line

    def add(self, line, under="### Decisions"):
        self.replace(f"{under}\n", f"{under}\n{line}\n")


@pytest.fixture(scope="module")
def _project_once(tmp_path_factory):
    with patch.dict(os.environ, SOURCEKEEP_PASSPHRASE="only for tests"):
        keep = Keep.new(tmp_path_factory.mktemp("project") / "keep")
        keep.ingest(PROJECT)
        keep.build()
    return keep


@pytest.fixture
def memory(keep, _project_once):
    if keep.postgres:
        keep.ingest(PROJECT)
        keep.build()
    else:
        keep.become_copy_of(_project_once)
    file = Memory(keep)
    file.publish()
    return file


def test_the_block_has_current_values_grouped_and_dated(memory):
    assert memory.text().startswith(OWN_TEXT)
    visible = re.sub(r" ?<!--.*?-->", "", memory.text().partition("## me")[2])
    assert list(filter(None, visible.splitlines())) == [
        "### Decisions",
        "- 2027-01-15: We decided to use Postgres for billing.",
        "### Deadlines",
        "- 2027-01-15: The report is now due on 9 March.",
        "### Owners",
        "- 2027-01-15: Priya owns the billing service.",
        "### Open tasks",
        "- 2027-01-15: I need to book the venue.",
        "### Other notes",
        "- 2027-01-15: My locker is LK-5521.",
        "- 2027-01-15: My gate is GT-9044.",
        "- 2027-01-15: I live in Leiden and my order is QX-7F3K.",
    ]


@pytest.mark.both_backends
def test_a_change_corrects_its_item_alone_and_outlasts_a_rebuild_and_the_file(keep, memory):
    expected = {*memory.notes(), "Priya owns the ledger service.", "ok?"}
    expected -= {"My locker is LK-5521.", "The report is now due on 9 March.", "Priya owns the billing service."}
    memory.delete("LK-5521")
    memory.delete("9 March")  # The date that it superseded must not come back.
    memory.replace("the billing service", "the ledger service")
    memory.add("- ok?")
    report = memory.publish()
    assert (report["corrections"], report["stale"]) == (4, 0)
    assert sorted(memory.notes()) == sorted(expected)
    assert set(keep.items()) == {*expected, "The report is due on 5 March."}

    written = memory.text()
    keep("repair", "notes", "--full")
    assert memory.publish()["corrections"] == 0 and memory.text() == written
    memory.path.unlink()
    memory.publish()
    assert sorted(memory.notes()) == sorted(expected)
    assert memory.text().index("ok?") < memory.text().index("### Owners")
    assert b"ledger service" not in keep.bytes_at_rest()
    assert keep("verify")["ok"] and keep.verdict() == ("recoverable",)


def test_corrections_hold_under_another_writer_and_in_other_stores(keep, memory, server):
    def reword(material):
        notes = echo(material).replace("My locker is", "The user has the locker").replace("My gate", "The user's gate")
        return notes.replace(" and my order", ".\nThe user's order")

    server.write = reword
    keep.configure(server.settings())
    memory.delete("LK-5521")
    keep("store", "set", "notes", "--writer", "remote")
    keep("repair", "notes")  # The deletion is found only after the wording has changed.
    memory.publish()
    assert "The user's gate is GT-9044." in memory.notes() and "LK-5521" not in memory.text()

    memory.delete("QX-7F3K")
    memory.replace("GT-9044", "GT-0001")
    memory.publish()
    keep.build("quoted", "notes")
    keep.build("kg")
    keep.build("index", "embeddings", "--embedder", "remote")
    assert "I live in Leiden." in keep.items("quoted")
    for store in ("quoted", "kg", "index"):
        items = " ".join(keep.items(store))
        assert "Leiden" in items and items.count("GT-0001") == 1
        assert not re.search("LK-5521|QX-7F3K|GT-9044", items)
        assert "GT-0001" in str(keep("search", store, "gate", "--subject", "me"))
        keep("store", "export", store, "--format", "pam", "--out", keep.folder / store)
        assert "GT-0001" in (keep.folder / store).read_text() and "LK-5521" not in (keep.folder / store).read_text()


def test_an_edit_can_be_edited_undone_and_superseded(keep, memory):
    wordings = ["now due on 9 March", "now due on 10 March", "now due on 9 March", "due on 5 March"]
    for old, new in pairwise(wordings):
        memory.replace(old, new)
        memory.publish()
        assert [note for note in memory.notes() if "March" in note] == [f"The report is {new}."]
    keep.advance(DAY)
    keep.ingest([event("me", "friday", "1", "The report is now due on 20 March.")])
    keep("repair", "notes")
    memory.publish()
    assert [note for note in memory.notes() if "March" in note] == ["The report is now due on 20 March."]


def test_a_missing_cut_or_older_block_corrects_nothing(keep, memory):
    oldest = memory.text()
    memory.delete("LK-5521")
    memory.replace("GT-9044", "GT-0001")
    edited = memory.text()
    memory.publish()
    memory.replace("GT-0001", "GT-0002")
    keep.ingest([event("me", "friday", "1", "My seat is ST-1200.")])
    keep("repair", "notes")
    memory.publish()

    notes = memory.notes()
    cut_short = memory.text().partition("### Owners")[0]
    for text in (oldest, edited, OWN_TEXT, cut_short):
        memory.path.write_text(text)
        assert memory.publish()["corrections"] == 0
        assert memory.notes() == notes and memory.text().startswith(OWN_TEXT)


def test_saves_from_an_editor_that_kept_its_own_copy_are_not_lost(memory):
    buffer = memory.text()
    for gate in ("GT-0001", "GT-0002"):
        memory.path.write_text(buffer.replace("GT-9044", gate))
        memory.publish()
        assert [note for note in memory.notes() if "gate" in note] == [f"My gate is {gate}."]


def test_lines_that_are_copied_moved_or_pasted_back_are_kept(memory):
    locker = memory.delete("LK-5521")
    memory.publish()
    gate = memory.delete("GT-9044")
    memory.add(locker + gate + gate.replace("gate is GT-9044", "desk is DK-1"), under="### Other notes")
    memory.add(memory.delete("Priya"))
    memory.add("Written at the top.", under=BEGIN)
    memory.publish()
    memory.path.unlink()
    memory.publish()
    assert {"My locker is LK-5521.", "My gate is GT-9044.", "My desk is DK-1."} < set(memory.notes())
    assert len(memory.notes()) == 9 and "### Owners" not in memory.text()


@pytest.mark.parametrize(
    "erased", [("--history", "monday", "--event", "1"), ("--history", "monday"), ("--subject", "me")]
)
def test_an_erasure_takes_the_edits_of_what_it_erases_and_an_older_block_brings_none_back(keep, memory, erased):
    memory.replace("My locker", "My blue locker")
    memory.delete("GT-9044")
    memory.add("- My gate is GT-9045.")  # It was typed again, and is an edit all the same.
    edited = memory.text()
    memory.publish()
    assert keep("erase", *erased, "--yes")["receipt"]["status"] == "complete"
    for _ in range(2):
        assert not re.search("locker|gate", memory.text() + str(keep.texts()) + str(keep.items()))
        assert memory.text().startswith(OWN_TEXT)
        memory.path.write_text(edited)
        memory.publish()


def test_a_deletion_outlasts_the_erasure_of_another_event_in_its_segment(keep, memory):
    memory.delete("LK-5521")
    keep("erase", "--history", "monday", "--event", "2", "--yes")
    memory.publish()
    keep("repair", "notes", "--accept-loss")
    memory.publish()
    assert "GT-9044" in memory.text() and "LK-5521" not in memory.text() + str(keep.items())


def test_an_edit_goes_when_its_source_is_corrected(keep, memory):
    memory.replace("My locker", "My blue locker")
    memory.publish()
    keep.ingest([event("me", "monday", "4", "", corrects="1")])
    assert "locker" not in memory.text() + str(keep.items())


def test_corrections_last_as_long_as_the_orphans_that_they_correct(keep):
    keep.ingest(PROJECT, "--retention", "remembered")
    keep.build()
    memory = Memory(keep)
    memory.publish()
    memory.delete("LK-5521")
    memory.publish()
    keep.advance(11 * DAY)
    keep("sweep")
    memory.replace("GT-9044", "GT-0001")
    memory.publish()
    assert "My gate is GT-0001." in keep.items() and not re.search("LK-5521|GT-9044", str(keep.items()))
    keep.advance(20 * DAY)
    keep("sweep")
    assert memory.notes() == keep.texts() == []


def test_what_is_no_note_stays_in_the_block_as_it_was_written(keep, memory):
    code = "```sh\n## not a subject\n\nmake test\n```"
    memory.replace(END, f"{code}\n\n## Ideas\n\n- Try a queue.\n{END}")
    for _ in range(2):
        assert memory.publish()["corrections"] == 0
        assert code in memory.text() and "## Ideas\n\n- Try a queue.\n" in memory.text()


def test_removing_the_sink_loses_no_edit(keep, memory):
    memory.replace("GT-9044", "GT-0001")
    keep("sink", "remove", "out")
    assert memory.notes() == [] and "My gate is GT-0001." in keep.items()


def test_a_restore_adds_to_a_persons_own_file_only_what_it_lacks(keep):
    keep.ingest(PROJECT)
    memory = Memory(keep)
    memory.path.write_text(f"{OWN_TEXT}- Likes tea\n- Rows\n")
    keep("store", "adopt", "agent", memory.path, "--subject", "me", "--keep-copy")
    memory.delete("Rows")
    assert keep("store", "restore", "agent", "--sink", "out")["items"] == 3
    assert memory.text().count("Likes tea") == memory.text().count("Rows") == 1
    assert keep("erase", "--subject", "me", "--yes")["receipt"]["status"] == "complete"
    assert not re.search("tea|Rows|## me", memory.text())


def test_the_server_takes_changes_and_brings_a_deleted_file_back(keep, memory, service):
    scheduler = Scheduler(service, jobs := Jobs(service))

    def serve_until(condition):
        wait_for(lambda: scheduler.start_due() or condition())
        wait_for(lambda: not jobs.busy("default", "notes", "publication"))

    memory.replace("GT-9044", "GT-0001")
    serve_until(lambda: "My gate is GT-0001." in keep.items())
    notes = memory.notes()
    memory.path.unlink()
    serve_until(lambda: memory.path.exists() and END in memory.text())
    assert memory.notes() == notes


@pytest.mark.parametrize("deferred", [False, True])
def test_a_purge_leaves_what_was_typed_since_the_publication_unless_its_own_source_is_erased(keep, memory, deferred):
    memory.replace("My locker", "My blue locker")
    memory.replace("Priya owns", "Priya Rao owns")  # Only this one came from the event that is erased.
    gate = memory.delete("GT-9044")
    memory.add(gate + gate.replace("gate is GT-9044", "desk is DK-1"), under="### Other notes")
    memory.add(memory.delete("Leiden").strip(), under="### Owners")
    memory.add("- Use one queue.")
    memory.add("- Likes tea.", under="### Other notes")
    if deferred:
        keep("hold", "add", "--subject", "me", "--reason", "case")
    keep("erase", "--history", "monday", "--event", "3", "--defer", "--yes")
    typed = ["Use one queue.", "Leiden", "My blue locker is LK-5521.", "My desk is DK-1.", "Likes tea."]
    assert all(text in memory.text() for text in typed) and not re.search("Priya|venue", memory.text())

    memory.publish()
    keep("repair", "notes", "--accept-loss")
    memory.publish()
    memory.path.unlink()
    memory.publish()
    groups = dict(re.findall(r"### (.*)\n((?:\n|- .*)+)", memory.text()))
    assert "Use one queue." in groups["Decisions"] and "Leiden" in groups["Owners"]
    assert all(text in groups["Other notes"] for text in [*typed[2:], "My gate is GT-9044."])
    assert not re.search("Priya|My locker", memory.text() + str(keep.items()))


def test_an_edit_that_only_the_file_has_is_still_erased_later_and_is_not_lost_with_the_sink(keep, memory):
    memory.replace("My locker", "My blue locker")
    keep("erase", "--history", "monday", "--event", "2", "--yes")
    assert "cannot record 1 of" in keep("sink", "remove", "out", exit=1)["error"]["message"]
    assert "blue locker" in memory.text()
    assert keep("erase", "--history", "monday", "--event", "1", "--yes")["receipt"]["status"] == "complete"
    assert "locker" not in memory.text()


def test_an_edit_of_a_repeated_note_outlasts_one_of_its_sources_and_a_joined_line_does_not(keep, memory):
    keep.ingest([event("me", "friday", "1", "My locker is LK-5521.")])
    keep("repair", "notes")
    memory.publish()
    memory.replace("My locker", "My blue locker")
    memory.add(memory.delete("Leiden").strip() + " and " + memory.delete("GT-9044").strip()[2:])
    keep("erase", "--history", "monday", "--yes")
    assert "GT-9044" not in memory.text()
    assert memory.publish()["corrections"] and "My blue locker is LK-5521." in keep.items()


def test_a_line_that_is_edited_during_its_purge_does_not_pass_for_erased(keep, memory):
    def edit_first(notes, ids):
        memory.replace("My locker", "My blue locker")
        remove(notes, ids)

    remove = Notes.remove
    with patch.object(Notes, "remove", edit_first):
        assert keep("erase", "--history", "monday", "--yes", exit=1)["receipt"]["status"] == "incomplete"
    keep("sweep")
    assert "locker" not in memory.text()
