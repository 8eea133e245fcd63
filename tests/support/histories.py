"""One small history in each format. Each has a person who says the given things, and a tool that finds LEIDEN."""

import json

from sourcekeep.ledger.base.times import iso

START = 1_772_357_400  # 2026-03-01T09:30:00Z
FOUND = "LEIDEN"
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "c1", "name": "find", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": FOUND}]}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def document(data):
    return json.dumps(data, ensure_ascii=False, indent=1)


def dialogue(said):
    """Return roles and texts: the tool's result, then each thing said with a reply."""
    turns = [("tool", FOUND)]
    for number, words in enumerate(said):
        turns += [("user", words), ("assistant", f"Reply {number}.")]
    return turns


def node(id, parent, role, words, time=START, kind="text", **more):
    content = {"content_type": kind, "parts": [words]}
    message = {"id": id, "author": {"role": role}, "create_time": time, "content": content, **more}
    return {id: {"parent": parent, "message": message}}


def tree(*nodes, current=None, **more):
    mapping = {"root": {"parent": None, "message": None}} | {id: n for each in nodes for id, n in each.items()}
    return {"id": "chat", "mapping": mapping, "current_node": current or list(mapping)[-1], **more}


def chatgpt(said):
    nodes = []
    parent = "root"
    for number, (role, words) in enumerate(dialogue(said)):
        nodes.append(node(f"n{number}", parent, role, words, START + number))
        parent = f"n{number}"
    return document([tree(*nodes)])


def in_blocks(said):
    return [("user", [RESULT]) if role == "tool" else (role, [text(words)]) for role, words in dialogue(said)]


def claude_ai(said):
    messages = [
        {"uuid": f"m{at}", "sender": role.replace("user", "human"), "content": content, "created_at": iso(START + at)}
        for at, (role, content) in enumerate(in_blocks(said))
    ]
    return document([{"uuid": "chat", "chat_messages": messages}])


def code_line(id, parent, role, content, at=0, **more):
    line = {"type": role, "uuid": id, "parentUuid": parent, "sessionId": "chat", "timestamp": iso(START + at)}
    return line | {"message": {"role": role, "content": content}, **more}


def claude_code(said):
    found = [code_line(f"u{at}", f"u{at - 1}", *turn, at) for at, turn in enumerate(in_blocks(said))]
    return lines([{"type": "queue-operation", "operation": "dequeue"}, *found])


def rollout(*entries):
    """Return the lines of a Codex rollout, from the kind and payload of each."""
    entries = [("session_meta", {"id": "chat"}), *entries]
    return [{"timestamp": iso(START + at // 3), "type": k, "payload": p} for at, (k, p) in enumerate(entries)]


def shown(role, words):
    return "response_item", {"type": "message", "role": role, "content": [text(words, "input_text")]}


def announced(role, words):
    return "event_msg", {"type": "user_message" if role == "user" else "agent_message", "message": words}


def codex(said):
    result = "response_item", {"type": "function_call_output", "call_id": "c1", "output": FOUND}
    return lines(rollout(result, *(write(*turn) for turn in dialogue(said)[1:] for write in (shown, announced))))


def openai(said):
    return lines({"role": role, "content": words} for role, words in dialogue(said))


def anthropic(said):
    return document({"system": "Be brief.", "messages": [{"role": r, "content": c} for r, c in in_blocks(said)]})


def sharegpt(said):
    names = {"user": "human", "assistant": "gpt", "tool": "observation"}
    return document([{"id": 7, "conversations": [{"from": names[r], "value": words} for r, words in dialogue(said)]}])


def langchain(said):
    names = {"user": "human", "assistant": "ai", "tool": "tool"}
    return document([{"type": names[r], "data": {"content": words, "id": None}} for r, words in dialogue(said)])


def span(id, at, attributes, trace="t1", parent=""):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    start = str((START + at) * 10**9)
    return {"traceId": trace, "spanId": id, "parentSpanId": parent, "startTimeUnixNano": start, "attributes": pairs}


def model_call(inputs, outputs):
    def parts(turns):
        found = [{"role": role, "parts": [{"type": "text", "content": words}]} for role, words in turns]
        return json.dumps(found, ensure_ascii=False)

    messages = {"gen_ai.input.messages": parts(inputs), "gen_ai.output.messages": parts(outputs)}
    return {"gen_ai.conversation.id": "chat", **messages}


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def otel(said):
    turns = dialogue(said)
    calls = [span(f"s{at}", at, model_call(turns[:at], [turns[at]]), f"t{at}") for at in range(2, len(turns), 2)]
    return document(otlp(*reversed(calls)))


def letta(said):
    def message(at, role, words):
        sent = {"id": "c", "function": {"name": "send_message", "arguments": json.dumps({"message": words})}}
        wrapped = json.dumps({"type": "user_message", "message": words}, ensure_ascii=False)
        content = {"user": wrapped, "assistant": "A private thought.", "tool": words}[role]
        calls = [sent] if role == "assistant" else None
        return {"role": role, "content": [text(content)], "tool_calls": calls, "created_at": iso(START + at)}

    prompt = {"role": "system", "content": [text(f"Memory: {said}")], "created_at": iso(START)}
    messages = [prompt, *(message(at, *turn) for at, turn in enumerate(dialogue(said)))]
    numbered = [each | {"id": f"message-{at + len(said)}"} for at, each in enumerate(messages)]
    return document({"agents": [{"name": "helper", "messages": numbered}], "blocks": []})


def csv(said):
    return "time,role,text\n" + "".join(f"{iso(START + at)},{r},{w}\n" for at, (r, w) in enumerate(dialogue(said)))


WRITERS = [chatgpt, claude_ai, claude_code, codex, openai, anthropic, sharegpt, langchain, otel, letta, csv]
