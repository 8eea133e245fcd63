"""Read the JSON in tool calls and tool results, as importers write them into an event's text."""

from typing import Any, TypeAlias

import orjson
import regex

from sourcekeep.ledger.histories.events import Event

ToolJson: TypeAlias = Any  # whatever a user's tool took or returned

_CALL_START = regex.compile(r"(?m)^[\w.-]+\(")
_CALL = regex.compile(r"[\w.-]+\((?P<arguments>[{\[].*[}\]])\)$", regex.DOTALL | regex.MULTILINE)


def parse_json(text: str) -> ToolJson:
    """Return the JSON object or array that the text consists of, or None if it is anything else."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def find_call(event: Event) -> "regex.Match[str] | None":
    """Return the first call of the form `name({...})` in an assistant's event, or None."""
    if event.role != "assistant":
        return None
    for candidate in _CALL_START.finditer(event.text):
        call = _CALL.match(event.text, candidate.start())
        if call:
            return call
    return None


def call_arguments(event: Event) -> ToolJson:
    """Return the arguments of the tool call in the event, or None if it has no call with valid ones."""
    call = find_call(event)
    if call is None:
        return None
    return parse_json(call["arguments"])
