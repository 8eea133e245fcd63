"""LangGraph: capture the messages that reach a checkpointer.

Every checkpoint repeats the whole thread. Messages that were loaded from the checkpointer are never captured: they
were when they were new, and capturing them now, with today's time, would bring back what has since been erased.
"""

from collections.abc import Mapping
from typing import Any

from sourcekeep.adapters import messages
from sourcekeep.adapters.langgraph_messages import Message, as_chat_message
from sourcekeep.adapters.langgraph_threads import SUBJECT_IN_METADATA, ThreadState, WritePosition
from sourcekeep.adapters.recent import Recent
from sourcekeep.adapters.wrapping import Hooks, Method, T, wrap
from sourcekeep.capture.capture import Capture, recorder_of, shared
from sourcekeep.capture.recorder import Amendment
from sourcekeep.errors import UsageError

_THREADS_REMEMBERED = 4096

Config = Mapping[str, Any]  # LangGraph's RunnableConfig
Checkpoint = Mapping[str, Any]


def wrap_checkpointer(
    checkpointer: T, capture: Capture | None = None, *, subject_key: str = "user_id", channel: str = "messages"
) -> T:
    """Return a stand-in for the checkpointer that captures the messages in `channel`.

    The subject is `configurable[subject_key]`, and the history is the thread.
    """
    adapter = _CheckpointerAdapter(checkpointer, capture or shared(), subject_key=subject_key, channel=channel)
    return wrap(checkpointer, adapter.hooks())


