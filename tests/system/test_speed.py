"""The fast paths give what the plain ones do, an import's memory stays small, and the benchmarks run."""

import json
import random
import subprocess
import sys
import tracemalloc
from itertools import chain, count, repeat
from operator import itemgetter
from unittest.mock import patch

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from sourcekeep.api.cli.registry import app
from sourcekeep.ledger.base.compact_table import CompactTable
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.importers import fields, native
from sourcekeep.ledger.importers.json_values import parse_value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.ingest import admission, history, ingest
from sourcekeep.ledger.keys.sealing import keyed_hash
from sourcekeep.policy.decisions import owner
from sourcekeep.repair.text import words
from sourcekeep.results import Skipped
from support.keep import event
from support.outside import ROOT

_SPELLED_TIMES = st.builds("{0!s}{1}".format, st.datetimes(), st.sampled_from(["Z", "", "+02:00", "-1130"]))


def records(events):
    return (native.to_record("event", each, None, None) for each in events)


def job(service):
    return ingest.Ingest(service.ledger, Caller(owner("default"), "default"))


def test_a_compact_table_is_a_dict():
    table, plain = CompactTable(), {}
    keys = [keyed_hash(b"key", b"%d" % number) for number in range(20_000)]
    for number, key in enumerate(keys[:15_000] + keys[:5000]):
        table.put(key, value := number.to_bytes(4))
        plain[key] = value
    assert len(table) == len(plain)
    assert [table.get(key, 4) for key in keys] == list(map(plain.get, keys))


@given(_SPELLED_TIMES | st.text("0129-:TWZ+. ", max_size=27))
def test_the_short_cut_for_times_agrees_with_the_long_way(text):
    def outcome(read):
        try:
            return read(text + "Z" * (not text))
        except ValueError:
            return None

    assert outcome(fields.time_of) == outcome(parse_time)


_FIELD_VALUES = st.sampled_from(["a", " b ", "", " ", "x" * 1025, "User", "bot", 7, 2.0, 1.8e9, None, True, ["a"], {}])
_TIMES = st.sampled_from(["2026-01-05T10:00:00Z", "1/2/2026", "13/2/2026", "2/13/2026"]) | _FIELD_VALUES


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(["subject", "history", "id", "role", "text", "name"]), _FIELD_VALUES), _TIMES)
def test_the_short_cut_for_usual_lines_agrees_with_the_long_way(odd, time):
    line = json.dumps({"subject": "ann", "history": "h", "text": "Hi.", "time": time} | dict(list(odd.items())[:2]))

    def outcome():
        return list(native.read([parse_value(line.encode(), "here")], Options("bob", date_order="dmy")))

    quick = outcome()
    with patch.object(native, "_usual", return_value=None):
        assert quick == outcome()


_HOUR = 3600


def _imports(chance, keep):
    """Files whose histories are mostly new, but may repeat, correct, interleave or overflow."""
    ids = count()
    for _ in range(4):
        idless, hours = chance.random() < 0.3, chance.choice([0, 3, 20, 300])
        said = [
            event("ann", history, None if idless else str(next(ids)), chance.choice(["yes", "né", "long " * 9]))
            | ({"time": keep.time(chance.uniform(-hours, hours / 9) * _HOUR)} if chance.random() < 0.9 else {})
            for history in chance.choices("abc", k=chance.randrange(1, 30))
        ]
        oddity = chance.choice([{}, {}, {"id": "3"}, {"id": None}, {"id": "auto-9"}, {"corrects": "1"}])
        chance.choice(said).update(oddity)
        if chance.random() < 0.5:
            said.sort(key=itemgetter("history"))
        yield said


@pytest.mark.parametrize("seed", range(12))
def test_adding_new_events_together_gives_what_adding_each_does(keep, monkeypatch, seed):
    monkeypatch.setattr(segments, "MAX_EVENTS", 7)
    monkeypatch.setattr(segments, "MAX_BYTES", 160)
    keep.configure('[retention.unkept]\nsource = "0s"')
    chance = random.Random(seed)
    retention = ["standard", "dated", "standard", "dated", "unkept"][seed % 5]
    files = list(_imports(chance, keep))
    replies = {"together": [], "each": []}
    for tenant in replies:
        keep("token", "create", "--role", "agent", "--tenant", tenant)
    for step, said in enumerate([*files, files[0], files[2]]):
        path = keep.file(said)
        for tenant, fewest in (("together", 1), ("each", 1000)):
            monkeypatch.setattr(admission, "_FEWEST_AT_ONCE", fewest)
            replies[tenant].append(keep.run("ingest", path, "--retention", retention, "--tenant", tenant, "--json"))
            if step == 2 and seed % 3:
                keep.run("erase", "--history", "a", *["--event", "2"] * (seed % 3 - 1), "--tenant", tenant, "--yes")
        keep.advance(chance.choice([1, 60, 30 * _HOUR]))

    def stored(tenant):
        shapes = "events, size, first_time, last_time, latest_claim, source_deadline, minimum, erased, replaced"
        logged = [(e["history"], e["id"], e["text"], e["time"]) for e in keep("events", "--tenant", tenant)["events"]]
        return replies[tenant], logged, sorted(keep.sql(f"SELECT {shapes} FROM segments WHERE tenant = ?", tenant))

    assert stored("together") == stored("each")
    assert keep("verify")["ok"]


