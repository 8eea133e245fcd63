"""The LoCoMo benchmark. Only the dialogue is source: its questions, observations and summaries are derived."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers.blocks import Turn
from sourcekeep.ledger.importers.fields import name_of, object_of
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import attempt, drafts, members, placed


def recognises(data: Any) -> bool:
    return "sample_id" in object_of(data) and "speaker_a" in object_of(data.get("conversation"))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    for where, sample, _ in members(values):
        yield from attempt(where, _sample, where, sample, options)


def _sample(where: str, sample: Any, options: Options) -> Iterator[Record | Skip]:
    dialogue, subject = sample["conversation"], options.subject_of(sample)
    for number in sorted(int(found[1]) for key in dialogue if (found := re.fullmatch(r"session_([0-9]{1,9})", key))):
        session = f"session_{number}"
        time = options.time(dialogue.get(f"{session}_date_time"))
        for place, said in enumerate(dialogue[session], 1):
            caption = f"\n[image: {said['blip_caption']}]" if said.get("blip_caption") else ""
            turn = Turn("user", said["text"].strip() + caption, said, name_of(said.get("speaker"), "speaker"))
            found_id = name_of(said.get("dia_id"), "dia_id") or str(place)
            records = drafts(f"{where}, {session}", [turn], found_id, time, "locomo")
            yield from placed(records, subject, f"{sample['sample_id']}/{session}", None)