class _CheckpointerAdapter:
    def __init__(self, saver: Any, capture: Capture, *, subject_key: str, channel: str):
        self._saver = saver
        self._capture = capture
        self._recorder = recorder_of(capture)
        self._subject_key = subject_key
        self._channel = channel
        self._threads: Recent[ThreadState] = Recent(_THREADS_REMEMBERED)

    def hooks(self) -> Hooks:
        return {
            "get_tuple": self._read,
            "aget_tuple": self._aread,
            "get_transcript": self._read,
            "aget_transcript": self._aread,
            "get_delta_channel_history": self._read,
            "aget_delta_channel_history": self._aread,
            "put": self._put,
            "aput": self._aput,
            "put_writes": self._put_writes,
            "aput_writes": self._aput_writes,
            "delete_thread": self._delete_thread,
            "adelete_thread": self._adelete_thread,
            "with_allowlist": self._clone,
        }

    def _read(self, read: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = read(*args, **kwargs)
        self._note_loaded(result, *args, **kwargs)
        return result

    async def _aread(self, read: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = await read(*args, **kwargs)
        self._note_loaded(result, *args, **kwargs)
        return result

    def _put(self, put: Method, /, config: Config, checkpoint: Checkpoint, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.errors_as_losses():
            if _thread_id(config) not in self._threads:
                self._read(self._saver.get_tuple, _latest_checkpoint(config))
            self._capture_changes(config, checkpoint)
        return put(self._with_subject_in_metadata(config), checkpoint, *args, **kwargs)

    async def _aput(self, put: Method, /, config: Config, checkpoint: Checkpoint, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.errors_as_losses():
            if _thread_id(config) not in self._threads:
                await self._aread(self._saver.aget_tuple, _latest_checkpoint(config))
            self._capture_changes(config, checkpoint)
        return await put(self._with_subject_in_metadata(config), checkpoint, *args, **kwargs)

    def _put_writes(self, put_writes: Method, /, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.errors_as_losses():
            self._note_writes(*args, **kwargs)
        return put_writes(*args, **kwargs)

    async def _aput_writes(self, put_writes: Method, /, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.errors_as_losses():
            self._note_writes(*args, **kwargs)
        return await put_writes(*args, **kwargs)

    def _delete_thread(self, delete: Method, /, thread_id: Any, *args: Any, **kwargs: Any) -> Any:
        subjects = set()
        with self._recorder.errors_as_losses():
            checkpoints = self._saver.list(_all_checkpoints(thread_id))
            subjects = {self._saved_subject(saved) for saved in checkpoints}
        result = delete(thread_id, *args, **kwargs)
        self._report_deletion(str(thread_id), subjects)
        return result

    async def _adelete_thread(self, delete: Method, /, thread_id: Any, *args: Any, **kwargs: Any) -> Any:
        subjects = set()
        with self._recorder.errors_as_losses():
            checkpoints = self._saver.alist(_all_checkpoints(thread_id))
            subjects = {self._saved_subject(saved) async for saved in checkpoints}
        result = await delete(thread_id, *args, **kwargs)
        self._report_deletion(str(thread_id), subjects)
        return result

    def _clone(self, clone: Method, /, *args: Any, **kwargs: Any) -> Any:
        """Capture a copy of the checkpointer too."""
        return wrap(clone(*args, **kwargs), self.hooks())

    def _thread(self, config: Config) -> ThreadState:
        return self._threads.setdefault(_thread_id(config), ThreadState())

    def _note_loaded(self, result: Any, /, config: Any = None, *_: Any, **__: Any) -> None:
        """Remember what a read returned. The read's own arguments follow `result`."""
        with self._recorder.errors_as_losses():
            thread = self._thread(config)
            with thread.lock:
                if hasattr(result, "checkpoint"):
                    self._note_loaded_checkpoint(thread, result)
                else:
                    thread.note_loaded(result)

    def _note_loaded_checkpoint(self, thread: ThreadState, saved: Any) -> None:
        thread.note_loaded(saved.checkpoint["channel_values"].get(self._channel))
        thread.subject = self._saved_subject(saved) or thread.subject
        pending = saved.pending_writes or []
        writes = [(task_id, value) for task_id, channel, value in pending if channel == self._channel]
        if writes:
            thread.note_loaded_writes(saved.checkpoint["id"], writes)

    def _note_writes(
        self, config: Config, writes: Any, task_id: str = "", task_path: str = "", *_: Any, **__: Any
    ) -> None:
        """Keep a task's writes to the channel until its step's checkpoint comes. The arguments are `put_writes`'s."""
        if _thread_id(config) not in self._threads:
            return
        thread = self._thread(config)
        with thread.lock:
            for index, (channel, value) in enumerate(writes):
                if channel == self._channel:
                    position = WritePosition(task_path, task_id, index)
                    thread.note_write(config["configurable"]["checkpoint_id"], position, value)

    def _capture_changes(self, config: Config, checkpoint: Checkpoint) -> None:
        """Record a checkpoint's new messages, and correct its edited ones. `config` names its parent."""
        thread = self._thread(config)
        channel_value = checkpoint["channel_values"].get(self._channel)
        if channel_value is None and self._channel not in checkpoint["channel_versions"]:
            return  # Nothing has reached the channel yet.
        parent_id = config["configurable"].get("checkpoint_id")
        with thread.lock:
            changes = thread.take_changes(parent_id, channel_value)
            for message_id, message in changes.new_by_id(checkpoint["id"]).items():
                with self._recorder.errors_as_losses():
                    self._record(config, message, message_id)
            for message in changes.edited:
                self._correct(config, message, thread, checkpoint["id"])

    def _record(self, config: Config, message: Message, message_id: str) -> None:
        messages.record(
            self._capture,
            as_chat_message(message),
            subject=self._run_subject(config),
            history=_thread_id(config),
            message_id=message_id,
        )

    def _correct(self, config: Config, message: Message, thread: ThreadState, checkpoint_id: str) -> None:
        # `update_state` is often called with the thread's id alone.
        subject = self._run_subject(config, default=thread.subject)
        turns = messages.amendment_turns(as_chat_message(message))
        self._recorder.amend(subject, _thread_id(config), Amendment(id=checkpoint_id, message=message.id, turns=turns))

    def _report_deletion(self, thread_id: str, subjects: set[Any]) -> None:
        self._threads.pop(thread_id)
        names = [str(subject) for subject in subjects if subject is not None]
        for name in sorted(names):
            self._recorder.report_deletion(name, thread_id)

    def _run_subject(self, config: Config, default: Any = None) -> Any:
        """Return the run's subject, or raise. An erasure would miss what was filed under a guessed name."""
        subject = config["configurable"].get(self._subject_key)
        if subject is not None:
            return subject
        if default is not None:
            return default
        raise UsageError(f"the run's configurable has no '{self._subject_key}' to name the subject")

    def _saved_subject(self, saved: Any) -> Any:
        """Return the subject of the run that wrote a checkpoint. A deletion names none, so it needs this."""
        return saved.metadata.get(self._subject_key) or saved.metadata.get(SUBJECT_IN_METADATA)

    def _with_subject_in_metadata(self, config: Config) -> Config:
        """LangGraph copies only text and numbers from `configurable` to the metadata, and a subject may be a UUID."""
        subject = config.get("configurable", {}).get(self._subject_key)
        if subject is None or isinstance(subject, str | int):
            return config
        metadata = dict(config.get("metadata") or {})
        metadata[SUBJECT_IN_METADATA] = str(subject)
        return {**config, "metadata": metadata}


def _thread_id(config: Config) -> str:
    return str(config["configurable"]["thread_id"])


def _all_checkpoints(thread_id: Any) -> Config:
    """Return the config that lists a thread's checkpoints, those of its subgraphs included."""
    return {"configurable": {"thread_id": thread_id}}


def _latest_checkpoint(config: Config) -> Config:
    """Return the config that reads the newest checkpoint of this thread's outermost graph."""
    thread_id = config["configurable"]["thread_id"]
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
