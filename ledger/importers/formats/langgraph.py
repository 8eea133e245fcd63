"""LangGraph's checkpoints, in SQLite or PostgreSQL.

A thread's checkpoints are replayed through the code that captures them live, in `sourcekeep.adapters`. So both give
the same subjects, histories, ids and texts, and a message that is both captured and imported is recorded once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from sourcekeep.adapters.langgraph_messages import MessageKey, as_chat_message, content_digest
from sourcekeep.adapters.langgraph_threads import SUBJECT_IN_METADATA, ThreadState
from sourcekeep.adapters.messages import Turn, turns_with_text
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.histories.event_records import CHECKPOINTS, Record
from sourcekeep.ledger.importers.fields import also_about, as_object, first_of, name_of
from sourcekeep.ledger.importers.format_types import Database, DatabaseFormat
from sourcekeep.ledger.importers.messages import branches
from sourcekeep.ledger.importers.messages.langgraph_tables import Checkpoint, Tables, has_checkpoints
from sourcekeep.ledger.importers.messages.langgraph_values import SavedMessage, Snapshot, find_messages, to_original
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_USUAL_CHANNEL = "messages"
_INTERNAL_CHANNELS = ("__start__", "__pregel", "branch:", "join:", "start:")
_TAKEN_BACK = Turn("system", "")
_OTHER_SUBJECT = (
    "Some LangGraph threads name a 'user_id' that is not the one in --subject. "
    "They are filed under that, as they are when captured."
)


def read(database: Database, options: Options) -> Iterator[Record | Skipped]:
    tables = Tables(database)
    for number, thread in enumerate(tables.threads(), 1):
        where = f"{database.name}: thread {number}"
        yield from read_or_skip(where, _read_thread, where, tables, thread, options)


def _read_thread(where: str, tables: Tables, thread: str, options: Options) -> Iterator[Record | Skipped]:
    """Read the channel 'messages' or, if a thread has none, whichever channel holds the most messages."""
    replay = _Replay(where, tables, _USUAL_CHANNEL, options)
    replay.run(thread)
    if not replay.has_channel:
        sizes = _messages_by_channel(tables, thread)
        if not any(sizes.values()):
            raise ValueError(f"it is no chat: there are no messages in its state ({first_few(sorted(sizes))})")
        replay = _Replay(where, tables, max(sizes, key=sizes.__getitem__), options)
        replay.run(thread)
    return replay.records()


def _messages_by_channel(tables: Tables, thread: str) -> dict[str, int]:
    """Return the greatest number of messages that each of the graph's own channels has held."""
    sizes: dict[str, int] = defaultdict(int)
    for checkpoint in tables.checkpoints(thread):
        for channel in checkpoint.versions:
            if not channel.startswith(_INTERNAL_CHANNELS):
                messages = list(filter(None, find_messages(tables.value(checkpoint, channel))))
                sizes[channel] = max(sizes[channel], len(messages))
    return sizes


