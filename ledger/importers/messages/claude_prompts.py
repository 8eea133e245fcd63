"""Relate the two places where Claude Code logs a prompt: its session's transcript, and history.jsonl.

They share no id, and their times differ a little. history.jsonl has the prompt as it was shown, with a placeholder for
each paste. The transcript has it as it was sent, with the pastes filled in and a command in tags.
"""

import re

import orjson

from sourcekeep.ledger.histories.event_records import Origin, Record, Said
from sourcekeep.ledger.importers.fields import JsonObject, as_object

TRANSCRIPT_FORMAT = "claude-code"
HISTORY_FORMAT = "claude-code-history"
ID_PREFIX = "prompt-"  # In history.jsonl, a prompt's id is this and then its second.

_QUEUED_SECONDS = 900  # A prompt that is typed while the agent is busy reaches the transcript late.
_SKEW_SECONDS = 30

_PLACEHOLDER = re.compile(r"\[(?:Pasted text|\.\.\.Truncated text) #\d+[^\[\]]*\]")
_IMAGE = re.compile(r"\[image(?: #\d+)?\]", re.IGNORECASE)
_COMMAND_TAG = re.compile(r"<(command-name|command-args|bash-input)>(.*?)</\1>", re.DOTALL)


def is_command(text: str) -> bool:
    """Return whether a transcript's text stands for a slash command or a shell command that the person typed."""
    return "<command-name>" in text or "<bash-input>" in text


def origin_of_shown(time: float, session: str | None) -> Origin:
    """Return where a transcript may have brought a prompt of history.jsonl already."""
    return Origin(
        earliest=time - _SKEW_SECONDS,
        latest=time + _QUEUED_SECONDS,
        histories=(session,) if session else (),
        nearby=None if session else _SKEW_SECONDS,
        format=TRANSCRIPT_FORMAT,
        resembles=_was_sent_as,
    )


def origin_of_sent(record: Record, time: float) -> Origin:
    """Return where history.jsonl or another transcript may have brought a transcript's prompt already."""
    return Origin(
        earliest=time - _QUEUED_SECONDS,
        latest=time + _SKEW_SECONDS,
        shared_id=record.id,
        histories=(record.history,),
        nearby=_SKEW_SECONDS,
        format=HISTORY_FORMAT,
        resembles=_was_shown_as,
        timed_id=ID_PREFIX,
    )


def lacks_pastes(line: JsonObject) -> bool:
    """Return whether a line of history.jsonl only names the file that holds one of its pastes."""
    return any("contentHash" in as_object(paste) for paste in as_object(line.get("pastedContents")).values())


def _was_shown_as(sent: Said, shown: Said) -> bool:
    """Return whether a stored prompt of history.jsonl, with its pastes, says all that a transcript's does."""
    return _was_sent_as(shown, sent) and not lacks_pastes(orjson.loads(shown.original))


def _was_sent_as(shown: Said, sent: Said) -> bool:
    """Return whether a transcript's prompt is the shown one, with any text in place of each placeholder."""
    first, *others = map(_bare, _PLACEHOLDER.split(shown.text))
    text = _bare(_as_typed(sent.text))
    if not others:
        return text == first
    *middle, last = others
    if not text.startswith(first):
        return False

    position = len(first)
    for piece in middle:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text[position:].endswith(last)


def _as_typed(text: str) -> str:
    if not is_command(text):
        return text
    tags = dict(_COMMAND_TAG.findall(text))
    if "bash-input" in tags:
        return f"!{tags['bash-input']}"
    name = tags.get("command-name", "").strip().removeprefix("/")
    return f"/{name} {tags.get('command-args', '')}"


def _bare(text: str) -> str:
    """Return a text without its white space, and without the marks that stand for images."""
    return "".join(_IMAGE.sub("", text).split())
