"""The LongMemEval benchmark. Its session ids and `has_answer` give the evidence away, so neither is kept."""

from collections.abc import Iterable, Iterator
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import openai_chat
from sourcekeep.ledger.importers.fields import list_of, object_of, without
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import attempt, drafts, members, placed


def recognises(data: Any) -> bool:
    return "haystack_sessions" in object_of(data)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
    for where, question, _ in members(values):
        yield from attempt(where, _question, where, question, options)


def _question(where: str, question: Any, options: Options) -> Iterator[Record | Skip]:
    subject, dates = options.subject_of(question), dict(enumerate(list_of(question.get("haystack_dates")), 1))
    for number, session in enumerate(question["haystack_sessions"], 1):
        time = options.time(dates.get(number))
        for place, message in enumerate(session, 1):
            turns = openai_chat.turns_of(without(message, "has_answer"), {})
            records = drafts(f"{where}, session {number}", turns, str(place), time, "longmemeval")
            yield from placed(records, subject, None, [question.get("question_id"), number])
