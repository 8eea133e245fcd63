"""A retention class that masks credentials before they are recorded."""

import json
from contextlib import ExitStack

import pytest

from support.keep import event
from support.made_up_credentials import CARD, GITHUB, OPENAI, PEM, PEM_LINES, noise
from support.serving import Served

pytestmark = pytest.mark.sqlite_only

BESIDE = noise(32)
SAID = [
    event("ann", "setup", "1", f"My key is {OPENAI}. My order is QX-7F3K."),
    event("ann", "setup", "2", f"Here:\n{PEM}\nand {CARD}"),
    event("ann", "setup", "3", "Nothing in the text.", metadata={"api_key": BESIDE}),
    *(event("ann", "setup", f"more-{number}", f"My PIN is 492{number}.") for number in range(4)),
]
MASKED = ["My key is [masked]. My order is QX-7F3K.", "Here:\n[masked]\nand [masked]"]
MASKING = ("--retention", "masking")


@pytest.fixture(autouse=True)
def _masking_class(keep):
    keep.configure('[retention.masking]\nsource = "30d"\nmask_secrets = true')


def without_ids(records):
    return [{key: value for key, value in record.items() if key != "id"} for record in records]


def leaks(keep):
    everything = keep.run("export", "--subject", "ann")[1]
    assert "original" in everything
    return [trace for trace in (OPENAI, GITHUB, CARD, BESIDE, *PEM_LINES) if trace in everything]


@pytest.mark.parametrize("records", [SAID, without_ids(SAID)], ids=["with ids", "without"])
def test_text_and_original_are_masked_and_the_file_is_known_again_whatever_the_class_then_says(keep, records):
    assert keep.ingest(records, *MASKING, "--dry-run")["masked"] == 4
    assert "with 4 credentials masked" in keep.run("ingest", keep.file(records), *MASKING)[1]
    assert keep.texts()[:2] == MASKED
    assert leaks(keep) == []
    keep("verify")

    for setting in ("mask_secrets = true", "mask_secrets = false"):
        keep.edit_settings("\nmask_secrets = true", f"\n{setting}")
        again = keep.ingest(records)
        assert (again["events"], again["duplicates"], again["masked"]) == (0, len(SAID), 0)


def test_what_was_recorded_unmasked_is_known_again_and_only_new_events_are_masked(keep):
    assert keep.ingest(without_ids(SAID[:1]))["masked"] == 0
    keep("histories", "set", "--subject", "ann", *MASKING, "--yes")
    report = keep.ingest(without_ids(SAID[:2]))
    assert (report["events"], report["duplicates"], report["masked"]) == (1, 1, 2)
    assert keep.texts() == [SAID[0]["text"], MASKED[1]]


def test_an_unnamed_chat_that_has_grown_goes_on_and_its_tool_calls_are_masked(keep):
    call = {"id": "c1", "type": "function", "function": {"name": "push", "arguments": json.dumps({"as": GITHUB})}}
    messages = [{"role": "user", "content": SAID[0]["text"]}, {"role": "assistant", "tool_calls": [call]}]
    assert keep.ingest([{"messages": messages}], "--subject", "ann", *MASKING)["masked"] == 2
    messages.append({"role": "user", "content": "Thanks."})
    report = keep.ingest([{"messages": messages}], "--subject", "ann", *MASKING)
    assert (report["events"], report["duplicates"]) == (1, 2)
    assert leaks(keep) == []


def test_an_append_over_http_is_masked_and_counted_and_may_be_sent_again(keep, client):
    agent = client("agent")
    body = {"events": SAID[:2], "retention": "masking"}
    first, second = (agent.post("/v1/events", json=body).json() for _ in range(2))
    assert (first["events"], first["masked"], second["duplicates"]) == (2, 3, 2)
    assert leaks(keep) == []


def test_a_deeply_nested_record_is_masked_like_any_other(keep):
    nested = "[" * 600 + json.dumps(GITHUB) + "]" * 600
    line = json.dumps(SAID[0])[:-1] + f', "metadata": {nested}}}\n'
    keep("ingest", keep.file(json.dumps(SAID[1]).encode() + b"\n" + line.encode()), *MASKING, exit=None)
    assert keep.texts()[0] == MASKED[1]
    assert leaks(keep) == []


def test_what_was_captured_is_masked(keep):
    with ExitStack() as stack:
        capture = Served(keep, stack).capture(retention="masking")
        capture.record(f"Push as {GITHUB}.", subject="ann")
        assert capture.flush()
    assert keep.texts() == ["Push as [masked]."]
    assert leaks(keep) == []
