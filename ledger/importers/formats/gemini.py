"""Lists of Gemini content: requests to the API, tuning data, a library's chat history, and Gemini CLI's checkpoints."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, known_role, name_of
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import gemini_content, system_instruction
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.gemini_content import fields_of
from sourcekeep.ledger.importers.messages.message_lists import Dialect
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped


def recognises(data: Json) -> bool:
    return any(gemini_content.is_content(message) for message in _DIALECT.find_messages(data))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    instruction: Json = None  # that of the value being read, until its first record has come

    def chats() -> Iterator[Value]:
        nonlocal instruction
        for value in values:
            instruction = _instruction_of(value.data)
            yield _with_reply(value)

    for record in _DIALECT.read(chats(), options):
        if instruction and isinstance(record, Record):
            yield from system_instruction.records_of(instruction, record)
            instruction = None
        yield record


def _instruction_of(data: Json) -> Json:
    request = fields_of(as_object(data).get("request") or data)
    return request.get("systemInstruction") or fields_of(request.get("config")).get("systemInstruction")


def _with_reply(value: Value) -> Value:
    """Return a logged request with the reply that was logged beside it added to its contents."""
    entry = as_object(value.data)
    response = as_object(entry.get("response")) or entry
    candidates = as_list(response.get("candidates"))
    request = as_object(entry.get("request")) or entry
    if not candidates or not isinstance(request.get("contents"), list):
        return value
    reply = as_object(as_object(candidates[0]).get("content"))
    if not reply.get("parts"):
        return value
    answered = request | {"contents": [*request["contents"], reply | {"role": "model"}]}
    if request is not entry:
        answered = entry | {"request": answered}
    return replace(value, data=answered, raw=None)


def _is_message(data: Json) -> bool:
    """Content without a role is the user's, unless it has another field, which might name a speaker."""
    content = as_object(data)
    if "parts" not in content:
        return False
    return known_role(content.get("role")) is not None or fields_of(content).keys() == {"parts"}


def _turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    is_content = _is_message(message) and gemini_content.is_content(message)
    if not is_content or message.get("content"):
        return openai_chat.turns_of(message, tools)
    turns = gemini_content.turns_of(message, tools)
    if not turns:  # As in any list of messages, an empty one is an event and thinking is none.
        return openai_chat.turns_of({"role": "user"} | message, tools)
    for turn in turns:
        if not turn.part:
            turn.name = name_of(message.get("name"), "name")
    return turns


_DIALECT = Dialect("gemini", _is_message, _turns_of)
FORMAT = JsonFormat("gemini", precedence=95, recognises=recognises, read=read)
