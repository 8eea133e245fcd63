"""Turns that several files repeat are recorded once and stay erased, and undone ones leave the live thread."""

import pytest

from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.importers.messages import codex_threads
from sourcekeep.ledger.ingest import ingest as ingest_module
from support.histories import START, announced, code_line, lines, node, shown, tree
from support.importing import records

pytestmark = pytest.mark.sqlite_only

WEEK = 7 * 86400


def add(keep, *files):
    """Import the files, and return the counts of new, duplicate and withheld events. A dry run must foretell them."""
    paths = [keep.file(content) for content in files]
    replies = [keep("ingest", *paths, "--subject", "ann", *more) for more in (["--dry-run"], [])]
    foretold, counts = [(reply["events"], reply["duplicates"], reply["not_kept"]) for reply in replies]
    assert foretold == counts
    return counts


def live(keep):
    return [event["text"] for event in keep("events")["events"] if not event["branch"]]


def erase_event(keep, text):
    [event] = [event for event in keep("events")["events"] if event["text"] == text]
    keep("erase", "--subject", "ann", "--history", event["history"], "--event", event["id"], "--yes")


def uuid_7(at):
    digits = f"{int((START + at) * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-000000000000"


def codex_lines(at, *entries):
    return [{"timestamp": iso(START + at), "type": kind, "payload": payload} for kind, payload in entries]


def codex_turn(words, at, *, logged=None, ids=True):
    turn = {"turn_id": uuid_7(at)} if ids else {}
    entries = [shown("user", words), announced("user", words), shown("assistant", f"Re: {words}")]
    start, end = (("event_msg", {"type": kind} | turn) for kind in ("task_started", "task_complete"))
    return codex_lines(logged or at, start, *entries, end)


def codex_header(at, parent=None, *, logged=None):
    fork = {} if parent is None else {"forked_from_id": uuid_7(parent)}
    return codex_lines(logged or at, ("session_meta", {"id": uuid_7(at)} | fork))


def codex_family(ids=True):
    """Return the name of a parent, its log, and that of a fork which says 'One' once more."""
    parent = codex_header(0) + codex_turn("One", 10, ids=ids) + codex_turn("Two", 20, ids=ids)
    replay = [line | {"timestamp": iso(START + WEEK)} for line in parent]
    return uuid_7(0), parent, codex_header(WEEK, parent=0) + replay + codex_turn("One", WEEK + 60, ids=ids)


def session(name, *said):
    """Return a transcript of Claude Code, from the time and words of each prompt."""
    log = []
    for at, words in said:
        log.append(code_line(f"q{at}", f"before{at}", "user", words, at, sessionId=name))
        log.append(code_line(f"a{at}", f"q{at}", "assistant", f"Re: {words}", at + 1, sessionId=name))
    return log


def resumed_family():
    said = (10, "One"), (20, "Two")
    return "parent", session("parent", *said), session("fork", *said, (WEEK, "One"))


def renamed(log, name):
    """Return a transcript as the Agent SDK copies it."""
    copies = []
    for line in log:
        source = {"sessionId": line["sessionId"], "messageUuid": line["uuid"]}
        copies.append(line | {"uuid": f"{name}-{line['uuid']}", "sessionId": name, "forkedFrom": source})
    return copies


def sdk_family():
    _, parent, _ = resumed_family()
    return "parent", parent, renamed(parent, "fork") + session("fork", (WEEK, "One"))


FAMILIES = {"codex": codex_family(), "resumed": resumed_family(), "sdk": sdk_family()}
OLD_CODEX = {"codex without turn ids": codex_family(ids=False)}


def chatgpt_family():
    def messages(*said):
        ids = ["root", *(uuid_7(at) for at, _ in said)]
        roles = ["user", "assistant"] * 3
        return [node(ids[n + 1], ids[n], roles[n], words, START + at) for n, (at, words) in enumerate(said)]

    said = (10, "One"), (11, "Re: One"), (20, "Two"), (21, "Re: Two")
    branch = tree(*messages(*said, (WEEK, "One"), (WEEK + 1, "Re: One")), id="branch", create_time=START + WEEK)
    return "chat", [tree(*messages(*said), create_time=START + 10)], [branch]


ALL_FAMILIES = FAMILIES | OLD_CODEX | {"chatgpt": chatgpt_family()}


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_a_fork_is_the_only_copy_until_its_parent_comes(keep, family):
    _, parent, fork = ALL_FAMILIES[family]
    assert add(keep, fork, parent) == (6, 4, 0)
    assert live(keep) == ["One", "Re: One", "Two", "Re: Two", "One", "Re: One"]
    first = keep("events")["events"][0]
    assert first["time"] == iso(START if family in OLD_CODEX else START + 10)

    erase_event(keep, "Two")
    assert add(keep, parent) == (0, 3, 1)
    keep("erase", "--subject", "ann", "--history", first["history"], "--yes")
    assert add(keep, parent) == (0, 0, 4)


