"""What the tracers of particular frameworks log around the calls of a model."""

import json

import pytest

from support.importing import outcome, records, turns

pytestmark = pytest.mark.sqlite_only

ASKED = {"role": "user", "content": "Is it raining?"}


def spans(*attributes):
    return [
        {"traceId": "trace", "spanId": f"s{n}", "startTime": 1_760_000_000 + n, "attributes": own}
        for n, own in enumerate(attributes)
    ]


def inference(kind, *messages, reply=None):
    attributes = {"openinference.span.kind": kind, "metadata": '{"langgraph_node": "model"}'}
    for n, message in enumerate(messages):
        attributes |= {f"llm.input_messages.{n}.message.{key}": value for key, value in message.items()}
    return attributes | ({"llm.output_messages.0.message.content": reply} if reply else {})


def generation(given, returned):
    return {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": 1_760_000_000} | {
        "input": given,
        "output": returned,
    }


def test_vercels_reply_comes_once_with_its_calls_and_after_the_question():
    call = {"toolCallId": "c", "toolName": "look", "input": {"at": "sky"}}
    called = {"role": "assistant", "content": [{"type": "text", "text": "I look."}, {"type": "tool-call"} | call]}
    logged = spans(
        {"ai.operationId": "ai.streamText", "ai.response.text": "It is not."},
        {
            "ai.prompt.messages": json.dumps([ASKED]),
            "ai.response.text": "I look.",
            "ai.response.toolCalls": json.dumps([call]),
        },
        {"ai.prompt.messages": json.dumps([ASKED, called]), "ai.response.text": "It is not."},
    )
    assert turns(logged) == [
        ("user", "Is it raining?"),
        ("assistant", 'I look.\nlook({"at":"sky"})'),
        ("assistant", "It is not."),
    ]


@pytest.mark.parametrize("key", ["ai.response.text", "ai.response.object"])
def test_vercels_reply_may_be_json(key):
    logged = spans({"ai.prompt.messages": json.dumps([ASKED]), key: '{"rain":false}'})
    assert turns(logged) == [("user", "Is it raining?"), ("assistant", '{"rain":false}')]


def test_a_node_of_a_graph_does_not_say_the_first_prompt_again():
    first = spans(inference("CHAIN", ASKED), inference("LLM", ASKED, reply="No."))
    history = [ASKED, {"role": "assistant", "content": "No."}, {"role": "user", "content": "Good."}]
    later = spans(inference("AGENT", ASKED), inference("LLM", *history, reply="Yes."))
    logged = first + [span | {"traceId": "later", "startTime": span["startTime"] + 9} for span in later]
    for span in logged:
        span["attributes"]["session.id"] = "chat"
    assert [text for _, text in turns(logged)] == ["Is it raining?", "No.", "Good.", "Yes."]


@pytest.mark.parametrize(
    "prompt", ["Now proceed and carry out this plan.", "Here is a summary of the conversation to date:\n\nRain."]
)
def test_a_frameworks_own_prompt_is_not_the_persons(prompt):
    messages = [ASKED, {"role": "user", "content": prompt}]
    expected = [("user", "Is it raining?"), ("system", prompt), ("assistant", "No.")]
    assert turns(spans(inference("LLM", *messages, reply="No."))) == expected
    assert turns(generation(messages, "No.")) == expected


def test_calls_that_langfuse_has_as_a_tools_content_are_the_models():
    calls = [{"id": "c", "type": "function", "function": {"name": "look", "arguments": {"at": "sky"}}}]
    logged = generation([ASKED], [{"role": "tool", "content": calls}])
    assert turns(logged) == [("user", "Is it raining?"), ("assistant", 'look({"at":"sky"})')]


def test_vercels_metadata_names_the_history_and_the_subject():
    metadata = {"ai.telemetry.metadata.sessionId": "trip", "ai.telemetry.metadata.userId": "bob"}
    logged = spans(metadata | {"ai.prompt.messages": json.dumps([ASKED])})

    def name(**options):
        [record] = records(logged, **options)
        return record.subject, record.history

    assert name(subject=None) == name(subject=None, subject_field="user.id") == ("bob", "trip")
    assert name() == ("ann", "trip")
    assert name(with_former_reading=True) == ("ann", "trace")


@pytest.mark.parametrize(("trace", "role"), [("trace", "system"), ("later", "user")])
def test_in_logs_a_prompt_that_a_model_gave_to_a_tool_is_a_sub_agents(trace, role):
    def log(number, trace, session, prompt, reply):
        attributes = {
            "gen_ai.conversation.id": session,
            "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": prompt}]}],
            "gen_ai.output.messages": [{"role": "assistant", "parts": [reply]}],
        }
        ids = {"traceId": trace, "spanId": f"s{number}", "timeUnixNano": (1_760_000_000 + number) * 10**9}
        return ids | {"body": {}, "attributes": attributes}

    call = {"type": "tool_call", "name": "helper", "arguments": {"request": "Find a museum."}}
    logged = [
        log(1, "trace", "main", "What is there to see?", call),
        log(2, trace, "inner", "Find a museum.", {"type": "text", "content": "The Munch."}),
    ]
    read = turns(logged)
    assert (read[0], read[2]) == (("user", "What is there to see?"), (role, "Find a museum."))


@pytest.mark.parametrize("others", [{}, {"gen_ai.tool.description": "It finds the weather in any town."}])
def test_calls_without_messages_are_refused_with_the_cause(others):
    bare = {"gen_ai.request.model": "m"} | others
    texts, (skip,) = outcome(spans(bare, bare))
    assert texts == []
    assert "the tracer left their messages out" in skip.reason and "--map" not in skip.reason
    assert turns(spans(bare, {"gen_ai.input.messages": json.dumps([ASKED])})) == [("user", "Is it raining?")]


def test_the_tracer_is_not_blamed_for_messages_under_an_unknown_name():
    _, (skip,) = outcome(spans({"gen_ai.request.model": "m", "acme.chat": json.dumps([ASKED])}))
    assert "acme.chat" in skip.reason
