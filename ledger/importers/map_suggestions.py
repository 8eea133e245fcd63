"""Suggest the --map flags that would read a file. A suggestion is tried on the file's start before it is made."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from sourcekeep.ledger.importers import json_leaves, mapping, misreads, speaker_fields, table_headings
from sourcekeep.ledger.importers.fields import Json, known_role
from sourcekeep.ledger.importers.json_leaves import EACH_ITEM, EACH_VALUE, Path, expression, last_key
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import chat_times
from sourcekeep.ledger.importers.options import Options

_MOST_LEAVES = 20_000
_MOST_SPEAKER_FIELDS = 5
_MOST_SPEAKERS = 50
_HISTORY_KEY = re.compile(r"(?:history|conversation|conv|session|thread|chat|ticket|dialog(?:ue)?)_?(?:id)?", re.I)
_IN_GENERAL = "Say where its messages are with --map messages=PATH --map role=PATH --map text=PATH"

_Columns = dict[Path, list[Json]]  # the plain values in a sample, by their path


def advice(sample: Sequence[Value]) -> str:
    """Return a sentence that says how to import a file with --map."""
    all_leaves = (leaf for value in sample for leaf in json_leaves.leaves(value.data))
    columns: _Columns = defaultdict(list)
    for leaf in islice(all_leaves, _MOST_LEAVES):
        columns[leaf.path].append(leaf.value)

    for role in _speaker_paths(columns):
        expressions = _for_messages(columns, role)
        roles = _roles_of_switch(role, columns[role])
        strangers = {str(value).strip().lower() for value in columns[role] if not known_role(value)} - roles.keys()
        if expressions and _works(expressions, dict.fromkeys(strangers, "user") | roles, sample):
            return _sentence(expressions, roles, has_strangers=bool(strangers))
    expressions = _for_pairs(columns)
    if expressions and _works(expressions, {}, sample):
        return _sentence(expressions, {}, has_strangers=False)
    return _IN_GENERAL


def _works(expressions: dict[str, str], roles: dict[str, str], sample: Sequence[Value]) -> bool:
    on_trial = Options(subject="anyone", columns={"subject": ""}, date_order="dmy", mapping=expressions, roles=roles)
    trial = misreads.try_reading(mapping.read, sample, on_trial)
    return trial.records > trial.skips and not trial.doubt


def _sentence(expressions: dict[str, str], roles: dict[str, str], *, has_strangers: bool) -> str:
    flags = [f"--map {shlex.quote(f'{field}={text}')}" for field, text in expressions.items() if text != "@"]
    flags += [f"--role {speaker}={role}" for speaker, role in roles.items()]
    if has_strangers:
        flags.append("--role SPEAKER=ROLE")
    return f"This may read it: {' '.join(flags)} --dry-run"


def _speaker_paths(columns: _Columns) -> list[Path]:
    """Return the fields that may say who speaks, the likeliest first."""
    scores = {}
    for path, values in columns.items():
        distinct = set(values)
        if len(distinct) > _MOST_SPEAKERS or path[-1:] in ((), (EACH_ITEM,)):
            continue
        roles = set(map(known_role, distinct))
        is_dialogue = len(distinct) > 1 and speaker_fields.names_speaker(path)
        if "user" in roles or is_dialogue:
            is_complete = None not in roles or bool(_roles_of_switch(path, values))
            scores[path] = (len(distinct) > 1, is_complete, len(values))
    return sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_SPEAKER_FIELDS]


def _roles_of_switch(path: Path, values: list[Json]) -> dict[str, str]:
    """Return what true and false mean in a field such as 'is_user' or 'from_bot'."""
    if not all(isinstance(value, bool) for value in values):
        return {}
    words = set(json_leaves.words_of(last_key(path)))
    if words & speaker_fields.BOT_WORDS:
        return {"true": "assistant", "false": "user"}
    if words & speaker_fields.PERSON_WORDS:
        return {"true": "user", "false": "assistant"}
    return {}


def _for_messages(columns: _Columns, role: Path) -> dict[str, str] | None:
    """Return a mapping for the messages that have this field for their speaker, if they have a text."""
    messages = _member_of(role)
    own = _under(columns, messages)
    lengths = {path: _length_of_words(values) for path, values in own.items() if (*messages, *path) != role}
    if not any(lengths.values()):
        return None
    text = max(lengths, key=lengths.__getitem__)
    has_own_speakers = _member_of(text) and any(map(speaker_fields.names_speaker, _under(own, _member_of(text))))
    if has_own_speakers:  # These are chats, and the field names their owner.
        return None
    expressions = {
        "messages": expression(messages),
        "role": expression(role[len(messages) :]),
        "text": expression(text),
    }
    return expressions | _time_and_history(columns, messages)


def _for_pairs(columns: _Columns) -> dict[str, str] | None:
    """Return a mapping for objects that each hold a prompt and its reply."""
    prompts = [path for path in columns if table_headings.stands_for("prompt", last_key(path))]
    prompts.sort(key=lambda path: _length_of_words(columns[path]), reverse=True)
    if not prompts:
        return None
    pairs = _member_of(prompts[0])
    own = _under(columns, pairs)
    replies = [path for path in own if table_headings.stands_for("reply", last_key(path))]
    if not replies:
        return None

    shared = _time_and_history(own, ())
    copied = "".join(f", {field}: {text}" for field, text in shared.items())
    prompt = f'{{role: `"user"`, text: {expression(prompts[0][len(pairs) :])}{copied}}}'
    reply = f'{{role: `"assistant"`, text: {expression(replies[0])}{copied}}}'
    return {"messages": f"{expression(pairs)}.[{prompt}, {reply}]"} | {field: field for field in shared}


def _time_and_history(columns: _Columns, messages: Path) -> dict[str, str]:
    """Return expressions for the time and the history, from the messages' own fields or else from their chat's."""
    own = _plain_fields(columns, messages)
    of_chat = _plain_fields(columns, _member_of(messages[:-1])) if messages else {}
    expressions: dict[str, str] = {}
    for path, values in [*own.items(), *of_chat.items()]:
        key = last_key(path)
        is_id = "id" in json_leaves.words_of(key)
        if not is_id and all(chat_times.as_date(value, Options(date_order="dmy")) for value in values):
            expressions.setdefault("time", expression(path))
        elif _HISTORY_KEY.fullmatch(key) or (key == "id" and len(path) == 1 and path in of_chat):
            expressions.setdefault("history", expression(path))
    return expressions


def _member_of(path: Path) -> Path:
    """Return the path of the innermost member of a list that holds this path. It is empty if none does."""
    while path and path[-1] not in (EACH_ITEM, EACH_VALUE):
        path = path[:-1]
    return path


def _under(columns: _Columns, start: Path) -> _Columns:
    return {path[len(start) :]: values for path, values in columns.items() if path[: len(start)] == start}


def _plain_fields(columns: _Columns, start: Path) -> _Columns:
    """Return the fields under a path that are in no list, and that never hold an object."""
    fields = _under(columns, start)
    objects = {path[:length] for path in fields for length in range(len(path))}
    return {path: values for path, values in fields.items() if path and path not in objects and not _member_of(path)}


def _length_of_words(values: list[Json]) -> int:
    return sum(len(value) for value in set(values) if json_leaves.has_phrase(value))
