"""Tables whose cells hold JSON: Langfuse's CSV export is read, and any other is refused."""

import csv
import io
import json

import pytest

from support.importing import outcome, records, turns

pytestmark = pytest.mark.sqlite_only

ASKED = {"role": "user", "content": 'Is "Zoë" open, today?'}
TOLD = {"role": "assistant", "content": "Yes.\nUntil six."}
EXCHANGE = [("user", ASKED["content"]), ("assistant", TOLD["content"])]
TIME = "2025-05-11T07:40:00.000Z"
TRACE = {"id": "t", "timestamp": TIME, "userId": "u", "sessionId": "s", "tags": [], "bookmarked": False}
GENERATION = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": TIME, "endTime": None, "userId": "u"}


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def export(row, *, quotes_texts=True):
    values = ["" if value is None else value for value in row.values()]
    return table(row, [value if isinstance(value, str) and not quotes_texts else json.dumps(value) for value in values])


def essence(read):
    return [(record.subject, record.history, record.id, record.content) for record in read]


@pytest.mark.parametrize("quotes_texts", [True, False])
@pytest.mark.parametrize(
    "row",
    [
        TRACE | {"input": ASKED["content"], "output": TOLD["content"]},
        TRACE | {"input": json.dumps({"messages": [ASKED]}), "output": json.dumps(TOLD)},
        GENERATION | {"input": [ASKED], "output": TOLD},
    ],
)
def test_langfuses_csv_gives_what_its_json_gives(row, quotes_texts):
    content = export(row, quotes_texts=quotes_texts)
    assert turns(content) == EXCHANGE
    assert essence(records(content, subject=None)) == essence(records([row], subject=None))


def test_a_row_of_langfuses_that_is_cut_short_is_named():
    texts, (skip,) = outcome(export(TRACE | {"input": "Hi", "output": "Yes?"}) + "t2,then\n")
    assert (texts, skip.where) == (["Hi", "Yes?"], "file:3")


def test_an_upgraded_ledger_reads_langfuses_csv_as_it_did_unless_that_was_wrong():
    row = TRACE | {"input": "Hi", "output": "Yes?"}
    assert [record.id for record in records(export(row, quotes_texts=False), with_former_reading=True)] == [
        "t",
        "t.reply",
    ]
    texts, (skip,) = outcome(export(row), with_former_reading=True)
    assert texts == [] and "--format langfuse" in skip.reason
    assert turns(export(row), with_former_reading=True, format="langfuse") == [("user", "Hi"), ("assistant", "Yes?")]


@pytest.mark.parametrize(
    ("rows", "heading"),
    [
        ([("input", "output"), (json.dumps(json.dumps([ASKED])), "Yes.")], "input"),
        ([("input", "output"), (str([ASKED]), "Yes.")], "input"),
        ([("input", "output"), ("Is it open?", json.dumps({"choices": [{"message": TOLD}]}))], "output"),
        ([("input", "output"), (json.dumps(ASKED["content"]), json.dumps(TOLD["content"]))], "input"),
        ([("role", "text"), *[("user", '{"query": "Is it open?"}'), ("assistant", "Yes.")] * 2], "text"),
        ([("role", "text"), ("user", "Hi"), ("assistant", '[{"type": "text", "text": "Yes?"}]')], "text"),
    ],
)
def test_a_table_whose_texts_are_json_is_refused(rows, heading):
    texts, (skip,) = outcome(table(*rows))
    assert texts == []
    assert f"its column '{heading}' holds JSON, not words" in skip.reason


@pytest.mark.parametrize(
    "rows",
    [
        [("role", "text"), ("user", '{"order": 17}'), ("assistant", "It has left.")],
        [("role", "text"), ("user", "Hi"), ("user", json.dumps(ASKED)), ("user", "Why does that fail?")],
        [("role", "text"), ("user", "Look it up."), ("tool", '{"a": 1}'), ("tool", '{"b": 2}')],
        [("role", "text"), ("user", "Who am I?"), ("assistant", '{"name": "Ann", "role": "customer"}')],
        [("role", "text"), ("user", '"To be, or not to be"'), ("assistant", "That is Hamlet.")],
    ],
)
def test_pasted_json_and_data_from_a_tool_or_a_model_are_read(rows):
    assert turns(table(*rows)) == rows[1:]
