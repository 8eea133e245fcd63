"""Langfuse's traces, with the inputs and outputs that the common frameworks give them."""

import json

import pytest

from support.importing import outcome, records, turns

pytestmark = pytest.mark.sqlite_only

ASKED = ("user", "Is it open?")
ANSWERED = ("assistant", "Until six.")
CALLED = [("assistant", 'hours({"day":1})'), ("tool", '{"until":18}')]


def says(role, content):
    return {"role": role, "content": content}


def observation(kind, given, returned, second=1, **fields):
    time = f"2025-05-11T07:40:0{second}Z"
    own = {"id": f"{kind}-{second}", "traceId": "t1", "type": kind, "startTime": time, "endTime": time}
    return own | {"input": given, "output": returned} | fields


def trace(given, returned, *observations, number=1, **fields):
    own = {"id": f"t{number}", "timestamp": f"2025-05-1{number}T07:40:00Z", "projectId": "p", "tags": []}
    in_trace = [
        each | {"traceId": own["id"], "startTime": f"2025-05-1{number}{each['startTime'][10:]}"}
        for each in observations
    ]
    return (
        own | {"sessionId": "s", "userId": "u", "input": given, "output": returned, "observations": in_trace} | fields
    )


def download(whole):
    """Return a trace as the web page saves it: its own copy of the observations is bare, and all is JSON in strings."""
    bare = [each | {"input": None, "output": None} for each in whole["observations"]]
    full = [each | {key: json.dumps(each[key]) for key in ("input", "output")} for each in whole["observations"]]
    twice = {key: json.dumps(json.dumps(whole[key])) for key in ("input", "output")}
    return {"trace": whole | twice | {"observations": bare}, "observations": full}


def gemini(role, **part):
    return {"role": role, "parts": [part]}


PAYLOADS = {
    "text": ("Is it open?", "Until six."),
    "named": ({"args": [], "kwargs": {"question": "Is it open?"}}, {"answer": "Until six."}),
    "openai": ({"messages": [says(*ASKED)]}, {"choices": [{"message": says(*ANSWERED)}]}),
    "responses": (
        [says(*ASKED)],
        {"output": [{"type": "reasoning"}, says("assistant", [{"type": "output_text", "text": "Until six."}])]},
    ),
    "anthropic": ({"prompt": "Is it open?"}, [{"type": "text", "text": "Until six."}]),
    "gemini": ({"contents": "Is it open?"}, {"candidates": [{"content": gemini("model", text="Until six.")}]}),
    "adk": ({"new_message": gemini("user", text="Is it open?")}, {"content": gemini("model", text="Until six.")}),
    "otel": ([{"role": "user", "parts": [{"type": "text", "content": "Is it open?"}]}], {"message": says(*ANSWERED)}),
    "langgraph": (
        {"messages": [["user", "Is it open?"]]},
        {"messages": [{"type": "human", "content": "Is it open?"}, {"type": "ai", "content": "Until six."}]},
    ),
}


@pytest.mark.parametrize("payloads", PAYLOADS.values(), ids=PAYLOADS)
def test_the_question_and_the_answer_are_each_recorded_once(payloads):
    generation = observation("GENERATION", [says(*ASKED)], says(*ANSWERED))
    assert turns(trace(*payloads)) == [ASKED, ANSWERED]
    assert turns(download(trace(*payloads, generation))) == [ASKED, ANSWERED]
    assert turns({"data": [observation("GENERATION", *payloads)]}) == [ASKED, ANSWERED]


def test_a_tool_is_recorded_once_whether_or_not_the_models_messages_have_it():
    tool = observation("TOOL", {"day": 1}, {"until": 18}, 2, name="execute_tool hours")
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "hours", "arguments": '{"day":1}'}}]}
    definition = says("tool", {"type": "function", "function": {"name": "hours"}})
    result = says("tool", '{"until":18}') | {"tool_call_id": "c"}
    first = observation(
        "GENERATION", [says(*ASKED), definition], [{"toolCallId": "c", "toolName": "hours", "input": {"day": 1}}]
    )
    second = observation("GENERATION", [says(*ASKED), call, result], "Until six.", 3)
    assert turns(trace(None, None, second, tool, first)) == [ASKED, *CALLED, ANSWERED]
    assert turns(trace("Is it open?", "Until six.", tool)) == [ASKED, *CALLED, ANSWERED]
    reply = observation("GENERATION", [says(*ASKED)], "Until six.", 3)
    assert turns(trace("Is it open?", None, tool, reply)) == [ASKED, *CALLED, ANSWERED]


