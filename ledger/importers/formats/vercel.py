"""The Vercel AI SDK's UI messages, as applications store them.

Until a tool is used they look like other messages, and a file may be taken for those. So `openai_chat.py` reads the
parts of both, through `messages/ui_parts.py`.
"""

from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.messages import ui_parts
from sourcekeep.ledger.importers.messages.message_lists import Dialect

_DIALECT = Dialect("vercel", openai_chat.is_message, openai_chat.turns_of)


def recognises(data: Json) -> bool:
    return any(ui_parts.has_own_parts(message) or _is_ui_text(message) for message in _DIALECT.find_messages(data))


def _is_ui_text(message: JsonObject) -> bool:
    parts = map(as_object, as_list(message.get("parts")))
    return "id" in message and any(part.get("type") == "text" and "text" in part for part in parts)


FORMAT = JsonFormat("vercel", precedence=96, recognises=recognises, read=_DIALECT.read)
