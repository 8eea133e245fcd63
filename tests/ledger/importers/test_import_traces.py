"""Google ADK's spans, tools that the provider runs, and traces that are spread over several files."""

import json

import pytest

from support.histories import START, otlp
from support.importing import outcome, records, turns
from support.spans import TOOL, adk_call, call, named, span

pytestmark = pytest.mark.sqlite_only


def content(role, *texts):
    return {"role": role, "parts": [{"text": text} for text in texts]}


HI = content("user", "Hi")
HELLO = content("model", "Hello")


def test_adk_gives_the_person_nothing_that_the_kit_or_another_agent_wrote():
    relayed = content("user", "For context:", "[greeter] said: Hello")
    filler = content("user", "Continue processing previous requests as instructed. Exit or provide a summary.")
    thinking = {"role": "model", "parts": [{"text": "Hmm", "thought": True}, {"text": "Done"}]}
    own_words = content("user", "For context: I am new here.")
    read = turns(
        otlp(
            span(1, 1, 0, adk_call([HI], HELLO)),
            span(1, 2, 2, adk_call([HI, relayed, filler], thinking)),
            span(1, 4, 4, adk_call([content("user", "Look it up")], None), parent=3),
            span(1, 3, 3, TOOL | {"gcp.vertex.agent.llm_request": "{}", "gcp.vertex.agent.llm_response": "{}"}),
            span(2, 1, 9, adk_call([HI, HELLO, own_words], None)),
        )
    )
    assert [text for role, text in read if role == "user"] == ["Hi", "For context: I am new here."]
    assert [text for role, text in read if role == "assistant"] == ["Hello", "Done"]
    assert ("system", "Look it up") in read and read.count(("system", "Be brief.")) == 1


def test_adk_in_another_language_and_as_its_debug_page_lists_spans():
    attributes = {
        "gcp.vertex.agent.session_id": "session",
        "gcp.vertex.agent.llm_request": json.dumps(
            {"config": {"systemInstruction": content("user", "Rules")}, "contents": [HI, {"role": "user"}]}
        ),
        "gcp.vertex.agent.llm_response": json.dumps({"Content": {"parts": [{"text": "Hello"}]}}),
    }
    listed = [{"span_id": 121, "trace_id": 2**127, "start_time": START * 10**9, "attributes": attributes}]
    assert turns(listed) == [("system", "Rules"), ("user", "Hi"), ("assistant", "Hello")]
    assert {each.history for each in records(listed)} == {"session"}


def test_adk_and_the_models_own_span_give_each_message_once():
    spans = span(1, 2, 1, call("Hi", "Hello") | named("ann", "session"), parent=1), span(1, 1, 0, adk_call([HI], HELLO))
    assert turns(otlp(*spans)) == [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello")]


def test_adk_names_a_request_that_was_cut_and_keeps_its_whole_contents():
    attributes = adk_call([HI, HELLO, content("user", "A long one")], content("model", "Yes"))
    attributes["gcp.vertex.agent.llm_request"] = attributes["gcp.vertex.agent.llm_request"][:-9]
    texts, [skip] = outcome(otlp(span(1, 1, 0, attributes)))
    assert texts == ["Hi", "Hello", "Yes"] and "length limit" in skip.reason


def test_adk_logs_a_reply_as_the_users_message_but_it_is_not_given_to_them():
    bodies = [("system", "<elided>"), ("user", HI), ("user", HELLO)]
    logs = [
        {"traceId": "t", "spanId": "s", "timeUnixNano": "1", "eventName": f"gen_ai.{role}.message"}
        | {"body": {"content": body}}
        for role, body in bodies
    ]
    assert turns({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}) == [("user", "Hi"), ("assistant", "Hello")]


def test_a_tool_that_the_provider_ran_keeps_its_arguments_and_its_result():
    parts = [
        {"type": "server_tool_call", "id": "1", "name": "run", "server_tool_call": {"type": "run", "code": "6*7"}},
        {"type": "server_tool_call_response", "id": "1", "server_tool_call_response": {"type": "run", "run": "42"}},
        {"type": "text", "content": "It is even."},
    ]
    reply, result = records(otlp(span(1, 1, 0, {"gen_ai.output.messages": json.dumps([{"parts": parts}])})))
    assert (reply.role, reply.text) == ("assistant", 'It is even.\nrun({"type":"run","code":"6*7"})')
    assert (result.role, result.name, result.text) == ("tool", "run", '{"type":"run","run":"42"}')
    assert b"42" not in reply.original


def test_the_user_id_is_the_subject_unless_the_user_names_one():
    trace = otlp(span(1, 1, 0, call("Hi", "Hello") | named("bob")))
    assert {each.subject for each in records(trace, subject=None)} == {"bob"}
    assert {each.subject for each in records(trace, subject="ann")} == {"ann"}


def test_words_that_were_said_again_are_kept_however_the_files_are_cut(keep):
    def ingest(*spans):
        return keep("ingest", keep.file(json.dumps(otlp(*spans)).encode()))["events"]

    first, second = (span(trace, 1, 10 * trace, call("Yes", "Done") | named()) for trace in (1, 2))
    assert [ingest(second), ingest(first), ingest(first, second), ingest(second)] == [2, 2, 0, 0]
