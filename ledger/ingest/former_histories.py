"""Find the histories that the release of storage format 1 recorded from the file at hand, under other names.

The importer says what that release would have made of the file. Those names are looked up, which works as well once a
history is erased or has expired, since its segments keep their keyed hashes. Each history that is found is then paired
with today's readings of the same messages.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate

from sqlmodel import col

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.event_records import UNSTATED_SUBJECT, Record
from sourcekeep.ledger.histories.segment_state import TAG_BYTES
from sourcekeep.ledger.ingest.generated_names import keyed_name
from sourcekeep.ledger.ingest.history import Name
from sourcekeep.ledger.ingest.loaded_histories import by_history, name_of
from sourcekeep.ledger.ingest.old_readings import NewReading, lines_of, telling_line

_SHORTEST_TELLING_LINE = 12  # A shorter one may be only a role or a type.


class SubjectInDoubt(Exception):
    """The file's former names depend on a subject that was not given, and one of them may have been deleted."""


@dataclass(eq=False)
class _Chat:
    """A chat of the file that the release has recorded. Its lines are kept as hashes."""

    subject: str
    keys: set[bytes]  # of its old histories: one for each length at which it was imported
    lines: set[int] = field(default_factory=set)  # all that its messages hold
    telling_lines: set[int] = field(default_factory=set)  # one for each message of its dialogue
    readings: set[Name] = field(default_factory=set)  # today's, as far as they have been found
    most_in_common: int = 0  # lines, with any reading that holds it


class FormerHistories:
    """Follows the files of one import, batch by batch."""

    def __init__(self, tenant: str):
        self._tenant = tenant
        self._of_any_subject: _OldHistories | None = None
        self._chats: dict[Name, _Chat] = {}  # by their former names
        self._by_line: dict[int, list[_Chat]] = defaultdict(list)  # by each of their telling lines

    def start_file(self) -> None:
        """Forget the chats of the last file."""
        self._chats.clear()
        self._by_line.clear()

    def find(self, tx: Transaction, records: list[Record]) -> list[tuple[bytes, NewReading]]:
        """Return the key of each such history with each of its readings in a batch. Raises SubjectInDoubt."""
        formers = by_history(former for record in records for former in record.former)
        if not formers and not self._chats:
            return []
        own_keys = self._keys_of_versions(tx, records)
        self._look_up(tx, formers, own_keys)
        for chat in self._chats.values():
            chat.keys -= own_keys  # Its records may come a batch later than its former ones.
        self._chats = {name: chat for name, chat in self._chats.items() if chat.keys}
        if not self._chats:
            return []

        for name in formers.keys() & self._chats.keys():
            self._note_lines(self._chats[name], formers[name])
        readings = {name: NewReading(own_records) for name, own_records in by_history(records).items()}
        self._pair(readings)
        return [
            (key, readings[name])
            for chat in self._chats.values()
            for name in sorted(chat.readings & readings.keys())
            for key in chat.keys
        ]

    def _look_up(self, tx: Transaction, formers: dict[Name, list[Record]], own_keys: set[bytes]) -> None:
        """Remember the former chats that the release has recorded, unless they have the same names today."""
        keys = {}
        for name, chat in formers.items():
            if name not in self._chats:
                keys[name] = self._former_keys(tx, chat) - own_keys
        stored = segments.for_histories(tx, set[bytes]().union(*keys.values()))
        old_keys = {key for key, parts in stored.items() if any(part.id <= tx.state.upgraded_through for part in parts)}
        for (subject, history), former_keys in keys.items():
            if former_keys & old_keys:
                self._chats[subject, history] = _Chat(subject, former_keys & old_keys)

    def _former_keys(self, tx: Transaction, chat: list[Record]) -> set[bytes]:
        """Return the keys that the release may have given to a chat."""
        keys = tx.ledger.keys
        first = chat[0]
        name = keyed_name(keys, self._tenant, first.history) if first.generated else first.history
        if first.subject != UNSTATED_SUBJECT:
            return {keys.history(self._tenant, first.subject, name)} | self._keys_of_shorter_versions(tx, chat)

        self._of_any_subject = self._of_any_subject or _OldHistories(tx, self._tenant)
        if first.name_so_far and self._of_any_subject.may_have_lost(tx, chat):  # Such a name is made from the subject.
            raise SubjectInDoubt
        return self._of_any_subject.keys_by_name[keys.name(self._tenant, name)]

    def _keys_of_versions(self, tx: Transaction, records: list[Record]) -> set[bytes]:
        """Return the keys of the records' histories, with those that they had when they were shorter."""
        whole = {tx.ledger.keys.history(self._tenant, *name) for name in set(map(name_of, records))}
        return whole | self._keys_of_shorter_versions(tx, records)

    def _keys_of_shorter_versions(self, tx: Transaction, records: list[Record]) -> set[bytes]:
        keys = tx.ledger.keys
        return {
            keys.history(self._tenant, record.subject, keyed_name(keys, self._tenant, record.name_so_far))
            for record in records
            if record.name_so_far
        }

    def _note_lines(self, chat: _Chat, formers: list[Record]) -> None:
        for former in formers:
            chat.lines.update(map(hash, lines_of(former)))
        for former in _dialogue(formers):
            line = hash(telling_line(former))
            if line not in chat.telling_lines:
                chat.telling_lines.add(line)
                self._by_line[line].append(chat)

    def _pair(self, readings: dict[Name, NewReading]) -> None:
        """Give each chat the reading that holds it best, and those that are parts of it."""
        holders: dict[_Chat, dict[Name, int]] = defaultdict(dict)  # with how many lines they have in common
        for name, new in readings.items():
            lines = set(map(hash, new.lines))
            messages_held = Counter(chat for line in lines for chat in self._by_line.get(line, ()))
            for chat, count in messages_held.items():
                if 2 * count > len(chat.telling_lines):
                    holders[chat][name] = len(lines & chat.lines)
                if _is_part_of(chat, new):
                    chat.readings.add(name)

        for chat, in_common in holders.items():
            chat.most_in_common = max(chat.most_in_common, *in_common.values())
            chat.readings.update(name for name, count in in_common.items() if count == chat.most_in_common)


