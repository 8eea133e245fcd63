"""Long sessions of each coding agent, as lists of lines. Each calls tools, and changes folder after one turn."""

import json

from sourcekeep.ledger.base.times import iso

SHOP = "/home/ada/shop"
BEGAN = 1_790_000_000


def as_bytes(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def folder_in(turn):
    return f"{SHOP}/web" if turn else SHOP


def prompt(turn):
    return "Yes, go on." if turn % 3 == 2 else f"Mend café number {turn}."


def output(turn):
    return f"output {turn} " + "of the tool " * 60


def _stamped(lines):
    return [{"timestamp": iso(BEGAN + second), **line} for second, line in enumerate(lines)]


def _chained(turns, message_of, session):
    """A tree of lines, in which turn 9 is a rewind to the end of turn 1."""
    lines, parent = [], None
    for turn in range(turns):
        parent = "u1-3" if turn == 9 else parent
        for step, (kind, message) in enumerate(message_of(turn)):
            uuid = f"u{turn}-{step}"
            place = {"uuid": uuid, "parentUuid": parent, "sessionId": session, "cwd": folder_in(turn)}
            lines.append({"type": kind, **place, "message": message})
            parent = uuid
    return _stamped(lines)


def claude_code(turns, session="s-1"):
    def messages(turn):
        call = {"type": "tool_use", "id": f"t{turn}", "name": "Bash", "input": {"command": "ls"}}
        result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": output(turn)}
        said = [("user", prompt(turn)), ("assistant", [call]), ("user", [result]), ("assistant", "Done.")]
        return [(role, {"role": role, "content": content}) for role, content in said]

    return [{"type": "summary", "summary": "A shop", "leafUuid": "x"}, *_chained(turns, messages, session)]


def qwen_code(turns):
    def messages(turn):
        call = {"functionCall": {"id": f"t{turn}", "name": "shell", "args": {}}}
        result = {"functionResponse": {"id": f"t{turn}", "name": "shell", "response": {"output": output(turn)}}}
        return [
            ("user", {"role": "user", "parts": [{"text": prompt(turn)}]}),
            ("assistant", {"role": "model", "parts": [call]}),
            ("tool_result", {"role": "user", "parts": [result]}),
            ("assistant", {"role": "model", "parts": [{"text": "Done."}]}),
        ]

    return _chained(turns, messages, "s-1")


def openclaw(turns):
    def messages(turn):
        return [
            ("message", {"role": "user", "content": prompt(turn)}),
            ("message", {"role": "assistant", "content": [{"type": "text", "text": "I will look."}]}),
            ("message", {"role": "toolResult", "toolName": "exec", "content": output(turn)}),
            ("message", {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}),
        ]

    lines = [{"type": "session", "version": 3, "id": "s-1", "timestamp": iso(BEGAN), "cwd": SHOP}]
    for line in _chained(turns, messages, "s-1"):
        entry = {key: line[key] for key in ("type", "timestamp", "message")}
        lines.append(entry | {"id": line["uuid"], "parentId": line["parentUuid"]})
    return lines


def codex(turns):
    def model(role, text):
        return "response_item", {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    lines = [("session_meta", {"id": "s-1", "cwd": SHOP})]
    for turn in range(turns):
        if turn == 1:  # It was resumed in another folder.
            lines.append(("session_meta", {"id": "s-1", "cwd": folder_in(turn)}))
        if turn == 9:
            lines.append(("event_msg", {"type": "thread_rolled_back", "num_turns": 7}))
        lines += [
            ("event_msg", {"type": "task_started", "turn_id": f"01a0c450-{turn:04x}-7000-8000-000000000000"}),
            model("user", "Warning: this reads as the person's words, but the harness adds it."),
            model("user", prompt(turn)),
            ("event_msg", {"type": "user_message", "message": prompt(turn)}),
            ("response_item", {"type": "function_call", "name": "shell", "call_id": f"t{turn}", "arguments": "{}"}),
            ("response_item", {"type": "function_call_output", "call_id": f"t{turn}", "output": output(turn)}),
            ("event_msg", {"type": "agent_message", "message": "Done."}),
            model("assistant", "Done."),
            ("event_msg", {"type": "task_complete"}),
        ]
    return _stamped({"type": kind, "payload": payload} for kind, payload in lines)


def copilot_cli(turns):
    lines = [("session.start", {"sessionId": "s-1", "context": {"cwd": SHOP}})]
    for turn in range(turns):
        call = {"toolCallId": f"t{turn}", "name": "bash", "arguments": {}}
        lines += [
            ("user.message", {"content": prompt(turn)}),
            ("session.context_changed", {"cwd": folder_in(turn)}),
            ("assistant.message", {"content": "", "toolRequests": [call]}),
            ("tool.execution_start", {"toolCallId": f"t{turn}", "toolName": "bash"}),
            ("tool.execution_complete", {"toolCallId": f"t{turn}", "result": {"content": output(turn)}}),
            ("assistant.message", {"content": "Done."}),
        ]
    return _stamped({"type": kind, "id": f"e{number}", "data": data} for number, (kind, data) in enumerate(lines))


def gemini_cli(turns):
    lines = [{"sessionId": "s-1", "projectHash": "abc", "startTime": iso(BEGAN)}]
    for turn in range(turns):
        if turn == 9:
            lines.append({"$rewindTo": "p2"})
        time = iso(BEGAN + turn)
        reply = {"id": f"r{turn}", "timestamp": time, "type": "gemini", "content": "I will look."}
        result = {"functionResponse": {"id": f"t{turn}", "name": "shell", "response": {"output": output(turn)}}}
        lines += [
            {"id": f"p{turn}", "timestamp": time, "type": "user", "content": prompt(turn)},
            reply,
            reply | {"toolCalls": [{"id": f"t{turn}", "name": "shell", "args": {}, "result": [result]}]},
            {"id": f"a{turn}", "timestamp": time, "type": "user", "content": [result]},
            {"$set": {"lastUpdated": time}},
        ]
    return lines


def claude_code_history(turns):
    return [
        {"display": output(turn // 2), "timestamp": (BEGAN + turn // 3) * 1000, "project": SHOP, "sessionId": "s-1"}
        for turn in range(2 * turns)
    ]


def native(turns):
    return [{"history": f"h{turn % 2}", "id": str(turn), "text": output(turn)} for turn in range(2 * turns)]


def native_without_ids(turns):
    return [{"history": "h", "text": text} for turn in range(turns) for text in (prompt(turn), output(turn))]


NAMING_A_FOLDER = [claude_code, claude_code_history, codex, copilot_cli, openclaw, qwen_code]
RESUMABLE = [*NAMING_A_FOLDER, gemini_cli, native]
