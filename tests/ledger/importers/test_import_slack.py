"""Slack's export, in which many people speak."""

import json
import shutil

import pytest

from support.importing import everything, outcome, records, turns

pytestmark = pytest.mark.sqlite_only

DAY = "export/general/2025-11-17.json"


def ts(second):
    return f"{1_763_370_000 + second}.000100"


def said(second, user, text, **more):
    return {"type": "message", "user": user, "text": text, "ts": ts(second)} | more


def bot(second, text, **more):
    return said(second, "UBOT", text, bot_id="B1", **more)


def owners(messages, **options):
    return {record.text: record.subject for record in records(messages, name=DAY, **options)}


@pytest.fixture
def export(tmp_path):
    files = {
        "users.json": [{"id": "U1", "profile": {"status_text": "Out to lunch"}}],
        "channels.json": [{"id": "C1", "name": "general", "purpose": {"value": "Talk of all kinds"}}],
        "integration_logs.json": [{"user_name": "Ann of Leiden", "change_type": "added"}],
        "general/2025-11-17.json": [said(1, "U1", "I live in Leiden."), said(2, "U2", "I live in Ghent.")],
        "general/2025-11-18.json": [said(90_000, "U1", "Book a room."), bot(90_001, "It is booked.")],
        "random/2025-11-17.json": [said(1, "U2", "Cats!")],
    }
    for name, content in files.items():
        path = tmp_path / "export" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    return tmp_path / "export"


def test_an_erasure_takes_one_persons_words_however_the_export_comes(keep, export, monkeypatch):
    archive = shutil.make_archive(str(export), "zip", export)
    assert keep("ingest", archive)["events"] == 5
    assert {(event["subject"], event["history"]) for event in keep("events")["events"]} == {
        ("U1", "general"),
        ("U2", "general"),
        ("U2", "random"),
    }
    keep("erase", "--subject", "U1", "--yes")

    assert keep("ingest", export)["events"] == 0
    monkeypatch.chdir(export / "general")
    assert keep("ingest", "2025-11-17.json")["events"] == 0
    assert sorted(event["text"] for event in keep("events")["events"]) == ["Cats!", "I live in Ghent."]


def test_a_default_subject_takes_nobodys_words_and_the_user_is_told():
    warnings = []
    messages = [bot(1, "The build is red."), said(2, "U1", "Mine."), said(3, "U2", "No, mine.")]
    assert owners(messages, warn=warnings.append) == {"The build is red.": "ann", "Mine.": "U1", "No, mine.": "U2"}
    assert ["member id" in warning for warning in warnings] == [True]
    assert owners(messages, subject=None)["The build is red."] == "UBOT"


def test_a_bot_joins_the_person_whom_it_answers():
    messages = [
        said(1, "U1", "Book a room."),
        said(2, "U2", "What time is it?"),
        said(3, "U3", "<@U3> has joined the channel", subtype="channel_join"),
        bot(4, "Noon."),
        bot(5, "Booked.", thread_ts=ts(1)),
        bot(6, "Still on it.", thread_ts=ts(-90_000), parent_user_id="U4"),
        bot(7, "<@U1> Room 2."),
    ]
    expected = {"Noon.": "U2", "Booked.": "U1", "Still on it.": "U4", "<@U1> Room 2.": "U1"}
    assert expected.items() <= owners(messages).items()
    assert owners({"ok": True, "messages": messages[::-1]}) == owners(messages)


def test_a_subject_field_never_splits_a_person():
    messages = [
        said(1, "U1", "<@U1> has joined the channel", subtype="channel_join"),
        said(2, "U1", "Hello.", user_profile={"name": "robin"}),
        bot(3, "Welcome."),
    ]
    assert set(owners(messages, subject_field="user_profile.name").values()) == {"robin"}
    _, [skip] = outcome([said(1, "U2", "No profile.")], subject_field="user_profile.name")
    assert "user_profile.name" in skip.reason


SECTION = {"type": "section", "text": {"type": "mrkdwn", "text": "Disk at 91%"}, "fields": [{"text": "Host: db1"}]}
RICH = {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [{"type": "text", "text": "Hi"}]}]}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (said(1, "U1", "a &lt; b &amp;&amp; &amp;lt;"), [("user", "a < b && &lt;")]),
        (said(1, "U1", '{"a": "b &amp; c"}'), [("user", '{"a": "b & c"}')]),
        (said(1, "U1", "*Hi*", blocks=[RICH]), [("user", "*Hi*")]),
        (said(1, "U1", "", blocks=[RICH]), [("user", "Hi")]),
        (said(1, "U1", None, files=[{"name": "a.png"}]), [("user", "[file]")]),
        (said(1, "U1", "See.", attachments=[{"title": "A page"}]), [("user", "See."), ("tool", "A page")]),
        (
            said(1, None, "x commented", subtype="file_comment", comment={"user": "U1", "comment": "Nice"}),
            [("user", "Nice")],
        ),
        (said(1, "U1", "set the topic: Cats", subtype="channel_topic"), [("system", "set the topic: Cats")]),
        (said(1, "USLACKBOT", "Reminder: tea."), [("assistant", "Reminder: tea.")]),
        (bot(1, "Alert", blocks=[SECTION]), [("assistant", "Alert\nDisk at 91%\nHost: db1")]),
        (bot(1, "", attachments=[{"fallback": "Deployed."}]), [("assistant", "Deployed.")]),
    ],
)
def test_what_a_message_says(message, expected):
    assert turns([message]) == expected