def test_a_chatgpt_chat_keeps_its_turns_though_its_export_lists_a_branch_first(keep):
    name, parent, branch = chatgpt_family()
    assert add(keep, branch + parent) == (6, 4, 0)
    assert keep.texts("--history", name) == ["One", "Re: One", "Two", "Re: Two"]


@pytest.mark.parametrize("family", FAMILIES | OLD_CODEX)
def test_a_fork_brings_back_nothing_that_its_parent_lost(keep, family):
    name, parent, fork = (FAMILIES | OLD_CODEX)[family]
    add(keep, parent)
    erase_event(keep, "Two")
    assert add(keep, fork) == (2, 3, 1)
    keep("erase", "--subject", "ann", "--history", name, "--yes")
    assert add(keep, fork) == (0, 2, 4)
    assert live(keep) == ["One", "Re: One"]


def test_a_fork_records_what_its_parent_had_not_yet_said_across_batches(keep, monkeypatch):
    monkeypatch.setattr(ingest_module, "_BATCH_EVENTS", 3)
    _, parent, fork = codex_family()
    assert add(keep, parent[:6], fork, parent) == (6, 6, 0)


def test_a_fork_of_a_fork_keeps_its_own_history_and_repeats_neither(keep):
    _, parent, fork = codex_family()
    replay = [line | {"timestamp": iso(START + 2 * WEEK)} for line in fork]
    grandchild = codex_header(2 * WEEK, parent=WEEK) + replay + codex_turn("Three", 2 * WEEK + 60)
    add(keep, parent, fork)
    assert add(keep, grandchild) == (2, 6, 0)
    assert keep.texts("--history", uuid_7(2 * WEEK)) == ["Three", "Re: Three"]


def test_a_fork_that_an_earlier_release_recorded_whole_adds_nothing(keep):
    _, _, fork = codex_family()
    as_released = [fork[0] | {"payload": {"id": uuid_7(WEEK)}}, *fork[2:]]
    add(keep, as_released)
    assert add(keep, fork) == (0, 6, 0)


def test_other_sessions_may_say_the_same_at_the_same_time(keep):
    add(keep, session("a", (10, "Yes")))
    keep("erase", "--subject", "ann", "--history", "a", "--yes")
    assert add(keep, session("b", (10.5, "Yes")), session("c", (10.25, "Yes"))) == (4, 0, 0)


def test_a_chatgpt_branch_does_not_repeat_its_source(keep):
    start = node("q", "root", "user", "Question"), node("a", "q", "assistant", "Answer")
    branch = tree(*start, node("r", "a", "user", "More", START + WEEK), id="branch", create_time=START + WEEK)
    assert add(keep, [branch, tree(*start, create_time=START)]) == (3, 2, 0)
    keep("erase", "--subject", "ann", "--history", "chat", "--yes")
    assert add(keep, [branch]) == (0, 1, 2)


def prompt(at, words, name="chat", **pastes):
    line = {"display": words, "pastedContents": pastes, "timestamp": (START + at - 0.3) * 1000, "project": "/shop"}
    return line | ({"sessionId": name} if name else {})


SAID = (10, "Yes"), (20, "Fix this:\nline 1\nline 2"), (30, "Yes"), (40, "<command-name>/clear</command-name>")
PASTE = {"type": "text", "content": "line 1\nline 2"}
PROMPTS = [prompt(10, "Yes"), prompt(20, "Fix this: [Pasted text #1 +1 lines]", a=PASTE), prompt(30, "Yes")]
PROMPTS += [prompt(40, "/clear "), prompt(500, "Yes")]


def test_the_prompt_history_adds_only_what_the_transcript_never_had(keep):
    assert add(keep, session("chat", *SAID), PROMPTS) == (9, 5, 0)
    erase_event(keep, SAID[1][1])
    assert add(keep, PROMPTS) == (0, 4, 2)


def test_a_transcript_adds_no_prompt_that_the_prompt_history_brought(keep):
    add(keep, PROMPTS)
    erase_event(keep, "/clear ")
    assert add(keep, session("chat", *SAID, (60, "New"))) == (6, 3, 1)
    assert add(keep, session("fork", *SAID)) == (0, 7, 1)


def test_a_prompt_without_a_session_is_found_by_its_time(keep):
    add(keep, session("chat", (10, "Yes")))
    assert add(keep, [prompt(10, "Yes", None), prompt(900, "Yes", None)]) == (1, 1, 0)


