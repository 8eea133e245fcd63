"""Tell when a reading has not understood a file, by comparing its events with what the file holds.

The general formats take anything that looks like messages. So the start of a file is first read on trial, and the
file is refused if that shows one of these:

- Most of the texts are empty, or most of the person's are JSON, or all of those are times or ids.
- The messages give no role, though one of their fields tells speakers apart.
- Other messages, parts of a message, or much other text, reach no event.

Further down, a message whose text was not found is named and skipped.

Any other format knows its files by marks of its own, and leaves much out on purpose. But its product may change, so
it too may not lose all the words of one side, or give the person data for words. No reason quotes the file's text.
"""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import orjson

from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import json_leaves, native, speaker_fields
from sourcekeep.ledger.importers.fields import Json, as_object, known_role, with_lower_keys, without
from sourcekeep.ledger.importers.format_types import ReadValues
from sourcekeep.ledger.importers.json_leaves import Leaf
from sourcekeep.ledger.importers.json_values import Value, parse_embedded, to_json
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

# These bound the cost of a trial. More is read than is compared, so that no text seems unread for lying beyond it.
_MOST_RECORDS = 20_000
_MOST_SENTENCES = 2000
_MOST_SEARCHES = 200
_CHARACTERS_SEARCHED = 8 << 20
_PIECES_SEARCHED = 5

SIDES = frozenset({"user", "assistant"})
_SPEAKER_KEYS = ("role", "author", "sender", "type")
# Under whatever key, these values show that an object is a message or a part of one.
_SIDE_BY_MARK = {"user": "user", "human": "user", "assistant": "assistant", "model": "assistant", "gpt": "assistant"}
_MARKS = frozenset({*_SIDE_BY_MARK, "text", "output-available", "output-error"})

_MUCH_CHARACTERS = 200
_MUCH_SHARE = 1 / 3
_MOST_SHARE = 2 / 3
_SAY_WHERE = "say where its text is with --map"
# JSON that shows a block: a text's type or, under whatever key, a value that only a step or a tool's call has.
_BLOCK = re.compile(r'"type":"\w*text"|:"(?:step-start|tool_use|tool-invocation|output-available|output-error)"')
_REPLIES_IN_WORDS = ("claude-ai", "codex", "slack")  # These products store every reply as a text.
_PLACEHOLDERS = re.compile(r"(?:\[[\w.]+\]|\s)*+")
_TIME_OR_ID = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+|[0-9a-f]{8}-[0-9a-f-]{27}")
_SET_UP_WORDS = frozenset({"system", "instructions", "blocks", "memory"})
_NOTICE_KINDS = ("system", "developer", "info", "warning", "error", "session.info", "session.warning")


@dataclass(frozen=True)
class Trial:
    """What reading the start of a file has shown."""

    records: int = 0
    skips: int = 0
    doubt: str | None = None  # why the reading is surely or probably wrong
    unread: str | None = None  # the fields whose text reaches no event, however little it is


def try_reading(read: ReadValues, sample: Sequence[Value], options: Options) -> Trial:
    """Read some values, keep nothing, and say how well they were understood."""
    results: list[Record | Skipped] = []
    with suppress(AmbiguousDate):  # The real reading reports it.
        results = list(islice(read(sample, replace(options, warn=lambda _: None)), _MOST_RECORDS))
    records = [result for result in results if isinstance(result, Record)]
    trial = Trial(records=len(records), skips=len(results) - len(records))
    if not records:
        return trial

    if records[0].format == "native":
        is_ours = _is_surely_native(records)
        if doubt := _doubt_about_roles(records, is_ours=is_ours):
            return replace(trial, doubt=doubt)
        if is_ours:  # Its text is taken as given, and its other fields stay in the originals.
            return trial
        if fields := next(filter(None, map(_fields_of_missing_text, records)), None):
            return replace(trial, doubt=f"a message would have no text, though it has some in {fields}")
    if doubt := _doubt_about_texts(records):
        return replace(trial, doubt=doubt)
    if trial.skips:  # They are named, and would explain any text that is missing.
        return trial

    read_texts, unread = _compare(_sentences_in(sample), records)
    if not unread:
        return trial
    return replace(trial, unread=_name_fields(unread), doubt=_doubt_about_unread(read_texts, unread))


def skip_misread(records: Iterator[Record | Skipped], *, is_general: bool) -> Iterator[Record | Skipped]:
    """Pass on a format's records, with a skip in place of each whose text was not found."""
    for record in records:
        if isinstance(record, Skipped):
            yield record
        elif _has_data_for_words(record):
            yield Skipped(record.where, f"data of an unknown kind would be recorded as its words: {_SAY_WHERE}")
        elif fields := _fields_of_missing_text(record, only_blocks=not is_general):
            yield Skipped(record.where, f"it would have no text, though it has some in {fields}: {_SAY_WHERE}")
        else:
            yield record


