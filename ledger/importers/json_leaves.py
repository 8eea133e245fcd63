"""List the plain values in JSON of any shape, and tell what may have been said from what is bookkeeping."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from sourcekeep.ledger.importers.fields import Json, JsonObject
from sourcekeep.ledger.importers.json_values import parse_embedded

Path = tuple[str, ...]
EACH_ITEM = "[]"  # the step of a path that leads into a list
EACH_VALUE = "*"  # the step that leads into an object whose keys are ids

_DEEPEST = 50
_CHARACTERS_SEARCHED = 2000
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_WORD_OF_KEY = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPEECH_WORDS = frozenset({
    "text", "content", "parts", "message", "body", "utterance",
    "prompt", "question", "answer", "reply", "response", "completion", "output",
})  # fmt: skip
# Three words or more, or a run of a script that puts no spaces between its words.
_PHRASE = re.compile(
    r"\b[^\W\d_]{1,30}(?:[,.:!?'’]{0,2}[ \xa0'’]\w{1,30}){2,8}"
    r"|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{5,30}"
)
# No format makes an event of what is under these keys, or in objects of these kinds.
_BOOKKEEPING_KEY = re.compile(
    r"tools|functions|tool_?choice|response_?format|\w*schema|usage|meta|\w*metadata|\w*config|settings|frames"
    r"|\w*title|\w*name|\w*summary|description|tags|cwd|\w*path|\w*url|\w*_at|\w*time|\w*date|timestamp"
    r"|thinking\w*|thoughts?|reasoning\w*|annotations|citations|logprobs",
    re.IGNORECASE,
)
_BOOKKEEPING_KIND = re.compile(r"tool|\w*(?:thinking|reasoning|image|audio|video|file|document|search_result)\w*")


class Leaf(NamedTuple):
    """A text, number or truth value, and where it is."""

    path: Path
    value: str | float | bool
    holders: tuple[JsonObject, ...]  # the objects around it, from the nearest


def leaves(data: Json, *, with_bookkeeping: bool = True) -> Iterator[Leaf]:
    """Yield the plain values in some data, in their order."""
    return _leaves_under((), data, (), with_bookkeeping)


def sentences(data: Json) -> Iterator[Leaf]:
    """Yield the texts in some data that somebody may have said."""
    for leaf in leaves(data, with_bookkeeping=False):
        if not isinstance(leaf.value, str) or not leaf.value.strip():
            continue
        if is_called_speech(leaf.path) or has_phrase(leaf.value):
            yield leaf


def with_json_parsed(data: Json, depth: int = 0) -> Json:
    """Return some data with the JSON in its texts parsed, which is where a trace has its messages."""
    if depth > _DEEPEST:
        return data
    data = parse_embedded(data)
    if isinstance(data, list):
        return [with_json_parsed(item, depth + 1) for item in data]
    if isinstance(data, dict):
        return {key: with_json_parsed(value, depth + 1) for key, value in data.items()}
    return data


def labels_of(fields: JsonObject) -> set[str]:
    """Return an object's own texts, whatever their keys. One that is alone in an object of its own counts too."""
    return {label for label in map(label_in, fields.values()) if label is not None}


def label_in(value: Json) -> str | None:
    """Return a value if it is a text, or the text that is alone in it."""
    inner = unwrapped(value)
    return inner if isinstance(inner, str) else None


def unwrapped(value: Json) -> Json:
    """Return a value without the objects that hold nothing else."""
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return value


def is_bookkeeping_key(key: str) -> bool:
    """Return whether no format makes an event of what is under a key."""
    return bool(_BOOKKEEPING_KEY.fullmatch(key[:100]))


def is_called_speech(path: Path) -> bool:
    """Return whether a field is called something like 'text' or 'bot_reply'."""
    return not _SPEECH_WORDS.isdisjoint(words_of(last_key(path))[-1:])


def words_of(key: str) -> list[str]:
    """Return the words of a key, such as 'is', 'created', 'by' and 'user' for 'isCreatedByUser'."""
    return [word.lower() for word in _WORD_OF_KEY.findall(key)]


def has_phrase(value: Json) -> bool:
    """Return whether a value is a text of several words."""
    return isinstance(value, str) and bool(_PHRASE.search(value, 0, _CHARACTERS_SEARCHED))


def phrases(text: str) -> list[str]:
    """Return the runs of words at the start of a text. They are the same when the text is written as JSON."""
    return _PHRASE.findall(text, 0, _CHARACTERS_SEARCHED)


def last_key(path: Path) -> str:
    """Return the name of the field that a path ends in, or an empty text if it names none."""
    keys = [step for step in path if step not in (EACH_ITEM, EACH_VALUE)]
    return keys[-1] if keys else ""


def expression(path: Path) -> str:
    """Return a path in JMESPath, such as `chats[].turns[].body`."""
    text = ""
    for step in path:
        if step == EACH_ITEM:
            text += step
        elif step == EACH_VALUE or _PLAIN_KEY.fullmatch(step):
            text += f".{step}"
        else:
            text += f".{json.dumps(step, ensure_ascii=False)}"
    return text.removeprefix(".") or "@"


def _leaves_under(path: Path, data: Json, holders: tuple[JsonObject, ...], with_bookkeeping: bool) -> Iterator[Leaf]:
    if data is None or len(path) > _DEEPEST:
        return
    if isinstance(data, list):
        for item in data:
            yield from _leaves_under((*path, EACH_ITEM), item, holders, with_bookkeeping)
    elif not isinstance(data, dict):
        yield Leaf(path, data, holders)
    elif with_bookkeeping or not _is_bookkeeping(data):
        is_by_id = _is_keyed_by_id(data)
        for key, value in data.items():
            if with_bookkeeping or not is_bookkeeping_key(key):
                step = EACH_VALUE if is_by_id else key
                yield from _leaves_under((*path, step), value, (data, *holders), with_bookkeeping)


def _is_bookkeeping(data: JsonObject) -> bool:
    kind = data.get("type") or data.get("role")
    if isinstance(kind, str) and _BOOKKEEPING_KIND.fullmatch(kind[:100]):
        return True
    return data.get("thought") is True or data.get("isThought") is True


def _is_keyed_by_id(data: JsonObject) -> bool:
    if not all(isinstance(value, dict | list) for value in data.values()):
        return False
    with_digits = [key for key in data if re.search(r"\d", key)]
    return len(with_digits) * 2 > len(data)