def test_no_event_keeps_another_persons_words():
    theirs = said(1, "U2", "My salary is secret.")
    shared = {"is_share": True, "author_id": "U2", "text": theirs["text"]}
    messages = [
        said(2, "U1", "Look.", attachments=[shared]),
        said(3, "U1", "Yes.", subtype="thread_broadcast", root=theirs),
    ]
    assert [(record.text, b"salary" in record.original) for record in records(messages)] == [
        ("Look.", False),
        ("Yes.", False),
    ]


@pytest.mark.parametrize("listed", [[], [said(1, "U1", "At three.")]])
def test_logged_edits_go_on_a_branch_and_deletions_are_not_kept(listed):
    edit = said(2, "U1", "At three.", subtype="message_changed", original=said(1, "U1", "At two."))
    deletion = said(4, "U1", "", subtype="message_deleted", original=said(3, "U1", "Oops."))
    now, before, skip = everything([*listed, edit, deletion])
    assert [(record.id, record.text, record.branch) for record in (now, before)] == [
        (ts(1), "At three.", None),
        (ts(2), "At two.", ts(2)),
    ]
    assert b"At two." not in now.original
    assert skip.by_policy


def test_another_products_log_is_not_taken_for_slacks():
    line = {"type": "message", "ts": 1_763_370_000.5, "user": "ann", "role": "assistant", "text": "Hello."}
    assert [record.format for record in records([line])] != ["slack"]


def test_replies_inside_a_downloaded_message_go_to_their_own_speakers():
    opening = said(1, "U1", "Lunch?", replies=[said(1, "U1", "Lunch?"), said(2, "U2", "I am fasting.")])
    read = records({"channel": "food", "messages": [opening]})
    assert [(record.subject, record.history, b"fasting" in record.original) for record in read] == [
        ("U1", "food", False),
        ("U2", "food", True),
    ]


def test_an_edit_in_a_later_export_replaces_the_earlier_wording(keep, tmp_path):
    day = tmp_path / "2025-11-17.json"
    edit = {"edited": {"ts": ts(9)}}
    for text, more, added in [("Two.", {}, 1), ("Three.", edit, 1), ("Four.", edit, 1), ("Two.", {}, 0)]:
        day.write_text(json.dumps([said(1, "U1", f"{text} Sharp.", **more)]))
        assert keep("ingest", day)["events"] == added
    assert [event["text"] for event in keep("events")["events"] if not event["branch"]] == ["Four. Sharp."]


def test_an_export_from_before_an_edit_leaves_the_later_wording_live(keep, tmp_path):
    day = tmp_path / "2025-11-17.json"
    edit = {"edited": {"ts": ts(9)}}
    for text, more, added in [("Three.", edit, 1), ("Two.", {}, 1), ("Two.", {}, 0), ("Three.", edit, 0)]:
        day.write_text(json.dumps([said(1, "U1", text, **more)]))
        assert keep("ingest", day)["events"] == added
        assert [event["text"] for event in keep("events")["events"] if not event["branch"]] == ["Three."]


def test_an_earlier_wording_does_not_bring_back_an_erased_message(keep, tmp_path):
    day = tmp_path / "day" / "2025-11-17.json"
    day.parent.mkdir()
    day.write_text(json.dumps([said(1, "U1", "Three.", edited={"ts": ts(9)}), said(2, "U1", "Bye.")]))
    keep("ingest", day)
    keep("erase", "--subject", "U1", "--history", "day", "--event", ts(1), "--yes")
    day.write_text(json.dumps([said(1, "U1", "Two.")]))
    assert keep("ingest", day)["events"] == 0


def test_a_renamed_channel_adds_only_what_is_new_and_brings_back_nothing(keep, export):
    keep("ingest", export)
    keep("erase", "--subject", "U2", "--history", "general", "--yes")
    renamed = (export / "general").rename(export / "lobby")
    (renamed / "2025-11-19.json").write_text(json.dumps([said(180_000, "U1", "A new name!")]))
    assert keep("ingest", export)["events"] == 1
    assert [event["text"] for event in keep("events")["events"] if event["history"] == "lobby"] == ["A new name!"]


def test_a_day_with_nothing_but_an_upload_and_a_shared_message_is_read():
    upload = said(1, "U1", "", files=[{"preview": "The first lines of a report"}])
    shared = said(2, "U1", "", attachments=[{"is_share": True, "text": "What another person said."}])
    assert turns([upload, shared]) == [("user", "[file]"), ("user", "[attachment]")]
