"""LangGraph: capture the messages that reach a checkpointer.

Every checkpoint repeats the whole thread. Messages that were loaded from the checkpointer are never captured: they
were when they were new, and capturing them now, with today's time, would bring back what has since been erased.
"""

import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.adapters import messages
from sourcekeep.adapters.recent import Recent, digest
from sourcekeep.adapters.wrapping import Hooks, T, harmless, wrap
from sourcekeep.capture.capture import Capture, shared
from sourcekeep.errors import UsageError

_THREADS = 4096
_SUBJECT = "sourcekeep_subject"  # in a checkpoint's metadata, for a subject that LangGraph does not copy there
Config = Mapping[str, Any]
Method = Callable[..., Any]


def wrap_checkpointer(
    checkpointer: T, capture: Capture | None = None, *, subject_key: str = "user_id", channel: str = "messages"
) -> T:
    """The same checkpointer, captured. The subject is `configurable[subject_key]`, and the history is the thread."""
    return wrap(checkpointer, _Checkpointer(checkpointer, capture or shared(), subject_key, channel).hooks())


@dataclass
class _Thread:
    seen: set[object] = field(default_factory=set)
    subject: Any = None  # as its checkpoints last named them
    said: dict[str, bytes] = field(default_factory=dict)  # by id, a digest of what each message last said
    # What nodes wrote, by the checkpoint that their step began from, and then by the write's place in the step.
    writes: dict[str, dict[tuple[str, str, int], list[Any]]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def take_writes(self, checkpoint_id: str) -> list[Any]:
        """Return what the step after this checkpoint wrote, in the order in which LangGraph applies it."""
        step = self.writes.pop(checkpoint_id, {})
        return [step[place] for place in sorted(step)]

    def take_new(self, saved: Any, written: list[Any]) -> list[Any]:
        """`saved` is what a checkpoint holds of the channel: all of it, or for a DeltaChannel nothing or a snapshot."""
        snapshot = hasattr(saved, "value")
        new = _by_id(written, self.seen) if saved is None or snapshot else {}
        self.seen, known = self.seen | new.keys(), self.seen
        for key, message in _by_id(saved).items():
            # A snapshot gives ids to messages that were written without one.
            if not (snapshot and digest(_plain(message)) in self.seen):
                new[key] = message
            self.seen.add(key)
        return [message for key, message in new.items() if key not in known]

    def take_edited(self, saved: Any) -> list[Any]:
        """Note what these messages say, and give those that said something else before."""
        edited = []
        for message in {each.id: each for each in _messages(saved) if each.id}.values():
            now = digest(_plain(message))
            if self.said.get(message.id, now) != now:
                edited.append(message)
            self.said[message.id] = now
        return edited


class _Checkpointer:
    def __init__(self, saver: Any, capture: Capture, subject_key: str, channel: str):
        self._saver, self._capture, self._subject_key, self._channel = saver, capture, subject_key, channel
        self._threads: Recent[_Thread] = Recent(_THREADS)

    def hooks(self) -> Hooks:
        reads = ("get_tuple", "get_transcript", "get_delta_channel_history")
        return {
            **dict.fromkeys(reads, self._read),
            **{f"a{name}": self._aread for name in reads},
            **{"put": self._put, "aput": self._aput, "put_writes": self._put_writes, "aput_writes": self._aput_writes},
            **{"delete_thread": self._delete, "adelete_thread": self._adelete},
            "with_allowlist": lambda clone, *args, **kwargs: wrap(clone(*args, **kwargs), self.hooks()),
        }

    def _read(self, read: Method, /, *args: Any, **kwargs: Any) -> Any:
        return self._loaded(args[0] if args else kwargs.get("config"), read(*args, **kwargs))

    async def _aread(self, read: Method, /, *args: Any, **kwargs: Any) -> Any:
        return self._loaded(args[0] if args else kwargs.get("config"), await read(*args, **kwargs))

    def _put(self, put: Method, /, config: Config, checkpoint: Config, *args: Any, **kwargs: Any) -> Any:
        with harmless(self._capture):
            if _thread_id(config) not in self._threads:
                self._read(self._saver.get_tuple, _latest(config))
            self._record(config, checkpoint)
        return put(self._naming_subject(config), checkpoint, *args, **kwargs)

    async def _aput(self, put: Method, /, config: Config, checkpoint: Config, *args: Any, **kwargs: Any) -> Any:
        with harmless(self._capture):
            if _thread_id(config) not in self._threads:
                await self._aread(self._saver.aget_tuple, _latest(config))
            self._record(config, checkpoint)
        return await put(self._naming_subject(config), checkpoint, *args, **kwargs)

    def _put_writes(self, put: Method, /, config: Config, writes: Any, *args: Any, **kwargs: Any) -> Any:
        self._note(config, writes, *args, **kwargs)
        return put(config, writes, *args, **kwargs)

    async def _aput_writes(self, put: Method, /, config: Config, writes: Any, *args: Any, **kwargs: Any) -> Any:
        self._note(config, writes, *args, **kwargs)
        return await put(config, writes, *args, **kwargs)

    def _delete(self, delete: Method, /, thread_id: Any, *args: Any, **kwargs: Any) -> Any:
        subjects = set()
        with harmless(self._capture):
            subjects = set(map(self._subject_of, self._saver.list(_whole(thread_id))))
        result = delete(thread_id, *args, **kwargs)
        self._deleted(str(thread_id), subjects)
        return result

    async def _adelete(self, delete: Method, /, thread_id: Any, *args: Any, **kwargs: Any) -> Any:
        subjects = set()
        with harmless(self._capture):
            subjects = {self._subject_of(each) async for each in self._saver.alist(_whole(thread_id))}
        result = await delete(thread_id, *args, **kwargs)
        self._deleted(str(thread_id), subjects)
        return result

    def _naming_subject(self, config: Config) -> Config:
        """LangGraph copies only text and numbers from `configurable` to the metadata, and a subject may be a UUID."""
        subject = config.get("configurable", {}).get(self._subject_key)
        if subject is None or isinstance(subject, str | int):
            return config
        return {**config, "metadata": {**(config.get("metadata") or {}), _SUBJECT: str(subject)}}

    def _subject_of(self, saved: Any) -> Any:
        """A deletion names no subject, but a checkpoint's metadata has that of the run that wrote it."""
        return saved.metadata.get(self._subject_key) or saved.metadata.get(_SUBJECT)

    def _deleted(self, thread_id: str, subjects: set[Any]) -> None:
        self._threads.pop(thread_id)
        for subject in sorted(map(str, subjects - {None})):
            self._capture._deleted(subject, thread_id)

    def _loaded(self, config: Any, result: Any) -> Any:
        with harmless(self._capture):
            saved = result.checkpoint["channel_values"].get(self._channel) if hasattr(result, "checkpoint") else result
            thread = self._threads.setdefault(_thread_id(config), _Thread())
            with thread.lock:
                thread.seen.update(_by_id(saved))
                thread.take_edited(saved)
                thread.subject = (hasattr(result, "metadata") and self._subject_of(result)) or thread.subject
        return result

    def _note(self, config: Config, writes: Any, task_id: str = "", task_path: str = "", *_: Any, **__: Any) -> None:
        """A DeltaChannel's checkpoints hold no messages, so only the writes show them. They arrive in any order."""
        with harmless(self._capture):
            if _thread_id(config) in self._threads:
                thread = self._threads.setdefault(_thread_id(config), _Thread())
                with thread.lock:
                    for index, (channel, value) in enumerate(writes):
                        if channel == self._channel:
                            step = thread.writes.setdefault(config["configurable"]["checkpoint_id"], {})
                            step[task_path, task_id, index] = list(_messages(value))

    def _record(self, config: Config, checkpoint: Config) -> None:
        thread = self._threads.setdefault(_thread_id(config), _Thread())
        saved = checkpoint["channel_values"].get(self._channel)
        if saved is None and self._channel not in checkpoint["channel_versions"]:
            return  # nothing has reached the channel yet
        with thread.lock:
            written = thread.take_writes(config["configurable"].get("checkpoint_id"))
            edited = thread.take_edited([written, saved] if saved is None or hasattr(saved, "value") else saved)
            for message in thread.take_new(saved, written):
                with harmless(self._capture):
                    subject = self._subject(config)
                    messages.record(self._capture, _plain(message), subject, _thread_id(config), message.id)
            for message in edited:
                turns = list(map(tuple, messages.spoken(_plain(message))))
                self._capture._amend(self._editor(config, thread), _thread_id(config), message=message.id, turns=turns)

    def _editor(self, config: Config, thread: _Thread) -> Any:
        """`update_state` is often called with the thread's id alone."""
        if config["configurable"].get(self._subject_key) is None and thread.subject is not None:
            return thread.subject
        return self._subject(config)

    def _subject(self, config: Config) -> Any:
        """There is no fallback: an erasure would miss what was filed under a guessed name."""
        if (subject := config["configurable"].get(self._subject_key)) is None:
            raise UsageError(f"the run's configurable has no '{self._subject_key}' to name the subject")
        return subject


def _thread_id(config: Config) -> str:
    return str(config["configurable"]["thread_id"])


def _whole(thread_id: Any) -> Config:
    return {"configurable": {"thread_id": thread_id}}


def _latest(config: Config) -> Config:
    return {"configurable": {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": ""}}


def _by_id(value: Any, taken: Container[object] = ()) -> dict[object, Any]:
    """A reducer other than add_messages gives no ids, so there a message is known by its content and its repeats."""
    found: dict[object, Any] = {}
    for message in _messages(value):
        key = message.id or digest(_plain(message))
        while not message.id and (key in found or key in taken):
            key = digest(key)
        found[key] = message
    return found


def _messages(value: Any) -> Iterator[Any]:
    """Those in a list, a write, a snapshot or a transcript."""
    from langchain_core.messages import BaseMessage, convert_to_messages

    pair = type(value) in (tuple, list) and len(value) == 2 and all(isinstance(each, str) for each in value)
    if isinstance(value, BaseMessage):
        yield from [value] if value.type != "remove" else []
    elif pair or (isinstance(value, Mapping) and "content" in value):
        with suppress(ValueError):  # it only looked like a message
            yield from convert_to_messages([tuple(value) if pair else value])
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _messages(each)
    elif hasattr(value, "entries") or hasattr(value, "value"):
        yield from _messages(getattr(value, "entries", None) or getattr(value, "value", None))


def _plain(message: Any) -> dict[str, Any]:
    role = getattr(message, "role", None) or message.type.removesuffix("MessageChunk")
    injected = role.lower() == "human" and "lc_source" in message.additional_kwargs  # such as a middleware's summary
    return {
        "role": "system" if injected else role,
        "content": message.content,
        "name": message.name,
        "tool_calls": getattr(message, "tool_calls", None),
    }
