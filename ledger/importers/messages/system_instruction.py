"""Record the system instruction that Gemini's API and AI Studio keep apart from a chat's messages."""

from dataclasses import replace
from hashlib import sha256

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json
from sourcekeep.ledger.importers.json_values import to_json
from sourcekeep.ledger.importers.messages import gemini_content


def records_of(instruction: Json, first_message: Record) -> list[Record]:
    """Return the instruction's record, in the history of the chat's first message, or none if it is empty.

    People reword the instruction as a chat goes on. So it has no share in the chat's name, and each wording has an id.
    """
    text = gemini_content.text_of(instruction)
    if not text.strip():
        return []
    record = replace(
        first_message,
        id=f"system-{sha256(to_json(text)).hexdigest()}",
        recurs=True,
        role="system",
        name=None,
        text=text,
        original=to_json({"systemInstruction": instruction}),
        name_so_far=None,
        origin=None,
    )
    return [record]