def lost_dialogue(sample: Sequence[Value], records: Sequence[Record]) -> str | None:
    """Name the fields whose dialogue was lost, given all the records of a file in which one side seems silent.

    A session in which nobody spoke has only its set-up and notices, and loses nothing. Where one side spoke, it may
    be an agent that works alone, or a person who got no reply. Then only what is marked as the other's is lost.
    """
    silent = SIDES - {record.role for record in records if has_words(record)}
    # What an importer does not understand, it keeps as the system's JSON.
    understood = [record for record in records if record.role != "system" or not is_json(record.text)]
    kept_as_json = "\n".join(record.text for record in records if record.role == "system" and is_json(record.text))
    said = _sentences_in([replace(value, data=json_leaves.with_json_parsed(value.data)) for value in sample])
    said = (leaf for leaf in said if not _is_set_up_or_notice(leaf))
    if any(record.text and record.role in SIDES for record in records):
        said = (leaf for leaf in said if _speaker_of(leaf) in silent or _is_kept_message(leaf, silent, kept_as_json))
    _, lost = _compare(said, understood)
    return _name_fields(lost) if lost else None


def _speaker_of(leaf: Leaf) -> str | None:
    """Return the role that the nearest object around a text names. A type such as 'user.message' names one too."""
    for holder in leaf.holders:
        for key in _SPEAKER_KEYS:
            stated = holder.get(key)
            stated = as_object(stated).get("role", stated)
            if isinstance(stated, str) and (role := known_role(stated.removesuffix(".message"))):
                return role
    return None


def _is_kept_message(leaf: Leaf, sides: frozenset[str], kept_as_json: str) -> bool:
    """Return whether a text was kept only as JSON, in an object that names one of these sides under any key."""
    if not kept_as_json:
        return False
    labels = (label for holder in leaf.holders for label in json_leaves.labels_of(holder))
    return any(_SIDE_BY_MARK.get(label) in sides for label in labels) and _is_mostly_in(str(leaf.value), kept_as_json)


def _is_set_up_or_notice(leaf: Leaf) -> bool:
    if any(_SET_UP_WORDS.intersection(json_leaves.words_of(step)) for step in leaf.path):
        return True
    return any(holder.get(key) in _NOTICE_KINDS for holder in leaf.holders for key in ("role", "type"))


# Whose words they are


def _is_surely_native(records: Sequence[Record]) -> bool:
    keys = {key.lower() for key in orjson.loads(records[0].original)}
    return keys <= native.FIELDS or not keys.isdisjoint({"subject", "history"})


def _doubt_about_roles(records: Sequence[Record], *, is_ours: bool) -> str | None:
    """Native events without a role are the person's, which is wrong if another field names the speaker."""
    rows = []
    for record in records:
        fields = orjson.loads(record.original)
        if not with_lower_keys(fields).get("role"):
            rows.append((record.subject, without(fields, "text", "subject", "history", "id", "also_about")))
    path = speaker_fields.find(rows, by_pattern=not is_ours)
    if path is None:
        return None
    return f"all its messages would be the person's, though '{json_leaves.expression(path)}' seems to say who speaks"


# What the texts are


def _doubt_about_texts(records: Sequence[Record]) -> str | None:
    spoken = [record.text for record in records if record.role != "tool"]
    empty = sum(not text.strip() for text in spoken)
    if empty * 2 > len(spoken):
        return f"{empty:,} of {len(spoken):,} messages would have no text"

    persons = [record.text for record in records if record.role == "user"]
    as_json = sum(map(is_json, persons))
    if as_json * 2 > len(persons):
        return f"{as_json:,} of the person's {len(persons):,} messages would be JSON, not words"
    if persons and all(map(_TIME_OR_ID.fullmatch, persons)):
        return "the person's messages would be times or ids, not words"
    return None


def is_json(text: str) -> bool:
    """Return whether a text spells a JSON object or array."""
    return not isinstance(parse_embedded(text), str)


def has_words(record: Record) -> bool:
    """Return whether a record's text is more than placeholders such as `[image]`."""
    return not _PLACEHOLDERS.fullmatch(record.text)


def _fields_of_missing_text(record: Record, *, only_blocks: bool = False) -> str | None:
    """Name the fields whose text a record without words lacks. A product's message has much that nobody said."""
    if has_words(record):
        return None
    in_original = json_leaves.sentences(orjson.loads(record.original))
    missing = [leaf for leaf in in_original if str(leaf.value) not in record.text]
    if only_blocks:
        missing = [leaf for leaf in missing if _is_behind_placeholder(leaf, record)]
    return _name_fields(missing) if missing else None


def _is_behind_placeholder(leaf: Leaf, record: Record) -> bool:
    """Return whether this is the text of a block of an unknown type, for which the record has only `[type]`."""
    return leaf.path[-1:] == ("text",) and f"[{blocks.block_kind(leaf.holders[0])}]" in record.text


