import json

import pytest

from support.keep import DAY, PEOPLE, event, on_sqlite
from support.outside import shared

pytestmark = pytest.mark.both_backends(vault=False)

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Where is A-1?"}, {"type": "image_url", "image_url": {}}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c", "function": {"name": "find", "arguments": "{bad"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Leiden"},
]
CHAT_TEXTS = ["Be brief.", "Where is A-1?\n[image_url]", "find({bad)", "Leiden"]


def test_events_come_back_in_recorded_order_with_their_originals(keep):
    records = [PEOPLE[0], PEOPLE[3], {**PEOPLE[1], "time": "2026-03-01T10:30:00+01:00", "extra": [1]}]
    assert keep.ingest(records)["histories"] == 2
    found = keep("events", "--original")["events"]
    assert [each["original"] for each in found] == records
    assert [each["time"] for each in found] == [keep.time(), keep.time(), "2026-03-01T09:30:00Z"]
    assert keep.texts("--tenant", "other") == []


def test_a_second_import_adds_nothing_and_repeats_are_kept(keep):
    records = [{"subject": "a", "text": text} for text in ("yes", "yes", "no")]
    assert keep.ingest(records)["events"] == 3
    again = keep.ingest([*records, records[0]])
    assert (again["events"], again["duplicates"]) == (1, 3)
    assert len(keep("histories")["histories"]) == 1


def test_the_same_id_with_other_content_is_named_and_never_overwrites(keep):
    keep.ingest(PEOPLE)
    reply = keep.ingest([{**PEOPLE[0], "text": "other", "also_about": ["zed"]}, event("c", "h", "1", "new")], exit=1)
    assert reply["events"] == 1
    assert "'1'" in reply["skipped"][0]["reason"]
    assert keep.texts("--subject", "alice-s")[0] == PEOPLE[0]["text"]
    assert keep("erase", "--subject", "zed", "--dry-run")["events"] == 0


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CHAT),
        *on_sqlite(
            json.dumps({"any_key": CHAT}, indent=2),
            json.dumps([{"meta": 1, "traj": CHAT}], indent=1),
            json.dumps({"runs": [{"log": {"messages": CHAT}}]}),
            "\r\n".join(map(json.dumps, CHAT)),
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", *on_sqlite("utf-16")])
def test_openai_messages_under_any_wrapper(keep, content, encoding):
    keep.ingest(content.encode(encoding), "--subject", "a")
    found = keep("events", "--original")["events"]
    assert [each["text"] for each in found] == CHAT_TEXTS
    assert [each["original"] for each in found] == CHAT
    assert found[3]["name"] == "find"


def test_identical_chats_in_one_file_are_both_kept_once(keep):
    assert keep.ingest([CHAT, CHAT], "--subject", "a")["events"] == 8
    assert keep.ingest([CHAT, CHAT], "--subject", "a")["duplicates"] == 8


def test_generated_names_cannot_confirm_a_guess(keep, tmp_path):
    ledgers = [keep, type(keep).new(tmp_path / "second")]
    for ledger in ledgers:
        ledger.ingest([{"subject": "a", "text": "My PIN is 4821."}])
    assert len({ledger("histories")["histories"][0]["history"] for ledger in ledgers}) == 2


def test_an_erased_chat_does_not_return_when_it_has_grown(keep):
    keep.ingest([CHAT], "--subject", "a")
    keep("erase", "--history", keep("histories")["histories"][0]["history"], "--yes")
    keep.ingest([[*CHAT, {"role": "user", "content": "Later."}]], "--subject", "a")
    assert keep.texts() == ["Later."]


def test_wrappers_name_the_subjects(keep):
    keep.ingest([{"subject": "carol", "history": "h", "events": [{"text": "one"}]}], "--subject", "dave")
    keep.ingest([{"messages": CHAT, "also_about": ["carol"]}], "--subject", "dave")
    assert keep("erase", "--subject", "carol", "--yes")["events"] == 5


def test_bad_records_are_named_and_the_rest_recorded(keep):
    lines = [
        b"{broken",
        b'{"subject": "a"}',
        b'{"subject": "a", "text": "t", "time": "01/02/2024"}',
        b'{"text": "t"}',
        b"[" * 5000,
    ]
    odd = [
        b'{"subject": 7, "text": "caf\xe9"}',
        b'{"subject": "7", "text": "cut \\ud83d", "x": NaN, "y": 99999999999999999999999}',
    ]
    reply = keep.ingest(b"\n".join([json.dumps(PEOPLE[0]).encode(), *lines, b"", *odd]), exit=1)
    assert [skip["where"].rpartition(":")[2] for skip in reply["skipped"]] == ["2", "3", "4", "5", "6", "8"]
    assert [each["text"] for each in keep("export", "--subject", "7")["events"]] == ["cut \ufffd"]


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-01 09:30:00",
        *on_sqlite("2026/3/1 09:30:00 UTC", 1772357400, "1772357400000", "Sun, 01 Mar 2026 09:30:00 GMT"),
    ],
)
def test_spellings_of_a_time(keep, time):
    keep.ingest([{**PEOPLE[0], "time": time}])
    assert keep("events")["events"][0]["time"] == "2026-03-01T09:30:00Z"


def test_large_events_are_ordinary_and_the_limit_is_stated(keep):
    big = event("a", "h", "1", "word " * 1_000_000, role="tool")
    assert keep.ingest([big])["events"] == 1
    keep.configure("[limits]\nmax_event_bytes = 2000")
    assert "max_event_bytes" in keep.ingest([{**big, "id": "2"}], exit=1)["skipped"][0]["reason"]


def test_segments_are_bounded_in_size_and_time(keep):
    keep.ingest([event("a", "h", n, "x") for n in range(300)], "--retention", "short")
    keep.advance(DAY + 1)
    keep.ingest([event("a", "h", "late", "x")])
    assert keep.sql("SELECT events, retention FROM segments") == [(256, "short"), (44, "short"), (1, "short")]


def test_real_openai_files(keep):
    reply = keep("ingest", shared("histories/tau-bench/gpt-4o-airline.json"), "--subject", "tau")
    assert reply["histories"] == 200
    assert sum(each["role"] == "user" for each in keep("events")["events"]) == 1490
    assert keep("ingest", *shared("histories/openai-chat").iterdir(), "--subject", "other")["histories"] == 101