class _Replay:
    """Goes through one thread's checkpoints, and collects the records of one channel."""

    def __init__(self, where: str, tables: Tables, channel: str, options: Options):
        self.has_channel = False
        self._where = where
        self._tables = tables
        self._channel = channel
        self._options = options
        self._state = ThreadState()
        self._subject: str | None = None  # as the checkpoints last named it
        self._has_other_text = False
        self._records: list[tuple[MessageKey, Record]] = []
        self._standing: dict[str, list[Record]] = {}  # by message, its events that no edit has corrected
        self._parents: dict[str, str | None] = {}  # of the outermost graph's checkpoints
        self._holders: dict[MessageKey, list[str]] = defaultdict(list)  # those of them that hold each message
        self._first_steps: dict[MessageKey, str] = {}  # the one of them under which each message first came

    def run(self, thread: str) -> None:
        """Take in all of the thread's checkpoints."""
        seen = set()
        for checkpoint in self._tables.checkpoints(thread):
            self._subject = self._subject_of(checkpoint) or self._subject
            if not checkpoint.namespace:
                self._parents[checkpoint.id] = checkpoint.parent
            if self._channel in checkpoint.versions:
                self.has_channel = True
                # Without the checkpoint before it, which may have been pruned, its messages may be of any age.
                self._take(checkpoint, is_dated=checkpoint.parent in seen)
            seen.add(checkpoint.id)

    def records(self) -> Iterator[Record | Skipped]:
        """Yield the records. A message that only an abandoned fork of the thread holds is on a branch."""
        branch_of = branches.find(self._parents)
        for key, record in self._records:
            steps = self._holders.get(key) or [self._first_steps[key]]
            on_branches = [branch_of.get(step) for step in steps]
            if all(on_branches):
                record.branch = on_branches[0]
            yield record
        if self._has_other_text:
            yield Skipped(self._where, "some of its messages are not LangChain's, and do not show who speaks")

    def _subject_of(self, checkpoint: Checkpoint) -> str | None:
        metadata = checkpoint.metadata
        if self._options.subject_field:
            config = {"metadata": metadata, "configurable": metadata, "thread_id": checkpoint.thread}
            return self._options.named_in(metadata, config)
        user = name_of(first_of(metadata, "user_id", SUBJECT_IN_METADATA), "user_id")
        if user and self._options.subject not in (None, user):
            self._options.warn(_OTHER_SUBJECT)
        return user or self._options.named_in(metadata)

    def _take(self, checkpoint: Checkpoint, *, is_dated: bool) -> None:
        saved = self._tables.value(checkpoint, self._channel)
        parent = checkpoint.parent or ""
        written = []
        if saved is None or isinstance(saved, Snapshot):
            for position, write in self._tables.writes_before(checkpoint, self._channel).items():
                messages = self._messages_in(write)
                self._state.note_write(parent, position, messages)
                written += messages

        value: list[SavedMessage] | Snapshot | None = None
        held = written
        if saved is not None:
            held = self._messages_in(saved)
            value = Snapshot(held) if isinstance(saved, Snapshot) else held
        if not checkpoint.namespace:
            for message in held:
                self._holders[_key_of(message)].append(checkpoint.id)

        changes = self._state.take_changes(parent, value)
        for message_id, message in changes.new_by_id(checkpoint.id).items():
            records = self._new_records(checkpoint, message, message_id)
            self._keep(checkpoint, message, records, is_dated=is_dated)
        for message in changes.edited:
            self._keep(checkpoint, message, self._corrections(checkpoint, message), is_dated=is_dated)

    def _messages_in(self, value: Any) -> list[SavedMessage]:
        found = list(find_messages(value))
        self._has_other_text |= not all(found)
        return [message for message in found if message]

    def _new_records(self, checkpoint: Checkpoint, message: SavedMessage, message_id: str) -> Iterator[Record]:
        turns = turns_with_text(as_chat_message(message))
        for number, turn in enumerate(turns):
            event_id = f"{message_id}#{number}" if number else message_id
            yield self._to_record(checkpoint, message, turn, event_id, is_whole=len(turns) == 1)

    def _corrections(self, checkpoint: Checkpoint, message: SavedMessage) -> Iterator[Record]:
        """Yield the records that put an edited message's turns in place of its events, as an amendment does."""
        old = self._standing.get(message.id or "")
        if not old:
            yield from self._new_records(checkpoint, message, message.id or "")
            return
        turns = turns_with_text(as_chat_message(message))
        if turns == [Turn(record.role, record.text, record.name) for record in old]:
            return
        for number, (replaced, turn) in enumerate(zip_longest(old, turns)):
            event_id = f"{message.id}#{checkpoint.id}.{number}"
            corrected = replaced or old[-1]
            is_whole = turn is not None and len(turns) == 1
            record = self._to_record(checkpoint, message, turn or _TAKEN_BACK, event_id, is_whole=is_whole)
            yield replace(record, subject=corrected.subject, corrects=corrected.id)

    def _to_record(
        self, checkpoint: Checkpoint, message: SavedMessage, turn: Turn, event_id: str, *, is_whole: bool
    ) -> Record:
        original = message.saved if is_whole else {"id": message.id, "type": message.type, "content": turn.text}
        return Record(
            where=self._where,
            subject=self._subject or self._default_subject(),
            history=name_of(checkpoint.thread, "thread_id") or "default",
            id=event_id,
            role=turn.role,
            text=turn.text,
            original=to_original(original),
            format=CHECKPOINTS,
            name=turn.name,
            also_about=also_about(checkpoint.metadata),
        )

    def _default_subject(self) -> str:
        if self._options.subject or self._options.subject_field:
            return self._options.subject_of()
        raise ValueError("its runs name no 'user_id': pass --subject, or --subject-field with another of their keys")

    def _keep(self, checkpoint: Checkpoint, message: SavedMessage, new: Iterable[Record], *, is_dated: bool) -> None:
        records = list(new)
        time = self._options.logged_time(checkpoint.time)
        key = _key_of(message)
        outer_step = as_object(checkpoint.metadata.get("parents")).get("") if checkpoint.namespace else checkpoint.id
        self._first_steps.setdefault(key, str(outer_step))
        for record in records:
            record.time = time if is_dated else None
            record.chat_time = time
            self._records.append((key, record))
        if message.id and records:
            self._standing[message.id] = [record for record in records if record.text]


def _key_of(message: SavedMessage) -> MessageKey:
    return message.id or content_digest(message)


FORMAT = DatabaseFormat(CHECKPOINTS, recognises=has_checkpoints, read=read)
