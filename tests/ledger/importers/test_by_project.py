"""A coding session belongs to the folder in which it began."""

import pytest

from support import agent_logs
from support.agent_logs import SHOP, as_bytes
from support.importing import outcome, records

WEB = f"{SHOP}/web"


def subjects(lines, **options):
    return {record.subject for record in records(as_bytes(lines), subject_field="cwd", **options)}


def sub_agents_log():
    return [line | {"isSidechain": True, "agentId": "a1", "cwd": WEB} for line in agent_logs.claude_code(1)[1:]]


@pytest.mark.parametrize("write", agent_logs.NAMING_A_FOLDER)
def test_a_change_of_folder_does_not_split_a_session(write):
    assert subjects(write(3)) == {SHOP}


def test_any_other_field_still_follows_each_line():
    lines = [line | {"who": line.get("cwd")} for line in agent_logs.claude_code(2)]
    assert {record.subject for record in records(as_bytes(lines), subject_field="who")} == {SHOP, WEB}


def test_a_sub_agent_goes_with_its_session(tmp_path):
    (tmp_path / "s-1.jsonl").write_bytes(as_bytes(agent_logs.claude_code(2)))
    assert subjects(sub_agents_log(), name=f"{tmp_path}/s-1/subagents/agent-a1.jsonl") == {SHOP}
    assert subjects(sub_agents_log(), name="old.zip/-home-ada-shop/s-1/subagents/agent-a1.jsonl") == {SHOP}


def test_a_log_that_names_no_folder_needs_a_default():
    log = agent_logs.gemini_cli(1)
    assert subjects(log) == {"ann"}
    texts, skips = outcome(as_bytes(log), subject=None, subject_field="cwd")
    assert not texts and "names no project's folder" in skips[0].reason


def test_the_flag_is_the_field(keep):
    log = keep.file(agent_logs.claude_code(2))
    assert keep("ingest", log, "--by-project")["events"] == len(keep.texts("--subject", SHOP)) == 8
    assert keep("ingest", log, "--subject-field", "cwd")["events"] == 0
    assert "--by-project" in keep("ingest", log, "--by-project", "--subject-field", "x", exit=2)["error"]["message"]


def import_as_the_release_did(keep, lines):
    """Under another name, the folder is followed line by line."""
    renamed = [line | {"folder": line.get("cwd")} for line in lines]
    keep.ingest(renamed, "--subject-field", "folder")
    keep.sql("UPDATE state SET upgraded_through = (SELECT max(id) FROM segments)")


def test_what_the_release_split_is_not_doubled(keep):
    import_as_the_release_did(keep, agent_logs.claude_code(2))
    report = keep.ingest(agent_logs.claude_code(3), "--by-project")
    assert (report["events"], report["duplicates"]) == (4, 8)
    assert [len(keep.texts("--subject", subject)) for subject in (SHOP, WEB)] == [8, 4]


def test_what_was_erased_of_a_split_session_stays_gone_even_from_its_fork(keep):
    import_as_the_release_did(keep, agent_logs.claude_code(2))
    keep("erase", "--subject", WEB, "--yes")
    for session in ("s-1", "fork"):
        assert keep.ingest(agent_logs.claude_code(2, session), "--by-project")["events"] == 0
    assert agent_logs.prompt(1) not in keep.texts()
