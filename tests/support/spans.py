"""Write the spans of an agent's runs, as OTLP has them in JSON and in protobuf, and send them."""

import base64
import json
from copy import deepcopy

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.histories import START, model_call, otlp

AGENT = {"gen_ai.operation.name": "invoke_agent"}
TOOL = {"gen_ai.operation.name": "execute_tool"}


def span(trace, id, at, attributes, parent=None, start=START):
    """Return a span that lasts a second. Its trace, its id and its parent are small numbers."""
    written = {
        "traceId": f"{trace:032x}",
        "spanId": f"{id:016x}",
        "startTimeUnixNano": str(int(start + at) * 10**9),
        "endTimeUnixNano": str(int(start + at + 1) * 10**9),
    }
    if parent:
        written["parentSpanId"] = f"{parent:016x}"
    if attributes:
        written["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return written


def call(*texts):
    """Return the attributes of a call in which the person and the model take turns. The last text is its reply."""
    turns = [("assistant" if number % 2 else "user", text) for number, text in enumerate(texts)]
    attributes = model_call(turns[:-1], turns[-1:])
    del attributes["gen_ai.conversation.id"]
    return attributes


HELLO = call("Hi", "Hello")


def named(user="ann", conversation="chat"):
    return {"user.id": user, "gen_ai.conversation.id": conversation}


def adk_call(contents, reply, instruction="Be brief."):
    request = {"model": "gemini", "config": {"system_instruction": instruction}, "contents": contents}
    return {
        "gcp.vertex.agent.session_id": "session",
        "gcp.vertex.agent.llm_request": json.dumps(request),
        "gcp.vertex.agent.llm_response": json.dumps({"content": reply}),
    }


def as_protobuf(*spans):
    spans = deepcopy(spans)
    for each in spans:
        for key in each.keys() & {"traceId", "spanId", "parentSpanId"}:
            each[key] = base64.b64encode(bytes.fromhex(each[key])).decode()
    return json_format.ParseDict(otlp(*spans), ExportTraceServiceRequest()).SerializeToString()


def send(http, *spans, **options):
    reply = http.post("/v1/traces", json=otlp(*spans), **options)
    assert reply.status_code == 200, reply.text
    return reply.json()


def said(keep, *options):
    events = keep("events", *options)["events"]
    return [(each["subject"], each["history"], each["role"], each["text"]) for each in events]