class _OldHistories:
    """What is known of all a tenant's old histories without their subjects."""

    def __init__(self, tx: Transaction, tenant: str):
        old = segments.load(tx, SegmentRow.tenant == tenant, col(SegmentRow.id) <= tx.state.upgraded_through)
        self.keys_by_name: dict[bytes, set[bytes]] = defaultdict(set)  # by the keyed hash of the name alone
        self._first_tags: dict[tuple[int, int], dict[bytes, bytes]] = defaultdict(dict)  # by events and size, and key
        for key, parts in segments.group_by_history(old).items():
            self.keys_by_name[parts[0].name].add(key)
            if any(part.deleted(tx.now) for part in parts):
                shape = sum(part.events for part in parts), sum(part.size for part in parts)
                self._first_tags[shape][key] = parts[0].tags[:TAG_BYTES]

    def may_have_lost(self, tx: Transaction, chat: list[Record]) -> bool:
        """Return whether a history that has lost events had the first id, the length and the size of a chat's start."""
        sizes = accumulate(len(record.text.encode()) for record in chat)
        for shape in enumerate(sizes, 1):
            for key, first_tag in self._first_tags.get(shape, {}).items():
                if first_tag == tx.ledger.keys.tag(key, chat[0].id or ""):
                    return True
        return False


def _is_part_of(chat: _Chat, new: NewReading) -> bool:
    """Return whether a former chat had most of a reading's messages, as a Slack channel's file has each speaker's."""
    if chat.subject not in (UNSTATED_SUBJECT, new.records[0].subject):
        return False
    dialogue = _dialogue(new.records)
    found = 0
    for record in dialogue:
        line = telling_line(record)
        if len(line) < _SHORTEST_TELLING_LINE:
            line = record.text.strip()
        found += hash(line) in chat.lines
    return 2 * found > len(dialogue)


def _dialogue(records: list[Record]) -> list[Record]:
    """Return the records of the person and the assistant, if there are any. Many chats share their instructions."""
    return [record for record in records if record.role in ("user", "assistant")] or records