def _has_data_for_words(record: Record) -> bool:
    """Return whether JSON stands for content that was not understood. A model may reply in data, but not in blocks."""
    if '{"' not in record.text or record.format == "native" or record.role not in ("user", "assistant"):
        return False
    if record.role == "assistant" and record.format not in _REPLIES_IN_WORDS and not _BLOCK.search(record.text):
        return False
    as_json = next(filter(is_json, record.text.split("\n")), None)
    return as_json is not None and not _was_typed(as_json, orjson.loads(record.original))


def _was_typed(line: str, original: Json) -> bool:
    """Return whether a line is in a text of the original. That text may itself be JSON, in which it is escaped."""
    spellings = (line, to_json(line).decode()[1:-1], html.escape(line, quote=False))  # The last is Slack's.
    texts = [leaf.value for leaf in json_leaves.leaves(original) if isinstance(leaf.value, str)]
    return any(spelling in text for text in texts for spelling in spellings)


# What reaches no event


def _sentences_in(sample: Sequence[Value]) -> Iterator[Leaf]:
    found = (leaf for value in sample for leaf in json_leaves.sentences(value.data))
    return islice(found, _MOST_SENTENCES)


def _compare(texts: Iterable[Leaf], records: Sequence[Record]) -> tuple[list[Leaf], list[Leaf]]:
    """Return the texts that are in some record, and those that are in none."""
    all_read = "\n".join(record.text for record in records)
    read_lines = {line.strip() for line in all_read.split("\n")}
    by_text = defaultdict(list)
    for leaf in texts:
        by_text[str(leaf.value).strip()].append(leaf)

    read = []
    unread = []
    searches = 0
    for text, leaves in by_text.items():
        first_line, _, _ = text.partition("\n")
        if first_line.strip() in read_lines:
            read += leaves
            continue
        if searches == _MOST_SEARCHES:
            break
        searches += 1
        if _is_mostly_in(text, all_read):
            read += leaves
        else:
            unread += leaves
    return read, unread


def _is_mostly_in(text: str, all_read: str) -> bool:
    """Look for a text that was split, joined to others, or written into a tool call."""
    pieces = json_leaves.phrases(text)[:_PIECES_SEARCHED] or re.findall(r"\w+", text[:100])[:_PIECES_SEARCHED]
    found = [piece for piece in pieces if all_read.find(piece, 0, _CHARACTERS_SEARCHED) >= 0]
    return len(found) * 2 > len(pieces) or not pieces


def _doubt_about_unread(read: Sequence[Leaf], unread: Sequence[Leaf]) -> str | None:
    shapes = {_shape_of(leaf) for leaf in read}
    like_messages = [leaf for leaf in unread if any(_shape_of(leaf).resembles(shape) for shape in shapes)]
    if lost := like_messages or _in_lost_messages(read, unread):
        return f"the messages in {_name_fields(lost)} would reach no event"

    share = _length_of(unread) / _length_of([*read, *unread])
    is_speech = any(json_leaves.is_called_speech(leaf.path) for leaf in unread)
    # One short field of another name, such as a topic, may outweigh a short chat.
    is_much = share >= _MUCH_SHARE and (is_speech or _length_of(unread) >= _MUCH_CHARACTERS)
    is_most = share >= _MOST_SHARE and len(_distinct(unread)) > 1
    if is_much or is_most:
        return f"{share:.0%} of its text, in {_name_fields(unread)}, would reach no event"
    return None


def _in_lost_messages(read: Sequence[Leaf], unread: Sequence[Leaf]) -> list[Leaf]:
    """Return the texts in objects that are marked as messages or as their parts, and of which nothing was read."""
    reached = {id(holder) for leaf in read if leaf.value not in _MARKS for holder in leaf.holders}

    def is_lost(leaf: Leaf) -> bool:
        holder = next((holder for holder in leaf.holders if len(holder) > 1), {})
        return id(holder) not in reached and not _MARKS.isdisjoint(json_leaves.labels_of(holder))

    return [leaf for leaf in unread if leaf.value not in _MARKS and is_lost(leaf)]


class _Shape(NamedTuple):
    """The field that a text is in, and all the fields of its object."""

    key: str
    keys: frozenset[str]

    def resembles(self, other: "_Shape") -> bool:
        return self.key == other.key and len(self.keys & other.keys) * 2 > len(self.keys | other.keys)


def _shape_of(leaf: Leaf) -> _Shape:
    keys = leaf.holders[0] if leaf.holders else ()
    return _Shape(json_leaves.last_key(leaf.path), frozenset(keys))


def _distinct(leaves: Sequence[Leaf]) -> set[str]:
    return {str(leaf.value).strip() for leaf in leaves}


def _length_of(leaves: Sequence[Leaf]) -> int:
    """Return the length of some texts. A repeated one counts once."""
    return sum(map(len, _distinct(leaves)))


def _name_fields(leaves: Sequence[Leaf]) -> str:
    """Name the fields that these texts are in, the one with the most text first."""
    lengths: Counter[str] = Counter()
    for leaf in leaves:
        lengths[f"'{json_leaves.expression(leaf.path)}'"] += len(str(leaf.value))
    return first_few([name for name, _ in lengths.most_common()])
