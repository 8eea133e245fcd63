"""What each kind of log needs of its earlier lines, for its new ones to be read as an import of all of it would.

A format that has no rules here is read whole whenever it changes, which is always right, and only slower.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import JsonObject, as_list, as_object
from sourcekeep.ledger.importers.messages import claude_prompts
from sourcekeep.ledger.importers.messages.codex_threads import TURN_STARTS


class Excerpt(NamedTuple):
    """The end of a log: some lines that were read before, and all that follow them."""

    old_lines: list[JsonObject]
    old_records: list[Record]
    new_lines: list[JsonObject]


@dataclass(frozen=True)
class LogRules:
    """How to read the end of one format's log."""

    # Whether the log's opening ends with this line. The opening names the session, and is read every time.
    # It is None for a log of many histories, in which each line stands alone.
    ends_opening: Callable[[JsonObject], bool] | None = None
    # Whether an excerpt has all the earlier lines that its new ones depend on.
    is_enough: Callable[[Excerpt], bool] = lambda _: True


def _is_any_line(line: JsonObject) -> bool:
    return True


def _is_message(line: JsonObject) -> bool:
    return line.get("type") in ("user", "assistant")


def _has_parents(id_key: str, *parent_keys: str) -> Callable[[Excerpt], bool]:
    """Return the rule for a tree of lines. One that hangs from further back may be a rewind."""

    def is_enough(excerpt: Excerpt) -> bool:
        ids = {str(line.get(id_key)) for line in (*excerpt.old_lines, *excerpt.new_lines)}
        parents = {str(line[key]) for line in excerpt.new_lines for key in parent_keys if line.get(key)}
        return parents <= ids

    return is_enough


def _has_codex_turn(excerpt: Excerpt) -> bool:
    """Return whether it has the start of a turn, and no rollback. Early logs mark a turn only by its prompt."""
    if "thread_rolled_back" in map(_payload_type, excerpt.new_lines):
        return False
    prompts = sum(record.role == "user" for record in excerpt.old_records)
    return prompts > 1 or any(_payload_type(line) in TURN_STARTS for line in excerpt.old_lines)


def _payload_type(line: JsonObject) -> object:
    return as_object(line.get("payload")).get("type")


def _has_copilot_requests(excerpt: Excerpt) -> bool:
    """Return whether it has the message that asked for each new tool call, which is otherwise recorded again."""
    requested: set[str] = set()
    for line in (*excerpt.old_lines, *excerpt.new_lines):
        requests = as_list(as_object(line.get("data")).get("toolRequests"))
        requested.update(str(as_object(request).get("toolCallId")) for request in requests)
    starts = [line for line in excerpt.new_lines if line.get("type") == "tool.execution_start"]
    return all(str(as_object(line.get("data")).get("toolCallId")) in requested for line in starts)


def _has_gemini_prompt(excerpt: Excerpt) -> bool:
    """Return whether it has the prompt whose replies may still be rewritten, and no change to the list of messages."""
    for line in excerpt.new_lines:
        if "$rewindTo" in line or "$patch" in line or "messages" in as_object(line.get("$set", line)):
            return False
    return any(record.role == "user" for record in excerpt.old_records)


RULES = {
    "claude-code": LogRules(_is_message, _has_parents("uuid", "parentUuid")),
    claude_prompts.HISTORY_FORMAT: LogRules(),
    "codex": LogRules(_is_any_line, _has_codex_turn),
    "copilot-cli": LogRules(_is_any_line, _has_copilot_requests),
    "gemini-cli": LogRules(_is_any_line, _has_gemini_prompt),
    "native": LogRules(),
    "openclaw": LogRules(_is_any_line, _has_parents("id", "parentId", "targetId")),
    "qwen-code": LogRules(_is_message, _has_parents("uuid", "parentUuid")),
}