def test_events_that_each_fit_a_segment_but_span_more_than_a_day_do_not_share_it(keep):
    hours = [-30, -50, -10, -30, -30, -30]
    keep.ingest([event("ann", "h", str(n), "Hi.", time=keep.time(each * _HOUR)) for n, each in enumerate(hours)])
    assert keep.sql("SELECT events, (last_time - first_time) / 3600 FROM segments ORDER BY id") == [(2, 20), (4, 20)]


def test_many_events_without_ids_stay_gone_after_they_expire(keep):
    said = [event("ann", "h", None, f"Line {number}.") for number in range(10)]
    keep.ingest(said, "--retention", "short")
    keep.advance(11 * 24 * _HOUR)
    assert keep.ingest(said)["not_kept"] == 10


def test_reading_ahead_keeps_the_batches_before_a_failure(keep, service, monkeypatch):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 2)

    def failing():
        yield from records(event("ann", "h", str(number), f"Line {number}.") for number in range(5))
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        (first := job(service)).add(failing(), ahead=True)
    assert first.report.events == 4
    assert keep.texts() == [f"Line {number}." for number in range(4)]


def test_an_interruption_does_not_wait_for_the_rest_of_a_file_to_be_skipped(service, monkeypatch):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 2)
    skips = repeat(Skipped("line", "it is unreadable"), 20_000_000)

    def interrupt():
        raise KeyboardInterrupt

    said = records(event("ann", "h", str(number), "Hi.") for number in range(3))
    with pytest.raises(KeyboardInterrupt):
        job(service).add(chain(said, skips), interrupt, ahead=True)
    assert next(skips, None)


@pytest.mark.parametrize("scans", [0, 1, 1000])
def test_ids_are_found_however_they_are_sought(keep, monkeypatch, scans):
    monkeypatch.setattr(history, "_MOST_SCANS", scans)
    monkeypatch.setattr(segments, "MAX_EVENTS", 4)
    taken = [event("ann", "h", f"auto-{number}", f"taken {number}") for number in range(11, 21)]
    keep.ingest(taken)
    idless = [event("ann", "h", None, f"new {number}") for number in range(30)]
    reply = keep.ingest([*idless, taken[3], event("ann", "h", "c", "mended", corrects="auto-12")])
    assert (reply["events"], reply["duplicates"]) == (31, 1)
    assert [each["id"] for each in keep("events")["events"]] == [f"auto-{n}" for n in range(11, 51)] + ["c"]
    assert keep("erase", "--history", "h", "--event", "auto-50", "--yes")["events"] == 1


def test_events_without_ids_are_matched_across_batches_and_other_writers(keep, service, monkeypatch):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 2)
    said = [event("ann", "h", None, text) for text in ("yes", "no", "yes", "late", "yes")]
    keep.ingest(said[:1])
    meanwhile = [[said[3]]]
    first = job(service)
    first.add(records(said), lambda: meanwhile and keep.ingest(meanwhile.pop()))
    assert (first.report.events, first.report.duplicates) == (3, 2)
    assert keep.texts() == ["yes", "no", "late", "yes", "yes"]
    assert keep.ingest(said)["duplicates"] == 5


@pytest.mark.parametrize("again", [False, True])
def test_an_import_keeps_little_for_each_history(service, monkeypatch, again):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 100)
    said = [event(f"person-{number}", "h", None, "Hello.") for number in range(400)]
    if again:
        job(service).add(records(said))
    held = []

    def weigh():
        ours = tracemalloc.Filter(True, "*/sourcekeep/ledger/*")
        held.append(sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces))

    tracemalloc.start()
    try:
        job(service).add(records(said), weigh)
    finally:
        tracemalloc.stop()
    assert (held[-1] - held[1]) / 200 < 450  # most of it the tables' buckets, of which there are 4,096 at the most


def test_the_help_lists_commands_as_if_all_were_built(keep):
    whole = typer.main.get_command(app)
    assert keep.run("--help")[1].strip() == whole.get_help(whole.make_context("sourcekeep", [])).strip()
    assert "..." not in keep.run("--help")[1].partition("Commands:")[2]
    assert "Did you mean 'ingest'" in keep.run("ingets")[2]


def test_the_benchmarks_give_ratios(tmp_path):
    options = ["--scale", "0.001", "--repeats", "1", "--json", tmp_path / "figures.json"]
    command = [sys.executable, ROOT / "benchmarks" / "speed.py", "ingest", "appends", "help", *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    figures = json.loads((tmp_path / "figures.json").read_text())["figures"]
    assert [figure["row"] for figure in figures] == ["ingest", "appends", "appends", "help"]
    for figure in figures:
        [(ours, baseline)] = figure["pairs"]
        assert figure["ratio"] == ours / baseline
        assert f"{figure['ratio']:.2f}" in printed


@given(st.text(st.characters(max_codepoint=127)))
def test_the_short_cut_for_words_agrees_with_the_long_way(text):
    assert words.words(text) == words.words(f"{text} é")[:-1]
