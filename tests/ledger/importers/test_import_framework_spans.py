"""What the tracers of particular frameworks log around the calls of a model."""

import json

import pytest

from support.importing import turns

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
