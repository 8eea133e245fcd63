"""Find the field that says who speaks, in messages that have no role under a name that we know."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sourcekeep.ledger.importers.fields import Json, known_role
from sourcekeep.ledger.importers.json_leaves import Path, last_key, leaves, words_of

PERSON_WORDS = frozenset({"user", "human", "me", "customer"})
BOT_WORDS = frozenset({"bot", "assistant", "ai"})
_SPEAKER_WORDS = PERSON_WORDS | BOT_WORDS | {
    "role", "speaker", "sender", "author", "from", "by", "who", "actor", "participant", "username", "direction"
}  # fmt: skip
_FILLER_WORDS = frozenset({"id", "name", "type", "kind", "is", "created", "sent", "message"})
_FEWEST_TURNS = 4  # With fewer, any field may seem to take turns.


def find(rows: Iterable[tuple[str, Json]], *, by_pattern: bool) -> Path | None:
    """Return the field that tells speakers apart, if one does. Each row is a subject and the fields of a message.

    With `by_pattern`, a field of any name counts if it is a switch, or if two values take turns in it.
    """
    columns: dict[tuple[str, Path], list[Json]] = defaultdict(list)
    for subject, fields in rows:
        for leaf in leaves(fields):
            if leaf.value != "":
                columns[subject, leaf.path].append(leaf.value)

    for (_, path), values in columns.items():
        if _shows_others(path, values) or (by_pattern and _takes_turns(values)):
            return path
    return None


def names_speaker(path: Path) -> bool:
    """Return whether a field is called something like 'sender', 'author.id' or 'is_bot'."""
    words = _telling_words(path)
    return bool(words) and words <= _SPEAKER_WORDS


def _telling_words(path: Path) -> set[str]:
    """Return the words in a field's name or, if it is only 'id' or the like, in the name of its object."""
    words = set(words_of(last_key(path))) - _FILLER_WORDS
    return words or set(words_of(last_key(path[:-1]))) - _FILLER_WORDS


def _shows_others(path: Path, values: Sequence[Json]) -> bool:
    """Return whether a field shows that some of these messages are not one person's."""
    distinct = set(values)
    roles = set(map(known_role, distinct))
    has_other_role = bool(roles - {"user", None})
    if not names_speaker(path):
        return has_other_role and "user" in roles
    if _telling_words(path) & BOT_WORDS:
        return any(str(value).lower() not in ("false", "0", "no") for value in distinct)
    return has_other_role or len(distinct) > 1


def _takes_turns(values: Sequence[Json]) -> bool:
    if len(set(values)) != 2:
        return False
    if all(isinstance(value, bool) for value in values):
        return True
    return len(values) >= _FEWEST_TURNS and len(set(values[::2])) == len(set(values[1::2])) == 1
