"""Claude Code's history.jsonl: one line for each prompt, and all that is left once it has deleted a transcript."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, name_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import claude_prompts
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

_COMMAND = re.compile(r"/[\w:-]+(?:\s|$)|!")
_PASTE_NAME = re.compile(r"[0-9a-f]{8,64}")
_MAX_PASTE_BYTES = 32 << 20
_PASTES_ELSEWHERE = (
    "Some of Claude Code's long pastes could not be read from paste-cache/, so their prompts have only a placeholder."
    " That folder must lie beside history.jsonl on this machine, and not in an archive."
)


def recognises(data: Json) -> bool:
    """Return whether a value is a line of the prompt history, or a list that has one."""
    return any(map(_is_prompt_line, objects_in(data)))


def _is_prompt_line(line: JsonObject) -> bool:
    has_own_fields = "pastedContents" in line or {"project", "timestamp"} <= line.keys()
    return isinstance(line.get("display"), str) and has_own_fields


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Yield each prompt and its pastes, in the history of its session."""
    ids_used: Counter[int] = Counter()  # by the hash of a history and an id
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, _read_line, entry.where, entry.data, options, ids_used)


def _read_line(where: str, line: Json, options: Options, ids_used: Counter[int]) -> Iterator[Record | Skipped]:
    if not isinstance(line.get("display"), str):
        raise ValueError("it is not a prompt with a 'display'")
    session = name_of(line.get("sessionId"), "sessionId")
    project = line.get("project")
    time = options.logged_time(line.get("timestamp"))
    if options.folder and claude_prompts.lacks_pastes(line):
        filled = {key: _with_content(paste, options.folder) for key, paste in line["pastedContents"].items()}
        line = line | {"pastedContents": filled}
    if claude_prompts.lacks_pastes(line):
        options.warn(_PASTES_ELSEWHERE)

    prompt_id = f"{claude_prompts.ID_PREFIX}{int(time or 0)}"
    key = hash((session or str(project), prompt_id))
    ids_used[key] += 1
    if ids_used[key] > 1:
        prompt_id += f"#{ids_used[key]}"

    records = list(draft_records(where, _turns_of(line), prompt_id, time=time, format=claude_prompts.HISTORY_FORMAT))
    if records and time is not None:
        prompt, *pastes = records
        prompt.origin = claude_prompts.origin_of_shown(time, session)
        for paste in pastes:
            paste.origin = Origin(attached=True)
    subject = options.subject_of(line, options.project(project))
    # Older lines name no session, and then each project is one history.
    return assign_history(records, subject, session, seed=[claude_prompts.HISTORY_FORMAT, project])


def _with_content(paste: Json, folder: Path) -> Json:
    """Return a paste with its text in place of the name of the file that holds it, if that file is still there."""
    name = str(as_object(paste).get("contentHash"))
    path = folder / "paste-cache" / f"{name}.txt"
    with suppress(OSError, UnicodeDecodeError):
        is_plain_file = _PASTE_NAME.fullmatch(name) and path.is_file() and not path.is_symlink()
        if is_plain_file and path.stat().st_size <= _MAX_PASTE_BYTES:
            return without(paste, "contentHash") | {"content": path.read_bytes().decode()}
    return paste


def _turns_of(line: JsonObject) -> list[Turn]:
    """Return the prompt, and then each paste as a document. A command is the system's, as in a transcript."""
    if "pastedContents" not in line:
        unknown_fields.require_no_words(line, "display", "project", expected="pastedContents")
    pastes = {key: as_object(paste) for key, paste in as_object(line.get("pastedContents")).items()}
    emptied = {key: without(paste, "content") for key, paste in pastes.items()}
    role = "system" if _COMMAND.match(line["display"]) else "user"
    turns = [Turn(role, line["display"], line | {"pastedContents": emptied})]

    for part, paste in enumerate(pastes.values(), 1):
        content = paste.get("content")
        if not content:
            unknown_fields.require_no_words(paste, expected="content")
            continue
        is_image = paste.get("type") == "image" or "mediaType" in paste
        text = "[image]" if is_image else str(content)
        turns.append(Turn("tool", text, paste, name="attachment", part=part))
    return drop_empty(turns)


FORMAT = JsonFormat(claude_prompts.HISTORY_FORMAT, precedence=69, recognises=recognises, read=read)
