"""The logs.json of Gemini CLI and Qwen Code: a project's prompts, which outlive their sessions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, known_role, name_of
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import gemini_prompts
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import (
    assign_history,
    draft_records,
    drop_empty,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_FIELDS = frozenset({"sessionId", "messageId", "type", "message", "timestamp"})
_COMMAND = re.compile(r"/[\w:-]+(?:\s|$)")


def recognises(data: Json) -> bool:
    return any(map(_is_prompt, objects_in(data)))


def _is_prompt(entry: JsonObject) -> bool:
    return entry.keys() == _FIELDS and entry["type"] == "user" and type(entry["messageId"]) is int


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    ids_used: Counter[int] = Counter()  # by the hash of a history and an id
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, _read_prompt, entry.where, entry.data, options, ids_used)


def _read_prompt(where: str, entry: Json, options: Options, ids_used: Counter[int]) -> Iterator[Record | Skipped]:
    session = name_of(entry.get("sessionId"), "sessionId")
    text = entry.get("message")
    if not session or not isinstance(text, str):
        raise ValueError("it is not a prompt with a 'sessionId' and a 'message'")
    time = options.logged_time(entry.get("timestamp"))

    prompt_id = f"{gemini_prompts.ID_PREFIX}{int(time or 0)}"
    key = hash((session, prompt_id))
    ids_used[key] += 1
    if ids_used[key] > 1:
        prompt_id += f"#{ids_used[key]}"

    role = known_role(entry.get("type")) or "system"
    if _COMMAND.match(text):
        role = "system"
    turns = drop_empty([Turn(role, text, entry)])
    records = list(draft_records(where, turns, prompt_id, time=time, format=gemini_prompts.LOG_FORMAT))
    if records and time is not None:
        records[0].origin = gemini_prompts.origin_of_logged(time, session)
    return assign_history(records, options.subject_of(entry), session, seed=None, others=also_about(entry))


FORMAT = JsonFormat(gemini_prompts.LOG_FORMAT, precedence=59, recognises=recognises, read=read)
