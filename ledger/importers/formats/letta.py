"""Letta's agent files, in the old layout and the new. Only messages are read: no memory block, and no tool's code."""

from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_list,
    as_object,
    first_of,
    name_of,
    role_of,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value, parse_embedded
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.records import (
    Entry,
    Ids,
    assign_history,
    draft_records,
    drop_empty,
    first_content,
    list_entries,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_NOT_THE_PERSON = ("login", "heartbeat", "system_alert", "system_message")


def recognises(data: Json) -> bool:
    keys = as_object(data).keys()
    return keys >= {"agents", "blocks"} or keys >= {"core_memory", "messages"}


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    ids = Ids()
    for entry in list_entries(values, "agents"):
        yield from read_or_skip(entry.where, _read_agent, entry, ids, options)


def _read_agent(entry: Entry, ids: Ids, options: Options) -> Iterator[Record | Skipped]:
    """Read one agent. Each export numbers its agents and messages afresh, so names and times identify them."""
    agent = entry.data
    name = name_of(agent.get("name"), "name")
    messages = as_list(agent["messages"])
    thinks_aloud = _thinks_aloud(str(agent.get("agent_type")), messages)
    tools: ToolNames = {}

    def read_message(where: str, message: Json, message_id: str, time: float | None) -> Iterator[Record]:
        turn = _turn_of(message, thinks_aloud, tools)
        return draft_records(where, drop_empty([turn]), message_id, time=time, format="letta")

    records: list[Record | Skipped] = []
    for number, message in enumerate(messages, 1):
        fields = as_object(message)
        # The first is the prompt, which Letta rewrites with its memory blocks: derived, and never the same twice.
        if number == 1 and fields.get("role") == "system":
            continue
        place = f"{entry.where}, message {number}"
        time = options.logged_time(fields.get("created_at"))
        records += read_or_skip(place, read_message, place, message, ids.generate(name, time), time)

    subject = options.subject_of(agent, entry.container) if records else ""
    others = also_about(agent, entry.container)
    return assign_history(records, subject, name, seed=first_content(records), others=others)


def _thinks_aloud(agent_type: str, messages: list[Json]) -> bool:
    """Return whether the agent's plain text is its thinking, because it speaks through `send_message`."""
    if agent_type.startswith("memgpt"):
        return True
    if agent_type in ("letta_v1_agent", "react_agent"):
        return False
    for message in messages:
        calls = as_list(as_object(message).get("tool_calls"))
        if any(map(_sent_text, calls)):
            return True
    return False


def _turn_of(message: JsonObject, thinks_aloud: bool, tools: ToolNames) -> Turn:
    text = blocks.text_of(first_of(message, "content", "text"))
    role = _role_of_message(message)
    if role == "assistant":
        return _assistant_turn(message, text, thinks_aloud, tools)
    if role == "tool":
        return _tool_turn(message, text, tools)
    envelope = as_object(parse_embedded(text))
    if role == "user" and envelope.get("type") == "user_message":
        text = blocks.text_of(envelope.get("message"))
    elif envelope.get("type") in _NOT_THE_PERSON:
        role = "system"
    return Turn(role, text, message)


def _role_of_message(message: JsonObject) -> str:
    stated = message["role"]
    if stated == "approval" and as_list(message.get("tool_calls")):
        return "assistant"
    if stated in {"approval", "summary"}:
        return "system"
    return role_of(stated)


def _assistant_turn(message: JsonObject, text: str, thinks_aloud: bool, tools: ToolNames) -> Turn:
    calls = as_list(message.get("tool_calls"))
    if not calls and any(leaf.value == "send_message" for leaf in json_leaves.leaves(without(message, "content"))):
        raise ValueError("it sends a reply, but not in a list of 'tool_calls'")
    said = []
    other_calls = []
    for call in calls:
        if sent := _sent_text(call):
            said.append(sent)
        else:
            other_calls.append(blocks.call_text(call, tools))
    text_is_thinking = thinks_aloud and calls
    if not said and not text_is_thinking:
        said = [text]
    return Turn("assistant", blocks.join_lines(said + other_calls), without(message, "tool_returns"))


def _tool_turn(message: JsonObject, text: str, tools: ToolNames) -> Turn:
    name = name_of(message.get("name"), "name") or tools.get(str(message.get("tool_call_id")))
    if not text:
        results = map(as_object, as_list(message.get("tool_returns")))
        text = blocks.join_lines([blocks.text_of(result.get("func_response")) for result in results])
    return Turn("tool", text, without(message, "tool_calls"), name)


def _sent_text(call: Json) -> str:
    """Return what a call of `send_message` says to the person. It is empty for any other call."""
    function = as_object(as_object(call).get("function"))
    if not function.keys() >= {"name", "arguments"}:
        raise ValueError("a tool call in it has no name or no arguments, so its reply may be missing")
    if function["name"] != "send_message":
        return ""
    arguments = as_object(parse_embedded(function["arguments"]))
    return blocks.text_of(arguments.get("message"))


FORMAT = JsonFormat("letta", precedence=30, recognises=recognises, read=read)
