"""The LongMemEval benchmark. Its session ids and `has_answer` give the evidence away, so neither is kept."""

from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, as_list, as_object, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages.records import assign_history, draft_records, list_entries, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped


def recognises(data: Json) -> bool:
    return "haystack_sessions" in as_object(data)


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, _read_question, entry.where, entry.data, options)


def _read_question(where: str, question: Json, options: Options) -> Iterator[Record | Skipped]:
    subject = options.subject_of(question)
    dates = iter(as_list(question.get("haystack_dates")))
    for session_number, session in enumerate(question["haystack_sessions"], 1):
        place = f"{where}, session {session_number}"
        time = options.time(next(dates, None))
        seed = [question.get("question_id"), session_number]
        for number, message in enumerate(session, 1):
            turns = openai_chat.turns_of(without(message, "has_answer"), tools={})
            drafts = draft_records(place, turns, str(number), time=time, format="longmemeval")
            yield from assign_history(drafts, subject, history=None, seed=seed)


FORMAT = JsonFormat("longmemeval", precedence=50, recognises=recognises, read=read)
