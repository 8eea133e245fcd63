"""The LoCoMo benchmark. Only the dialogue is source: its questions, observations and summaries are derived."""

import re
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, name_of
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import assign_history, draft_records, list_entries, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_SESSION_KEY = re.compile(r"session_([0-9]{1,9})")


def recognises(data: Json) -> bool:
    sample = as_object(data)
    return "sample_id" in sample and "speaker_a" in as_object(sample.get("conversation"))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, _read_sample, entry.where, entry.data, options)


def _read_sample(where: str, sample: Json, options: Options) -> Iterator[Record | Skipped]:
    dialogue = sample["conversation"]
    subject = options.subject_of(sample)
    for session in _list_sessions(dialogue):
        time = options.time(dialogue.get(f"{session}_date_time"))
        for number, message in enumerate(dialogue[session], 1):
            turn = _turn_of(message)
            message_id = name_of(message.get("dia_id"), "dia_id") or str(number)
            drafts = draft_records(f"{where}, {session}", [turn], message_id, time=time, format="locomo")
            history = f"{sample['sample_id']}/{session}"
            yield from assign_history(drafts, subject, history, seed=None)


def _list_sessions(dialogue: JsonObject) -> list[str]:
    matches = map(_SESSION_KEY.fullmatch, dialogue)
    numbers = sorted(int(match[1]) for match in matches if match)
    return [f"session_{number}" for number in numbers]


def _turn_of(message: JsonObject) -> Turn:
    text = message["text"].strip()
    if caption := message.get("blip_caption"):
        text += f"\n[image: {caption}]"
    return Turn("user", text, message, name=name_of(message.get("speaker"), "speaker"))


FORMAT = JsonFormat("locomo", precedence=40, recognises=recognises, read=read)
