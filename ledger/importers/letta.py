"""Letta's agent files, in the old layout and the new. Only messages are read: no memory block, and no tool's code."""

from collections.abc import Iterable, Iterator
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import blocks
from sourcekeep.ledger.importers.blocks import Tools, Turn
from sourcekeep.ledger.importers.fields import also_about, first_of, list_of, name_of, object_of, role_of, without
from sourcekeep.ledger.importers.json_values import Value, embedded
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import Ids, attempt, drafts, members, placed, with_text

_NOT_THE_PERSON = ("login", "heartbeat", "system_alert", "system_message")


def recognises(data: Any) -> bool:
    keys = object_of(data).keys()
    return keys >= {"agents", "blocks"} or keys >= {"core_memory", "messages"}


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    ids = Ids()
    for where, agent, around in members(values, "agents"):
        yield from attempt(where, _agent, where, agent, around, ids, options)


def _agent(where: str, agent: Any, around: Any, ids: Ids, options: Options) -> Iterator[Record | Skip]:
    """Each export numbers its agents and messages afresh, so names and times identify them."""
    name, messages, tools = name_of(agent.get("name"), "name"), list_of(agent["messages"]), Tools()
    speaks_by_tool = any(_reply(call) for each in messages for call in list_of(object_of(each).get("tool_calls")))
    kind = str(agent.get("agent_type"))
    thinks_aloud = kind.startswith("memgpt") or (speaks_by_tool and kind not in ("letta_v1_agent", "react_agent"))
    found: list[Record | Skip] = []
    for number, message in enumerate(messages, 1):
        # The first is the prompt, which Letta rewrites with its memory blocks: derived, and never the same twice.
        if number > 1 or object_of(message).get("role") != "system":
            place = f"{where}, message {number}"
            time = options.logged_time(object_of(message).get("created_at"))
            found += attempt(place, _message, place, ids.counted(name, time), time, message, thinks_aloud, tools)
    seed = next((record.content for record in found if isinstance(record, Record)), None)
    return placed(found, options.subject_of(agent, around) if found else "", name, seed, also_about(agent, around))


def _message(
    where: str, message_id: str, time: float | None, message: Any, thinks_aloud: bool, tools: Tools
) -> Iterator[Record]:
    turn = _turn(message, thinks_aloud, tools)
    return drafts(where, with_text([turn]), message_id, time, "letta")


def _turn(message: dict[str, Any], thinks_aloud: bool, tools: Tools) -> Turn:
    text, calls = blocks.text_of(first_of(message, "content", "text")), list_of(message.get("tool_calls"))
    kind = {"approval": "assistant" if calls else "system", "summary": "system"}.get(message["role"], message["role"])
    role = role_of(kind)
    if role == "assistant":
        replies = list(filter(None, map(_reply, calls)))
        others = [blocks.call_text(call, tools) for call in calls if not _reply(call)]
        said = replies or ([] if thinks_aloud and calls else [text])
        return Turn(role, "\n".join(filter(None, [*said, *others])), without(message, "tool_returns"))
    if role == "tool":
        returned = (
            blocks.text_of(object_of(each).get("func_response")) for each in list_of(message.get("tool_returns"))
        )
        name = name_of(message.get("name"), "name") or tools.get(str(message.get("tool_call_id")))
        return Turn(role, text or "\n".join(filter(None, returned)), without(message, "tool_calls"), name)
    wrapped = object_of(embedded(text))
    if role == "user" and wrapped.get("type") == "user_message":
        return Turn(role, blocks.text_of(wrapped.get("message")), message)
    return Turn("system" if wrapped.get("type") in _NOT_THE_PERSON else role, text, message)


def _reply(call: Any) -> str:
    function = object_of(object_of(call).get("function"))
    sent = object_of(embedded(function.get("arguments"))) if function.get("name") == "send_message" else {}
    return blocks.text_of(sent.get("message"))