def test_a_transcript_brings_the_paste_that_the_prompt_history_only_named(keep):
    add(keep, [prompt(10, "[Pasted text #1]", a={"type": "text", "contentHash": "0f"})])
    add(keep, session("chat", (10, "A long paste")))
    assert "A long paste" in live(keep)


@pytest.mark.parametrize(("name", "pasted"), [("0a1b2c3d", ["A long paste"]), ("0a1b2c3e", []), ("../other", [])])
def test_a_long_paste_is_read_from_the_cache_beside_the_prompt_history(keep, tmp_path, name, pasted):
    (tmp_path / "claude/paste-cache").mkdir(parents=True)
    (tmp_path / "claude/paste-cache/0a1b2c3d.txt").write_text("A long paste")
    (tmp_path / "claude/other.txt").write_text("Other")
    line = prompt(10, "[Pasted text #1]", a={"type": "text", "contentHash": name})
    (tmp_path / "claude/history.jsonl").write_text(lines([line]))
    keep("ingest", tmp_path / "claude", "--subject", "ann")
    assert live(keep) == ["[Pasted text #1]", *pasted]


def test_a_folders_prompt_history_is_read_after_its_transcripts(keep, tmp_path):
    (tmp_path / "claude/projects").mkdir(parents=True)
    (tmp_path / "claude/history.jsonl").write_text(lines([prompt(10, "One"), prompt(20, "Two")]))
    (tmp_path / "claude/projects/chat.jsonl").write_text(lines(session("chat", (10, "One"), (20, "Two"))))
    keep("ingest", tmp_path / "claude", "--subject", "ann")
    assert live(keep) == ["One", "Re: One", "Two", "Re: Two"]


def rollback(turns):
    return codex_lines(99, ("event_msg", {"type": "thread_rolled_back", "num_turns": turns}))


def test_a_rollback_at_the_end_of_a_grown_log_holds_though_the_older_log_comes_again(keep):
    _, log, _ = codex_family()
    for content in (log, log + rollback(1), log):
        add(keep, content)
    assert live(keep) == ["One", "Re: One"]


@pytest.mark.parametrize(("counts", "left"), [([0], "ABC"), ([2], "A"), ([1, 1], "A"), ([9], "")])
def test_rollbacks_undo_the_turns_that_are_still_live(counts, left):
    log = codex_header(0) + codex_turn("A", 1) + codex_turn("B", 2) + codex_turn("C", 3)
    found = records(lines(log + [line for turns in counts for line in rollback(turns)]))
    assert [each.text for each in found if not each.branch] == [t for word in left for t in (word, f"Re: {word}")]


def test_a_rollback_from_too_far_back_is_reported(monkeypatch):
    monkeypatch.setattr(codex_threads, "_WINDOW_BYTES", 500)
    warnings = []
    records(lines(codex_family()[1] + rollback(2)), warn=warnings.append)
    assert "stay in view" in warnings[0]


def export(*messages):
    """Return an export of Claude.ai that has only the live thread."""
    listed = [
        {"uuid": id, "sender": "human", "text": words, "created_at": iso(START + at)} for id, words, at in messages
    ]
    return [{"uuid": "chat", "chat_messages": listed}]


@pytest.mark.parametrize("order", [1, -1])
def test_a_turn_that_a_later_export_replaced_leaves_the_thread_in_either_order(keep, order):
    exports = [export(("a", "Hi", 0), ("b", "Lemon", 1)), export(("a", "Hi", 0), ("c", "Walnut", 2))]
    add(keep, *exports[::order], *exports)
    assert live(keep) == ["Hi", "Walnut"]
    assert sorted(keep.texts()) == ["Hi", "Lemon", "Walnut"]


def test_a_message_that_was_reworded_in_place_is_kept_in_both_wordings(keep):
    first, second = export(("a", "Lemon", 0)), export(("a", "Walnut", 0))
    assert add(keep, first, second, first) == (2, 1, 0)
    assert [(each["id"], each["branch"]) for each in keep("events")["events"]] == [("a", "a"), ("a@2", None)]
    erase_event(keep, "Lemon")
    assert add(keep, first, second) == (0, 1, 1)


def test_a_message_without_a_time_takes_its_chats():
    files = [
        [{"uuid": "c", "created_at": iso(START), "chat_messages": [{"sender": "human", "text": "Hi"}]}],
        tree(node("q", "root", "user", "Hi", None), update_time=START),
        {"session": {"id": "s", "timestamp": iso(START)}, "items": [shown("user", "Hi")[1]]},
        [code_line("q", None, "user", "Hi"), code_line("a", "q", "assistant", "Hello", timestamp=None)],
    ]
    assert [records(content)[-1].best_time for content in files] == [START] * 4
