"""What holds for every format."""

import copy
import json

import pytest

from sourcekeep.ledger.ingest import ingest
from support import histories
from support.histories import FOUND, START, WRITERS, dialogue, lines, model_call, otlp, span
from support.importing import everything, records, turns

SAID = ["My café is Zoë's", "yes", "yes"]
every_format = pytest.mark.parametrize("write", WRITERS)


def load(keep, content, *options):
    return keep.ingest(content.encode(), "--subject", "ann", *options)


def counts(reply):
    return {key: reply[key] for key in ("histories", "events", "duplicates", "not_kept", "unreadable")}


@every_format
def test_the_format_is_told_from_content_and_each_original_is_its_own(write):
    found = [each for each in records(write(SAID)) if each.role != "system"]
    assert [(each.role, each.text) for each in found] == dialogue(SAID)
    assert {each.format for each in found} == {write.__name__.replace("_", "-")}
    assert turns(write(SAID), format=found[0].format) == turns(write(SAID))
    for own in found:
        assert not [each for each in found if each.text != own.text and each.text in own.original.decode()]


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_files_as_windows_saves_them(write, encoding):
    stated = encoding if encoding == "cp1252" and write.__name__ != "csv" else None  # JSON is Unicode unless told
    saved = "\r\n" + write(SAID).replace("\n", "\r\n\r\n")
    assert [(r.id, r.content) for r in records(saved.encode(encoding), encoding=stated)] == [
        (r.id, r.content) for r in records(write(SAID))
    ]


@every_format
def test_a_grown_file_adds_what_is_new_and_nothing_erased_comes_back(keep, write):
    first = load(keep, write(SAID[:1]))["events"]
    preview = load(keep, write(SAID), "--dry-run")
    assert counts(preview) == counts(load(keep, write(SAID)))
    assert (preview["events"], preview["duplicates"]) == (4, first)
    (secret,) = [each for each in keep("events")["events"] if each["text"] == SAID[0]]
    keep("erase", "--history", secret["history"], "--event", secret["id"], "--yes")
    assert load(keep, write([*SAID, "more"]))["events"] == 2
    assert "Zoë" not in json.dumps(keep("events", "--original"), ensure_ascii=False)
    keep("erase", "--history", secret["history"], "--yes")
    assert load(keep, write([*SAID, "more"]))["events"] == 0


def test_nothing_comes_back_after_a_subject_is_erased(keep):
    files = [keep.file(write([write.__name__]).encode()) for write in WRITERS]
    owners = [("--subject", f"person-{at}") for at in range(len(files))]
    for file, owner in zip(files, owners, strict=True):
        assert keep("ingest", file, *owner)["events"] >= 3
        keep("erase", *owner, "--yes")
        keep.advance(60)
        again = keep("ingest", file, *owner)
        assert (again["events"], again["not_kept"] >= 3) == (0, True)


def test_a_later_trace_does_not_bring_back_the_history_that_it_repeats(keep):
    load(keep, json.dumps(otlp(span("a", 0, model_call([("user", "secret")], [("assistant", "noted")])))))
    keep("erase", "--subject", "ann", "--yes")
    keep.advance(100)
    repeated = [("user", "secret"), ("assistant", "noted"), ("user", "hello again")]
    later = int(keep.clock.now()) - START - 10
    load(keep, json.dumps(otlp(span("b", later, model_call(repeated, []), "t2"))))
    assert keep.texts() == ["hello again"]


def test_chats_that_only_begin_alike_are_kept_apart(keep):
    def chat(*texts):
        return [{"role": "user", "content": each} for each in texts]

    keep.ingest([chat("hi")], "--subject", "ann")
    for expected in (3, 0):
        assert keep.ingest([chat("hi", "one"), chat("hi", "two")], "--subject", "ann")["events"] == expected
    assert sorted(each["events"] for each in keep("histories")["histories"]) == [2, 2]


def test_a_long_unnamed_log_goes_on_across_batches(keep, monkeypatch):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 100)
    said = [f"Remark {number}" for number in range(600)]
    load(keep, histories.openai(said[:10]))
    assert counts(load(keep, histories.openai(said)))["events"] == 1180
    (history,) = keep("histories")["histories"]
    keep("erase", "--history", history["history"], "--yes")
    assert load(keep, histories.openai(said))["events"] == 0


def test_a_dry_run_counts_across_files_and_batches_and_writes_nothing(keep, monkeypatch):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 3)
    corrected = lines([{"history": "h", "id": 1, "text": "a"}, {"history": "h", "text": "b", "corrects": 1}])
    clash = lines([{"history": "h", "id": 1, "text": "other"}])
    contents = [write(said) for write in (histories.csv, histories.langchain) for said in (SAID[:1], SAID, SAID)]
    files = [keep.file(content.encode()) for content in [*contents, corrected, clash]]
    keep("histories")
    before = keep.bytes_at_rest()
    preview = keep("ingest", *files, "--subject", "ann", "--dry-run", exit=1)
    assert keep.bytes_at_rest() == before
    assert counts(preview) == {"histories": 3, "events": 16, "duplicates": 20, "not_kept": 0, "unreadable": 1}
    assert "Would record 16 events" in keep.run("ingest", *files, "--subject", "ann", "--dry-run")[1]
    assert counts(keep("ingest", *files, "--subject", "ann", exit=1)) == counts(preview)


def damaged(data):
    """The data with each of its values in turn replaced by one of another kind."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        for other in [None, 1.5, "x", [[]], {"type": []}, *damaged(data[key])]:
            changed = copy.copy(data)
            changed[key] = other
            yield changed


@pytest.mark.parametrize("write", WRITERS[:-1])
def test_no_field_of_the_wrong_kind_ends_the_import(write):
    content = write(["hi"])
    data = json.loads(content) if content[1] == "\n" else [json.loads(line) for line in content.splitlines()]
    results = [everything(each) for each in damaged(data)]
    assert any(FOUND in str(each) for each in results)
