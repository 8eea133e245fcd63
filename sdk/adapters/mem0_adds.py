"""Describe a call of mem0's `add` for the records of its events.

An event's record must hold no other event's text, or erasing one message would leave it behind in the next. So a prompt
or a field of metadata that quotes a message is recorded with that message alone, and a replay puts them together again.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from sourcekeep.adapters import mem0_expiration
from sourcekeep.adapters.mem0_store import own_metadata
from sourcekeep.adapters.replay_options import Added, Scope

_SHORTEST_QUOTE = 16  # characters; a shorter message, such as "yes", is found inside other text by chance


def has_bad_expiration(options: Mapping[str, Any]) -> bool:
    """Return whether mem0 will refuse an `add` for its date. A replay would make it a memory that never expires."""
    return options.get(mem0_expiration.FIELD) is not None and mem0_expiration.last_day(options) is None


def describe(scope: Scope, options: Mapping[str, Any]) -> Added:
    """Return what a replay needs of an `add` with these keyword arguments, under a new id."""
    metadata = own_metadata(options.get("metadata") or {})
    if last_day := mem0_expiration.last_day(options):  # mem0 keeps it in the metadata.
        metadata[mem0_expiration.FIELD] = last_day.isoformat()

    added = Added(add=uuid.uuid4().hex, scope=scope, metadata=metadata, infer=bool(options.get("infer", True)))
    if prompt := options.get("prompt"):
        added["prompt"] = str(prompt)
    if memory_type := options.get("memory_type"):
        added["memory_type"] = str(memory_type)
    return added


def for_event(added: Added, own_text: str, all_texts: list[str]) -> Added:
    """Return the description as one event may hold it. `all_texts` are those of all the events of the `add`."""
    other_texts = [text.strip() for text in all_texts if text.strip() not in own_text]
    own = added.copy()
    own["metadata"] = {key: value for key, value in added["metadata"].items() if not _quotes(value, other_texts)}
    if _quotes(added.get("prompt"), other_texts):
        del own["prompt"]
    return own


def _quotes(value: object, texts: list[str]) -> bool:
    """Return whether a JSON value holds any of these texts."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(_quotes(member, texts) for member in value)
    if not isinstance(value, str):
        return False
    if value.strip() in texts:
        return True
    return any(text in value for text in texts if len(text) >= _SHORTEST_QUOTE)
