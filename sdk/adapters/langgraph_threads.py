"""Work out which of a LangGraph thread's messages are new, and which were edited.

Most channels put all of their messages in each checkpoint. A DeltaChannel puts none there, but for a snapshot now and
then, so its messages show only in the nodes' writes.

LangGraph saves from background threads, and promises only that a graph's checkpoints come in order, each after the
DeltaChannel writes of the step that led to it. Writes come in any order, even ahead of earlier checkpoints. So they are
kept by step, and are looked at only when that step's checkpoint comes.

The importer of checkpoints replays a database through this module, so that it finds the same events as capture does.
"""

import threading
from typing import Any, NamedTuple

from sourcekeep.adapters.langgraph_messages import Message, MessageKey, by_key, content_digest, find_messages
from sourcekeep.adapters.recent import digest

SUBJECT_IN_METADATA = "sourcekeep_subject"  # for a subject that LangGraph does not copy to a checkpoint itself


class WritePosition(NamedTuple):
    """Sorts the writes of one step into the order in which LangGraph applies them."""

    task_path: str
    task_id: str
    index_in_task: int


class Changes(NamedTuple):
    """What a checkpoint did to a thread's messages."""

    new: list[Message]
    edited: list[Message]

    def new_by_id(self, checkpoint_id: str) -> dict[str, Message]:
        """Return the new messages by the ids of their events. One that has no id is named for its checkpoint."""
        return {message.id or f"{checkpoint_id}.{number}": message for number, message in enumerate(self.new, 1)}


class ThreadState:
    """What this process knows of one thread, its subgraphs included. The caller of each method holds `lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.subject: Any = None  # as the thread's checkpoints last named it
        self._seen: set[MessageKey] = set()
        self._given_ids: set[bytes] = set()  # the keys of the messages that got an id only in a snapshot
        self._content_digests: dict[str, bytes] = {}  # of what each message last said, by its id
        self._writes: dict[str, dict[WritePosition, list[Message]]] = {}  # by the checkpoint that their step began from
        self._loaded_writes: dict[str, list[tuple[str, Any]]] = {}  # likewise, each with its task's id

    def note_loaded(self, channel_value: Any) -> None:
        """Remember messages that were read from the checkpointer, so that they never count as new."""
        self._seen.update(by_key(channel_value))
        self._take_edited(channel_value)

    def note_write(self, checkpoint_id: str, position: WritePosition, value: Any) -> None:
        """Keep what a node wrote to the channel, in the step that began from this checkpoint."""
        step = self._writes.setdefault(checkpoint_id, {})
        step[position] = list(find_messages(value))

    def note_loaded_writes(self, checkpoint_id: str, writes: list[tuple[str, Any]]) -> None:
        """Keep the writes that were stored with a checkpoint, each as its task's id and its value.

        If their step was interrupted, a run that resumes it applies them without saving them again.
        """
        self._loaded_writes[checkpoint_id] = writes

    def take_changes(self, parent_id: str, channel_value: Any) -> Changes:
        """Return what has changed with a new checkpoint, which holds this value and follows the checkpoint `parent_id`.

        Each change is returned only once.
        """
        step = self._writes.pop(parent_id, {})
        loaded_writes = self._loaded_writes.pop(parent_id, [])
        is_delta_channel = channel_value is None or hasattr(channel_value, "value")
        if not is_delta_channel:
            return Changes(new=self._take_new(channel_value), edited=self._take_edited(channel_value))

        written = []
        if channel_value is None:  # Where LangGraph discards stored writes, it takes a snapshot.
            tasks_noted = {position.task_id for position in step}
            written += [value for task_id, value in loaded_writes if task_id not in tasks_noted]
        written += [step[position] for position in sorted(step)]
        return Changes(
            new=self._take_new_deltas(written, snapshot=channel_value),
            edited=self._take_edited([written, channel_value]),
        )

    def _take_new(self, channel_value: Any) -> list[Message]:
        keyed = by_key(channel_value)
        new = [message for key, message in keyed.items() if key not in self._seen]
        self._seen.update(keyed)
        return new

    def _take_new_deltas(self, written: list[Any], snapshot: Any) -> list[Message]:
        keyed = by_key(written, taken=self._seen)
        new = {key: message for key, message in keyed.items() if key not in self._seen}
        self._seen.update(new)
        in_snapshot = by_key(snapshot)
        for key, message in in_snapshot.items():
            if key in new or (key not in self._seen and not self._was_seen_without_id(message)):
                new[key] = message
            self._seen.add(key)
        if new.keys() <= in_snapshot.keys():  # The snapshot also orders the messages whose writes we did not see.
            return [new[key] for key in in_snapshot if key in new]
        return list(new.values())

    def _was_seen_without_id(self, message: Message) -> bool:
        """Return whether a snapshot has given its id to a message that we know by its content. Each gets one id."""
        key = content_digest(message)
        while key in self._given_ids:
            key = digest(key)
        if not message.id or key not in self._seen:
            return False
        self._given_ids.add(key)
        return True

    def _take_edited(self, value: Any) -> list[Message]:
        """Note what these messages say, and return those that said something else before."""
        latest = {message.id: message for message in find_messages(value) if message.id}
        edited = []
        for message_id, message in latest.items():
            current = content_digest(message)
            previous = self._content_digests.get(message_id, current)
            if previous != current:
                edited.append(message)
            self._content_digests[message_id] = current
        return edited