def test_prompts_that_the_application_or_a_tool_has_made_are_not_the_persons():
    router = observation("GENERATION", [says("user", "Name the topic.")], "hours")
    built = observation("GENERATION", [says("user", "Use the leaflet. Question: Is it open?")], "Until six.", 2)
    read = turns(trace("Is it open?", "Until six.", router, built))
    assert [turn for turn in read if turn[0] == "user"] == [ASKED]
    assert read.count(ANSWERED) == 1

    tool = observation("TOOL", None, None, 2, name="expert")
    inner = observation("GENERATION", "Look it up.", "Six.", 3, parentObservationId=tool["id"])
    assert ("system", "Look it up.") in turns(trace(None, None, observation("GENERATION", "Hi.", None), tool, inner))


@pytest.mark.parametrize("carries_history", [True, False])
def test_what_is_said_again_in_a_session_is_kept_and_what_is_carried_along_is_not(carries_history):
    history = []
    traces = []
    for number, answer in enumerate(["Sure?", "Really?", "Booked."], 1):
        history = [*history, says("user", "Yes.")] if carries_history else [says("user", "Yes.")]
        traces.insert(0, trace("Yes.", answer, observation("GENERATION", history, answer), number=number))
        history = [*history, says("assistant", answer)]
    read = records(traces)
    assert [record.text for record in read] == ["Yes.", "Sure?", "Yes.", "Really?", "Yes.", "Booked."]
    if carries_history:
        assert {record.id for each in traces for record in records(each)} == {record.id for record in read}


def test_an_input_that_is_not_understood_is_kept_and_is_not_the_persons():
    warnings = []
    read = turns(trace({"ticket": 17, "remark": "It leaks."}, "Noted.", sessionId=None), warn=warnings.append)
    assert read == [("system", '{"ticket":17,"remark":"It leaks."}'), ("assistant", "Noted.")]
    assert "does not show what the person said" in warnings[0]


def test_the_subject_is_what_the_options_say_or_else_the_traces_user():
    file = trace("Is it open?", None, metadata='{"customer": "bea"}', also_about="cy")
    assert records(file)[0].subject == "ann"
    assert records(file, subject=None)[0].subject == "u"
    assert records(file, subject_field="metadata.customer")[0].subject == "bea"
    assert records(file)[0].also_about == ("cy",)
    _, [skip] = outcome(file | {"userId": None}, subject=None)
    assert "names no subject" in skip.reason


def test_an_export_in_snake_case_is_read_and_a_stray_row_is_named():
    row = {
        "id": "g",
        "trace_id": "t",
        "type": "GENERATION",
        "start_time": "2025-05-11 07:40:00",
        "input": "Is it open?",
    }
    texts, [skip] = outcome([row, {"remark": "Something else."}])
    assert texts == ["Is it open?"]
    assert "neither a trace nor an observation" in skip.reason


def test_instructions_that_only_the_trace_has_come_first():
    call = {"id": "g", "traceId": "t", "type": "GENERATION", "startTime": "2026-03-01T09:30:01Z"}
    call |= {"input": {"role": "user", "content": "Is it open?"}, "output": "Until six."}
    asked = {"prompt": "Is it open?", "system": "Be brief."}
    content = {"id": "t", "timestamp": "2026-03-01T09:30:00Z", "input": asked, "observations": [call]}
    assert turns(content) == [("system", "Be brief."), ("user", "Is it open?"), ("assistant", "Until six.")]


@pytest.mark.parametrize(
    ("reply", "returned"),
    [
        ("Until six.", str(says(*ANSWERED))),
        ("Until six.", str({"answer": "Until six.", "cached": False})),
        ("Until six.", "RunResponse(content='Until six.', metrics=None)"),
        ("Until six.", "{'messages': [AIMessage(content='Until six.')]}"),
        ("Until six.", "content='Until six.' additional_kwargs={} id='run-1'"),
        ("Final Answer: Until six.", str({"role": "assistant", "text": "Until six."})),
    ],
)
def test_what_python_prints_for_the_answer_does_not_repeat_it(reply, returned):
    logged = trace(ASKED[1], returned, observation("GENERATION", [says(*ASKED)], says("assistant", reply)))
    assert turns(download(logged)) == [ASKED, ("assistant", reply)]


def test_what_python_prints_is_read_or_kept_where_nothing_else_has_it():
    assert turns(trace(str([says(*ASKED)]), str(says(*ANSWERED)))) == [ASKED, ANSWERED]
    assert turns(trace("Point(x=1)", "Point(x=2)")) == [("user", "Point(x=1)"), ("assistant", "Point(x=2)")]
